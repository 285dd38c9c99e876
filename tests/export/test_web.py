"""The export for browsers, in Chromium, against what Python finds in the same pictures."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from helpers import SAMPLE, same_boxes, serving, write
from PIL import Image
from playwright.sync_api import sync_playwright
from shape_samples import shapes_for, weights_for

import export
import lookonce
from benchmarks.web import as_instances, detect_files, static_host
from models.importers.restore import restore_model
from models.second_look import SecondLookNetwork
from utils.core.crops import CROP_SIDE, cut_crops
from utils.core.images import PAD_VALUE, read_image, scale_image, write_image
from utils.core.input_spec import InputSpec
from utils.errors import InputError, LookonceError
from utils.export import graph, web, web_runtime
from utils.storage.card import LookCard
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS

HOSTILE_NAME = "</script><img src=x onerror=alert(1)>"


def with_a_look(source, path, **changes):
    """A copy of a checkpoint, with an untrained second look: it moves and rescores each box by what its crop shows."""
    stored = replace(load_checkpoint(source), **changes)
    model = restore_model(stored, source)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        network = SecondLookNetwork(model)
        network.load_state_dict(model.state_dict(), strict=False)
        crops = torch.from_numpy(cv2.resize(read_image(SAMPLE), (3 * CROP_SIDE,) * 2)).permute(2, 0, 1) / 255
        for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.momentum = 1
        network.train()(torch.cat([row for part in crops[None].chunk(3, 2) for row in part.chunk(3, 3)]))
        network.to_maps.weight *= 5
        network.to_classes.bias.zero_()
    count = len(stored.names)
    without = dict.fromkeys(stored.names, 0.8)
    look = LookCard(list(range(max(count - 1, 1))), 4, np.linspace(0.3, 0.1, count).tolist(), 0.9, without)
    save_checkpoint(path, replace(stored, second_look=vars(look), look_weights=network.state_dict()))
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory, shapes):
    """A static host with two exports, `boxes_web` and `points_web`, beside their checkpoints."""
    folder, npm = tmp_path_factory.mktemp("site"), shutil.which("npm")
    names = [HOSTILE_NAME, *load_checkpoint(DEMO_WEIGHTS).names[1:]]
    thresholds = dict(zip(names, np.linspace(0.85, 0.3, len(names)).tolist(), strict=True))
    boxes = with_a_look(DEMO_WEIGHTS, folder / "boxes.safetensors", names=names, thresholds=thresholds)
    points = with_a_look(weights_for("keypoints"), folder / "points.safetensors", centered=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("npm_config_offline", "true")
        try:
            patch.setattr(web, "runtime_files", cache(web_runtime.runtime_files))
            web.runtime_files()
        except LookonceError as error:
            if npm and "ENOTCACHED" not in str(error):
                raise
            pytest.skip(f"needs ONNX Runtime Web in npm's cache: npm pack --dry-run {web_runtime.PACKAGE}")
        data = shapes_for("keypoints", folder / "data")
        assert export.run(weights=boxes, data=shapes, include="web") == [str(folder / "boxes_web")]
        export.run(weights=points, data=data, include="web", conf_thres=0.001, max_det=3)
        with static_host(folder) as url:
            yield SimpleNamespace(folder=folder, url=url, boxes=boxes, points=points)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """Its camera shows the sample image."""
    film = write(tmp_path_factory.mktemp("camera") / "film.mjpeg", SAMPLE.read_bytes() * 2)
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={film}"]
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*flags, "--disable-background-networking"])


@pytest.fixture(scope="module")
def blank(chromium, site):
    """A page of someone's own, on that host."""
    page = chromium.new_page()
    page.goto(site.url)
    return page


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Smaller than the model's side, larger, over twice as large, on its side by EXIF, grey, and empty."""
    folder, image = tmp_path_factory.mktemp("photos"), read_image(SAMPLE)
    for width, height in [(150, 131), (333, 401), (1100, 700)]:
        write_image(folder / f"{width}.png", cv2.resize(image, (width, height)))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(image).rotate(90, expand=True).save(folder / "turned.jpg", exif=exif)
    Image.fromarray(image).convert("L").save(folder / "grey.png")
    write_image(folder / "one pixel.png", image[:1, :1])
    return sorted(folder.iterdir())


