"""Darknet's obj.data, which names a list of classes and a list of images for each split. The labels are YOLO's."""

import os

from utils.core.files import FileError, Place, read_lines
from utils.datasets.formats.format import Format, Listing, Match
from utils.datasets.formats.yolo import YOLO, read_class_list
from utils.datasets.formats.yolo_folders import YoloReader
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.disk import Disk, in_order
from utils.datasets.labels.locate import locate_tail
from utils.datasets.labels.records import SPLIT_WORDS, SPLITS


def recognise(listing: Listing) -> Match[str] | None:
    files = [path for path in listing.with_suffix(".data") if b"=" in listing.head(path)]
    if len(files) > 1:
        raise FileError(files[0], f"both it and {files[1]} describe a data set. Give --data the one to use.")
    # The YOLO files beside it are its own, and not a second set of labels.
    return Match(files, files[0], hides=listing.with_suffix(*YOLO.suffixes)) if files else None


def _entries(disk: Disk, path: str) -> dict[str, tuple[Place, str]]:
    """The `key = value` lines of an obj.data."""
    entries = {}
    for number, line in read_lines(disk.watch(path)):
        key, equals, value = line.partition("=")
        if line.startswith(("#", ";")):
            continue
        if not equals:
            raise FileError(Place(path, number), f"expected 'key = value', but found {line[:40]!r}. Correct it.")
        key = key.strip().lower()
        entries[SPLIT_WORDS.get(key, key)] = Place(path, number), value.partition(" #")[0].strip().strip("\"'")
    return entries


def read(builder: Builder, _source: str, path: str) -> None:
    entries = _entries(builder.disk, path)
    # Its paths start from wherever darknet was run.
    bases = [os.path.dirname(path), os.path.dirname(os.path.dirname(path))]

    def locate(key: str) -> str:
        if key not in entries:
            raise FileError(path, f"has no '{key}'. Add a line such as: {key} = {key}.txt")
        place, value = entries[key]
        if not (found := locate_tail(builder.disk, value, bases)):
            raise FileError(place, f"'{value}' was not found in {bases[0]}. Correct it.")
        return found

    class_list = locate("names")
    names = read_class_list(builder.disk, class_list, builder.problems)
    if "classes" in entries:
        place, count = entries["classes"]
        if count.removesuffix(".0").lstrip("0") != str(len(names)):
            raise FileError(place, f"classes is {count}, but {class_list} lists {len(names)}. Correct one of them.")

    reader = YoloReader(builder, class_list, names, format_name="darknet")
    splits = [split for split in SPLITS if split in entries and entries[split][1]]
    if not splits:
        locate("train")  # raises if there is no such line
        splits = ["train"]
    for split in splits:
        place, value = entries[split]
        if split != "train" and not locate_tail(builder.disk, value, bases):
            # An obj.data is usually a template, which names a val list whether or not there is one.
            builder.problems.note("missing_split", place, f"'{value}' does not exist, so it is left out.")
        elif split == "val" and "train" in entries and locate("val") == locate("train"):
            builder.problems.note("val_is_train", place, "is the train list, so it is not taken as a val split.")
        else:
            label_files = dict(reader.pairs_in_list(locate(split), bases, split))
            reader.add_split(split, [(image, label_files[image]) for image in in_order(label_files)], place)
    reader.finish()


DARKNET = Format("darknet", "darknet", (".data", *YOLO.suffixes), recognise, read)
