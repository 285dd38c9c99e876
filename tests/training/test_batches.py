from dataclasses import replace
from itertools import islice
from random import Random
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from helpers import record, write
from hypothesis import assume, given
from hypothesis import strategies as st

from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.load import load_dataset
from utils.errors import InputError
from utils.tasks.task import BOXES
from utils.training.bench import fixed_plan
from utils.training.loader.augment import Augmenter
from utils.training.loader.batches import Batches, Phase
from utils.training.loader.feed import Feed
from utils.training.loader.painter import choose_painter
from utils.training.loader.repeats import focus_weights

DEFAULT = fixed_plan()
MOVES = ["mosaic", "mixup", "scale", "translate", "degrees", "fliplr", "flipud", "hsv_h", "hsv_s", "hsv_v"]
OFF = dict.fromkeys([*MOVES, "focus"], 0)
CPU = torch.device("cpu")
FULL = Phase(1, mixing=True)


def create_augmenter(records, imgsz=128, names=(), **settings):
    own_settings = replace(DEFAULT, **settings)
    return Augmenter(own_settings, records, ImageCache(Framing(imgsz), 1e9), names)


def create_batches(records, batch_size=4, imgsz=128, seed=0, rank=0, ranks=1, **settings):
    augmenter = create_augmenter(records, imgsz, **settings)
    plan = replace(DEFAULT, batch_size=batch_size, imgsz=imgsz, seed=seed)
    return Batches(plan, augmenter, BOXES, 32, rank, ranks)


def feed(records, batch_size=4, workers=0, augment_on="host", **settings):
    images = ImageCache(Framing(128), 1e9)
    painter = choose_painter(augment_on, records, images, CPU)
    return Feed(create_batches(records, batch_size, **settings), images, CPU, workers, painter)


def as_arrays(source, host_batch):
    images = source.images_from(host_batch.image_parts, host_batch.size)
    targets = {name: tensor.numpy() for name, tensor in host_batch.targets.items()}
    return SimpleNamespace(images=images.numpy(), **targets)


def made(source, step, phase=FULL):
    return as_arrays(source, source.prepare(step, phase))


def scaled_image(record):
    return ImageCache(Framing(128), 0).get(record)


def planned_classes(records, steps=50, **settings):
    batches = create_batches(records, 20, **OFF | settings)
    return np.concatenate([batches.plan(step, FULL).targets["classes"] for step in range(steps)])


@pytest.fixture(scope="module")
def records(shapes):
    return load_dataset(str(shapes)).splits["train"]


@pytest.fixture(scope="module")
def white_box(tmp_path_factory):
    image = np.zeros((192, 256, 3), np.uint8)
    image[40:100, 60:160] = 255
    path = write(tmp_path_factory.mktemp("box") / "a.png", cv2.imencode(".png", image)[1].tobytes())
    return record([[60, 40, 160, 100]], size=(256, 192), path=path)


def test_with_everything_off_the_image_is_unchanged(white_box):
    source = feed([white_box], 1, **OFF)
    batch = made(source, 0)
    np.testing.assert_array_equal(batch.images[0], scaled_image(white_box))
    assert batch.boxes_xyxy[batch.classes >= 0].tolist() == [[30, 20, 80, 50]]


@given(step=st.integers(0, 10**6), zoom=st.sampled_from([0.75, 1]))
def test_boxes_move_with_their_pixels(white_box, step, zoom):
    moves = {"scale": 0.2, "translate": 0.03, "degrees": 15, "fliplr": 0.5, "flipud": 0.5}
    batch = made(feed([white_box], 1, **OFF | moves), step, Phase(zoom, True))
    rows, columns = np.nonzero(batch.images[0, ..., 0] > 150)
    pixels = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assume(min(pixels[:2]) > 1 and pixels[3] < batch.images.shape[1] - 1)  # cut off, a turned box's hull is loose
    np.testing.assert_allclose(batch.boxes_xyxy[0, 0], pixels, atol=1.5)


@given(step=st.integers(0, 10**6))
def test_mosaic_boxes_hold_their_objects(white_box, step):
    batch = made(feed([white_box], 1, **OFF | {"mosaic": 1, "focus": 0.5, "scale": 0.5, "fliplr": 0.5}), step)
    for left, top, right, bottom in batch.boxes_xyxy[batch.classes >= 0].round().astype(int):
        assert (batch.images[0, top + 1 : bottom - 1, left + 1 : right - 1] > 200).all()


@pytest.mark.parametrize("key", MOVES)
def test_each_setting_changes_the_images(records, key):
    plain, changed = (made(feed(records, 8, **settings), 0) for settings in (OFF, OFF | {key: 0.8}))
    assert np.abs(plain.images.astype(int) - changed.images).mean() > 0.2


def test_mixing_closes(records):
    closed = made(feed(records, **OFF | {"mosaic": 1, "mixup": 1}), 0, Phase(1, mixing=False))
    np.testing.assert_array_equal(closed.images, made(feed(records, **OFF), 0).images)


def test_a_batch_depends_on_seed_and_step_alone(records):
    source = feed(records, workers=3)
    streamed = [as_arrays(source, batch) for batch in islice(source.stream(5, lambda step: FULL), 4)]
    np.testing.assert_equal(vars(streamed[3]), vars(made(feed(records), 8)))
    assert not np.array_equal(streamed[3].images, made(feed(records, seed=1), 8).images)


