"""The detector that `lookonce.load` gives."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

from utils.api.inputs import Picture, is_batch
from utils.api.result import Result
from utils.core.logs import log
from utils.core.yaml_files import Node
from utils.devices.description import DeviceInfo
from utils.errors import InputError
from utils.inference.class_settings import ambiguity_notes
from utils.inference.loading import load_predictor
from utils.inference.options import detection_nms, predict_options
from utils.inference.predictor import PredictOptions
from utils.settings.resolve import changed_settings, resolve_settings
from utils.settings.schema import DetectSettings, RuntimeSettings, setting_names
from utils.settings.settings_files import READ_ONLY
from utils.streams.gl_texture import read_texture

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
        self._predictor = load_predictor(self._settings.weights, self._settings, takes_textures=True)
        self._notes_given: set[str] = set()
        self._options = self._options_for({})

    @property
    def names(self) -> tuple[str, ...]:
        return self._predictor.card.names

    @property
    def imgsz(self) -> int:
        return self._options.framing.imgsz

    @property
    def backend(self) -> str:
        return self._predictor.backend.name

    @property
    def device(self) -> DeviceInfo:
        return self._predictor.backend.device

    def __call__(self, source: Any, **settings: Any) -> Any:
        """A Result for one image, and a list of them for a list or a 4-D batch. `settings` hold for this call."""
        options = self._options_for(settings) if settings else self._options
        results = self._detect([Picture(each) for each in (source if is_batch(source) else [source])], options)
        return results if is_batch(source) else results[0]

    def from_texture(self, texture_id: int, bottom_up: bool = False, **settings: Any) -> Result:
        """`bottom_up` is for a frame that OpenGL has rendered, whose first row is its lowest."""
        device = self.device
        if not device.enable_gl_texture:
            raise InputError("textures are off. Use lookonce.load(path, enable_gl_texture=True).")
        frame = read_texture(texture_id, device.gl_context, device.gl_display)
        return self(frame[::-1] if bottom_up else frame, **settings)

    def _options_for(self, settings: Mapping[str, Any]) -> PredictOptions:
        changed = changed_settings(self._settings, settings, PER_CALL)
        for note in ambiguity_notes(changed.conf_thres, changed.classes, self.names):
            if note not in self._notes_given:  # once, and not for each frame of a video
                self._notes_given.add(note)
                log(note)
        return predict_options(self._predictor, changed, detection_nms(changed, self._predictor.card))

    def _detect(self, pictures: Sequence[Picture], options: PredictOptions) -> list[Result]:
        results = {}
        for indices in self._predictor.batches([picture.size for picture in pictures], options, BATCH_SIZE):
            batch = [pictures[index] for index in indices]
            images = [picture.scaled(options.framing.long_side(picture.size)) for picture in batch]
            found = self._predictor.predict(images, [picture.size for picture in batch], options)
            for index, instances in zip(indices, found, strict=True):
                results[index] = Result(instances, self.names, pictures[index])
        return [results[index] for index in range(len(pictures))]
