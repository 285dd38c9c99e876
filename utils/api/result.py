"""One image's detections, with its picture and the class names."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path

from utils.api.inputs import Picture
from utils.errors import InputError
from utils.files import typed_path
from utils.image_formats import WRITTEN_SUFFIXES
from utils.images import Pixels, write_image
from utils.inference.detections import Detections
from utils.reporting.drawing import draw_detections


@dataclass(frozen=True, eq=False)
class Result(Detections):
    names: tuple[str, ...] = field(repr=False)  # of all the model's classes: a box's is names[cls]
    _picture: Picture = field(repr=False)

    def __eq__(self, other: object) -> bool:
        """Whether the boxes and the class names are the same. The pictures are not compared."""
        if isinstance(other, Result) and self.names != other.names:
            return False
        return super().__eq__(other)

    def plot(self) -> Pixels:
        """An RGB copy of the image, with the boxes on it."""
        return draw_detections(self._picture.pixels(), self, self.names)

    def save(self, path: str | PathLike[str]) -> Path:
        file = typed_path(fspath(path))
        if file.suffix.lower() not in WRITTEN_SUFFIXES:
            raise InputError(f"{file}: names no format that is written. End it with: {' '.join(WRITTEN_SUFFIXES)}.")
        self._check_target(file)
        write_image(file, self.plot())
        return file

    def to_json(self) -> str:
        rows = zip(self.xyxy.tolist(), self.conf.tolist(), self.cls.tolist(), strict=True)
        return json.dumps([{"xyxy": box, "conf": conf, "cls": cls, "name": self.names[cls]} for box, conf, cls in rows])

    def _check_target(self, file: Path) -> None:
        if self._picture.path and file.resolve() == self._picture.path.resolve():
            raise InputError(f"{file}: is the source image, which must not be overwritten. Choose another name.")
