import numpy as np
import pytest
from helpers import picture, record
from PIL import ExifTags, Image, ImageOps

from utils.datasets.cache import ImageCache
from utils.images import image_size, read_image


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_upright_rgb(tmp_path, suffix, orientation):
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[:32, :32] = (255, 0, 0)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"a{suffix}"
    Image.fromarray(pixels).save(path, exif=exif, quality=95) if suffix != ".tif" else Image.fromarray(pixels).save(
        path, exif=exif
    )
    source = Image.fromarray(pixels)
    source.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(source)
    assert image_size(path) == upright.size
    assert np.abs(read_image(path) - np.asarray(upright, int)).mean() < 3
    assert np.abs(read_image(path, upright.size, 32) - np.asarray(upright.reduce(4), int)).mean() < 6


@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0"])
def test_size_and_pixels_agree_with_damaged_exif_or_a_turn_in_xmp_alone(tmp_path, exif):
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif, xmp=b'<x tiff:Orientation="6"/>')
    assert image_size(tmp_path / "a.jpg") == read_image(tmp_path / "a.jpg").shape[1::-1] == (8, 4)


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "I;16"])
def test_other_modes_become_three_channels(tmp_path, mode):
    Image.new(mode, (8, 4)).save(tmp_path / "a.png")
    image = read_image(tmp_path / "a.png")
    assert (image.shape, image.dtype) == ((4, 8, 3), np.uint8)


def test_the_cache_decodes_once_and_stays_in_its_bounds(tmp_path):
    first, second = (record([], size=(200, 100), path=picture(tmp_path / name)) for name in ("a.jpg", "b.jpg"))
    cache = ImageCache(64, max_bytes=64 * 32 * 3)
    assert cache.get(first) is cache.get(first)
    assert cache.get(second) is not cache.get(second)
    np.testing.assert_array_equal(cache.get(second), cache.get(first))
