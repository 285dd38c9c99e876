"""COCO JSON data sets: one file, or several that their names or folders assign to splits."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from utils.core.files import FileError, Place
from utils.core.logs import progress_bar
from utils.labels.builder import Builder, Label
from utils.labels.documents import MAX_BOXES, Document, check_box_count, member, parse_number
from utils.labels.geometry import UNKNOWN_ROTATION, Box, cvat_rotation, hull, turned_about_center
from utils.labels.locate import folders_for_file, split_of_file

Id = int | str
SCALAR = (int, float, str)


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document and "categories" in document


def read_coco(builder: Builder, source: str, documents: Mapping[str, Document]) -> None:
    builder.formats.append("coco")
    # Files may number the same classes differently, so classes are joined by name.
    names = {path: _categories(path, document) for path, document in documents.items()}
    splits = {path: split_of_file(path, source) for path in documents}
    paths = _distinct(builder, documents, names, splits)
    for path in sorted(paths, key=lambda path: splits[path] != "val"):
        builder.declare(names[path].values())
        for category_id, name in names[path].items():
            if builder.only_split == "val":  # results are scored against that file
                builder.category_ids[name] = category_id
            builder.category_ids.setdefault(name, category_id)
        _note_parent(builder, path, documents[path])
        if isinstance(info := documents[path].get("info"), dict):
            builder.note_origin(str(info.get("description")), Place(path, None, "info.description"))
    for path in paths:
        class_ids = {category_id: builder.class_ids[name] for category_id, name in names[path].items()}
        with builder.expecting_images(path):
            _read_file(builder, splits[path], path, documents[path], class_ids)


def _distinct(
    builder: Builder,
    documents: Mapping[str, Document],
    names: Mapping[str, Mapping[Id, str]],
    splits: Mapping[str, str],
) -> list[str]:
    """Files of one split join, unless they label the same images."""

    def images_in(path: str) -> dict[Id, str]:
        entries = _entries(path, documents[path], "images")
        return {_id(image, "id", place): str(image.get("file_name")) for place, image in entries}

    def objects_in(path: str) -> Counter[tuple[str | None, str | None]]:
        images, entries = images_in(path), _entries(path, documents[path], "annotations")
        return Counter(
            (images.get(_id(each, "image_id", place)), names[path].get(_id(each, "category_id", place)))
            for place, each in entries
        )

    kept: list[str] = []
    for path in documents:
        rivals = (each for each in kept if splits[each] == splits[path])
        rival = next((each for each in rivals if set(images_in(each).values()) & set(images_in(path).values())), None)
        if rival is None:
            kept.append(path)
        elif objects_in(rival) == objects_in(path):
            builder.note("other_labels", path, f"labels the same objects as {rival}, and is not read.")
        else:
            raise FileError(
                rival,
                f"both it and {path} would be the '{splits[path]}' split, and they name the same images. "
                "Give --data the ones to use, or put train, val or test in their names.",
            )
    return kept


def _entries(path: str, document: Document, key: str) -> Iterator[tuple[Place, Any]]:
    """The objects of one list, each with its place."""
    entries = document.get(key, [])
    if not isinstance(entries, list):
        raise FileError(path, f"'{key}' must be a list. Export the file again as COCO JSON.")
    return ((Place(path, None, f"{key}[{index}]"), entry) for index, entry in enumerate(entries))


def _id(entry: Document, key: str, place: Place) -> Id:
    """1, 1.0 and "1" are the same id."""
    value = member(entry, key, SCALAR, place)
    if type(value) is int and value >= 0:
        return value
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 100 else text


def _categories(path: str, document: Document) -> dict[Id, str]:
    names: dict[Id, str] = {}
    for place, category in _entries(path, document, "categories"):
        name = str(member(category, "name", SCALAR, place))
        if not name.strip():
            raise FileError(place, "its name is empty. Name the class.")
        if names.setdefault(_id(category, "id", place), name) != name:
            raise FileError(place, f"id {category['id']} is used twice. Give each category its own.")
    if len(set(names.values())) < len(names):
        # Roboflow adds an unused parent category, which may have a class's name. Results need the id in use.
        used = {_id(entry, "category_id", place) for place, entry in _entries(path, document, "annotations")}
        used_names = {name for number, name in names.items() if number in used}
        names = {number: name for number, name in names.items() if number in used or name not in used_names}
    return dict(sorted(names.items(), key=lambda item: (isinstance(item[0], str), item[0])))


def _note_parent(builder: Builder, path: str, document: Document) -> None:
    """Roboflow's category 0 is the project's title, which the real classes have as their supercategory."""
    categories = list(_entries(path, document, "categories"))
    for place, parent in categories:
        if _id(parent, "id", place) != 0 or parent.get("supercategory") != "none":
            continue
        children = [category for _, category in categories if category.get("supercategory") == parent["name"]]
        if children and all(child["name"] != parent["name"] for child in children):
            builder.leave_out_if_unused(str(parent["name"]), place, "is the parent of the other categories")


def _read_file(builder: Builder, split: str, path: str, document: Document, class_ids: Mapping[Id, int]) -> None:
    images = list(_entries(path, document, "images"))
    labels: dict[Id, list[Label]] = {}
    for place, image in images:
        if _id(image, "id", place) in labels:
            raise FileError(place, f"id {image['id']} is used twice. Give each image its own.")
        labels[_id(image, "id", place)] = []
    for place, annotation in _entries(path, document, "annotations"):
        try:
            image_id, category_id = _id(annotation, "image_id", place), _id(annotation, "category_id", place)
            if image_id not in labels:
                raise FileError(place, f"image_id {image_id} is not among the 'images'. Add or correct it.")
            if category_id in class_ids:
                labels[image_id].append(_read_annotation(builder, place, annotation, class_ids[category_id]))
            else:
                detail = f"category_id {category_id} is not among the 'categories'. Add or correct it."
                builder.note("unknown_class", place, detail)
            if len(labels[image_id]) > MAX_BOXES:
                check_box_count(len(labels[image_id]), place)
        except FileError as error:
            builder.fail("bad_label", error)

    folders = folders_for_file(builder.disk, path, builder.only_split or split)
    for place, image in progress_bar(images, desc=f"Reading {split}", delay=1):
        with builder.noting("bad_label"):
            stated = [parse_number(image.get(side) or 0, place) for side in ("width", "height")]
            name = str(member(image, "file_name", SCALAR, place))
            if picture := builder.find([name], folders, split, place):
                builder.add(split, picture, labels.pop(_id(image, "id", place)), (place, stated), image["id"])


def _read_annotation(builder: Builder, place: Place, annotation: Document, class_id: int) -> Label:
    area = annotation.get("area")
    area = None if area is None else parse_number(area, place)
    crowd = annotation.get("iscrowd") in (1, "1", "true", "True")
    box = _box(place, annotation)
    if not annotation.get("segmentation"):  # the box of an outline is already its hull
        attributes = annotation.get("attributes")
        if isinstance(attributes, dict) and (degrees := cvat_rotation(attributes.get("rotation"))):
            return Label(place, class_id, turned_about_center(box, degrees), crowd, area, earlier_box=box)
        if annotation.get("rotation") or annotation.get("angle"):
            builder.note("ignored_rotation", place, UNKNOWN_ROTATION)
    return Label(place, class_id, box, crowd, area)


def _box(place: Place, annotation: Document) -> Box:
    if not annotation.get("bbox"):
        outlines = annotation.get("segmentation")
        if isinstance(outlines, list) and all(isinstance(each, list) and len(each) % 2 == 0 for each in outlines):
            values = [parse_number(value, place) for outline in outlines for value in outline]
            if values:
                return hull(list(zip(values[::2], values[1::2], strict=True)))
    if len(member(annotation, "bbox", list, place)) != 4:
        raise FileError(place, "'bbox' must be [left, top, width, height]. Correct it.")
    left, top, width, height = [parse_number(value, place) for value in annotation["bbox"]]
    return left, top, left + width, top + height