def assert_same(found, expected):
    assert len(found) == len(expected)
    if not found:
        return
    own = as_instances(found)
    pixel = max(expected.xyxy.max() / 256, 1)  # of the network's input
    assert [row["name"] for row in found] == [expected.names[class_id] for class_id in own.classes]
    assert (np.diff(own.confidence) <= 0).all()
    order = np.abs(expected.xyxy[:, None] - own.boxes_xyxy).max(axis=2).argmin(axis=1)  # near ties may swap
    assert own.classes[order].tolist() == expected.cls.tolist()
    np.testing.assert_allclose(own.boxes_xyxy[order], expected.xyxy, atol=0.2 * pixel)
    np.testing.assert_allclose(own.confidence[order], expected.conf, rtol=0.03)
    if "keypoints" in found[0]:
        np.testing.assert_allclose([found[row]["keypoints"] for row in order], expected.keypoints, atol=0.2 * pixel)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, {}),
        ({"refine": False}, {"refine": False}),
        ({"conf": "auto"}, {"conf_thres": "auto"}),
        ({"conf": "auto", "refine": False}, {"conf_thres": "auto", "refine": False}),
        ({"conf": 0.05, "iou": 0.9, "maxDet": 7}, {"conf_thres": 0.05, "iou_thres": 0.9, "max_det": 7}),
        ({"iou": 0.01, "agnostic": True}, {"iou_thres": 0.01, "agnostic_nms": True}),
    ],
)
def test_the_module_gives_pythons_boxes(site, blank, photos, options, settings):
    (results,) = detect_files(blank, ["boxes_web"], photos, **options)
    assert sum(len(result["found"]) for result in results) > 3
    for result, expected in zip(results, lookonce.load(site.boxes, **settings)(photos), strict=True):
        assert_same(result["found"], expected)


def test_it_gives_keypoints_and_keeps_the_exports_settings(site, blank):
    photos = sorted((site.folder / "data").rglob("*.jpg"))[:4]
    write_image(Path("odd.png"), read_image(photos[0])[:77])
    photos.append(Path("odd.png"))
    each = []
    for refine in (False, True):
        (results,) = detect_files(blank, ["points_web"], photos, refine=refine)
        each.append(lookonce.load(site.points, refine=refine, conf_thres=0.001, max_det=3)(photos))
        for result, expected in zip(results, each[-1], strict=True):
            assert_same(result["found"], expected)
    assert len(each[1][0]) and not same_boxes(each[0][0], each[1][0], pixels=0.5)  # so the second look was tested


def test_scaling_and_crops_are_opencvs(blank):
    random = np.random.default_rng(0)
    image = random.integers(0, 256, (192, 288, 4), np.uint8)
    sides = [7, 72, 144, 162, 287, 450]
    frames = np.column_stack([random.uniform(-100, 200, (6, 2)), 2 ** np.linspace((1, 2), (10, 9), 6)])
    script = """async ([text, sides, frames, side, padValue]) => {
      const { cutCrop, scaleImage } = await import("/boxes_web/pixels.js");
      const image = { width: 288, height: 192, data: Uint8ClampedArray.from(JSON.parse(text)) };
      const scaled = sides.map((longSide) => scaleImage(image, [288, 192], longSide));
      const crops = frames.map((frame) => cutCrop([image], frame, side, padValue));
      return JSON.stringify([...scaled, ...crops].map(({ width, data }) => [width, [...data]]));
    }"""
    given = [json.dumps(image.ravel().tolist()), sides, frames.tolist(), CROP_SIDE, PAD_VALUE]
    rgb, matrices = image[..., :3].copy(), np.array([[[w, 0, x], [0, h, y]] for x, y, w, h in frames])
    expected = [*(scale_image(rgb, (288, 192), side) for side in sides), *cut_crops(rgb, matrices)]
    for (width, data), wanted in zip(json.loads(blank.evaluate(script, given)), expected, strict=True):
        gaps = np.abs(np.reshape(data, (-1, width, 4))[..., :3] - wanted)
        if width in sides[:-1]:
            assert gaps.mean() < 0.001  # shrinking gives the very same pixels, ties included
        assert gaps.mean() < 0.7 and gaps.max() <= 7  # OpenCV 4 places a crop's samples to 1/32 of a pixel


@pytest.mark.parametrize("options", [{"conf": 25}, {"conf": [0.5]}, {"conf": "0.5"}, {"iou": -1}, {"confidence": 0.5}])
def test_a_wrong_option_is_named(blank, options):
    with pytest.raises(Exception, match=f"Error: {next(iter(options))} (takes|is not an option)"):
        detect_files(blank, ["boxes_web"], [SAMPLE], **options)


def listed(result):
    return [f"{result.names[class_id]}: {count}" for class_id, count in enumerate(np.bincount(result.cls)) if count]


