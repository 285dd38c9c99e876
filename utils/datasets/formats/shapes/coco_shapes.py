"""The `segmentation` and the `keypoints` of COCO's annotations and results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from utils.core.csv_files import parse_number
from utils.core.extras import require
from utils.core.files import FileError, Place
from utils.core.geometry.boxes import Floats
from utils.core.geometry.keypoints import NOT_LABELLED, KeypointLayout, visibilities
from utils.core.geometry.masks import Bitmap, Mask, Polygons
from utils.core.instances import Instances
from utils.datasets.formats.shapes.bitmaps import coco_bitmap
from utils.datasets.labels.documents import Document, member
from utils.datasets.labels.shapes import ShapeCollector


def read_shapes(
    shapes: ShapeCollector, annotation: Document, place: Place, point_names: Sequence[str]
) -> dict[str, Any]:
    """The `extra` of an annotation's label. `point_names` are what `declare_points` gave for its category."""
    extra: dict[str, Any] = {}
    if annotation.get("segmentation") and shapes.meets("masks"):
        extra["mask"] = _read_mask(annotation["segmentation"], place)
    if annotation.get("keypoints") and shapes.meets("keypoints"):
        values = _numbers(annotation["keypoints"], "keypoints", 3, place)
        if not point_names:
            shapes.layout.expect(len(values), place)
        elif len(values) == len(point_names):
            extra["point_names"] = point_names
        else:
            reason = f"has {len(values)} keypoints, but its category names {len(point_names)}."
            raise FileError(place, f"{reason} Write 0, 0, 0 for one that is missing.")
        extra["keypoints"] = np.column_stack([values[:, :2], visibilities(values)])
    return extra


def _read_mask(segmentation: object, place: Place) -> Mask:
    if isinstance(segmentation, dict):
        return coco_bitmap(segmentation.get("counts"), segmentation.get("size"), place)
    has_parts = isinstance(segmentation, list) and isinstance(segmentation[0], list)
    parts: Any = segmentation if has_parts else [segmentation]
    return Polygons(tuple(_numbers(part, "segmentation", 2, place) for part in parts))


def _numbers(values: object, key: str, per_point: int, place: Place) -> Floats:
    if not isinstance(values, list) or len(values) % per_point:
        raise FileError(place, f"'{key}' must be a list with {per_point} numbers for each point. Correct it.")
    return np.array([parse_number(value, place) for value in values]).reshape(-1, per_point)


def declare_points(shapes: ShapeCollector, category: Document, place: Place) -> tuple[str, ...]:
    """A category names its points, and joins them by numbers that count from 1. Returns what `declare` does."""
    if not category.get("keypoints") or "keypoints" not in shapes.kept:
        return ()
    names = [str(name) for name in member(category, "keypoints", list, place)]
    points = range(1, len(names) + 1)
    # It is only for drawing, so a skeleton that does not fit is no reason to refuse the data.
    pairs = [pair for pair in member(category, "skeleton", list, place, []) if isinstance(pair, list)]
    skeleton = [
        [int(end) - 1 for end in pair] for pair in pairs if len(pair) == 2 and all(end in points for end in pair)
    ]
    return shapes.layout.declare(names, place, skeleton, str(category["name"]))


def category_fields(layout: KeypointLayout | None) -> Document:
    if layout is None or not layout.names:
        return {}
    return {"keypoints": layout.names, "skeleton": [[end + 1 for end in pair] for pair in layout.skeleton]}


def annotation_fields(labels: Instances, size: tuple[int, int]) -> list[Document]:
    """For each label, the keys that hold its shapes. An oriented box is a polygon."""
    fields = _polygon_fields(labels)
    for row, mask in enumerate(labels.mask if "mask" in labels else ()):
        if isinstance(mask, Polygons):
            outlines = mask.outlines(labels.mask_matrix[row], labels.boxes_xyxy[row])
            fields[row]["segmentation"] = [outline.round(4).ravel().tolist() for outline in outlines]
        elif mask:
            fields[row]["segmentation"] = _run_lengths(labels, row, size)
    for row, points in enumerate(labels.keypoints if "keypoints" in labels else ()):
        flags = visibilities(points).astype(int).tolist()
        places = points[:, :2].astype(np.float64).round(4).tolist()
        rows = [[*xy, flag] if flag else [0, 0, 0] for xy, flag in zip(places, flags, strict=True)]
        fields[row]["keypoints"] = [value for point in rows for value in point]
        fields[row]["num_keypoints"] = len(flags) - flags.count(NOT_LABELLED)
    return fields


def result_fields(found: Instances, size: tuple[int, int]) -> list[Document]:
    """For each detection, the keys that hold its shape in COCO's results format."""
    fields = _polygon_fields(found)
    if "mask" in found:
        require("Writing masks as COCO's results", "pycocotools")
        from pycocotools import mask as coco_masks

        for row, field in enumerate(fields):
            compressed = coco_masks.frPyObjects(_run_lengths(found, row, size), size[1], size[0])
            field["segmentation"] = compressed | {"counts": compressed["counts"].decode()}
    for row, points in enumerate(found.keypoints if "keypoints" in found else ()):
        fields[row]["keypoints"] = points.ravel().tolist()
    return fields


def _polygon_fields(instances: Instances) -> list[Document]:
    fields: list[Document] = [{} for _ in range(len(instances))]
    for row, corners in enumerate(instances.corners if "corners" in instances else ()):
        if corners.any():
            fields[row]["segmentation"] = [corners.ravel().tolist()]
    return fields


def _run_lengths(instances: Instances, row: int, size: tuple[int, int]) -> Document:
    """Of the whole image, which COCO's RLE covers."""
    width, height = size
    patch = instances.mask[row].patch(instances.mask_matrix[row], instances.boxes_xyxy[row])
    left, right = np.clip(patch.box_xyxy[::2], 0, width).tolist()
    columns = np.zeros((right - left, height), np.bool_).T  # only those that it spans, in memory as the runs go
    patch._replace(left=patch.left - left).paste(columns)
    ends = Bitmap.of(columns).run_ends + left * height
    if len(ends) % 2:  # the last run is background, and goes on
        ends[-1] = width * height
    elif right < width:
        ends = np.append(ends, width * height)
    return {"size": [height, width], "counts": np.diff(ends, prepend=0).tolist()}
