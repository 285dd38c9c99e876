"""For training on tiles: each large image becomes several records, one for each part that is worth learning from."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from utils.core.geometry.boxes import areas, intersections
from utils.core.logs import warn
from utils.core.tiling import Framing, tile_windows
from utils.datasets.labels.records import Record
from utils.errors import InputError

MIN_VISIBLE = 0.25  # a box with less of its area left in a tile or a crop loses its label
MIN_SIDE = 4  # pixels; in the whole image, smaller objects are left to the tiles
EMPTY_SHARE, WHOLE_SHARE = 1 / 3, 1 / 4  # at most this many empty tiles and whole images for each tile with objects


@dataclass(eq=False)
class SourceImage:
    """What the cutouts of one image share, so that its file is decoded once for all of them."""

    cutouts: list["Cutout"] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Cutout(Record):
    """A window of an image, as a record of its own: its size and labels are the window's."""

    window: tuple[int, int, int, int]
    source: SourceImage


def cut_into_tiles(records: Sequence[Record], framing: Framing) -> list[Record]:
    """Every tile with an object, some without, and the whole image, for objects larger than a tile."""
    if not framing.tile:
        return list(records)
    return [cutout for record in records for cutout in _cutouts_of(record, framing)]


def check_tiled_boxes(records: Sequence[Record], framing: Framing) -> None:
    """Say so if some boxes are too long for any tile, and too thin to be seen in the whole image."""
    lost, total, example = 0, 0, None
    for record in records:
        boxes = record.labels.boxes_xyxy[~record.labels.crowd]
        windows = tile_windows(record.size, framing.tile, framing.overlap).astype(float)
        box_areas = areas(boxes)
        in_a_tile = intersections(boxes, windows).max(axis=1) > MIN_VISIBLE * box_areas
        unseen = int(np.sum(~in_a_tile & (box_areas < _smallest_side_seen(record, framing) ** 2)))
        lost += unseen
        total += len(boxes)
        if unseen and example is None:
            example = record.path
    cause = (
        f"{lost:,} of the {total:,} training boxes, such as one in {example}, are too long for a tile of "
        f"{framing.tile} px and too thin to be seen in the whole image"
    )
    if lost == total:
        raise InputError(f"{cause}, so there is nothing to train on. Raise --imgsz or --tile, or leave --tile out.")
    if lost:
        warn(f"{cause}, so they are not trained on. A larger --imgsz or --tile would keep them.")


def _smallest_side_seen(record: Record, framing: Framing) -> float:
    """In the original's pixels, when the whole image is scaled to imgsz."""
    return MIN_SIDE * max(record.size) / framing.imgsz


def _cutouts_of(record: Record, framing: Framing) -> list[Cutout]:
    source = SourceImage()

    def cutout(window: Sequence[int], min_side: float = 0) -> Cutout:
        left, top, right, bottom = window
        cut = record.labels.clipped(window).shifted((-left, -top))
        visible_areas = areas(cut.boxes_xyxy)
        labels = cut[(visible_areas > MIN_VISIBLE * areas(record.labels.boxes_xyxy)) & (visible_areas >= min_side**2)]
        size = right - left, bottom - top
        return Cutout(
            record.path,
            size,
            labels,
            record.image_id,
            labelled_classes=record.labelled_classes,
            window=(left, top, right, bottom),
            source=source,
        )

    tiles = [cutout(window) for window in tile_windows(record.size, framing.tile, framing.overlap).tolist()]
    with_objects = [tile for tile in tiles if len(tile.labels)]
    empty = [tile for tile in tiles if not len(tile.labels)]
    chosen = with_objects + _evenly_spaced(empty, max(int(len(with_objects) * EMPTY_SHARE), 1))
    if len(tiles) == 1:
        source.cutouts = chosen
        return chosen

    whole = cutout((0, 0, *record.size), _smallest_side_seen(record, framing))
    repeats = max(min(len(whole.labels), int(len(with_objects) * WHOLE_SHARE)), 1)
    source.cutouts = [*chosen, whole]
    return chosen + [whole] * repeats


def _evenly_spaced(tiles: Sequence[Cutout], max_count: int) -> list[Cutout]:
    count = min(max_count, len(tiles))
    return [tiles[int((number + 0.5) * len(tiles) / count)] for number in range(count)]
