"""The model that `torch.hub.load` gives: a detector with the attributes and the call that YOLOv5's users know."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from utils.compat.hub_results import HubResults
from utils.core.logs import quiet
from utils.inference.api.inputs import input_images
from utils.inference.api.session import DetectionSession
from utils.inference.nms import DETECT_MAX_DET


class HubModel:
    """The caller may have a `utils` of their own, so Lookonce's modules can be imported only inside `importing()`.

    Loading a model imports its back end, and so runs inside it. Nothing else here may import a module of ours late.
    """

    def __init__(
        self, path: str, device: object, verbose: bool, importing: Callable[[], AbstractContextManager]
    ) -> None:
        self.conf, self.iou = 0.25, 0.45
        self.agnostic = self.multi_label = False
        self.amp = False  # FP16, for a checkpoint on a GPU
        self.classes: Sequence[int] | None = None
        self._path = path
        self._importing = importing
        self._runtime = {"device": "" if device is None else str(device)}
        with quiet(not verbose):
            self._session = DetectionSession(path, self._runtime)
        card = self._session.predictor.card
        self.names = dict(enumerate(card.names))
        self.stride = card.stride
        self.max_det = card.max_det(DETECT_MAX_DET)

    def __call__(self, images: Any, size: int | None = None, augment: bool = False) -> HubResults:
        """`size` defaults to what the model was trained at."""
        backend = self._session.predictor.backend
        if self.amp and backend.name == "torch" and backend.device.device_type == "gpu":
            self._load_in_fp16()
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
        options = replace(options, nms=replace(options.nms, multi_label=self.multi_label))
        inputs = input_images(images, options.framing.input_spec)
        return HubResults(self._session.detect(inputs, options), self.names)

    def _load_in_fp16(self) -> None:
        if not self._session.predictor.backend.device.enable_fp16:
            with self._importing():
                self._session = DetectionSession(self._path, {**self._runtime, "enable_fp16": True})
