"""YOLO's format: a text file of rows for each image, and a text file that lists the classes."""

import os
import re
from collections.abc import Sequence
from itertools import islice

from utils.core.files import FileError, Place, read_lines, write_atomic
from utils.core.images import IMAGE_SUFFIXES
from utils.datasets.formats.dota import has_dota_row
from utils.datasets.formats.format import Format, Listing, Match, SplitCopy
from utils.datasets.formats.shapes.yolo_shapes import shape_rows, with_shapes_in_image
from utils.datasets.formats.yolo_folders import YoloReader
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.disk import Disk, fold, stem, with_suffix
from utils.datasets.labels.documents import CLASS_LIST_NAMES, is_label_text, read_head, starts_with_numbers
from utils.datasets.labels.problems import ProblemLog
from utils.datasets.labels.records import plain_name

YoloFolder = tuple[str, Sequence[str], Sequence[str]]  # the folder, all its files, and any lists of classes among them


def recognise(listing: Listing) -> Match[YoloFolder] | None:
    disk = listing.disk
    class_lists = _class_lists(listing.paths)
    if not listing.is_folder:  # a list of classes stands for its folder
        folder = os.path.dirname(listing.source)
        return Match(class_lists, (folder, disk.walk(folder), class_lists)) if class_lists else None

    texts = listing.with_suffix(".txt")
    if not any(_holds_labels(disk, path) for path in texts):
        return None
    content = listing.source, listing.paths, class_lists
    if class_lists:
        return Match(class_lists, content)
    # Rows of numbers alone could be anything, such as detections that were saved beside the real labels.
    image_stems = {fold(stem(path)) for path in listing.with_suffix(*IMAGE_SUFFIXES)}
    of_images = (path for path in texts if fold(stem(path)) in image_stems and _holds_labels(disk, path))
    return Match(list(islice(of_images, 1)), content, is_weak=True)


def _holds_labels(disk: Disk, path: str) -> bool:
    return is_label_text(disk, path) and starts_with_numbers(disk.watch(path)) and not has_dota_row(read_head(path))


def _class_lists(paths: Sequence[str]) -> list[str]:
    """The files that list classes. A classes.txt or a .names file outranks the other usual names."""
    candidates = with_suffix(paths, *CLASS_LIST_NAMES, ".names", ".labels")
    names = {path: os.path.basename(path).lower() for path in candidates}
    surest = [path for path, name in names.items() if name == "classes.txt" or name.endswith(".names")]
    return surest or [path for path, name in names.items() if name in CLASS_LIST_NAMES or name.endswith(".labels")]


def read(builder: Builder, _source: str, content: YoloFolder) -> None:
    """With no list of classes, the data YAML names them. With neither, they are called by their ids."""
    folder, paths, class_lists = content
    names, named_in = builder.rules.names, builder.rules.yaml_path or folder
    if class_lists:
        names, named_in = _agreed_names(builder, class_lists), class_lists[0]
    if not names:
        detail = "nothing names the classes, so they are called by their ids. Add a classes.txt, one name to a line."
        builder.problems.note("no_names", folder, detail)
    reader = YoloReader(builder, named_in, names or None)
    reader.read_folder(folder, paths)
    reader.finish()


def _agreed_names(builder: Builder, class_lists: Sequence[str]) -> list[str]:
    """LabelImg writes a list into each folder, with the classes in the order in which they were first used."""
    names = read_class_list(builder.disk, class_lists[0], builder.problems)
    for other in class_lists[1:]:
        other_names = read_class_list(builder.disk, other, builder.problems)
        for class_id, (name, other_name) in enumerate(zip(names, other_names, strict=False)):
            if plain_name(name) != plain_name(other_name):
                raise FileError(
                    Place(other, class_id + 1),
                    f"calls class {class_id} '{other_name}', but {class_lists[0]} calls it '{name}'. "
                    "Make them agree, or give --data each folder, to join them by name.",
                )
    return names


def read_class_list(disk: Disk, path: str, problems: ProblemLog) -> list[str]:
    names: dict[str, str] = {}
    for expected, (number, name) in enumerate(read_lines(disk.watch(path)), 1):
        if number != expected:
            raise FileError(Place(path, expected), "a blank line leaves later ids in doubt. Remove it, or name it.")
        if not plain_name(name) or plain_name(name) in names:
            raise FileError(Place(path, number), f"the class name '{name}' is empty or used twice. Give each its own.")
        names[plain_name(name)] = name
    if not names:
        raise FileError(path, "lists no classes. Name at least one.")
    _check_lines_are_names(path, list(names.values()), problems)
    return list(names.values())


def _check_lines_are_names(path: str, lines: Sequence[str], problems: ProblemLog) -> None:
    """A class's id is the number of its line, so a line that is not a name shifts all those after it."""
    in_yaml = "list the classes in a data.yaml, as in: names: [cat, dog]"
    for number, line in enumerate(lines, 1):
        # '#', '#1' and ':' are names, in sets of characters or of players.
        is_comment = re.match(r"(#+|//|;)(\s+\S|[^\W\d])|#{2,}$", line)
        is_heading = number == 1 and re.fullmatch(r"\w[\w ]+:", line)
        if is_comment or is_heading:
            detail = f"'{line}' may be a comment, or the name of class {number - 1}. Remove the line, or {in_yaml}"
            problems.note("ambiguous_label", Place(path, number), detail)

    numbered = [re.match(r"(\d{1,6})[\s:.,;)=]+[^\W\d]", line) for line in lines]
    numbers = [int(match[1]) for match in numbered if match]
    from_zero, from_one = list(range(len(lines))), list(range(1, len(lines) + 1))
    if numbers in (from_zero, from_one):
        detail = f"its lines are numbered, but each is taken whole as a name: class 0 is '{lines[0]}'."
        problems.note("numbered_names", path, f"{detail} Remove the numbers, unless they belong to the names.")
    elif sorted(numbers) == from_zero:
        detail = f"its lines are numbered out of order, so ids may go by number or by line. Sort them, or {in_yaml}"
        problems.note("ambiguous_label", path, detail)


def write(copy: SplitCopy) -> str:
    for record in copy.records:
        rows = shape_rows(with_shapes_in_image(record.labels, record.size), record.size, style=".7f")
        write_atomic(copy.folder / "labels" / copy.split / f"{record.path.stem}.txt", rows, sync=False)
    return f"images/{copy.split}"


YOLO = Format("yolo", "YOLO", (".txt", ".names", ".labels"), recognise, read, write=write, writes_shapes=True)
