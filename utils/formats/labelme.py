"""LabelMe data sets: one JSON file per image, which may hold the image itself."""

import base64
import hashlib
import math
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from utils.core.files import FileError, Place, write_atomic
from utils.core.logs import progress_bar
from utils.formats.format import Format, Listing, Match
from utils.formats.shapes.bitmaps import labelme_bitmap
from utils.formats.shapes.points import LoosePoint, with_points
from utils.geometry.masks import Polygons
from utils.labels.builder import Builder
from utils.labels.columns import Label
from utils.labels.disk import stem
from utils.labels.documents import Document, check_box_count, member, parse_number, read_json
from utils.labels.geometry import Box, ellipse_box, ellipse_outline, hull
from utils.labels.locate import image_names, nearby_folders, split_of_folder
from utils.labels.shapes import ShapeCollector
from utils.storage.disk_cache import stored_folder

TURNED_TYPES = ("oriented_rectangle", "rotation")  # LabelMe's name, and X-AnyLabeling's
BOXLESS_TYPES = ("point", "points", "line", "linestrip")


def recognise(listing: Listing) -> Match[list[str]] | None:
    files = listing.per_image_jsons()
    return Match(files, files) if files else None


def read(builder: Builder, source: str, files: list[str]) -> None:
    builder.format_names.append("labelme")
    folders_for = cache(lambda parent: nearby_folders(builder.disk, parent, [os.path.basename(parent)]))
    embedded_folder = cache(lambda: stored_folder("embedded", source))
    with builder.images.expecting_some(source):
        for path in progress_bar(files, desc="Reading", delay=1):
            with builder.problems.noting("bad_file"):
                document, place = read_json(builder.disk.watch(path)), Place(path)
                if not isinstance(document, dict) or "shapes" not in document:
                    builder.problems.note("foreign_file", path, "is not a LabelMe file, so it is left out.")
                    continue
                labels = _read_shapes(builder, path, member(document, "shapes", list, place, []))
                stated_size = [parse_number(document.get(side) or 0, place) for side in ("imageWidth", "imageHeight")]
                names = image_names(path, member(document, "imagePath", str, place, ""))
                parent = os.path.dirname(path)
                folders, split = folders_for(parent), split_of_folder(parent, source)
                if document.get("imageData") and not builder.finder.find_any(names, folders, split):
                    image = builder.images.open(_unpack_image(document, place, str(embedded_folder())))
                else:
                    image = builder.find_image(names, folders, split, place)
                if image:
                    builder.add(split, image, labels, (place, stated_size))


def _read_shapes(builder: Builder, path: str, shapes: Sequence[Any]) -> list[Label]:
    check_box_count(len(shapes), Place(path))
    labels: dict[object, Label] = {}
    groups: dict[object, str | None] = {}
    loose_points = []
    for index, shape in enumerate(shapes):
        place = Place(path, None, f"shapes[{index}]")
        with builder.problems.noting("bad_label"):
            kind = member(shape, "shape_type", str, place, "polygon").lower()
            is_keypoint = kind == "point" and builder.shapes.meets("keypoints")
            if kind in BOXLESS_TYPES and not is_keypoint:
                builder.problems.note("not_a_box", place, f"a {kind} has no box, so it is left out.")
                continue
            name = str(member(shape, "label", (str, int), place)).strip()
            group = None if shape.get("group_id") is None else str(shape["group_id"])
            if is_keypoint:
                x, y = _points(shape, 1, place)[0]
                loose_points.append(LoosePoint(place, name, x, y, group))
                continue
            class_id = builder.classes.id_of(name, place)
            box, extra = _box_and_shape(builder.shapes, kind, shape, place)
            label = Label(place, class_id, box, extra=extra)
            # Polygons of one class and group are the visible parts of one partly hidden object.
            key = (class_id, group) if kind == "polygon" and group is not None else index
            labels[key] = _joined(labels[key], label) if key in labels else label
            groups[key] = group
    return with_points(list(labels.values()), list(groups.values()), loose_points, builder.problems)


def _joined(first: Label, second: Label) -> Label:
    box = hull([second.box_xyxy[:2], second.box_xyxy[2:], first.box_xyxy[:2], first.box_xyxy[2:]])
    if not (first.extra and second.extra):
        return second._replace(box_xyxy=box)
    mask = Polygons(first.extra["mask"].parts + second.extra["mask"].parts)
    return second._replace(box_xyxy=box, extra={"mask": mask})


def _box_and_shape(collector: ShapeCollector, kind: str, shape: Document, place: Place) -> tuple[Box, dict[str, Any]]:
    """The box, and the `extra` of its label."""
    points = _points(shape, 2, place)
    if kind == "circle":  # its centre, and a point on it
        radius = math.dist(points[0], points[1])
        circle = points[0][0], points[0][1], radius, radius
        return ellipse_box(*circle), collector.outlined(ellipse_outline(*circle))
    box = hull(points)
    if kind == "polygon":
        return box, collector.outlined(points)
    if kind == "mask" and collector.meets("masks"):
        return box, {"mask": labelme_bitmap(member(shape, "mask", str, place), box, place)}
    if kind in TURNED_TYPES and len(points) == 4:
        return box, collector.four_corners(points)
    return box, {}


def _points(shape: Document, fewest: int, place: Place) -> list[list[float]]:
    entries = member(shape, "points", list, place)
    if len(entries) < fewest or not all(isinstance(point, list) and len(point) == 2 for point in entries):
        count = "one" if fewest == 1 else "two"
        raise FileError(place, f"'points' must be {count} or more of [x, y]. Correct it, or remove the shape.")
    return [[parse_number(value, place) for value in point] for point in entries]


def _unpack_image(document: Document, place: Place, folder: str) -> str:
    try:
        content = base64.b64decode(member(document, "imageData", str, place))
    except ValueError:
        raise FileError(place, "'imageData' is damaged. Put the image beside this file.") from None
    name = stem(place.file) + (".png" if content.startswith(b"\x89PNG") else ".jpg")
    path = Path(folder, hashlib.sha256(content).hexdigest()[:16], name)
    if not path.exists():
        write_atomic(path, content, sync=False)
    return str(path)


LABELME = Format("labelme", "LabelMe", (".json",), recognise, read)
