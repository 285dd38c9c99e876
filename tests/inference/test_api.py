"""lookonce.load, torch.hub.load and OpenGL textures."""

import ctypes
import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library

import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLE, same_boxes, write
from PIL import Image

import detect
import lookonce
from utils.core.images import read_image
from utils.errors import InputError
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.tasks.registry import TASKS
from utils.tasks.task import Task

PIXELS = read_image(SAMPLE)


@pytest.fixture(scope="module")
def detector():
    return lookonce.load(DEMO_WEIGHTS, device="cpu")


def skip_without_egl():
    if not find_library("EGL"):
        pytest.skip("needs Mesa's EGL: apt install libegl1 libgl1 libegl-mesa0 libgl1-mesa-dri")


@pytest.fixture
def gl():
    skip_without_egl()
    import moderngl
    import torchvision  # noqa: F401 - before the context, as docs/deploying.md says: later tests need it

    context = moderngl.create_context(standalone=True, backend="egl")
    yield context
    context.release()


def egl_handles():
    egl = ctypes.CDLL(find_library("EGL"))
    egl.eglGetCurrentContext.restype = egl.eglGetCurrentDisplay.restype = ctypes.c_void_p
    return {"gl_context": egl.eglGetCurrentContext(), "gl_display": egl.eglGetCurrentDisplay()}


def gl_state():
    """The active unit, and the bindings and packing that reading a texture needs."""
    values = []
    for key in (0x84E0, 0x8069, 0x8CAA, 0x8CA6, 0x88ED, 0x0D02, 0x0D05):
        values.append(ctypes.c_int())
        ctypes.CDLL(find_library("GL")).glGetIntegerv(key, ctypes.byref(values[-1]))
    return [value.value for value in values]


@pytest.mark.parametrize(
    "form",
    [
        lambda: SAMPLE,
        lambda: str(SAMPLE),
        lambda: Image.fromarray(PIXELS).convert("RGBA"),
        lambda: PIXELS.transpose(2, 0, 1),
        lambda: PIXELS / 255,
        lambda: PIXELS.astype(np.uint16) * 257,
        lambda: torch.tensor(PIXELS).permute(2, 0, 1).div(255).requires_grad_(),
    ],
)
def test_every_kind_of_input_gives_the_same_boxes(detector, form):
    assert same_boxes(detector(form()), detector(PIXELS), pixels=1)


def test_a_large_jpeg_gives_the_same_boxes_however_it_is_given(detector, tmp_path):
    path = tmp_path / "large.jpg"
    large = Image.fromarray(PIXELS).resize((2400, 1800))
    large.save(path, xmp=b'<x tiff:Orientation="6"/>')
    expected, content = detector(np.asarray(Image.open(path))), path.read_bytes()
    just_written = io.BytesIO()
    just_written.write(content)
    with path.open("rb") as file:
        sources = [path, Image.open(path), content, bytearray(content), just_written, file]
        assert [detector(source) == expected for source in sources] == [True] * 6
        with pytest.raises(InputError, match="must not be overwritten"):
            detector(file).save(path)
    with pytest.raises(InputError, match="closed file"):
        detector(file)

    detect.run(weights=DEMO_WEIGHTS, device="cpu", source=path, save_jsonl=True, nosave=True)
    boxes = json.loads((tmp_path / "runs/detect/exp/predictions.jsonl").read_text())["boxes"]
    assert len(boxes) > 0
    np.testing.assert_allclose([box["xyxy"] for box in boxes], expected.xyxy, atol=0.01)


def test_a_result_is_compared_indexed_and_iterated(detector):
    result = detector(PIXELS)
    rows = json.loads(result.to_json())
    assert result == detector(PIXELS.copy())
    renamed = result[:]
    renamed.names = result.names[::-1]
    assert result != result[1:] and result != rows and result != renamed
    for selection, expected in [
        (0, rows[:1]),
        (-1, rows[-1:]),
        (np.int64(1), rows[1:2]),
        (torch.tensor(1), rows[1:2]),
        ([2, 0], [rows[2], rows[0]]),
        ([], []),
        (slice(1, 3), rows[1:3]),
        ([True] + [False] * (len(rows) - 1), rows[:1]),
    ]:
        assert json.loads(result[selection].to_json()) == expected
    assert [json.loads(box.to_json()) for box in result] == [[row] for row in rows]
    assert result[1] in result and result[0].plot().shape == PIXELS.shape
    with pytest.raises(IndexError):
        result[len(result)]


def test_a_list_or_a_batch_gives_a_list(detector):
    tall = PIXELS.swapaxes(0, 1)
    results = detector([PIXELS, tall, PIXELS[..., 0]])
    assert same_boxes(results[1], detector(tall))
    assert len(detector(torch.zeros(2, 3, 64, 64))) == 2
    assert detector([]) == []


