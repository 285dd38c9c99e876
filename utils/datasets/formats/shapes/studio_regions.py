"""Objects as the regions of Label Studio, whose coordinates are percent of the image."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from utils.core.geometry.boxes import Floats, clip_boxes
from utils.core.geometry.keypoints import CONFIDENT
from utils.core.geometry.masks import one_outline
from utils.core.geometry.oriented import corners_of, xywhr_of
from utils.core.instances import Instances

RECTANGLES, POLYGONS, POINTS = "rectanglelabels", "polygonlabels", "keypointlabels"
POINT_WIDTH = 0.5  # percent of the image

Region = dict[str, Any]


class Control(NamedTuple):
    """A tag with which people draw, such as <RectangleLabels>."""

    kind: str
    name: str
    image_name: str
    labels: Mapping[Any, str]  # by the class's id or the point's number, or by name until it is matched with those

    def region(self, number: int, value: dict[str, Any], size: tuple[int, int]) -> Region:
        return {
            "from_name": self.name,
            "to_name": self.image_name,
            "type": self.kind,
            "original_width": size[0],
            "original_height": size[1],
            "image_rotation": 0,
            "value": value | {self.kind: [self.labels[number]]},
        }


def regions_of(
    objects: Instances, size: tuple[int, int], shapes: Control | None, points: Control | None
) -> list[Region]:
    """Labels or detections. A class or a point that its control has no label for is left out."""
    regions = []
    for row, class_id in enumerate(objects.classes.tolist()):
        extra: Region = {"score": round(float(objects.confidence[row]), 4)} if "confidence" in objects else {}
        if shapes and class_id in shapes.labels:
            value = _value(objects[[row]], shapes.kind, size)
            regions.append({"id": f"object{row}", **shapes.region(class_id, value, size), **extra})
            extra |= {"parentID": f"object{row}"}
        if points:
            for number, value in _point_values(objects.keypoints[row], points, size):
                regions.append({"id": f"object{row}point{number}", **points.region(number, value, size), **extra})
    return regions


def outline_of(one: Instances, size: tuple[int, int]) -> Floats:
    """(P, 2) of a table with one object. If it has no mask, that is its box."""
    return one_outline(one.mask[0], one.mask_matrix[0], clip_boxes(one.boxes_xyxy, size)[0], size)


def _value(one: Instances, kind: str, size: tuple[int, int]) -> dict[str, Any]:
    percent = 100 / np.array(size)
    if kind == POLYGONS:
        return {"points": (outline_of(one, size) * percent).round(4).tolist(), "closed": True}
    box = clip_boxes(one.boxes_xyxy, size)[0]
    corner, sides, angle = box[:2], box[2:] - box[:2], 0.0
    if "corners" in one:  # Label Studio turns a rectangle clockwise about its top left corner
        obb = xywhr_of(one.corners)[0]
        corner, sides, angle = corners_of(obb)[0], obb[2:4], float(obb[4])
    values = (*(corner * percent).tolist(), *(sides * percent).tolist(), math.degrees(angle) % 360)
    return {key: round(value, 4) for key, value in zip(("x", "y", "width", "height", "rotation"), values, strict=True)}


def _point_values(keypoints: Floats, control: Control, size: tuple[int, int]) -> Iterator[tuple[int, dict[str, float]]]:
    for number in control.labels:
        x, y, confidence_or_visibility = keypoints[number].tolist()
        if confidence_or_visibility >= CONFIDENT:
            yield number, {"x": round(100 * x / size[0], 4), "y": round(100 * y / size[1], 4), "width": POINT_WIDTH}
