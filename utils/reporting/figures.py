"""The plots and annotated images that YOLOv5's users look for in a run's folder."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.files import write_atomic
from utils.core.geometry.boxes import xyxy_to_yolo
from utils.core.images import read_image, write_image
from utils.core.input_spec import OWN_RANGE, InputSpec
from utils.datasets.labels.records import Record, all_labels, image_sizes
from utils.metrics.average_precision import CONFIDENCES, RECALL_POINTS, f1_scores
from utils.metrics.validation_result import ValidationResult
from utils.reporting.report import CURVE_CLASSES, MATRIX_CLASSES, precision_by_recall
from utils.reporting.results import METRIC_COLUMNS, Row, loss_columns
from utils.tasks.drawing import grid_of

VAL_SHEETS, IMAGES_PER_SHEET = 3, 8
IMAGE_SIDE = 400  # pixels, the long side of an image on a sheet
MAX_BARS = 20


def write_val_figures(folder: Path, validation: ValidationResult, spec: InputSpec = OWN_RANGE) -> None:
    _plot_curves(folder, validation)
    _plot_confusion_matrix(folder / "confusion_matrix.png", validation)
    _draw_val_sheets(folder, validation, spec)


def _plot_curves(folder: Path, validation: ValidationResult) -> None:
    """A line for each class that has labels. Many classes are all grey, and only their mean is in the legend."""
    precision, recall = validation.curves
    class_ids = np.flatnonzero(validation.label_counts).tolist()
    names = [_plot_text(validation.names[class_id]) for class_id in class_ids]
    plots = {
        "P": ("confidence", "precision", np.where(recall > 0, precision, np.nan)[class_ids]),
        "R": ("confidence", "recall", recall[class_ids]),
        "F1": ("confidence", "F1", f1_scores(precision, recall)[class_ids]),
        "PR": ("recall", "precision", np.array([precision_by_recall(validation, class_id) for class_id in class_ids])),
    }
    for prefix, (x_title, y_title, curves) in plots.items():
        with _figure(folder / f"{prefix}_curve.png", (7, 4.5), left=0.09, right=0.76) as figure:
            axes = figure.add_subplot(xlabel=x_title, ylabel=y_title, xlim=(0, 1), ylim=(0, 1.02))
            x = RECALL_POINTS if x_title == "recall" else CONFIDENCES
            if len(class_ids) <= CURVE_CLASSES:
                legend_lines, legend_names = axes.plot(x, curves.T, linewidth=1), names
            else:
                axes.plot(x, curves.T, linewidth=1, color="#adb5bd")
                legend_lines, legend_names = [], []
            (mean_line,) = axes.plot(x, np.nanmean(curves, axis=0), "k", linewidth=2)
            axes.legend([*legend_lines, mean_line], [*legend_names, "mean"], loc="upper left", bbox_to_anchor=(1, 1))


def _plot_confusion_matrix(path: Path, validation: ValidationResult) -> None:
    names, matrix = validation.confusion_matrix(MATRIX_CLASSES)
    with _figure(path, (8, 7.5), left=0.22, bottom=0.22) as figure:
        title = f"Above confidence {validation.threshold}"
        axes = figure.add_subplot(xlabel="labelled", ylabel="predicted", title=title)
        shares = matrix / np.maximum(matrix.sum(axis=0), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(names)), map(_plot_text, names), rotation=60, ha="right")
        axes.set_yticks(range(len(names)), map(_plot_text, names))
        for row, column in np.argwhere(matrix):
            color = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, matrix[row, column], ha="center", va="center", color=color, size=8)


def _draw_val_sheets(folder: Path, validation: ValidationResult, spec: InputSpec) -> None:
    """The first val images, once with their labels and once with their detections."""
    task, names = validation.task, validation.names
    images = validation.image_errors[: VAL_SHEETS * IMAGES_PER_SHEET]
    for sheet, start in enumerate(range(0, len(images), IMAGES_PER_SHEET)):
        with_labels, with_detections = [], []
        for image in images[start : start + IMAGES_PER_SHEET]:
            record = image.record
            pixels, scale = read_image(record.path, record.size, IMAGE_SIDE, spec), IMAGE_SIDE / max(record.size)
            labels = image.labels.scaled((scale, scale))
            found = image.found[image.found.confidence > validation.threshold].scaled((scale, scale))
            with_labels.append(task.draw(pixels, labels, [names[class_id] for class_id in labels.classes], None))
            with_detections.append(task.draw_detections(pixels, found, names))
        write_image(folder / f"val_batch{sheet}_labels.jpg", grid_of(with_labels))
        write_image(folder / f"val_batch{sheet}_pred.jpg", grid_of(with_detections))


def write_label_figures(folder: Path, records: Sequence[Record], names: Sequence[str]) -> None:
    """How many labels each class has, and where and how large they are."""
    labels = all_labels(records)
    fractions_xyxy = labels.boxes_xyxy / np.tile(image_sizes(records)[labels.image], 2)
    boxes = xyxy_to_yolo(fractions_xyxy, 1, 1).clip(0, 1)
    fields = dict(zip(("x", "y", "width", "height"), boxes.T, strict=True))

    def plot_density(axes: Any, x: str, y: str) -> None:
        counts, xs, ys = np.histogram2d(fields[x], fields[y], 40)
        axes.imshow(np.sqrt(counts.T), "Blues", origin="lower", aspect="auto", extent=(xs[0], xs[-1], ys[0], ys[-1]))
        axes.set(xlabel=x, ylabel=y)

    with _figure(folder / "labels.jpg", (13, 4.2), left=0.12, wspace=0.25) as figure:
        bars, centers, sizes = figure.subplots(1, 3)
        counts = np.bincount(labels.classes, minlength=len(names))
        shown = np.argsort(-counts, kind="stable")[:MAX_BARS][::-1]
        bars.barh(range(len(shown)), counts[shown], tick_label=[_plot_text(names[class_id]) for class_id in shown])
        bars.set(xlabel="boxes")
        plot_density(centers, "x", "y")
        centers.invert_yaxis()
        plot_density(sizes, "width", "height")
    with _figure(folder / "labels_correlogram.jpg", (11, 7), left=0.07, wspace=0.3, hspace=0.25) as figure:
        for axes, pair in zip(figure.subplots(2, 3).flat, combinations(fields, 2), strict=True):
            plot_density(axes, *pair)


def write_results_figure(folder: Path, rows: Sequence[Row]) -> None:
    panels = {
        "Training loss": loss_columns(rows),
        "mAP": {"mAP50": METRIC_COLUMNS["map50"], "mAP50-95": METRIC_COLUMNS["map50_95"]},
        "At the best F1": {name: METRIC_COLUMNS[name] for name in ("precision", "recall")},
    }
    with _figure(folder / "results.png", (13, 4), left=0.04, top=0.91, wspace=0.15) as figure:
        for axes, (title, curves) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            for label, column in curves.items():
                by_epoch = {row["epoch"]: row[column] for row in rows if column in row}
                marker = "o" if len(by_epoch) < 40 else ""
                axes.plot(list(by_epoch), list(by_epoch.values()), marker=marker, ms=3, label=label)
            axes.set(title=title, xlabel="epoch", xlim=(-0.5, rows[-1]["epoch"] + 0.5), ylim=(0, None))
            axes.grid(alpha=0.3)
            axes.legend()


@contextmanager
def _figure(path: Path, inches: tuple[float, float], **margins: float) -> Iterator[Any]:
    """A matplotlib figure that is saved to `path` when the block ends."""
    from matplotlib.figure import Figure

    figure, content = Figure(figsize=inches), io.BytesIO()
    figure.subplots_adjust(**{"right": 0.98, "top": 0.95, "bottom": 0.12} | margins)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about letters that the font lacks, and curves with no value left to average
        yield figure
        figure.savefig(content, format=path.suffix[1:], dpi=100)
    write_atomic(path, content.getvalue(), sync=False)


def _plot_text(name: str) -> str:
    return name[:20].replace("$", r"\$")  # matplotlib reads text between dollar signs as a formula
