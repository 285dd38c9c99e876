"""Images wait here for the model, still encoded. One thread decodes and runs them, one at a time.

Batches would change the last digits of the answers, which must be those of detect.py.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from utils.core.images import Pixels, decode_image, header_of_bytes, scale_image
from utils.core.instances import Instances
from utils.inference.model_finder import ModelFinder
from utils.inference.options import detection_nms
from utils.serving.metrics import Metrics
from utils.serving.refusals import Refusal
from utils.settings.resolve import changed_settings
from utils.settings.schema import ServeSettings
from utils.video.pipeline.finders import Finder

PER_REQUEST_SETTINGS = ("conf_thres", "classes")
PICTURE_SIDE = 1800
BUSY = "The server has all the work that it can hold. Try again in a moment, or run more replicas."

Answer = tuple[Instances, tuple[int, int]]  # the objects, and the image's size


class Upload(NamedTuple):
    name: str
    content: bytes


def drawn_jpeg(pixels: Pixels, size: tuple[int, int], found: Instances, finder: Finder, most_side: int) -> bytes:
    long_side = min(max(size), most_side)
    scale = long_side / max(size)
    drawn = finder.task.draw_detections(
        scale_image(pixels, size, long_side), found.scaled((scale, scale)), finder.names
    )
    return cv2.imencode(".jpg", cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR))[1].tobytes()


class ModelQueue:
    def __init__(self, finder: ModelFinder, settings: ServeSettings) -> None:
        self.finder = finder
        self.images_done = 0
        self._settings = settings
        self.metrics = Metrics()
        self._worker = ThreadPoolExecutor(1, "model")
        self._places_taken = 0  # only the event loop changes it
        self.metrics.queue.set_function(lambda: self._places_taken)

    def __enter__(self) -> ModelQueue:
        """A back end's first pass is slow, so no client gets it."""
        side = self.finder.framing.imgsz
        self._worker.submit(self.finder.find_in, np.zeros((side, side, 3), np.uint8), (side, side)).result()
        return self

    def __exit__(self, *_error: object) -> None:
        self._worker.shutdown(cancel_futures=True)

    def finder_for(self, changes: Mapping[str, Sequence[str]]) -> ModelFinder:
        """With a request's own settings."""
        if not changes:
            return self.finder
        settings = changed_settings(self._settings, changes, PER_REQUEST_SETTINGS)
        nms = detection_nms(settings, self.finder.predictor.card)
        return replace(self.finder, options=replace(self.finder.options, nms=nms))

    def refuse_if_full(self) -> None:
        if self._places_taken > self._settings.max_queue:  # one of them is in the model
            raise Refusal(503, BUSY)

    @contextmanager
    def place(self) -> Iterator[None]:
        """Hold one while calling `predict`."""
        self.refuse_if_full()
        self._places_taken += 1
        try:
            yield
        finally:
            self._places_taken -= 1

    def predict(self, upload: Upload, finder: ModelFinder) -> asyncio.Future[Answer]:
        """If it is cancelled before its turn, the model never sees it."""
        return asyncio.wrap_future(self._worker.submit(self._predict, upload, finder))

    def picture(self, upload: Upload) -> asyncio.Future[bytes]:
        """A JPEG of the pixels that the model is given, at a size for a screen, with its objects drawn."""
        return asyncio.wrap_future(self._worker.submit(self._picture, upload))

    def _picture(self, upload: Upload) -> bytes:
        pixels, size, found = self._found_in(upload, self.finder)
        return drawn_jpeg(pixels, size, found, self.finder, PICTURE_SIDE)

    def _found_in(self, upload: Upload, finder: ModelFinder) -> tuple[Pixels, tuple[int, int], Instances]:
        size, is_cut_off = header_of_bytes(upload.content, upload.name)
        if size[0] * size[1] > self._settings.max_megapixels * 1e6:
            limit = f"{self._settings.max_megapixels:g} megapixels"
            raise Refusal(
                413, f"{upload.name}: is {size[0]}x{size[1]}, over {limit}. Shrink it, or raise --max-megapixels."
            )
        if is_cut_off:
            raise Refusal(400, f"{upload.name}: is a JPEG that is cut off. Send the whole file.")
        pixels = decode_image(upload.content, upload.name, spec=finder.framing.input_spec)
        return pixels, size, finder.find_in(scale_image(pixels, size, finder.framing.long_side(size)), size)

    def _predict(self, upload: Upload, finder: ModelFinder) -> Answer:
        began = time.perf_counter()
        _, size, found = self._found_in(upload, finder)

        self.images_done += 1
        self.metrics.model_seconds.observe(time.perf_counter() - began)
        for class_id, count in Counter(found.classes.tolist()).items():
            self.metrics.objects.labels(finder.names[class_id]).inc(count)
        return found, size