@given(step=st.integers(0, 10**6), zoom=st.sampled_from([0.5, 1]))
def test_the_device_paints_what_the_host_paints(records, step, zoom):
    busy = {"mosaic": 0.7, "mixup": 0.3, "degrees": 30, "flipud": 0.5, "scale": 0.6}
    host, device = (made(feed(records, augment_on=on, **busy), step, Phase(zoom, True)) for on in ("host", "device"))
    difference = np.abs(host.images.astype(int) - device.images)
    assert difference.mean() < 0.5
    assert difference.max() < 10  # OpenCV 4 places a sample to 1/32 of a pixel
    np.testing.assert_array_equal(host.boxes_xyxy, device.boxes_xyxy)


def test_ranks_split_the_batch_of_one_process(records):
    halves = [made(feed(records, rank=rank, ranks=2), 3).images for rank in range(2)]
    np.testing.assert_array_equal(np.concatenate(halves), made(feed(records), 3).images)


def test_an_epoch_shows_every_image(records):
    source = feed(records, 5, **OFF)
    shown = {image.tobytes() for step in range(source.batches.steps_per_epoch) for image in made(source, step).images}
    assert shown == {scaled_image(image_record).tobytes() for image_record in records}


def test_a_mirrored_image_swaps_paired_classes(white_box):
    def labels(*pairs):
        flips = {"fliplr": 0.5, "flipud": 0.5, "flip_pairs": pairs}
        batches = create_batches([white_box], 1, names=("left", "car", "right"), **OFF | flips)
        planned = [batches.plan(step, FULL).targets for step in range(20)]
        return {(targets["boxes_xyxy"][0, 0, 0].item(), targets["classes"][0, 0].item()) for targets in planned}

    assert labels() == {(30, 0), (48, 0)}
    assert labels("right=left") == {(30, 0), (48, 2)}
    with pytest.raises(InputError, match=r"no class 'rihgt'\. Did you mean 'right'"):
        labels("left=rihgt")


def test_rare_classes_are_drawn_as_often_as_their_repeat_factor_says():
    records = [record([[9, 9, 99, 99]], [int(index < 2)]) for index in range(100)]

    def rare_boxes(**settings):
        classes = planned_classes(records, **settings)
        return (classes == 1).sum() / (classes >= 0).sum()

    assert rare_boxes(rare_share=0) == rare_boxes(rare_share=0.02) == 0.02
    expected = 2 * 5 / (2 * 5 + 98)  # a factor of sqrt(0.5 / 0.02)
    assert rare_boxes(rare_share=0.5) == pytest.approx(expected, abs=0.005)
    assert rare_boxes(rare_share=0.5, mosaic=1) == pytest.approx(expected, abs=0.03)


@given(x=st.integers(0, 600), y=st.integers(0, 440))
def test_with_focus_every_patch_holds_its_object_whole(x, y):
    settings = OFF | {"mosaic": 1, "focus": 1, "fliplr": 0.5, "flipud": 0.5}
    lone = record([[x, y, x + 40, y + 40]], size=(640, 480))
    targets = create_batches([lone], **settings).plan(x, FULL).targets
    boxes = targets["boxes_xyxy"][targets["classes"] >= 0]
    np.testing.assert_allclose(boxes[:, 2:] - boxes[:, :2], np.full((16, 2), 8), atol=1e-3)


def test_focus_favours_rare_classes_and_copes_with_empty_images():
    records = [record([[9, 9, 19, 19]], [int(index < 4)]) for index in range(68)]
    # 4 against 64 objects: a rare one's image has twice the weight, in three patches of four.
    classes = planned_classes(records, mosaic=1, focus=1)
    assert (classes == 1).sum() / (classes >= 0).sum() == pytest.approx(4 / 68 / 4 + 8 / 72 * 3 / 4, abs=0.015)
    assert (planned_classes([record([])] * 3, steps=1, mosaic=1, focus=1) == -1).all()


def test_no_image_takes_over_the_focus():
    crowded = record(np.tile([9, 9, 19, 19], (5000, 1)))
    weights = focus_weights([crowded, *[record([[9, 9, 19, 19]])] * 999])[1]
    assert 5 < weights[0] / weights[1] < 6


def test_a_crowded_image_loses_no_label():
    corners = np.random.default_rng(0).uniform(0, 630, (5000, 2))
    records = [record(np.hstack([corners, corners + 9])), record([[9, 9, 99, 99]])]
    targets = create_batches(records, 2, imgsz=640, **OFF).plan(0, FULL).targets
    assert sorted((targets["classes"] >= 0).sum(axis=1)) == [1, 5000]


def test_an_unknown_column_stays_with_its_object():
    records = []
    for number in range(6):
        plain = record([[9, 9, 300, 300], [340, 340, 630, 630]], [2 * number, 2 * number + 1])
        notes = np.array([f"class {class_id}" for class_id in plain.labels.classes], object)
        records.append(replace(plain, labels=plain.labels.with_columns(note=notes)))
    augmenter = create_augmenter(records, mosaic=1, mixup=0.5, degrees=20)
    samples = [augmenter.draw(Random(seed), records[seed], (128, 128), 1, mixing=True) for seed in range(6)]
    labels = augmenter.labels(samples)
    assert len(labels) > 12
    assert labels.note.tolist() == [f"class {class_id}" for class_id in labels.classes]
