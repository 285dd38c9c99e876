"""A data set's YAML: YOLOv5's keys, over labels of any format."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path

from utils.core.files import FileError, Place, typed_path
from utils.core.yaml_files import BOOLEANS, Node, read_yaml
from utils.datasets.formats.darknet import DARKNET
from utils.datasets.formats.dota import label_folder
from utils.datasets.formats.voc import voc_root
from utils.datasets.formats.yolo import YOLO, read_class_list
from utils.datasets.formats.yolo_folders import Pair, YoloReader, labels_path
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.disk import Disk, with_suffix
from utils.datasets.labels.locate import locate_tail
from utils.datasets.labels.problems import ProblemLog
from utils.datasets.labels.records import SPLIT_WORDS, plain_name
from utils.datasets.labels.rules import parse_rules
from utils.datasets.sources.fetch import fetched, parse_downloads, stated_licence
from utils.settings.training import Request

USUAL_YAML_NAMES = ("data.yaml", "dataset.yaml", "data.yml", "dataset.yml")
TRAINING_KEYS = {"batch", "pretrained", *(field.name for field in fields(Request))}
NO_NAMES = "has no 'names'. List the classes, as in: names: [cat, dog]"

Entry = tuple[str, Node]  # a split, and one of its paths


def describes_data(disk: Disk, path: str) -> bool:
    top = read_yaml(Path(disk.watch(path))).value
    if os.path.basename(path) in USUAL_YAML_NAMES:
        return True
    return isinstance(top, dict) and ("names" in top or "train" in top)


def read_data_yaml(builder: Builder, path: str, read_labels: Callable[[str], None]) -> None:
    """`read_labels` reads a file or folder of any format, for the paths that do not lead to YOLO labels."""
    disk, problems = builder.disk, builder.problems
    keys = _keys(Path(disk.watch(path)))
    names = _parse_names(disk, path, keys, problems) if "names" in keys else None
    entries = [
        (SPLIT_WORDS[key], entry)
        for key, node in keys.items()
        if key in SPLIT_WORDS and node.value
        for entry in node.one_or_many()
    ]
    bases = _base_folders(disk, path, keys, entries, problems)
    builder.rules = parse_rules(path, keys, names)
    builder.classes.declare_from_yaml(names or ())
    if "keypoints" in builder.shapes.kept:
        builder.shapes.layout.follow(keys)
    _note_remarks(keys, problems)
    if not entries:
        if not builder.rules.describes_rows and not _has_other_labels(disk, bases[0]):
            raise FileError(path, "names no images. Add 'train:' and 'val:', each a folder or a list of images.")
        read_labels(bases[0])
        return

    yolo = YoloReader(builder, path, names or ())
    for split, entry in entries:
        location = _locate(disk, entry, bases, problems)
        if location is None:
            if split != "test":
                raise entry.error(f"'{entry.text()}' was not found in {bases[0]}. Correct it, or set 'path'.")
            # Exports often name a test split that they do not have.
            problems.note("missing_split", _place(entry), f"'{entry.text()}' does not exist, so it is left out.")
            continue
        pairs = _yolo_pairs(disk, yolo, location, bases, split)
        if pairs is None:
            builder.forced_split = split
            read_labels(label_folder(disk, location) or location)
            builder.forced_split = None
        elif names is None:
            raise FileError(path, NO_NAMES)
        else:
            yolo.add_split(split, pairs, _place(entry))
    yolo.finish()


def read_class_names(path: str) -> list[str]:
    """Only the names, so the images need not be there."""
    keys = _keys(typed_path(path))
    if "names" not in keys:
        raise FileError(path, NO_NAMES)
    problems = ProblemLog()
    names = _parse_names(Disk(YOLO.suffixes), path, keys, problems)
    for problem in problems.found:
        if problem.level == "error":
            raise FileError(problem.place, problem.detail)
    return names


def _note_remarks(keys: dict[str, Node], problems: ProblemLog) -> None:
    """What the YAML says besides where the data is."""
    if "labels" in keys and isinstance(keys["labels"].value, str):
        problems.note_origin(keys["labels"].value, _place(keys["labels"]))
    for key, node in keys.items():
        if key in TRAINING_KEYS and _is_number_or_boolean(node):
            detail = f"'{key}' is a training setting, which has no effect in a data YAML. Give it as a flag."
            problems.note("unused_setting", _place(node), detail)


def _is_number_or_boolean(node: Node) -> bool:
    if not isinstance(node.value, str):
        return False
    return node.value.lower() in BOOLEANS or bool(re.fullmatch(r"-?[\d.]*\d(e-?\d+)?", node.value))


def _may_be_typo(key: str, node: Node, meant: str) -> bool:
    """Whether the value could be that of the key `meant`. 'batch: 2' is not a typo for 'path'."""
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
        if key not in (*SPLIT_WORDS, "kpt_names") and meant and _may_be_typo(key, node, meant[0]):
            raise node.error(f"unknown key '{key}'. Did you mean '{meant[0]}'?")
    return {key: node for key, node in keys.items() if not node.is_null}


def _parse_names(disk: Disk, path: str, keys: dict[str, Node], problems: ProblemLog) -> list[str]:
    """`names` is a list, a map from id to name, or the path of a file that lists the classes."""
    node, count = keys["names"], keys.get("nc")
    class_list = locate_tail(disk, node.value, [os.path.dirname(path)]) if isinstance(node.value, str) else None
    if isinstance(node.value, dict):
        by_id = {Node(key, item.place).integer(): item for key, item in node.value.items()}
        if sorted(by_id) != list(range(len(node.value))):
            raise node.error(f"class ids must run from 0 to {len(node.value) - 1} with no gap. Renumber them.")
        items = [by_id[index] for index in range(len(by_id))]
    elif class_list:
        items = [Node(name, node.place) for name in read_class_list(disk, class_list, problems)]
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


def _base_folders(
    disk: Disk, path: str, keys: dict[str, Node], entries: Sequence[Entry], problems: ProblemLog
) -> list[str]:
    """The folders that the YAML's paths start from, the likeliest first. The data is downloaded if it is absent."""
    yaml_folder = os.path.dirname(path)
    given = str(typed_path(keys["path"].text().replace("\\", "/"))) if "path" in keys else ""
    stated = [yaml_folder]
    if given:
        stated = _existing_folders(disk, [disk.resolve(yaml_folder, given), disk.resolve(disk.cwd(), given)])
    # The YAML's own folder is the last resort: `path` is often left over from another machine.
    bases = stated or [yaml_folder, *_existing_folders(disk, [locate_tail(disk, given, [yaml_folder])])]

    if "download" in keys and keys["download"].value:
        needed = [entry.text() for split, entry in entries if split != "test"]
        is_present = bool(stated or entries) and all(_locate_exactly(disk, text, bases) for text in needed)
        if not is_present:
            return _downloaded_folders(disk, path, keys, given)
    if not stated:
        problems.note("stale_path", _place(keys["path"]), "'path' does not exist, so the YAML's folder is used.")
    return bases


