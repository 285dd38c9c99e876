"""The exports for phones, with each kind of shape and of layer. test_export.py has the families of models."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from ai_edge_litert.interpreter import Interpreter
from dino_samples import dino_model
from foreign import random_detector
from helpers import ROOT, SAMPLE, TINY_MODEL, same_boxes
from shape_samples import TASKS, weights_for

import export
import lookonce
from models.importers.restore import restore_model
from models.second_look import SecondLookNetwork
from utils.core.images import read_image
from utils.errors import InputError
from utils.export.graph import Graph
from utils.storage.card import LookCard
from utils.storage.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS

FORMATS = ["ncnn", "tflite"]
IMAGE = read_image(SAMPLE)[100:164, 100:196].copy()


def with_random_look(source, path):
    checkpoint = load_checkpoint(source)
    torch.manual_seed(0)
    network = SecondLookNetwork(restore_model(checkpoint, source))
    for values in (network.places, network.deep_places):  # they start as zeros, which would hide a wrong layout
        torch.nn.init.normal_(values)
    count = len(checkpoint.names)
    look = vars(LookCard(list(range(count)), 8, [0.1] * count, 0.1, {}))
    save_checkpoint(path, replace(checkpoint, second_look=look, look_weights=network.state_dict()))
    return path


def random_checkpoint(layout):
    model = random_detector(layout, "abc")
    for name, values in model.named_parameters():
        if name.startswith("encoder"):  # it is built blank
            torch.nn.init.normal_(values, mean=name.endswith("norm.weight"), std=0.05)
    path = Path("random.safetensors")
    save_checkpoint(path, Checkpoint(model.definition.to_dict(), list("abc"), 96, {}, "", {}, model.state_dict()))
    return path


def assert_same_outputs(path, weights, tolerance=2e-3):
    source, exported = (lookonce.load(file, device="cpu")._predictor for file in (weights, path))
    expected, found = source.backend(IMAGE[None]), exported.backend(IMAGE[None])
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert np.abs(found[name] - values).max() <= tolerance * np.abs(values).max(), name
    return source, exported


@pytest.fixture(scope="module")
def demo_exports(tmp_path_factory, shapes):
    folder = tmp_path_factory.mktemp("é phones")
    weights = with_random_look(DEMO_WEIGHTS, folder / "demo.safetensors")
    thresholds = {"circle": 0.02, "star": 0.999}
    save_checkpoint(weights, replace(load_checkpoint(weights), thresholds=thresholds))
    paths = export.run(weights=weights, include=FORMATS, data=shapes, layout="yolov8")
    return weights, dict(zip(FORMATS, map(Path, paths), strict=True))


@pytest.mark.parametrize("form", FORMATS)
def test_it_carries_the_names_the_thresholds_and_the_second_look(demo_exports, form):
    weights, paths = demo_exports
    source, detector = lookonce.load(weights, square=True), lookonce.load(paths[form], threads=1)
    assert detector.names == source.names
    assert same_boxes(detector(SAMPLE, conf_thres="auto"), source(SAMPLE, conf_thres="auto"), pixels=0.1)
    assert not same_boxes(detector(SAMPLE, conf_thres="auto"), source(SAMPLE))
    assert not same_boxes(lookonce.load(paths[form], refine=False)(SAMPLE), source(SAMPLE), pixels=0.1)

    images = [read_image(SAMPLE)[shift:] for shift in range(0, 80, 10)]
    with ThreadPoolExecutor(4) as threads:
        assert all(map(same_boxes, threads.map(detector, images), detector(images)))


def test_they_run_without_torch_onnx_and_scipy(demo_exports, shapes):
    script = """
import sys
sys.modules.update(torch=None, onnx=None, scipy=None, pnnx=None)
import detect, val
for weights in sys.argv[2:]:
    assert detect.run(weights=weights, nosave=True)["boxes"]
    assert val.run(weights=weights, data=sys.argv[1], refine=False, noplots=True)["map50"] > 0.8
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script, shapes, *demo_exports[1].values()], env=environment, check=True)


