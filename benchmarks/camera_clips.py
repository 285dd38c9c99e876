"""What the cameras of benchmarks/cameras.py show: 640x480, with a sensor's noise, and still four fifths of the time."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from benchmarks.stream_server import RATE
from utils.core.files import visible_files
from utils.core.images import Pixels, read_image

SIZE = WIDTH, HEIGHT = 640, 480
CYCLE, MOVING = 25 * RATE, 5 * RATE  # frames
LANES = (70, 190, 310)
RADIUS = 36
NOISE = 3.0  # of 255
FOOTAGE_RATE = 25
REGIONS = {
    "line": {"left": [0.3, 0, 0.3, 1], "middle": [0.5, 0, 0.5, 1], "right": [0.7, 0, 0.7, 1]},
    "zone": {"hall": [0.35, 0, 0.65, 0, 0.65, 0.75, 0.35, 0.75], "bay": [0, 0.78, 0.25, 0.78, 0.25, 1, 0, 1]},
}

Scene = Callable[[int], Pixels]  # from the count of frames in which things have moved, to the picture


def shapes(seed: int) -> Scene:
    """For the demo weights. In each cycle three discs cross the picture. One more never leaves the bay."""
    rng = np.random.default_rng(seed)
    ground = np.asarray(cv2.resize(rng.integers(90, 150, (3, 4, 3), np.uint8), SIZE), np.uint8)
    cv2.circle(ground, (80, 428), RADIUS, (240, 240, 30), cv2.FILLED, cv2.LINE_AA)
    colors = (230, 30, 30), (20, 30, 230), (20, 235, 40)

    def picture(moved: int) -> Pixels:
        image, (cycle, step) = ground.copy(), divmod(moved, MOVING)
        for lane, color in zip(LANES, colors, strict=True):
            own = np.random.default_rng([seed, cycle, lane])
            x = -RADIUS - 2 + round((WIDTH + 4 * RADIUS) * step / MOVING * own.uniform(1, 1.6))
            cv2.circle(image, (x if own.random() < 0.5 else WIDTH - x, lane), RADIUS, color, cv2.FILLED, cv2.LINE_AA)
        return image

    return picture


def footage(folder: Path, seed: int) -> Scene:
    """Frames of a real video, played forwards and backwards. While it is still, its objects stand where they are."""
    files = visible_files(folder)
    files += files[-2:0:-1]
    first = int(np.random.default_rng(seed).integers(len(files)))

    @lru_cache(1)
    def picture(moved: int) -> Pixels:
        image = cv2.resize(read_image(files[(first + moved * FOOTAGE_RATE // RATE) % len(files)]), SIZE)
        return np.asarray(cv2.flip(image, 1) if seed % 2 else image, np.uint8)

    return picture


def clip_frames(scene: Scene, cycles: int, first_moving: int) -> Iterator[Pixels]:
    """In each cycle, things move from the frame `first_moving` on."""
    noises = np.random.default_rng(0).normal(0, NOISE, (7, HEIGHT, WIDTH, 1)).round().astype(np.int8).repeat(3, 3)
    moved = 0
    for number in range(cycles * CYCLE):
        moved += 0 <= number % CYCLE - first_moving < MOVING
        yield np.asarray(cv2.add(scene(moved), noises[number % len(noises)], dtype=cv2.CV_8U), np.uint8)
