"""What finds the objects in a frame: a model, or a file of detections."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import cv2

from utils.core.geometry.boxes import Floats
from utils.core.instances import Instances
from utils.core.tiling import Framing
from utils.tasks.task import Task
from utils.video.frames import Frame

WEAK_SHARE = 0.4  # a weak box has at least this share of its threshold


class Finder(Protocol):
    names: tuple[str, ...]
    task: Task
    path: Path
    framing: Framing
    thresholds: Floats  # of confidence, for each class

    @property
    def labelled_images(self) -> frozenset[int]:
        """The content hashes of the images that the model was trained or scored on."""

    def find_all(self, frames: Sequence[Frame], with_weak: bool) -> list[Instances]:
        """Each frame's objects, most confident first. Weak boxes may continue a track, or make an image doubtful."""

    def runtime(self) -> dict[str, Any]:
        """The back end and the device, as --json gives them."""


@contextmanager
def cores_left_to(finder: Finder) -> Iterator[None]:
    """Keep OpenCV to one thread, unless it runs the model: its pool would compete with the model's for the cores."""
    before = cv2.getNumThreads()
    if finder.runtime()["backend"] != "opencv":
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