def test_a_result_draws_saves_and_serializes(detector, tmp_path):
    source = shutil.copy(SAMPLE, tmp_path)
    result = detector(source)
    first = json.loads(result.to_json())[0]
    assert (first["name"], first["xyxy"]) == (result.names[result.cls[0]], result.xyxy[0].tolist())
    assert (result.plot() != PIXELS).any()
    assert np.array_equal(read_image(result.save("out/a.png")), result.plot())
    assert len(result[result.conf > result.conf[2]]) == 2
    assert set(detector(source, classes=[first["name"]]).cls) == {first["cls"]}
    assert len(detector(source, max_det=1)) == 1 < len(detector(source))
    with pytest.raises(InputError, match="must not be overwritten"):
        result.save(source)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (PIXELS * 1.0, {}, "has no known scale"),
        (np.zeros((5, 5, 5), np.uint8), {}, "is not an image"),
        (ROOT / "data", {}, "data: is a folder, not an image"),
        (b"<html>", {}, "the bytes object: cannot be read as an image .it is a web page"),
        (io.StringIO("a"), {}, "is open as text"),
        (Image.open(io.BytesIO(SAMPLE.read_bytes()[:3000])), {}, "cannot be decoded by Pillow .*truncated"),
        (None, {}, "NoneType is not an image"),
        ("absent.jpg", {}, "absent.jpg: cannot be read"),
        (PIXELS, {"conf_tres": 0.5}, "Did you mean 'conf_thres'"),
    ],
)
def test_bad_input(detector, source, settings, message):
    with pytest.raises(InputError, match=message):
        detector(source, **settings)


