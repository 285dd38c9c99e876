"""The pictures that YOLOv5's users look for in a run's folder."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.boxes import xyxy_to_yolo
from utils.core.files import write_atomic
from utils.core.images import Pixels, read_image, write_image
from utils.labels.records import Record, all_labels, image_sizes
from utils.metrics.average_precision import CONFIDENCES, f1_scores
from utils.metrics.error_kinds import Verdicts
from utils.metrics.validation_result import ValidationResult
from utils.reporting.report import CURVE_CLASSES, MATRIX_CLASSES, precision_by_recall
from utils.tasks.boxes import BOXES
from utils.tasks.drawing import draw_boxes, draw_detections, grid_of

SHEETS, SHEET_PICTURES, CELL = 3, 8, 400


def write_val_figures(folder: Path, review: ValidationResult) -> None:
    precision, recall = review.curves
    known = np.flatnonzero(review.label_counts).tolist()
    curves = {
        "P": ("confidence", "precision", np.where(recall > 0, precision, np.nan)[known]),
        "R": ("confidence", "recall", recall[known]),
        "F1": ("confidence", "F1", f1_scores(precision, recall)[known]),
        "PR": ("recall", "precision", np.array([precision_by_recall(review, each) for each in known])),
    }
    names = [_text(review.names[each]) for each in known]
    for key, (x_title, y_title, values) in curves.items():
        with _figure(folder / f"{key}_curve.png", (7, 4.5), left=0.09, right=0.76) as figure:
            axes = figure.add_subplot(xlabel=x_title, ylabel=y_title, xlim=(0, 1), ylim=(0, 1.02))
            x = CONFIDENCES if key != "PR" else np.linspace(0, 1, 101)
            lines = axes.plot(x, values.T, linewidth=1, color="#adb5bd" if len(known) > CURVE_CLASSES else None)
            mean = axes.plot(x, np.nanmean(values, axis=0), "k", linewidth=2)
            shown = slice(len(known) * (len(known) <= CURVE_CLASSES))
            axes.legend(lines[shown] + mean, [*names[shown], "mean"], loc="upper left", bbox_to_anchor=(1, 1))

    titles, matrix = review.confusion_matrix(MATRIX_CLASSES)
    with _figure(folder / "confusion_matrix.png", (8, 7.5), left=0.22, bottom=0.22) as figure:
        axes = figure.add_subplot(xlabel="labelled", ylabel="predicted", title=f"Above confidence {review.threshold}")
        shares = matrix / np.maximum(matrix.sum(axis=0), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(titles)), map(_text, titles), rotation=60, ha="right")
        axes.set_yticks(range(len(titles)), map(_text, titles))
        for row, column in np.argwhere(matrix):
            color = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, matrix[row, column], ha="center", va="center", color=color, size=8)

    for number in range(SHEETS):
        if part := review.verdicts[number * SHEET_PICTURES :][:SHEET_PICTURES]:
            drawn = [_pair(each, review) for each in part]
            for side, name in enumerate(("labels", "pred")):
                write_image(folder / f"val_batch{number}_{name}.jpg", grid_of([pair[side] for pair in drawn]))


def _pair(each: Verdicts, review: ValidationResult) -> tuple[Pixels, Pixels]:
    image, scale = read_image(each.record.path, each.record.size, CELL), CELL / max(each.record.size)
    found, classes = each.found[each.found.confidence > review.threshold], each.true_cls.tolist()
    labelled = draw_boxes(image, each.true_xyxy * scale, classes, [review.names[index] for index in classes])
    return labelled, draw_detections(BOXES, image, found.scaled((scale, scale)), review.names)


def write_label_figures(folder: Path, records: Sequence[Record], names: Sequence[str]) -> None:
    labels = all_labels(records)
    boxes = xyxy_to_yolo(labels.boxes_xyxy / np.tile(image_sizes(records)[labels.image], 2), 1, 1).clip(0, 1)
    fields = dict(zip(("x", "y", "width", "height"), boxes.T, strict=True))

    def density(axes: Any, x: str, y: str) -> None:
        counts, xs, ys = np.histogram2d(fields[x], fields[y], 40)
        axes.imshow(np.sqrt(counts.T), "Blues", origin="lower", aspect="auto", extent=(xs[0], xs[-1], ys[0], ys[-1]))
        axes.set(xlabel=x, ylabel=y)

    with _figure(folder / "labels.jpg", (13, 4.2), left=0.12, wspace=0.25) as figure:
        bars, places, sizes = figure.subplots(1, 3)
        counts = np.bincount(labels.classes, minlength=len(names))
        shown = np.argsort(-counts, kind="stable")[:20][::-1]
        bars.barh(range(len(shown)), counts[shown], tick_label=[_text(names[each]) for each in shown])
        bars.set(xlabel="boxes")
        density(places, "x", "y")
        places.invert_yaxis()
        density(sizes, "width", "height")
    with _figure(folder / "labels_correlogram.jpg", (11, 7), left=0.07, wspace=0.3, hspace=0.25) as figure:
        for axes, pair in zip(figure.subplots(2, 3).flat, combinations(fields, 2), strict=True):
            density(axes, *pair)


@contextmanager
def _figure(path: Path, inches: tuple[float, float], **margins: float) -> Iterator[Any]:
    from matplotlib.figure import Figure

    figure, content = Figure(figsize=inches), io.BytesIO()
    figure.subplots_adjust(**{"right": 0.98, "top": 0.95, "bottom": 0.12} | margins)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of letters that its font lacks, and of curves that have ended
        yield figure
        figure.savefig(content, format=path.suffix[1:], dpi=100)
    write_atomic(path, content.getvalue(), sync=False)


def _text(name: str) -> str:
    return name[:20].replace("$", r"\$")  # or it would be read as a formula
