"""Detect in overlapping tiles and in the whole image, and give each object one box."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from utils.boxes import Floats, areas, intersections, overlaps
from utils.images import Pixels, scale_image
from utils.inference.detections import Detections, joined
from utils.inference.nms import Nms
from utils.inference.predict import Backend, predict
from utils.tiling import Framing, tile_windows

TILES_AT_ONCE = 8
MOST_COMPARED = 2000  # boxes of each kind, the most confident
EDGE_PIXELS, EDGE_SHARE = 3, 0.06  # a side this near a seam, or this share of its box, may have been cut by it
RIVAL = 0.5  # a box gives way only to one with this share of its confidence


def predict_framed(
    backend: Backend,
    images: Sequence[Pixels],
    sizes: Sequence[tuple[int, int]],
    nms: Nms,
    framing: Framing,
    augment: bool = False,
) -> list[Detections]:
    """As `predict`, for images that were scaled to `framing.long_side`."""
    if not framing.tile:
        return predict(backend, images, sizes, nms, augment)
    return [_predict_tiles(backend, *pair, nms, framing, augment) for pair in zip(images, sizes, strict=True)]


def _predict_tiles(
    backend: Backend, image: Pixels, size: tuple[int, int], nms: Nms, framing: Framing, augment: bool
) -> Detections:
    scaled = image.shape[1], image.shape[0]
    windows = tile_windows(scaled, framing.imgsz, framing.overlap)
    if len(windows) == 1:
        return predict(backend, [image], [size], nms, augment)[0]
    in_tiles = []
    for start in range(0, len(windows), TILES_AT_ONCE):
        tiles = [image[top:bottom, left:right] for left, top, right, bottom in windows[start : start + TILES_AT_ONCE]]
        in_tiles += predict(backend, tiles, [(each.shape[1], each.shape[0]) for each in tiles], nms, augment)
    (in_whole,) = predict(backend, [scale_image(image, scaled, framing.imgsz)], [scaled], nms, augment)
    # Anything smaller than the overlap lies whole in some tile, where it is seen far better.
    large = (in_whole.xyxy[:, 2:] - in_whole.xyxy[:, :2]).max(axis=1) > framing.imgsz * framing.overlap
    found = nms.suppress(merge_tiles(in_tiles, windows, in_whole[large], nms.agnostic))
    return replace(found, xyxy=found.xyxy * np.divide(size * 2, scaled * 2, dtype=np.float32))


def merge_tiles(
    in_tiles: Sequence[Detections], windows: NDArray[np.int64], in_whole: Detections, agnostic: bool = False
) -> Detections:
    """The candidates for NMS. From most to least trusted: boxes that are whole in a tile, parts that join into a
    whole, boxes from the whole image, and parts that do not.
    """
    found = joined(in_tiles)
    frames = np.repeat(windows, list(map(len, in_tiles)), axis=0).astype(np.float32)  # (N, 4) each box's tile
    found = replace(found, xyxy=found.xyxy + np.tile(frames[:, :2], 2))
    order = np.argsort(-found.conf, kind="stable")
    found, frames = found[order], frames[order]
    margins = np.maximum(np.tile(found.xyxy[:, 2:] - found.xyxy[:, :2], 2) * EDGE_SHARE, EDGE_PIXELS)
    on_seam = frames != [0, 0, *windows[:, 2:].max(axis=0)]
    cut = on_seam & (np.abs(found.xyxy - frames) < margins)  # (N, 4) by side

    whole = found[~cut.any(axis=1)]
    parts = np.flatnonzero(cut.any(axis=1))[:MOST_COMPARED]
    parts = parts[~_gives_way(found[parts], whole, agnostic, inside=True)]
    hulls, closed = _join_parts(found[parts], frames[parts], cut[parts], agnostic)
    whole = joined([hulls[closed], whole])
    whole = joined([in_whole[~_gives_way(in_whole, whole, agnostic, inside=False)], whole])
    rest = hulls[~closed]
    return joined([whole, rest[~_gives_way(rest, whole, agnostic, inside=True)]])


def _gives_way(boxes: Detections, rivals: Detections, agnostic: bool, inside: bool) -> NDArray[np.bool_]:
    """Which boxes lie mostly `inside` a rival, or else are much the same as one."""
    rivals = rivals[np.argsort(-rivals.conf)[:MOST_COMPARED]]
    if inside:
        same = intersections(boxes.xyxy, rivals.xyxy) > 0.6 * areas(boxes.xyxy)[:, None]
    else:
        same = overlaps(boxes.xyxy, rivals.xyxy) > 0.3
    return np.asarray((same & _alike(boxes, rivals, agnostic)).any(axis=1))


def _alike(boxes: Detections, rivals: Detections, agnostic: bool) -> NDArray[np.bool_]:
    return ((boxes.cls[:, None] == rivals.cls) | agnostic) & (rivals.conf >= RIVAL * boxes.conf[:, None])


def _join_parts(
    parts: Detections, frames: Floats, cut: NDArray[np.bool_], agnostic: bool
) -> tuple[Detections, NDArray[np.bool_]]:
    """Two parts are of one object if they agree where both tiles look. -> hulls, and which have no cut side left."""
    alike = _alike(parts, parts, agnostic)
    first, second = np.nonzero(np.triu((alike & alike.T) & (intersections(parts.xyxy, parts.xyxy) > 0), 1))
    low, high = np.maximum(frames[first, :2], frames[second, :2]), np.minimum(frames[first, 2:], frames[second, 2:])
    one, other = (parts.xyxy[each].clip(np.tile(low, 2), np.tile(high, 2)) for each in (first, second))
    shared = areas(np.hstack([np.maximum(one[:, :2], other[:, :2]), np.minimum(one[:, 2:], other[:, 2:])]))
    agree = (shared > 0.5 * (areas(one) + areas(other) - shared)) & (frames[first] != frames[second]).any(axis=1)

    groups = np.arange(len(parts))  # each part's most confident fellow
    for a, b in zip(first[agree], second[agree], strict=True):
        groups[groups == max(groups[a], groups[b])] = min(groups[a], groups[b])
    outward = parts.xyxy * np.array([-1, -1, 1, 1], np.float32)
    reach, uncut_reach = outward.copy(), np.full_like(outward, -np.inf)
    np.maximum.at(reach, groups, outward)
    np.maximum.at(uncut_reach, groups, np.where(cut, -np.inf, outward))
    leaders = np.unique(groups)
    hulls = replace(parts[leaders], xyxy=np.abs(reach[leaders]))
    slack = np.tile(hulls.xyxy[:, 2:] - hulls.xyxy[:, :2], 2) * EDGE_SHARE
    return hulls, np.asarray((uncut_reach[leaders] >= reach[leaders] - slack).all(axis=1))
