"""The detector that `lookonce.load` gives."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

from utils.api.inputs import Picture, is_batch
from utils.api.result import Result
from utils.config import READ_ONLY, changed_settings, resolve_settings, setting_names
from utils.devices.description import DeviceInfo
from utils.errors import InputError
from utils.images import fitted_size
from utils.inference.class_settings import ambiguity_notes
from utils.inference.gl_texture import read_texture
from utils.inference.nms import Nms
from utils.inference.open_model import OpenModel, detection_nms, open_model, with_settings
from utils.inference.predict import same_size_batches
from utils.logs import log
from utils.settings import DetectSettings, RuntimeSettings
from utils.yaml_files import Node
from utils.yolov5_flags import with_class_ids

PER_CALL = (
    "imgsz",
    "square",
    "conf_thres",
    "iou_thres",
    "max_det",
    "classes",
    "agnostic_nms",
    "augment",
    "tile",
    "tile_overlap",
)
BATCH_SIZE = 16


class Detector:
    """Several threads may call one at once."""

    def __init__(self, path: str | PathLike[str], settings: Mapping[str, Any]) -> None:
        # resolve_settings refuses the read-only ones, and says why.
        to_check = {key: value for key, value in settings.items() if key not in READ_ONLY}
        Node.of(to_check, "lookonce.load").mapping([*PER_CALL, *setting_names(RuntimeSettings), "hyp"])
        if not fspath(path):
            raise InputError("lookonce.load: the path is empty. Give a checkpoint, an export or a published name.")
        self._settings = resolve_settings(DetectSettings, {**settings, "weights": fspath(path)})
        self._model = open_model(self._settings, takes_textures=True)
        self._nms = detection_nms(self._settings, self._model.backend.card)
        self._notes_given = set(ambiguity_notes(self._settings.conf_thres, self._settings.classes, self.names))

    @property
    def names(self) -> tuple[str, ...]:
        return self._model.backend.card.names

    @property
    def imgsz(self) -> int:
        return self._model.framing.imgsz

    @property
    def backend(self) -> str:
        return self._model.backend.name

    @property
    def device(self) -> DeviceInfo:
        return self._model.backend.device

    def __call__(self, source: Any, **settings: Any) -> Any:
        """A Result for one image, and a list of them for a list or a 4-D batch. `settings` hold for this call."""
        model, nms = self._for_call(settings) if settings else (self._model, self._nms)
        results = self._detect([Picture(each) for each in (source if is_batch(source) else [source])], model, nms)
        return results if is_batch(source) else results[0]

    def from_texture(self, texture_id: int, bottom_up: bool = False, **settings: Any) -> Result:
        """`bottom_up` is for a frame that OpenGL has rendered, whose first row is its lowest."""
        device = self.device
        if not device.enable_gl_texture:
            raise InputError("textures are off. Use lookonce.load(path, enable_gl_texture=True).")
        frame = read_texture(texture_id, device.gl_context, device.gl_display)
        return self(frame[::-1] if bottom_up else frame, **settings)

    def _for_call(self, settings: Mapping[str, Any]) -> tuple[OpenModel, Nms]:
        changed = changed_settings(self._settings, with_class_ids(settings), PER_CALL)
        for note in ambiguity_notes(changed.conf_thres, changed.classes, self.names):
            if note not in self._notes_given:  # once, and not for each frame of a video
                self._notes_given.add(note)
                log(note)
        model = with_settings(self._model, changed)
        return model, detection_nms(changed, model.backend.card)

    def _detect(self, pictures: Sequence[Picture], model: OpenModel, nms: Nms) -> list[Result]:
        results, framing = {}, model.framing
        sizes = [fitted_size(each.size, framing.imgsz) for each in pictures]
        for indices in same_size_batches(sizes, model.backend.card, 1 if framing.tile else BATCH_SIZE):
            batch = [pictures[index] for index in indices]
            images = [each.scaled(framing.long_side(each.size)) for each in batch]
            found = model.detect(images, [each.size for each in batch], nms)
            for index, each in zip(indices, found, strict=True):
                results[index] = Result(each.xyxy, each.conf, each.cls, self.names, pictures[index])
        return [results[index] for index in range(len(pictures))]
