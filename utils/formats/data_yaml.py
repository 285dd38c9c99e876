"""A data set's YAML: YOLOv5's keys, over labels of any format."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path

from utils.core.files import FileError, Place, typed_path
from utils.core.yaml_files import BOOLEANS, Node, read_yaml
from utils.formats.darknet import read_names
from utils.formats.voc import voc_root
from utils.formats.yolo import Pair, YoloReader, labels_path
from utils.labels.builder import Builder
from utils.labels.disk import Disk, with_suffix
from utils.labels.fetch import fetched, parse_sources
from utils.labels.locate import ImageFinder, locate_tail
from utils.labels.records import SPLIT_WORDS, plain_name
from utils.labels.rules import parse_rules
from utils.settings.schema import TrainSettings

USUAL_YAMLS = ("data.yaml", "dataset.yaml", "data.yml", "dataset.yml")
OTHER_LABELS = (".xml", ".json", ".csv", ".tsv")
TRAINING_KEYS = {"batch", "pretrained", *(field.name for field in fields(TrainSettings))}

ReadByContent = Callable[[Builder, str], None]
Entry = tuple[str, Node]  # a split, and one of its paths


def describes_data(builder: Builder, path: str) -> bool:
    top = read_yaml(Path(builder.disk.watch(path))).value
    return os.path.basename(path) in USUAL_YAMLS or (isinstance(top, dict) and ("names" in top or "train" in top))


def read_description(builder: Builder, path: str, read_by_content: ReadByContent) -> None:
    keys = _keys(Path(builder.disk.watch(path)))
    names = _parse_names(builder, path, keys["names"], keys.get("nc")) if "names" in keys else None
    entries = [
        (SPLIT_WORDS[key], entry)
        for key, node in keys.items()
        if key in SPLIT_WORDS and node.value
        for entry in node.one_or_many()
    ]
    bases = _bases(builder, path, keys, entries)
    rules = parse_rules(path, keys, names)
    builder.follow(rules)
    _note_remarks(builder, keys)
    if not entries:
        if not rules.describes_rows and not with_suffix(builder.disk.walk(bases[0]), *OTHER_LABELS):
            raise FileError(path, "names no images. Add 'train:' and 'val:', each a folder or a list of images.")
        return read_by_content(builder, bases[0])

    yolo = YoloReader(builder, path, names or ())
    for split, entry in entries:
        location = _locate(builder, entry, bases)
        if location is None and split == "test":  # exports often name a test split that they do not have
            builder.note("missing_split", _place(entry), f"'{entry.text()}' does not exist, so it is left out.")
        elif location is None:
            raise entry.error(f"'{entry.text()}' was not found in {bases[0]}. Correct it, or set 'path'.")
        elif (pairs := _yolo_pairs(builder, yolo, location, bases, split)) is None:
            builder.only_split = split
            read_by_content(builder, location)
            builder.only_split = None
        elif names is None:
            raise FileError(path, "has no 'names'. List the classes, as in: names: [cat, dog]")
        else:
            yolo.add_split(split, pairs, _place(entry))
    yolo.finish()


def read_class_names(path: str) -> list[str]:
    """Only the names, so the images need not be there."""
    keys, disk = _keys(typed_path(path)), Disk()
    if "names" not in keys:
        raise FileError(path, "has no 'names'. List the classes, as in: names: [cat, dog]")
    builder = Builder(disk, ImageFinder(disk, [], False))
    names = _parse_names(builder, path, keys["names"], keys.get("nc"))
    for problem in builder.problems:
        if problem.level == "error":
            raise FileError(problem.place, problem.detail)
    return names


def _note_remarks(builder: Builder, keys: dict[str, Node]) -> None:
    """What the YAML says besides where the data is."""
    if "labels" in keys and isinstance(keys["labels"].value, str):
        builder.note_origin(keys["labels"].value, _place(keys["labels"]))
    for key, node in keys.items():
        if key in TRAINING_KEYS and _is_number_or_boolean(node):
            detail = f"'{key}' is a training setting, which has no effect in a data YAML. Give it as a flag."
            builder.note("unused_setting", _place(node), detail)


def _is_number_or_boolean(node: Node) -> bool:
    if not isinstance(node.value, str):
        return False
    return node.value.lower() in BOOLEANS or bool(re.fullmatch(r"-?[\d.]*\d(e-?\d+)?", node.value))


def _may_be_slip(key: str, node: Node, meant: str) -> bool:
    """Whether the value could be that of the key `meant`. 'batch: 2' is no slip for 'path'."""
    if isinstance(node.value, str):
        return key not in TRAINING_KEYS and not _is_number_or_boolean(node)
    return meant == "names" or (isinstance(node.value, list) and meant != "path")


def _place(node: Node) -> Place:
    file, _, line = node.place.rpartition(":")
    return Place(file, int(line))


def _keys(path: Path) -> dict[str, Node]:
    keys = read_yaml(path).mapping()
    # Exporters add keys of their own, so only a near miss of one of ours that is absent is refused.
    absent = {"path", "train", "val", "test", "names"} - {SPLIT_WORDS.get(key, key) for key in keys}
    for key, node in keys.items():
        meant = get_close_matches(key.lower(), absent, n=1, cutoff=0.65)
        if key not in SPLIT_WORDS and meant and _may_be_slip(key, node, meant[0]):
            raise node.error(f"unknown key '{key}'. Did you mean '{meant[0]}'?")
    return {key: node for key, node in keys.items() if not node.is_null}


def _parse_names(builder: Builder, path: str, node: Node, count: Node | None) -> list[str]:
    if isinstance(node.value, dict):
        by_id = {Node(key, item.place).integer(): item for key, item in node.value.items()}
        if sorted(by_id) != list(range(len(node.value))):
            raise node.error(f"class ids must run from 0 to {len(node.value) - 1} with no gap. Renumber them.")
        items = [by_id[index] for index in range(len(by_id))]
    elif isinstance(node.value, str) and (file := locate_tail(builder.disk, node.value, [os.path.dirname(path)])):
        items = [Node(name, node.place) for name in read_names(builder, file)]
    else:
        items = node.sequence()
    names: dict[str, str] = {}
    for item in items:
        if not plain_name(item.text()) or plain_name(item.text()) in names:
            raise item.error(f"the class name '{item.text()}' is empty or used twice. Give each class its own.")
        names[plain_name(item.text())] = item.text()
    if not names:
        raise node.error("lists no classes. Name at least one.")
    if count and count.integer() != len(names):
        raise count.error(f"nc is {count.text()}, but 'names' lists {len(names)} classes. Correct or remove nc.")
    return list(names.values())


def _bases(builder: Builder, path: str, keys: dict[str, Node], entries: Sequence[Entry]) -> list[str]:
    """The folders that the YAML's paths start from, the likeliest first."""
    disk, own = builder.disk, os.path.dirname(path)
    given = str(typed_path(keys["path"].text().replace("\\", "/"))) if "path" in keys else ""

    def folders(*paths: str | None) -> list[str]:
        return list(dict.fromkeys(each for each in paths if each and disk.is_folder(each)))

    def holds_data(bases: Sequence[str]) -> bool:
        return all(_locate_exactly(builder, entry.text(), bases) for split, entry in entries if split != "test")

    stated = folders(disk.resolve(own, given), disk.resolve(disk.cwd(), given)) if given else [own]
    # The YAML's own folder is the last resort: `path` is often left over from another machine.
    bases = stated or [own, *folders(locate_tail(disk, given, [own]))]
    if "download" in keys and keys["download"].value and not (holds_data(bases) and (stated or entries)):
        licence = next((keys[key].text() for key in ("licence", "license") if key in keys), "not stated")
        root = str(fetched(parse_sources(keys["download"]), f"the data of {os.path.basename(path)}", licence))
        # An archive often has one folder at its top, under a name of its own.
        tops = [root, *(os.path.join(root, name) for name in disk.folders(root) if len(disk.folders(root)) == 1)]
        return folders(locate_tail(disk, given, tops), *tops)
    if not stated:
        builder.note("stale_path", _place(keys["path"]), "'path' does not exist, so the YAML's folder is used.")
    return bases


