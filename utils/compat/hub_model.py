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

from utils.api.detector import Detector
from utils.api.inputs import Picture, is_batch
from utils.compat.hub_results import HubResults
from utils.core.images import fitted_size
from utils.core.logs import quiet
from utils.errors import InputError
from utils.inference.letterbox import padded_size


class HubModel:
    def __init__(
        self, path: str, device: object, verbose: bool, importing: Callable[[], AbstractContextManager]
    ) -> None:
        """Lookonce's modules can be imported only inside `importing()`."""
        self.conf, self.iou, self.max_det = 0.25, 0.45, 1000
        self.agnostic = self.multi_label = False
        self.amp = False  # on a GPU, the same as half()
        self.classes: Sequence[int] | None = None
        self._path = path
        self._importing = importing
        with quiet(not verbose):
            self._detector = Detector(path, {"device": "" if device is None else str(device)})
        self.names = dict(enumerate(self._detector.names))
        self.stride = self._detector._predictor.card.stride

    def __call__(self, images: Any, size: int | None = None, augment: bool = False) -> HubResults | Tensor:
        """`size` defaults to what the model was trained at."""
        if self.amp and self._detector.device.device_type == "gpu" and self._detector.backend == "torch":
            self.half()
        detector = self._detector
        if isinstance(images, Tensor):
            return self._raw(images)
        began, classes = time.perf_counter(), [int(each) for each in self.classes or ()]
        options = detector._options_for(
            {"imgsz": size, "conf_thres": self.conf, "iou_thres": self.iou, "max_det": self.max_det}
            | {"classes": classes, "agnostic_nms": self.agnostic, "augment": augment}
        )
        pictures, imgsz = [Picture(each) for each in (images if is_batch(images) else [images])], options.framing.imgsz
        read = time.perf_counter()
        results = detector._detect(pictures, replace(options, nms=replace(options.nms, multi_label=self.multi_label)))
        times = [1000 * seconds / max(len(results), 1) for seconds in (read - began, time.perf_counter() - read, 0)]
        sides = [options.canvas or padded_size(fitted_size(each.size, imgsz), self.stride) for each in pictures]
        width, height = np.max(sides or [(0, 0)], axis=0).tolist()
        return HubResults(results, self.names, tuple(times), (len(results), 3, height, width))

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
        now = {"device": self._detector._settings.device.text, "enable_fp16": self._detector._settings.enable_fp16}
        if now | changes != now:
            with self._importing():
                self._detector = Detector(self._path, now | changes)
        return self

    def _raw(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) in 0..1 -> (B, N, 5 + classes): centre, size, objectness and class shares."""
        backend = self._detector._predictor.backend
        size = tuple(images.shape[2:])[::-1]
        if images.ndim != 4 or size != (backend.card.size or padded_size((size[0], size[1]), self.stride)):
            wanted = f"{backend.card.size[::-1]}" if backend.card.size else f"multiples of {self.stride}"
            raise InputError(f"a tensor must be (B, 3, H, W) with H and W {wanted}, not {tuple(images.shape)}.")
        outputs = backend(np.stack([Picture(each).pixels() for each in images]))
        boxes, scores = (torch.as_tensor(outputs[name]).clone() for name in ("boxes_xyxy", "scores"))
        best = scores.amax(2, keepdim=True) + 1e-7
        corner, opposite = boxes.split(2, 2)
        return torch.cat([(corner + opposite) / 2, opposite - corner, best, scores / best], 2).to(images.device)
