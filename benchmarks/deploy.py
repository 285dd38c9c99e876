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
from collections.abc import Iterator, Sequence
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
from utils.export.tflite_graph import OPSET, tflite_bytes
from utils.video.writers import coco_results

TIMED_FILES = 30
PEER_PACKAGES = ("onnx", "onnxruntime", "onnxslim", "openvino", "nncf", "ncnn", "pnnx", "ai-edge-litert")
Row = tuple[str, float, float]  # name, milliseconds, mAP50-95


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


def our_rows(forms: dict[str, str], dataset: Dataset, options: argparse.Namespace) -> Iterator[Row]:
    val = training_splits(dataset)[1]
    for name, path in forms.items():
        settings = {"imgsz": options.imgsz or [], "mindspore_python": options.mindspore_python}
        detector = lookonce.load(path, device="cpu", refine=False, dnn=name == "onnx in opencv", **settings)
        category_ids = [dataset.names.index(class_name) + 1 for class_name in detector.names]
        results = []
        for image_id, record in enumerate(val, 1):
            found = detector(record.path, conf_thres=0.001, iou_thres=0.6, max_det=300)
            detections = Instances(found.xyxy, found.cls, confidence=found.conf)
            results += coco_results(detections, record.size, image_id, category_ids)
        times = []
        for record in timed_records(val):
            began = time.perf_counter()
            detector(record.path)
            times.append(time.perf_counter() - began)
        yield name, 1000 * statistics.median(times), coco_stats(val, len(dataset.names), results)[0]


def peer_times(dataset: Dataset, imgsz: int, python: Path) -> dict[str, float]:
    """Its exports are kept for the next run."""
    folder, records = peer_folder(dataset, imgsz, epochs=0), timed_records(training_splits(dataset)[1])
    listing = folder / "exports.json"

    def work(task: str) -> None:
        subprocess.run([python, WORKER, task, folder, str(imgsz), "0"], check=True, cwd=folder, stdout=sys.stderr)

    if not listing.exists():
        write_yolo_copy(folder, dataset.names, {"train": records, "val": records})
        work("export")
    paths = json.loads(listing.read_text())
    if "tflite" not in paths:
        paths |= {"onnx in opencv": paths["onnx"], "tflite": peer_tflite(Path(paths["onnx"]))}
        listing.write_text(json.dumps(paths))
    work("deploy")
    return json.loads((folder / "deploy.json").read_text())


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
    options = parser.parse_args()

    dataset, peer = load_dataset(options.data), {}
    if options.peer_imgsz:
        peer = peer_times(dataset, options.peer_imgsz, options.peer_python or peer_python(*PEER_PACKAGES))
    for weights in options.weights:
        with quiet(True), tempfile.TemporaryDirectory() as scratch:
            rows = list(our_rows(our_forms(weights, scratch, options), dataset, options))
        print(f"\n{weights}\n{'':16}      ms  mAP50-95  YOLO11n's ms  times as fast")
        for name, ms, score in rows:
            beside = f"{peer[name]:14.1f}{peer[name] / ms:15.2f}" if name in peer else ""
            print(f"{name:16}{ms:8.1f}{score:10.4f}{beside}")


if __name__ == "__main__":
    main()
