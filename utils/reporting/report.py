"""report.html: one file that opens offline. Python gives it data, and page/report.js draws that as text and SVG."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.files import write_atomic
from utils.geometry.boxes import Floats
from utils.metrics.average_precision import RECALL_POINTS
from utils.metrics.bootstrap import interval
from utils.metrics.error_kinds import KINDS
from utils.metrics.validation_result import SLIDER_STEPS, ValidationResult
from utils.reporting.advice import RunFacts, next_steps
from utils.reporting.error_table import errors_csv, suspects_csv
from utils.reporting.gallery import gallery, level_counts, suspect_crops
from utils.reporting.optional_files import OptionalFiles
from utils.reporting.results import METRIC_COLUMNS, Row, loss_columns

PAGE_FOLDER = Path(__file__).with_name("page")
REPORT_FILE = "report.html"
# These bounds and those of the gallery keep the page under 10 MB.
LISTED_CLASSES, CURVE_CLASSES, MATRIX_CLASSES = 150, 10, 24
HISTORY_POINTS, LONGEST_TEXT = 300, 400
UNCUT_KEYS = ("jpeg", "warning")  # their texts may be longer than LONGEST_TEXT


def write_findings(folder: Path, validation: ValidationResult, facts: RunFacts) -> dict[str, Any]:
    """Write errors.csv and suspects.csv, and return what the page shows of this validation."""
    for name, make_table in (("errors.csv", errors_csv), ("suspects.csv", suspects_csv)):
        with OptionalFiles().writing():  # a spreadsheet may hold it open
            write_atomic(folder / name, make_table(validation))

    names, name_index = validation.listed_classes(LISTED_CLASSES)
    class_metrics = list(validation.metrics["classes"].values())
    matrix_titles, matrix = validation.confusion_matrix(MATRIX_CLASSES)
    return {
        "metrics": {key: value for key, value in validation.metrics.items() if key != "classes"},
        "interval": interval(validation.bootstrap_maps),
        "steps": [advice._asdict() for advice in next_steps(validation, facts)],
        "names": names,
        "classes": [class_metrics[class_id] for class_id in validation.commonest_classes(LISTED_CLASSES)],
        "curves": [
            {"name": validation.names[class_id], "precision": precision_by_recall(validation, class_id).tolist()}
            for class_id in validation.commonest_classes(CURVE_CLASSES)
            if validation.label_counts[class_id]
        ],
        "matrix": {"titles": matrix_titles, "counts": matrix.tolist()},
        "costs": validation.error_costs,
        "kinds": KINDS,
        "level": round(validation.threshold * SLIDER_STEPS),
        "counts": level_counts(validation, name_index),
        "gallery": gallery(validation, name_index),
        "suspects": suspect_crops(validation),
    }


def precision_by_recall(validation: ValidationResult, class_id: int) -> Floats:
    """The precision envelope at IoU 0.5: for each of 101 recalls, the best precision with at least that recall."""
    precision, recall = validation.curves
    reaches_recall = recall[class_id] >= RECALL_POINTS[:, None]  # (101, CONFIDENCES)
    return np.where(reaches_recall, precision[class_id], 0).max(axis=1)


def write_report(folder: Path, findings: Mapping[str, Any] | None, rows: Sequence[Row] = (), **details: Any) -> Path:
    """`details` holds those that are known of title, status, warnings, times, unit, device, settings, thresholds,
    comparison and ranking. `rows` are those of results.csv.
    """
    validated = [row for row in rows if METRIC_COLUMNS["map50"] in row]
    history = {"losses": _thinned(rows), "loss_columns": loss_columns(rows), "scores": _thinned(validated)}
    # Only the listed classes' thresholds go in, as there may be thousands of others.
    listed_names = findings["names"] if findings else []
    details["thresholds"] = [details.get("thresholds", {}).get(name) for name in listed_names]
    details["warnings"] = [{"warning": text} for text in details.get("warnings", ()) if text]
    data = json.dumps(_shortened({"findings": findings, **history, **details}), separators=(",", ":"))
    data = data.replace("<", "\\u003c")  # so that no text in the data can end its script element

    page = (PAGE_FOLDER / REPORT_FILE).read_text("utf-8")
    for name in ("report.css", "charts.js", "gallery.js", "report.js"):
        page = page.replace(f"/*{name}*/", (PAGE_FOLDER / name).read_text("utf-8"))
    write_atomic(folder / REPORT_FILE, page.replace("/*data*/", data), sync=False)
    return folder / REPORT_FILE


def _thinned(rows: Sequence[Row]) -> Sequence[Row]:
    """Evenly spaced rows, counted from the end so that the last one is kept."""
    spacing = max(len(rows) // HISTORY_POINTS, 1)
    return rows[::-spacing][::-1]


def _shortened(value: Any, key: str = "") -> Any:
    """A copy for JSON, with five significant digits, None for NaN, and long texts cut off."""
    if isinstance(value, Mapping):
        return {name: _shortened(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], int):  # a row of whole numbers; there are very many
            return value
        return [_shortened(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if np.isfinite(value) else None
    if isinstance(value, str) and key not in UNCUT_KEYS:
        return value[:LONGEST_TEXT]
    return value
