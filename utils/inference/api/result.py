"""One image's detections, as users get them. The public names are released: docs/interface.md lists them."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from utils.core.extras import require
from utils.core.files import typed_path
from utils.core.geometry.boxes import Floats
from utils.core.image_formats import WRITTEN_SUFFIXES
from utils.core.images import Pixels, write_image
from utils.core.instances import Selection
from utils.errors import InputError
from utils.inference.api.prediction import ImagePrediction
from utils.tasks.masks import patches_of

MAX_MASK_BYTES = 4e9  # of `masks`, which has a byte for each pixel of the image and each object
COMPACT_FROM_BYTES = 2.5e8  # from here on, supervision gets its compact masks


class Result:
    """Most confident first."""

    def __init__(self, prediction: ImagePrediction, names: tuple[str, ...]) -> None:
        self._prediction = prediction
        self._instances = found = prediction.instances
        self.names = names  # of all the model's classes: a box's is names[cls]
        self.xyxy = found.boxes_xyxy  # (n, 4) pixels
        self.conf = found.confidence
        self.cls = found.classes
        self.keypoints = found.columns.get("keypoints")  # (n, points, 3): x, y and confidence; None for another task
        self.track_id = found.columns.get("track_id")  # None unless it comes from `stream(track=True)`
        self.frame = prediction.frame  # its number in its video, from 1; None for a still image
        self.seconds = prediction.seconds  # from the start of its video

    # Each of these three is None unless the model predicts it.

    @cached_property
    def masks(self) -> NDArray[np.bool_] | None:
        """(n, H, W), as large as the image."""
        if "mask" not in self._instances:
            return None
        width, height = self._prediction.image.size
        if self._mask_bytes > MAX_MASK_BYTES:
            raise InputError(
                f"masks: {len(self):,} of {width}x{height} take {self._mask_bytes / 1e9:.1f} GB, and the limit is "
                f"{MAX_MASK_BYTES / 1e9:g}. Take some at a time, as in result[:10].masks, or use result.polygons."
            )
        masks = np.zeros((len(self), height, width), np.bool_)
        for canvas, patch in zip(masks, patches_of(self._instances), strict=True):
            patch.paste(canvas)
        return masks

    @property
    def polygons(self) -> list[Floats] | None:
        """One (points, 2) outline of each mask. Its parts and holes are linked by cuts of no width."""
        return self._shapes.get("polygon")

    @property
    def obb(self) -> Floats | None:
        """(n, 5): the centre, the longer and the shorter side, and the longer one's clockwise angle in radians."""
        return np.reshape(self._shapes["obb"], (-1, 5)) if "obb" in self._shapes else None

    @cached_property
    def _shapes(self) -> dict[str, list[Floats]]:
        return self._prediction.task.shape_values(self._instances)

    @property
    def _mask_bytes(self) -> int:
        width, height = self._prediction.image.size
        return len(self) * width * height if "mask" in self._instances else 0

    def __len__(self) -> int:
        return len(self._instances)

    def __getitem__(self, selection: int | np.integer | Selection) -> Result:
        """Select by a mask, a slice or indices. One index gives one box, in arrays of length 1."""
        rows = np.arange(len(self))[selection].reshape(-1)
        return Result(self._prediction._replace(instances=self._instances[rows]), self.names)

    def __iter__(self) -> Iterator[Result]:
        return (self[index] for index in range(len(self)))

    def __eq__(self, other: object) -> bool:
        """Whether the boxes, the shapes and the class names are the same. The images are not compared."""
        if not isinstance(other, Result):
            return NotImplemented
        return self.names == other.names and self._objects() == other._objects()

    def __repr__(self) -> str:
        return f"Result(xyxy={self.xyxy!r}, conf={self.conf!r}, cls={self.cls!r})"

    def plot(self) -> Pixels:
        """An RGB copy of the image, with the boxes on it."""
        return self._prediction.draw(self.names)

    def save(self, path: str | PathLike[str]) -> Path:
        file = typed_path(fspath(path))
        if file.suffix.lower() not in WRITTEN_SUFFIXES:
            raise InputError(f"{file}: names no format that is written. End it with: {' '.join(WRITTEN_SUFFIXES)}.")
        self._prediction.image.refuse_overwriting(file)
        write_image(file, self.plot())
        return file

    def to_json(self) -> str:
        return json.dumps(self._objects())

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, with the masks, oriented boxes and ids that it has."""
        require("to_supervision()", "supervision")
        import supervision

        data: dict[str, Any] = {"class_name": np.array([self.names[class_id] for class_id in self.cls], str)}
        if "corners" in self._instances:
            data["xyxyxyxy"] = self._instances.corners.copy()
        if self.keypoints is not None:
            data["keypoints"] = self.keypoints.copy()
        ids = None if self.track_id is None else self.track_id.copy()
        is_compact = self._mask_bytes > COMPACT_FROM_BYTES and hasattr(supervision, "CompactMask")
        masks = self._compact_masks(supervision.CompactMask) if is_compact else self.masks
        return supervision.Detections(self.xyxy.copy(), masks, self.conf.copy(), self.cls.copy(), ids, data)

    def _compact_masks(self, compact_mask: Any) -> Any:
        """Each is encoded inside its own box, so none is ever as large as the image."""
        image_shape = self._prediction.image.size[::-1]
        masks = []
        for left, top, pixels in patches_of(self._instances):
            crop = pixels if pixels.size else np.zeros((1, 1), np.bool_)
            mask = compact_mask.from_dense(crop[None], np.array([[0, 0, *crop.shape[::-1]]]), crop.shape)
            masks.append(mask.with_offset(left, top, image_shape))
        return compact_mask.merge(masks)

    def __getattr__(self, name: str) -> NoReturn:
        """supervision's from_ultralytics looks for `boxes`, and would give no detections in silence."""
        if name == "boxes":
            advice = "A Lookonce result has no `boxes`. Use xyxy, conf and cls, or to_supervision()."
            warnings.warn(advice, stacklevel=2)
            raise AttributeError(advice)
        raise AttributeError(f"'Result' object has no attribute '{name}'")

    def _objects(self) -> list[dict[str, Any]]:
        rows = zip(self.xyxy.tolist(), self.conf.tolist(), self.cls.tolist(), strict=True)
        objects = [{"xyxy": box, "conf": conf, "cls": cls, "name": self.names[cls]} for box, conf, cls in rows]
        further: dict[str, Any] = self._shapes if self.track_id is None else {**self._shapes, "track_id": self.track_id}
        for key, values in further.items():
            for found, value in zip(objects, values, strict=True):
                found[key] = value.tolist()
        return objects
