"""The work of correcting offered boxes, counted in edits."""

from typing import NamedTuple

import numpy as np

from utils.core.geometry.boxes import overlaps
from utils.core.instances import Instances

GOOD_IOU = 0.7  # a looser box has to be moved
SAME_OBJECT_IOU = 0.3  # a box that overlaps its object less is deleted, and another is drawn
NO_BOXES = Instances(np.zeros((0, 4)), np.zeros(0, np.int64), confidence=np.zeros(0))


class Edits(NamedTuple):
    objects: int
    added: int
    deleted: int
    renamed: int
    moved: int

    @property
    def total(self) -> int:
        return self.added + self.deleted + self.renamed + self.moved


def paired(offered: Instances, true: Instances) -> list[tuple[int, int, float]]:
    """The rows of each offered box and of its object, and their IoU. The closest pairs are made first."""
    ious = overlaps(offered.boxes_xyxy, true.boxes_xyxy)
    close = sorted(np.argwhere(ious >= SAME_OBJECT_IOU).tolist(), key=lambda pair: -ious[pair[0], pair[1]])
    pairs, rows, columns = [], set(), set()
    for row, column in close:
        if row not in rows and column not in columns:
            pairs.append((row, column, float(ious[row, column])))
            rows.add(row)
            columns.add(column)
    return pairs


def count_edits(offered: Instances, true: Instances) -> Edits:
    """A box that is both loose and of the wrong class takes two."""
    pairs = paired(offered, true)
    renamed = np.count_nonzero([offered.classes[row] != true.classes[column] for row, column, _ in pairs])
    moved = sum(iou < GOOD_IOU for _, _, iou in pairs)
    return Edits(len(true), len(true) - len(pairs), len(offered) - len(pairs), int(renamed), moved)
