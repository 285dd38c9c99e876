"""Drive Ultralytics YOLO11n through its public API. Runs in the peer's environment, never in ours.

    python peer_worker.py train|predict FOLDER IMGSZ EPOCHS

FOLDER holds data.yaml. `train` writes run/ and seconds.json; `predict` writes detections/<epoch>.json.
"""

import json
import os
import sys
import time
from pathlib import Path

LAUNCHED = time.monotonic()
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
SCORED_POINTS = 10


def train(folder: Path, imgsz: int, epochs: int) -> None:
    import resource

    import torch
    from ultralytics import YOLO

    seconds: list[float] = []
    model = YOLO("yolo11n.yaml")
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


def predict(folder: Path, imgsz: int, epochs: int) -> None:
    from ultralytics import YOLO

    (folder / "detections").mkdir(exist_ok=True)
    for epoch in sorted({max(1, round(epochs * (point + 1) / SCORED_POINTS)) for point in range(SCORED_POINTS)}):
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


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS=str(CORES), YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0")
    os.environ["YOLO_CONFIG_DIR"] = sys.argv[2]
    {"train": train, "predict": predict}[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
