"""Every back end's mAP and its time from a file to boxes, at batch 1, beside Ultralytics YOLO11n and its exports.

  python -m benchmarks.deploy --data path/to/bccd --weights runs/train/exp

The peer is the one that benchmarks.race trains. Times are medians over three passes of the val split, at confidence
0.25; mAP is from the same calls at 0.001, by pycocotools.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

import export
import lookonce
from benchmarks.peer import WORKER, peer_folder, peer_points, peer_python
from benchmarks.scoring import coco_stats, training_splits
from utils.core.instances import Instances
from utils.core.logs import quiet
from utils.datasets.labels.records import Dataset, Record
from utils.datasets.load import load_dataset
from utils.video.writers import coco_results

Row = tuple[str, float, float]  # name, milliseconds, mAP50-95


def our_rows(weights: str, dataset: Dataset, val: Sequence[Record], options: argparse.Namespace) -> Iterator[Row]:
    python = options.mindspore_python
    with tempfile.TemporaryDirectory() as scratch:
        flags = {"weights": weights, "data": options.data, "imgsz": options.imgsz, "out": scratch}
        formats = ["onnx", "openvino", "torchscript"]
        if python:
            formats.append("mindir")
        paths = dict(zip(formats, export.run(**flags, include=formats, mindspore_python=python), strict=True))
        quantized = export.run(**flags, include=["onnx", "openvino"], int8=True)
        forms: dict[str, tuple[str, dict[str, Any]]] = {
            "torch": (weights, {"square": True}),  # the shape that the exports have
            **{name: (path, {}) for name, path in paths.items()},
            "onnx in opencv": (paths["onnx"], {"dnn": True}),
            "onnx int8": (quantized[0], {}),
            "openvino int8": (quantized[1], {}),
        }
        for name, (path, settings) in forms.items():
            detector = lookonce.load(path, device="cpu", imgsz=options.imgsz, mindspore_python=python, **settings)
            category_ids = [dataset.names.index(class_name) + 1 for class_name in detector.names]
            results = []
            for image_id, record in enumerate(val, 1):
                found = detector(record.path, conf_thres=0.001, iou_thres=0.6, max_det=300)
                detections = Instances(found.xyxy, found.cls, confidence=found.conf)
                results += coco_results(detections, record.size, image_id, category_ids)
            times = []
            for record in [*val] * 3:
                began = time.perf_counter()
                detector(record.path)
                times.append(time.perf_counter() - began)
            yield name, 1000 * statistics.median(times), coco_stats(val, len(dataset.names), results)[0]


def peer_rows(dataset: Dataset, imgsz: int, epochs: int) -> Iterator[Row]:
    train, val = training_splits(dataset)
    peer_points(dataset, train, val, imgsz, epochs)
    folder, python = (
        peer_folder(dataset, imgsz, epochs),
        peer_python("onnx", "onnxruntime", "onnxslim", "openvino", "nncf"),
    )
    command = [python, WORKER, "deploy", folder, imgsz, epochs]
    subprocess.run(list(map(str, command)), check=True, cwd=folder, stdout=sys.stderr)
    for name, result in json.loads((folder / "deploy.json").read_text()).items():
        yield name, result["ms"], coco_stats(val, len(dataset.names), result["detections"])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", nargs="+", required=True, help="trained on that data")
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--peer-epochs", type=int, default=50, help="0 leaves the peer out")
    parser.add_argument("--mindspore-python")
    options = parser.parse_args()

    dataset = load_dataset(options.data)
    peer = list(peer_rows(dataset, options.imgsz, options.peer_epochs)) if options.peer_epochs else []
    with quiet(True):
        val = training_splits(dataset)[1]
        tables = {weights: list(our_rows(weights, dataset, val, options)) for weights in options.weights}
    for title, rows in ({"YOLO11n": peer} | tables).items():
        print(f"\n{title}\n{'':16}      ms  mAP50-95  times as fast as the peer's predict, and its best export")
        for name, ms, score in rows:
            ratios = f"{peer[0][1] / ms:8.1f}{min(row[1] for row in peer[1:]) / ms:8.1f}" if peer else ""
            print(f"{name:16}{ms:8.2f}{score:10.4f}{ratios}")


if __name__ == "__main__":
    main()
