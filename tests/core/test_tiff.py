"""TIFFs that are not plain 8-bit."""

import sys

import numpy as np
import pytest
import tifffile
from helpers import picture, write

from utils.core.images import decode_image, read_header, read_image
from utils.datasets.load import load_dataset
from utils.errors import InputError

RGB = np.full((100, 120, 3), (50, 30, 10), np.uint8)
RGB[20:80, 20:80] = 200, 120, 40
GREY = np.tile(np.arange(256, dtype=np.uint8), (16, 1))


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(256), np.uint16(16), np.float32(1 / 255)], ids=repr)
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(("photometric", "bands"), [("rgb", 3), ("minisblack", 3), ("minisblack", 4), ("rgb", 9)])
def test_the_first_three_bands_are_the_picture(tmp_path, capfd, scale, planes, photometric, bands):
    samples = np.dstack([RGB, np.full((100, 120, bands - 3), 7, np.uint8)]) * scale
    samples = np.moveaxis(samples, 2, 0) if planes == "separate" else samples
    extra = {"extrasamples": [0] * (bands - 3)} if photometric == "rgb" and bands > 3 else {}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, samples, photometric=photometric, planarconfig=planes, compression="lzw", **extra)
    assert read_header(path).size == (120, 100)
    np.testing.assert_array_equal(read_image(path), RGB)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (GREY.astype(np.int16) * 4 - 500, {}),
        (GREY.astype(np.int32) * 1000 - 70_000, {"tile": (16, 16)}),
        (GREY.astype(np.float64) / 10 + 20, {"bigtiff": True}),
        (GREY.astype(np.uint16) * 4 + 7000, {"byteorder": ">", "compression": "zstd"}),
        (65535 - GREY.astype(np.uint16) * 257, {"photometric": "miniswhite"}),
        (np.dstack([GREY, GREY[:, ::-1]]).astype(np.uint16) * 16, {"extrasamples": [2], "photometric": "minisblack"}),
    ],
    ids=["signed", "32 bits", "degrees", "big-endian", "white is zero", "alpha"],
)
def test_any_type_of_sample_is_brought_to_eight_bits(tmp_path, samples, options):
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    assert np.abs(read_image(tmp_path / "a.tif").astype(int) - GREY[..., None]).max() <= 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_deep_tiff_gives_pixels_or_our_error(tmp_path):
    path, rng = tmp_path / "a.tif", np.random.default_rng(0)
    tifffile.imwrite(path, RGB[:30, :30].astype(np.float32), photometric="rgb")
    whole = path.read_bytes()
    with pytest.raises(InputError, match="damaged"):
        read_header(write(path, whole[:-100]))
    for _ in range(300):
        content = bytearray(whole)
        content[rng.integers(250)] ^= 1 << rng.integers(8)
        try:
            image = decode_image(bytes(content), "a")
        except InputError as error:
            assert str(error).startswith("a: ")
        else:
            assert (image.shape[2], image.dtype) == (3, np.uint8)


def test_only_such_tiffs_need_tifffile(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "deep.tif", GREY.astype(np.uint16))
    monkeypatch.setitem(sys.modules, "tifffile", None)
    for name in ("a.png", "a.jpg", "a.tif"):
        assert read_image(picture(tmp_path / name)).shape == (100, 200, 3)
    with pytest.raises(InputError, match="pip install tifffile imagecodecs"):
        read_header(tmp_path / "deep.tif")


def test_an_earlier_run_resumes_without_the_tiffs_that_it_could_not_read(tmp_path):
    picture(tmp_path / "images" / "a.tif")
    for name in "abcd":
        write(tmp_path / "labels" / f"{name}.txt", "0 0.5 0.5 0.2 0.2")
    tifffile.imwrite(tmp_path / "images" / "b.tif", GREY.astype(np.uint16))
    digest = load_dataset(str(tmp_path)).digest
    tifffile.imwrite(tmp_path / "images" / "c.tif", GREY.astype(np.float32))
    tifffile.imwrite(tmp_path / "images" / "d.tif", RGB, photometric="minisblack", planarconfig="contig")
    assert len(load_dataset(str(tmp_path)).records) == 4
    assert [record.path.stem for record in load_dataset(str(tmp_path), resumed_digest=digest).records] == ["a", "b"]
