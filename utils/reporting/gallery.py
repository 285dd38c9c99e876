"""The report's worst images, suspect labels and error counts, in a bounded number of bytes.

The page's confidence slider moves in steps. A confidence is sent as its level: the highest step that it is above.
A class is sent as its index in the page's list of names, which `name_index` gives for each class id.
"""

from base64 import b64encode
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.images import Pixels, read_image, scale_image
from utils.core.instances import Instances
from utils.geometry.boxes import Floats
from utils.metrics.error_kinds import HIT, KINDS, MISSED, ImageErrors
from utils.metrics.suspects import Suspect
from utils.metrics.validation_result import SLIDER_STEPS, ValidationResult
from utils.tasks.task import Task

MAX_IMAGES, IMAGE_SIDE, IMAGE_BYTES = 48, 720, 70_000
MAX_SUSPECTS, CROP_SIDE, CROP_BYTES = 50, 240, 12_000
MIN_CROP_SIDE = 48  # pixels of the original image
MAX_BOXES = 500  # detections in an image, and as many labels
MAX_SHAPES, SHAPE_POINTS = 150, 3000  # of those, how many are drawn as their shapes, and with how many points in all
NAME_LETTERS = 120


def level_counts(validation: ValidationResult, name_index: NDArray[np.int64]) -> list[list[int]]:
    """Rows of class, kind, level and count. Under `missed`, every label counts at the level of its seen_confidence."""
    parts = []
    for image in validation.image_errors:
        found, labels = image.found, image.labels
        parts.append(np.column_stack([name_index[found.classes], image.kind, _levels(found.confidence)]))
        missed = np.full(len(labels), MISSED)
        parts.append(np.column_stack([name_index[labels.classes], missed, _levels(image.seen_confidence)]))
    classes, kinds, levels = np.concatenate(parts).T

    # Each row is packed into one number, which is much faster to count. Levels start at -1.
    shape = len(name_index) + 1, len(KINDS), SLIDER_STEPS + 1
    keys, counts = np.unique(np.ravel_multi_index((classes, kinds, levels + 1), shape), return_counts=True)
    classes, kinds, levels = np.unravel_index(keys, shape)
    return np.column_stack([classes, kinds, levels - 1, counts]).tolist()


def gallery(validation: ValidationResult, name_index: NDArray[np.int64]) -> list[dict[str, Any]]:
    worst = _worst_images(validation.image_errors, validation.threshold)
    return [_gallery_entry(image, name_index, validation.task) for image in worst]


def suspect_crops(validation: ValidationResult) -> list[dict[str, Any]]:
    return [
        _suspect_entry(suspect, validation.names, validation.task) for suspect in validation.suspects[:MAX_SUSPECTS]
    ]


def _levels(confidence: Floats) -> NDArray[np.intp]:
    """A confidence of 0 has the level -1."""
    return np.searchsorted(np.arange(SLIDER_STEPS) / SLIDER_STEPS, confidence) - 1


