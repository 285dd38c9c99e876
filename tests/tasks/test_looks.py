"""A network that is always right and sure must bring a loose shape exactly onto its label."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utils.core.crops import CROP_SIDE, HIGH, LOW, cut_crops
from utils.core.geometry.affine import hulls, inverted
from utils.core.geometry.keypoints import KeypointLayout
from utils.core.geometry.oriented import corners_of
from utils.core.geometry.task_spec import TaskSpec
from utils.core.instances import Instances
from utils.tasks.looks import Seen, look_for

seeds = st.integers(0, 10_000)


def objects(xywhr, predict, keypoints):
    corners = corners_of(xywhr * (1, 1, 1, 1, predict == "oriented"))
    shapes = {"oriented": {"corners": corners}, "keypoints": {"keypoints": keypoints}}.get(predict, {})
    return Instances(hulls(corners), np.zeros(len(xywhr), np.int64), **shapes)


def loose_pair(seed, predict):
    rng = np.random.default_rng(seed)
    xywhr = np.hstack([rng.uniform(200, 400, (5, 2)), rng.uniform(40, 90, (5, 2)), rng.uniform(-3, 3, (5, 1))])
    points = np.dstack([xywhr[:, None, :2] + rng.uniform(-15, 15, (5, 2, 2)), np.full((5, 2), 2)])
    truth = objects(xywhr, predict, points)
    found = objects(xywhr + rng.uniform(-1, 1, (5, 5)) * (4, 4, 6, 6, 0.2), predict, points + np.array([3, -2, -1]))
    look = look_for(TaskSpec(predict, KeypointLayout((0.05, 0.05)) if predict == "keypoints" else None))
    return look, truth, found, look.targets(truth.transformed(inverted(look.frames(found))))["points"]


@pytest.mark.parametrize("predict", ["boxes", "oriented", "keypoints"])
@given(seed=seeds)
def test_the_targets_lead_back_to_the_label(predict, seed):
    look, truth, found, points = loose_pair(seed, predict)
    moved = look.moved(found, Seen(points, np.zeros_like(points), np.ones((5, 1)), np.zeros((5, 0))))
    np.testing.assert_allclose(moved.boxes_xyxy, truth.boxes_xyxy, atol=0.01)
    if predict == "keypoints":
        np.testing.assert_allclose(moved.keypoints[..., :2], truth.keypoints[..., :2], atol=0.01)
        assert (moved.keypoints[..., 2] == found.keypoints[..., 2]).all()


@pytest.mark.parametrize("predict", ["boxes", "oriented", "keypoints"])
@given(seed=seeds)
def test_what_is_wholly_unsure_moves_nothing(predict, seed):
    look, _, found, points = loose_pair(seed, predict)
    seen = Seen(points, np.full_like(points, 1e4), np.ones((5, 1)), np.zeros((5, 0)))
    np.testing.assert_allclose(look.moved(found, seen).boxes_xyxy, found.boxes_xyxy, atol=0.01)
    assert (look.sureness(found, seen) < 1e-3).all()


@given(side=st.integers(8, 700), left=st.integers(0, 99), top=st.integers(0, 99))
def test_an_object_of_any_size_fills_the_middle_of_its_crop(side, left, top):
    image = np.zeros((1500, 1500, 3), np.uint8)
    box = np.array([[left, top, left + side, top + side]]) + 300
    image[box[0, 1] : box[0, 3], box[0, 0] : box[0, 2]] = 255
    (crop,) = cut_crops(image, look_for(TaskSpec()).frames(Instances(box, np.zeros(1, np.int64))))[..., 0] / 255
    centers = np.arange(CROP_SIDE) + 0.5
    assert [np.average(centers, weights=crop.sum(axis)) for axis in (0, 1)] == pytest.approx(
        [CROP_SIDE / 2] * 2, abs=0.2
    )
    assert np.sqrt(crop.sum()) == pytest.approx((HIGH - LOW) * CROP_SIDE, abs=0.5)
