"""A model, with the settings that detect.py and serve.py share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.core.logs import log
from utils.datasets.seen_images import labelled_contents
from utils.errors import InputError
from utils.inference.loading import load_predictor
from utils.inference.options import detection_nms, predict_options
from utils.inference.predictor import PredictOptions, Predictor
from utils.settings.schema import DetectorSettings
from utils.video.frames import Frame
from utils.video.pipeline.finders import WEAK_SHARE


@dataclass
class ModelFinder:
    predictor: Predictor
    options: PredictOptions
    whole_pixels: bool = False

    def __post_init__(self) -> None:
        self.names = self.predictor.card.names
        self.task = self.predictor.task
        self.path = self.predictor.path
        self.framing = self.options.framing
        self.thresholds = np.broadcast_to(self.options.nms.conf_thres, len(self.names))

    @cached_property
    def labelled_images(self) -> frozenset[int]:
        """Unpacked late, since only --save-dataset asks for them."""
        return labelled_contents(self.predictor.card.settings.get("seen_images", ""))

    @classmethod
    def load(cls, settings: DetectorSettings) -> ModelFinder:
        predictor = load_predictor(settings.weights, settings)
        if settings.data:
            predictor = _with_class_names(predictor, settings.data)
        options = predict_options(predictor, settings, detection_nms(settings, predictor.card))
        # YOLOv5 rounds to whole pixels, and its weights must give the same label files here.
        return cls(predictor, options, whole_pixels=predictor.card.centered)

    def find_all(self, frames: Sequence[Frame], with_weak: bool) -> list[Instances]:
        """Frames of one shape share a batch."""
        found: dict[int, Instances] = {}
        for batch in self.predictor.batches([frame.size for frame in frames], self.options, len(frames)):
            images, sizes = [frames[index].scaled for index in batch], [frames[index].size for index in batch]
            found.update(zip(batch, self._predict(images, sizes, with_weak), strict=True))
        return [found[index] for index in range(len(frames))]

    def find_in(self, scaled: Pixels, size: tuple[int, int], with_weak: bool = False) -> Instances:
        """`scaled` is an image of this `size`, scaled as the framing says."""
        return self._predict([scaled], [size], with_weak)[0]

    def _predict(self, images: Sequence[Pixels], sizes: Sequence[tuple[int, int]], with_weak: bool) -> list[Instances]:
        options = self.options
        if with_weak:
            options = replace(options, nms=replace(options.nms, conf_thres=options.nms.conf_thres * WEAK_SHARE))
        each = self.predictor.predict(images, sizes, options)
        return (
            [found.with_columns(boxes_xyxy=found.boxes_xyxy.round()) for found in each] if self.whole_pixels else each
        )

    def runtime(self) -> dict[str, Any]:
        return self.predictor.runtime()


def _with_class_names(predictor: Predictor, data: str) -> Predictor:
    """For --data. Only a model whose classes are just numbers takes names, such as a user's YOLOX checkpoint."""
    from utils.datasets.formats.data_yaml import read_class_names

    card = predictor.card
    if card.names != tuple(map(str, range(len(card.names)))):
        log(f"--data {data} is not read: the model has its own class names.")
        return predictor
    names = read_class_names(data)
    if len(names) != len(card.names):
        raise InputError(f"{data}: has {len(names)} classes, but the model has {len(card.names)}. Give its own data.")
    return replace(predictor, card=replace(card, names=tuple(names)))
