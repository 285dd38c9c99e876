"""Every back end's time from a file to boxes, at batch 1, beside Ultralytics YOLO11n's on the same runtime.

  python -m benchmarks.deploy --data path/to/aquarium --weights runs/train/exp

The second look is off. Times are medians over files of the val split, at confidence 0.25. mAP is from the same calls
at 0.001 on the whole split, by pycocotools. The peer has random weights, so it finds nothing and spends no time on NMS.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx

import export
import lookonce
from benchmarks.peer import WORKER, peer_folder, peer_python, write_yolo_copy
from benchmarks.scoring import coco_stats, training_splits
from utils.core.instances import Instances
from utils.core.logs import quiet
from utils.datasets.labels.records import Dataset, Record
from utils.datasets.load import load_dataset
from utils.devices.cpu import usable_cores
from utils.export.tflite_graph import OPSET, tflite_bytes
from utils.inference.api.detector import Detector
from utils.video.writers import coco_results

TIMED_FILES = 30
PEER_PACKAGES = ("onnx", "onnxruntime", "onnxslim", "openvino", "nncf", "ncnn", "pnnx", "ai-edge-litert")


def timed_records(val: Sequence[Record]) -> Sequence[Record]:
    return val[:: max(len(val) // TIMED_FILES, 1)][:TIMED_FILES]


def our_forms(weights: str, folder: str, options: argparse.Namespace) -> dict[str, str]:
    """The file for each row."""
    flags = {"weights": weights, "data": options.data, "imgsz": options.imgsz or [], "out": folder, "refine": False}
    formats = ["torchscript", "onnx", "openvino", "ncnn", "tflite", *(["mindir"] if options.mindspore_python else [])]
    whole = export.run(**flags, include=formats, mindspore_python=options.mindspore_python)
    paths = {"torch": weights, **dict(zip(formats, whole, strict=True))}
    formats = ["onnx", "openvino", "tflite"]
    quantized = export.run(**flags, include=formats, int8=True)
    paths |= {f"{name} int8": path for name, path in zip(formats, quantized, strict=True)}
    return paths | {"onnx in opencv": paths["onnx"]}


def our_ms(detector: Detector, records: Sequence[Record], clock: Callable[[], float]) -> float:
    detector(records[0].path)
    times = []
    for record in records:
        began = clock()
        detector(record.path)
        times.append(clock() - began)
    return 1000 * statistics.median(times)


def our_map(detector: Detector, dataset: Dataset) -> float:
    val = training_splits(dataset)[1]
    category_ids = [dataset.names.index(class_name) + 1 for class_name in detector.names]
    results = []
    for image_id, record in enumerate(val, 1):
        found = detector(record.path, conf_thres=0.001, iou_thres=0.6, max_det=300)
        detections = Instances(found.xyxy, found.cls, confidence=found.conf)
        results += coco_results(detections, record.size, image_id, category_ids)
    return coco_stats(val, len(dataset.names), results)[0]


class Peer:
    """Its exports are kept for the next run."""

    def __init__(self, dataset: Dataset, records: Sequence[Record], imgsz: int, python: Path) -> None:
        self._python, self._imgsz, self._folder = python, imgsz, peer_folder(dataset, imgsz, epochs=0)
        listing = self._folder / "exports.json"
        if not listing.exists():
            write_yolo_copy(self._folder, dataset.names, {"train": records, "val": records})
            self._work("export")
        paths = json.loads(listing.read_text())
        paths |= {"onnx in opencv": paths["onnx"], "tflite": peer_tflite(Path(paths["onnx"]))}
        listing.write_text(json.dumps(paths))
        self.forms = set(paths)

    def ms(self, form: str, clock: Callable[[], float]) -> float:
        self._work("deploy", form, clock.__name__)
        return json.loads((self._folder / "deploy.json").read_text())

    def _work(self, task: str, *arguments: str) -> None:
        command = [str(word) for word in (self._python, WORKER, task, self._folder, self._imgsz, 0, *arguments)]
        subprocess.run(command, check=True, cwd=self._folder, stdout=sys.stderr)


def peer_tflite(onnx_file: Path) -> str:
    """Its own exporter needs a converter that pins torch and NumPy, so its ONNX file goes through ours."""
    model = onnx.version_converter.convert_version(onnx.load(onnx_file), OPSET)
    path = onnx_file.with_suffix(".tflite")
    path.write_bytes(tflite_bytes(model, {}))
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", nargs="+", required=True, help="trained on that data")
    parser.add_argument("--imgsz", type=int, help="of our models; by default, each one's own")
    parser.add_argument("--peer-imgsz", type=int, default=640, help="0 leaves the peer out")
    parser.add_argument("--peer-python", type=Path, help="a Python that has the peer; by default it is installed")
    parser.add_argument("--mindspore-python")
    parser.add_argument("--cpu-time", action="store_true", help="for one core that other programs use too")
    options = parser.parse_args()
    if options.cpu_time and (usable_cores() > 1 or options.mindspore_python):
        parser.error("--cpu-time needs one core (taskset -c 0), and would miss the process of --mindspore-python.")

    dataset, clock = load_dataset(options.data), time.process_time if options.cpu_time else time.perf_counter
    records, peer = timed_records(training_splits(dataset)[1]), None
    if options.peer_imgsz:
        peer = Peer(dataset, records, options.peer_imgsz, options.peer_python or peer_python(*PEER_PACKAGES))
    settings = {"device": "cpu", "imgsz": options.imgsz or [], "mindspore_python": options.mindspore_python}
    for weights in options.weights:
        lines = [f"\n{weights}\n{'':16}  mAP50-95      ms  YOLO11n's ms  times as fast"]
        with quiet(True), tempfile.TemporaryDirectory() as scratch:
            for form, path in our_forms(weights, scratch, options).items():
                detector = lookonce.load(path, refine=False, dnn=form == "onnx in opencv", **settings)
                score, ms = our_map(detector, dataset), our_ms(detector, records, clock)
                lines.append(f"{form:16}{score:10.4f}{ms:8.1f}")
                if peer and form in peer.forms:  # at once, since a machine's speed drifts
                    peer_ms = peer.ms(form, clock)
                    lines[-1] += f"{peer_ms:14.1f}{peer_ms / ms:15.2f}"
        print("\n".join(lines))


if __name__ == "__main__":
    main()
