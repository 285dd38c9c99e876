"""Pair the images of a YOLO data set with their label files, and read them split by split."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from utils.core.files import FileError, Place, read_lines
from utils.core.images import IMAGE_SUFFIXES
from utils.core.logs import progress_bar
from utils.datasets.formats.yolo_labels import LabelFileReader
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.disk import fold, stem, with_suffix
from utils.datasets.labels.documents import is_label_text, label_texts, starts_with_numbers
from utils.datasets.labels.image_files import ImagesNotFound, stray_suffixes
from utils.datasets.labels.locate import FileFinder, Folders, nearby_folders
from utils.datasets.labels.records import split_named_in
from utils.datasets.labels.split_names import DefaultSplit

Pair = tuple[str, str | None]  # the paths of an image and of its label file


def labels_path(text: str) -> str:
    """A path as typed, with its last 'images' turned into 'labels'."""
    return re.sub("(?i)^(.*/|)images(?=/|$)", r"\1labels", text.replace("\\", "/"))


class YoloReader:
    """`named_in` is the file that lists the `names`. With none, each class is called by its id."""

    def __init__(self, builder: Builder, named_in: str, names: Sequence[str] | None, format_name: str = "yolo") -> None:
        self._format_name = format_name
        self._builder = builder
        self._disk = builder.disk
        self._problems = builder.problems
        self._image_finder = builder.finder
        self._reader = LabelFileReader(builder, named_in, names)
        self._other_formats = FileFinder(builder.disk, [".xml", ".json"])
        self._labels = FileFinder(builder.disk, [".txt"])
        self._label_folders: dict[str, Folders] = {}  # by image folder
        self._split_by_folder: dict[str, str] = {}  # of images and of label files, where folders name the splits
        self._used: set[str | None] = set()

    def read_folder(self, folder: str, files: Sequence[str]) -> None:
        """A folder with no YAML and no lists: subfolders name the splits."""
        pairs = self._pair_images(with_suffix(files, *IMAGE_SUFFIXES))
        has_labels = any(label for _, label in pairs)
        labels = [] if has_labels else label_texts(self._disk, files)
        splits: dict[str, list[Pair]] = {}

        def split_of(parent: str) -> str:
            if parent not in self._split_by_folder:
                parts = Path(parent).relative_to(folder).parts
                self._split_by_folder[parent] = split_named_in(parts) or DefaultSplit("/".join(parts))
            return self._split_by_folder[parent]

        if labels:  # the label files are not in their usual place, so start from them
            for split in dict.fromkeys(split_of(os.path.dirname(label)) for label in labels):
                members = [label for label in labels if split_of(os.path.dirname(label)) == split]
                splits[split] = self._pair_labels(members, split, folder)
        else:
            for pair in pairs:
                splits.setdefault(split_of(pair[0].rpartition(os.sep)[0]), []).append(pair)
        if not splits:
            splits["train"] = []  # which add_split refuses
        for split, split_pairs in splits.items():
            self.add_split(split, split_pairs, Place(folder))

    def pairs_in_folder(self, folder: str, split: str) -> list[Pair]:
        """A split's folder. Where it holds no images, they lie apart from their labels."""
        disk = self._disk
        if images := with_suffix(disk.walk(folder), *IMAGE_SUFFIXES):
            return self._pair_images(images)
        label_folder = self._label_folder(folder)
        labels = label_texts(disk, disk.walk(label_folder)) if disk.is_folder(label_folder) else []
        return self._pair_labels(labels, split, label_folder) if labels else []

    def pairs_in_list(self, file: str, bases: Sequence[str], split: str) -> list[Pair]:
        """A text file with one image on each line."""
        pairs: list[Pair] = []
        folders = tuple(dict.fromkeys([os.path.dirname(file), *bases, self._disk.cwd()]))
        lines = [(number, line.strip("\"'")) for number, line in read_lines(self._disk.watch(file))]
        for searched in (folders, nearby_folders(self._disk, os.path.dirname(file), [stem(file)])):
            images = [self._image_finder.find_any([line], searched, split) for _, line in lines]
            if any(images):
                break
        if lines and not any(images):
            raise ImagesNotFound(file, f"none of its images was found, such as '{lines[0][1]}'")
        for (number, line), image in zip(lines, images, strict=True):
            if image:
                pairs.append((image, self._find_label(image)))
            else:
                detail = f"'{line}' does not exist, so it is left out."
                self._problems.note("missing_image", Place(file, number), detail)
        if any(label for _, label in pairs):
            return pairs
        # An export without its images has the labels where its list says that the images are.
        listed = [(image, line) for (_, line), image in zip(lines, images, strict=True) if image]
        return [(image, self._find_listed_label(line, folders)) for image, line in listed]

    def _find_listed_label(self, line: str, folders: Folders) -> str | None:
        beside = os.path.splitext(line.replace("\\", "/"))[0] + ".txt"
        return self._labels.find(labels_path(beside), folders) or self._labels.find(beside, folders)

    def _pair_images(self, images: Sequence[str]) -> list[Pair]:
        pairs = [(image, self._find_label(image)) for image in images]
        strays = stray_suffixes(image for image, label in pairs if label)
        return [(image, label) for image, label in pairs if not image.lower().endswith(strays)]

    def _pair_labels(self, labels: Sequence[str], split: str, folder: str) -> list[Pair]:
        pairs: list[Pair] = []
        for label in labels:
            name = os.path.splitext(os.path.relpath(label, folder))[0]
            if image := self._image_finder.find_any([name], self._builder.folders_near(os.path.dirname(label)), split):
                pairs.append((image, label))
            else:
                self._problems.note("orphan_label", label)
        if not pairs:
            raise ImagesNotFound(folder, f"no image was found for its labels, such as {labels[0]}")
        self._builder.images.expect_labels_beside(image for image, _ in pairs)
        return pairs

    def add_split(self, split: str, pairs: Sequence[Pair], place: Place) -> None:
        self._builder.format_names.append(self._format_name)
        if not pairs:
            raise FileError(place, f"no images were found for '{split}'. Check the path.")
        if split != "test" and not any(label for _, label in pairs):
            expected = os.path.join(self._label_folder(os.path.dirname(pairs[0][0])), f"{stem(pairs[0][0])}.txt")
            raise FileError(place, f"no image of '{split}' has a label file. The first should be {expected}.")
        for path, label_file in progress_bar(pairs, desc=f"Reading {split}", delay=1):
            self._used.add(label_file)
            image = self._builder.images.open(path)
            if image is None:
                continue
            if label_file is None:
                self._problems.note("missing_label", path, image=path)
                self._note_other_format(path)
            labels = self._reader.read(label_file, image.size) if label_file else []
            own_splits = (self._split_by_folder.get(file.rpartition(os.sep)[0]) for file in (path, label_file or ""))
            self._builder.add(next(filter(None, own_splits), split), image, labels)

    def finish(self) -> None:
        """Notes the label files with no image, and the doubts. To be called once every split has been added."""
        for folder, (label_folder, *_) in self._label_folders.items():
            images = self._image_finder.index(folder)
            for file in self._labels.files(label_folder):
                if file in self._used or fold(stem(file)) in images or not is_label_text(self._disk, file):
                    continue
                # Beside the images there are lists and notes too.
                if label_folder != folder or starts_with_numbers(self._disk.watch(file)):
                    self._used.add(file)
                    self._problems.note("orphan_label", file)
        self._reader.note_doubts()

    def _note_other_format(self, image: str) -> None:
        """LabelImg saves each image in whichever format is selected at the time."""
        for folder in dict.fromkeys(self._label_folders.get(os.path.dirname(image), ())):
            for file in self._other_formats.index(folder).get(fold(stem(image)), []):
                detail = f"is not read, as the other labels are YOLO's. Save it as {stem(image)}.txt in that format."
                self._problems.note("other_labels", file, detail, image)

    def _label_folder(self, image_folder: str) -> str:
        """The same path with its last 'images' turned into 'labels'."""
        path, disk = Path(image_folder), self._disk
        for folder in (path, *path.parents):
            if folder.name.lower() == "images":
                relative = str(Path("labels") / path.relative_to(folder))
                return disk.resolve(str(folder.parent), relative) or str(folder.parent / relative)
        if path.name.lower() == "jpegimages":
            return disk.resolve(str(path.parent), "labels") or image_folder
        return image_folder

    def _find_label(self, image: str) -> str | None:
        folder = image.rpartition(os.sep)[0]
        if folder not in self._label_folders:
            self._label_folders[folder] = (self._label_folder(folder), folder)
        return self._labels.find(f"{stem(image)}.txt", self._label_folders[folder])
