import numpy as np
import pytest
from helpers import record
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scoring import coco_stats
from utils.core.geometry.boxes import areas, intersections
from utils.core.instances import Instances
from utils.inference.nms import Nms
from utils.metrics.average_precision import summarize
from utils.metrics.matching import match
from utils.video.writers import coco_results

COCO_ORDER = ["map50_95", "map50", "map75", "map_small", "map_medium", "map_large"]
COCO_ORDER += ["mar1", "mar10", "mar100", "mar_small", "mar_medium", "mar_large"]


def random_boxes(rng, count, grain):
    corners = rng.integers(0, 96 // grain, (count, 2)) * grain
    return np.concatenate([corners, corners + rng.integers(1, 160 // grain, (count, 2)) * grain], axis=1).astype(float)


@given(seed=st.integers(0, 2**32), grain=st.sampled_from([1, 16, 32]), most=st.sampled_from([12, 400]))
def test_all_twelve_figures_equal_pycocotools(seed, grain, most):
    """A coarse grain makes equal IoUs and IoUs right on a threshold; few distinct scores make ties."""
    rng = np.random.default_rng(seed)
    records, matches, results = [], [], []
    for image_id in range(1, 7):
        count = 0 if image_id == 2 else rng.integers(1, 9)
        truth = random_boxes(rng, count, grain)
        mask_areas = areas(truth) * rng.choice([0.5, 1], count)
        records.append(record(truth, rng.integers(0, 3, count), rng.random(count) < 0.2, mask_areas, image_id=image_id))
        near = np.repeat(truth, 2, axis=0)
        near[:, 2:] += rng.integers(0, 3, (2 * count, 2)) * grain
        boxes = np.concatenate([near, random_boxes(rng, rng.integers(most), grain)])
        classes = np.concatenate(
            [np.repeat(records[-1].labels.classes, 2), rng.choice([0, 0, 1, 3], len(boxes) - len(near))]
        )
        found = Instances(boxes, classes, confidence=rng.integers(1, 8, len(boxes)) / 8)[rng.permutation(len(boxes))]
        found = found[:0] if image_id == 3 else found
        matches.append(match(found, records[-1]))
        results += coco_results(found, records[-1].size, image_id, [1, 2, 3, 4])
    ours = summarize(matches[::-1], "abcd")
    expected = coco_stats(records, 4, results)
    assert [-1 if ours[key] is None else ours[key] for key in COCO_ORDER] == pytest.approx(expected, abs=1e-9)


def test_a_dense_image_is_matched_by_class_with_the_same_result(monkeypatch):
    rng = np.random.default_rng(0)
    truth = record(random_boxes(rng, 200, 16), rng.integers(0, 4, 200), rng.random(200) < 0.05)
    found = Instances(random_boxes(rng, 300, 16), rng.integers(1, 5, 300), confidence=rng.random(300))
    by_class = match(found, truth).outcome
    monkeypatch.setattr("utils.metrics.matching.PAIRS_AT_ONCE", 200 * 300)
    assert np.array_equal(match(found, truth).outcome, by_class)
    assert set(by_class.flat) == {-1, 0, 1}


def test_figures_by_hand():
    truth = record([[0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]], [0, 0, 1])
    boxes = np.array([[0, 0, 10, 10], [60, 60, 70, 70], [20, 20, 30, 30.0]])
    found = Instances(boxes, np.zeros(3, int), confidence=np.array([0.9, 0.8, 0.7]))
    metrics = summarize([match(found, truth)], "abc")
    a, b, c = metrics["classes"].values()
    assert (a["map50"], a["precision"], a["recall"]) == pytest.approx(((51 + 50 * 2 / 3) / 101, 2 / 3, 1))
    assert (b["map50"], b["boxes"], c["map50"], c["boxes"]) == (0, 1, None, 0)
    assert (metrics["map50"], metrics["images"], metrics["boxes"]) == (a["map50"] / 2, 1, 3)


@given(seed=st.integers(0, 2**32), max_det=st.sampled_from([3, 20, 1000]), agnostic=st.booleans(), multi=st.booleans())
def test_nms_equals_the_plain_greedy_rule(seed, max_det, agnostic, multi):
    rng = np.random.default_rng(seed)
    boxes, scores = random_boxes(rng, 80, 1), rng.random((80, 3))
    shared = intersections(boxes, boxes)
    iou = shared / (areas(boxes)[:, None] + areas(boxes) - shared)
    kept = []
    for cell, class_id in sorted(np.ndindex(80, 3), key=lambda pair: -scores[pair]):
        wanted = scores[cell, class_id] > 0.3 and class_id != 1 and (multi or class_id == scores[cell].argmax())
        if wanted and not any(iou[cell, other] > 0.4321 for other, its in kept if agnostic or its == class_id):
            kept.append((cell, class_id))
    cells, classes = Nms(0.3, 0.4321, max_det, multi, agnostic, classes=(0, 2)).select(boxes, scores)
    assert scores[cells, classes].tolist() == [scores[pair] for pair in kept[:max_det]]
    assert boxes[cells].tolist() == [boxes[cell].tolist() for cell, _ in kept[:max_det]]
