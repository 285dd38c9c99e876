"""Give loose points to their objects. LabelMe, CVAT and Label Studio draw each point as a shape of its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from utils.core.csv_files import parse_number
from utils.core.files import FileError, Place
from utils.core.geometry.keypoints import VISIBLE
from utils.datasets.labels.columns import Label
from utils.datasets.labels.documents import Document, member
from utils.datasets.labels.problems import ProblemLog

MARGIN = 0.05  # of a box's side, by which a point on its edge may lie outside it


class LoosePoint(NamedTuple):
    place: Place
    name: str
    x: float
    y: float
    group: str | None  # that its object has too; None where the file does not say
    visibility: int = VISIBLE


def point_list(shape: Document, fewest: int, place: Place) -> list[list[float]]:
    entries = member(shape, "points", list, place)
    if len(entries) < fewest or not all(isinstance(point, list) and len(point) == 2 for point in entries):
        count = "one" if fewest == 1 else "two"
        raise FileError(place, f"'points' must be {count} or more of [x, y]. Correct it, or remove the shape.")
    return [[parse_number(value, place) for value in point] for point in entries]


def with_points(
    labels: Sequence[Label], groups: Sequence[str | None], points: Sequence[LoosePoint], problems: ProblemLog
) -> list[Label]:
    """`groups` has each label's. A point goes to the label of its group, or else to the one box that holds it."""
    rows_by_group = {group: row for row, group in enumerate(groups) if group is not None}
    owned: list[dict[str, tuple[float, ...]]] = [{} for _ in labels]
    boxes = np.reshape([label.box_xyxy for label in labels], (-1, 2, 2))
    margins = MARGIN * (boxes[:, 1] - boxes[:, 0])
    (left, top), (right, bottom) = (boxes[:, 0] - margins).T, (boxes[:, 1] + margins).T
    for point in points:
        if point.group in rows_by_group:
            rows = [rows_by_group[point.group]]
        else:
            holds_it = (left <= point.x) & (point.x <= right) & (top <= point.y) & (point.y <= bottom)
            rows = np.flatnonzero(holds_it).tolist()
        if len(rows) != 1:
            fault = f"lies in {len(rows)} boxes" if rows else "lies in no box"
            detail = f"the point '{point.name}' {fault}, so it is left out. Group it with its object's box."
            problems.note("stray_point", point.place, detail)
        elif point.name in owned[rows[0]]:
            detail = f"its object has a point '{point.name}' already, so it is left out. Rename or remove one."
            problems.note("stray_point", point.place, detail)
        else:
            owned[rows[0]][point.name] = point.x, point.y, point.visibility
    return [
        label._replace(extra={**(label.extra or {}), "named_points": named}) if named else label
        for label, named in zip(labels, owned, strict=True)
    ]
