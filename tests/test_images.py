import cv2
import numpy as np
import pytest
from helpers import picture, record, write
from PIL import ExifTags, Image, ImageOps

from utils.datasets.cache import ImageCache, Spill
from utils.errors import InputError
from utils.images import image_size, read_header, read_image
from utils.tiling import Framing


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
    cache = ImageCache(Framing(64), max_bytes=64 * 32 * 3)
    assert cache.get(first) is cache.get(first)
    assert cache.get(second) is not cache.get(second)
    np.testing.assert_array_equal(cache.get(second), cache.get(first))


@pytest.mark.parametrize(
    ("mode", "suffix"), [("CMYK", ".jpg"), ("CMYK", ".tif"), ("RGBA", ".png"), ("RGBA", ".tif"), ("P", ".bmp")]
)
def test_colours_survive_other_modes_and_alpha_is_dropped(tmp_path, mode, suffix):
    image = Image.new("RGB", (16, 8), (204, 102, 51)).convert(mode)
    if mode == "RGBA":
        image.putalpha(60)
    image.save(tmp_path / f"a{suffix}")
    assert np.abs(read_image(tmp_path / f"a{suffix}").astype(int) - (204, 102, 51)).max() < 4


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bits_follow_one_rule(tmp_path, suffix, channels):
    values = np.array([[0, 255, 256, 511, 4095, 65279, 65535]], np.uint16)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), np.dstack([values] * channels))
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), np.dstack([values // 256] * 3))


def test_a_cut_off_jpeg_keeps_what_it_has_and_a_trailer_is_no_damage(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    content = cv2.imencode(".jpg", noise)[1].tobytes()
    whole, cut = write(tmp_path / "a.jpg", content + b"a phone's video"), write(tmp_path / "b.jpg", content[:3000])
    assert (read_header(whole).cut_off, read_header(cut).cut_off) == (False, True)
    np.testing.assert_array_equal(read_image(cut)[:14], read_image(whole)[:14])
    assert (read_image(cut)[-8:] == 128).all()


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif", ".webp"])
def test_other_cut_off_files_are_known_from_their_ends(tmp_path, suffix):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match="cannot be read as an image"):
        read_header(write(path, path.read_bytes()[:1500]))


def test_what_memory_cannot_hold_goes_to_a_bounded_file(tmp_path):
    paths = [picture(tmp_path / f"{index}.png", (200, 100)) for index in range(3)]
    records = [record([], size=(200, 100), path=path) for path in paths]
    cache = ImageCache(Framing(64), 64 * 32 * 3, Spill(64 * 32 * 3, 0))
    first = list(map(cache.get, records))
    for path in paths:
        path.unlink()
    np.testing.assert_array_equal(list(map(cache.get, records[:2])), first[:2])
    with pytest.raises(InputError, match=r"2\.png: cannot be read"):
        cache.get(records[2])
