"""errors.csv and suspects.csv."""

from collections.abc import Iterator

import numpy as np

from utils.core.csv_files import csv_bytes
from utils.metrics.error_kinds import HIT, KINDS, Verdicts
from utils.metrics.validation_result import ValidationResult
from utils.reporting.advice import LIKELY

HEADER = ("image", "kind", "predicted", "labelled", "confidence", "iou", "x1", "y1", "x2", "y2")
LEAST_SUSPECTS = 200


def errors_csv(review: ValidationResult) -> bytes:
    """Each false positive, and each miss, at the review's threshold."""
    return csv_bytes([HEADER, *_errors(review)])


def _errors(review: ValidationResult) -> Iterator[list[object]]:
    for each in review.verdicts:
        for row in np.flatnonzero((each.kind != HIT) & (each.found.confidence > review.threshold)).tolist():
            yield _detection(review, each, row, KINDS[each.kind[row]])
        for label in np.flatnonzero(each.seen_conf <= review.threshold):
            name, box = review.names[each.true_cls[label]], each.true_xyxy[label].round(1).tolist()
            yield [str(each.record.path), "missed", "", name, "", "", *box]


def suspects_csv(review: ValidationResult) -> bytes:
    chosen = [each for rank, each in enumerate(review.suspects) if rank < LEAST_SUSPECTS or each.score >= LIKELY]
    rows = ([*_detection(review, each.image, each.row, each.fault), round(float(each.score), 3)] for each in chosen)
    return csv_bytes([(*HEADER, "score"), *rows])


def _detection(review: ValidationResult, each: Verdicts, row: int, kind: str) -> list[object]:
    found, label = each.found, each.label[row]
    names = review.names[found.classes[row]], review.names[each.true_cls[label]] if label >= 0 else ""
    figures = round(float(found.confidence[row]), 4), round(float(each.iou[row]), 3)
    return [str(each.record.path), kind, *names, *figures, *found.boxes_xyxy[row].astype(float).round(1).tolist()]
