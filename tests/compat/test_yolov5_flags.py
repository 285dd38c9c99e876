"""Every flag of YOLOv5's train, val, detect and export: each has an effect, a note or a refusal."""

import hashlib
import io
import json
import shlex
import shutil
import time
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pytest
import torch
from foreign import random_detector, save_yolox
from helpers import SAMPLE, TINY_MODEL, last_tensors, results, write
from streams import write_video

import detect
import export
import train
import val
from utils.compat.flags import MEANINGS, translate, yolov5_flags
from utils.errors import InputError
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.training import Request
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.torch_utils import time_sync

# As YOLOv5's users have it, with other values.
HYP = """\
lr0: 0.02  # initial learning rate
lrf: 0.1
momentum: 0.9
weight_decay: 5e-4
warmup_epochs: 1.0
warmup_momentum: 0.8
warmup_bias_lr: 0.1
box: 0.05
cls: 0.5
cls_pw: 1.0
obj: 1.0
obj_pw: 1.0
iou_t: 0.20
anchor_t: 4.0
anchors: 3.0
fl_gamma: 0.0
hsv_h: 0.015
hsv_s: 0.7
hsv_v: 0.4
degrees: 0.0
translate: 0.1
scale: 0.9
shear: 2.0
perspective: 0.0
flipud: 0.0
fliplr: 0.5
mosaic: 1.0
mixup: 0.1
copy_paste: 0.1
"""
REFUSED = "is not supported. "
BASES = {
    "train": "--data {data} --cfg {home}/tiny.yaml --imgsz 96 --epochs 2 --batch-size 8 --device cpu --noplots",
    "val": "--weights {demo} --data {data} --device cpu --imgsz 64 --noplots --save-json",
    "detect": "--weights {demo} --source {sample} --device cpu --conf 0.02 --save-txt",
    "export": "--weights {demo} --data {data} --imgsz 64 --out .",
}
# Flags, and what shows that they were heeded: a part of what the run computed and wrote differs from that of the run
# without them ("differs"), a file is written ("file:"), or the messages hold this text.
CASES = {
    "train": {
        "--weight {demo}": "Starting from",
        "--weights '' --cfg n": "differs",
        "--data absent.yaml": "no such file",
        "--data clearml://1": "no hosted service",
        "--img 64": "differs",
        "--img-size 100": "Using 112",
        "--device 99": "device 99",
        "--project p": "file:p/exp/opt.yaml",
        "--name cfg --exist-ok": "file:runs/train/tiny/opt.yaml",
        "--hyp {home}/hyp.yaml": "differs",
        "--epoch 1": "differs",
        "--batch 4": "differs",
        "--rect": "differs",
        "--resume": "no such run",
        "--resume comet://a/b": "no hosted service",
        "--nosave": "saved only at the end",
        "--noval": "only the last epoch",
        "--noautoanchor": "never refitted",
        "--noplots false": "file:runs/train/exp/report.html",
        "--evolve": REFUSED,
        "--evolve 10": REFUSED,
        "--evolve_population data/hyps": REFUSED,
        "--resume_evolve a": REFUSED,
        "--cache": "go to memory",
        "--cache disk": "go to a temporary file",
        "--cache val": REFUSED,
        "--image-weights": "drawn more often",
        "--multi-scale": "differs",
        "--single-cls": "1 classes",
        "--optimizer SGD": "differs",
        "--optimizer Adam": "differs",
        "--optimizer AdamW": "differs",
        "--adam": "differs",
        "--sync-bn": "does nothing without DDP",
        "--worker -1": "--workers: expected 0 or more",
        "--quad": REFUSED,
        "--cos-lr": "differs",
        "--linear-lr": "learning rate falls linearly",
        "--label-smoothing 0.1": "differs",
        "--patience 1 --epochs 30": "Stopping early",
        "--freeze 0 2": "Frozen: layers 0, 2",
        "--save-period 1": "file:runs/train/exp/weights/epoch1.safetensors",
        "--seed 1": "differs",
        "--local_rank 0": "read from the environment",
        "--entity me": REFUSED,
        "--upload_dataset": REFUSED,
        "--bbox_interval 1": REFUSED,
        "--artifact_alias v1": REFUSED,
        "--bucket b": REFUSED,
        "--no": "may be --noplots or",
    },
    "val": {
        "--weights {demo} {home}/other.safetensors": "2 weights run as one ensemble",
        "--data absent.yaml": "no such file",
        "--img 96": "differs",
        "--device 99": "device 99",
        "--project p --name a --exist-ok": "file:p/a/demo_predictions.json",
        "--conf 0.5": "differs",
        "--iou 0.1": "differs",
        "--max-det 1": "differs",
        "--augment": "differs",
        "--half": "differs",
        "--dnn --weights {onnx} --imgsz 256": "Back end: opencv",
        "--save-txt": "file:runs/val/exp/labels/val0.txt",
        "--save-conf": "does nothing without --save-txt",
        "--batch 0": "--batch-size: expected",
        "--workers -1": "--workers: expected",
        "--task train": "differs",
        "--task speed": "differs",
        "--task study": REFUSED,
        "--single-cls": "1 classes",
        "--verbose --data {home}/many.yaml": "circle",
        "--save-hybrid": REFUSED,
        "--save-json": "file:runs/val/exp/demo_predictions.json",
    },
    "detect": {
        "--weights {demo} {home}/other.safetensors": "2 weights run as one ensemble",
        "--data {data}": "has its own class names",
        "--data {home}/three.yaml --weights {home}/unnamed.pth --imgsz 64 --classes owl": "Results are in",
        "--img 96 160": "differs",
        "--device 99": "device 99",
        "--project p --name a --exist-ok": "file:p/a/shapes1.jpg",
        "--conf 0.9": "differs",
        "--iou 0.9": "differs",
        "--max-det 1": "differs",
        "--augment": "differs",
        "--half": "differs",
        "--dnn --weights {onnx}": "Back end: opencv",
        "--save-txt": "file:runs/detect/exp/labels/shapes1.txt",
        "--save-conf": "differs",
        "--source screen": REFUSED,
        "--source https://www.youtube.com/watch?v=a": REFUSED,
        "--view-img": "--view-img",
        "--nosave": "differs",
        "--save-format 1": "differs",
        "--save-csv": "file:runs/detect/exp/predictions.csv",
        "--save-crop": "file:runs/detect/exp/crops/square/shapes12.jpg",
        "--class 0 1": "differs",
        "--agnostic": "differs",
        "--line 9": "differs",
        "--hide-labels": "differs",
        "--hide-conf": "differs",
        "--vid-stride 5 --source {home}/a.mp4": ": 3 frames",
        "--update": REFUSED,
        "--visualize": REFUSED,
    },
    "export": {
        "--weights {demo} {home}/other.safetensors": "file:other.onnx",
        "--data absent.yaml": "no such file",
        "--include torchscript": "file:demo.torchscript",
        "--include saved_model pb tflite edgetpu tfjs paddle": "x2paddle",
        "--img 64 96": "differs",
        "--batch 2": "differs",
        "--device 99": "gpu:99",
        "--half": "differs",
        "--dynamic": "differs",
        "--simplify": "always folded",
        "--opset 12": "differs",
        "--inplace": "the same output",
        "--optimize": REFUSED,
        "--int8": "file:demo_int8.onnx",
        "--per-tensor": REFUSED,
        "--keras": REFUSED,
        "--mlmodel --include coreml": "demo.mlmodel",
        "--include engine --verbose --workspace 2 --cache t": "workspace:2048 --timingCacheFile=t --verbose",
        "--workspace 2": "only for --include engine",
        "--nms --agnostic-nms --topk-all 7 --iou-thres 0.3 --conf-thres 0.4": "differs",
        "--topk-all 7": "only with --nms",
        "--topk-per-class 5": REFUSED,
        "--train": REFUSED,
    },
}


