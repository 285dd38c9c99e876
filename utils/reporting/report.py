"""report.html: one file that opens offline. Python gives it data, and page/report.js draws that as text and SVG."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.files import write_atomic
from utils.core.geometry.boxes import Floats
from utils.core.pages import REPORT_FOLDER, inlined
from utils.core.shell import shell_quote
from utils.datasets.edits.fixes_file import COLUMNS as FIXES_COLUMNS
from utils.datasets.edits.fixes_file import FORMAT as FIXES_FORMAT
from utils.metrics.average_precision import RECALL_POINTS
from utils.metrics.error_kinds import KINDS
from utils.metrics.point_errors import point_errors
from utils.metrics.validation_result import SLIDER_STEPS, ValidationResult
from utils.reporting.advice import RunFacts, next_steps
from utils.reporting.error_table import errors_csv, suspects_csv
from utils.reporting.gallery import box_counts, gallery, label_counts
from utils.reporting.optional_files import OptionalFiles
from utils.reporting.pass_fail import image_counts
from utils.reporting.results import METRIC_COLUMNS, Row, loss_columns
from utils.reporting.suspect_pictures import suspect_entries
from utils.reporting.words import WORDS

REPORT_FILE, FIXES_FILE = "report.html", "fixes.csv"
# These bounds and those of the gallery keep the page under 10 MB.
LISTED_CLASSES, CURVE_CLASSES, MATRIX_CLASSES = 150, 10, 24
HISTORY_POINTS, LONGEST_TEXT = 300, 400
PAGE_BYTES = 9_000_000  # of its findings; the suspects get what the rest leaves
# Their texts may be longer than LONGEST_TEXT.
UNCUT_KEYS = ("jpeg", "notes", "command", "image", "key", "exact_names")


def write_findings(folder: Path, validation: ValidationResult, facts: RunFacts) -> dict[str, Any]:
    """Write errors.csv and suspects.csv, and return what the page shows of this validation."""
    suspects = facts.all_suspects(validation)
    tables = {"errors.csv": errors_csv(validation), "suspects.csv": suspects_csv(suspects, validation.names)}
    for name, table in tables.items():
        with OptionalFiles().writing():  # a spreadsheet may hold it open
            write_atomic(folder / name, table)

    names, name_index = validation.listed_classes(LISTED_CLASSES)
    class_metrics = list(validation.metrics["classes"].values())
    spec = validation.task.spec
    findings = {
        "words": WORDS[spec.name]._asdict(),
        "box_map": validation.box_map if spec.has_shapes else None,
        "points": point_errors(validation.image_errors, spec.keypoints) if spec.keypoints else [],
        "metrics": {key: value for key, value in validation.metrics.items() if key != "classes"},
        "interval": validation.interval,
        "is_enough": validation.is_enough,
        "steps": [advice._asdict() for advice in next_steps(validation, facts, folder / FIXES_FILE)],
        "names": names,
        "classes": [class_metrics[class_id] for class_id in validation.commonest_classes(LISTED_CLASSES)],
        "curves": [
            {"name": validation.names[class_id], "precision": precision_by_recall(validation, class_id).tolist()}
            for class_id in validation.commonest_classes(CURVE_CLASSES)
            if validation.label_counts[class_id]
        ],
        "has_own_threshold": validation.has_own_threshold[validation.commonest_classes(LISTED_CLASSES)].tolist(),
        "matrix_size": MATRIX_CLASSES,
        "costs": validation.error_costs,
        "kinds": KINDS,
        "level": round(validation.threshold * SLIDER_STEPS),
        "box_counts": box_counts(validation, name_index),
        "label_counts": label_counts(validation, name_index),
        "pass_fail": image_counts(validation, name_index),
        "gallery": gallery(validation, name_index, facts.framing.input_spec),
        "detect": {"command": facts.commands.detect(), "exact_names": [shell_quote(f"{name}=0.00") for name in names]},
    }
    review: dict[str, Any] = {
        "key": f"{folder.absolute()} {facts.fingerprint}",  # under which the browser keeps the decisions
        "format": FIXES_FORMAT,
        "columns": FIXES_COLUMNS,
        "exact_names": validation.names,
        "has_shapes": spec.has_shapes,
        "coverage": facts.coverage,
        "file": str(folder / FIXES_FILE),
        "apply": {"command": facts.commands.with_fixes(folder / FIXES_FILE)},
        "rest": None if facts.covers_training else {"command": facts.commands.val(task="train")},
    }
    free_bytes = PAGE_BYTES - len(_as_json([findings, review]))
    review |= suspect_entries(suspects, validation.task, facts.framing.input_spec, free_bytes)
    return findings | {"review": review}


def precision_by_recall(validation: ValidationResult, class_id: int) -> Floats:
    """The precision envelope at IoU 0.5: for each of 101 recalls, the best precision with at least that recall."""
    precision, recall = validation.curves
    reaches_recall = recall[class_id] >= RECALL_POINTS[:, None]  # (101, CONFIDENCES)
    return np.where(reaches_recall, precision[class_id], 0).max(axis=1)


def write_report(folder: Path, findings: Mapping[str, Any] | None, rows: Sequence[Row] = (), **details: Any) -> Path:
    """`details` holds those that are known of title, status, notes, times, unit, device, settings, sample,
    comparison and ranking. `rows` are those of results.csv.
    """
    validated = [row for row in rows if METRIC_COLUMNS["map50"] in row]
    history = {"losses": _thinned(rows), "loss_columns": loss_columns(rows), "scores": _thinned(validated)}
    details["notes"] = [text for text in dict.fromkeys(details.get("notes", ())) if text]
    data = _as_json({"findings": findings, **history, **details})

    page = inlined(REPORT_FOLDER / REPORT_FILE)
    write_atomic(folder / REPORT_FILE, page.replace("/*data*/", data), sync=False)
    return folder / REPORT_FILE


def _as_json(value: Any) -> str:
    """No text in it can end its script element."""
    return json.dumps(_shortened(value), separators=(",", ":")).replace("<", "\\u003c")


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
        return [_shortened(item, key) for item in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if np.isfinite(value) else None
    if isinstance(value, str) and key not in UNCUT_KEYS:
        return value[:LONGEST_TEXT]
    return value
