"""Give each object one box, from what was found in overlapping tiles and in the whole image."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats, areas, intersections, overlaps
from utils.core.instances import Instances
from utils.tasks.task import BOXES, Task

MAX_COMPARED = 2000  # boxes of each kind, the most confident
EDGE_PIXELS, EDGE_SHARE = 3, 0.06  # a side this near a seam, or this share of its box, may have been cut by it
RIVAL_CONFIDENCE = 0.5  # a box is dropped only for one with at least this share of its confidence
INSIDE_SHARE = 0.6  # a part with more than this share of its area inside a whole box belongs to that box
DUPLICATE_IOU = 0.3  # between a box from the whole image and one from the tiles
JOIN_IOU = 0.5  # between two parts of one object, where their tiles overlap

Mask = NDArray[np.bool_]


def merge_tiles(
    in_tiles: Sequence[Instances],
    windows: NDArray[np.int64],
    in_whole: Instances,
    agnostic: bool = False,
    task: Task = BOXES,
) -> Instances:
    """The candidates for NMS. A "part" is a box that a seam between two tiles has cut.

    From most to least trusted: boxes that are whole in a tile, parts that join into a whole box, boxes from the whole
    image, and the other parts.
    """
    counts = [len(instances) for instances in in_tiles]
    box_windows = np.repeat(windows, counts, axis=0).astype(np.float32)  # (N, 4) each box's tile
    found = Instances.concatenate(in_tiles).shifted(box_windows[:, :2])
    order = np.argsort(-found.confidence, kind="stable")
    found, box_windows = found[order], box_windows[order]

    image_xyxy = [0, 0, *windows[:, 2:].max(axis=0)]
    is_seam = box_windows != image_xyxy  # (N, 4) by side; the image's own border cuts nothing
    margins = np.maximum(_edge_margins(found.boxes_xyxy), EDGE_PIXELS)
    cut_sides = is_seam & (np.abs(found.boxes_xyxy - box_windows) < margins)
    is_part = cut_sides.any(axis=1)

    whole = found[~is_part]
    part_rows = np.flatnonzero(is_part)[:MAX_COMPARED]
    part_rows = part_rows[~_lies_inside(found[part_rows], whole, agnostic)]
    joined, is_complete = _join_parts(found[part_rows], box_windows[part_rows], cut_sides[part_rows], agnostic, task)
    whole = Instances.concatenate([joined[is_complete], whole])
    whole = Instances.concatenate([in_whole[~_duplicates(in_whole, whole, agnostic)], whole])
    incomplete = joined[~is_complete]
    return Instances.concatenate([whole, incomplete[~_lies_inside(incomplete, whole, agnostic)]])


def _edge_margins(boxes_xyxy: Floats) -> Floats:
    """(N, 4) by side."""
    return np.tile(boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], 2) * EDGE_SHARE


def _lies_inside(boxes: Instances, rivals: Instances, agnostic: bool) -> Mask:
    """Which boxes lie mostly inside a rival."""
    rivals = _most_confident(rivals)
    inside = intersections(boxes.boxes_xyxy, rivals.boxes_xyxy) > INSIDE_SHARE * areas(boxes.boxes_xyxy)[:, None]
    return np.asarray((inside & _may_replace(boxes, rivals, agnostic)).any(axis=1))


def _duplicates(boxes: Instances, rivals: Instances, agnostic: bool) -> Mask:
    """Which boxes are much the same as a rival."""
    rivals = _most_confident(rivals)
    same = overlaps(boxes.boxes_xyxy, rivals.boxes_xyxy) > DUPLICATE_IOU
    return np.asarray((same & _may_replace(boxes, rivals, agnostic)).any(axis=1))


def _most_confident(instances: Instances) -> Instances:
    return instances[np.argsort(-instances.confidence)[:MAX_COMPARED]]


def _may_replace(boxes: Instances, rivals: Instances, agnostic: bool) -> Mask:
    """(boxes, rivals): whether the rival is confident enough, and of the same class unless `agnostic`."""
    is_confident = rivals.confidence >= RIVAL_CONFIDENCE * boxes.confidence[:, None]
    if agnostic:
        return is_confident
    return is_confident & (boxes.classes[:, None] == rivals.classes)


def _join_parts(
    parts: Instances, windows: Floats, cut_sides: Mask, agnostic: bool, task: Task
) -> tuple[Instances, Mask]:
    """One box around the parts of each object, and which of those boxes have no cut side left."""
    groups = np.arange(len(parts))  # for each part, the row of its object's most confident part
    for first, second in _pairs_of_one_object(parts, windows, agnostic):
        groups[groups == max(groups[first], groups[second])] = min(groups[first], groups[second])

    # With the left and the top negated, the outermost edge on every side is a maximum.
    edges = parts.boxes_xyxy * np.array([-1, -1, 1, 1], np.float32)
    outermost, outermost_uncut = edges.copy(), np.full_like(edges, -np.inf)
    np.maximum.at(outermost, groups, edges)
    np.maximum.at(outermost_uncut, groups, np.where(cut_sides, -np.inf, edges))
    rows = np.unique(groups)
    objects = [task.joined(parts[groups == row], np.abs(outermost[row])) for row in rows]
    joined = Instances.concatenate([parts[:0], *objects])
    is_uncut = outermost_uncut[rows] >= outermost[rows] - _edge_margins(joined.boxes_xyxy)
    return joined, np.asarray(is_uncut.all(axis=1))


def _pairs_of_one_object(parts: Instances, windows: Floats, agnostic: bool) -> Iterator[tuple[int, int]]:
    """The rows of each two parts that come from different tiles, and agree where those tiles overlap."""
    boxes = parts.boxes_xyxy
    may_replace = _may_replace(parts, parts, agnostic)
    may_join = may_replace & may_replace.T & (intersections(boxes, boxes) > 0)
    first, second = np.nonzero(np.triu(may_join, 1))

    seen_by_both = _common_boxes(windows[first], windows[second])
    low, high = np.tile(seen_by_both[:, :2], 2), np.tile(seen_by_both[:, 2:], 2)
    first_boxes, second_boxes = boxes[first].clip(low, high), boxes[second].clip(low, high)
    shared = areas(_common_boxes(first_boxes, second_boxes))
    union = areas(first_boxes) + areas(second_boxes) - shared
    agree = (shared > JOIN_IOU * union) & (windows[first] != windows[second]).any(axis=1)
    return zip(first[agree], second[agree], strict=True)


def _common_boxes(boxes_xyxy: Floats, others_xyxy: Floats) -> Floats:
    """Row by row, the box in which the two overlap."""
    top_left = np.maximum(boxes_xyxy[:, :2], others_xyxy[:, :2])
    bottom_right = np.minimum(boxes_xyxy[:, 2:], others_xyxy[:, 2:])
    return np.hstack([top_left, bottom_right])
