from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest
from helpers import record, write
from hypothesis import given
from hypothesis import strategies as st

from utils.config import resolve_settings
from utils.datasets.augment import Augmenter
from utils.datasets.batches import Batches, Phase
from utils.datasets.cache import ImageCache
from utils.datasets.load import load_dataset
from utils.settings import TrainSettings

DEFAULT = resolve_settings(TrainSettings, {})
OFF = dict.fromkeys(["mosaic", "mixup", "scale", "translate", "degrees", "fliplr", "flipud", "hsv_h", "hsv_s", "hsv_v"], 0)
FULL = Phase(1, mixing=True)


def batches(records, batch_size=4, rank=0, ranks=1, **settings):
    return Batches(Augmenter(replace(DEFAULT, **settings), records, ImageCache(128, 1e9)), batch_size, 32, rank, ranks)


@pytest.fixture(scope="module")
def records(shapes):
    return load_dataset(str(shapes)).splits["train"]


@pytest.fixture(scope="module")
def white_box(tmp_path_factory):
    image = np.zeros((192, 256, 3), np.uint8)
    image[40:100, 60:160] = 255
    path = write(tmp_path_factory.mktemp("box") / "a.png", cv2.imencode(".png", image)[1].tobytes())
    return record([[60, 40, 160, 100]], size=(256, 192), path=path)


def test_with_everything_off_a_picture_is_the_image(white_box):
    source = batches([white_box], 1, **OFF)
    batch = source.make(0, FULL)
    np.testing.assert_array_equal(batch.images[0], source.augmenter.cache.get(white_box))
    assert batch.boxes_xyxy[batch.classes >= 0].tolist() == [[30, 20, 80, 50]]


@given(step=st.integers(0, 10**6), zoom=st.sampled_from([0.75, 1]))
def test_boxes_move_with_their_pixels(white_box, step, zoom):
    moves = {"scale": 0.2, "translate": 0.03, "degrees": 15, "fliplr": 0.5, "flipud": 0.5}
    batch = batches([white_box], 1, **OFF | moves).make(step, Phase(zoom, True))
    rows, columns = np.nonzero(batch.images[0, ..., 0] > 150)
    np.testing.assert_allclose(
        batch.boxes_xyxy[0, 0], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1.5
    )


@given(step=st.integers(0, 10**6))
def test_mosaic_boxes_hold_their_objects(white_box, step):
    batch = batches([white_box], 1, **OFF | {"mosaic": 1, "scale": 0.5, "fliplr": 0.5}).make(step, FULL)
    for left, top, right, bottom in batch.boxes_xyxy[batch.classes >= 0].round().astype(int):
        assert (batch.images[0, top + 1 : bottom - 1, left + 1 : right - 1] > 200).all()


@pytest.mark.parametrize("key", OFF)
def test_each_setting_changes_the_pictures(records, key):
    plain, changed = (batches(records, 8, **settings).make(0, FULL) for settings in (OFF, OFF | {key: 0.8}))
    assert np.abs(plain.images.astype(int) - changed.images).mean() > 0.2


def test_mixing_closes(records):
    closed = batches(records, **OFF | {"mosaic": 1, "mixup": 1}).make(0, Phase(1, mixing=False))
    np.testing.assert_array_equal(closed.images, batches(records, **OFF).make(0, FULL).images)


def test_a_batch_depends_on_seed_and_step_alone(records):
    streamed = list(islice(batches(records).stream(5, lambda step: FULL, workers=3), 4))
    np.testing.assert_equal(streamed[3], batches(records).make(8, FULL))
    assert (streamed[3].images != batches(records, seed=1).make(8, FULL).images).any()


def test_ranks_split_the_batch_of_one_process(records):
    halves = [batches(records, rank=rank, ranks=2).make(3, FULL).images for rank in range(2)]
    np.testing.assert_array_equal(np.concatenate(halves), batches(records).make(3, FULL).images)


def test_an_epoch_shows_every_image(records):
    source = batches(records, 5, **OFF)
    shown = {image.tobytes() for step in range(source.steps_per_epoch) for image in source.make(step, FULL).images}
    assert shown == {source.augmenter.cache.get(each).tobytes() for each in records}