def _locate_exactly(builder: Builder, entry: str, bases: Sequence[str]) -> str | None:
    entry = entry.replace("\\", "/")
    spellings = [entry, entry.removeprefix("../")]
    # Roboflow writes ../train/images for a folder beside the YAML. One above it would be another export's.
    if re.fullmatch(r"\.\./\w+/images/?", entry):
        spellings.reverse()
    paths = (builder.disk.resolve(base, str(typed_path(text))) for text in spellings for base in bases)
    return next(filter(None, paths), None)


def _locate(builder: Builder, entry: Node, bases: Sequence[str]) -> str | None:
    if found := _locate_exactly(builder, entry.text(), bases):
        return found
    # An export without its images has only the labels' folder.
    if found := _locate_exactly(builder, labels_path(entry.text()), bases):
        return found
    own = os.path.dirname(_place(entry).file)
    if found := locate_tail(builder.disk, entry.text(), [*bases, own]):
        builder.note("stale_path", _place(entry), f"'{entry.text()}' does not exist, so {found} is used.")
    return found


def _yolo_pairs(
    builder: Builder, yolo: YoloReader, location: str, bases: Sequence[str], split: str
) -> list[Pair] | None:
    """None where the labels at `location` have another format."""
    if not builder.disk.is_folder(location):
        is_list = location.lower().endswith(".txt") and not voc_root(location)
        return yolo.list_file(location, bases, split) if is_list else None
    pairs = yolo.list_folder(location, split)
    if any(label for _, label in pairs) or not with_suffix(builder.disk.walk(location), *OTHER_LABELS):
        return pairs
    return None
