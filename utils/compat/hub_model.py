"""The model that `torch.hub.load` gives: a detector and its results, with the members that YOLOv5's users know."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from utils.core.extras import require
from utils.core.geometry.boxes import Floats, xyxy_to_yolo
from utils.core.images import Pixels, write_image
from utils.core.instances import Instances
from utils.core.logs import quiet
from utils.datasets.labels.disk import unique_stems
from utils.inference.api.prediction import ImagePrediction, predict_images
from utils.inference.loading import load_predictor
from utils.inference.nms import DETECT_MAX_DET
from utils.inference.options import detection_nms, predict_options
from utils.settings.resolve import changed_settings, resolve_settings
from utils.settings.schema import DetectSettings, FolderSettings
from utils.storage.run_folders import create_run_folder
from utils.video.writers import crop_box, folder_name, free_name

CORNERS, CENTERS = ("xmin", "ymin", "xmax", "ymax"), ("xcenter", "ycenter", "width", "height")
COLUMNS = {"xyxy": CORNERS, "xyxyn": CORNERS, "xywh": CENTERS, "xywhn": CENTERS}
SAVE_DIR = "runs/detect/exp"


class HubModel:
    """The caller may have a `utils` of their own, so once this is built, it may import no module of ours."""

    def __init__(self, path: str, device: object, verbose: bool) -> None:
        self._settings = resolve_settings(DetectSettings, {"weights": path, "device": "" if device is None else device})
        with quiet(not verbose):
            self._predictor = load_predictor(self._settings.weights, self._settings)
        card = self._predictor.card
        self.names = dict(enumerate(card.names))
        self.stride = card.stride
        self.conf, self.iou = 0.25, 0.45
        self.agnostic = self.multi_label = False
        self.classes: Sequence[int] | None = None
        self.max_det = card.max_det(DETECT_MAX_DET)

    def __call__(self, images: Any, size: int | None = None, augment: bool = False) -> HubResults:
        """`size` defaults to what the model was trained at."""
        changes = {
            "imgsz": size,
            "conf_thres": self.conf,
            "iou_thres": self.iou,
            "max_det": self.max_det,
            "classes": [int(class_id) for class_id in self.classes or ()],
            "agnostic_nms": self.agnostic,
            "augment": augment,
        }
        settings = changed_settings(self._settings, changes, allowed=changes)
        nms = replace(detection_nms(settings, self._predictor.card), multi_label=self.multi_label)
        options = predict_options(self._predictor, settings, nms)
        return HubResults(predict_images(self._predictor, images, options), self.names)


class HubResults:
    """Each list of boxes has one (n, 6) tensor per image: the box, the confidence and the class."""

    def __init__(self, predictions: Sequence[ImagePrediction], names: Mapping[int, str]) -> None:
        self._predictions = predictions
        self.names = names
        images = [prediction.image for prediction in predictions]
        stems = [image.path.stem if image.path else f"image{index}" for index, image in enumerate(images)]
        self.files = [f"{stem}.jpg" for stem in unique_stems(stems)]
        by_image = [prediction.instances for prediction in predictions]
        self.xyxy = self.pred = [_rows(found.boxes_xyxy, found) for found in by_image]
        self.xywh = [_rows(xyxy_to_yolo(found.boxes_xyxy, 1, 1), found) for found in by_image]
        divisors = [torch.tensor([*image.size, *image.size, 1, 1]) for image in images]
        self.xyxyn = [rows / divisor for rows, divisor in zip(self.xyxy, divisors, strict=True)]
        self.xywhn = [rows / divisor for rows, divisor in zip(self.xywh, divisors, strict=True)]

    @cached_property
    def ims(self) -> list[Pixels]:
        return [prediction.image.pixels() for prediction in self._predictions]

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
        parts = [HubResults([prediction], self.names) for prediction in self._predictions]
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
        for prediction, image, file in zip(self._predictions, self._drawn(labels), self.files, strict=True):
            prediction.image.refuse_overwriting(folder / file)
            write_image(folder / file, image)

    def crop(self, save: bool = True, save_dir: str | Path = SAVE_DIR, exist_ok: bool = False) -> list[dict[str, Any]]:
        folder = _new_folder(save_dir, exist_ok) if save else None
        crops = []
        for prediction, rows, file in zip(self._predictions, self.pred, self.files, strict=True):
            image = prediction.image.pixels()
            for row in rows:
                name, crop = self.names[int(row[5])], crop_box(image, row[:4].numpy())
                label = f"{name} {row[4]:.2f}"
                crop_bgr = crop[..., ::-1].copy()
                crops.append({"box": row[:4], "conf": row[4], "cls": row[5], "label": label, "im": crop_bgr})
                if folder:
                    write_image(free_name(folder / "crops" / folder_name(name) / file), crop)
        return crops

    def print(self) -> None:
        print(self)

    def __len__(self) -> int:
        return len(self._predictions)

    def __repr__(self) -> str:
        lines = []
        for number, prediction in enumerate(self._predictions, 1):
            width, height = prediction.image.size
            lines.append(f"image {number}/{len(self)}: {height}x{width} {self._class_counts(prediction.instances)}")
        return "\n".join(lines)

    def _class_counts(self, instances: Instances) -> str:
        """Such as '2 cats, 1 dog'."""
        phrases = []
        for class_id, count in sorted(Counter(instances.classes.tolist()).items()):
            plural = "s" if count > 1 else ""
            phrases.append(f"{count} {self.names[class_id]}{plural}")
        return ", ".join(phrases) or "(no detections)"

    def _drawn(self, labels: bool) -> list[Pixels]:
        return [prediction.draw(self.names if labels else None) for prediction in self._predictions]


def _rows(boxes: Floats, instances: Instances) -> Tensor:
    """(n, 6): the box, the confidence and the class."""
    return torch.tensor(np.column_stack([boxes, instances.confidence, instances.classes])).float()


def _new_folder(save_dir: str | Path, exist_ok: bool) -> Path:
    return create_run_folder(FolderSettings(str(Path(save_dir).parent), Path(save_dir).name, exist_ok))
