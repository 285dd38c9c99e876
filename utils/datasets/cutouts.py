"""For training on tiles: each large image becomes several records, one for each part that is worth learning from."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from utils.boxes import areas
from utils.datasets.records import Record
from utils.tiling import Framing, tile_windows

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


def _cut(record: Record, framing: Framing) -> list[Cutout]:
    sheet = Sheet()

    def cutout(window: Sequence[int], min_side: float = 0) -> Cutout:
        left, top, right, bottom = window
        cut = record.boxes_xyxy.clip((left, top) * 2, (right, bottom) * 2) - (left, top) * 2
        kept = (areas(cut) > MIN_VISIBLE * areas(record.boxes_xyxy)) & (areas(cut) >= min_side**2)
        labels = cut[kept], record.classes[kept], record.crowd[kept], record.areas[kept]
        size = right - left, bottom - top
        return Cutout(record.path, size, *labels, record.image_id, window=(left, top, right, bottom), sheet=sheet)

    tiles = [cutout(window) for window in tile_windows(record.size, framing.tile, framing.overlap).tolist()]
    chosen, empty = ([each for each in tiles if bool(len(each.classes)) == wanted] for wanted in (True, False))
    count, wholes = min(max(int(len(chosen) * EMPTY_SHARE), 1), len(empty)), []
    if len(tiles) > 1:
        whole = cutout((0, 0, *record.size), MIN_SEEN * max(record.size) / framing.imgsz)
        wholes = [whole] * max(min(len(whole.classes), int(len(chosen) * WHOLE_SHARE)), 1)
    chosen += [empty[index] for index in ((np.arange(count) + 0.5) * len(empty) / max(count, 1)).astype(int)]
    sheet.cutouts = chosen + wholes[:1]
    return chosen + wholes
