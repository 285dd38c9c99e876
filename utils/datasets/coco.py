"""COCO JSON data sets: one file, or one per split."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from utils.datasets.locate import FileFinder, nearby_folders
from utils.datasets.records import Dataset, Label, Problem, checked_size, parse_number, split_named_in
from utils.errors import InputError
from utils.files import read_bytes
from utils.images import IMAGE_SUFFIXES

Document = dict[str, Any]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: invalid JSON ({error.msg}). Correct it, or export it again."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as JSON ({error}). Save it as UTF-8, or export it again.") from None


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document and "categories" in document


def read_coco(source: Path, documents: Mapping[Path, Document]) -> Dataset:
    # Files may number the same classes differently, so classes are joined by name.
    names_by_file = {path: _categories(path, document) for path, document in documents.items()}
    category_ids: dict[str, int | str] = {}
    for path in sorted(documents, key=lambda path: _split_of(path, source) != "val"):
        for category_id, name in names_by_file[path].items():
            category_ids.setdefault(name, category_id)
    dataset = Dataset(source, "coco", tuple(category_ids), category_ids=tuple(category_ids.values()))
    index_of = {name: index for index, name in enumerate(dataset.names)}
    read: dict[str, Path] = {}
    for path, document in documents.items():
        split = _split_of(path, source)
        if read.setdefault(split, path) != path:
            raise InputError(
                f"{read[split]} and {path} would both be the '{split}' split. Give --data one of them, "
                "or put train, val or test in their names."
            )
        class_ids = {category_id: index_of[name] for category_id, name in names_by_file[path].items()}
        _read_split(dataset, split, path, document, class_ids)
    return dataset


def _split_of(path: Path, source: Path) -> str:
    folders = path.parent.relative_to(source).parts if source.is_dir() else [path.parent.name]
    return split_named_in([path.stem, *reversed(folders)]) or "train"


def _entries(path: Path, document: Document, key: str, required: tuple[str, ...]) -> list[tuple[str, Document]]:
    """The objects of one list, each with its place."""
    entries = document.get(key, [])
    if not isinstance(entries, list):
        raise InputError(f"{path}: '{key}' must be a list. Export the file again as COCO JSON.")
    placed = [(f"{path}: {key}[{index}]", entry) for index, entry in enumerate(entries)]
    for place, entry in placed:
        for name in required:
            if not isinstance(entry, dict) or not isinstance(
                entry.get(name), list if name == "bbox" else int | float | str
            ):
                raise InputError(f"{place}: has no valid '{name}'. Add it, or remove the entry.")
    return placed


def _id(value: float | str) -> int | str:
    """1, 1.0 and "1" are the same id."""
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() else text


def _categories(path: Path, document: Document) -> dict[int | str, str]:
    names: dict[int | str, str] = {}
    for place, category in _entries(path, document, "categories", ("id", "name")):
        if not str(category["name"]).strip():
            raise InputError(f"{place}: its name is empty. Name the class.")
        if names.setdefault(_id(category["id"]), str(category["name"])) != str(category["name"]):
            raise InputError(f"{place}: id {category['id']} is used twice. Give each category its own.")
    if len(set(names.values())) < len(names):
        # Roboflow adds an unused parent category, which may have a class's name. Results need the id in use.
        used = {_id(entry["category_id"]) for _, entry in _entries(path, document, "annotations", ("category_id",))}
        used_names = {name for number, name in names.items() if number in used}
        names = {number: name for number, name in names.items() if number in used or name not in used_names}
    return dict(sorted(names.items(), key=lambda item: (isinstance(item[0], str), item[0])))


def _read_split(
    dataset: Dataset, split: str, path: Path, document: Document, class_ids: Mapping[int | str, int]
) -> None:
    images = _entries(path, document, "images", ("id", "file_name"))
    labels: dict[int | str, list[Label]] = {}
    for place, image in images:
        if _id(image["id"]) in labels:
            raise InputError(f"{place}: id {image['id']} is used twice. Give each image its own.")
        labels[_id(image["id"])] = []
    for place, annotation in _entries(path, document, "annotations", ("image_id", "category_id", "bbox")):
        for key, known, section in (("image_id", labels, "images"), ("category_id", class_ids, "categories")):
            if _id(annotation[key]) not in known:
                raise InputError(f"{place}: {key} {annotation[key]} is not among the '{section}'. Add or correct it.")
        labels[_id(annotation["image_id"])].append(_read_annotation(place, annotation, class_ids))

    finder = FileFinder(IMAGE_SUFFIXES)
    # instances_val2017.json has its images in val2017/.
    spellings = [path.stem.rpartition("_")[2], path.stem, split, *(["valid", "validation"] if split == "val" else [])]
    folders = list(dict.fromkeys(nearby_folders(path.parent, spellings)))
    for place, image in images:
        file = finder.find(str(image["file_name"]), folders)
        if file is None:
            dataset.problems.append(
                Problem("annotation whose image does not exist, left out", f"{place} {image['file_name']}")
            )
            continue
        declared = [parse_number(image.get(side) or 0, place) for side in ("width", "height")]
        dataset.add(split, file, checked_size(file, declared, place), labels[_id(image["id"])], image["id"])
    if images and split not in dataset.splits:
        raise InputError(
            f"{path}: none of its images was found, such as '{images[0][1]['file_name']}'. Put them beside it, "
            f"or in a folder named 'images' or '{spellings[0]}' beside it or one level up."
        )


def _read_annotation(place: str, annotation: Document, class_ids: Mapping[int | str, int]) -> Label:
    if len(annotation["bbox"]) != 4:
        raise InputError(f"{place}: 'bbox' must be [left, top, width, height]. Correct it.")
    left, top, width, height = (parse_number(value, place) for value in annotation["bbox"])
    area = annotation.get("area")
    return Label(
        place,
        class_ids[_id(annotation["category_id"])],
        (left, top, left + width, top + height),
        crowd=annotation.get("iscrowd") in (1, "1"),
        area=None if area is None else parse_number(area, place),
    )
