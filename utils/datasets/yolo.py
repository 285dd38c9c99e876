"""YOLO data sets: a YAML or a classes.txt for the names, and one text file of labels per image."""

import os
import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from utils.datasets.locate import FileFinder, fold
from utils.datasets.records import SPLIT_WORDS, Dataset, Label, Problem, parse_number, split_named_in
from utils.errors import InputError
from utils.files import read_lines, typed_path, visible_files
from utils.images import IMAGE_SUFFIXES, image_size, is_image
from utils.yaml_files import Node, read_yaml


def read_yolo_yaml(path: Path) -> Dataset:
    root = read_yaml(path)
    keys = root.mapping()
    # Exporters add keys of their own, so only a near miss of one of ours that is absent is refused.
    absent = {"path", "train", "val", "test", "names"} - {SPLIT_WORDS.get(key, key) for key in keys}
    for key, node in keys.items():
        if key not in SPLIT_WORDS and (meant := get_close_matches(key.lower(), absent, n=1, cutoff=0.65)):
            raise node.error(f"unknown key '{key}'. Did you mean '{meant[0]}'?")
    if "names" not in keys:
        raise InputError(f"{path}: has no 'names'. List the classes, as in: names: [cat, dog]")
    dataset = Dataset(path, "yolo", _parse_names(keys["names"], keys.get("nc")))
    bases = [path.parent]
    if "path" in keys and not keys["path"].is_null:
        given = typed_path(keys["path"].text().replace("\\", "/"))
        # The YAML's own folder is the last resort: `path` is often left over from another machine.
        bases = [folder for folder in (path.parent / given, Path.cwd() / given) if folder.is_dir()]
        if not bases:
            bases = [path.parent]
            dataset.problems.append(Problem("'path' not found, so the YAML's folder is used", keys["path"].place))
    reader = _Reader(dataset)
    for key, node in keys.items():
        if key in SPLIT_WORDS and not node.is_null and node.value:
            split = SPLIT_WORDS[key]
            for entry in node.one_or_many():
                location = _locate(entry.text(), bases)
                if location:
                    reader.add_split(split, reader.list_images(location, bases), entry.place)
                elif split == "test":  # exports often name a test split that they do not have
                    dataset.problems.append(Problem("test split that does not exist, left out", entry.place))
                else:
                    raise entry.error(f"'{entry.text()}' was not found in {bases[0]}. Correct it, or set 'path'.")
    if not dataset.splits:
        raise InputError(f"{path}: names no images. Add 'train:' and 'val:', each a folder or a list of images.")
    reader.count_orphans()
    return dataset


def read_yolo_folder(folder: Path, names_file: Path) -> Dataset:
    """A folder with no YAML: the classes are the lines of `names_file`, and subfolders name the splits."""
    lines = read_lines(names_file)
    for expected, (number, _) in enumerate(lines, 1):
        if number != expected:
            raise InputError(f"{names_file}:{expected}: a blank line leaves later ids in doubt. Remove it, or name it.")
    names = Node([Node(line, f"{names_file}:{number}") for number, line in lines], str(names_file))
    dataset = Dataset(folder, "yolo", _parse_names(names, None))
    splits: dict[str, list[Path]] = {}
    for image in filter(is_image, visible_files(folder, recursive=True)):
        splits.setdefault(split_named_in(image.parent.relative_to(folder).parts) or "train", []).append(image)
    reader = _Reader(dataset)
    for split, images in (splits or {"train": []}).items():
        reader.add_split(split, images, str(folder))
    reader.count_orphans()
    return dataset


def _parse_names(node: Node, count: Node | None) -> tuple[str, ...]:
    if isinstance(node.value, dict):
        by_id = {Node(key, item.place).integer(): item for key, item in node.value.items()}
        if sorted(by_id) != list(range(len(node.value))):
            raise node.error(f"class ids must run from 0 to {len(node.value) - 1} with no gap. Renumber them.")
        items = [by_id[index] for index in range(len(by_id))]
    else:
        items = node.sequence()
    names: dict[str, None] = {}
    for item in items:
        if not item.text() or item.text() in names:
            raise item.error(f"the class name '{item.text()}' is empty or used twice. Give each class its own.")
        names[item.text()] = None
    if not names:
        raise node.error("lists no classes. Name at least one.")
    if count and not count.is_null and count.integer() != len(names):
        raise count.error(f"nc is {count.text()}, but 'names' lists {len(names)} classes. Correct or remove nc.")
    return tuple(names)


