"""YOLO labels: one text file per image, with rows of `class cx cy w h` or polygons, as fractions of the image."""

import math
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from utils.datasets.builder import Builder, ImagesNotFound, Label
from utils.datasets.disk import fold, stem, with_suffix
from utils.datasets.documents import MAX_BOXES, check_box_count, parse_number
from utils.datasets.geometry import Box
from utils.datasets.locate import FileFinder, Folders, nearby_folders
from utils.datasets.records import SPLIT_WORDS, split_named_in
from utils.files import FileError, Place, read_lines, read_text
from utils.images import IMAGE_SUFFIXES
from utils.logs import progress_bar

MAX_LABEL_BYTES = 64_000_000
MAX_UNNAMED_CLASSES = 10_000
NAMES_FILES = ("classes.txt", "labels.txt", "label_list.txt", "class_names.txt", "predefined_classes.txt")

Pair = tuple[str, str | None]  # an image and its label file


def is_label_file(path: str) -> bool:
    """By its name. Lists, notes and the classes lie in text files too."""
    name = fold(os.path.basename(path))
    is_other = name in NAMES_FILES or stem(name) in SPLIT_WORDS or name.startswith(("readme", "license", "licence"))
    return name.endswith(".txt") and not is_other


def labels_path(text: str) -> str:
    """A path as typed, with its last 'images' turned into 'labels'."""
    return re.sub("(?i)^(.*/|)images(?=/|$)", r"\1labels", text.replace("\\", "/"))


def holds_rows(path: str) -> bool:
    try:
        return bool(re.match(r"\s*\d[\d.]*([\s,;]+[\d.e-]+){4}", read_text(path)[:200]))
    except FileError:
        return False


