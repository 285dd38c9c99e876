"""DOTA's format: a text file for each image, with rows of `x1 y1 x2 y2 x3 y3 x4 y4 class difficult` in pixels."""

import os
import re
from collections.abc import Sequence

from utils.core.csv_files import parse_number
from utils.core.files import FileError, Place, read_lines
from utils.core.logs import progress_bar
from utils.datasets.formats.format import Format, Listing, Match
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.columns import Label
from utils.datasets.labels.disk import Disk, stem
from utils.datasets.labels.documents import check_box_count, label_texts
from utils.datasets.labels.geometry import hull
from utils.datasets.labels.locate import split_of_folder

LABEL_FOLDER = "labelTxt"
PROBED_FILES = 5  # of each folder, since some may be empty
HEADERS = ("imagesource:", "gsd:", "acquisition dates:")
ROW = re.compile(rb"(^|[\r\n])\W*(-?[\d.]+[ \t]+){8}(?![eE][-+\d])[^\s\d.#-]")


def has_dota_row(text: bytes) -> bool:
    return bool(ROW.search(text.replace(b"\0", b"")))


def recognise(listing: Listing) -> Match[list[str]] | None:
    by_folder: dict[str, list[str]] = {}
    for path in listing.with_suffix(".txt"):
        by_folder.setdefault(path.rpartition(os.sep)[0], []).append(path)
    files = []
    for folder, paths in by_folder.items():
        probed = paths if os.path.basename(folder).lower() == LABEL_FOLDER.lower() else paths[:PROBED_FILES]
        if any(has_dota_row(listing.head(path)) for path in probed):
            files += label_texts(listing.disk, paths)
    return Match(files, files) if files else None


def label_folder(disk: Disk, image_folder: str) -> str | None:
    """For a folder that a data YAML names."""
    if not disk.is_folder(image_folder):
        return None
    parent, name = os.path.split(image_folder)
    beside = disk.resolve(image_folder, LABEL_FOLDER) or disk.resolve(parent, LABEL_FOLDER)
    return beside or disk.resolve(os.path.dirname(parent), f"{LABEL_FOLDER}/{name}")  # for images/train


def read(builder: Builder, source: str, files: Sequence[str]) -> None:
    builder.format_names.append("dota")
    with builder.images.expecting_some(source):
        for path in progress_bar(files, desc="Reading", delay=1):
            with builder.problems.noting("bad_file"):
                labels = _read_file(builder, path)
                parent = os.path.dirname(path)
                split = split_of_folder(parent, source)
                if image := builder.find_image([stem(path)], builder.folders_near(parent), split, Place(path)):
                    builder.add(split, image, labels)


def _read_file(builder: Builder, path: str) -> list[Label]:
    labels = []
    lines = list(read_lines(builder.disk.watch(path)))
    check_box_count(len(lines), Place(path))
    for number, line in lines:
        if not line.lower().startswith((*HEADERS, "#")):
            with builder.problems.noting("bad_label"):
                labels.append(read_dota_row(builder, line.split(), Place(path, number)))
    return labels


def read_dota_row(builder: Builder, words: Sequence[str], place: Place) -> Label:
    if len(words) < 9:
        raise FileError(place, f"has {len(words)} values. Write 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult'.")
    values = [parse_number(word, place) for word in words[:8]]
    corners = list(zip(values[::2], values[1::2], strict=True))
    has_difficulty = len(words) > 9 and words[-1].isdecimal()
    name = " ".join(words[8:-1] if has_difficulty else words[8:])
    return Label(place, builder.classes.id_of(name, place), hull(corners), extra=builder.shapes.four_corners(corners))


DOTA = Format("dota", "DOTA", (".txt",), recognise, read)
