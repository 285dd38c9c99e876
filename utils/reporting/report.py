"""report.html: one file that opens offline. Python gives it data, and page/report.js draws that as text and SVG."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.files import write_atomic
from utils.metrics.bootstrap import interval
from utils.metrics.error_kinds import KINDS
from utils.metrics.validation_result import STEPS, ValidationResult
from utils.reporting.advice import Context, next_steps
from utils.reporting.error_table import errors_csv, suspects_csv
from utils.reporting.gallery import gallery, level_counts, suspect_crops
from utils.reporting.optional_files import OptionalFiles
from utils.reporting.results import Row

PAGE = Path(__file__).with_name("page")
FILE = "report.html"
# These bounds and those of the gallery keep the page under 10 MB.
LISTED_CLASSES, CURVE_CLASSES, MATRIX_CLASSES = 150, 10, 24
HISTORY_POINTS, LONGEST_TEXT = 300, 400


def write_findings(folder: Path, review: ValidationResult, context: Context) -> dict[str, Any]:
    """Write the CSV files, and return the page's data on this review."""
    for name, table in (("errors.csv", errors_csv), ("suspects.csv", suspects_csv)):
        with OptionalFiles().writing():  # a spreadsheet may hold it open
            write_atomic(folder / name, table(review))
    listed, classes = review.commonest(LISTED_CLASSES), list(review.metrics["classes"].values())
    places = np.full(len(review.names), len(listed))
    places[listed] = range(len(listed))
    titles, matrix = review.confusion_matrix(MATRIX_CLASSES)
    return {
        "metrics": {key: value for key, value in review.metrics.items() if key != "classes"},
        "interval": interval(review.draws),
        "steps": [step._asdict() for step in next_steps(review, context)],
        "names": [review.names[each] for each in listed] + ["(others)"] * (len(listed) < len(classes)),
        "classes": [classes[each] for each in listed],
        "curves": [
            {"name": review.names[each], "precision": precision_by_recall(review, each).tolist()}
            for each in review.commonest(CURVE_CLASSES)
            if review.label_counts[each]
        ],
        "matrix": {"titles": titles, "counts": matrix.tolist()},
        "costs": review.costs,
        "kinds": KINDS,
        "level": round(review.threshold * STEPS),
        "counts": level_counts(review, places),
        "gallery": gallery(review, places),
        "suspects": list(suspect_crops(review)),
    }


def precision_by_recall(review: ValidationResult, class_id: int) -> np.ndarray:
    """The envelope at IoU 0.5, at 101 recalls."""
    precision, recall = (each[class_id] for each in review.curves)
    return (precision * (recall >= np.linspace(0, 1, 101)[:, None])).max(axis=1)


def write_report(folder: Path, findings: Mapping[str, Any] | None, rows: Sequence[Row] = (), **facts: Any) -> Path:
    """`facts` holds title, status, warnings, times, settings, thresholds and comparison, as far as they are known."""
    validated = [row for row in rows if "metrics/mAP_0.5" in row]
    history = {"losses": _thinned(rows), "scores": _thinned(validated)}
    # By the listed classes' places, as there may be thousands of others.
    facts["thresholds"] = [facts.get("thresholds", {}).get(name) for name in (findings or {}).get("names", ())]
    facts["warnings"] = [{"warning": text} for text in facts.get("warnings", ()) if text]
    # No '<' is left in the data, so no text in it can end its script element.
    data = json.dumps(_plain({"findings": findings, **history, **facts}), separators=(",", ":")).replace("<", "\\u003c")
    page = (PAGE / FILE).read_text("utf-8")
    for name in ("report.css", "charts.js", "gallery.js", "report.js"):
        page = page.replace(f"/*{name}*/", (PAGE / name).read_text("utf-8"))
    write_atomic(folder / FILE, page.replace("/*data*/", data), sync=False)
    return folder / FILE


def _thinned(rows: Sequence[Row]) -> Sequence[Row]:
    return rows[:: -max(len(rows) // HISTORY_POINTS, 1)][::-1]


def _plain(value: Any, key: str = "") -> Any:
    """With short numbers and short texts."""
    if isinstance(value, Mapping):
        return {name: _plain(each, name) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return value if value and isinstance(value[0], int) else [_plain(each) for each in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if np.isfinite(value) else None
    return value[:LONGEST_TEXT] if isinstance(value, str) and key not in ("picture", "warning") else value
