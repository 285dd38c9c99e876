"""Generated scenes of objects on known paths."""

import cv2
import numpy as np
from helpers import SAMPLE, write

from utils.core.images import read_image, write_image
from utils.core.instances import Instances
from utils.video.tracking.live import LiveTracker
from utils.video.tracking.look_ahead import LookAheadTracker
from utils.video.tracking.matching import Sighting

SIZE = (640, 480)
COLORS = [(220, 40, 40), (40, 40, 220), (40, 200, 40), (230, 230, 40)]
TRACKERS = [LiveTracker, LookAheadTracker]
GROUND = cv2.resize(np.random.default_rng(0).integers(40, 200, (60, 300, 3), dtype=np.uint8), (2400, 480))


def box_at(x, y, width=40, height=80):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def found(boxes, classes=None, confidence=0.9):
    count = len(boxes)
    return Instances(
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array([0] * count if classes is None else classes, np.int64),
        confidence=np.broadcast_to(np.float32(confidence), count),
    )


def sighting(seconds, objects, pan=0, colors=COLORS):
    """The objects are drawn on a ground that has moved left by `pan` pixels."""
    image = GROUND[:, pan : pan + SIZE[0]].copy()
    for box, color in zip(objects.boxes_xyxy.astype(int).tolist(), colors, strict=False):
        cv2.rectangle(image, box[:2], box[2:], color, cv2.FILLED)
    return Sighting(seconds, SIZE, image, objects)


def track(kind, sightings):
    """Each frame's tracked objects."""
    tracker = kind(np.array([0.25, 0.25]))
    return [answer for one in sightings for answer in tracker.push(one)] + tracker.finish()


def id_near(tracked, x, y):
    centers = (tracked.boxes_xyxy[:, :2] + tracked.boxes_xyxy[:, 2:]) / 2
    (track_id,) = tracked.track_id[np.abs(centers - (x, y)).max(1) < 10]
    return track_id


def write_frames(folder, count, step=4, name="{}.jpg"):
    """The sample image, moving right."""
    image = read_image(SAMPLE)
    for number in range(1, count + 1):
        write_image(folder / name.format(number), np.roll(image, step * number, axis=1))
    return folder


def write_walkers(folder, count=40):
    """Plain frames, and the detections of one object that walks right at y=60 and one that walks left at y=180."""
    rows = []
    for number in range(1, count + 1):
        write_image(folder / "frames" / f"{number}.png", np.full((240, 320, 3), 90, np.uint8))
        rows += [
            f"{number},-1,{31 + 6 * number},41,20,40,0.9,-1,-1,-1",
            f"{number},-1,{271 - 6 * number},161,20,40,0.8",
        ]
    return {"source": folder / "frames", "detections": write(folder / "det.txt", "\n".join(rows)), "frame_rate": 10}
