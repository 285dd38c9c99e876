"""The detector that `lookonce.load` gives. Its public names are released: docs/interface.md lists them."""

from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

from utils.devices.description import DeviceInfo
from utils.errors import InputError
from utils.inference.api.inputs import input_images, is_batch
from utils.inference.api.result import Result
from utils.inference.api.session import DetectionSession
from utils.video.gl_texture import read_texture


class Detector:
    """Several threads may call one at once."""

    def __init__(self, path: str | PathLike[str], settings: Mapping[str, Any]) -> None:
        self._session = DetectionSession(path, settings)
        self._predictor = self._session.predictor
        self._options = self._session.options({})

    @property
    def names(self) -> tuple[str, ...]:
        return self._predictor.card.names

    @property
    def task(self) -> str:
        """As --predict names it."""
        return self._predictor.card.task.name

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
        options = self._session.options(settings) if settings else self._options
        predictions = self._session.detect(input_images(source, options.framing.input_spec), options)
        results = [Result(prediction, self.names) for prediction in predictions]
        return results if is_batch(source) else results[0]

    def stream(self, source: Any, track: bool = False, **settings: Any) -> Iterator[Result]:
        """A Result for each frame of what detect.py takes as --source. With `track`, each object has a `track_id`."""
        if not all(isinstance(item, str | int | PathLike) for item in (source if is_batch(source) else [source])):
            raise InputError(
                f"stream: a {type(source).__name__} is no source. Give a path, a URL or a camera's number."
            )
        predictions = self._session.stream({**settings, "source": source, "track": track})
        return (Result(prediction, self.names) for prediction in predictions)

    def from_texture(self, texture_id: int, bottom_up: bool = False, **settings: Any) -> Result:
        """`bottom_up` is for a frame that OpenGL has rendered, whose first row is its lowest."""
        device = self.device
        if not device.enable_gl_texture:
            raise InputError("textures are off. Use lookonce.load(path, enable_gl_texture=True).")
        frame = read_texture(texture_id, device.gl_context, device.gl_display)
        return self(frame[::-1] if bottom_up else frame, **settings)
