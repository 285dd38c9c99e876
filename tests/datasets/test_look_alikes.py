"""Look-alikes show the same objects: altered copies and neighbouring frames are, a fixed camera's photos are not."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from data_samples import training_splits
from helpers import ROOT, record

from benchmarks.look_alikes import ALTERATIONS
from utils.core.images import read_image
from utils.datasets import look_alikes
from utils.datasets.load import load_dataset
from utils.datasets.look_alikes import alike_pairs
from utils.datasets.thumbnails import SIDE, thumbnails_of

DATASETS = ROOT.parent / "shared" / "datasets"
needs_datasets = pytest.mark.skipif(not DATASETS.is_dir(), reason="../shared/datasets is absent")
UNLABELLED = replace(record([]), labelled_classes=frozenset())


def texture(seed, side=192):
    noise = np.random.default_rng(seed).integers(0, 256, (10, 10, 3), np.uint8)
    return cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC)


def thumbnails(images):
    greys = (cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_RGB2GRAY) for image in images)
    return np.stack([cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for grey in greys])


def sources_found(originals, copies):
    """For each copy that is found, the index of its look-alike."""
    count, pixels = len(originals), np.concatenate([originals, copies])
    pairs = alike_pairs([UNLABELLED] * len(pixels), pixels, range(count, len(pixels)), range(count))
    return {index - count: other for index, other in pairs}


@pytest.mark.parametrize("name", ALTERATIONS)
def test_an_altered_copy_is_found_and_another_picture_is_not(name):
    images = [texture(seed) for seed in range(8)]
    copies = thumbnails(map(ALTERATIONS[name], images))
    assert sources_found(thumbnails(images[:4]), copies) == {index: index for index in range(4)}


def test_a_large_set_is_searched_in_buckets_of_bounded_size(monkeypatch):
    monkeypatch.setattr(look_alikes, "BUCKET", 24)
    pixels = thumbnails(texture(seed, SIDE) for seed in range(200))
    assert sources_found(pixels, pixels[:40, :, ::-1]) == {index: index for index in range(40)}


def test_photos_from_a_fixed_camera_are_alike_only_with_the_same_objects():
    def photo(left, class_id):
        image = texture(0)
        image[90:102, left : left + 12] = (255, 225)[class_id]
        return image, replace(record([[left, 90, left + 12, 102]], classes=[class_id]), size=(192, 192))

    images, records = zip(photo(40, 0), photo(40, 1), photo(120, 0), photo(40, 0), strict=True)
    assert sorted(alike_pairs(records, thumbnails(images), range(4), range(4))) == [(0, 3), (3, 0)]


def test_plain_pictures_of_one_shape_are_not_crops_of_each_other():
    images = np.full((2, 192, 192, 3), 90, np.uint8)
    images[0, 60:100, 60:100] = images[1, 84:128, 92:136] = 255
    assert sources_found(*thumbnails(images)[:, None]) == {}


@needs_datasets
def test_few_chess_positions_are_alike_and_a_fifth_is_held_out():
    dataset = load_dataset(str(DATASETS / "chess"))
    records, everything = dataset.records, range(len(dataset.records))
    pairs = alike_pairs(records, thumbnails_of(dataset.source, records)[0], everything, everything)
    assert len(set(np.ravel(pairs))) < 0.05 * len(records)
    for count in (20, 200):
        _, val = training_splits(replace(dataset, splits={"train": records[:count]}))
        assert len(val) == count / 5


@needs_datasets
def test_neighbouring_frames_of_a_real_video_are_alike():
    paths = sorted((DATASETS / "mot" / "TUD-Campus" / "img1").iterdir())
    records, pixels = [replace(UNLABELLED, path=path) for path in paths], thumbnails(map(read_image, paths))
    assert len(set(np.ravel(alike_pairs(records, pixels, range(71), range(71))))) >= 0.9 * 71
    assert not alike_pairs(records, pixels, range(20), range(50, 71))


@needs_datasets
def test_altered_copies_of_real_photos_are_found():
    images = [read_image(val.path, val.size, 192) for val in load_dataset(str(DATASETS / "aquarium")).splits["val"]]
    for name in ("mirrored", "turned by 5 degrees", "padded by 10% on two sides", "cropped by 10% a side"):
        assert len(sources_found(thumbnails(images), thumbnails(map(ALTERATIONS[name], images)))) >= 0.95 * len(images)
