"""12-bit and thermal images: their range comes from the data, and every command applies it."""

import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from helpers import ROOT, SAMPLE, write
from PIL import Image

import detect
import export
import lookonce
import train
import val
from utils.core.images import read_image, write_image
from utils.core.input_spec import FULL_SIXTEEN_BITS, OWN_RANGE, InputSpec, own_range
from utils.datasets.load import load_dataset
from utils.datasets.value_range import choose_input_spec
from utils.errors import InputError
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS, LAST

THERMAL = InputSpec(dtype="uint16", value_range=(7000, 8020))
RAMP = np.tile(np.arange(256, dtype=np.uint8), (16, 1))
PIXELS = read_image(SAMPLE).clip(40, 220)  # its own range is not the model's
STORED = ROOT / "tests" / "stored" / "format2" / "weights"


def thermal(pixels):
    return pixels.astype(np.uint16) * 4 + 7000


def dataset_of(folder, images):
    for number, image in enumerate(images):
        write(folder / "labels" / f"{number}.txt", "0 0.5 0.5 0.2 0.2")
        write_image(folder / "images" / f"{number}.png", image)
    return load_dataset(str(folder))


def as_pngs(data, folder, convert):
    """A copy of a generated set. Each image has a black and a white corner."""
    shutil.copytree(data.parent, folder)
    for path in (folder / "images").rglob("*.jpg"):
        pixels = read_image(path)
        pixels[:4, :4], pixels[-4:, -4:] = 0, 255
        write_image(path.with_suffix(".png"), convert(pixels))
        path.unlink()
    return folder / data.name


@pytest.fixture(scope="module")
def twins(shapes, tmp_path_factory):
    """The same pictures in 8 bits, and as a thermal camera's counts."""
    folder = tmp_path_factory.mktemp("twins")
    return as_pngs(shapes, folder / "plain", np.copy), as_pngs(shapes, folder / "deep", thermal)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("thermal") / "a.safetensors"
    save_checkpoint(path, replace(load_checkpoint(DEMO_WEIGHTS), input_spec=THERMAL))
    return path


@pytest.mark.parametrize(
    ("images", "start", "value_range"),
    [
        ([thermal(RAMP[:, :200]), thermal(RAMP[:, 100:])], OWN_RANGE, (7000, 8020)),
        ([RAMP.astype(np.uint16) * 15 + 64], OWN_RANGE, (0, 4096)),
        ([RAMP.astype(np.uint16)[:, 100:150] * 257], OWN_RANGE, (0, 65536)),
        ([RAMP, RAMP[::-1, ::-1], thermal(RAMP)], OWN_RANGE, (7000, 8020)),
        ([thermal(RAMP) + level for level in (0, 9000, 20_000)], OWN_RANGE, None),
        ([RAMP], FULL_SIXTEEN_BITS, None),
        ([thermal(RAMP)], FULL_SIXTEEN_BITS, (7000, 8020)),
        ([RAMP], THERMAL, (7000, 8020)),
        ([thermal(RAMP[:, 50:200])], THERMAL, (7000, 8020)),
        ([thermal(RAMP) + 800], THERMAL, (7800, 8820)),
    ],
    ids=[
        *("thermal", "12 bits", "widened", "mixed", "drifting"),
        *("8 bits", "from old weights", "8 bits from thermal", "same camera", "other camera"),
    ],
)
def test_the_range_comes_from_the_data_or_from_a_start_that_suits_it(tmp_path, images, start, value_range):
    assert choose_input_spec(dataset_of(tmp_path, images), start).value_range == value_range


@pytest.mark.parametrize("missing", [np.uint16(0), np.int16(-9999), np.float32("nan"), np.float32(-3.4e38)], ids=repr)
def test_stuck_pixels_and_missing_data_do_not_widen_a_range(missing):
    samples = thermal(RAMP).astype(missing.dtype)
    samples[:4], samples[10, 10::20] = missing, 16383
    assert own_range(samples) == (7000, 8020)
    assert OWN_RANGE.pixels(samples)[8, :, 0].tolist() == list(range(256))