class YoloReader:
    """With no `names`, each class is called by its id. With `keypoints`, a row's box is followed by points."""

    def __init__(self, builder: Builder, source: str, names: Sequence[str] | None, keypoints: bool = False) -> None:
        self.format = "yolo"
        self.builder = builder
        self._source = source
        self._named = names is not None
        self._class_ids = builder.declare(names or ())
        self._keypoints = keypoints
        self._labels = FileFinder(builder.disk, [".txt"])
        self._label_folders: dict[str, Folders] = {}  # by image folder
        self._used: set[str | None] = set()

    def read_folder(self, folder: str, files: Sequence[str]) -> None:
        """A folder with no YAML and no lists: subfolders name the splits."""
        pairs = self.pair_images(with_suffix(files, *IMAGE_SUFFIXES))
        labels = [] if any(label for _, label in pairs) else list(filter(is_label_file, files))
        splits: dict[str, list[Pair]] = {}
        split_of = cache(lambda parent: split_named_in(Path(parent).relative_to(folder).parts) or "train")
        if labels:  # none is where its image says that it should be
            for split in dict.fromkeys(split_of(os.path.dirname(label)) for label in labels):
                members = [label for label in labels if split_of(os.path.dirname(label)) == split]
                splits[split] = self.pair_labels(members, split, folder)
        else:
            for pair in pairs:
                splits.setdefault(split_of(pair[0].rpartition(os.sep)[0]), []).append(pair)
        for split, chosen in (splits or {"train": []}).items():
            self.add_split(split, chosen, Place(folder))

    def list_folder(self, folder: str, split: str) -> list[Pair]:
        """A split's folder. Where it holds no images, they lie apart from their labels."""
        disk = self.builder.disk
        if images := with_suffix(disk.walk(folder), *IMAGE_SUFFIXES):
            return self.pair_images(images)
        label_folder = self.label_folder(folder)
        labels = list(filter(is_label_file, disk.walk(label_folder))) if disk.is_folder(label_folder) else []
        return self.pair_labels(labels, split, label_folder) if labels else []

    def list_file(self, file: str, bases: Sequence[str], split: str) -> list[Pair]:
        """A text file with one image on each line."""
        builder, pairs = self.builder, []
        folders = tuple(dict.fromkeys([os.path.dirname(file), *bases, builder.disk.cwd()]))
        lines = [(number, line.strip("\"'")) for number, line in read_lines(builder.disk.watch(file))]
        for wider in (folders, nearby_folders(builder.disk, os.path.dirname(file), [stem(file)])):
            images = [builder.images.find_any([line], wider, split) for _, line in lines]
            if any(images):
                break
        if lines and not any(images):
            reason = f"none of its images was found, such as '{lines[0][1]}'. Name their folder: --images"
            raise ImagesNotFound(file, reason)
        for (number, line), image in zip(lines, images, strict=True):
            if image:
                pairs.append((image, self._find_label(image)))
            else:
                builder.note("missing_image", Place(file, number), f"'{line}' does not exist, so it is left out.")
        if any(label for _, label in pairs):
            return pairs
        # An export without its images has the labels where its list says that the images are.
        listed = [(image, line) for (_, line), image in zip(lines, images, strict=True) if image]
        return [(image, self._find_listed_label(line, folders)) for image, line in listed]

    def _find_listed_label(self, line: str, folders: Folders) -> str | None:
        beside = os.path.splitext(line.replace("\\", "/"))[0] + ".txt"
        return self._labels.find(labels_path(beside), folders) or self._labels.find(beside, folders)

    def pair_images(self, images: Sequence[str]) -> list[Pair]:
        return [(image, self._find_label(image)) for image in images]

    def pair_labels(self, labels: Sequence[str], split: str, folder: str) -> list[Pair]:
        builder, pairs = self.builder, []
        nearby: dict[str, Folders] = {}
        for label in labels:
            parent = os.path.dirname(label)
            if parent not in nearby:
                nearby[parent] = nearby_folders(builder.disk, parent, [os.path.basename(parent)])
            name = os.path.splitext(os.path.relpath(label, folder))[0]
            if image := builder.images.find_any([name], nearby[parent], split):
                pairs.append((image, label))
            else:
                builder.note("orphan_label", label)
        if not pairs:
            reason = f"no image was found for its labels, such as {labels[0]}. Name their folder: --images"
            raise ImagesNotFound(folder, reason)
        builder.expect_labels(image for image, _ in pairs)
        return list(pairs)

    def add_split(self, split: str, pairs: Sequence[Pair], place: Place) -> None:
        builder = self.builder
        builder.formats.append(self.format)
        if not pairs:
            raise FileError(place, f"no images were found for '{split}'. Check the path.")
        if split != "test" and not any(label for _, label in pairs):
            expected = os.path.join(self.label_folder(os.path.dirname(pairs[0][0])), f"{stem(pairs[0][0])}.txt")
            raise FileError(place, f"no image of '{split}' has a label file. The first should be {expected}.")
        for image, label in progress_bar(pairs, desc=f"Reading {split}", delay=1):
            self._used.add(label)
            if picture := builder.open(image):
                if label is None:
                    builder.note("missing_label", image, image=image)
                builder.add(split, picture, self._read_labels(label, picture.header.size) if label else [])

    def count_orphans(self) -> None:
        for folder, (label_folder, *_) in self._label_folders.items():
            images = self.builder.images.index(folder)
            for file in self._labels.files(label_folder):
                if file in self._used or fold(stem(file)) in images or not is_label_file(file):
                    continue
                # Beside the images there are lists and notes too.
                if label_folder != folder or holds_rows(self.builder.disk.watch(file)):
                    self._used.add(file)
                    self.builder.note("orphan_label", file)

    def label_folder(self, image_folder: str) -> str:
        """The same path with its last 'images' turned into 'labels'."""
        path, disk = Path(image_folder), self.builder.disk
        for folder in (path, *path.parents):
            if folder.name.lower() == "images":
                relative = str(Path("labels") / path.relative_to(folder))
                return disk.resolve(str(folder.parent), relative) or str(folder.parent / relative)
        return (path.name.lower() == "jpegimages" and disk.resolve(str(path.parent), "labels")) or image_folder

    def _find_label(self, image: str) -> str | None:
        folder = image.rpartition(os.sep)[0]
        if folder not in self._label_folders:
            self._label_folders[folder] = (self.label_folder(folder), folder)
        return self._labels.find(f"{stem(image)}.txt", self._label_folders[folder])

    def _read_labels(self, path: str, size: tuple[int, int]) -> list[Label]:
        builder, labels, has_extra = self.builder, [], False
        for number, line in enumerate(self._lines(path), 1):
            place = Place(path, number)
            try:
                if not (values := _parse_row(line, place)):
                    continue
                class_id = self._class_id(values.pop(0), place)
                if self._keypoints:
                    del values[4:]
                if len(values) == 5:
                    values.pop()
                    if not has_extra:
                        builder.note("extra_column", place)
                    has_extra = True
                box = _parse_box(values, size, place)
                if class_id is not None:
                    labels.append(Label(place, class_id, box))
            except FileError as error:
                builder.fail("bad_label", error)
        return labels

    def _lines(self, path: str) -> list[str]:
        with self.builder.noting("bad_file"):
            lines = read_text(self.builder.disk.watch(path), MAX_LABEL_BYTES).splitlines()
            if len(lines) > MAX_BOXES:
                check_box_count(sum(map(bool, lines)), Place(path))
            return lines
        return []

    def _class_id(self, value: float, place: Place) -> int | None:
        ids, number = self._class_ids, int(value)
        if not self._named and len(ids) <= number < MAX_UNNAMED_CLASSES:
            ids += self.builder.declare(map(str, range(len(ids), number + 1)))
        if number == value and 0 <= number < len(ids):
            return ids[number]
        detail = (
            f"class {value:g} is not one of 0..{len(ids) - 1}, the classes of {self._source}. "
            "Correct the label (ids start at 0), or add the class to the names."
        )
        self.builder.note("unknown_class", place, detail)
        return None


def _parse_row(line: str, place: Place) -> list[float]:
    try:
        values = list(map(float, line.split()))
        if math.isfinite(sum(values)):
            return values
    except ValueError:
        pass
    line = line.partition("#")[0].strip().rstrip(",; \t")
    words = re.split(r"\s*;\s*|\s*,\s+|\s+,?", line)
    words = words if len(words) > 1 else words[0].split(",")
    return [parse_number(word, place) for word in words] if line else []


def _parse_box(values: Sequence[float], size: tuple[int, int], place: Place) -> Box:
    if len(values) < 4 or len(values) % 2:
        reason = f"has {len(values) + 1} values. Write 'class cx cy w h' or 'class x1 y1 x2 y2 x3 y3 ...'."
        raise FileError(place, reason)
    if max(values) > 2:
        raise FileError(place, f"{max(values):g} looks like pixels. Divide by the image's width and height.")
    if len(values) == 4:
        x, y, width, height = values
        left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        left, top, right, bottom = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    return left * size[0], top * size[1], right * size[0], bottom * size[1]
