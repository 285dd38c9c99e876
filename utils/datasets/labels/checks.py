"""The checks that each image's labels go through, in every format."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from utils.core.files import Place
from utils.core.geometry.boxes import Floats
from utils.core.geometry.shape_columns import moved_shapes
from utils.datasets.labels.columns import Label
from utils.datasets.labels.geometry import refit
from utils.datasets.labels.image_files import ImageFile
from utils.datasets.labels.problems import ProblemLog

MAX_OVERHANG = 0.25  # the share of a side by which a box may stick out of its image
IS_TURNED = "is_turned"  # in the `extra` of a label whose box is the hull of a turned one
ROUNDING_PIXELS = 0.5  # a box that sticks out by no more than this is not reported


def fit_to_real_size(
    labels: Sequence[Label], image: ImageFile, place: Place, stated_size: Sequence[float], problems: ProblemLog
) -> Sequence[Label]:
    """For a label file that states its image's size at `place`. If that is not the real size, the boxes may move."""
    width, height = image.size
    if abs(stated_size[0] - width) <= 1 and abs(stated_size[1] - height) <= 1:
        return labels
    written = [label.box_xyxy for label in labels]
    if any(box[2] < box[0] or box[3] < box[1] for box in written):
        return labels  # a negative size is an error, which moving the boxes would hide
    boxes, matrix, reason = refit(written, stated_size, image.header)
    detail = (
        f"says that {os.path.basename(image.path)} is {stated_size[0]:g}x{stated_size[1]:g}, but upright it is "
        f"{width}x{height}. {reason}. Look at them in check.py's contact sheet."
    )
    problems.note("size_mismatch", place, detail, image.path)
    if matrix is None:
        return labels
    return [
        label._replace(box_xyxy=box, area=None, extra=_with_moved_shapes(label.extra or {}, np.array(matrix, float)))
        for label, box in zip(labels, boxes, strict=True)
    ]


def _with_moved_shapes(extra: Mapping[str, Any], matrix: Floats) -> dict[str, Any]:
    one_row = {name: np.array([extra[name]]) for name in ("corners", "keypoints") if name in extra}
    moved = {**extra, **{name: column[0] for name, column in moved_shapes(one_row, matrix).items()}}
    if "mask" in extra:
        moved["mask_matrix"] = matrix
    if "named_points" in extra:
        by_name = extra["named_points"]
        points = moved_shapes({"keypoints": np.array([list(by_name.values())], float)}, matrix)["keypoints"][0]
        moved["named_points"] = dict(zip(by_name, points.tolist(), strict=True))
    return moved


def check_box(label: Label, image: ImageFile, problems: ProblemLog) -> bool:
    """Notes what is wrong with the box, and returns whether it can be used."""
    left, top, right, bottom = label.box_xyxy
    width, height = image.size
    if not (right >= left and bottom >= top):
        problems.note("bad_box", label.place, "the box has a negative width or height. Correct its coordinates.")
        return False
    overhang = max(-left / width, -top / height, right / width - 1, bottom / height - 1)
    if label.extra and IS_TURNED in label.extra:  # it cannot be cut at the image's edge, so only its centre counts
        overhang = max(abs((left + right) / width - 1), abs((top + bottom) / height - 1)) / 2 - 0.5
    if overhang > MAX_OVERHANG:
        detail = (
            f"the box ({left:g}, {top:g}) to ({right:g}, {bottom:g}) lies far outside "
            f"{os.path.basename(image.path)}, which is {width}x{height}. "
            "Correct it, or check that this is its image."
        )
        problems.note("bad_box", label.place, detail)
        return False
    if min(right, width) <= max(left, 0) or min(bottom, height) <= max(top, 0):
        problems.note("empty_box", label.place)
        return False
    if max(-left, -top, right - width, bottom - height) > ROUNDING_PIXELS:
        problems.note("box_outside", label.place, image=image.path)
    return True
