"""What the counters of lines and of zones share: what they are told of an object, and what they report."""

from typing import Literal, NamedTuple

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.instances import Instances
from utils.settings.regions import Point
from utils.settings.schema import Anchor

MARGIN = 0.25  # of an object's extent: this far past a border, it is no longer jittering on it


class Moment(NamedTuple):
    frame: int
    seconds: float


class Seen(NamedTuple):
    """A tracked object in one frame."""

    track_id: int
    class_id: int
    point: Point
    width: float
    height: float


class Event(NamedTuple):
    moment: Moment
    region: str  # its name
    kind: Literal["in", "out", "enter", "leave"]
    track_id: int
    class_id: int
    seconds_inside: float | None = None  # when it leaves


def anchor_points(boxes_xyxy: Floats, anchor: Anchor) -> Floats:
    """(n, 2)."""
    centers = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2
    return np.stack([centers[:, 0], boxes_xyxy[:, 3]], axis=1) if anchor == "bottom" else centers


def objects_in(found: Instances, anchor: Anchor) -> list[Seen]:
    boxes = found.boxes_xyxy
    columns = found.track_id, found.classes, anchor_points(boxes, anchor), boxes[:, 2:] - boxes[:, :2]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [Seen(track_id, class_id, (x, y), *sides) for track_id, class_id, (x, y), sides in rows]
