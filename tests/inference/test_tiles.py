import numpy as np
import pytest
from helpers import ROOT, record
from hypothesis import given
from hypothesis import strategies as st

import detect
import export
import lookonce
import train
import val
from benchmarks.specks import write_specks
from utils.core.geometry.boxes import areas, overlaps
from utils.core.images import read_image
from utils.core.instances import Instances
from utils.core.tiling import Framing, tile_windows
from utils.datasets.cache import ImageCache
from utils.datasets.cutouts import cut_into_tiles
from utils.datasets.load import load_dataset
from utils.errors import InputError
from utils.inference.nms import Nms
from utils.inference.tiles import merge_tiles

SIZE = (1000, 700)
WINDOWS = tile_windows(SIZE, 256, 0.2)


def seen_in(window, boxes, jitter=0):
    """What a good model gives for a tile: each part that it sees enough of."""
    cut = np.clip(boxes, np.tile(window[:2], 2), np.tile(window[2:], 2)) - np.tile(window[:2], 2)
    cut = cut[(cut[:, 2:] - cut[:, :2]).min(axis=1) > 6]
    return of_one_class((cut + jitter).clip(0, 256).astype(np.float32), confidence=0.8)


def of_one_class(boxes, confidence):
    return Instances(boxes, np.zeros(len(boxes), int), confidence=np.full(len(boxes), confidence))


def merged(boxes, in_whole=(), rng=None):
    in_tiles = [seen_in(window, np.array(boxes, float), rng.uniform(-1, 1, 4) if rng else 0) for window in WINDOWS]
    whole = of_one_class(np.reshape(in_whole, (-1, 4)).astype(float), confidence=0.9)
    return Nms(0.25, 0.45, 100).suppress(merge_tiles(in_tiles, WINDOWS, whole)).boxes_xyxy


@given(st.tuples(st.integers(1, 5000), st.integers(1, 5000)), st.integers(64, 2000), st.floats(0.05, 0.5))
def test_tiles_cover_the_image_and_overlap(size, side, overlap):
    windows = tile_windows(size, side, overlap)
    assert (windows.min(axis=0)[:2].tolist(), tuple(windows.max(axis=0)[2:])) == ([0, 0], size)
    assert (windows[:, 2:] - windows[:, :2] == np.minimum(size, side)).all()
    assert all((np.diff(np.unique(windows[:, axis])) <= side * (1 - overlap) + 1).all() for axis in (0, 1))


@given(st.integers(0, 10**6), st.booleans())
def test_an_object_of_any_size_anywhere_gives_one_box(seed, seen_whole):
    rng = np.random.default_rng(seed)
    sides = np.exp(rng.uniform(np.log(16), np.log(650), 2))
    corner = rng.uniform(0, SIZE - sides)
    box = np.r_[corner, corner + sides]
    (found,) = merged([box], [box + rng.uniform(-0.05, 0.05, 4) * np.tile(sides, 2)] * seen_whole, rng)
    assert overlaps(found[None], box[None]) > 0.75


def test_neighbours_on_a_seam_stay_apart():
    boxes = [[150, 100, 300, 130], [150, 132, 300, 160], [250, 300, 262, 312], [263, 300, 275, 312]]
    assert sorted(merged(boxes).tolist()) == sorted(boxes)


def test_training_tiles_hold_their_objects_pixels_and_the_whole_holds_the_large_ones(shapes):
    (source, *_) = load_dataset(str(shapes)).splits["train"]
    framing = Framing(64, 64)
    *tiles, whole = dict.fromkeys(cut_into_tiles([source], framing))
    cache, image = ImageCache(framing, 64 * 64 * 3), read_image(source.path)
    for tile in tiles:
        left, top, right, bottom = tile.window
        assert np.array_equal(cache.get(tile), image[top:bottom, left:right])
    assert cache.get(whole).shape == (48, 64, 3)
    assert len(whole.labels) == len(source.labels)

    sparse = cut_into_tiles([record([[1100, 1100, 1112, 1112]], size=(4096, 4096))], Framing(320, 320))
    assert [areas(tile.labels.boxes_xyxy).tolist() for tile in sparse] == [[144], [], []]


def test_tiles_find_what_a_whole_image_cannot_and_every_command_remembers_them(tmp_path):
    data = write_specks(tmp_path / "specks", {"train": 3, "val": 1}, side=1024, count=60)
    flags = {"weights": ROOT / "data" / "demo.safetensors", "single_cls": True}
    weights = train.run(data=data, **flags, imgsz=128, tile="auto", epochs=3, device="cpu", noplots=True)["weights"]
    assert val.run(weights=weights, noplots=True)["map50"] > 0.8
    assert val.run(weights=weights, noplots=True, tile=0)["map50"] < 0.05
    (image,) = tmp_path.glob("specks/images/val/*")
    count = detect.run(weights=weights, source=image, conf_thres=0.35, nosave=True)["boxes"]
    exported = lookonce.load(export.run(weights=weights)[0], conf_thres=0.35)
    assert count == len(exported(image)) == pytest.approx(60, abs=15)


def test_a_count_is_not_taken_for_a_side():
    with pytest.raises(InputError, match="--tile 4 is a tile's side in pixels"):
        detect.run(tile=4)
