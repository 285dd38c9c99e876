"""How well `check.py --masks-from sam` outlines boxes: the IoU of its masks against true ones.

python -m benchmarks.masks_from_boxes --data path/to/coco --images 20
"""

import argparse
import time

import numpy as np

from utils.core.geometry.task_spec import TaskSpec
from utils.core.logs import progress_bar
from utils.datasets.load import load_dataset
from utils.tasks.masks_from_boxes import SAM, Outliner
from utils.tasks.registry import task_for
from utils.torch_utils import select_device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--images", type=int, default=20, help="the first of the data")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with_boxes, with_masks = (load_dataset(options.data, predict=name).records for name in ("boxes", "masks"))
    outliner, task = Outliner(SAM, select_device(options.device)), task_for(TaskSpec("masks"))

    began, ious = time.perf_counter(), []
    for record, truth in progress_bar(list(zip(with_boxes, with_masks, strict=True))[: options.images]):
        is_object = ~task.unscored(truth.labels)
        made = outliner.outlined_record(record).labels[is_object]
        ious += task.similarity(made, truth.labels[is_object]).diagonal().tolist()
    seconds = (time.perf_counter() - began) / options.images
    print(f"{len(ious)} objects: mean IoU {np.mean(ious):.3f}, median {np.median(ious):.3f}; {seconds:.1f} s an image")


if __name__ == "__main__":
    main()