def _worst_images(images: Sequence[ImageErrors], threshold: float) -> list[ImageErrors]:
    """Half have the most errors. The rest are the worst for each kind and class in turn, so that no filter is empty."""
    class_parts, kind_parts, error_counts = [], [], []
    for image in images:
        wrong, missed = image.false_positives(threshold), image.missed(threshold)
        class_parts += [image.found.classes[wrong], image.labels.classes[missed]]
        kind_parts += [image.kind[wrong], np.full(missed.sum(), MISSED)]
        error_counts.append(wrong.sum() + missed.sum())
    classes, kinds = np.concatenate(class_parts), np.concatenate(kind_parts)  # of each error
    image_of_error = np.repeat(np.arange(len(images)), error_counts)

    def images_with_most(selected_errors: NDArray[np.bool_]) -> list[int]:
        counts = np.bincount(image_of_error[selected_errors], minlength=len(images))
        return [index for index in np.argsort(-counts, kind="stable")[:MAX_IMAGES].tolist() if counts[index]]

    overall = np.argsort(-np.array(error_counts), kind="stable")[:MAX_IMAGES].tolist()
    rankings = [images_with_most(kinds == kind) for kind in range(len(KINDS))]
    rankings += [images_with_most(classes == class_id) for class_id in np.argsort(-np.bincount(classes))[:MAX_IMAGES]]
    in_turn = [index for turn in zip_longest(*rankings) for index in turn if index is not None]
    chosen = list(dict.fromkeys([*overall[: MAX_IMAGES // 2], *in_turn, *overall]))
    return [images[index] for index in chosen[:MAX_IMAGES]]


def _gallery_entry(image: ImageErrors, name_index: NDArray[np.int64], task: Task) -> dict[str, Any]:
    record, found, labels = image.record, image.found, image.labels
    found_levels, label_levels = _levels(found.confidence), _levels(image.seen_confidence)
    found_rows = np.column_stack([found.boxes_xyxy.round(), name_index[found.classes], image.kind, found_levels])
    label_rows = np.column_stack([labels.boxes_xyxy.round(), name_index[labels.classes], label_levels])

    # Where there are too many, errors are kept before hits, and missed labels before found ones.
    shown_found = np.flatnonzero(found_levels >= 1)
    if len(shown_found) > MAX_BOXES:
        shown_found = shown_found[np.argsort(image.kind[shown_found] == HIT, kind="stable")]
    shown_labels = np.argsort(image.seen_confidence, kind="stable")
    pixels = read_image(record.path, record.size, min(IMAGE_SIDE, max(record.size)))
    return {
        "name": record.path.name[-NAME_LETTERS:],
        "size": record.size,
        "jpeg": _jpeg_url(pixels, IMAGE_BYTES),
        "found": found_rows[shown_found[:MAX_BOXES]].astype(int).tolist(),
        "labels": label_rows[shown_labels[:MAX_BOXES]].astype(int).tolist(),
        "found_shapes": _sketches(found[shown_found[:MAX_SHAPES]], task),
        "label_shapes": _sketches(labels[shown_labels[:MAX_SHAPES]], task),
        "partial": max(len(shown_found), len(shown_labels)) > MAX_BOXES,
    }


def _sketches(instances: Instances, task: Task) -> list[list[list[int]]]:
    """Each object's lines, as x and y in turn, until SHAPE_POINTS are used up. The page draws the rest as boxes."""
    sketches, points_left = [], SHAPE_POINTS
    for lines in task.sketches(instances):
        points_left -= sum(map(len, lines))
        if points_left < 0:
            break
        sketches.append([line.round().astype(int).ravel().tolist() for line in lines])
    return sketches if any(sketches) else []


def _suspect_entry(suspect: Suspect, names: Sequence[str], task: Task) -> dict[str, Any]:
    """A crop around the detection, and around the label that it disagrees with, if there is one."""
    image, row = suspect.image, suspect.row
    record, found, labels = image.record, image.found, image.labels
    shown, label_name = [found[[row]]], None
    if suspect.fault != "unlabelled":
        label = image.label_index[row]
        shown.append(labels[[label]])
        label_name = names[labels.classes[label]]

    boxes = np.concatenate([one.boxes_xyxy for one in shown])
    top_left, bottom_right = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    crop_size = np.minimum(max(2 * (bottom_right - top_left).max(), MIN_CROP_SIDE), record.size)
    crop_corner = np.clip((top_left + bottom_right - crop_size) / 2, 0, record.size - crop_size)
    scale = min(CROP_SIDE / crop_size.max(), 1)
    pixels = read_image(record.path, record.size, max(round(max(record.size) * scale), 1))
    left, top = (crop_corner * scale).astype(int)
    width, height = np.maximum(crop_size * scale, 1).astype(int)
    return {
        "fault": suspect.fault,
        "name": record.path.name[-NAME_LETTERS:],
        "size": crop_size.round(1).tolist(),
        "jpeg": _jpeg_url(pixels[top : top + height, left : left + width], CROP_BYTES),
        "boxes": (boxes - np.tile(crop_corner, 2)).round(1).tolist(),
        "shapes": [next(iter(_sketches(one.shifted(-crop_corner), task)), []) for one in shown],
        "found": names[found.classes[row]],
        "label": label_name,
        "conf": round(float(found.confidence[row]), 2),
    }


def _jpeg_url(pixels: Pixels, max_bytes: int) -> str:
    """A data URL. The image is made smaller until it fits."""
    _, content = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 72])
    if len(content) > max_bytes:
        size = pixels.shape[1], pixels.shape[0]
        return _jpeg_url(scale_image(pixels, size, int(0.8 * max(size))), max_bytes)
    return "data:image/jpeg;base64," + b64encode(content.tobytes()).decode()