def _locate(entry: str, bases: Sequence[Path]) -> Path | None:
    entry = entry.replace("\\", "/")
    spellings = [entry, entry.removeprefix("../")]
    # Roboflow writes ../train/images for a folder beside the YAML. One above it would be another export's.
    if re.fullmatch(r"\.\./\w+/images/?", entry):
        spellings.reverse()
    paths = (base / typed_path(text) for text in spellings for base in bases)
    return next((Path(os.path.abspath(path)) for path in paths if os.path.exists(path)), None)


class _Reader:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._images = FileFinder(IMAGE_SUFFIXES)
        self._labels = FileFinder([".txt"])
        self._label_folders: dict[Path, Path] = {}  # by image folder

    def list_images(self, location: Path, bases: Sequence[Path]) -> list[Path]:
        if location.is_dir():
            return list(filter(is_image, visible_files(location, recursive=True)))
        if location.suffix.lower() != ".txt":
            raise InputError(f"{location}: a split in a YAML must be a folder of images or a .txt list of them.")
        images = []
        for number, line in read_lines(location):
            image = self._images.find(line, [location.parent, *bases, Path.cwd()])
            if image:
                images.append(image)
            else:
                self.dataset.problems.append(
                    Problem("listed image that does not exist, left out", f"{location}:{number}")
                )
        return images

    def add_split(self, split: str, images: Sequence[Path], place: str) -> None:
        if not images:
            raise InputError(f"{place}: no images were found for '{split}'. Check the path.")
        label_files = [self._find_label(image) for image in images]
        if not any(label_files) and split != "test":
            expected = _label_folder(images[0].parent) / f"{images[0].stem}.txt"
            raise InputError(f"{place}: no image of '{split}' has a label file. The first should be {expected}.")
        for image, file in zip(images, label_files, strict=True):
            size = image_size(image)
            if file is None:
                self.dataset.problems.append(Problem("image with no label file, taken as background", str(image)))
            self.dataset.add(split, image, size, self._read_labels(file, size) if file else [])

    def count_orphans(self) -> None:
        for folder, label_folder in self._label_folders.items():
            for file in self._labels.files(label_folder):
                # Beside the images there are lists and notes too.
                is_label = label_folder != folder and file.stem != "classes"
                if is_label and fold(file.stem) not in self._images.listing(folder):
                    self.dataset.problems.append(Problem("label file with no image, left out", str(file)))

    def _find_label(self, image: Path) -> Path | None:
        folder = image.parent
        if folder not in self._label_folders:
            self._label_folders[folder] = _label_folder(folder)
        return self._labels.find(f"{image.stem}.txt", [self._label_folders[folder], folder])

    def _read_labels(self, path: Path, size: tuple[int, int]) -> list[Label]:
        names = self.dataset.names
        labels = []
        for number, line in read_lines(path):
            place = f"{path}:{number}"
            words = re.split(r"[,;]?\s+|;", line.rstrip(",;"))
            words = words if len(words) > 1 else words[0].split(",")
            class_id, *values = (parse_number(word, place) for word in words)
            if class_id != int(class_id) or not 0 <= class_id < len(names):
                raise InputError(
                    f"{place}: class {class_id:g} is not one of 0..{len(names) - 1}, the classes of "
                    f"{self.dataset.source}. Correct the label (ids start at 0), or add the class to the names."
                )
            if len(values) == 5:
                self.dataset.problems.append(Problem("sixth column, ignored as a confidence", place))
                values.pop()
            labels.append(Label(place, int(class_id), _parse_box(values, size, place)))
        return labels


def _parse_box(values: Sequence[float], size: tuple[int, int], place: str) -> list[float]:
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{place}: has {len(values) + 1} values. Write 'class cx cy w h' or 'class x1 y1 x2 y2 x3 y3 ...'."
        )
    if max(values) > 2:
        raise InputError(f"{place}: {max(values):g} looks like pixels. Divide by the image's width and height.")
    if len(values) == 4:
        x, y, width, height = values
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    else:
        box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    return [fraction * side for fraction, side in zip(box, size * 2, strict=True)]


def _label_folder(image_folder: Path) -> Path:
    """The same path with its last 'images' turned into 'labels'."""
    for folder in (image_folder, *image_folder.parents):
        if folder.name.lower() == "images":
            spellings = [folder.with_name(name) for name in ("labels", "Labels", "LABELS")]
            return next(filter(Path.is_dir, spellings), spellings[0]) / image_folder.relative_to(folder)
    return image_folder
