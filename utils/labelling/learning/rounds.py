"""Training in the background: short runs of train.py, one after another."""

import json
import math
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from utils.core.files import write_atomic, writing
from utils.core.geometry.boxes import xyxy_to_xywh
from utils.datasets.labels.records import Record
from utils.errors import LookonceError
from utils.storage.run_folders import BEST

FEWEST_PICTURES = 4  # with objects
EPOCHS = 12
# A few pictures need more epochs than that. These are pictures drawn in a round: the first rounds are to end soon.
FEWEST_DRAWS = 200, 400, 800, 1500
VAL_SHARE, MOST_VAL = 0.05, 8
FLAGS = (
    *("--data", "data.yaml", "--project", ".", "--name", "run"),
    *("--time", "20m", "--predict", "boxes", "--noplots"),
    *("--val-period", "1000", "--patience", "0", "--save-every", "1h"),  # only the end counts
    *("--filter-decay", "0.2"),  # it adds up over rounds that go on from each other
    *("--precision", "fp32"),  # as the features in the cache are
    "--feature-cache",
    *("--cache-gb", "0.1"),
)


class Rounds:
    """One thread may use it. `folder` keeps the latest weights as round-N.safetensors, for the next sitting too."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._scratch = self.folder / "running"
        self._process: subprocess.Popen[bytes] | None = None
        numbers = [path.stem.removeprefix("round-") for path in folder.glob("round-*.safetensors")]
        self.count = max((int(number) for number in numbers if number.isdecimal()), default=0)

    @property
    def weights(self) -> Path | None:
        path = self.folder / f"round-{self.count}.safetensors"
        return path if path.is_file() else None

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self, records: Sequence[Record], names: Sequence[str], start_flags: Sequence[str], device: str) -> None:
        """The latest of the `records` is last. `start_flags` name the weights to start from."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        # The assistant scores a round on the pictures that follow it. So val takes turns among the older ones, and
        # none is lost to training.
        with_objects = [record for record in records if len(record.labels)]
        val_count = min(math.ceil(VAL_SHARE * len(with_objects)), MOST_VAL)
        val = random.Random(self.count).sample(with_objects[: len(with_objects) // 2], val_count)
        train = [record for record in records if record not in val]
        write_atomic(self._scratch / "train.json", _as_coco(train, names), sync=False)
        write_atomic(self._scratch / "val.json", _as_coco(val, names), sync=False)
        write_atomic(self._scratch / "data.yaml", "train: train.json\nval: val.json\n", sync=False)

        draws = FEWEST_DRAWS[min(self.count, len(FEWEST_DRAWS) - 1)]
        epochs = max(EPOCHS, math.ceil(draws / len(train)))
        flags = [*FLAGS, *start_flags, "--device", device, f"--epochs={epochs}", f"--seed={self.count}"]
        # Threads that spin while they wait would take the page's time.
        variables = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OMP_WAIT_POLICY": "PASSIVE"}
        with writing(self._scratch), (self._scratch / "log.txt").open("wb") as log_file:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.round_process", *flags],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                cwd=self._scratch,
                env=os.environ | variables,
                creationflags=getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0),  # Windows has no nice
            )

    def collect(self) -> Path | None:
        """The new weights, if a round has just ended."""
        if self._process is None or (code := self._process.poll()) is None:
            return None
        self._stop()
        if code:
            log_file = self._scratch / "log.txt"
            raise LookonceError(f"training in the background ended with code {code}. {log_file} says why.")
        earlier, latest = self.weights, self.folder / f"round-{self.count + 1}.safetensors"
        with writing(latest):
            (self._scratch / "run" / BEST).replace(latest)
            self.count += 1
            if earlier:
                earlier.unlink()
        shutil.rmtree(self._scratch, ignore_errors=True)
        return latest

    def close(self) -> None:
        """Give up the round that is running. The log of one that has failed stays."""
        if self.is_running:
            self._stop()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


def _as_coco(records: Sequence[Record], names: Sequence[str]) -> str:
    """It points to the pictures where they lie."""
    images, annotations = [], []
    for number, record in enumerate(records, 1):
        width, height = record.size
        images.append({"id": number, "file_name": str(record.path.absolute()), "width": width, "height": height})
        for box, class_id in zip(
            xyxy_to_xywh(record.labels.boxes_xyxy).tolist(), record.labels.classes.tolist(), strict=True
        ):
            annotations.append({"image_id": number, "category_id": class_id + 1, "bbox": box})
    annotations = [{"id": number, **annotation} for number, annotation in enumerate(annotations, 1)]
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})
