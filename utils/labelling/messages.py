"""The JSON between the page and the server. Whatever a request holds is checked here."""

import json
from collections.abc import Mapping
from typing import Any

from utils.datasets.labels.documents import MAX_BOXES, Document
from utils.errors import InputError
from utils.labelling.boxes import Box, Boxes
from utils.labelling.session import Shown

FARTHEST = 1e9  # pixels; NaN and infinity are not within it


def picture_json(shown: Shown | None) -> Document:
    if shown is None:
        return {"picture": None}
    lists = {key: [_box_json(box) for box in getattr(shown, key)] for key in ("boxes", "offer")}
    return {"picture": shown._asdict() | lists}


def _box_json(box: Box) -> Document:
    """`shape` comes back with the box. The rest is only drawn."""
    message: Document = {"box": box.xyxy, "class": box.class_id}
    if rest := box.rest:
        outlines = rest.get("segmentation")
        message |= {"shape": box.shape_key, "is_crowd": bool(rest.get("iscrowd")), "points": rest.get("keypoints", [])}
        message["outlines"] = outlines if isinstance(outlines, list) else []
    return message


def parse_object(body: bytes) -> Document:
    try:
        message = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise InputError("The body is not a JSON object. Send one.")
    return message


def parse_numbers(values: Any, count: int, key: str) -> tuple[float, ...]:
    is_list = isinstance(values, list) and len(values) == count
    if not is_list or not all(type(value) in (int, float) and abs(value) < FARTHEST for value in values):
        raise InputError(f"'{key}' must be a list of {count} numbers, in pixels. Correct it.")
    return tuple(values)


def parse_boxes(items: Any, size: tuple[int, int], class_count: int, shapes: Mapping[str, str]) -> Boxes:
    """`shapes` are the picture's own, by their keys."""
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError("The boxes must be a list of objects, each with 'box' and 'class'. Correct them.")
    if len(items) > MAX_BOXES:
        raise InputError(f"A picture has at most {MAX_BOXES:,} boxes. Cut it into parts.")
    boxes = []
    for item in items:
        class_id, shape = item.get("class"), shapes.get(str(item.get("shape", "")))
        if type(class_id) is not int or not 0 <= class_id < class_count:
            raise InputError(f"A box's 'class' is not one of the set's {class_count}. Add the class first.")
        if shape is None:
            raise InputError("A box's 'shape' is not one of this picture's. Load the page again.")
        boxes.append(Box.within(size, parse_numbers(item.get("box"), 4, "box"), class_id, shape))
        if not boxes[-1].has_area:
            raise InputError("A box has no area inside its picture. Write it as [left, top, right, bottom].")
    return tuple(boxes)
