"""Mask and keypoint AP against pycocotools, on COCO's own label files."""

import contextlib
import io

import numpy as np
import pytest
from helpers import SHARED, needs_shared
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from utils.core.geometry.affine import scale_and_shift
from utils.core.geometry.masks import Heatmap, mask_column
from utils.core.geometry.task_spec import TaskSpec
from utils.core.instances import Instances
from utils.datasets.load import load_dataset
from utils.metrics.evaluate import validation_result
from utils.tasks.registry import task_for
from utils.video.writers import coco_results

pytestmark = needs_shared
COPIES = 4  # of each label, so that a crowded image has more than COCO's 20 for keypoints


def near_the_labels(record, rng):
    """Detections of every quality: moved copies of the labels, crowds too."""
    labels = record.labels[np.tile(np.arange(len(record.labels)), COPIES)]
    sides = labels.boxes_xyxy[:, 2:] - labels.boxes_xyxy[:, :2]
    columns = {"confidence": rng.random(len(labels)).astype(np.float32)}
    if "mask" in labels:
        patches = map(lambda mask, matrix: mask.patch(matrix, None), labels.mask, labels.mask_matrix)
        columns["mask"] = mask_column([Heatmap.of_patch(patch) for patch in patches])
        columns["mask_matrix"] = scale_and_shift(np.ones_like(sides))
    else:
        is_missing = labels.keypoints[..., 2:] == 0
        points = np.where(is_missing, labels.boxes_xyxy[:, None, :2], labels.keypoints[..., :2])
        points = points + rng.normal(0, 0.03, points.shape) * sides[:, None]
        columns["keypoints"] = np.insert(points, 2, 0.9, axis=2).astype(np.float32)
    found = Instances(labels.boxes_xyxy, labels.classes, **columns).shifted(rng.normal(0, 0.05, sides.shape) * sides)
    return found.with_columns(boxes_xyxy=found.boxes_xyxy.clip(0, record.size * 2).astype(np.float32))


@pytest.mark.parametrize(
    ("file", "predict", "kind"),
    [
        ("coco80/annotations/instances_val2017.json", "masks", "segm"),
        ("people/annotations/person_keypoints_val2017.json", "masks", "segm"),
        ("people/annotations/person_keypoints_val2017.json", "keypoints", "keypoints"),
    ],
)
def test_ap_equals_pycocotools(file, predict, kind):
    dataset, rng = load_dataset(str(SHARED / file), predict=predict), np.random.default_rng(0)
    records = dataset.records
    assert any(record.labels.crowd.any() for record in records)
    found = [near_the_labels(record, rng) for record in records]
    metrics = validation_result(
        dataset.names, records, found, task=task_for(TaskSpec(predict, dataset.keypoints))
    ).metrics

    rows = []
    for record, detections in zip(records, found, strict=True):
        rows += coco_results(detections, record.size, record.image_id, dataset.result_ids)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(SHARED / file)
        truth.dataset.setdefault("info", {})
        evaluation = COCOeval(truth, truth.loadRes(rows), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    keys = ["map50_95", "map50", "map75", *(["map_small"] if kind == "segm" else []), "map_medium", "map_large"]
    assert 0.1 < metrics["map50_95"] < 0.9
    assert [metrics[key] for key in keys] == pytest.approx(evaluation.stats[: len(keys)], abs=1e-9)
