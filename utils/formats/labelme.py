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
from utils.labels.builder import Builder
from utils.labels.columns import Label
from utils.labels.disk import stem
from utils.labels.documents import Document, check_box_count, member, parse_number, read_json
from utils.labels.geometry import Box, ellipse_box, hull
from utils.labels.locate import image_names, nearby_folders, split_of_folder
from utils.storage.disk_cache import stored_folder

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
    for index, shape in enumerate(shapes):
        place = Place(path, None, f"shapes[{index}]")
        with builder.problems.noting("bad_label"):
            kind = member(shape, "shape_type", str, place, "polygon").lower()
            if kind in BOXLESS_TYPES:
                builder.problems.note("not_a_box", place, f"a {kind} has no box, so it is left out.")
                continue
            class_id = builder.classes.id_of(str(member(shape, "label", (str, int), place)).strip(), place)
            box = _box(kind, member(shape, "points", list, place), place)
            # Polygons of one class and group are the visible parts of one partly hidden object.
            is_part = kind == "polygon" and shape.get("group_id") is not None
            key = (class_id, str(shape["group_id"])) if is_part else index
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


LABELME = Format("labelme", "LabelMe", (".json",), recognise, read)
