"""One CPU run of train.py, timed from before Python starts until it has exited, and scored by pycocotools."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.scoring import coco_stats, training_splits
from utils.core.files import ROOT
from utils.core.geometry.task_spec import TaskSpec
from utils.datasets.labels.records import Dataset


def whole_run(
    dataset: Dataset, imgsz: int | str, flags: Sequence[str], kept: Path | None = None, predict: str = "boxes"
) -> dict[str, float]:
    """The best weights are copied to `kept`."""
    with tempfile.TemporaryDirectory() as scratch:
        common = ["--data", str(dataset.source), "--device", "cpu", "--json"]
        common += ["--project", scratch, "--noplots"]  # the peer draws none either
        training = [
            sys.executable,
            str(ROOT / "train.py"),
            *common,
            "--imgsz",
            str(imgsz),
            "--predict",
            predict,
            *flags,
        ]
        began = time.monotonic()
        with subprocess.Popen(training, stdout=subprocess.PIPE) as process:
            assert process.stdout
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        if status:
            sys.exit("Training failed, as it says above.")
        trained = json.loads(output)
        if kept:
            shutil.copy(trained["weights"], kept)
        command = [sys.executable, str(ROOT / "val.py"), *common, "--weights", trained["weights"], "--save-json"]
        results = json.loads(Path(json.loads(subprocess.check_output(command))["predictions"]).read_text())

    val = training_splits(dataset)[1]
    image_numbers = {record.image_id: number for number, record in enumerate(val, 1)}
    for result in results:
        result.update(
            image_id=image_numbers[result["image_id"]], category_id=dataset.result_ids.index(result["category_id"]) + 1
        )
    map50_95, map50, *_ = coco_stats(val, len(dataset.names), results, TaskSpec(predict, dataset.keypoints))
    return {
        "seconds": seconds,
        "map50_95": map50_95,
        "map50": map50,
        "peak_mb": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        "validation_share": trained["validation_time"] / seconds,
    }
