"""The walkthrough and the Python examples of the docs, run as they are written. Only the length of training is cut."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import pytest
import torch
import yaml
from foreign import YOLOV5_YAML, random_detector, save_yolov5
from helpers import ROOT, SAMPLE, flags_of, write
from streams import write_video

import detect
import lookonce
import train
from utils.errors import InputError, LookonceError
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.torch_utils import date_modified, select_device, time_sync


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def run_example(code):
    """Returns its variables."""
    variables = {}
    exec(code, variables)
    return variables


def shorten_training(monkeypatch, **overrides):
    real_run = train.run
    monkeypatch.setattr(train, "run", lambda **flags: real_run(**flags | overrides, device="cpu", noplots=True))


def test_the_walkthrough(shapes, tiny):
    shutil.copytree(shapes.parent, "pets")
    write(Path("photos", "cat.jpg"), SAMPLE.read_bytes())
    image = min(Path("pets", "images", "train").iterdir())
    columns = "format,image,action,class,x1,y1,x2,y2,new_class,new_x1,new_y1,new_x2,new_y2"
    write(Path("fixes.csv"), f"{columns}\n1,{image},add,,,,,,star,1,1,20,20\n")
    page = (ROOT / "docs" / "walkthrough.md").read_text("utf-8")
    brief = flags_of({key: tiny[key] for key in ("cfg", "imgsz", "device")} | {"epochs": 1})
    # The server never returns, and has tests of its own.
    for command, flags in re.findall(r"^python (?!serve)(\w+)\.py (.*)", page, re.MULTILINE):
        assert lookonce.main([command, *shlex.split(flags), *(brief if command == "train" else [])]) == 0
    (code,) = python_examples("walkthrough.md")
    assert "star" in run_example(code)["detector"].names
    assert [path for path in re.findall(r"`(runs/[^`]+)`", page) if not Path(path).exists()] == []
    assert Path("runs/detect/exp/predictions.csv").is_file()


def test_the_example_of_the_interface(shapes, tiny, monkeypatch):
    shutil.copytree(shapes.parent, "pets")
    write(Path("photos", "a.jpg"), SAMPLE.read_bytes())
    shorten_training(monkeypatch, cfg=tiny["cfg"], epochs=1)
    (code,) = python_examples("interface.md")
    result = run_example(code)["result"]
    assert result.best == result["weights"] == result.weights
    assert (Path(result.best).is_file(), result.imgsz) == (True, 320)
    assert Path("runs/detect/exp/a.jpg").is_file()


def test_the_example_for_yolov5s_users(shapes, monkeypatch):
    write(Path("pets.yaml"), f"path: {shapes.parent.as_posix()}\n{shapes.read_text()}")
    save_yolov5(Path("yolov5s.pt"), random_detector(yaml.safe_load(YOLOV5_YAML), "abc"), names=["a", "b", "c"])
    shorten_training(monkeypatch, imgsz=64, epochs=1)
    (code,) = python_examples("yolov5.md")
    variables = run_example(code)
    options = variables["options"]
    assert (options.weights, options.imgsz) == (options.best, 64)
    assert (len(variables["results"]), len(variables["maps"]), len(variables["times"])) == (7, 4, 3)
    assert variables["results"][4:] == (0, 0, 0)
    assert variables["paths"] == [str(Path(options.best).with_suffix(".onnx"))]


def test_the_examples_of_deploying():
    save_checkpoint(Path("best.safetensors"), replace(load_checkpoint(DEMO_WEIGHTS), thresholds={"star": 0.5}))
    lookonce.export.run(weights="best.safetensors")
    shutil.copy(SAMPLE, "photo.jpg")
    detector_code, hub_code, _textures = python_examples("deploying.md")  # test_api.py has an OpenGL context
    assert len(run_example(detector_code)["result"]) > 0
    assert Path("drawn.jpg").is_file()
    assert len(run_example(hub_code.replace("path/to/lookonce", ROOT.as_posix()))["table"]) > 0


def test_the_calls_in_the_interfaces_table():
    assert select_device(device="cpu", batch_size=None, newline=False) == torch.device("cpu")
    with pytest.raises(AssertionError):
        select_device("tpu")
    assert re.fullmatch(r"\d{4}-\d\d?-\d\d?", date_modified(SAMPLE))
    assert time_sync() > SAMPLE.stat().st_mtime
    assert re.fullmatch(r"\d+\.\d+\.\d+", lookonce.__version__)
    assert issubclass(InputError, LookonceError)
    for command in ("train", "val", "detect", "export", "check"):
        with pytest.raises(InputError, match="no_such_flag"):
            getattr(lookonce, command).run(no_such_flag=1)


def test_the_examples_of_counting(demo_onnx):
    shutil.copy(demo_onnx, "best.onnx")
    write_video(Path("street.mp4"))
    (code,) = python_examples("counting.md")
    assert len(run_example(code)["detections"].tracker_id) > 0
    shop, regions = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "counting.md").read_text("utf-8"), re.DOTALL)
    recordings = "detect: {sources: {front: street.mp4, till: street.mp4}}"
    files = [write(Path(f"{index}.yaml"), dedent(text)) for index, text in enumerate([shop, regions, recordings])]
    by_source = detect.run(hyp=files, weights="best.onnx", classes=[])["counts_by_source"]
    assert {name: list(counts) for name, counts in by_source.items()} == {"front": ["door"], "till": ["queue"]}