def test_litert_alone_runs_the_file_as_the_manual_says(demo_exports):
    weights, paths = demo_exports
    image = read_image(SAMPLE)[100:356, 100:356]
    run = Interpreter(str(paths["tflite"]), num_threads=1).get_signature_runner()
    (output,) = run(images=image[None] / np.float32(255))["output0"]
    best = lookonce.load(weights, refine=False)(image)
    cell = output[4:].max(axis=0).argmax()
    centre, sides = output[:2, cell], output[2:4, cell]
    corners = np.hstack([centre - sides / 2, centre + sides / 2]).clip(0, 256)
    np.testing.assert_allclose(corners, best.xyxy[0], atol=0.1)
    assert output[4:, cell].argmax() == best.cls[0]


@pytest.mark.parametrize("predict", TASKS)
def test_each_shape_and_its_second_look(predict, tmp_path):
    weights = with_random_look(weights_for(predict), tmp_path / "a.safetensors")
    crops = read_image(SAMPLE)[:288, :96].reshape(3, 96, 96, 3)
    for path in export.run(weights=weights, include=FORMATS, imgsz=[64, 96]):
        source, exported = assert_same_outputs(path, weights)
        np.testing.assert_allclose(exported.look.network(crops), source.look.network(crops), atol=1e-3)


def test_a_model_with_dinov2(tmp_path, shapes):
    weights = random_checkpoint(yaml.safe_load(dino_model(tmp_path).read_text()))
    ncnn, tflite = export.run(weights=weights, include=FORMATS, imgsz=[64, 96])
    assert_same_outputs(ncnn, weights)
    assert_same_outputs(tflite, weights)
    (small,) = export.run(weights=weights, include="tflite", imgsz=[64, 96], int8=True, data=shapes)
    assert os.path.getsize(small) < 0.35 * os.path.getsize(tflite)


@pytest.mark.parametrize("activation", ["Hardswish", "LeakyReLU(0.1)", "Mish", "ReLU6"])
def test_each_activation(activation):
    weights = random_checkpoint(yaml.safe_load(TINY_MODEL) | {"activation": activation})
    for path in export.run(weights=weights, include=FORMATS, imgsz=[64, 96]):
        assert_same_outputs(path, weights)


@pytest.mark.parametrize("name", ["test_resnet", "mobilenetv3_small_050"])
def test_a_timm_backbone(name):
    backbone = [[-1, 1, "Timm", [name, "none"]], [0, 1, "Stage", [16]]]
    weights = random_checkpoint({"format": 2, "backbone": backbone, "head": [[[1], 1, "Head", []]]})
    for path in export.run(weights=weights, include=FORMATS, imgsz=[64, 96]):
        assert_same_outputs(path, weights)


@pytest.mark.parametrize(("form", "message"), [("ncnn", "ncnn lacks torch.gt"), ("tflite", "has Greater, Where")])
def test_an_operator_that_a_format_lacks_is_named(form, message, monkeypatch):
    forward = Graph.forward
    monkeypatch.setattr(Graph, "forward", lambda graph, images: forward(graph, images.where(images > 0.5, -images)))
    with pytest.raises(InputError, match=message):
        export.run(weights=random_checkpoint(yaml.safe_load(TINY_MODEL)), include=form, out="out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("form", "name", "message"),
    [
        ("ncnn", "model.ncnn.bin", "ncnn cannot run it"),
        ("ncnn", "model.ncnn.param", "ncnn cannot run it"),
        ("ncnn", "model.ncnn.json", "metadata"),
        ("tflite", "", "is cut off"),
    ],
)
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_file_that_is_cut_off_is_named(demo_exports, form, name, message, share):
    path = demo_exports[1][form]
    copy = Path((shutil.copytree if path.is_dir() else shutil.copy)(path, path.name))
    os.truncate(copy / name, int(share * (copy / name).stat().st_size))
    with pytest.raises(InputError, match=f"{copy.name}.*({message}|cannot run it)"):
        lookonce.load(copy)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("settings", [{"device": "0"}, {"enable_fp16": True}])
def test_only_the_cpu_runs_them(demo_exports, form, settings):
    with pytest.raises(InputError, match="takes only --device cpu"):
        lookonce.load(demo_exports[1][form], **settings)
