"""What tracking and counting cost for each frame, beside Roboflow's C-BIoU, and their memory on a long stream.

  python -m benchmarks.tracking_costs --objects 50 --frames 100000

Linux only. The objects are generated: each crosses the frame and is replaced, so that ids keep coming.
The peer runs if it is installed, as benchmarks/tracking.py says.
"""

import argparse
import resource
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from utils.core.instances import Instances
from utils.datasets.shapes import draw_scene
from utils.settings.regions import Region
from utils.video.counting.counters import Moment
from utils.video.counting.scene import CountingPlan, SceneCounter
from utils.video.tracking.live import LiveTracker
from utils.video.tracking.look_ahead import LookAheadTracker
from utils.video.tracking.matching import Sighting

SIZE, RATE = (640, 480), 25
MISSED_SHARE = 0.05
PEER_FRAMES = 500
PLAN = CountingPlan((Region("line", ((0.5, 0), (0.5, 1))),), (Region("zone", ((0, 0), (0.5, 0), (0, 1))),), "center")


def sightings(object_count: int, frame_count: int) -> Iterator[Sighting]:
    rng = np.random.default_rng(0)
    image = draw_scene(rng, SIZE)[0]
    centers, speeds = rng.uniform((0, 0), SIZE, (object_count, 2)), rng.uniform(-2, 2, (object_count, 2))
    half_sides = rng.uniform((8, 16), (16, 32), (object_count, 2))
    for number in range(frame_count):
        centers = (centers + speeds) % SIZE
        boxes = np.concatenate([centers - half_sides, centers + half_sides], axis=1) + rng.normal(
            0, 1, (object_count, 4)
        )
        confidence = rng.uniform(0.3, 1, object_count).astype(np.float32)
        found = Instances(boxes.astype(np.float32), np.zeros(object_count, np.int64), confidence=confidence)
        yield Sighting(number / RATE, SIZE, image, found[rng.random(object_count) > MISSED_SHARE])


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def measure(tracker: LiveTracker | LookAheadTracker, object_count: int, frame_count: int) -> str:
    counter = SceneCounter(PLAN, SIZE, ["object"])
    tracking_seconds = counting_seconds = 0.0
    answered, memory = 0, []
    for number, sighting in enumerate(sightings(object_count, frame_count), 1):
        began = time.process_time()
        answers = tracker.push(sighting)
        tracked_at = time.process_time()
        for answer in answers:
            answered += 1
            counter.see(Moment(answered, answered / RATE), answer)
        tracking_seconds += tracked_at - began
        counting_seconds += time.process_time() - tracked_at
        if number in (frame_count // 10, frame_count):
            memory.append(resident_mb())
    return (
        f"{1000 * tracking_seconds / frame_count:.2f} ms a frame, and {1000 * counting_seconds / frame_count:.2f} ms "
        f"for a line and a zone; {memory[0]:.0f} MB after a tenth of the frames, {memory[1]:.0f} MB at the end"
    )


def peer_ms(object_count: int) -> float:
    import supervision
    from trackers import CBIoUTracker

    tracker = CBIoUTracker(frame_rate=RATE)
    found = [sighting.found for sighting in sightings(object_count, PEER_FRAMES)]
    began = time.process_time()
    for objects in found:
        tracker.update(supervision.Detections(objects.boxes_xyxy, confidence=objects.confidence))
    return 1000 * (time.process_time() - began) / PEER_FRAMES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--objects", type=int, default=50)
    parser.add_argument("--frames", type=int, default=100_000)
    options = parser.parse_args()
    cv2.setNumThreads(1)  # as in detect.py
    for title, kind in (("Frame by frame", LiveTracker), ("Looking ahead", LookAheadTracker)):
        print(f"{title}: {measure(kind(np.array([0.25])), options.objects, options.frames)}", flush=True)
    if find_spec("trackers"):
        print(f"C-BIoU: {peer_ms(options.objects):.2f} ms a frame")


if __name__ == "__main__":
    main()