@pytest.mark.parametrize("backend", ["torch", "onnxruntime", "opencv", "openvino"])
def test_threads_share_a_detector(demo_onnx, backend):
    detector = lookonce.load(DEMO_WEIGHTS if backend == "torch" else demo_onnx, backend=backend, device="cpu")
    images = [np.roll(PIXELS, 40 * shift, axis=1) for shift in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert all(map(same_boxes, pool.map(detector, images * 5), list(map(detector, images)) * 5))


def test_importing_loading_and_calling_change_no_global_state():
    script = """
import logging, os, random, signal, sys, warnings
import cv2, numpy, torch

def state():
    return (
        dict(os.environ), list(sys.path), list(warnings.filters), logging.root.handlers[:], os.getcwd(),
        signal.getsignal(signal.SIGINT), random.getstate(), numpy.random.get_state()[1].tolist(), cv2.getNumThreads(),
        torch.get_rng_state().tolist(), torch.get_num_threads(), torch.backends.cudnn.benchmark,
    )

before = state()
import lookonce
assert lookonce.load("data/demo.safetensors")("data/images/shapes1.jpg")
assert [index for index, (old, new) in enumerate(zip(before, state())) if old != new] == []
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_the_hub_gives_what_yolov5s_users_expect(detector, tmp_path):
    model = torch.hub.load(str(ROOT), "custom", path=str(DEMO_WEIGHTS), source="local", device="cpu")
    results, expected = model([SAMPLE, PIXELS]), detector(SAMPLE)
    table = results.pandas().xyxy[0]
    assert list(table.columns) == ["xmin", "ymin", "xmax", "ymax", "confidence", "class", "name"]
    np.testing.assert_allclose(table.iloc[:, :4], expected.xyxy, atol=0.01)
    assert table["name"].tolist() == [model.names[class_id] for class_id in expected.cls]
    height, width = PIXELS.shape[:2]
    assert results.xywhn[0][0, 2].item() == pytest.approx((table.xmax[0] - table.xmin[0]) / width)
    assert (len(results), results.files, len(results.tolist())) == (2, ["shapes1.jpg", "image1.jpg"], 2)
    assert str(results).startswith(f"image 1/2: {height}x{width} ")
    assert len(results.crop()) == len(list(tmp_path.glob("runs/detect/exp/crops/*/*.jpg"))) == 2 * len(expected)
    results.save()
    assert np.shape(results.render()[0]) == read_image(tmp_path / "runs/detect/exp2/shapes1.jpg").shape

    model.conf, model.classes = 0.5, [int(expected.cls[0])]
    assert model(PIXELS, size=256, augment=True).pred[0][:, 5].unique().tolist() == model.classes
    assert len(model(torch.zeros(2, 3, 64, 64))) == 2


def test_the_hub_lives_beside_a_users_own_utils(demo_onnx, tmp_path):
    write(tmp_path / "utils.py", "MINE = True")
    write(tmp_path / "models.py", "MINE = True")
    script = """
import sys, torch, utils
model = torch.hub.load(sys.argv[1], "custom", path=sys.argv[2], source="local")
import models
assert len(model(sys.argv[3]).pandas().xyxy[0]) and models.MINE and sys.modules["utils"].MINE

# Any of these would fail if it imported a module of ours late.
model.classes, model.multi_label = [0, 1], True
with open(sys.argv[3], "rb") as file:
    results = model([sys.argv[3], file], size=100, augment=True)
results.print(), results.save(), results.render(), results.tolist()
assert results.crop() and len(model(torch.zeros(1, 3, 64, 64))) == 1
exported = torch.hub.load(sys.argv[1], "custom", path=sys.argv[4], source="local")
assert len(exported(sys.argv[3]).xyxy[0])
"""
    subprocess.run([sys.executable, "-c", script, ROOT, DEMO_WEIGHTS, SAMPLE, demo_onnx], check=True)


def test_a_detector_and_a_result_have_only_the_released_names(detector):
    def public_names(value):
        return {name for name in dir(value) if not name.startswith("_")}

    assert public_names(detector) == {"names", "task", "imgsz", "backend", "device", "stream", "from_texture"}
    shapes = {"masks", "polygons", "obb", "keypoints"}
    of_streams, methods = {"frame", "seconds", "track_id"}, {"plot", "save", "to_json", "to_supervision"}
    assert public_names(detector(PIXELS)) == {"xyxy", "conf", "cls", "names", *shapes, *of_streams, *methods}


def test_results_are_drawn_by_the_predictors_task(monkeypatch):
    class Inverting(Task):
        def draw(self, image, instances, captions, thickness):
            return 255 - image

    monkeypatch.setitem(TASKS, "boxes", Inverting)
    assert np.array_equal(lookonce.load(DEMO_WEIGHTS, device="cpu")(PIXELS)[:1].plot(), 255 - PIXELS)
    model = torch.hub.load(str(ROOT), "custom", path=DEMO_WEIGHTS, source="local", device="cpu")
    assert np.array_equal(model(PIXELS).render()[0], 255 - PIXELS)


def test_the_commands_are_imported_from_lookonce_only_when_asked_for():
    script = """
import sys, lookonce
assert not {"train", "detect", "torch", "numpy"} & set(sys.modules)
from lookonce import detect, train
assert detect is sys.modules["detect"] and train.run and lookonce.val.run and "torch" not in sys.modules
assert not hasattr(lookonce, "utils")
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_choosing_where_nms_runs_does_not_crash_after_opengl_has_loaded():
    skip_without_egl()
    script = """
import moderngl, torch
from utils.inference.backends.device_nms import nms_runs_on, triton_would_crash

assert not triton_would_crash()
context = moderngl.create_context(standalone=True, backend="egl")
print(triton_would_crash(), nms_runs_on(torch.device("cuda")))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if done.stdout.startswith("False"):
        pytest.skip("no triton here, or an OpenGL driver without LLVM")
    assert done.stdout.split() == ["True", "False"]
    assert "Import torchvision before" in done.stderr


@pytest.mark.parametrize(("channels", "dtype"), [(3, "f1"), (4, "f1"), (3, "f4")])
def test_a_texture_gives_its_pixels_boxes_and_the_gl_state_stays(gl, detector, channels, dtype):
    pixels = np.dstack([PIXELS, PIXELS[..., :1]])[:, 1:, :channels]
    data = pixels if dtype == "f1" else pixels / np.float32(255)
    texture = gl.texture(pixels.shape[1::-1], channels, data.tobytes(), dtype=dtype)
    gl.texture((4, 4), 4).use(3)
    gl.simple_framebuffer((8, 8)).use()
    ctypes.CDLL(find_library("GL")).glPixelStorei(0x0D02, 7)
    before = gl_state()
    textured = lookonce.load(DEMO_WEIGHTS, device="cpu", enable_gl_texture=True, **egl_handles())
    assert same_boxes(textured.from_texture(texture.glo), detector(pixels))
    assert same_boxes(textured.from_texture(texture.glo, bottom_up=True), detector(pixels[::-1]))
    with pytest.raises(InputError, match="does not exist"):
        textured.from_texture(999)
    assert (gl_state(), gl.error) == (before, "GL_NO_ERROR")


def test_a_texture_in_a_context_that_is_not_current(gl, detector):
    import moderngl

    texture, handles = gl.texture(PIXELS.shape[1::-1], 3, PIXELS.tobytes()), egl_handles()
    textured = lookonce.load(DEMO_WEIGHTS, device="cpu", enable_gl_texture=True, **handles)
    with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match="current in another thread"):
        pool.submit(textured.from_texture, texture.glo).result()
    other = moderngl.create_context(standalone=True, backend="egl")
    current = egl_handles()
    assert same_boxes(textured.from_texture(texture.glo), detector(PIXELS))
    assert egl_handles() == current != handles
    other.release()
    with pytest.raises(InputError, match="enable_gl_texture=True"):
        detector.from_texture(texture.glo)
