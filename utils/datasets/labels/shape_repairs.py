"""Where an object's box and its shape disagree, find the reading in which they fit."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from utils.core.geometry.affine import hulls
from utils.core.geometry.boxes import Floats
from utils.core.geometry.keypoints import NOT_LABELLED
from utils.core.geometry.masks import MAX_PIXELS, Bitmap, Polygons
from utils.datasets.labels.columns import Label
from utils.datasets.labels.geometry import Box
from utils.datasets.labels.problems import ProblemLog

FITTING_IOU = 0.8  # of a box and its mask's hull
SLACK_PIXELS = 2  # added to widths and heights, so that rounding does not count against tiny objects
LEAST_INSIDE = 0.5  # of a mask's hull, in its box. The box may be far larger: some sets box the hidden parts too.


def with_fitting_shapes(labels: Sequence[Label], size: Sequence[float], problems: ProblemLog) -> list[Label]:
    """`size` is the image's, as the label file has it."""
    width, height = map(round, size)
    return [_with_points(_with_mask(label, (width, height), problems), size, problems) for label in labels]


def _with_mask(label: Label, size: tuple[int, int], problems: ProblemLog) -> Label:
    extra = dict(label.extra or {})
    mask = extra.pop("mask", None)
    left, top, right, bottom = box = label.box_xyxy
    if mask is None or right <= left or bottom <= top or (hull := _hull(mask)) is None:
        return label  # other checks name these
    # Runs that wrap at the wrong height make stripes, whose hull may still fit.
    is_swapped = isinstance(mask, Bitmap) and _size(mask) == size[::-1] != size
    if _iou(hull, box) >= FITTING_IOU and not is_swapped:
        return label

    def repaired(cause: str, **changes: object) -> Label:
        problems.note("shape_mismatch", label.place, cause)
        return label._replace(area=None, **changes)  # type: ignore[arg-type]

    for cause, other in _other_masks(mask, size):
        if _iou(_hull(other) or (0, 0, 0, 0), box) >= FITTING_IOU:
            return repaired(f"its mask {cause}. It is read so, and then fits its box.", extra=extra | {"mask": other})
    if _iou(hull, box) >= FITTING_IOU:
        return label
    width, height = right - left, bottom - top
    other_boxes = {
        "[left, top, right, bottom]": (left, top, width, height),
        "[cx, cy, width, height]": (left - width / 2, top - height / 2, left + width / 2, top + height / 2),
    }
    for form, other_box in other_boxes.items():
        if max(abs(side - own) for side, own in zip(other_box, hull, strict=True)) <= 1:
            return repaired(f"its box is written as {form}. It is read so, and then fits its mask.", box_xyxy=other_box)
    if _shared(hull, box) >= LEAST_INSIDE * _shared(hull, hull) and max(hull) > 1:
        return label
    spans = ["({:g}, {:g}) to ({:g}, {:g})".format(*sides) for sides in (hull, box)]
    return repaired(
        f"its mask spans {spans[0]}, but its box {spans[1]}. The mask is left out. Correct one.", extra=extra
    )


def _other_masks(mask: Polygons | Bitmap, size: tuple[int, int]) -> Iterator[tuple[str, Polygons | Bitmap]]:
    if isinstance(mask, Polygons):
        for unit, whole in (("fractions", 1), ("percent", 100)):
            yield f"is in {unit} of the image", Polygons(tuple(part * size / whole for part in mask.parts))
        yield "has y before x", Polygons(tuple(part[:, ::-1] for part in mask.parts))
        return
    if size[0] * size[1] > MAX_PIXELS:
        return
    pixels = np.repeat(np.arange(len(mask.run_ends)) % 2 == 1, mask.run_lengths())
    if len(pixels) == size[0] * size[1]:
        yield "has [width, height] as its size", Bitmap(mask.run_ends, size[1])
        yield "runs along the rows", Bitmap.of(pixels.reshape(size[::-1]))
    else:
        own = pixels.reshape(_size(mask)).T.astype(np.uint8)
        scaled = cv2.resize(own, size, interpolation=cv2.INTER_NEAREST_EXACT)
        yield "is of the image at {}x{}".format(*_size(mask)), Bitmap.of(scaled > 0)


def _with_points(label: Label, size: Sequence[float], problems: ProblemLog) -> Label:
    extra = label.extra or {}
    if "keypoints" not in extra:
        return label
    points: Floats = extra["keypoints"]
    labelled = points[points[:, 2] > NOT_LABELLED, :2]
    if not len(labelled) or not 0 < labelled.max() <= 1:
        return label
    scaled = hulls(labelled * size).tolist()
    if _shared(scaled, label.box_xyxy) < LEAST_INSIDE * _shared(scaled, scaled):
        return label
    detail = "its keypoints are in fractions of the image. They are read so, and then lie in its box."
    problems.note("shape_mismatch", label.place, detail)
    return label._replace(extra={**extra, "keypoints": points * (*size, 1)})


def _size(mask: Bitmap) -> tuple[int, int]:
    return int(mask.run_ends[-1]) // mask.height, mask.height


def _hull(mask: Polygons | Bitmap) -> Box | None:
    if isinstance(mask, Bitmap):
        return mask.decoded().box_xyxy if mask.area() else None
    parts = [part for part in mask.parts if len(part) >= 3]
    return hulls(np.concatenate(parts)).tolist() if parts else None


def _shared(first: Box, second: Box) -> float:
    width = min(first[2], second[2]) - max(first[0], second[0]) + SLACK_PIXELS
    height = min(first[3], second[3]) - max(first[1], second[1]) + SLACK_PIXELS
    return max(width, 0) * max(height, 0)


def _iou(first: Box, second: Box) -> float:
    shared = _shared(first, second)
    return shared / (_shared(first, first) + _shared(second, second) - shared)
