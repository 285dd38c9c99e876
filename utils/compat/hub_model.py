"""The model that `torch.hub.load` gives: a detector with the attributes and the call that YOLOv5's users know."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from utils.compat.hub_results import HubResults
from utils.core.images import fitted_size
from utils.core.logs import quiet
from utils.errors import InputError
from utils.inference.api.inputs import InputImage, input_images
from utils.inference.api.session import DetectionSession
from utils.inference.letterbox import padded_size
from utils.inference.nms import DETECT_MAX_DET
from utils.inference.predictor import PredictOptions


class HubModel:
    """The caller may have a `utils` of their own, so Lookonce's modules can be imported only inside `importing()`.

    Loading a model imports its back end, and so runs inside it. Nothing else here may import a module of ours late.
    """

    def __init__(
        self, path: str, device: object, verbose: bool, importing: Callable[[], AbstractContextManager]
    ) -> None:
        self.conf, self.iou = 0.25, 0.45
        self.agnostic = self.multi_label = False
        self.amp = False  # on a GPU, the same as half()
        self.classes: Sequence[int] | None = None
        self._path = path
        self._importing = importing
        self._runtime = {"device": "" if device is None else str(device), "enable_fp16": False}
        with quiet(not verbose):
            self._session = DetectionSession(path, self._runtime)
        card = self._session.predictor.card
        self.names = dict(enumerate(card.names))
        self.stride = card.stride
        self.max_det = card.max_det(DETECT_MAX_DET)

    def __call__(self, images: Any, size: int | None = None, augment: bool = False) -> HubResults | Tensor:
        """`size` defaults to what the model was trained at."""
        backend = self._session.predictor.backend
        if self.amp and backend.name == "torch" and backend.device.device_type == "gpu":
            self.half()
        if isinstance(images, Tensor):
            return self._raw_predictions(images)

        began = time.perf_counter()
        options = self._options(size, augment)
        inputs = input_images(images, options.framing.input_spec)
        prepared = time.perf_counter()
        predictions = self._session.detect(inputs, options)
        # YOLOv5's three stages. Here the second includes the third, which is NMS.
        stage_seconds = prepared - began, time.perf_counter() - prepared, 0
        ms_per_image = tuple(1000 * seconds / max(len(inputs), 1) for seconds in stage_seconds)
        return HubResults(predictions, self.names, ms_per_image, self._batch_shape(inputs, options))

    def eval(self) -> HubModel:
        return self

    def to(self, device: object) -> HubModel:
        return self._reopen(device=str(device))

    def cpu(self) -> HubModel:
        return self.to("cpu")

    def cuda(self, index: int = 0) -> HubModel:
        return self.to(index)

    def half(self) -> HubModel:
        return self._reopen(enable_fp16=True)

    def float(self) -> HubModel:
        return self._reopen(enable_fp16=False)

    def _reopen(self, **changes: Any) -> HubModel:
        runtime = self._runtime | changes
        if runtime != self._runtime:
            with self._importing():
                self._session = DetectionSession(self._path, runtime)
            self._runtime = runtime
        return self

    def _options(self, size: int | None, augment: bool) -> PredictOptions:
        settings = {
            "imgsz": size,
            "conf_thres": self.conf,
            "iou_thres": self.iou,
            "max_det": self.max_det,
            "classes": [int(class_id) for class_id in self.classes or ()],
            "agnostic_nms": self.agnostic,
            "augment": augment,
        }
        options = self._session.options(settings)
        return replace(options, nms=replace(options.nms, multi_label=self.multi_label))

    def _batch_shape(self, images: Sequence[InputImage], options: PredictOptions) -> tuple[int, ...]:
        """(B, 3, H, W), as if all the images had been padded into one batch."""
        scaled_sizes = [fitted_size(image.size, options.framing.imgsz) for image in images]
        padded_sizes = [options.canvas or padded_size(size, self.stride) for size in scaled_sizes]
        width, height = np.max(padded_sizes or [(0, 0)], axis=0).tolist()
        return len(images), 3, height, width

    def _raw_predictions(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) in 0..1 -> (B, N, 5 + classes): centre, size, objectness, and scores divided by objectness."""
        self._check_shape(tuple(images.shape))
        batch = np.stack([InputImage(image).pixels() for image in images])
        outputs = self._session.predictor.backend(batch)
        boxes, scores = (torch.as_tensor(outputs[name]).clone() for name in ("boxes_xyxy", "scores"))
        objectness = scores.amax(2, keepdim=True) + 1e-7
        top_left, bottom_right = boxes.split(2, 2)
        fields = [(top_left + bottom_right) / 2, bottom_right - top_left, objectness, scores / objectness]
        return torch.cat(fields, 2).to(images.device)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        card = self._session.predictor.card
        if card.size:
            fits, wanted = shape[2:] == card.size[::-1], str(card.size[::-1])
        else:
            fits, wanted = all(side % self.stride == 0 for side in shape[2:]), f"multiples of {self.stride}"
        if len(shape) != 4 or not fits:
            raise InputError(f"a tensor must be (B, 3, H, W) with H and W {wanted}, not {shape}.")
