import io
import zlib

import cv2
import numpy as np
import pytest
from helpers import picture, record, serving, write
from PIL import ExifTags, Image, ImageOps

from utils.core.image_decoding import pillow_samples
from utils.core.images import decode_image, read_header, read_image
from utils.core.input_spec import OWN_RANGE
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache, Spill
from utils.datasets.cutouts import cut_into_tiles
from utils.datasets.load import load_dataset
from utils.errors import InputError
from utils.video.urls import fetch_image

HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64)
CORNER = np.zeros((64, 128, 3), np.uint8)
CORNER[:32, :32] = (255, 0, 0)


def encoded(image, form, **options):
    file = io.BytesIO()
    try:
        image.save(file, form, **options)
    except (KeyError, OSError):
        pytest.skip(f"this Pillow does not write such a {form}")
    return file.getvalue()


def turned_by(orientation):
    """An EXIF block, and CORNER as it is shown with it."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    source = Image.fromarray(CORNER)
    source.info["exif"] = exif.tobytes()
    return exif, np.asarray(ImageOps.exif_transpose(source), int)


def png_chunk(kind, data):
    return len(data).to_bytes(4, "big") + kind + data + zlib.crc32(kind + data).to_bytes(4, "big")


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
    assert read_header(path).size == upright.size
    assert np.abs(read_image(path) - np.asarray(upright, int)).mean() < 3
    assert np.abs(read_image(path, upright.size, 32) - np.asarray(upright.reduce(4), int)).mean() < 6


@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0"])
def test_size_and_pixels_agree_with_damaged_exif_or_a_turn_in_xmp_alone(tmp_path, exif):
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif, xmp=b'<x tiff:Orientation="6"/>')
    assert read_header(tmp_path / "a.jpg").size == read_image(tmp_path / "a.jpg").shape[1::-1] == (8, 4)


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


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["avif", "zstd tiff", "rgba tiff", "16-bit tiff", "png with its exif last"])
def test_header_and_pixels_are_upright_whatever_the_name(tmp_path, kind, orientation):
    exif, upright = turned_by(orientation)
    image = Image.fromarray(CORNER)
    if kind == "avif":
        content = encoded(image, "AVIF", exif=exif)
    elif kind == "zstd tiff":
        content = encoded(image, "TIFF", exif=exif, compression="zstd")
    elif kind == "rgba tiff":
        content = encoded(image.convert("RGBA"), "TIFF", exif=exif)
    elif kind == "16-bit tiff":
        content = encoded(Image.fromarray(CORNER[..., 0].astype(np.uint16) * 257), "TIFF", exif=exif)
        upright = upright[..., :1]
    else:
        content = encoded(image, "PNG")
        content = content[:-12] + png_chunk(b"eXIf", exif.tobytes()[6:]) + content[-12:]
    path = write(tmp_path / "a.jpg", content)
    assert read_header(path).size == upright.shape[1::-1]
    assert np.abs(read_image(path) - upright).mean() < 3
    assert np.abs(OWN_RANGE.pixels(pillow_samples(Image.open(io.BytesIO(content)))) - upright).mean() < 3


@pytest.mark.parametrize("suffix", [".avif", ".gif", ".jfif", ".jpe", ".jp2", ".ppm", ".qoi", ".tga"])
def test_a_data_set_in_a_rarer_format_is_read_and_a_cut_file_is_noticed(tmp_path, suffix):
    content = encoded(Image.fromarray(CORNER), Image.registered_extensions().get(suffix, suffix))
    path = write(tmp_path / "images" / f"a{suffix}", content)
    write(tmp_path / "labels" / "a.txt", "0 0.125 0.25 0.25 0.5")
    (found,) = load_dataset(str(tmp_path)).records
    assert found.labels.boxes_xyxy.tolist() == [[0, 0, 32, 32]]
    assert np.abs(read_image(found.path) - CORNER.astype(int)).mean() < 3
    if not content.startswith(b"\xff\xd8"):
        with pytest.raises(InputError, match="damaged"):
            read_header(write(path, content[: len(content) * 9 // 10]))


def test_a_format_that_is_not_read_is_named_and_stops_no_data_set(tmp_path):
    picture(tmp_path / "images" / "a.jpg")
    for name in ("a.heic", "b.HEIC", "stray.heic"):
        write(tmp_path / "images" / name, HEIC)
    for name in ("a.txt", "b.txt"):
        write(tmp_path / "labels" / name, "0 0.5 0.5 0.2 0.2")
    dataset = load_dataset(str(tmp_path))
    assert [found.path.name for found in dataset.records] == ["a.jpg"]
    assert any("b.HEIC: is in the HEIC format" in str(problem) for problem in dataset.problems)
    assert "orphan_label" not in [problem.kind for problem in dataset.problems]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.heic", lambda: HEIC, "is in the HEIC format"),
        ("a.jxl", lambda: b"\xff\x0a" + bytes(64), "is in the JPEG XL format"),
        ("a.jpg", lambda: encoded(Image.fromarray(CORNER), "EPS"), "is in the EPS format"),
        ("a.dng", lambda: encoded(Image.fromarray(CORNER), "TIFF"), "is in the camera RAW format"),
        ("a.mp4", lambda: b"\0\0\0\x20ftypisom" + bytes(64), "is a video"),
        ("a.mkv", lambda: b"\x1a\x45\xdf\xa3" + bytes(64), "is a video"),
        ("a.jpg", lambda: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.jpg", lambda: b"", "it is empty"),
        ("a.txt", lambda: b"0 0.5 0.5 0.2 0.2", "in no format that Lookonce knows"),
    ],
)
def test_a_refusal_gives_the_true_cause(tmp_path, name, content, cause):
    path = write(tmp_path / name, content())
    for read in (read_header, read_image):
        with pytest.raises(InputError, match=cause) as raised:
            read(path)
        assert not any(word in raised.value.reason for word in ("remove", "damaged"))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("form", ["AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "QOI", "TGA", "TIFF", "WEBP"])
def test_a_damaged_image_gives_pixels_or_our_error(form):
    rng = np.random.default_rng(0)
    whole = encoded(Image.fromarray(CORNER[24:40, 24:40]), form)
    for _ in range(40):
        content = bytearray(whole[: rng.integers(len(whole) // 2, 2 * len(whole))])
        content[rng.integers(len(content))] ^= 1 << rng.integers(4)
        try:
            image = decode_image(bytes(content), "a")
        except InputError as error:
            assert str(error).startswith("a: ")
        else:
            assert (image.ndim, image.shape[2], image.dtype) == (3, 3, np.uint8)


@pytest.mark.parametrize("pillows_limit", [Image.MAX_IMAGE_PIXELS, None])
def test_an_image_from_a_url_has_the_pixel_limit(tmp_path, monkeypatch, pillows_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    content = encoded(Image.new("1", (8, 8)), "PNG")
    header = png_chunk(b"IHDR", (14_000).to_bytes(4, "big") * 2 + content[24:29])
    write(tmp_path / "a.png", content[:8] + header + content[33:])
    with serving(tmp_path) as url, pytest.raises(InputError, match=r"a\.png: has over 178,956,970 pixels"):
        fetch_image(f"{url}/a.png")


def test_a_download_that_breaks_off_is_no_image(tmp_path):
    length = picture(tmp_path / "a.jpg").stat().st_size
    with serving(tmp_path, cut_at=length - 50) as url, pytest.raises(InputError, match="it broke off"):
        fetch_image(f"{url}/a.jpg")


@pytest.mark.parametrize("tile", [0, 64, 1000])
@pytest.mark.parametrize("new_size", [(800, 400), (200, 400), (100, 50)])
def test_an_image_that_is_replaced_by_one_of_another_size_stops_the_run(tmp_path, tile, new_size):
    framing = Framing(64, tile=tile)
    original = record([10, 10, 30, 30], size=(400, 200), path=picture(tmp_path / "a.jpg", (400, 200)))
    first, cache = cut_into_tiles([original], framing)[0], ImageCache(framing, 0)
    assert cache.get(first).shape[1::-1] == cache.size(first)
    picture(original.path, new_size)
    with pytest.raises(InputError, match=rf"a\.jpg: was 400x200 .* but is {new_size[0]}x{new_size[1]}"):
        cache.get(first)
