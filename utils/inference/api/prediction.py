"""From whatever a caller gives as images to what is found in them, for `lookonce.load` and the hub model alike."""

from collections.abc import Mapping, Sequence
from io import TextIOBase
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from utils.core.files import FileError, typed_path
from utils.core.image_decoding import pillow_samples
from utils.core.images import PILLOW_ERRORS, Pixels, decode_image, read_header, read_image, scale_image
from utils.core.input_spec import OWN_RANGE, InputSpec, Samples
from utils.core.instances import Instances
from utils.errors import InputError
from utils.inference.predictor import PredictOptions, Predictor
from utils.tasks.task import Task
from utils.video.frames import Frame
from utils.video.urls import fetch_image, is_url, url_stem

BATCH_SIZE = 16
ACCEPTED_INPUTS = (
    "Give a path, a URL, an image file's bytes, an open file, a PIL image, "
    "or an RGB array or tensor: (H, W, 3), (3, H, W) or (H, W)."
)


class InputImage:
    """A path, file, bytes, array, PIL image or tensor. A path is decoded late, so a long list takes little memory."""

    def __init__(self, source: Any, spec: InputSpec = OWN_RANGE) -> None:
        self._spec = spec
        self.path: Path | None = None
        self._pixels: Pixels | None = None
        self._frame: Frame | None = None
        if isinstance(source, Frame):
            self.path, self.size, self._frame = source.source.file_of(source.number), source.size, source
            return
        if isinstance(source, str) and is_url(source):
            self.path, self._pixels = Path(url_stem(source)), fetch_image(source, spec)
        elif isinstance(source, str | PathLike):
            self.path = typed_path(fspath(source))
            self.size = read_header(self.path).size
            return
        elif isinstance(source, bytes | bytearray | memoryview):
            self._pixels = decode_image(bytes(source), "the bytes object", spec=spec)
        elif isinstance(source, Image.Image):
            self.path = _path_in(getattr(source, "filename", None))
            self._pixels = spec.pixels(_decode_pillow(source, self.path or "the PIL image"))
        elif hasattr(source, "read"):
            self.path = _path_in(getattr(source, "name", None))
            name = self.path or "the open file"
            self._pixels = decode_image(_read_open_file(source, name), name, spec=spec)
        else:
            self._pixels = _rgb(source, spec)
        self.size = self._pixels.shape[1], self._pixels.shape[0]

    def pixels(self) -> Pixels:
        if self._frame:
            return self._frame.pixels
        return read_image(str(self.path), self.size, spec=self._spec) if self._pixels is None else self._pixels

    def refuse_overwriting(self, target: Path) -> None:
        if self.path and target.resolve() == self.path.resolve():
            raise InputError(f"{target}: is the source image, which must not be overwritten. Choose another name.")


def is_batch(source: Any) -> bool:
    return isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4


def _path_in(name: object) -> Path | None:
    """An open file's name may also be a descriptor's number, or empty."""
    return Path(name) if isinstance(name, str | Path) and name else None


def _decode_pillow(image: Image.Image, name: Path | str) -> Samples:
    if not image.width * image.height:
        raise FileError(name, f"has no pixels. {ACCEPTED_INPUTS}")
    try:
        return pillow_samples(image)
    except PILLOW_ERRORS as error:
        raise FileError(name, f"cannot be decoded by Pillow ({error}). Give the path of a whole image.") from None


def _read_open_file(file: Any, name: Path | str) -> bytes:
    """It is read from its start, as Pillow does, since a buffer that was just written to is positioned at its end."""
    if isinstance(file, TextIOBase):
        raise FileError(name, "is open as text. Open it with the mode 'rb'.")
    try:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        content = file.read()
    except (OSError, ValueError) as error:
        raise FileError(name, f"cannot be read ({error}). Give a file that is open with the mode 'rb'.") from None
    if not isinstance(content, bytes | bytearray):  # such as a video capture, whose read() gives a frame
        raise InputError(f"a {type(file).__name__} is not an image. {ACCEPTED_INPUTS}")
    return bytes(content)


def _rgb(source: Any, spec: InputSpec) -> Pixels:
    """A copy, since a camera's buffer may be overwritten before the result is drawn."""
    if hasattr(source, "detach"):  # a tensor, recognised without importing torch
        source = source.detach().cpu()
        source = (source.float() if source.is_floating_point() else source).numpy()
    if not isinstance(source, np.ndarray):
        raise InputError(f"a {type(source).__name__} is not an image. {ACCEPTED_INPUTS}")
    array = source[..., None] if source.ndim == 2 else source
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise InputError(f"an array of shape {source.shape} is not an image. {ACCEPTED_INPUTS}")
    kind, bits = array.dtype.kind, 8 * array.itemsize
    is_sensor_type = (kind, bits) in (("u", 8), ("u", 16)) or array.dtype.name == spec.dtype
    if not (is_sensor_type or (kind in "uif" and spec.range_for(array))):
        raise InputError(
            f"an image of {array.dtype} from {array.min()} to {array.max()} has no known scale. "
            "Give uint8, uint16, or floats from 0 to 1, with no mean taken off."
        )
    return spec.pixels(array).copy()


class ImagePrediction(NamedTuple):
    """An image, and what a model has found in it."""

    image: InputImage
    instances: Instances
    task: Task
    # Of a video's frame.
    frame: int | None = None
    seconds: float | None = None

    def draw(self, names: Sequence[str] | Mapping[int, str] | None) -> Pixels:
        """An RGB copy of the image, with the detections on it. With no `names`, they have no captions."""
        return self.task.draw_detections(self.image.pixels(), self.instances, names)


def predict_images(predictor: Predictor, source: Any, options: PredictOptions) -> list[ImagePrediction]:
    """From one image, a list of them or a 4-D batch: a prediction for each, in the same order."""
    framing = options.framing
    images = [InputImage(image, framing.input_spec) for image in (source if is_batch(source) else [source])]
    found: dict[int, Instances] = {}
    for indices in predictor.batches([image.size for image in images], options, BATCH_SIZE):
        batch = [images[index] for index in indices]
        # From all the pixels: a JPEG that is decoded at a fraction of its size gives other boxes than its array.
        scaled = [scale_image(image.pixels(), image.size, framing.long_side(image.size)) for image in batch]
        found.update(zip(indices, predictor.predict(scaled, [image.size for image in batch], options), strict=True))
    return [ImagePrediction(image, found[index], predictor.task) for index, image in enumerate(images)]
