"""A picture's boxes as plain values, and how two tabs' edits of them are joined."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from utils.core.geometry.boxes import overlaps
from utils.core.instances import Instances
from utils.datasets.labels.documents import Document

SAME_OBJECT_IOU = 0.7
OWN_KEYS = ("id", "image_id", "category_id", "bbox")  # of a COCO annotation


class Box(NamedTuple):
    xyxy: tuple[float, ...]
    class_id: int
    shape: str = ""  # whatever else its COCO annotation holds, such as a mask, as JSON. It is never edited.

    @classmethod
    def within(cls, size: Sequence[int], xyxy: Sequence[float], class_id: int, shape: str = "") -> "Box":
        """Clipped and in hundredths, so that it is still equal to itself after a trip through a file or the page."""
        sides = zip(xyxy, (*size, *size), strict=True)
        return cls(tuple([round(100 * min(max(value, 0), most)) / 100 for value, most in sides]), class_id, shape)

    @classmethod
    def of_annotation(cls, annotation: Document, class_id: int, size: Sequence[int]) -> "Box":
        left, top, width, height = annotation["bbox"]
        rest = {key: value for key, value in annotation.items() if key not in OWN_KEYS}
        if not rest.get("iscrowd"):
            rest.pop("iscrowd", None)
        if not rest.get("segmentation"):  # then the area is the box's, and follows it
            rest.pop("area", None)
        shape = json.dumps(rest, sort_keys=True) if rest else ""
        return cls.within(size, (left, top, left + width, top + height), class_id, shape)

    def annotation(self) -> Document:
        left, top, right, bottom = self.xyxy
        width, height = round(100 * (right - left)) / 100, round(100 * (bottom - top)) / 100
        own = {"category_id": self.class_id + 1, "bbox": [left, top, width, height]}
        return own | {"area": round(width * height, 4), "iscrowd": 0} | self.rest

    @property
    def rest(self) -> Document:
        return json.loads(self.shape) if self.shape else {}

    @property
    def shape_key(self) -> str:
        """It stands for the shape in the page."""
        return hashlib.sha256(self.shape.encode()).hexdigest()[:12] if self.shape else ""

    @property
    def has_area(self) -> bool:
        return self.xyxy[2] > self.xyxy[0] and self.xyxy[3] > self.xyxy[1]


Boxes = tuple[Box, ...]


def as_instances(boxes: Sequence[Box]) -> Instances:
    """Without the crowds, which are no objects to learn."""
    objects = [box for box in boxes if '"iscrowd"' not in box.shape]
    return Instances(_corners(objects), np.array([box.class_id for box in objects], np.int64))


def boxes_of(found: Instances, size: Sequence[int]) -> Boxes:
    rows = zip(found.boxes_xyxy.tolist(), found.classes.tolist(), strict=True)
    boxes = (Box.within(size, xyxy, class_id) for xyxy, class_id in rows)
    return tuple(box for box in boxes if box.has_area)


def merged(before: Boxes, after: Boxes, stored: Boxes) -> Boxes:
    """Lay one tab's edit, from `before` to `after`, over what is `stored`, which another tab may have changed.

    An edit that is sent twice changes nothing the second time.
    """
    if Counter(stored) in (Counter(before), Counter(after)):
        return after
    deleted, added = Counter(before) - Counter(after), list((Counter(after) - Counter(before)).elements())
    unseen = list(Counter(stored) - Counter(before))
    # Where both tabs have boxed one object, the later box stays.
    is_replaced = overlaps(_corners(unseen), _corners(added)).max(axis=1, initial=0) >= SAME_OBJECT_IOU
    replaced = Counter(box for box, is_gone in zip(unseen, is_replaced, strict=True) if is_gone)
    return (*(Counter(stored) - deleted - replaced).elements(), *added)


def _corners(boxes: Sequence[Box]) -> np.ndarray:
    return np.array([box.xyxy for box in boxes], float).reshape(-1, 4)
