"""errors.csv and suspects.csv."""

from collections.abc import Sequence

import numpy as np

from utils.core.csv_files import csv_bytes
from utils.metrics.error_kinds import KINDS, NO_LABEL, ImageErrors
from utils.metrics.suspects import Suspect
from utils.metrics.validation_result import ValidationResult
from utils.reporting.suspect_pictures import label_file

HEADER = ("image", "kind", "predicted", "labelled", "confidence", "iou", "x1", "y1", "x2", "y2")


def errors_csv(validation: ValidationResult) -> bytes:
    """Each false positive and each missed label, at the confidence with the best mean F1."""
    names, threshold = validation.names, validation.threshold
    rows = []
    for image in validation.image_errors:
        for row in np.flatnonzero(image.false_positives(threshold)).tolist():
            rows.append(_detection_row(image, row, KINDS[image.kind[row]], names))
        missed = image.labels[image.missed(threshold)]
        for class_id, box in zip(missed.classes, missed.boxes_xyxy.round(1).tolist(), strict=True):
            rows.append([str(image.record.path), "missed", "", names[class_id], "", "", *box])
    return csv_bytes([HEADER, *rows])


def suspects_csv(suspects: Sequence[Suspect], names: Sequence[str]) -> bytes:
    rows = []
    for suspect in suspects:
        image, label_box = suspect.image, [] if suspect.label is None else suspect.boxes_xyxy[0].round(2).tolist()
        if suspect.row is None:
            labelled = names[int(image.labels.classes[suspect.label])]
            cells = [str(image.record.path), suspect.fault, "", labelled, "", "", *label_box]
        else:
            cells = _detection_row(image, suspect.row, suspect.fault, names)
        rows.append([*cells, round(float(suspect.score), 3), *(label_box or [""] * 4), label_file(suspect)])
    return csv_bytes([(*HEADER, "score", "label_x1", "label_y1", "label_x2", "label_y2", "label_file"), *rows])


def _detection_row(image: ImageErrors, row: int, kind: str, names: Sequence[str]) -> list[object]:
    found, label = image.found, image.label_index[row]
    predicted = names[found.classes[row]]
    labelled = "" if label == NO_LABEL else names[image.labels.classes[label]]
    confidence, iou = round(float(found.confidence[row]), 4), round(float(image.iou[row]), 3)
    box = found.boxes_xyxy[row].astype(float).round(1).tolist()
    return [str(image.record.path), kind, predicted, labelled, confidence, iou, *box]
