"""LabelMe data sets: one JSON file per image, which may hold the image itself."""

import base64
import hashlib
import math
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.csv_files import parse_number
from utils.core.files import FileError, Place, write_atomic
from utils.core.geometry.affine import IDENTITY
from utils.core.geometry.boxes import box_corners, intersections
from utils.core.geometry.masks import MAX_PIXELS, Bitmap, Patch, Polygons
from utils.core.logs import progress_bar
from utils.datasets.formats.format import Format, Listing, Match
from utils.datasets.formats.shapes.bitmaps import labelme_bitmap
from utils.datasets.formats.shapes.points import LoosePoint, point_list, with_points
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.columns import Label
from utils.datasets.labels.disk import stem
from utils.datasets.labels.documents import Document, check_box_count, member, read_json
from utils.datasets.labels.geometry import Box, ellipse_box, ellipse_outline, hull
from utils.datasets.labels.locate import image_names, split_of_folder
from utils.datasets.labels.shapes import ShapeCollector
from utils.storage.disk_cache import stored_folder

TURNED_TYPES = ("oriented_rectangle", "rotation")  # LabelMe's name, and X-AnyLabeling's
BOXLESS_TYPES = ("point", "points", "line", "linestrip")
IGNORE, BACKGROUND = RESERVED_NAMES = "__ignore__", "_background_"
IGNORED, ERASED = -1, -2  # stand for them among the class ids


def recognise(listing: Listing) -> Match[list[str]] | None:
    documents = listing.json_documents()
    files = [path for path in listing.with_suffix(".json") if path not in documents]
    return Match(files, files) if files else None


def read(builder: Builder, source: str, files: list[str]) -> None:
    builder.format_names.append("labelme")
    embedded_folder = cache(lambda: stored_folder("embedded", source))
    with builder.images.expecting_some(source):
        read_images = []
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
                folders, split = builder.folders_near(parent), split_of_folder(parent, source)
                if document.get("imageData") and not builder.finder.find_any(names, folders, split):
                    image = builder.images.open(_unpack_image(document, place, str(embedded_folder())))
                else:
                    image = builder.find_image(names, folders, split, place)
                if image:
                    read_images.append((split, image, labels, (place, stated_size)))
        class_ids = sorted({label.class_id for _, _, labels, _ in read_images for label in labels} - {IGNORED, ERASED})
        if builder.rules.crowds == "objects":  # which would make objects of the regions too
            class_ids = []
        for split, image, labels, stated in read_images:
            with builder.problems.noting("bad_file"):
                builder.add(split, image, _with_regions(labels, class_ids), stated)


def _with_regions(labels: Sequence[Label], class_ids: Sequence[int]) -> list[Label]:
    """A region to ignore is a crowd of every class. One of background is cut out of the masks drawn before it."""
    objects: list[Label] = []
    regions: list[Label] = []
    for label in labels:
        if label.class_id == IGNORED:
            regions += [label._replace(class_id=class_id, crowd=True) for class_id in class_ids]
        elif label.class_id == ERASED:
            objects = [_without(earlier, label) for earlier in objects]
        else:
            objects.append(label)
    return objects + regions


def _without(label: Label, hole: Label) -> Label:
    """A hole that covers all of a mask is the scene behind it, and leaves it as it is."""
    boxes = np.array([label.box_xyxy, hole.box_xyxy])
    if "mask" not in (label.extra or {}) or not intersections(boxes[:1], boxes[1:]).any():
        return label
    limit = tuple(np.ceil(boxes[0, 2:]).clip(1).astype(int).tolist())
    if limit[0] * limit[1] > MAX_PIXELS:
        return label
    own, cut = _patch(label, limit), _patch(hole, limit)
    erased = np.zeros_like(own.pixels)
    cut._replace(left=cut.left - own.left, top=cut.top - own.top).paste(erased)
    if not 0 < np.count_nonzero(own.pixels & erased) < np.count_nonzero(own.pixels):
        return label
    return label._replace(extra={**(label.extra or {}), "mask": Bitmap.of(own.pixels & ~erased, (own.left, own.top))})


def _patch(label: Label, limit: tuple[int, int]) -> Patch:
    box = np.array(label.box_xyxy)
    mask = (label.extra or {}).get("mask") or Polygons((box_corners(box),))
    if isinstance(mask, Polygons):
        mask = Polygons(tuple(part for part in mask.parts if len(part) >= 3), limit)
    return mask.patch(IDENTITY, box) if mask.area() else Patch(0, 0, np.zeros((0, 0), np.bool_))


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
                x, y = point_list(shape, 1, place)[0]
                loose_points.append(LoosePoint(place, name, x, y, group))
                continue
            if name in RESERVED_NAMES and not builder.literal:
                class_id = IGNORED if name == IGNORE else ERASED
            else:
                class_id = builder.classes.id_of(name, place)
            box, extra = _box_and_shape(builder.shapes, kind, shape, place)
            label = Label(place, class_id, box, extra=extra)
            # Polygons of one class and group are the visible parts of one partly hidden object.
            key = (class_id, group) if kind == "polygon" and group is not None else index
            labels[key] = _joined(labels[key], label) if key in labels else label
            groups[key] = group
    objects = [key for key, label in labels.items() if label.class_id not in (IGNORED, ERASED)]
    pointed = with_points(
        [labels[key] for key in objects], [groups[key] for key in objects], loose_points, builder.problems
    )
    return list((labels | dict(zip(objects, pointed, strict=True))).values())


def _joined(first: Label, second: Label) -> Label:
    box = hull([second.box_xyxy[:2], second.box_xyxy[2:], first.box_xyxy[:2], first.box_xyxy[2:]])
    if not (first.extra and second.extra):
        return second._replace(box_xyxy=box)
    mask = Polygons(first.extra["mask"].parts + second.extra["mask"].parts)
    return second._replace(box_xyxy=box, extra={"mask": mask})


def _box_and_shape(collector: ShapeCollector, kind: str, shape: Document, place: Place) -> tuple[Box, dict[str, Any]]:
    """The box, and the `extra` of its label."""
    points = point_list(shape, 2, place)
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
