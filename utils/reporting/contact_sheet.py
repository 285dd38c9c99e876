"""A sheet of a data set's pictures with their labels drawn, to see at a glance that boxes lie on their objects."""

import math
import os
from collections.abc import Sequence
from itertools import zip_longest

import cv2
import numpy as np

from utils.core.boxes import clip_boxes
from utils.core.files import FileError
from utils.core.images import Pixels, read_image
from utils.datasets.findings import box_counts
from utils.labels.problems import Problem
from utils.labels.records import SPLITS, Dataset, Record, all_labels
from utils.tasks.drawing import FONT, SHEET_CELL, SHEET_PICTURES, draw_boxes, grid_of

TITLE_HEIGHT = 22
TITLE_LETTERS = 52


def contact_sheet(dataset: Dataset, problems: Sequence[Problem]) -> Pixels:
    return grid_of([_cell(record, title, dataset.names) for record, title in _chosen(dataset, problems).items()])


def _chosen(dataset: Dataset, problems: Sequence[Problem]) -> dict[Record, str]:
    """Up to half are images with a fault, a kind at a time. Then one for each class, rarest first, and then any."""
    records = dataset.records
    splits = [split for split in SPLITS for _ in dataset.splits.get(split, [])]
    faulty: dict[str, list[int]] = {}
    shown = [problem for problem in problems if problem.image]
    by_path = {str(record.path): index for index, record in enumerate(records)} if shown else {}
    for problem in shown:
        if problem.image in by_path:
            faulty.setdefault(problem.kind, []).append(by_path[problem.image])
    in_turn = (index for each in zip_longest(*faulty.values()) for index in each if index is not None)
    indices = list(dict.fromkeys(in_turn))[: SHEET_PICTURES // 2]

    labels = all_labels(records)
    owners, counts = labels.image, box_counts(records, len(dataset.names))
    for class_id in [each for each in np.argsort(counts, kind="stable") if counts[each]][:SHEET_PICTURES]:
        holders = owners[labels.classes == class_id]
        indices.append(int(holders[len(holders) // 2]))
    indices += range(0, len(records), math.ceil(len(records) / SHEET_PICTURES / 2))[::-1]
    return {records[each]: splits[each] for each in list(dict.fromkeys(indices))[:SHEET_PICTURES]}


def _cell(record: Record, split: str, names: Sequence[str]) -> Pixels:
    try:
        image = read_image(record.path, record.size, SHEET_CELL)
    except FileError:  # it is among the problems
        image = np.zeros((SHEET_CELL // 2, SHEET_CELL, 3), np.uint8)
    boxes = clip_boxes(record.labels.boxes_xyxy, record.size) * SHEET_CELL / max(record.size)
    captions = [
        names[each] + " (crowd)" * crowd
        for each, crowd in zip(record.labels.classes, record.labels.crowd.tolist(), strict=True)
    ]
    cell = np.full((TITLE_HEIGHT + len(image), SHEET_CELL, 3), 255, np.uint8)
    cell[TITLE_HEIGHT:, : image.shape[1]] = draw_boxes(image, boxes, record.labels.classes.tolist(), captions)
    title = os.fsencode(f"{split}: {record.path.name}").decode(errors="replace")[:TITLE_LETTERS]
    cv2.putText(cell, title, (2, TITLE_HEIGHT - 6), FONT, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
    return cell
