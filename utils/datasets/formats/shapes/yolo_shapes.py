"""YOLO's segment, OBB and pose rows. `values` are the numbers after the class, as fractions of the image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from utils.core.files import FileError, Place
from utils.core.geometry.boxes import Floats, clip_boxes, xyxy_to_yolo
from utils.core.geometry.keypoints import NOT_LABELLED, VISIBLE, visibilities
from utils.core.geometry.masks import Polygons, one_outline
from utils.core.geometry.oriented import corners_in_image
from utils.core.instances import Instances
from utils.datasets.formats.shapes.yolo_rows import is_parallelogram
from utils.datasets.labels.shapes import ShapeCollector


def read_outline(shapes: ShapeCollector, values: Sequence[float], size: tuple[int, int]) -> dict[str, Any]:
    """The `extra` of a polygon's label. Four corners with parallel sides are an oriented box."""
    if len(values) == 8 and is_parallelogram(values):
        return shapes.four_corners((np.reshape(values, (4, 2)) * size).tolist())
    return {"mask": Polygons((np.reshape(values, (-1, 2)) * size,))} if shapes.meets("masks") else {}


def read_points(
    shapes: ShapeCollector, class_id: int | None, values: Sequence[float], size: tuple[int, int], place: Place
) -> dict[str, Any]:
    """The `extra` of a label, from the values after its box."""
    if not (values and shapes.meets("keypoints")):
        return {}
    count, per_point = shapes.layout.count, shapes.layout.values_per_point
    if len(values) != count * per_point:
        raise FileError(
            place,
            f"has {len(values)} values after its box, but kpt_shape [{count}, {per_point}] needs {count * per_point}. "
            "Write zeros for a point that is missing, or correct kpt_shape.",
        )
    points = np.reshape(values, (count, per_point))
    xy = points[:, :2]
    if xy.max() > 2:
        raise FileError(place, f"{xy.max():g} looks like pixels. Divide by the image's width and height.")
    is_missing = (xy <= 0).all(axis=1)  # written as 0 0, or as -1 -1
    flags = visibilities(points) if per_point == 3 else np.where(is_missing, NOT_LABELLED, VISIBLE)
    names = shapes.layout.names_by_class.get(class_id or 0)
    return {"keypoints": np.column_stack([xy * size, flags]), "point_names": names}


def with_shapes_in_image(labels: Instances, size: tuple[int, int]) -> Instances:
    """Other programs refuse a label file with a value outside 0 to 1."""
    if "corners" in labels:
        corners = [corners_in_image(own, size) for own in labels.corners]
        return labels.with_columns(corners=np.reshape(corners, (-1, 4, 2)))
    if "keypoints" in labels:  # on the border, a point would be labelled where it is not
        xy = labels.keypoints[..., :2]
        is_outside = (np.abs(xy - xy.clip(0, size)) > 1).any(axis=2, keepdims=True)
        return labels.with_columns(keypoints=np.where(is_outside, 0, labels.keypoints))
    return labels


def shape_rows(
    instances: Instances, size: tuple[int, int], *extra: Floats, style: str = ".6g", corners: bool = False
) -> str:
    """The text of a label file. Each row ends with any `extra` (n,) columns. `corners` writes a plain box as xyxy."""
    shapes = instances.boxes_xyxy / (size * 2) if corners and not instances.has_shapes else _values(instances, size)
    rows = zip(instances.classes, shapes, *extra, strict=True)
    return "".join(
        " ".join([str(class_id), *(format(value, style) for value in (*values, *rest))]) + "\n"
        for class_id, values, *rest in rows
    )


def _values(instances: Instances, size: tuple[int, int]) -> list[Floats]:
    if not instances.has_shapes:
        return list(xyxy_to_yolo(instances.boxes_xyxy, *size))
    boxes = clip_boxes(instances.boxes_xyxy, size)
    if "corners" in instances:
        return list((instances.corners / size).reshape(-1, 8))
    if "keypoints" in instances:
        points = instances.keypoints
        flagged = np.concatenate([(points[..., :2] / size).clip(0, 1), visibilities(points)[..., None]], axis=2)
        return [np.append(box, own) for box, own in zip(xyxy_to_yolo(boxes, *size), flagged, strict=True)]

    rows = zip(instances.mask, instances.mask_matrix, boxes, strict=True)
    return [(one_outline(mask, matrix, box, size) / size).ravel() for mask, matrix, box in rows]
