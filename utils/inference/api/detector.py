"""The detector that `lookonce.load` gives. Its public names are released: docs/interface.md lists them."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from os import PathLike, fspath
from typing import Any

from utils.core.yaml_files import Node
from utils.errors import InputError
from utils.inference.api.prediction import ImagePrediction, InputImage, is_batch, predict_images
from utils.inference.api.result import Result
from utils.inference.loading import load_predictor
from utils.inference.model_finder import ModelFinder
from utils.inference.options import detection_nms, predict_options
from utils.inference.predictor import PredictOptions
from utils.settings.declaring import declared
from utils.settings.resolve import changed_settings, resolve_settings
from utils.settings.schema import DetectorSettings, DetectSettings, RuntimeSettings
from utils.settings.settings_files import READ_ONLY, accepted_keys
from utils.video.frames import Ended, Flow
from utils.video.gl_texture import read_texture
from utils.video.pipeline.flow import flow_of, sources_of

LOADED_WITH = ("weights", "data", *declared(RuntimeSettings))
PER_CALL_SETTINGS = [key for key in declared(DetectorSettings) if key not in LOADED_WITH]
READING_SETTINGS = ("source", "track", "look_ahead", "vid_stride", "frame_rate", "reconnect", "skip_still")
STREAM_SETTINGS = (*PER_CALL_SETTINGS, *READING_SETTINGS)


class Detector:
    """Several threads may call one at once."""

    def __init__(self, path: str | PathLike[str], settings: Mapping[str, Any]) -> None:
        # The read-only settings are left to resolve_settings, which says why it refuses them.
        to_check = {key: value for key, value in settings.items() if key not in READ_ONLY}
        Node.of(to_check, "lookonce.load").mapping([*PER_CALL_SETTINGS, *accepted_keys(RuntimeSettings), "hyp"])
        if not fspath(path):
            raise InputError("lookonce.load: the path is empty. Give a checkpoint, an export or a published name.")
        self._settings = resolve_settings(DetectSettings, {**settings, "weights": fspath(path)})
        self._predictor = load_predictor(self._settings.weights, self._settings, takes_textures=True)
        self._options = self._options_for(self._settings)

        self.names = self._predictor.card.names
        self.task = self._predictor.card.task.name  # as --predict names it
        self.imgsz = self._options.framing.imgsz
        self.backend = self._predictor.backend.name
        self.device = self._predictor.backend.device

    def __call__(self, source: Any, **settings: Any) -> Any:
        """A Result for one image, and a list of them for a list or a 4-D batch. `settings` hold for this call."""
        options = self._options
        if settings:
            options = self._options_for(changed_settings(self._settings, settings, PER_CALL_SETTINGS))
        results = [Result(prediction, self.names) for prediction in predict_images(self._predictor, source, options)]
        return results if is_batch(source) else results[0]

    def stream(self, source: Any, track: bool = False, **settings: Any) -> Iterator[Result]:
        """A Result for each frame of what detect.py takes as --source. With `track`, each object has a `track_id`.

        The arguments are checked at once, and the reading begins with the first frame that is asked for.
        """
        if not all(isinstance(item, str | int | PathLike) for item in (source if is_batch(source) else [source])):
            raise InputError(
                f"stream: a {type(source).__name__} is no source. Give a path, a URL or a camera's number."
            )
        asked = changed_settings(self._settings, {**settings, "source": source, "track": track}, STREAM_SETTINGS)
        if not asked.source or not all(asked.source):
            raise InputError("stream: the source is empty. Give a video, a folder, a URL or a camera's number.")
        finder = ModelFinder(self._predictor, self._options_for(asked))
        return self._results(flow_of(finder, sources_of(asked), asked))

    def from_texture(self, texture_id: int, bottom_up: bool = False, **settings: Any) -> Result:
        """`bottom_up` is for a frame that OpenGL has rendered, whose first row is its lowest."""
        if not self.device.enable_gl_texture:
            raise InputError("textures are off. Use lookonce.load(path, enable_gl_texture=True).")
        frame = read_texture(texture_id, self.device.gl_context, self.device.gl_display)
        return self(frame[::-1] if bottom_up else frame, **settings)

    def _options_for(self, settings: DetectSettings) -> PredictOptions:
        return predict_options(self._predictor, settings, detection_nms(settings, self._predictor.card))

    def _results(self, flow: Flow) -> Iterator[Result]:
        """As in detect.py, a source that cannot be read does not stop the others."""
        failures = []
        with closing(flow):
            for item in flow:
                if isinstance(item, Ended):
                    failures += [end.failure for end in item.ends if end.failure]
                    continue
                frame, seconds = item.frame, None if item.frame.is_still else item.frame.seconds
                prediction = ImagePrediction(InputImage(frame), item.found, self._predictor.task, frame.number, seconds)
                yield Result(prediction, self.names)
        if failures:
            raise InputError("\n".join(failures))