@pytest.fixture(scope="module")
def outcome(shapes, demo_onnx, tmp_path_factory):
    """Runs a command in a new folder. -> its exit code, its messages, its folder, and a hash of what it made."""
    home = tmp_path_factory.mktemp("flags")
    write(home / "tiny.yaml", TINY_MODEL)
    write(home / "hyp.yaml", HYP)
    write(home / "three.yaml", "train: absent\nnames: [cat, dog, owl]")
    names = ["circle", "square", "triangle", "star", *range(60)]
    write(home / "many.yaml", f"val: {shapes.parent / 'images' / 'val'}\nnames: {json.dumps(names)}")
    write_video(home / "a.mp4")
    save_yolox(home / "unnamed.pth", random_detector({"base": "yolox_nano"}, "abc"))
    other = train.run(data=shapes, weights=DEMO_WEIGHTS, imgsz=64, epochs=1, project=home, noplots=True, device="cpu")
    shutil.copy(other["weights"], home / "other.safetensors")
    places = {"home": home, "data": shapes, "demo": DEMO_WEIGHTS, "onnx": demo_onnx, "sample": SAMPLE}
    known = {}

    def outcome(command, flags):
        if (command, flags) not in known:
            folder, messages, digest = tmp_path_factory.mktemp("run"), io.StringIO(), hashlib.sha256()
            words = [word.format(**places) for word in shlex.split(f"{BASES[command]} {flags}")]
            with pytest.MonkeyPatch.context() as patch, redirect_stderr(messages):
                patch.chdir(folder)
                patch.setenv("DISPLAY", "")
                code = {"train": train, "val": val, "detect": detect, "export": export}[command].main(words)
            if command == "train" and not code:
                digest.update(last_tensors(next(folder.glob("**/opt.yaml")).parent)["model.0.conv.weight"].numpy())
            for path in sorted(folder.rglob("*.*")) if command != "train" else ():
                digest.update(path.read_bytes())
            known[command, flags] = code, messages.getvalue(), folder, digest.digest()
        return known[command, flags]

    return outcome


