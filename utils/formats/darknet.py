"""YOLO labels with no YAML: a list of the classes in a text file, and perhaps darknet's obj.data with its lists."""

import os
import re
from collections.abc import Sequence

from utils.core.files import FileError, Place, read_lines
from utils.formats.yolo import NAMES_FILES, YoloReader
from utils.labels.builder import Builder
from utils.labels.disk import in_order, with_suffix
from utils.labels.locate import locate_tail
from utils.labels.records import SPLIT_WORDS, plain_name


def names_files(files: Sequence[str]) -> list[str]:
    """The files that list classes, of the surest kind that there is."""
    texts = [(os.path.basename(path).lower(), path) for path in with_suffix(files, *NAMES_FILES, ".names", ".labels")]
    sure = [path for name, path in texts if name == "classes.txt" or name.endswith(".names")]
    return sure or [path for name, path in texts if name in NAMES_FILES or name.endswith(".labels")]


def read_names(builder: Builder, path: str) -> list[str]:
    names: dict[str, str] = {}
    for expected, (number, name) in enumerate(read_lines(builder.disk.watch(path)), 1):
        if number != expected:
            raise FileError(Place(path, expected), "a blank line leaves later ids in doubt. Remove it, or name it.")
        if not plain_name(name) or plain_name(name) in names:
            raise FileError(Place(path, number), f"the class name '{name}' is empty or used twice. Give each its own.")
        names[plain_name(name)] = name
    if not names:
        raise FileError(path, "lists no classes. Name at least one.")
    _check_lines_are_names(builder, path, list(names.values()))
    return list(names.values())


def _check_lines_are_names(builder: Builder, path: str, lines: Sequence[str]) -> None:
    """A class's id is the number of its line, so a line that is no name shifts all those after it."""
    in_yaml = "list the classes in a data.yaml, as in: names: [cat, dog]"
    for number, line in enumerate(lines, 1):
        # '#', '#1' and ':' are names, in sets of characters or of players.
        if re.match(r"(#+|//|;)(\s+\S|[^\W\d])|#{2,}$", line) or (number == 1 and re.fullmatch(r"\w[\w ]+:", line)):
            detail = f"'{line}' may be a comment, or the name of class {number - 1}. Remove the line, or {in_yaml}"
            builder.note("ambiguous_label", Place(path, number), detail)

    numbers = [int(match[1]) for line in lines if (match := re.match(r"(\d{1,6})[\s:.,;)=]+[^\W\d]", line))]
    from_zero, from_one = list(range(len(lines))), list(range(1, len(lines) + 1))
    if numbers in (from_zero, from_one):
        detail = f"its lines are numbered, but each is taken whole as a name: class 0 is '{lines[0]}'."
        builder.note("numbered_names", path, f"{detail} Remove the numbers, unless they belong to the names.")
    elif sorted(numbers) == from_zero:
        detail = f"its lines are numbered out of order, so ids may go by number or by line. Sort them, or {in_yaml}"
        builder.note("ambiguous_label", path, detail)


def read_yolo_folder(builder: Builder, folder: str, files: Sequence[str], lists: Sequence[str]) -> None:
    """`lists` name the classes. With none, the YAML does, or else the ids do."""
    names, named_in = builder.rules.names or (), builder.rules.yaml_path or folder
    if lists:
        names, named_in = read_names(builder, lists[0]), lists[0]
    for other in lists[1:]:
        # LabelImg writes one into each folder, with the classes in the order in which they were first used.
        for line, (first, second) in enumerate(zip(names, read_names(builder, other), strict=False), 1):
            if plain_name(first) != plain_name(second):
                raise FileError(
                    Place(other, line),
                    f"calls class {line - 1} '{second}', but {lists[0]} calls it '{first}'. "
                    "Make them agree, or give --data each folder, to join them by name.",
                )
    if not names:
        detail = "nothing names the classes, so they are called by their ids. Add a classes.txt, one name to a line."
        builder.note("no_names", folder, detail)
    reader = YoloReader(builder, named_in, names or None)
    reader.read_folder(folder, files)
    reader.finish()


def data_entries(builder: Builder, path: str) -> dict[str, tuple[Place, str]]:
    """The `key = value` lines of an obj.data."""
    entries = {}
    for number, line in read_lines(builder.disk.watch(path)):
        key, equals, value = line.partition("=")
        if line.startswith(("#", ";")):
            continue
        if not equals:
            raise FileError(Place(path, number), f"expected 'key = value', but found {line[:40]!r}. Correct it.")
        key = key.strip().lower()
        entries[SPLIT_WORDS.get(key, key)] = Place(path, number), value.partition(" #")[0].strip().strip("\"'")
    return entries


def read_darknet(builder: Builder, path: str) -> None:
    entries = data_entries(builder, path)
    # Its paths start from wherever darknet was run.
    bases = [os.path.dirname(path), os.path.dirname(os.path.dirname(path))]

    def locate(key: str) -> str:
        if key not in entries:
            raise FileError(path, f"has no '{key}'. Add a line such as: {key} = {key}.txt")
        place, value = entries[key]
        if not (found := locate_tail(builder.disk, value, bases)):
            raise FileError(place, f"'{value}' was not found in {bases[0]}. Correct it.")
        return found

    names = read_names(builder, locate("names"))
    if "classes" in entries and entries["classes"][1].removesuffix(".0").lstrip("0") != str(len(names)):
        place, value = entries["classes"]
        raise FileError(place, f"classes is {value}, but {locate('names')} lists {len(names)}. Correct one of them.")
    reader = YoloReader(builder, locate("names"), names)
    reader.format = "darknet"
    for split in [key for key in ("train", "val", "test") if entries.get(key, ("", ""))[1]] or ["train"]:
        if split != "train" and not locate_tail(builder.disk, entries[split][1], bases):
            # An obj.data is usually a template, which names a val list whether or not there is one.
            builder.note(
                "missing_split", entries[split][0], f"'{entries[split][1]}' does not exist, so it is left out."
            )
        elif split == "val" and "train" in entries and locate("val") == locate("train"):
            builder.note("val_is_train", entries[split][0], "is the train list, so it is not taken as a val split.")
        else:
            pairs = dict(reader.list_file(locate(split), bases, split))
            reader.add_split(split, [(image, pairs[image]) for image in in_order(pairs)], entries[split][0])
    reader.finish()
