"""The masks, oriented boxes and keypoints that readers come across: which are kept, and their checks."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from utils.core.files import Place
from utils.core.geometry.affine import IDENTITY, hulls
from utils.core.geometry.boxes import Floats
from utils.core.geometry.keypoints import NOT_LABELLED, KeypointLayout
from utils.core.geometry.masks import Polygons, packed
from utils.core.geometry.oriented import corners_of, smallest_rectangle
from utils.core.geometry.outlines import crossing_point
from utils.core.instances import Instances
from utils.datasets.labels.checks import IS_TURNED, MAX_OVERHANG
from utils.datasets.labels.columns import WRITTEN_HASH, Label
from utils.datasets.labels.geometry import Box, Point, turned_corners
from utils.datasets.labels.keypoint_layout import LayoutBuilder
from utils.datasets.labels.problems import ProblemLog
from utils.datasets.labels.shape_repairs import with_fitting_shapes

MAX_OUTLINE_POINTS = 20_000


class ShapeCollector:
    """A reader puts a shape into its label's `extra`, as `mask`, `corners`, `keypoints` or `named_points`.

    The last has x, y and visibility by name, for points whose order is known only once all files are read.
    Beside `keypoints`, it may put their `point_names`, if the layout has another order.
    It asks `meets` first, so that reading boxes costs no more where the data has shapes too.
    """

    def __init__(self, kept: Collection[str], problems: ProblemLog, literal: bool = False) -> None:
        """With one kind `kept`, every object should have it. With several, each keeps whatever it has."""
        self.kept = kept
        self.task = next(iter(kept)) if len(kept) == 1 else None
        self.found: set[str] = set()
        self.layout = LayoutBuilder(problems, literal)
        self._literal = literal
        self._problems = problems

    def meets(self, kind: str) -> bool:
        """Note that the data has this kind of shape. Returns whether the reader is to parse it."""
        self.found.add(kind)
        return kind in self.kept or (kind == "masks" and self.task == "oriented")

    def turned(self, box: Box, degrees: float, pivot: Point | None = None) -> dict[str, Any]:
        """The `extra` of a box that is turned clockwise about `pivot`, or else about its centre."""
        is_wanted = degrees % 90 and self.meets("oriented")
        extra = {IS_TURNED: True} if degrees % 90 else {}
        if is_wanted or self.task == "oriented":
            return {**extra, "corners": np.array(turned_corners(box, degrees, pivot))}
        return extra

    def four_corners(self, corners: Sequence[Point]) -> dict[str, Any]:
        """The `extra` of an oriented box that is written as its corners. It may serve as a mask too."""
        self.meets("oriented")
        if self.task == "oriented" or ("masks" in self.kept and self.meets("masks")):
            return {IS_TURNED: True, "mask": Polygons((np.array(corners),))}
        return {IS_TURNED: True}

    def outlined(self, *parts: Sequence[Point]) -> dict[str, Any]:
        """The `extra` of an object that is drawn as polygons."""
        return {"mask": Polygons(tuple(np.array(part, np.float64) for part in parts))} if self.meets("masks") else {}

    def fitted(self, labels: Sequence[Label], size: Sequence[float]) -> Sequence[Label]:
        """For a format that gives both a box and a shape, which must agree."""
        return with_fitting_shapes(labels, size, self._problems) if self.kept and not self._literal else labels

    def completed(self, label: Label, size: tuple[int, int]) -> Label:
        """Checked, and in the form that the task needs. `size` is its image's."""
        extra = dict(label.extra or {})
        by_name = extra.get("named_points")
        if names := extra.pop("point_names", None):
            by_name = dict(zip(names, extra.pop("keypoints").tolist(), strict=True))
        if by_name:
            names = self.layout.meet_names(list(by_name), label.place)
            extra["named_points"] = dict(zip(names, by_name.values(), strict=True))
        extra[WRITTEN_HASH] = _written_hash(label.box_xyxy, extra)
        if "mask" in extra:
            self._check_mask(extra, label.place, size)
        if "keypoints" in extra:
            extra["keypoints"] = self._checked_points(np.array(extra["keypoints"]), label.place, size)
        if by_name:
            points = self._checked_points(np.array(list(by_name.values()), np.float64), label.place, size)
            extra["named_points"] = dict(zip(names, points.tolist(), strict=True))
        if self.task == "oriented":
            return self._as_oriented(label, extra)

        has_shape = not extra.keys().isdisjoint(("mask", "keypoints", "named_points"))
        if self.task and not (has_shape or label.crowd):
            shape = "mask" if self.task == "masks" else "keypoints"
            detail = f"has no {shape}, so only its box is trained on, and it is not scored. Add its {shape}."
            self._problems.note("missing_shape", label.place, detail)
        if label.area is None and "mask" in extra:
            label = label._replace(area=extra["mask"].area() * abs(np.linalg.det(extra["mask_matrix"][:, :2])))
        return label._replace(extra=extra)

    def _check_mask(self, extra: dict[str, Any], place: Place, size: tuple[int, int]) -> None:
        """A mask with no area is removed."""
        mask = extra["mask"]
        extra.setdefault("mask_matrix", IDENTITY)
        if isinstance(mask, Polygons):
            parts = tuple(part for part in mask.parts if len(part) >= 3)
            for part in parts:
                self._check_outline(part, place)
            extra["mask"] = replace(mask, parts=parts, image_size=size)
            has_area = any(np.ptp(part, axis=0).all() for part in parts)
        else:
            has_area = mask.area() > 0
        if not has_area:
            self._problems.note("empty_shape", place, "its mask has no area, and is left out. Draw it again.")
            del extra["mask"], extra["mask_matrix"]

    def _check_outline(self, outline: Floats, place: Place) -> None:
        if len(outline) > MAX_OUTLINE_POINTS:
            detail = f"its outline has over {MAX_OUTLINE_POINTS:,} points, which is the limit. Simplify it."
            self._problems.note("bad_label", place, detail)
        elif (point := crossing_point(outline)) is not None:
            detail = (
                f"its outline crosses itself near ({point[0]:.0f}, {point[1]:.0f}), and is taken as drawn. "
                "Put its points in order around the object."
            )
            self._problems.note("crossed_outline", place, detail)

    def _checked_points(self, points: Floats, place: Place, size: tuple[int, int]) -> Floats:
        is_labelled = points[:, 2] > NOT_LABELLED
        is_far_outside = is_labelled & (np.abs(points[:, :2] / size - 0.5) > 0.5 + MAX_OVERHANG).any(axis=1)
        if is_far_outside.any():
            x, y, _ = points[is_far_outside][0]
            detail = f"its point ({x:g}, {y:g}) lies far outside the image, and is taken as unlabelled. Correct it."
            self._problems.note("point_outside", place, detail)
        return np.where((is_labelled & ~is_far_outside)[:, None], points, 0.0)

    def _as_oriented(self, label: Label, extra: dict[str, Any]) -> Label:
        """An outline becomes the smallest oriented box around it. The upright box is the hull of that."""
        mask, matrix = extra.pop("mask", None), extra.pop("mask_matrix", None)
        if "corners" not in extra and mask:
            extra["corners"] = smallest_rectangle(np.concatenate(mask.outlines(matrix, label.box_xyxy)))
            extra[IS_TURNED] = True
        elif "corners" not in extra:
            left, top, right, bottom = label.box_xyxy
            upright = np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0])
            extra["corners"] = corners_of(upright)
            self._problems.note("missing_shape", label.place, "has no angle, so it is taken as upright.")
        if label.box_xyxy[2] < label.box_xyxy[0] or label.box_xyxy[3] < label.box_xyxy[1]:
            return label._replace(extra=extra)  # a negative size is an error, which its hull would hide
        return label._replace(box_xyxy=hulls(extra["corners"]).tolist(), extra=extra)

    def finish(self, tables: Mapping[str, Instances]) -> tuple[dict[str, Instances], KeypointLayout | None]:
        """Every split's table with the same columns of shapes, and what the keypoints mean."""
        layout = self.layout.finish() if "keypoints" in self.kept else None
        tables = {split: self._with_all_columns(table, layout) for split, table in tables.items()}
        if layout and tables:
            layout = self.layout.with_safe_flip(layout, Instances.concatenate(list(tables.values())))
        return tables, layout

    def _with_all_columns(self, table: Instances, layout: KeypointLayout | None) -> Instances:
        columns, count = dict(table.columns), len(table)
        if "masks" in self.kept and "masks" in self.found:
            columns.setdefault("mask", np.zeros(count, object))
            columns.setdefault("mask_matrix", np.zeros((count, 2, 3)))
        if self.task == "oriented":
            columns.setdefault("corners", np.zeros((count, 4, 2)))
        columns.pop(IS_TURNED, None)
        named_points = columns.pop("named_points", ())
        if layout:
            in_order = columns.get("keypoints", np.zeros((count, 0, 3)))
            keypoints = columns["keypoints"] = np.pad(in_order, ((0, 0), (0, layout.count - in_order.shape[1]), (0, 0)))
            for row, named in enumerate(named_points):
                if named:
                    keypoints[row] = [named.get(name, (0, 0, NOT_LABELLED)) for name in layout.names]
        return Instances(**columns)


def _written_hash(box: Box, extra: Mapping[str, Any]) -> int:
    """Of its box and its shapes as the file has them. What is worked out from them may differ with OpenCV's version."""
    named = extra.get("named_points", {})
    digest = hashlib.sha256(ascii(list(named)).encode())
    shapes = packed(extra.get("mask")), extra.get("corners", ()), extra.get("keypoints", ()), list(named.values())
    for values in (box, *shapes):
        digest.update(np.asarray(values, np.float64).tobytes())
    return int.from_bytes(digest.digest()[:7], "big")