@pytest.mark.parametrize(("command", "flags"), [(command, flags) for command in CASES for flags in CASES[command]])
def test_a_flag_has_its_effect_or_its_refusal(outcome, command, flags):
    code, messages, folder, digest = outcome(command, flags)
    expected, base = CASES[command][flags], outcome(command, "")
    if expected == "differs":
        assert (code, digest == base[3]) == (0, False), messages
    elif expected.startswith("file:"):
        assert (folder / expected.removeprefix("file:")).exists(), messages
    else:
        assert expected in messages
        assert expected != REFUSED or code == 2


@pytest.mark.parametrize("command", CASES)
def test_without_a_flag_nothing_differs(outcome, command):
    assert outcome(command, "")[3] == outcome(command, " ")[3]


@pytest.mark.parametrize("off", ["false", "No", False, 0])
def test_a_flag_that_is_set_to_false_is_off(off, capsys):
    for command in MEANINGS:
        switches = [key for key in yolov5_flags(command).hidden if key not in ("local_rank", "topk_all")]
        assert translate(command, dict.fromkeys(switches, off)) == {}
    assert not capsys.readouterr().err


def test_a_switch_takes_only_true_or_false():
    parser = Parser(Request, "", yolov5_flags("train"))
    parser.add_argument("--resume", nargs="?", const=True)
    flags = parser.parse_flags(["--rect", "true", "--noval", "false", "--resume", "false"])
    assert translate("train", flags) == {"mosaic": 0, "resume": False}
    with pytest.raises(InputError, match="--rect: expected true or false, but found 'flase'"):
        translate("train", {"rect": "flase"})