def _downloaded_folders(disk: Disk, path: str, keys: dict[str, Node], given: str) -> list[str]:
    root = str(
        fetched(parse_downloads(keys["download"]), f"the data of {os.path.basename(path)}", stated_licence(keys))
    )
    tops = [root]
    if len(disk.folders(root)) == 1:  # an archive often has one folder at its top, under a name of its own
        tops.append(os.path.join(root, disk.folders(root)[0]))
    return _existing_folders(disk, [locate_tail(disk, given, tops), *tops])


def _existing_folders(disk: Disk, paths: Sequence[str | None]) -> list[str]:
    return list(dict.fromkeys(path for path in paths if path and disk.is_folder(path)))


def _locate_exactly(disk: Disk, text: str, bases: Sequence[str]) -> str | None:
    text = text.replace("\\", "/")
    spellings = [text, text.removeprefix("../")]
    # Roboflow writes ../train/images for a folder beside the YAML. One above it would be another export's.
    if re.fullmatch(r"\.\./\w+/images/?", text):
        spellings.reverse()
    for spelling in spellings:
        for base in bases:
            if found := disk.resolve(base, str(typed_path(spelling))):
                return found
    return None


def _locate(disk: Disk, entry: Node, bases: Sequence[str], problems: ProblemLog) -> str | None:
    if found := _locate_exactly(disk, entry.text(), bases):
        return found
    # An export without its images has only the labels' folder.
    if found := _locate_exactly(disk, labels_path(entry.text()), bases):
        return found
    yaml_folder = os.path.dirname(_place(entry).file)
    if found := locate_tail(disk, entry.text(), [*bases, yaml_folder]):
        problems.note("stale_path", _place(entry), f"'{entry.text()}' does not exist, so {found} is used.")
    return found


def _yolo_pairs(disk: Disk, yolo: YoloReader, location: str, bases: Sequence[str], split: str) -> list[Pair] | None:
    """None if the labels at `location` have another format."""
    if not disk.is_folder(location):
        is_image_list = location.lower().endswith(".txt") and not voc_root(location)
        return yolo.pairs_in_list(location, bases, split) if is_image_list else None
    pairs = yolo.pairs_in_folder(location, split)
    if any(label for _, label in pairs):
        return pairs
    return None if label_folder(disk, location) or _has_other_labels(disk, location) else pairs


def _has_other_labels(disk: Disk, folder: str) -> bool:
    """Whether any file has the suffix of a format whose labels are not YOLO's."""
    suffixes = [suffix for suffix in disk.label_suffixes if suffix not in DARKNET.suffixes]
    return bool(with_suffix(disk.walk(folder), *suffixes))
