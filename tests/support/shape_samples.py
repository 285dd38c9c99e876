"""A small trained model for each task beyond boxes, and generated data of the kind that they learnt."""

import numpy as np
from helpers import ROOT

from utils.core.geometry.affine import hulls
from utils.core.geometry.task_spec import TaskSpec
from utils.core.instances import Instances
from utils.datasets.shapes import write_shapes
from utils.tasks.registry import task_for

TASKS = ("masks", "oriented", "keypoints")
STORED = ROOT / "tests" / "stored" / "format6"


def weights_for(predict):
    return STORED / f"{predict}.safetensors"


def oriented_overlaps(first, second):
    """The (M, N) IoU by which corners are scored."""
    found, labels = (
        Instances(hulls(corners), np.zeros(len(corners), int), corners=corners, crowd=np.zeros(len(corners), bool))
        for corners in (first, second)
    )
    return task_for(TaskSpec("oriented")).similarity(found, labels)


def shapes_for(predict, folder):
    return write_shapes(folder, {"train": 24, "val": 9}, (128, 96), predict)[-1]
