"""Each export is run by its real runtime, on our model and on both imported families."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import yaml
from foreign import YOLOV5_YAML, random_detector, save_yolov5, save_yolox
from helpers import ROOT, SAMPLE, command, same_boxes, write

import detect
import export
import lookonce
import val
from utils.core.extras import import_onnxruntime
from utils.core.images import read_image, write_image
from utils.errors import InputError, LookonceError
from utils.export.graph import Graph
from utils.inference.backends.metadata import mindir_card, mindir_card_field
from utils.storage.card import ModelCard
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS

MINDSPORE = os.environ.get("MINDSPORE_PYTHON")
needs_mindspore = pytest.mark.skipif(not MINDSPORE, reason="MINDSPORE_PYTHON names no Python with mindspore-lite")
RUNTIMES = [
    ("onnx", "onnxruntime"),
    ("onnx", "opencv"),
    ("onnx", "openvino"),
    ("openvino", "openvino"),
    ("torchscript", "torch"),
    ("ncnn", "ncnn"),
    ("tflite", "litert"),
    pytest.param("mindir", "mindspore", marks=needs_mindspore),
]


@pytest.fixture(scope="module", params=["ours", "yolov5", "yolox"])
def family(request, tmp_path_factory):
    """-> a checkpoint, and its exports by format."""
    folder = tmp_path_factory.mktemp("é exports")
    if request.param == "yolov5":
        weights = save_yolov5(
            folder / "a.pt", random_detector(yaml.safe_load(YOLOV5_YAML), "abc"), names=["a", "b", "c"]
        )
    elif request.param == "yolox":
        weights = save_yolox(folder / "a.pth", random_detector({"base": "yolox_nano"}, "abc"))
    else:
        weights = shutil.copy(DEMO_WEIGHTS, folder / "a.safetensors")
    formats = ["onnx", "openvino", "torchscript", "ncnn", "tflite"]
    if MINDSPORE:
        formats.append("mindir")
    paths = export.run(weights=weights, include=formats, imgsz=192, mindspore_python=MINDSPORE)
    return weights, dict(zip(formats, paths, strict=True))


def exported(**flags):
    return export.run(weights=DEMO_WEIGHTS, out=".", **flags)[0]


def raw_output(path, images):
    return import_onnxruntime().InferenceSession(path).run(None, {"images": images})[0]


@pytest.mark.parametrize(("form", "backend"), RUNTIMES)
def test_every_back_end_gives_torchs_cells(family, form, backend):
    weights, paths = family
    images = read_image(SAMPLE)[None, 100:292, 100:292].copy()
    source = lookonce.load(weights, device="cpu")
    detector = lookonce.load(paths[form], backend=backend, device="cpu", mindspore_python=MINDSPORE)
    assert (detector.backend, detector.names, detector.imgsz) == (backend, source.names, 192)
    found, expected = detector._predictor.backend(images), source._predictor.backend(images)
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=2e-3)
    # Random weights give huge boxes.
    np.testing.assert_allclose(found["boxes_xyxy"], expected["boxes_xyxy"], rtol=5e-3, atol=0.5)


def test_a_torchscript_file_is_not_tied_to_the_cpu(shapes, tmp_path):
    (path,) = export.run(weights=DEMO_WEIGHTS, include="torchscript", data=shapes, out=tmp_path, imgsz=64)
    elsewhere = torch.jit.load(path)
    for layer in elsewhere.modules():  # a TorchScript module refuses to("meta")
        for name, tensor in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
            setattr(layer, name, tensor.detach().to("meta"))
    assert elsewhere(torch.empty(1, 3, 64, 64, device="meta")).is_meta


def test_an_export_lies_beside_its_weights_with_its_metadata(family):
    weights, paths = family
    assert paths["onnx"] == str(weights.with_suffix(".onnx"))
    stored = {entry.key: entry.value for entry in onnx.load(paths["onnx"]).metadata_props}
    assert list(ast.literal_eval(stored["names"]).values()) == list(lookonce.load(weights).names)
    card = json.loads(stored["lookonce"])
    assert card["preprocessing"]["anchor"] == ("center" if weights.suffix == ".pt" else "top-left")
    assert bool(card["origins"]) == (weights.suffix != ".safetensors")


@pytest.mark.parametrize(
    "flags",
    [
        {"dynamic": True},
        {"nms": True},
        {"nms": True, "dynamic": True},
        {"nms": True, "opset": 12, "batch_size": 2, "agnostic_nms": True},
        {"layout": "yolov8", "batch_size": 3},
        {"batch_size": 2, "include": "tflite"},
        {"half": True},
        {"half": True, "include": "torchscript"},
        {"dynamic": True, "include": "torchscript"},
        {"dynamic": True, "nms": True, "include": "openvino"},
        {"imgsz": [224, 256], "opset": 20},
    ],
    ids=str,
)
def test_each_option_keeps_the_boxes(flags):
    wide = read_image(SAMPLE)
    images = [wide, wide[:, ::-1], wide[:300]]
    square = not flags.get("dynamic") and "imgsz" not in flags
    expected = lookonce.load(DEMO_WEIGHTS, square=square, agnostic_nms="agnostic_nms" in flags)(images)
    for found, wanted in zip(lookonce.load(exported(**flags))(images), expected, strict=True):
        assert same_boxes(found, wanted, pixels=3 if "half" in flags or "imgsz" in flags else 0.1)


def test_the_layouts_are_those_that_other_programs_parse():
    images = read_image(SAMPLE)[100:292, 100:292].transpose(2, 0, 1)[None] / np.float32(255)
    rows, columns = (raw_output(exported(layout=layout, imgsz=192), images) for layout in ("yolov5", "yolov8"))
    cells = 24**2 + 12**2 + 6**2
    assert (rows.shape, columns.shape) == ((1, cells, 9), (1, 8, cells))
    np.testing.assert_allclose(rows[..., :4], columns.swapaxes(1, 2)[..., :4])
    np.testing.assert_allclose(rows[..., 4:5] * rows[..., 5:], columns.swapaxes(1, 2)[..., 4:], atol=1e-6)
    assert raw_output(exported(nms=True, max_det=50, imgsz=192), images).shape == (1, 50, 6)


def best_for_frigate(output):
    """As Frigate's `yolo-generic` reads one output: the longer axis is the cells, and all after the box are scores."""
    rows = output[0].T if output.shape[1] < output.shape[2] else output[0]
    cell, class_id = np.unravel_index(rows[:, 4:].argmax(), rows[:, 4:].shape)
    centre, sides = rows[cell, :2], rows[cell, 2:4]
    return np.hstack([centre - sides / 2, centre + sides / 2]), rows[cell, 4 + class_id], class_id


