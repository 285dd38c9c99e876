"""The work behind `lookonce.load`'s detector and the hub model, which differ only in what they show to users."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.core.logs import log
from utils.core.yaml_files import Node
from utils.errors import InputError
from utils.inference.api.inputs import InputImage
from utils.inference.class_settings import ambiguity_notes
from utils.inference.loading import load_predictor
from utils.inference.model_finder import ModelFinder
from utils.inference.options import detection_nms, predict_options
from utils.inference.predictor import PredictOptions
from utils.settings.resolve import changed_settings, resolve_settings
from utils.settings.schema import DetectSettings, RuntimeSettings
from utils.settings.settings_files import READ_ONLY, accepted_keys
from utils.tasks.drawing import draw_detections
from utils.tasks.task import Task
from utils.video.frame_folders import list_videos
from utils.video.pipeline.flow import Ended, Flow, detected
from utils.video.readers import Reader
from utils.video.sources import list_sources

PER_CALL_SETTINGS = (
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
STREAM_SETTINGS = ("source", "track", "look_ahead", "vid_stride", "frame_rate", "reconnect")
BATCH_SIZE = 16


@dataclass(frozen=True)
class ImagePrediction:
    """An image, and what a model has found in it."""

    image: InputImage
    instances: Instances
    task: Task
    # Of a video's frame.
    frame: int | None = None
    seconds: float | None = None

    def draw(self, names: Sequence[str] | Mapping[int, str] | None) -> Pixels:
        """An RGB copy of the image, with the detections on it. With no `names`, they have no captions."""
        return draw_detections(self.task, self.image.pixels(), self.instances, names)


class DetectionSession:
    """A predictor, with the settings that it was loaded with. Several threads may use one at once."""

    def __init__(self, path: str | PathLike[str], settings: Mapping[str, Any]) -> None:
        # The read-only settings are left to resolve_settings, which says why it refuses them.
        to_check = {key: value for key, value in settings.items() if key not in READ_ONLY}
        Node.of(to_check, "lookonce.load").mapping([*PER_CALL_SETTINGS, *accepted_keys(RuntimeSettings), "hyp"])
        if not fspath(path):
            raise InputError("lookonce.load: the path is empty. Give a checkpoint, an export or a published name.")
        self._settings = resolve_settings(DetectSettings, {**settings, "weights": fspath(path)})
        self._notes_given: set[str] = set()
        self.predictor = load_predictor(self._settings.weights, self._settings, takes_textures=True)

    def options(self, changes: Mapping[str, Any]) -> PredictOptions:
        """For a call in which these settings differ from those that the model was loaded with."""
        settings, card = changed_settings(self._settings, changes, PER_CALL_SETTINGS), self.predictor.card
        for note in ambiguity_notes(settings.conf_thres, settings.classes, card.names):
            if note not in self._notes_given:  # once, and not for each frame of a video
                self._notes_given.add(note)
                log(note)
        return predict_options(self.predictor, settings, detection_nms(settings, card))

    def detect(self, images: Sequence[InputImage], options: PredictOptions) -> list[ImagePrediction]:
        """One prediction for each image, in the same order."""
        predictions = {}
        for indices in self.predictor.batches([image.size for image in images], options, BATCH_SIZE):
            batch = [images[index] for index in indices]
            scaled = [image.scaled(options.framing.long_side(image.size)) for image in batch]
            found = self.predictor.predict(scaled, [image.size for image in batch], options)
            for index, instances in zip(indices, found, strict=True):
                predictions[index] = ImagePrediction(images[index], instances, self.predictor.task)
        return [predictions[index] for index in range(len(images))]

    def stream(self, changes: Mapping[str, Any]) -> Iterator[ImagePrediction]:
        """`changes` may also hold the STREAM_SETTINGS. They are checked at once, and the reading begins later."""
        settings = changed_settings(self._settings, changes, (*PER_CALL_SETTINGS, *STREAM_SETTINGS))
        if not settings.source or not all(settings.source):
            raise InputError("stream: the source is empty. Give a video, a folder, a URL or a camera's number.")
        options = self.options({key: value for key, value in changes.items() if key in PER_CALL_SETTINGS})
        sources = list_videos(settings.source, settings.frame_rate) if settings.track else list_sources(settings.source)
        reader = Reader.of(options.framing, settings)
        finder = ModelFinder(self.predictor, options)
        flow = detected(finder, reader, sources, with_weak=settings.track, should_stop=lambda: False)
        if settings.track:
            from utils.video.pipeline.tracked import tracked  # it imports SciPy

            flow = tracked(flow, finder.thresholds, settings.look_ahead)
        return self._predictions(flow)

    def _predictions(self, flow: Flow) -> Iterator[ImagePrediction]:
        """As in detect.py, a source that cannot be read does not stop the others."""
        failures = []
        with closing(flow):
            for item in flow:
                if isinstance(item, Ended):
                    failures += [end.failure for end in item.ends if end.failure]
                    continue
                frame, seconds = item.frame, None if item.frame.is_still else item.frame.seconds
                yield ImagePrediction(InputImage(frame), item.found, self.predictor.task, frame.number, seconds)
        if failures:
            raise InputError("\n".join(failures))
