"""YOLO labels: one text file per image, with rows of `class cx cy w h` or polygons, as fractions of the image."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from utils.core.files import FileError, Place, read_lines, read_text
from utils.core.images import IMAGE_SUFFIXES
from utils.core.logs import progress_bar
from utils.formats.yolo_labels import LabelFileReader
from utils.labels.builder import Builder, ImagesNotFound
from utils.labels.disk import Disk, fold, stem, with_suffix
from utils.labels.locate import FileFinder, Folders, nearby_folders
from utils.labels.records import SPLIT_WORDS, split_named_in
from utils.labels.strays import stray_suffixes

NAMES_FILES = ("classes.txt", "labels.txt", "label_list.txt", "class_names.txt", "predefined_classes.txt")

Pair = tuple[str, str | None]  # an image and its label file


def is_label_file(disk: Disk, path: str) -> bool:
    """Lists, notes and the classes lie in text files too. Where the name suggests one of those, the content decides."""
    name = fold(os.path.basename(path))
    if not name.endswith(".txt") or name in NAMES_FILES:
        return False
    if stem(name) in (*SPLIT_WORDS, "readme", "license", "licence"):
        return holds_rows(disk.watch(path))
    if name.startswith(("readme", "license", "licence")):  # license_plate_7.txt, which is empty for a background
        return holds_rows(disk.watch(path)) or (os.path.isfile(path) and os.path.getsize(path) == 0)
    return True


def label_files(disk: Disk, paths: Sequence[str]) -> list[str]:
    return [path for path in paths if is_label_file(disk, path)]


def labels_path(text: str) -> str:
    """A path as typed, with its last 'images' turned into 'labels'."""
    return re.sub("(?i)^(.*/|)images(?=/|$)", r"\1labels", text.replace("\\", "/"))


def holds_rows(path: str) -> bool:
    try:
        lines = [line.strip() for line in read_text(path)[:2000].splitlines()]
    except FileError:
        return False
    first_row = next((line for line in lines if line and not line.startswith("#")), "")
    return bool(re.match(r"\d[\d.]*([\s,;]+[\d.e-]+){4}", first_row))


class YoloReader:
    """With no `names`, each class is called by its id."""

    def __init__(self, builder: Builder, source: str, names: Sequence[str] | None) -> None:
        self.format = "yolo"
        self.builder = builder
        self._reader = LabelFileReader(builder, source, names)
        self._other_formats = FileFinder(builder.disk, [".xml", ".json"])
        self._labels = FileFinder(builder.disk, [".txt"])
        self._label_folders: dict[str, Folders] = {}  # by image folder
        self._used: set[str | None] = set()

    def read_folder(self, folder: str, files: Sequence[str]) -> None:
        """A folder with no YAML and no lists: subfolders name the splits."""
        pairs = self.pair_images(with_suffix(files, *IMAGE_SUFFIXES))
        labels = [] if any(label for _, label in pairs) else label_files(self.builder.disk, files)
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
        labels = label_files(disk, disk.walk(label_folder)) if disk.is_folder(label_folder) else []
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
        pairs = [(image, self._find_label(image)) for image in images]
        strays = stray_suffixes(image for image, label in pairs if label)
        return [(image, label) for image, label in pairs if not image.lower().endswith(strays)]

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
                    self._note_other_format(image)
                builder.add(split, picture, self._reader.read(label, picture.header.size) if label else [])

    def finish(self) -> None:
        """To be called once every split has been added."""
        self._count_orphans()
        self._reader.note_doubts()

    def _note_other_format(self, image: str) -> None:
        """LabelImg saves each image in whichever format is selected at the time."""
        for folder in dict.fromkeys(self._label_folders.get(os.path.dirname(image), ())):
            for file in self._other_formats.index(folder).get(fold(stem(image)), []):
                detail = f"is not read, as the other labels are YOLO's. Save it as {stem(image)}.txt in that format."
                self.builder.note("other_labels", file, detail)

    def _count_orphans(self) -> None:
        for folder, (label_folder, *_) in self._label_folders.items():
            images = self.builder.images.index(folder)
            for file in self._labels.files(label_folder):
                if file in self._used or fold(stem(file)) in images or not is_label_file(self.builder.disk, file):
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