def test_frigate_reads_the_layout_that_the_manual_gives_and_not_the_default():
    manual = (ROOT / "docs" / "deploying.md").read_text("utf-8").partition("### Frigate")[2]
    layout, side = re.search(r"--layout (\w+) --imgsz (\d+)", manual).groups()
    model = yaml.safe_load(manual.split("```yaml")[1].partition("```")[0])["model"]
    assert (model["width"], model["height"]) == (int(side), int(side))
    assert (model["model_type"], model["input_tensor"], model["input_dtype"]) == ("yolo-generic", "nchw", "float")

    region = read_image(SAMPLE)[: int(side), : int(side)]
    images = region.transpose(2, 0, 1)[None] / np.float32(255)
    expected = lookonce.load(DEMO_WEIGHTS, imgsz=int(side))(region)
    box, score, class_id = best_for_frigate(raw_output(exported(layout=layout, imgsz=side), images))
    np.testing.assert_allclose(
        [*box, score, class_id], [*expected.xyxy[0], expected.conf[0], expected.cls[0]], atol=0.01
    )
    # The default layout has a class's share of the best score, so every cell would be a sure detection.
    assert raw_output(exported(imgsz=side), images)[0, :, 4:].max(axis=1).min() > 0.4


@pytest.mark.parametrize("form", ["onnx", "openvino", "tflite"])
def test_int8_is_smaller_and_as_accurate(shapes, form):
    whole, small = (Path(exported(include=form, data=shapes, int8=int8)) for int8 in (False, True))
    sizes = [sum(file.stat().st_size for file in (path, *path.glob("*.bin"))) for path in (whole, small)]
    assert sizes[1] < 0.7 * sizes[0]
    scores = [val.run(weights=path, data=shapes, task="train")["map50_95"] for path in (whole, small)]
    assert scores[1] > scores[0] - 0.015 > 0.5