def test_a_hyp_file_names_what_it_cannot_use_and_its_rates_feed_only_sgd(tiny, tmp_path, capsys):
    hyp = write(tmp_path / "hyp.yaml", HYP)
    rates = [row["x/lr0"] for row in results(train.run(**tiny, hyp=hyp)["save_dir"])]
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "not used" in line]
    assert all(f"{key}," in warning for key in ("warmup_bias_lr", "anchor_t", "obj_pw", "lr0"))
    assert "only with --optimizer SGD" in warning and "shear" not in warning
    assert rates == [row["x/lr0"] for row in results(train.run(**tiny)["save_dir"])]

    rows = results(train.run(**tiny | {"epochs": 12}, hyp=hyp, optimizer="SGD")["save_dir"])
    assert "lr0" not in capsys.readouterr().err.split("not used")[1].splitlines()[0]
    assert [float(rows[index]["x/lr0"]) for index in (5, 11)] == pytest.approx([0.011, 0.002], abs=0.0004)
    resolve_settings(Request, {"hyp": "runs/train/exp2/opt.yaml"})
    assert not capsys.readouterr().err


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW"])
def test_other_optimizers_learn_and_resume_exactly(tiny, interrupt, optimizer):
    flags = tiny | {"optimizer": optimizer, "epochs": 10}
    whole = train.run(**flags, name="whole")["save_dir"]
    losses = [float(row["train/box_loss"]) for row in results(whole)]
    assert losses[-1] < 0.85 * losses[0]
    interrupt(lambda state: state.step == 4, **flags)
    resumed = last_tensors(train.run(resume=True)["save_dir"])
    assert all(torch.equal(resumed[key], tensor) for key, tensor in last_tensors(whole).items())


def test_run_returns_what_yolov5s_does_and_is_still_a_dict(tiny, shapes):
    options = train.run(**tiny, single_cls=True)
    assert (options.save_dir, options.imgsz) == (options["save_dir"], 96)
    assert options.weights == options.best == options["weights"]
    assert list(val.run(weights=options["weights"], noplots=True)["classes"]) == ["item"]

    result = val.run(shapes, weights=DEMO_WEIGHTS, half=False, noplots=True)
    (precision, _, _, map50_95, *losses), maps, times = result.as_yolov5()
    assert (precision, map50_95, losses) == (result["precision"], result["map50_95"], [0, 0, 0])
    assert (maps.mean(), len(times)) == (pytest.approx(map50_95), 3)
    plain_results, plain_maps, plain_times = result.as_yolov5()
    assert plain_results == (*(result[key] for key in ("precision", "recall", "map50", "map50_95")), 0, 0, 0)
    assert plain_maps.tolist() == maps.tolist() == [metrics["map50_95"] for metrics in result["classes"].values()]
    assert plain_times == times == tuple(result["speed"].values())
    assert list(result) == list(json.loads(json.dumps(result)))
    assert detect.run(weights=DEMO_WEIGHTS, imgsz=(256, 256), nosave=True)["boxes"] == 12
    with pytest.raises(InputError, match="dataloader"):
        val.run(data=shapes, dataloader=[])
    assert abs(time_sync() - time.time()) < 1


def test_corners_and_rows_are_as_yolov5_writes_them():
    for form in (0, 1):
        detect.run(source=SAMPLE, save_txt=True, save_format=form, save_csv=True, nosave=True)
    centers, corners = (np.loadtxt(f"runs/detect/{name}/labels/shapes1.txt") for name in ("exp", "exp2"))
    np.testing.assert_allclose(corners[:, 3:] - corners[:, 1:3], centers[:, 3:], atol=1e-5)
    header, first, *_ = Path("runs/detect/exp/predictions.csv").read_text().splitlines()
    assert header.startswith("Image Name,Prediction,Confidence,") and first.startswith("shapes1.jpg,square,0.9")
