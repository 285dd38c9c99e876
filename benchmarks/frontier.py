"""Accuracy against the time for an image on the CPU: trained models of ours beside the peer's, in one run.

  python -m benchmarks.frontier --data path/to/aquarium --weights A B --published YOLO11l=0.459 --plot frontier.png

A time is the mean over some val images, from decoded pixels to final boxes, so ours include the second look. Each
side takes its fastest export. The peer's models have random weights and 640 px, so their accuracy is only what
--published gives. Our scores are val.py's, of that export. Run it on an idle machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import export
import lookonce
import val
from benchmarks.peer import WORKER, peer_python, write_yolo_copy
from benchmarks.scoring import training_splits
from utils.core.images import read_image
from utils.datasets.labels.records import Record
from utils.datasets.load import load_dataset

PEER_SIDE, TIMED_IMAGES = 640, 8


class Point(NamedTuple):
    name: str
    runtime: str
    ms: float
    map50_95: float  # 0 where it is not known


def our_points(weights: str, data: str, records: Sequence[Record], folder: Path) -> list[Point]:
    """With the second look and without it, both on the runtime that is fastest with it."""
    images = [read_image(record.path) for record in records]

    def image_ms(file: str, refine: bool | None) -> float:
        detector, seconds = lookonce.load(file, device="cpu", refine=refine), []
        for image in images * 2:
            began = time.perf_counter()
            detector(image)
            seconds.append(time.perf_counter() - began)
        return 1000 * statistics.mean(seconds[len(images) :])

    flags = {"weights": weights, "data": data, "out": folder, "dynamic": True}
    onnx, openvino = export.run(**flags, include=["onnx", "openvino"])
    files = {"onnx": onnx, "openvino": openvino, "onnx int8": export.run(**flags, int8=True)[0]}
    times = {runtime: image_ms(file, None) for runtime, file in files.items()}
    print(weights, {runtime: round(ms, 1) for runtime, ms in times.items()}, flush=True)
    # INT8 costs accuracy, so it must be clearly faster.
    runtime = min(times, key=lambda name: times[name] * (1.2 if "int8" in name else 1))
    points = []
    for refine, suffix in ((None, ""), (False, ", no second look")):
        score = val.run(weights=files[runtime], data=data, refine=refine, device="cpu", noplots=True, batch_size=1)
        ms = times[runtime] if refine is None else image_ms(files[runtime], refine)
        points.append(Point(Path(weights).stem + suffix, runtime, ms, score["map50_95"]))
    return points


def peer_points(published: Mapping[str, float], python: str | None, folder: Path) -> list[Point]:
    interpreter = python or peer_python("onnx", "onnxslim", "onnxruntime", "openvino", "nncf")
    command = [str(interpreter), str(WORKER), "frontier", str(folder), str(PEER_SIDE), "0"]
    subprocess.run(command, check=True, cwd=folder, stdout=sys.stderr)
    points = []
    for name, times in json.loads((folder / "frontier.json").read_text()).items():
        print(name, {runtime: round(ms, 1) for runtime, ms in times.items()}, flush=True)
        runtime = min(times, key=times.get)
        points.append(Point(name, runtime, times[runtime], published.get(name, 0)))
    return points


def plot(ours: Sequence[Point], peers: Sequence[Point], file: Path) -> None:
    figure = Figure(figsize=(7, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for whole, alone in zip(ours[::2], ours[1::2], strict=True):
        axes.plot([alone.ms, whole.ms], [alone.map50_95, whole.map50_95], color="tab:blue", linewidth=1)

    def scatter(points: Sequence[Point], label: str, **style: Any) -> None:
        axes.scatter([each.ms for each in points], [each.map50_95 for each in points], label=label, zorder=3, **style)

    scatter(ours[::2], "Lookonce, measured", color="tab:blue")
    scatter(ours[1::2], "The same with --refine false", color="white", edgecolor="tab:blue")
    published = [peer for peer in peers if peer.map50_95]
    scatter(published, "Peer: published mAP, measured time", color="tab:orange", marker="s")
    for point in [*ours[::2], *peers]:
        if point.map50_95:
            axes.annotate(point.name, (point.ms, point.map50_95), (0, 7), textcoords="offset points", ha="center")
        else:
            axes.axvline(point.ms, color="tab:orange", linestyle=":", label=f"{point.name}: measured time, no mAP")
    axes.set(xscale="log", xlabel="Milliseconds for an image, on a CPU", ylabel="mAP50-95")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.margins(0.15)
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", nargs="+", required=True)
    parser.add_argument("--published", nargs="*", default=[], help="YOLO11n, YOLO11l or RT-DETR-L, as NAME=mAP")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--peer-python", help="a Python that has the peer already")
    options = parser.parse_args()
    published = {name: float(score) for name, score in (pair.split("=") for pair in options.published)}
    dataset = load_dataset(options.data)
    records = training_splits(dataset)[1]
    records = records[:: max(len(records) // TIMED_IMAGES, 1)][:TIMED_IMAGES]
    with tempfile.TemporaryDirectory() as scratch:
        write_yolo_copy(Path(scratch), dataset.names, {"train": records, "val": records})
        peers = peer_points(published, options.peer_python, Path(scratch))
        ours = [
            point for weights in options.weights for point in our_points(weights, options.data, records, Path(scratch))
        ]
    for point in [*ours, *peers]:
        print(f"{point.name:40}{point.runtime:16}{point.ms:7.1f} ms  mAP50-95 {point.map50_95 or 'unknown'}")
    if options.plot:
        plot(ours, peers, options.plot)


if __name__ == "__main__":
    main()