def test_an_export_that_disagrees_fails_and_leaves_the_earlier_one(monkeypatch):
    path = Path(exported())
    content, forward = path.read_bytes(), Graph.forward
    monkeypatch.setattr(Graph, "forward", lambda graph, images: forward(graph, images.flip(1)))
    with pytest.raises(LookonceError, match="the onnx export disagrees"):
        exported()
    assert path.read_bytes() == content


def test_other_formats_get_the_onnx_file_and_a_command(tmp_path):
    flags = "--weights", DEMO_WEIGHTS, "--out", "my models", "--include", "engine", "pb", "--half", "--json"
    result = json.loads(command("export", *flags, cwd=tmp_path).stdout)
    assert [record["path"] for record in result["exports"]] == [os.path.join("my models", "demo.onnx")]
    assert result["exports"][0]["ms"] > 0
    engine = "trtexec --onnx='my models/demo.onnx' --saveEngine='my models/demo.engine' --stronglyTyped"
    assert result["commands"][0] == engine
    assert result["commands"][1].startswith("onnx2tf -i 'my models/demo.onnx'")


def test_onnx2tf_is_asked_for_a_saved_model_and_given_images_to_calibrate_on(shapes):
    flags = {"weights": DEMO_WEIGHTS, "data": shapes, "imgsz": [64, 96], "out": "."}
    saved_model, edgetpu = export.report(**flags, include=["saved_model", "edgetpu"])["commands"]
    assert saved_model == "onnx2tf -i demo.onnx -o demo_saved_model -fdosm"
    assert "-tb tf_converter -oiqt -cind images demo_calibration.npy 0 255 -onimc" in edgetpu
    (last_node,) = [node for node in onnx.load("demo.onnx").graph.node if "output0" in node.output]
    assert edgetpu.split("-onimc")[1].split("&&")[0].split() == list(last_node.input)
    images = np.load("demo_calibration.npy")
    assert (images.shape, images.dtype) == ((24, 64, 96, 3), np.uint8)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"include": "onx"}, "Did you mean 'onnx'"),
        ({"half": True, "int8": True}, "exclude each other"),
        ({"include": "torchscript", "nms": True}, "torchscript cannot be exported with --nms"),
        ({"include": "saved_model", "int8": True}, "quantizes by its own rules"),
        ({"include": "ncnn", "int8": True}, "ncnn cannot be exported with --int8"),
        ({"include": "ncnn", "batch_size": 2}, "one image at a time"),
        ({"include": "tflite", "dynamic": True}, "tflite cannot be exported with --dynamic"),
        ({"include": "mindir"}, "--mindspore-python"),
        ({"include": "mindir", "mindspore_python": sys.executable}, "has no mindspore_lite"),
    ],
)
def test_what_cannot_be_exported_says_why(flags, message):
    with pytest.raises(InputError, match=message):
        exported(**flags)
    assert not list(Path().glob("demo*"))


def test_a_file_that_is_not_ours_or_not_whole_is_named(tmp_path, demo_onnx):
    content = demo_onnx.read_bytes()
    newer = content.replace(b'"format": 3', b'"format": 9')
    for name, data, message in (
        ("cut.onnx", content[:5000], "is cut off"),
        ("text.onnx", b"hello", "was not exported by Lookonce"),
        ("new.onnx", newer, "newer Lookonce"),
        ("a.xml", b"<net>", "openvino cannot run it"),
        ("a.torchscript", b"PK", "torch cannot run it"),
        ("a.tflite", content, "was not exported by Lookonce"),
        ("a.param", b"7767517", "was not exported by Lookonce"),
        ("a.engine", b"", "Give the ONNX export"),
    ):
        with pytest.raises(InputError, match=message):
            lookonce.load(write(tmp_path / name, data))
    with pytest.raises(InputError, match="takes only 256x256"):
        detect.run(weights=demo_onnx, imgsz=320)


def test_an_export_tells_no_path_and_keeps_any_class_name():
    card = ModelCard(("<b>", "it's", "猫"), 32, 64, settings={"data": ["/secret"], "tile": 256})
    assert "secret" not in str(card.metadata())
    again = ModelCard.read(card.metadata()["lookonce"], Path())
    assert (again.names, again.tile) == (card.names, 256)


