"""YOLO data sets: a YAML or a classes.txt for the names, and one text file of labels per image."""

import re
from collections.abc import Sequence
from pathlib import Path

from utils.datasets.locate import ImageFinder, fold
from utils.datasets.records import SPLIT_WORDS, Dataset, Label, Problem, parse_number, split_named_in
from utils.errors import InputError, suggest
from utils.files import read_lines, visible_files
from utils.images import image_size, is_image
from utils.yaml_files import Node, read_yaml


def read_yolo_yaml(path: Path) -> Dataset:
    root = read_yaml(path)
    keys = root.mapping()
    # Exporters add keys of their own, so only near misses of ours are refused.
    known = ("path", "train", "val", "test", "names")
    for key, node in keys.items():
        hint = suggest(key, [name for name in known if name not in keys])
        if key not in (*known, *SPLIT_WORDS) and len(key) > 2 and hint.startswith("Did") and len(key) < 7:
            raise node.error(f"unknown key '{key}'. {hint}")
    if "names" not in keys:
        raise InputError(f"{path}: has no 'names'. List the classes, as in: names: [cat, dog]")
    dataset = Dataset(path, "yolo", _parse_names(keys["names"], keys.get("nc")))
    bases = [path.parent]
    if "path" in keys and not keys["path"].is_null:
        given = Path(keys["path"].text().replace("\\", "/")).expanduser()
        # The YAML's own folder is the last resort: `path` is often left over from another machine.
        bases = [folder for folder in (path.parent / given, Path.cwd() / given) if folder.is_dir()] or bases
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
    return dataset


def read_yolo_folder(folder: Path, names_file: Path) -> Dataset:
    """A folder with no YAML: the classes are the lines of `names_file`, and subfolders name the splits."""
    names = Node([Node(line, f"{names_file}:{number}") for number, line in read_lines(names_file)], str(names_file))
    dataset = Dataset(folder, "yolo", _parse_names(names, None))
    splits: dict[str, list[Path]] = {}
    for image in filter(is_image, visible_files(folder, recursive=True)):
        splits.setdefault(split_named_in(image.parent.relative_to(folder).parts) or "train", []).append(image)
    reader = _Reader(dataset)
    for split, images in (splits or {"train": []}).items():
        reader.add_split(split, images, str(folder))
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
    # Roboflow writes ../train/images for a folder that lies beside the YAML.
    for text in (
        (entry.removeprefix("../"), entry)
        if re.match(r"\.\./\w+/images/?$", entry)
        else (entry, entry.removeprefix("../"))
    ):
        for base in bases:
            if (path := base / Path(text).expanduser()).exists():
                return path
    return None


class _Reader:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.finder = ImageFinder()

    def list_images(self, location: Path, bases: Sequence[Path]) -> list[Path]:
        if location.is_dir():
            return list(filter(is_image, visible_files(location, recursive=True)))
        if location.suffix.lower() != ".txt":
            raise InputError(f"{location}: a split in a YAML must be a folder of images or a .txt list of them.")
        images = []
        for number, line in read_lines(location):
            image = self.finder.find(line, [location.parent, *bases, Path.cwd()])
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
        label_files: dict[Path, dict[str, Path]] = {}
        used = set()
        for image in images:
            found = None
            for folder in (_label_folder(image.parent), image.parent):
                if folder not in label_files:
                    texts = (path for path in visible_files(folder) if path.suffix.lower() == ".txt")
                    label_files[folder] = {key: path for path in texts for key in (fold(path.stem), "/" + path.stem)}
                found = found or label_files[folder].get("/" + image.stem) or label_files[folder].get(fold(image.stem))
            used.add(found)
            size = image_size(image)
            if found is None:
                self.dataset.problems.append(Problem("image with no label file, taken as background", str(image)))
            self.dataset.add(split, image, size, self._read_labels(found, size) if found else [])
        if used == {None} and split != "test":
            expected = _label_folder(images[0].parent) / f"{images[0].stem}.txt"
            raise InputError(f"{place}: no image of '{split}' has a label file. The first should be {expected}.")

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
