"""A trained detector as the assistant uses it: the user's, or that of the latest round of training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from models.encoder import FrozenEncoder
from models.transfer import shared_classes
from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels, read_image
from utils.core.instances import Instances
from utils.inference.backends.torch_backend import TorchBackend
from utils.inference.loading import load_predictor
from utils.inference.nms import Nms
from utils.inference.options import predict_options
from utils.inference.predictor import Predictor, Size
from utils.inference.second_look import SecondStage
from utils.labelling.learning.candidates import Detected, one_for_each_object
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings
from utils.training.loader.feature_cache import FeatureCache

EVERY_CELL = Nms(conf_thres=0.03, iou_thres=1, max_det=2000, multi_label=True)  # they vote on the boxes later
EVERY_BOX = Nms(conf_thres=0, iou_thres=1, max_det=1000)


class Detector:
    def __init__(self, weights: str, device: str, has_own_classes: bool) -> None:
        """With `has_own_classes`, they count only once `match_classes` has found them among the user's."""
        settings = resolve_settings(DetectSettings, {"device": device})
        loaded = load_predictor([weights], settings)
        self.path, self.card = loaded.path.absolute(), loaded.card
        self._predictor = Predictor(loaded.backend, loaded.card, loaded.path)
        self._earlier: list[Predictor] = []
        self._look = loaded.look if isinstance(loaded, SecondStage) and not loaded.card.task.has_shapes else None
        # NMS inside an export has its own limits.
        inner = self.card.nms or {}
        cells = replace(EVERY_CELL, **{key: inner[key] for key in ("conf_thres", "iou_thres") if key in inner})
        self._options = predict_options(self._predictor, settings, cells)
        count = len(self.card.names)
        self._class_ids = np.full(count, -1) if has_own_classes else np.arange(count)  # the user's; -1 for none

    @property
    def can_be_trained(self) -> bool:
        return isinstance(self._predictor.backend, TorchBackend)

    def match_classes(self, names: Sequence[str]) -> None:
        """A class that has been matched stays so when it is renamed."""
        for class_id, own_id in shared_classes(names, self.card.names).items():
            self._class_ids[own_id] = class_id

    def share_tokens(self, cache: FeatureCache | None) -> None:
        """If it has the same frozen encoder, that need not run again."""
        backend = self._predictor.backend
        if cache and isinstance(backend, TorchBackend) and backend.model.definition.encoder == cache.section:
            backend.cached_tokens = cache.of_input
            backend.model.encoder = FrozenEncoder()  # an empty one, which frees its memory

    def vote_with(self, earlier: Sequence["Detector"]) -> None:
        """Those of earlier rounds. They have the same size and class ids, and make other mistakes."""
        self._earlier = [detector._predictor for detector in earlier]

    def detect(self, path: Path, size: Size, scaled_size: Size) -> Detected:
        framing = self._options.framing
        image = read_image(path, size, framing.long_side(size), framing.input_spec)
        each = [self._cells(predictor, image, size) for predictor in (self._predictor, *self._earlier)]
        cells = Instances.concatenate(each).scaled(np.divide(scaled_size, size))
        boxes, confidence = (
            torch.tensor(column, dtype=torch.float32) for column in (cells.boxes_xyxy, cells.confidence)
        )
        voters = torch.repeat_interleave(torch.tensor([len(own) for own in each]))
        return one_for_each_object(boxes, confidence, torch.tensor(cells.classes), voters, len(each))

    def looked_at(self, path: Path, size: Size, box_xyxy: Floats) -> Floats:
        """Moved onto its object by the second look, if the detector has one."""
        if self._look is None:
            return box_xyxy
        framing = self._options.framing._replace(detail=SecondStage.detail)
        image = read_image(path, size, framing.long_side(size), framing.input_spec)
        # Where it puts the sides does not depend on the class.
        found = Instances(box_xyxy[None], np.array(self._look.card.classes[:1]), confidence=np.ones(1))
        (moved,) = self._look.refined(image, size, [found], [EVERY_BOX])
        return moved.boxes_xyxy[0] if len(moved) else box_xyxy

    def _cells(self, predictor: Predictor, image: Pixels, size: Size) -> Instances:
        (cells,) = predictor.predict([image], [size], self._options)
        cells = Instances(cells.boxes_xyxy, self._class_ids[cells.classes], confidence=cells.confidence)
        return cells[cells.classes >= 0]
