"""One image's detections, with its picture and the class names."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path

from numpy.typing import NDArray

from utils.api.inputs import Picture
from utils.errors import InputError
from utils.files import typed_path
from utils.images import IMAGE_SUFFIXES, Pixels, is_image, write_image
from utils.inference.detections import Detections
from utils.reporting.drawing import draw_detections


@dataclass(frozen=True, eq=False)
class Result(Detections):
    names: tuple[str, ...] = field(repr=False)  # of all the model's classes: a box's is names[cls]
    _picture: Picture = field(repr=False)

    def __getitem__(self, selection: NDArray | slice) -> Result:
        return replace(self, xyxy=self.xyxy[selection], conf=self.conf[selection], cls=self.cls[selection])

    def plot(self) -> Pixels:
        """An RGB copy of the image, with the boxes on it."""
        return draw_detections(self._picture.pixels(), self, self.names)

    def save(self, path: str | PathLike[str]) -> Path:
        file = typed_path(fspath(path))
        if not is_image(file):
            raise InputError(f"{file}: is not an image's name. End it with one of: {' '.join(IMAGE_SUFFIXES)}.")
        self._check_target(file)
        write_image(file, self.plot())
        return file

    def to_json(self) -> str:
        rows = zip(self.xyxy.tolist(), self.conf.tolist(), self.cls.tolist(), strict=True)
        return json.dumps([{"xyxy": box, "conf": conf, "cls": cls, "name": self.names[cls]} for box, conf, cls in rows])

    def _check_target(self, file: Path) -> None:
        if self._picture.path and file.resolve() == self._picture.path.resolve():
            raise InputError(f"{file}: is the source image, which must not be overwritten. Choose another name.")
