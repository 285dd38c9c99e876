"""The exports of a trained dino_n beside those of Ultralytics YOLO11l, in the same runtimes on the CPU.

python -m benchmarks.large_exports --data path/to/aquarium --weights runs/train/exp

A time is the median of the network alone, on one square image. The peer has random weights and 640 px, and ours
the size that it was trained at. Scores are val.py's. Run it on an idle machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import export
import val
from benchmarks.peer import WORKER, peer_python, write_yolo_copy
from benchmarks.scoring import training_splits
from utils.core.extras import import_onnxruntime, import_openvino
from utils.datasets.load import load_dataset

PEER_SIDE, PEER_CALIBRATION_IMAGES = 640, 8
WARMUP_PASSES, TIMED_PASSES = 3, 9


def network_ms(path: Path) -> float:
    """Of an ONNX file in ONNX Runtime, or of an OpenVINO folder."""
    run: Callable[[], object]
    if path.is_dir():
        compiled = import_openvino().Core().compile_model(next(path.glob("*.xml")), "CPU")
        images = np.random.default_rng(0).random(tuple(compiled.input().shape), np.float32)
        run = lambda: compiled(images)  # noqa: E731
    else:
        session = import_onnxruntime().InferenceSession(path, providers=["CPUExecutionProvider"])
        images = np.random.default_rng(0).random(session.get_inputs()[0].shape, np.float32)
        run = lambda: session.run(None, {"images": images})  # noqa: E731
    seconds = []
    for _ in range(WARMUP_PASSES + TIMED_PASSES):
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds[WARMUP_PASSES:])


def peer_exports(data: str, python: str | None, folder: Path) -> dict[str, Path]:
    dataset = load_dataset(data)
    calibration = training_splits(dataset)[0][:PEER_CALIBRATION_IMAGES]
    write_yolo_copy(folder, dataset.names, {"train": calibration, "val": calibration})
    interpreter = python or peer_python("onnx", "onnxslim", "onnxruntime", "openvino", "nncf")
    command = [str(interpreter), str(WORKER), "export_large", str(folder), str(PEER_SIDE), "0"]
    subprocess.run(command, check=True, cwd=folder, stdout=sys.stderr)
    return {name: folder / path for name, path in json.loads((folder / "exports.json").read_text()).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--peer-python", help="a Python that has the peer already")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        paths = {
            f"YOLO11l {name}": path
            for name, path in peer_exports(options.data, options.peer_python, Path(scratch)).items()
        }
        flags = {"weights": options.weights, "data": options.data, "out": scratch, "include": ["onnx", "openvino"]}
        ours: dict[str, Path] = {}
        for int8, suffix in ((False, ""), (True, " int8")):
            onnx_file, openvino_folder = export.run(**flags, int8=int8)
            ours |= {f"ours onnx{suffix}": Path(onnx_file), f"ours openvino{suffix}": Path(openvino_folder)}
        times = {name: network_ms(path) for name, path in (paths | ours).items()}
        for name, ms in times.items():
            print(f"{name:24}{ms:6.0f} ms", flush=True)

        fastest = min(ours, key=times.__getitem__)
        for name, weights in {"torch": options.weights, fastest: ours[fastest]}.items():
            scored = val.run(
                weights=weights, data=options.data, square=True, device="cpu", noplots=True, project=scratch
            )
            print(f"{name:24}mAP50-95 {scored['map50_95']:.3f}", flush=True)


if __name__ == "__main__":
    main()
