"""Many masks in a large image."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from utils.core.geometry.affine import IDENTITY
from utils.core.geometry.masks import Heatmap, Patch, mask_column
from utils.core.instances import Instances
from utils.errors import InputError
from utils.inference.api.prediction import ImagePrediction
from utils.inference.api.result import Result


@pytest.fixture
def result():
    """606 triangles at 12 MP. The first overhangs the image, and the second has no pixel."""
    corners = np.random.default_rng(0).integers(0, 2900, (606, 2))
    corners[0] = 3980, -10
    boxes = np.hstack([corners, np.add(corners, (60, 40))]).astype(np.float32)
    boxes[1, 2:] = boxes[1, :2]
    masks = mask_column([Heatmap.of_patch(Patch(x, y, np.tri(40, 60, dtype=bool))) for x, y in corners.tolist()])
    matrices = np.tile(IDENTITY, (606, 1, 1))
    found = Instances(boxes, np.zeros(606, np.int64), confidence=np.ones(606), mask=masks, mask_matrix=matrices)
    return Result(ImagePrediction(SimpleNamespace(size=(4000, 3000)), found, None), ("a",))


def test_supervision_gets_the_same_masks_in_little_memory(result):
    assert isinstance(result[:2].to_supervision().mask, np.ndarray)
    tracemalloc.start()
    detections = result.to_supervision()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 12e6 and detections.mask.shape == (606, 3000, 4000)
    for index in (0, 1, 605):
        assert np.array_equal(detections.mask[index], result[index].masks[0])
    assert detections.mask[605].sum() == 820


def test_dense_masks_have_a_limit(result):
    with pytest.raises(InputError, match=r"606 of 4000x3000 take 7\.3 GB.*result\[:10\]\.masks"):
        result.masks  # noqa: B018