def test_a_card_is_read_back_from_the_end_of_a_protobuf_file(demo_onnx, tmp_path):
    card = ModelCard(("猫", "dog"), 32, 64)
    path = write(tmp_path / "a.mindir", demo_onnx.read_bytes() + mindir_card_field(card))
    assert mindir_card(path) == card
    assert onnx.load_from_string(path.read_bytes()).graph.node  # a real protobuf reader passes over the field


@pytest.fixture(scope="module")
def with_thresholds(tmp_path_factory):
    """The demo with thresholds that drop some of its usual boxes on the sample."""
    path = tmp_path_factory.mktemp("thresholds") / "demo.safetensors"
    found = lookonce.load(DEMO_WEIGHTS, square=True)(read_image(SAMPLE))
    best_square = found.conf[found.cls == found.names.index("square")][:2].mean()
    thresholds = {"circle": 0.02, "square": float(best_square), "star": 0.999}
    save_checkpoint(path, replace(load_checkpoint(DEMO_WEIGHTS), thresholds=thresholds))
    return path


@pytest.mark.parametrize(
    ("conf", "flags"),
    [(["auto"], {}), (["auto", "star=0.3"], {"include": "openvino"}), (["star=1"], {"dynamic": True, "opset": 12})],
    ids=str,
)
def test_nms_inside_takes_a_threshold_for_each_class(with_thresholds, conf, flags, capsys):
    (path,) = export.run(weights=with_thresholds, nms=True, conf_thres=conf, out=".", **flags)
    source, image = lookonce.load(with_thresholds, square="dynamic" not in flags), read_image(SAMPLE)
    expected = source(image, conf_thres=conf)
    assert not same_boxes(expected, source(image))
    capsys.readouterr()
    assert same_boxes(lookonce.load(path, conf_thres=conf)(image), expected, pixels=0.1)
    assert "NMS inside" not in capsys.readouterr().err
    assert same_boxes(lookonce.load(path, conf_thres=0)(image), expected, pixels=0.1)  # the file itself drops the rest
    assert "NMS inside" in capsys.readouterr().err


def test_an_export_whose_nms_keeps_too_much_fails(with_thresholds, monkeypatch):
    monkeypatch.setattr("utils.export.onnx_file.exported_thresholds", lambda card: card.nms["conf_thres"])
    with pytest.raises(LookonceError, match="the onnx export disagrees"):
        export.run(weights=with_thresholds, nms=True, conf_thres="auto", out=".")


def example(*arguments):
    script = ROOT / "examples" / "opencv_only.py"
    return subprocess.run([sys.executable, "-I", script, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("centered", "flags"),
    [(False, {}), (True, {"layout": "yolov8", "batch_size": 2, "imgsz": [160, 256]})],
    ids=str,
)
def test_the_standalone_example_gives_the_boxes_of_detect(with_thresholds, centered, flags, tmp_path):
    save_checkpoint(tmp_path / "a.safetensors", replace(load_checkpoint(with_thresholds), centered=centered))
    (path,) = export.run(weights="a.safetensors", **flags)
    write_image(tmp_path / "cut.png", read_image(SAMPLE)[61:, 75:-40])  # through some of its objects
    detect.run(
        weights=path, source="cut.png", conf_thres="auto", dnn=True, save_txt=True, save_format=1, save_conf=True
    )
    expected = np.loadtxt("runs/detect/exp/labels/cut.txt")
    assert {0, 1} & set(expected[:, 1:5].flat), "no box was clipped"
    expected[:, 1:5] *= read_image("cut.png").shape[1::-1] * 2
    rows = np.loadtxt(example(path, "cut.png").stdout.splitlines())
    np.testing.assert_allclose(rows[:, :5], expected[:, :5], atol=0.06)
    np.testing.assert_allclose(rows[:, 5], expected[:, 5], atol=1e-3)


def test_the_standalone_example_refuses_what_it_cannot_run(demo_onnx, tmp_path):
    save_checkpoint(tmp_path / "tiled.safetensors", replace(load_checkpoint(DEMO_WEIGHTS), settings={"tile": "256"}))
    for arguments, message in (
        ((exported(nms=True), SAMPLE), "without --dynamic, --nms"),
        ((*export.run(weights="tiled.safetensors"), SAMPLE), "trained on tiles"),
        ((SAMPLE, SAMPLE), "is not an ONNX file"),
        ((demo_onnx, "absent.jpg"), "no such file"),
    ):
        done = example(*arguments)
        assert (done.returncode, done.stdout) == (1, "") and message in done.stderr