def test_the_page_takes_a_photo_and_the_camera_and_calls_only_its_own_folder(site, chromium):
    """With those two headers, the runtime starts threads. The other tests run without them."""
    headers = [("Cross-Origin-Opener-Policy", "same-origin"), ("Cross-Origin-Embedder-Policy", "require-corp")]
    with static_host(site.folder, headers) as url, chromium.new_context() as context:
        context.add_init_script("Object.defineProperty(navigator, 'hardwareConcurrency', {value: 4})")
        context.set_default_timeout(120_000)
        page, trouble, requests = context.new_page(), [], []
        page.set_viewport_size({"width": 390, "height": 800})
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", requests.append)

        def counts(status="found in"):
            page.wait_for_selector(f"#status:has-text('{status}')")
            return page.locator("#counts li").all_inner_texts()

        page.goto(f"{url}/boxes_web/")
        counts("Choose a photo")
        assert len(page.workers) == 1
        page.set_input_files("#photo", SAMPLE)
        expected = listed(lookonce.load(site.boxes)(SAMPLE))
        assert counts() == expected and expected[0].startswith(HOSTILE_NAME)
        assert page.is_visible("#picture") and page.evaluate("document.documentElement.scrollWidth") == 390
        page.check("#by-class")
        assert counts() == listed(lookonce.load(site.boxes, conf_thres="auto")(SAMPLE)) != expected
        page.uncheck("#by-class")
        page.set_input_files("#photo", write(Path("notes.jpg"), "not a photo"))
        assert counts("notes.jpg: this browser cannot read it") == []

        page.click("#camera")
        counts("The camera did not start")
        context.grant_permissions(["camera"])
        page.click("#camera")
        assert counts() == expected
        track = page.evaluate_handle("video.srcObject.getTracks()[0]")
        page.click("text=Stop the camera")
        assert track.evaluate("track => track.readyState") == "ended"

        assert trouble == []
        assert all(request.method == "GET" and request.url.startswith(f"{url}/boxes_web/") for request in requests)
        # Nor could it call another.
        calls = []
        with serving(site.folder, calls) as other:
            page.evaluate("url => fetch(url).catch(() => {})", other)
        assert calls == []


def test_opened_as_a_file_the_page_says_what_to_do(site, chromium):
    with chromium.new_page() as page:
        page.goto((site.folder / "boxes_web" / "index.html").as_uri())
        assert "python -m http.server" in page.inner_text("#status.failed") and page.is_disabled("#camera")


def test_a_wrong_network_leaves_the_earlier_export_whole(site, shapes, monkeypatch):
    before = {path: path.stat().st_mtime_ns for path in (site.folder / "boxes_web").iterdir()}
    monkeypatch.setattr(graph.LookGraph, "forward", lambda self, crops: self.network(crops.flip(1)))
    with pytest.raises(LookonceError, match="the second look of the web export differs"):
        export.run(weights=site.boxes, data=shapes, include="web")
    assert before == {path: path.stat().st_mtime_ns for path in (site.folder / "boxes_web").iterdir()}


@pytest.mark.parametrize(
    ("source", "changes", "reason"),
    [
        (weights_for("masks"), {}, "only for upright boxes and keypoints"),
        (weights_for("oriented"), {}, "only for upright boxes and keypoints"),
        (DEMO_WEIGHTS, {"settings": {"tile": 256}}, "trained on tiles"),
        (DEMO_WEIGHTS, {"input_spec": InputSpec(dtype="uint16", value_range=(0, 4096))}, "only 8 bits"),
    ],
)
def test_a_model_that_a_browser_would_run_wrongly_is_refused(source, changes, reason):
    save_checkpoint(Path("model.safetensors"), replace(load_checkpoint(source), **changes))
    with pytest.raises(InputError, match=reason):
        export.run(weights="model.safetensors", include="web")
    assert os.listdir() == ["model.safetensors"]


def test_a_runtime_with_another_hash_is_never_used(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cached = write(tmp_path / "lookonce" / web_runtime.ARCHIVE, "cut off")
    with monkeypatch.context() as patch, pytest.raises(LookonceError, match="npm, which is missing"):
        patch.setenv("PATH", "")
        web_runtime.runtime_files()
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(subprocess, "run", lambda _, cwd, **__: write(Path(cwd, web_runtime.ARCHIVE), "another"))
    with pytest.raises(LookonceError, match="does not have the SHA-256"):
        web_runtime.runtime_files()
    assert cached.read_text() == "cut off"
