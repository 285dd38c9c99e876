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
from utils.labels.builder import Builder, Label
from utils.labels.disk import stem
from utils.labels.documents import Document, check_box_count, member, parse_number, read_json
from utils.labels.geometry import Box, ellipse_box, hull
from utils.labels.locate import image_names, nearby_folders, split_of_folder
from utils.storage.disk_cache import stored_folder

BOXLESS_TYPES = ("point", "points", "line", "linestrip")


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read_labelme(builder: Builder, source: str, files: Sequence[str]) -> None:
    builder.formats.append("labelme")
    folders_for = cache(lambda parent: nearby_folders(builder.disk, parent, [os.path.basename(parent)]))
    embedded = cache(lambda: stored_folder("embedded", source))
    with builder.expecting_images(source):
        for path in progress_bar(files, desc="Reading", delay=1):
            with builder.noting("bad_file"):
                document, place = read_json(builder.disk.watch(path)), Place(path)
                if not is_labelme(document):
                    builder.note("foreign_file", path, "is not a LabelMe file, so it is left out.")
                    continue
                labels = _read_shapes(builder, path, member(document, "shapes", list, place, []))
                stated = [parse_number(document.get(side) or 0, place) for side in ("imageWidth", "imageHeight")]
                names = image_names(path, member(document, "imagePath", str, place, ""))
                parent = os.path.dirname(path)
                folders, split = folders_for(parent), split_of_folder(parent, source)
                if document.get("imageData") and not builder.images.find_any(names, folders, split):
                    picture = builder.open(_unpack_image(document, place, str(embedded())))
                else:
                    picture = builder.find(names, folders, split, place)
                if picture:
                    builder.add(split, picture, labels, (place, stated))


def _read_shapes(builder: Builder, path: str, shapes: Sequence[Any]) -> list[Label]:
    check_box_count(len(shapes), Place(path))
    labels: dict[object, Label] = {}
    for index, shape in enumerate(shapes):
        place = Place(path, None, f"shapes[{index}]")
        with builder.noting("bad_label"):
            kind = member(shape, "shape_type", str, place, "polygon").lower()
            if kind in BOXLESS_TYPES:
                builder.note("not_a_box", place, f"a {kind} has no box, so it is left out.")
                continue
            class_id = builder.class_id(str(member(shape, "label", (str, int), place)).strip(), place)
            box = _box(kind, member(shape, "points", list, place), place)
            # Polygons of one class and group are the parts of one object, which something hides in between.
            in_parts = kind == "polygon" and shape.get("group_id") is not None
            key = (class_id, str(shape["group_id"])) if in_parts else index
            if key in labels:
                other = labels[key].box_xyxy
                box = hull([box[:2], box[2:], other[:2], other[2:]])
            labels[key] = Label(place, class_id, box)
    return list(labels.values())


def _box(kind: str, entries: Sequence[Any], place: Place) -> Box:
    if len(entries) < 2 or not all(isinstance(point, list) and len(point) == 2 for point in entries):
        raise FileError(place, "'points' must be two or more of [x, y]. Correct it, or remove the shape.")
    points = [[parse_number(value, place) for value in point] for point in entries]
    if kind == "circle":  # its centre, and a point on it
        radius = math.dist(points[0], points[1])
        return ellipse_box(points[0][0], points[0][1], radius, radius)
    return hull(points)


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
