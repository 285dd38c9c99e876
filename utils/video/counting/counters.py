"""What the counters of lines and of zones share: what they are told of an object, and what they report."""

from typing import Literal, NamedTuple

import numpy as np

from utils.core.geometry.boxes import Floats, areas
from utils.core.instances import Instances
from utils.settings.regions import Point
from utils.settings.schema import Anchor
from utils.video.tracking.motion import at_edges

MARGIN = 0.2  # of an object's size: this far past a border, it is no longer jittering on it
EDGE_SHARE = 0.1  # of its own side: a box that is this near to the frame's edge is at it


class Moment(NamedTuple):
    frame: int
    seconds: float
    clock: float | None = None  # Unix time, for a live source


class Seen(NamedTuple):
    """A tracked object in one frame."""

    moment: Moment
    track_id: int
    class_id: int
    confidence: float
    point: Point
    size: float  # the side of a square with its box's area
    is_at_edge: bool  # of the frame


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


def objects_in(found: Instances, moment: Moment, anchor: Anchor, size: tuple[int, int]) -> list[Seen]:
    boxes = found.boxes_xyxy
    is_at_edge = at_edges(boxes, size, EDGE_SHARE).any(1)
    sizes = np.sqrt(areas(boxes).clip(1))
    columns = found.track_id, found.classes, found.confidence, anchor_points(boxes, anchor), sizes, is_at_edge
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [Seen(moment, track_id, class_id, sure, (x, y), *rest) for track_id, class_id, sure, (x, y), *rest in rows]
