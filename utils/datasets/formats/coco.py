"""COCO JSON data sets: one file, or several that their names or folders assign to splits."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from utils.core.csv_files import parse_number
from utils.core.files import FileError, Place, write_atomic
from utils.core.geometry.boxes import areas, xyxy_to_xywh
from utils.core.logs import progress_bar
from utils.datasets.formats.format import Format, Listing, Match, SplitCopy
from utils.datasets.formats.labelme import RESERVED_NAMES
from utils.datasets.formats.shapes.coco_shapes import annotation_fields, category_fields, declare_points, read_shapes
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.checks import IS_TURNED
from utils.datasets.labels.columns import Label
from utils.datasets.labels.documents import MAX_BOXES, Document, check_box_count, member, read_head, read_json
from utils.datasets.labels.geometry import UNKNOWN_ROTATION, Box, cvat_rotation, hull, turned_box
from utils.datasets.labels.locate import folders_for_file, split_of_file
from utils.datasets.labels.records import Record

Id = int | str
SCALAR = (int, float, str)
# How the names begin of the files in COCO's own download.
OWN_PREFIXES = ("instances", "captions", "person_keypoints", "image_info", "panoptic", "stuff")


class CocoFile(NamedTuple):
    path: str
    document: Document
    split: str
    names: dict[Id, str]  # by category id, in order
    point_names: dict[Id, tuple[str, ...]]  # by category id; empty where they are in the data set's order


def recognise(listing: Listing) -> Match[dict[str, Document]] | None:
    # COCO's own download has large files of captions and key points beside the boxes, which need not be parsed.
    jsons = listing.with_suffix(".json")
    prefix = "person_keypoints" if listing.task == "keypoints" else "instances"
    instances = [path for path in jsons if os.path.basename(path).startswith(prefix)]
    documents = _coco_among({path: read_json(listing.disk.watch(path)) for path in instances})
    if documents:
        others = [path for path in jsons if not os.path.basename(path).startswith(OWN_PREFIXES)]
        others = [path for path in others if b'"file_name"' in read_head(listing.disk.watch(path), 65_536)]
        return Match(list(documents), documents, hides=jsons, passed_over=others)
    documents = _coco_among(listing.json_documents())
    return Match(list(documents), documents) if documents else None


def _coco_among(documents: Mapping[str, Any]) -> dict[str, Document]:
    return {
        path: document
        for path, document in documents.items()
        if isinstance(document, dict) and "images" in document and "categories" in document
    }


def read(builder: Builder, source: str, documents: dict[str, Document]) -> None:
    builder.format_names.append("coco")
    files = [
        CocoFile(path, document, split_of_file(path, source), _categories(path, document), {})
        for path, document in documents.items()
    ]
    files = _without_repeats(builder, files)
    for file in sorted(files, key=lambda file: file.split != "val"):  # val first
        _declare_classes(builder, file)
        info = file.document.get("info")
        if isinstance(info, dict):
            builder.problems.note_origin(str(info.get("description")), Place(file.path, None, "info.description"))
    for file in files:
        with builder.images.expecting_some(file.path):
            _read_file(builder, file)


def _declare_classes(builder: Builder, file: CocoFile) -> None:
    """Files may number the same classes differently, so classes are joined by name."""
    classes = builder.classes
    classes.declare(file.names.values())
    for category_id, name in file.names.items():
        # Results are scored against the val file, so its ids win.
        if builder.forced_split == "val" or name not in classes.category_ids:
            classes.category_ids[name] = category_id
    for place, category in _entries(file.path, file.document, "categories"):
        file.point_names[_id(category, "id", place)] = declare_points(builder.shapes, category, place)
        if category["name"] in RESERVED_NAMES and not builder.literal:  # LabelMe's converter lists them
            classes.leave_out_if_unused(category["name"], place, "is LabelMe's name for no object")
    for place, name in _parent_categories(file):
        classes.leave_out_if_unused(name, place, "is the parent of the other categories")


def _without_repeats(builder: Builder, files: Sequence[CocoFile]) -> list[CocoFile]:
    """Files of one split are joined, unless they label the same images."""
    kept: list[CocoFile] = []
    owners: dict[tuple[str, str], CocoFile] = {}  # by the split and the image's name
    for file in files:
        images = [(file.split, name) for name in _file_names(file).values()] if len(files) > 1 else []
        earlier = next((owners[image] for image in images if image in owners), None)
        if earlier is None:
            kept.append(file)
            owners |= dict.fromkeys(images, file)
        elif _object_counts(earlier) == _object_counts(file):
            detail = f"labels the same objects as {earlier.path}, and is not read."
            builder.problems.note("other_labels", file.path, detail)
        else:
            raise FileError(
                earlier.path,
                f"both it and {file.path} would be the '{file.split}' split, and they name the same images. "
                "Give --data the ones to use, or put train, val or test in their names.",
            )
    return kept


def _file_names(file: CocoFile) -> dict[Id, str]:
    images = _entries(file.path, file.document, "images")
    return {_id(image, "id", place): str(image.get("file_name")) for place, image in images}


def _object_counts(file: CocoFile) -> Counter[tuple[str | None, str | None]]:
    """By the names of the image and of the class."""
    file_names = _file_names(file)
    return Counter(
        (file_names.get(_id(annotation, "image_id", place)), file.names.get(_id(annotation, "category_id", place)))
        for place, annotation in _entries(file.path, file.document, "annotations")
    )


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


def _parent_categories(file: CocoFile) -> Iterator[tuple[Place, str]]:
    """Roboflow's category 0 is the project's title, which the real classes have as their supercategory."""
    categories = list(_entries(file.path, file.document, "categories"))
    for place, parent in categories:
        if _id(parent, "id", place) != 0 or parent.get("supercategory") != "none":
            continue
        children = [category for _, category in categories if category.get("supercategory") == parent["name"]]
        if children and all(child["name"] != parent["name"] for child in children):
            yield place, str(parent["name"])


def _read_file(builder: Builder, file: CocoFile) -> None:
    images = list(_entries(file.path, file.document, "images"))
    labels = _labels_by_image(builder, file, images)
    folders = folders_for_file(builder.disk, file.path, builder.forced_split or file.split)
    for place, entry in progress_bar(images, desc=f"Reading {file.split}", delay=1):
        with builder.problems.noting("bad_label"):
            stated_size = [parse_number(entry.get(side) or 0, place) for side in ("width", "height")]
            name = str(member(entry, "file_name", SCALAR, place))
            if image := builder.find_image([name], folders, file.split, place):
                size = stated_size if min(stated_size) >= 1 else image.size
                own = builder.shapes.fitted(labels.pop(_id(entry, "id", place)), size)
                builder.add(file.split, image, own, (place, stated_size), entry["id"])


def _labels_by_image(builder: Builder, file: CocoFile, images: Sequence[tuple[Place, Any]]) -> dict[Id, list[Label]]:
    class_ids = {category_id: builder.classes.ids[name] for category_id, name in file.names.items()}
    labels: dict[Id, list[Label]] = {}
    for place, image in images:
        if _id(image, "id", place) in labels:
            raise FileError(place, f"id {image['id']} is used twice. Give each image its own.")
        labels[_id(image, "id", place)] = []
    for place, annotation in _entries(file.path, file.document, "annotations"):
        try:
            image_id, category_id = _id(annotation, "image_id", place), _id(annotation, "category_id", place)
            if image_id not in labels:
                raise FileError(place, f"image_id {image_id} is not among the 'images'. Add or correct it.")
            if category_id in class_ids:
                class_id, point_names = class_ids[category_id], file.point_names[category_id]
                labels[image_id].append(_read_annotation(builder, place, annotation, class_id, point_names))
            else:
                detail = f"category_id {category_id} is not among the 'categories'. Add or correct it."
                builder.problems.note("unknown_class", place, detail)
            if len(labels[image_id]) > MAX_BOXES:
                check_box_count(len(labels[image_id]), place)
        except FileError as error:
            builder.problems.note_error("bad_label", error)
    return labels


def _read_annotation(
    builder: Builder, place: Place, annotation: Document, class_id: int, point_names: Sequence[str]
) -> Label:
    area = annotation.get("area")
    area = None if area is None else parse_number(area, place)
    crowd = annotation.get("iscrowd") in (1, "1", "true", "True")
    box = _box(place, annotation)
    extra = read_shapes(builder.shapes, annotation, place, point_names)
    if _has_angle(annotation):
        builder.shapes.meets("oriented")
        extra[IS_TURNED] = True
    if not annotation.get("segmentation"):  # the box of an outline is already its hull
        attributes = annotation.get("attributes")
        degrees = cvat_rotation(attributes.get("rotation")) if isinstance(attributes, dict) else 0
        if degrees:
            extra |= builder.shapes.turned(box, degrees)
            return Label(place, class_id, turned_box(box, degrees), crowd, area, extra=extra)
        if annotation.get("rotation") or annotation.get("angle"):
            builder.problems.note("ignored_rotation", place, UNKNOWN_ROTATION)
    return Label(place, class_id, box, crowd, area, extra=extra)


def _has_angle(annotation: Document) -> bool:
    return isinstance(annotation.get("bbox"), list) and len(annotation["bbox"]) == 5


def _box(place: Place, annotation: Document) -> Box:
    if not annotation.get("bbox") or _has_angle(annotation):
        outlines = annotation.get("segmentation")
        if isinstance(outlines, list) and all(isinstance(part, list) and len(part) % 2 == 0 for part in outlines):
            values = [parse_number(value, place) for outline in outlines for value in outline]
            if values:
                return hull(list(zip(values[::2], values[1::2], strict=True)))
    if _has_angle(annotation):
        raise FileError(
            place,
            "'bbox' has a fifth value. If it is an angle, COCO's format does not say its unit or its pivot: add the "
            "four corners as 'segmentation'. Otherwise write [left, top, width, height].",
        )
    if len(member(annotation, "bbox", list, place)) != 4:
        raise FileError(place, "'bbox' must be [left, top, width, height]. Correct it.")
    left, top, width, height = [parse_number(value, place) for value in annotation["bbox"]]
    return left, top, left + width, top + height


def write(copy: SplitCopy) -> str:
    names = copy.dataset.names
    category_ids = _usable_ids(copy.dataset.category_ids, len(names))
    image_ids = _usable_ids([record.image_id for record in copy.records], len(copy.records))
    images = []
    annotations: list[Document] = []
    for image_id, record in zip(image_ids, copy.records, strict=True):
        width, height = record.size
        images.append({"id": image_id, "file_name": record.path.name, "width": width, "height": height})
        for annotation in annotations_of(record, category_ids):
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **annotation})
    points = category_fields(copy.dataset.keypoints)
    categories = [{"id": number, "name": name, **points} for number, name in zip(category_ids, names, strict=True)]
    info = {"description": copy.note}
    document = {"info": info, "images": images, "annotations": annotations, "categories": categories}
    file = f"annotations/instances_{copy.split}.json"
    write_atomic(copy.folder / file, json.dumps(document))
    return file


def annotations_of(record: Record, category_ids: Sequence[Id]) -> list[Document]:
    """Without their own ids and their image's."""
    labels = record.labels
    boxes_xywh = xyxy_to_xywh(labels.boxes_xyxy).round(4).tolist()
    clipped_areas = labels.area.clip(max=areas(labels.boxes_xyxy)).round(4).tolist()
    shapes = annotation_fields(labels, record.size)
    rows = zip(labels.classes, boxes_xywh, clipped_areas, labels.crowd, shapes, strict=True)
    return [
        {"category_id": category_ids[class_id], "bbox": box, "area": area, "iscrowd": int(crowd), **shape}
        for class_id, box, area, crowd, shape in rows
    ]


def _usable_ids(ids: Sequence[Id], count: int) -> Sequence[Id]:
    """COCO's tools need distinct whole numbers. If the data's own ids are not that, they are counted from 1."""
    if len(set(ids)) == count and all(isinstance(number, int) for number in ids):
        return ids
    return range(1, count + 1)


COCO = Format(
    "coco",
    "COCO",
    (".json",),
    recognise,
    read,
    write=write,
    writes_crowds=True,
    writes_shapes=True,
)
