"""For training on tiles: each large image becomes several records, one for each part that is worth learning from."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from utils.core.boxes import areas, intersections
from utils.core.logs import warn
from utils.core.tiling import Framing, tile_windows
from utils.errors import InputError
from utils.labels.records import Record

MIN_VISIBLE = 0.25  # a box with less of its area left in a picture loses its label
MIN_SEEN = 4  # pixels; in the whole image, smaller objects are left to the tiles
EMPTY_SHARE, WHOLE_SHARE = 1 / 3, 1 / 4  # at most, beside the tiles that have objects


@dataclass(eq=False)
class Sheet:
    """The cutouts of one image, which are decoded together."""

    cutouts: list["Cutout"] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Cutout(Record):
    """Its size and boxes are those of the window."""

    window: tuple[int, int, int, int]
    sheet: Sheet


def cut_into_tiles(records: Sequence[Record], framing: Framing) -> list[Record]:
    """Every tile with an object, some without, and the whole image, for objects larger than a tile."""
    return [each for record in records for each in _cut(record, framing)] if framing.tile else list(records)


def check_tiled_boxes(records: Sequence[Record], framing: Framing) -> None:
    """Say so if some boxes are too long for any tile, and too thin to be seen in the whole image."""
    lost, total, example = 0, 0, None
    for record in records:
        boxes = record.labels.boxes_xyxy[~record.labels.crowd]
        windows = tile_windows(record.size, framing.tile, framing.overlap).astype(float)
        whole_area = areas(boxes)
        in_a_tile = intersections(boxes, windows).max(axis=1) > MIN_VISIBLE * whole_area
        unseen = int(np.sum(~in_a_tile & (whole_area < _smallest_side_seen(record, framing) ** 2)))
        lost, total = lost + unseen, total + len(boxes)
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
    return MIN_SEEN * max(record.size) / framing.imgsz


def _cut(record: Record, framing: Framing) -> list[Cutout]:
    sheet = Sheet()

    def cutout(window: Sequence[int], min_side: float = 0) -> Cutout:
        left, top, right, bottom = window
        cut = record.labels.clipped(window).shifted((-left, -top))
        visible = areas(cut.boxes_xyxy)
        labels = cut[(visible > MIN_VISIBLE * areas(record.labels.boxes_xyxy)) & (visible >= min_side**2)]
        size = right - left, bottom - top
        return Cutout(record.path, size, labels, record.image_id, window=(left, top, right, bottom), sheet=sheet)

    tiles = [cutout(window) for window in tile_windows(record.size, framing.tile, framing.overlap).tolist()]
    chosen, empty = ([each for each in tiles if bool(len(each.labels)) == wanted] for wanted in (True, False))
    count, wholes = min(max(int(len(chosen) * EMPTY_SHARE), 1), len(empty)), []
    if len(tiles) > 1:
        whole = cutout((0, 0, *record.size), _smallest_side_seen(record, framing))
        wholes = [whole] * max(min(len(whole.labels), int(len(chosen) * WHOLE_SHARE)), 1)
    chosen += [empty[index] for index in ((np.arange(count) + 0.5) * len(empty) / max(count, 1)).astype(int)]
    sheet.cutouts = chosen + wholes[:1]
    return chosen + wholes
