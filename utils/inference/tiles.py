"""Give each object one box, from what was found in overlapping tiles and in the whole image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from utils.core.boxes import Floats, areas, intersections, overlaps
from utils.core.instances import Instances

MOST_COMPARED = 2000  # boxes of each kind, the most confident
EDGE_PIXELS, EDGE_SHARE = 3, 0.06  # a side this near a seam, or this share of its box, may have been cut by it
RIVAL = 0.5  # a box gives way only to one with this share of its confidence


def merge_tiles(
    in_tiles: Sequence[Instances], windows: NDArray[np.int64], in_whole: Instances, agnostic: bool = False
) -> Instances:
    """The candidates for NMS. From most to least trusted: boxes that are whole in a tile, parts that join into a
    whole, boxes from the whole image, and parts that do not.
    """
    found = Instances.concatenate(in_tiles)
    frames = np.repeat(windows, list(map(len, in_tiles)), axis=0).astype(np.float32)  # (N, 4) each box's tile
    found = found.shifted(frames[:, :2])
    order = np.argsort(-found.confidence, kind="stable")
    found, frames = found[order], frames[order]
    margins = np.maximum(np.tile(found.boxes_xyxy[:, 2:] - found.boxes_xyxy[:, :2], 2) * EDGE_SHARE, EDGE_PIXELS)
    on_seam = frames != [0, 0, *windows[:, 2:].max(axis=0)]
    cut = on_seam & (np.abs(found.boxes_xyxy - frames) < margins)  # (N, 4) by side

    whole = found[~cut.any(axis=1)]
    parts = np.flatnonzero(cut.any(axis=1))[:MOST_COMPARED]
    parts = parts[~_gives_way(found[parts], whole, agnostic, inside=True)]
    hulls, closed = _join_parts(found[parts], frames[parts], cut[parts], agnostic)
    whole = Instances.concatenate([hulls[closed], whole])
    whole = Instances.concatenate([in_whole[~_gives_way(in_whole, whole, agnostic, inside=False)], whole])
    rest = hulls[~closed]
    return Instances.concatenate([whole, rest[~_gives_way(rest, whole, agnostic, inside=True)]])


def _gives_way(boxes: Instances, rivals: Instances, agnostic: bool, inside: bool) -> NDArray[np.bool_]:
    """Which boxes lie mostly `inside` a rival, or else are much the same as one."""
    rivals = rivals[np.argsort(-rivals.confidence)[:MOST_COMPARED]]
    if inside:
        same = intersections(boxes.boxes_xyxy, rivals.boxes_xyxy) > 0.6 * areas(boxes.boxes_xyxy)[:, None]
    else:
        same = overlaps(boxes.boxes_xyxy, rivals.boxes_xyxy) > 0.3
    return np.asarray((same & _alike(boxes, rivals, agnostic)).any(axis=1))


def _alike(boxes: Instances, rivals: Instances, agnostic: bool) -> NDArray[np.bool_]:
    return ((boxes.classes[:, None] == rivals.classes) | agnostic) & (
        rivals.confidence >= RIVAL * boxes.confidence[:, None]
    )


def _join_parts(
    parts: Instances, frames: Floats, cut: NDArray[np.bool_], agnostic: bool
) -> tuple[Instances, NDArray[np.bool_]]:
    """Two parts are of one object if they agree where both tiles look. -> hulls, and which have no cut side left."""
    alike = _alike(parts, parts, agnostic)
    first, second = np.nonzero(np.triu((alike & alike.T) & (intersections(parts.boxes_xyxy, parts.boxes_xyxy) > 0), 1))
    low, high = np.maximum(frames[first, :2], frames[second, :2]), np.minimum(frames[first, 2:], frames[second, 2:])
    one, other = (parts.boxes_xyxy[each].clip(np.tile(low, 2), np.tile(high, 2)) for each in (first, second))
    shared = areas(np.hstack([np.maximum(one[:, :2], other[:, :2]), np.minimum(one[:, 2:], other[:, 2:])]))
    agree = (shared > 0.5 * (areas(one) + areas(other) - shared)) & (frames[first] != frames[second]).any(axis=1)

    groups = np.arange(len(parts))  # each part's most confident fellow
    for a, b in zip(first[agree], second[agree], strict=True):
        groups[groups == max(groups[a], groups[b])] = min(groups[a], groups[b])
    outward = parts.boxes_xyxy * np.array([-1, -1, 1, 1], np.float32)
    reach, uncut_reach = outward.copy(), np.full_like(outward, -np.inf)
    np.maximum.at(reach, groups, outward)
    np.maximum.at(uncut_reach, groups, np.where(cut, -np.inf, outward))
    leaders = np.unique(groups)
    hulls = parts[leaders].with_columns(boxes_xyxy=np.abs(reach[leaders]))
    slack = np.tile(hulls.boxes_xyxy[:, 2:] - hulls.boxes_xyxy[:, :2], 2) * EDGE_SHARE
    return hulls, np.asarray((uncut_reach[leaders] >= reach[leaders] - slack).all(axis=1))
