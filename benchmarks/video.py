"""detect.py's memory and rate on a long video, beside the model's own rate on frames that are already decoded.

  python -m benchmarks.video --weights yolox_nano

Linux only. With --threads 1, torch leaves the other cores to decoding and encoding.
"""

import argparse
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np

from benchmarks.scale import measure
from utils.core.images import scale_image
from utils.datasets.shapes import draw_scene
from utils.devices.cpu import keep_freed_memory
from utils.inference.api.session import DetectionSession

SIZE = (640, 480)
SCENE = draw_scene(np.random.default_rng(0), SIZE)[0]


def write_video(path: Path, frames: int) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 30, {"preset": "veryfast"})
        stream.width, stream.height = SIZE
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(SCENE, 2 * number, axis=1), "rgb24")))
        container.mux(stream.encode(None))


def own_rate(weights: str) -> float:
    keep_freed_memory()  # as the command does
    session = DetectionSession(weights, {"device": "cpu"})
    options = session.options({})
    image = scale_image(SCENE, SIZE, options.framing.imgsz)
    for seconds in (1, 4):  # the first warms up
        began, frames = time.monotonic(), 0
        while time.monotonic() < began + seconds:
            frames += len(session.predictor.predict([image], [SIZE], options))
    return frames / (time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--frames", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", help="torch's")
    options = parser.parse_args()
    os.environ.update({"OMP_NUM_THREADS": options.threads} if options.threads else {})
    weights = os.path.abspath(options.weights) if os.path.exists(options.weights) else options.weights
    # In other processes, because a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as pool:
        for frames in options.frames:
            video = Path(scratch, f"{frames}.mp4")
            pool.submit(write_video, video, frames).result()
            figures = []
            for _ in range(options.repeats):  # in turn, because a machine's speed drifts
                alone = pool.submit(own_rate, weights).result()
                cost = measure(scratch, "detect.py", "--weights", weights, "--source", video, "--device", "cpu")
                assert cost.code == 0, cost.messages
                rate = float(re.findall(r"frames, ([\d.]+) a second", cost.messages)[0])
                figures.append((cost.megabytes, rate, 100 * rate / alone))
            print(
                "{:,} frames: {:.0f} MB, {:.0f} a second, {:.0f}% of the model's".format(frames, *np.median(figures, 0))
            )


if __name__ == "__main__":
    main()
