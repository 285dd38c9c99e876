"""The report's pictures and counts, in a bounded number of bytes."""

from base64 import b64encode
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import cv2
import numpy as np

from utils.core.boxes import Floats
from utils.core.images import Pixels, read_image, scale_image
from utils.metrics.error_kinds import HIT, KINDS, MISSED, Verdicts
from utils.metrics.suspects import Suspect
from utils.metrics.validation_result import STEPS, ValidationResult

IMAGES, SIDE, IMAGE_BYTES = 48, 720, 70_000
SUSPECTS, CROP_SIDE, CROP_BYTES = 50, 240, 12_000
BOXES = 500  # of each sort in an image


def levels(conf: Floats) -> np.ndarray:
    """The highest step that each confidence is above; -1 for 0."""
    return np.searchsorted(np.arange(STEPS) / STEPS, conf) - 1


def level_counts(review: ValidationResult, places: np.ndarray) -> list[list[int]]:
    """Rows of class, kind, level and count. For `missed` they count all labels, by the level of `seen_conf`."""
    rows = [np.c_[places[each.found.classes], each.kind, levels(each.found.confidence)] for each in review.verdicts]
    rows += [
        np.c_[places[each.true_cls], each.true_cls * 0 + MISSED, levels(each.seen_conf)] for each in review.verdicts
    ]
    shape = len(places) + 1, len(KINDS), STEPS + 1
    keys, counts = np.unique(np.ravel_multi_index((np.concatenate(rows) + [0, 0, 1]).T, shape), return_counts=True)  # noqa: RUF005
    return (np.c_[np.transpose(np.unravel_index(keys, shape)), counts] - [0, 0, 1, 0]).tolist()


def gallery(review: ValidationResult, places: np.ndarray) -> list[dict[str, Any]]:
    return [_entry(each, places) for each in _worst(review)]


def _worst(review: ValidationResult) -> list[Verdicts]:
    """Half have the most errors. The rest are the worst for each kind and class in turn, so that no filter is empty."""
    errors = []  # rows of image, class, kind
    for number, each in enumerate(review.verdicts):
        wrong, missed = (
            (each.kind != HIT) & (each.found.confidence > review.threshold),
            each.seen_conf <= review.threshold,
        )
        classes, kinds = (
            np.r_[each.found.classes[wrong], each.true_cls[missed]],
            np.r_[each.kind[wrong], [MISSED] * missed.sum()],
        )
        errors.append(np.c_[[number] * len(classes), classes, kinds].astype(np.int64))
    image, cls, kind = np.concatenate(errors).T

    def ranked(mask: np.ndarray | slice, with_none: bool = False) -> list[int]:
        counts = np.bincount(image[mask], minlength=len(errors))
        return [each for each in np.argsort(-counts, kind="stable")[:IMAGES].tolist() if counts[each] or with_none]

    overall = ranked(slice(None), with_none=True)
    rankings = [ranked(kind == each) for each in range(len(KINDS))]
    rankings += [ranked(cls == each) for each in np.argsort(-np.bincount(cls))[:IMAGES]]
    in_turn = (each for row in zip_longest(*rankings) for each in row if each is not None)
    chosen = list(dict.fromkeys([*overall[: IMAGES // 2], *in_turn, *overall]))[:IMAGES]
    return [review.verdicts[each] for each in chosen]


def _entry(each: Verdicts, places: np.ndarray) -> dict[str, Any]:
    record, found = each.record, each.found
    shown = np.flatnonzero(levels(found.confidence) >= 1)
    shown = shown[np.argsort(each.kind[shown] == HIT, kind="stable")] if len(shown) > BOXES else shown
    labels = np.argsort(each.seen_conf, kind="stable")
    boxes = np.c_[found.boxes_xyxy.round(), places[found.classes], each.kind, levels(found.confidence)].astype(int)
    truth = np.c_[each.true_xyxy.round(), places[each.true_cls], levels(each.seen_conf)].astype(int)
    return {
        "name": record.path.name[-120:],
        "size": record.size,
        "picture": _embedded(read_image(record.path, record.size, min(SIDE, max(record.size))), IMAGE_BYTES),
        "found": boxes[shown[:BOXES]].tolist(),
        "labels": truth[labels[:BOXES]].tolist(),
        "partial": max(len(shown), len(labels)) > BOXES,
    }


def suspect_crops(review: ValidationResult) -> Iterator[dict[str, Any]]:
    for suspect in review.suspects[:SUSPECTS]:
        yield _crop(suspect, review)


def _crop(suspect: Suspect, review: ValidationResult) -> dict[str, Any]:
    each, row = suspect.image, suspect.row
    record, box = each.record, each.found.boxes_xyxy[row]
    label = None if suspect.fault == "unlabelled" else each.label[row]
    boxes = np.array([box] if label is None else [box, each.true_xyxy[label]])
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    sides = np.minimum(max(2 * (high - low).max(), 48), record.size)
    corner = np.clip((low + high - sides) / 2, 0, record.size - sides)
    scale = min(CROP_SIDE / sides.max(), 1)
    image = read_image(record.path, record.size, max(round(max(record.size) * scale), 1))
    left, top, width, height = np.r_[corner * scale, np.maximum(sides * scale, 1)].astype(int)
    return {
        "fault": suspect.fault,
        "name": record.path.name[-120:],
        "size": sides.round(1).tolist(),
        "picture": _embedded(image[top : top + height, left : left + width], CROP_BYTES),
        "boxes": (boxes - np.tile(corner, 2)).round(1).tolist(),
        "found": review.names[each.found.classes[row]],
        "label": None if label is None else review.names[each.true_cls[label]],
        "conf": round(float(each.found.confidence[row]), 2),
    }


def _embedded(image: Pixels, most_bytes: int) -> str:
    content = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 72])[1]
    if len(content) > most_bytes:
        size = image.shape[1], image.shape[0]
        return _embedded(scale_image(image, size, int(0.8 * max(size))), most_bytes)
    return "data:image/jpeg;base64," + b64encode(content.tobytes()).decode()
