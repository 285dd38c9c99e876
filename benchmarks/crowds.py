"""A generated square, on which people walk, stop and are hidden by posts and by each other.

Its detections have a real detector's faults: jitter, boxes cut by what hides them, second boxes, and false ones.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from utils.core.geometry.boxes import Floats, areas, clip_boxes, xyxy_to_xywh
from utils.core.images import Pixels, write_image

SIZE = (640, 480)
RATE = 10  # frames a second
ARRIVALS = 0.4  # in a second
POSTS, STATUES = 3, 2  # a statue is a part of the background that the detector takes for a person


class Shot(NamedTuple):
    image: Pixels
    truth: Floats  # (n, 5): id and xyxy, of the hidden people too
    detections: Floats  # (n, 5): xyxy and confidence


class Walker:
    """It comes by the frame's edge or by the door, visits a few places, and leaves in the same way."""

    def __init__(self, rng: np.random.Generator, first_frame: int, door: Floats) -> None:
        start, end = (door if rng.random() < 0.15 else _beyond_an_edge(rng) for _ in range(2))
        places = [*(rng.uniform(0.15, 0.85, (rng.integers(1, 3), 2)) * SIZE), end]
        step, points = rng.uniform(35, 75) / RATE, [start]
        for place in places:
            points += list(np.linspace(points[-1], place, int(np.linalg.norm(place - points[-1]) / step) + 2)[1:])
            if place is not end and rng.random() < 0.3:
                points += [place] * int(rng.uniform(1, 8) * RATE)
        centers = gaussian_filter1d(np.array(points), 0.4 * RATE, axis=0, mode="nearest")
        half_sides = (55 + 60 * centers[:, 1:] / SIZE[1]) * rng.uniform(0.9, 1.1) * (0.19, 0.5)  # nearer is larger
        self.boxes = np.concatenate([centers - half_sides, centers + half_sides], axis=1)
        self.first_frame = first_frame
        self.colors = rng.integers(10, 130, (2, 3))  # of the coat and the trousers
        self.errors = _drifting(rng, len(centers), 5)  # of the box's four sides, and of its confidence


def shots(seed: int, seconds: float) -> Iterator[Shot]:
    rng, count = np.random.default_rng(seed), int(seconds * RATE)
    ground = cv2.resize(rng.integers(110, 190, (48, 64, 3), dtype=np.uint8), SIZE).astype(np.uint8)
    corners = rng.uniform(0.15, 0.7, (POSTS + STATUES, 2)) * SIZE
    post_sides = rng.uniform((15, 120), (70, 300), (POSTS, 2))
    posts = np.concatenate([corners[:POSTS], corners[:POSTS] + post_sides], axis=1).astype(int)
    statues = np.concatenate([corners[POSTS:], corners[POSTS:] + np.array([20, 45])], axis=1)
    statue_confidence = 0.2 + 0.08 * _drifting(rng, count, STATUES)
    door = rng.uniform(0.2, 0.8, 2) * SIZE
    first_frames = rng.integers(-10 * RATE, count, int(ARRIVALS * (seconds + 10)))
    walkers = [Walker(rng, first_frame, door) for first_frame in first_frames]

    for frame in range(count):
        present = [
            (number, walker.boxes[age], walker.errors[age])
            for number, walker in enumerate(walkers, 1)
            if 0 <= (age := frame - walker.first_frame) < len(walker.boxes)
        ]
        image, owners = ground.copy(), np.zeros(SIZE[::-1], np.int16)  # whose each pixel is
        for number, box, _ in sorted(present, key=lambda one: one[1][3]):
            left, top, right, bottom = box.clip(0).astype(int)
            coat, trousers = walkers[number - 1].colors
            image[top:bottom, left:right] = trousers
            image[top : (top + bottom) // 2, left:right] = coat
            owners[top:bottom, left:right] = number
        for left, top, right, bottom in posts:
            image[top:bottom, left:right], owners[top:bottom, left:right] = 200, 0

        truth: list[list[float]] = []
        detections = np.column_stack([statues, statue_confidence[frame]]).tolist()
        for number, box, errors in present:
            in_frame = clip_boxes(box[None], SIZE)
            if areas(in_frame)[0] > areas(box[None])[0] / 3:
                truth.append([number, *in_frame[0]])
                detections += _detected(rng, in_frame[0], owners, number, errors)
        if rng.random() < 0.1:
            corner = rng.uniform(0, 0.8, 2) * SIZE
            detections.append([*corner, *(corner + np.array([30, 70])), rng.uniform(0.1, 0.5)])
        yield Shot(image, np.reshape(truth, (-1, 5)), np.reshape(detections, (-1, 5)))


def write_sequence(folder: Path, seed: int, seconds: float) -> Path:
    """In MOTChallenge's layout, whose frames and pixels count from 1."""
    truth, detections = [], []
    for number, shot in enumerate(shots(seed, seconds), 1):
        write_image(folder / "img1" / f"{number}.jpg", shot.image)
        truth += [[number, row[0], *xyxy_to_xywh(row[None, 1:] + 1)[0], 1] for row in shot.truth]
        detections += [[number, -1, *xyxy_to_xywh(row[None, :4] + 1)[0], row[4]] for row in shot.detections]
    for name, rows in (("gt", truth), ("det", detections)):
        (folder / name).mkdir()
        np.savetxt(folder / name / f"{name}.txt", rows, fmt="%g", delimiter=",")
    (folder / "seqinfo.ini").write_text(f"[Sequence]\nimDir=img1\nframeRate={RATE}\n")
    return folder


def _beyond_an_edge(rng: np.random.Generator) -> Floats:
    shares = rng.uniform(0.1, 0.9, 2)
    shares[int(rng.random() < 0.25)] = rng.choice([-0.12, 1.12])
    return shares * SIZE


def _drifting(rng: np.random.Generator, count: int, columns: int) -> Floats:
    """Errors with a deviation of about 1, a part of which lasts for some frames."""
    quick, slow = rng.normal(size=(2, count, columns))
    return 0.6 * quick + 2.5 * gaussian_filter1d(slow, 3, axis=0)


def _detected(rng: np.random.Generator, box: Floats, owners: Pixels, number: int, errors: Floats) -> list[list[float]]:
    left, top, right, bottom = box.astype(int)
    is_visible = owners[top:bottom, left:right] == number
    share = is_visible.mean()
    if share < 0.25:
        return []
    x, y, width, height = cv2.boundingRect(is_visible.astype(np.uint8))
    visible = np.array([left + x, top + y, left + x + width, top + y + height])
    sides = np.tile(box[2:] - box[:2], 2)
    found = 0.7 * visible + 0.3 * box + errors[:4] * sides * (0.07, 0.03, 0.07, 0.03)
    confidence = min(share - 0.25 + 0.1 * errors[4], 0.95)
    rows = [[*found, confidence]]
    if share < 0.9 and rng.random() < 0.2:
        rows.append([*(found + sides * rng.uniform(-0.3, 0.3, 4)), confidence * rng.uniform(0.4, 0.9)])
    return [row for row in rows if row[2] > row[0] and row[3] > row[1] and row[4] > 0]
