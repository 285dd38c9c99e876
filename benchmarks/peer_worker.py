"""Drive Ultralytics YOLO11n through its public API. Runs in the peer's environment, never in ours.

    python peer_worker.py train FOLDER IMGSZ EPOCHS MODEL
    python peer_worker.py predict|export|frontier FOLDER IMGSZ EPOCHS
    python peer_worker.py deploy FOLDER IMGSZ EPOCHS NAME CLOCK
    python peer_worker.py pace FOLDER IMGSZ EPOCHS DEVICE BATCH

FOLDER holds data.yaml. `train` writes run/ and seconds.json; `predict` writes detections/<epoch>.json; `export` exports
a model with random weights, and lists the files in exports.json; `deploy` writes the time that one of those takes
for a val image to deploy.json; `pace` trains with no validation but the last, and writes the clock at each epoch's end
to pace.json; `frontier` times the exports of three models with random weights, and writes frontier.json.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

LAUNCHED = time.monotonic()
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
SCORED_POINTS = 10


def train(folder: Path, imgsz: int, epochs: int, model_name: str) -> None:
    import resource

    import torch
    from ultralytics import YOLO

    seconds: list[float] = []
    model = YOLO(f"{model_name}.yaml")
    # Left alone, the peer keeps one core idle on a CPU.
    model.add_callback("on_train_epoch_start", lambda _: torch.set_num_threads(CORES))
    model.add_callback("on_model_save", lambda _: seconds.append(time.monotonic() - LAUNCHED))
    model.train(
        data=str(folder / "data.yaml"),
        imgsz=imgsz,
        epochs=epochs,
        pretrained=False,
        device="cpu",
        cache="ram",
        plots=False,
        save_period=1,
        project=str(folder),
        name="run",
        exist_ok=True,
    )
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024)
    (folder / "seconds.json").write_text(json.dumps({"seconds": seconds, "peak_mb": peak_mb}))


def pace(folder: Path, imgsz: int, epochs: int, device: str, batch_size: str) -> None:
    from ultralytics import YOLO

    ends: list[float] = []
    model = YOLO("yolo11n.yaml")
    model.add_callback("on_train_epoch_end", lambda _: ends.append(time.monotonic()))
    metrics = model.train(
        data=str(folder / "data.yaml"),
        imgsz=imgsz,
        epochs=epochs,
        batch=int(batch_size),
        pretrained=False,
        device=device,
        cache="ram",
        val=False,
        plots=False,
        project=str(folder),
    )
    (folder / "pace.json").write_text(json.dumps({"epoch_ends": ends, "map50": float(metrics.box.map50)}))


def predict(folder: Path, imgsz: int, epochs: int) -> None:
    from ultralytics import YOLO

    (folder / "detections").mkdir(exist_ok=True)
    # Shapes are slow to write and to score, so those models are scored only at their end.
    count = SCORED_POINTS if YOLO(folder / "run" / "weights" / "last.pt").task == "detect" else 1
    for epoch in sorted({max(1, round(epochs * (point + 1) / count)) for point in range(count)}):
        # Its validator, not predict(): that is the path on which the peer reports its own mAP.
        YOLO(folder / "run" / "weights" / f"epoch{epoch - 1}.pt").val(
            data=str(folder / "data.yaml"),
            imgsz=imgsz,
            device="cpu",
            plots=False,
            save_json=True,
            project=str(folder),
            name=f"val{epoch}",
            exist_ok=True,
        )
        found = folder / f"val{epoch}" / "predictions.json"  # absent when nothing was detected
        (folder / "detections" / f"{epoch}.json").write_text(found.read_text() if found.exists() else "[]")


def exported(model: Path | str, folder: Path, imgsz: int, kind: Callable[..., Any], **flags: object) -> dict[str, str]:
    int8 = {"int8": True, "data": str(folder / "data.yaml")}
    forms = {"onnx": ("onnx", {}), "openvino": ("openvino", {}), "openvino int8": ("openvino", int8)}
    return {
        name: kind(model).export(format=form, imgsz=imgsz, **flags, **options)
        for name, (form, options) in forms.items()
    }


def frontier(folder: Path, imgsz: int, _epochs: int) -> None:
    import cv2
    import torch
    from ultralytics import RTDETR, YOLO

    images = [cv2.imread(str(file)) for file in sorted((folder / "images" / "val").iterdir())]
    models = {"YOLO11n": (YOLO, "yolo11n"), "YOLO11l": (YOLO, "yolo11l"), "RT-DETR-L": (RTDETR, "rtdetr-l")}
    results: dict[str, dict[str, float]] = {name: {} for name in models}
    for name, (kind, stem) in models.items():
        # A dynamic export spares YOLO the padding. RT-DETR takes only squares.
        for runtime, path in exported(f"{stem}.yaml", folder, imgsz, kind, dynamic=kind is YOLO).items():
            model = kind(path)
            torch.set_num_threads(1)  # idle threads of torch would slow another runtime
            seconds = []
            for image in images * 2:
                began = time.perf_counter()
                model.predict(image, imgsz=imgsz, device="cpu", verbose=False)
                seconds.append(time.perf_counter() - began)
            results[name][runtime] = 1000 * statistics.mean(seconds[len(images) :])
    (folder / "frontier.json").write_text(json.dumps(results))


def export(folder: Path, imgsz: int, _epochs: int) -> None:
    from ultralytics import YOLO

    names = json.loads((folder / "data.yaml").read_text())["names"]
    description = YOLO("yolo11n.yaml").model.yaml | {"nc": len(names)}  # fewer classes make its head smaller
    (folder / "yolo11n.yaml").write_text(json.dumps(description))
    weights = folder / "yolo11n.pt"
    YOLO(folder / "yolo11n.yaml").save(weights)
    paths = {"torch": str(weights)} | exported(weights, folder, imgsz, YOLO)
    paths |= {form: YOLO(weights).export(format=form, imgsz=imgsz) for form in ("ncnn", "torchscript")}
    (folder / "exports.json").write_text(json.dumps(paths))


def keep_runtimes_to_our_cores() -> None:
    """Left alone, these count the host's cores, and their threads would fight over the ones that we may use."""
    import ncnn
    import onnxruntime
    from ai_edge_litert import interpreter

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model: Any, sess_options: Any = None, **flags: Any) -> None:
            options = sess_options or onnxruntime.SessionOptions()
            options.intra_op_num_threads = CORES
            super().__init__(model, options, **flags)

    class Net(ncnn.Net):
        def load_param(self, path: str) -> int:
            self.opt.num_threads = CORES
            return super().load_param(path)

    class Interpreter(interpreter.Interpreter):
        def __init__(self, *arguments: Any, **flags: Any) -> None:
            super().__init__(*arguments, **flags | {"num_threads": CORES})

    onnxruntime.InferenceSession, ncnn.Net, interpreter.Interpreter = Session, Net, Interpreter


def deploy(folder: Path, imgsz: int, _epochs: int, name: str, clock_name: str) -> None:
    import torch
    from ultralytics import YOLO

    keep_runtimes_to_our_cores()
    files, clock = sorted((folder / "images" / "val").iterdir()), getattr(time, clock_name)
    model = YOLO(json.loads((folder / "exports.json").read_text())[name], task="detect")
    predict_file = partial(model.predict, imgsz=imgsz, device="cpu", verbose=False, dnn=name == "onnx in opencv")
    predict_file(files[0])
    torch.set_num_threads(CORES if "torch" in name else 1)  # idle threads of torch would slow another runtime
    times = []
    for file in files:
        began = clock()
        predict_file(file)
        times.append(clock() - began)
    (folder / "deploy.json").write_text(json.dumps(1000 * statistics.median(times)))


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS=str(CORES), YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")
    os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true")  # the second silences OpenVINO's
    os.environ["YOLO_CONFIG_DIR"] = sys.argv[2]
    tasks: dict[str, Callable[..., None]] = {"train": train, "pace": pace, "predict": predict, "deploy": deploy}
    tasks |= {"export": export, "frontier": frontier}
    tasks[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), *sys.argv[5:])
