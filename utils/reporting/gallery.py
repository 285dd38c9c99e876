"""The report's worst images and error counts, in a bounded number of bytes.

The page's confidence slider moves in steps. A confidence is sent as its level: the highest step that it is above.
A class is sent as its index in the page's list of names, which `name_index` gives for each class id.
"""

from base64 import b64encode
from collections import Counter
from itertools import zip_longest
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.images import Pixels, read_image, scale_image
from utils.core.input_spec import InputSpec
from utils.core.instances import Instances
from utils.metrics.error_kinds import CLASS, HIT, KINDS, MISSED, NO_LABEL, ImageErrors
from utils.metrics.validation_result import SLIDER_STEPS, ValidationResult, levels_of
from utils.tasks.task import Task

MAX_IMAGES, IMAGE_SIDE, IMAGE_BYTES = 48, 720, 45_000
MAX_BOXES = 500  # detections in an image, and as many labels
MAX_SHAPES, SHAPE_POINTS = 150, 3000  # of those, how many are drawn as their shapes, and with how many points in all
NAME_LETTERS = 120


def box_counts(validation: ValidationResult, name_index: NDArray[np.int64]) -> list[list[int]]:
    """Rows of class, kind, level and count, for the detections that any step of the slider keeps."""
    parts = [
        np.column_stack([name_index[image.found.classes], image.kind, levels_of(image.found.confidence)])
        for image in validation.image_errors
    ]
    rows = np.concatenate(parts)
    # Each row is packed into one number, which is much faster to count.
    shape = len(name_index) + 1, len(KINDS), SLIDER_STEPS
    keys, counts = np.unique(np.ravel_multi_index(tuple(rows[rows[:, 2] >= 1].T), shape), return_counts=True)
    return np.column_stack([*np.unravel_index(keys, shape), counts]).tolist()


def label_counts(validation: ValidationResult, name_index: NDArray[np.int64]) -> list[list[int]]:
    """Rows of a count, and then what `_label_fates` gives."""
    counts = Counter(tuple(fate) for image in validation.image_errors for fate in _label_fates(image, name_index))
    return [[count, *fate] for fate, count in counts.items()]


def _label_fates(image: ImageErrors, name_index: NDArray[np.int64]) -> list[list[int]]:
    """For each label: its class, the level of its hit, then the class and level of each other class's best box on it.

    From those, the page tells at any thresholds whether it is found, taken for another class, or missed.
    """
    fates = np.column_stack([name_index[image.labels.classes], levels_of(image.hit_confidence)]).tolist()
    levels = levels_of(image.found.confidence)
    for row in np.flatnonzero((image.kind == CLASS) & (levels >= 1)).tolist():
        fate, other = fates[image.label_index[row]], int(name_index[image.found.classes[row]])
        if other not in fate[2::2]:
            fate += [other, int(levels[row])]
    return fates


def gallery(validation: ValidationResult, name_index: NDArray[np.int64], spec: InputSpec) -> list[dict[str, Any]]:
    """Half have the most errors. The rest are the worst for each kind and class in turn, so that no filter is empty."""
    images, threshold = validation.image_errors, validation.threshold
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
    return [_gallery_entry(images[index], name_index, validation.task, spec) for index in chosen[:MAX_IMAGES]]


def _gallery_entry(image: ImageErrors, name_index: NDArray[np.int64], task: Task, spec: InputSpec) -> dict[str, Any]:
    record, found, labels = image.record, image.found, image.labels
    found_levels = levels_of(found.confidence)
    true_classes = np.append(name_index[labels.classes], NO_LABEL)[image.label_index]
    label_boxes, fates = labels.boxes_xyxy.round().astype(int).tolist(), _label_fates(image, name_index)

    # Where there are too many, errors are kept before hits, and missed labels before found ones.
    shown_found = np.flatnonzero(found_levels >= 1)
    if len(shown_found) > MAX_BOXES:
        shown_found = shown_found[np.argsort(image.kind[shown_found] == HIT, kind="stable")]
    shown_labels = np.argsort(image.seen_confidence, kind="stable")
    label_places = np.append(np.argsort(shown_labels), NO_LABEL)[image.label_index]
    columns = found.boxes_xyxy.round(), name_index[found.classes], image.kind, found_levels, true_classes, label_places
    found_rows = np.column_stack(columns)
    pixels = read_image(record.path, record.size, min(IMAGE_SIDE, max(record.size)), spec)
    return {
        "name": record.path.name[-NAME_LETTERS:],
        "size": record.size,
        "jpeg": jpeg_url(pixels, IMAGE_BYTES),
        "found": found_rows[shown_found[:MAX_BOXES]].astype(int).tolist(),
        "labels": [label_boxes[row] + fates[row] for row in shown_labels[:MAX_BOXES].tolist()],
        "found_shapes": sketches(found[shown_found[:MAX_SHAPES]], task),
        "label_shapes": sketches(labels[shown_labels[:MAX_SHAPES]], task),
        "partial": max(len(shown_found), len(shown_labels)) > MAX_BOXES,
    }


def sketches(instances: Instances, task: Task) -> list[list[list[int]]]:
    """Each object's lines, as x and y in turn, until SHAPE_POINTS are used up. The page draws the rest as boxes."""
    sketches, points_left = [], SHAPE_POINTS
    for lines in task.sketches(instances):
        points_left -= sum(map(len, lines))
        if points_left < 0:
            break
        sketches.append([line.round().astype(int).ravel().tolist() for line in lines])
    return sketches if any(sketches) else []


def jpeg_url(pixels: Pixels, max_bytes: int) -> str:
    """A data URL. The image is made smaller until it fits."""
    _, content = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 65])
    if len(content) > max_bytes:
        size = pixels.shape[1], pixels.shape[0]
        return jpeg_url(scale_image(pixels, size, int(0.8 * max(size))), max_bytes)
    return "data:image/jpeg;base64," + b64encode(content.tobytes()).decode()
