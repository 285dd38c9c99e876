"""What masks, oriented boxes and keypoints cost beside boxes, from an image file to its result on the CPU.

python -m benchmarks.shape_costs

Each model is model n with new weights, and keeps its 20 best objects of 100 candidates, so that only the task differs.
The models take turns, and a time is the median. Run it on an idle machine.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import export
import lookonce
from models.definition import read_definition
from models.detector import DetectionModel
from utils.core.files import SAMPLES, visible_files
from utils.core.geometry.keypoints import COCO_POSE
from utils.core.geometry.task_spec import TaskSpec
from utils.core.images import read_image, scale_image
from utils.core.logs import quiet
from utils.inference.letterbox import network_batch, size_of
from utils.storage.checkpoints import Checkpoint, save_checkpoint
from utils.torch_utils import network_input

TASKS = TaskSpec(), TaskSpec("masks"), TaskSpec("oriented"), TaskSpec("keypoints", COCO_POSE)
OBJECTS, CANDIDATES, ROUNDS = 20, 100, 60


@torch.no_grad()
def write_model(task: TaskSpec, image_file: Path, imgsz: int, path: Path) -> float:
    """Returns the confidence threshold that leaves CANDIDATES."""
    torch.manual_seed(0)
    model = DetectionModel(read_definition("n"), ["a", "b", "c"], task)
    image = read_image(image_file)
    _, batch, _ = network_batch([scale_image(image, size_of(image), imgsz)], None, 32, centered=False)
    inputs = network_input(torch.from_numpy(batch))
    for _ in range(50):  # batch norm learns this image's statistics, so that the scores differ
        model(inputs)
    scores = model.eval().cells(inputs).scores()[0].amax(1)
    save_checkpoint(
        path,
        Checkpoint(model.definition.to_dict(), list(model.names), imgsz, {}, "", {}, model.state_dict(), task=task),
    )
    return scores.topk(CANDIDATES).values[-1].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--image", type=Path, default=visible_files(SAMPLES)[0])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, quiet(True):
        paths = [Path(scratch, f"{task.name}.safetensors") for task in TASKS]
        thresholds = [
            write_model(task, options.image, options.imgsz, path) for task, path in zip(TASKS, paths, strict=True)
        ]
        exports = [Path(file) for file in export.run(weights=paths, dynamic=True)]
        for backend, files in {"torch": paths, "onnxruntime": exports}.items():
            seconds: list[list[float]] = [[] for _ in TASKS]
            for _ in range(3):
                for file, threshold, own in zip(files, thresholds, seconds, strict=True):
                    # Loaded anew, since an idle runtime's threads would slow the one that is being timed.
                    detector = lookonce.load(file, device="cpu", conf_thres=threshold, max_det=OBJECTS)
                    for _ in range(ROUNDS):
                        began = time.perf_counter()
                        result = detector(options.image)
                        own.append(time.perf_counter() - began)
                    assert len(result) == OBJECTS
            ms = 1000 * np.array([statistics.median(own) for own in seconds])
            for task, own_ms in zip(TASKS, ms, strict=True):
                print(f"{backend:12}{task.name:10}{own_ms:6.1f} ms{own_ms / ms[0]:6.2f} times")


if __name__ == "__main__":
    main()
