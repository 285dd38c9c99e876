"""The model that `torch.hub.load` gives: a detector with the attributes and the call that YOLOv5's users know."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from utils.compat.hub_results import HubResults
from utils.core.logs import quiet
from utils.inference.api.prediction import predict_images
from utils.inference.loading import load_predictor
from utils.inference.nms import DETECT_MAX_DET
from utils.inference.options import detection_nms, predict_options
from utils.settings.resolve import changed_settings, resolve_settings
from utils.settings.schema import DetectSettings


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
