"""A sheet of a data set's images with their labels drawn, to see at a glance that labels lie on their objects."""

import math
import os
from collections.abc import Sequence
from itertools import zip_longest

import cv2
import numpy as np

from utils.core.files import FileError
from utils.core.geometry.task_spec import TaskSpec
from utils.core.images import Pixels, read_image
from utils.core.input_spec import InputSpec
from utils.datasets.findings import box_counts
from utils.datasets.image_findings import split_of_records
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import Dataset, Record, all_labels
from utils.datasets.value_range import choose_input_spec
from utils.tasks.drawing import FONT, SHEET_CELL, SHEET_IMAGES, grid_of
from utils.tasks.registry import task_for
from utils.tasks.task import Task

TITLE_HEIGHT = 22  # pixels
TITLE_LETTERS = 52


def contact_sheet(dataset: Dataset, problems: Sequence[Problem]) -> Pixels:
    """Up to half are images with a problem. Then comes one for each class, and then images from all over the set."""
    records, splits = dataset.records, split_of_records(dataset)
    task, spec = _task_of(dataset), choose_input_spec(dataset)
    spacing = math.ceil(len(records) / SHEET_IMAGES / 2)
    indices = [
        *_with_problems(records, problems)[: SHEET_IMAGES // 2],
        *_class_examples(records, len(dataset.names)),
        *reversed(range(0, len(records), spacing)),
    ]
    shown = list(dict.fromkeys(indices))[:SHEET_IMAGES]
    split_by_record = {records[index]: splits[index] for index in shown}
    return grid_of([_cell(record, split, dataset.names, task, spec) for record, split in split_by_record.items()])


def _task_of(dataset: Dataset) -> Task:
    """By the shapes that were read."""
    if dataset.keypoints:
        return task_for(TaskSpec("keypoints", dataset.keypoints))
    columns = {"mask": "masks", "corners": "oriented"}
    names = (name for column, name in columns.items() if all(column in record.labels for record in dataset.records))
    return task_for(TaskSpec(next(names, "boxes")))


def _with_problems(records: Sequence[Record], problems: Sequence[Problem]) -> list[int]:
    """Indices into `records`, taken from each kind of problem in turn."""
    index_by_path = {str(record.path): index for index, record in enumerate(records)}
    by_kind: dict[str, list[int]] = {}
    for problem in problems:
        if problem.image in index_by_path:
            by_kind.setdefault(problem.kind, []).append(index_by_path[problem.image])
    in_turn = (index for turn in zip_longest(*by_kind.values()) for index in turn if index is not None)
    return list(dict.fromkeys(in_turn))


def _class_examples(records: Sequence[Record], class_count: int) -> list[int]:
    """Indices into `records`: one for each class, rarest first."""
    labels, counts = all_labels(records), box_counts(records, class_count)
    rarest_first = [class_id for class_id in np.argsort(counts, kind="stable") if counts[class_id]]
    examples = []
    for class_id in rarest_first[:SHEET_IMAGES]:
        images = labels.image[labels.classes == class_id]
        examples.append(int(images[len(images) // 2]))
    return examples


def _cell(record: Record, split: str, names: Sequence[str], task: Task, spec: InputSpec) -> Pixels:
    try:
        image = read_image(record.path, record.size, SHEET_CELL, spec)
    except FileError:  # it is among the problems
        image = np.zeros((SHEET_CELL // 2, SHEET_CELL, 3), np.uint8)
    scale = SHEET_CELL / max(record.size)
    labels = record.labels.clipped((0, 0, *record.size)).scaled((scale, scale))
    captions = [
        f"{names[class_id]} (crowd)" if is_crowd else names[class_id]
        for class_id, is_crowd in zip(labels.classes, labels.crowd, strict=True)
    ]
    cell = np.full((TITLE_HEIGHT + len(image), SHEET_CELL, 3), 255, np.uint8)
    cell[TITLE_HEIGHT:, : image.shape[1]] = task.draw(image, labels, captions, None)
    title = os.fsencode(f"{split}: {record.path.name}").decode(errors="replace")[:TITLE_LETTERS]
    cv2.putText(cell, title, (2, TITLE_HEIGHT - 6), FONT, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
    return cell