@pytest.mark.parametrize("tile", [False, 64])
def test_training_sees_the_same_pixels_and_resumes_with_its_range(twins, tiny, interrupt, tile):
    plain, deep = ({**tiny, "data": data, "epochs": 1, "tile": tile} for data in twins)
    expected = Path(train.run(**plain)["save_dir"])
    interrupt(lambda state: state.step == 2, **deep, name="deep")
    folder = Path(train.run(resume="runs/train/deep")["save_dir"])
    assert load_checkpoint(folder / LAST).input_spec == THERMAL
    found, wanted = load_checkpoint(folder / LAST).weights, load_checkpoint(expected / LAST).weights
    assert all(found[name].equal(wanted[name]) for name in wanted)


def test_scores_exports_and_the_example_agree_with_eight_bits(twins, weights):
    plain, deep = twins
    (onnx,) = export.run(weights=weights, data=deep, out=".")
    for model in (weights, onnx):
        scores = [val.run(weights=model, data=data, noplots=True)["map50_95"] for data in (plain, deep)]
        assert scores[0] == scores[1] > 0.3
    write_image(Path("plain.png"), PIXELS)
    write_image(Path("deep.png"), thermal(PIXELS))
    script = [sys.executable, "-I", ROOT / "examples" / "opencv_only.py", onnx]
    printed = [subprocess.check_output([*script, name]) for name in ("plain.png", "deep.png")]
    assert printed[0] == printed[1] != b""


def test_every_kind_of_input_takes_the_models_range(weights, tmp_path):
    detector, deep, path = lookonce.load(weights), thermal(PIXELS), tmp_path / "a.png"
    write_image(path, deep)
    content, expected = path.read_bytes(), detector(PIXELS)
    assert len(expected) > 3
    for source in (path, content, io.BytesIO(content), Image.open(path), deep, deep.astype(np.float32), PIXELS / 255):
        result = detector(source)
        assert result == expected and np.array_equal(result.plot(), expected.plot())
    assert detector(Image.fromarray(deep[..., 1])) == detector(PIXELS[..., 1])
    assert detector(path, tile=256) == detector(PIXELS, tile=256)
    folder = Path(detect.run(weights=weights, source=path, save_jsonl=True, nosave=True)["save_dir"])
    boxes = json.loads((folder / "predictions.jsonl").read_text())["boxes"]
    np.testing.assert_allclose([box["conf"] for box in boxes], expected.conf, atol=1e-4)


def test_a_thermal_video_takes_it_too(weights):
    grey = cv2.cvtColor(PIXELS, cv2.COLOR_RGB2GRAY)
    with av.open("a.mkv", "w") as video:
        stream = video.add_stream("ffv1", width=grey.shape[1], height=grey.shape[0], pix_fmt="gray16le")
        video.mux([*stream.encode(av.VideoFrame.from_ndarray(thermal(grey), "gray16le")), *stream.encode()])
    detector = lookonce.load(weights)
    (result,) = detector.stream("a.mkv")
    assert len(result) and result == detector(grey)


@pytest.mark.parametrize("convert", [thermal, lambda pixels: pixels.astype(np.uint16) * 16], ids=["thermal", "12 bits"])
def test_a_model_of_eight_bit_images_scales_each_by_its_own_range(convert):
    pixels = read_image(SAMPLE)
    pixels[:4, :4], pixels[-4:, -4:] = 0, 255
    detector = lookonce.load(DEMO_WEIGHTS)
    assert detector(convert(pixels)) == detector(pixels)


@pytest.mark.parametrize("name", ["best.safetensors", "best.onnx"])
def test_earlier_formats_divide_by_256(name):
    deep = thermal(PIXELS) * 3
    np.testing.assert_array_equal(lookonce.load(STORED / name)(deep)[:0].plot(), deep >> 8)


def test_an_image_outside_the_range_is_mentioned_once(capsys):
    spec = InputSpec(dtype="uint16", value_range=(1, 2))
    assert all(spec.pixels(thermal(RAMP)).min() == 255 for _ in range(2))
    assert capsys.readouterr().err.count("blank to this model") == 1


def test_an_ensemble_needs_one_range(weights):
    other = THERMAL._replace(value_range=(0, 4096))
    save_checkpoint(Path("other.safetensors"), replace(load_checkpoint(weights), input_spec=other))
    with pytest.raises(InputError, match="different ranges of values"):
        detect.run(weights=[weights, "other.safetensors"], source=SAMPLE)
