"""What a hub model's call gives, with the members that YOLOv5's users know."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from utils.api.result import Result
from utils.core.extras import require
from utils.core.images import Pixels, write_image
from utils.settings.schema import FolderSettings
from utils.storage.run_folders import create_run_folder
from utils.streams.writers import crop_box, folder_name, free_name, unique_stems
from utils.tasks.boxes import BOXES
from utils.tasks.drawing import draw_detections

CORNERS, CENTERS = ("xmin", "ymin", "xmax", "ymax"), ("xcenter", "ycenter", "width", "height")
COLUMNS = {"xyxy": CORNERS, "xyxyn": CORNERS, "xywh": CENTERS, "xywhn": CENTERS}
SAVE_DIR = "runs/detect/exp"


class HubResults:
    """Each list of boxes has one (n, 6) tensor per image: the box, the confidence and the class."""

    def __init__(
        self, results: Sequence[Result], names: Mapping[int, str], times: tuple[float, ...], shape: tuple[int, ...]
    ) -> None:
        self._results = results
        self.names, self.n, self.t, self.s = names, len(results), times, shape
        paths = [each._picture.path or Path(f"image{index}") for index, each in enumerate(results)]
        self.files = [f"{stem}.jpg" for stem in unique_stems([path.stem for path in paths])]
        self.xyxy = self.pred = [torch.tensor(np.c_[each.xyxy, each.conf, each.cls]).float() for each in results]
        self.xywh = [
            torch.cat([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2], rows[:, 4:]], 1)
            for rows in self.xyxy
        ]
        units = [torch.tensor([*each._picture.size * 2, 1, 1]) for each in results]
        self.xyxyn = [rows / unit for rows, unit in zip(self.xyxy, units, strict=True)]
        self.xywhn = [rows / unit for rows, unit in zip(self.xywh, units, strict=True)]

    @cached_property
    def ims(self) -> list[Pixels]:
        return [each._picture.pixels() for each in self._results]

    @property
    def imgs(self) -> list[Pixels]:
        return self.ims

    def pandas(self) -> HubResults:
        require("results.pandas()", "pandas")
        from pandas import DataFrame

        tables = copy(self)
        for key, columns in COLUMNS.items():
            frames = [
                DataFrame(rows.double().numpy(), columns=[*columns, "confidence", "class"])
                for rows in getattr(self, key)
            ]
            frames = [frame.astype({"class": int}) for frame in frames]
            setattr(tables, key, [frame.assign(name=frame["class"].map(self.names)) for frame in frames])
        return tables

    def tolist(self) -> list[HubResults]:
        parts = [HubResults([each], self.names, self.t, self.s) for each in self._results]
        for part, file in zip(parts, self.files, strict=True):
            part.files = [file]
        return parts

    def render(self, labels: bool = True) -> list[Pixels]:
        self.ims[:] = self._drawn(labels)
        return self.ims

    def show(self, labels: bool = True) -> None:
        for image, file in zip(self._drawn(labels), self.files, strict=True):
            Image.fromarray(image).show(file)

    def save(self, labels: bool = True, save_dir: str | Path = SAVE_DIR, exist_ok: bool = False) -> None:
        folder = _new_folder(save_dir, exist_ok)
        for result, image, file in zip(self._results, self._drawn(labels), self.files, strict=True):
            result._check_target(folder / file)
            write_image(folder / file, image)

    def crop(self, save: bool = True, save_dir: str | Path = SAVE_DIR, exist_ok: bool = False) -> list[dict[str, Any]]:
        folder = _new_folder(save_dir, exist_ok) if save else None
        crops = []
        for result, rows, file in zip(self._results, self.pred, self.files, strict=True):
            image = result._picture.pixels()
            for row in rows:
                name, crop = self.names[int(row[5])], crop_box(image, row[:4].numpy())
                label = f"{name} {row[4]:.2f}"
                crops.append(
                    {"box": row[:4], "conf": row[4], "cls": row[5], "label": label, "im": crop[..., ::-1].copy()}
                )
                if folder:
                    write_image(free_name(folder / "crops" / folder_name(name) / file), crop)
        return crops

    def print(self) -> None:
        print(self)

    def __len__(self) -> int:
        return self.n

    def __repr__(self) -> str:
        lines = []
        for number, result in enumerate(self._results, 1):
            counts = sorted(Counter(result.cls.tolist()).items())
            found = ", ".join(f"{count} {self.names[each]}{'s' * (count > 1)}" for each, count in counts)
            width, height = result._picture.size
            lines.append(f"image {number}/{self.n}: {height}x{width} {found or '(no detections)'}")
        return "\n".join([*lines, f"Speed: {sum(self.t):.1f}ms per image at shape {self.s}"])

    def _drawn(self, labels: bool) -> list[Pixels]:
        return [
            draw_detections(BOXES, each._picture.pixels(), each._found, self.names if labels else None)
            for each in self._results
        ]


def _new_folder(save_dir: str | Path, exist_ok: bool) -> Path:
    return create_run_folder(FolderSettings(str(Path(save_dir).parent), Path(save_dir).name, exist_ok))
