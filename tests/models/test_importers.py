import csv
import os
import pickle
import random
import subprocess
import zipfile
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch
import yaml
from foreign import YOLOV5_YAML, foreign_class, random_detector, save_with_classes, save_yolov5, save_yolox
from helpers import PRETRAINED, SHARED, command, needs_pretrained, serving, write

import detect
import val
from models.definition import read_definition
from models.detector import DetectionModel
from models.importers import yolox
from models.importers.restore import open_checkpoint, restore_model
from utils.core.geometry.boxes import areas, intersections
from utils.errors import InputError, LookonceError
from utils.storage import pretrained
from utils.storage.run_folders import locate_weights

IMAGES = torch.rand(2, 3, 128, 192, generator=torch.Generator().manual_seed(0))


def imported(path):
    return restore_model(open_checkpoint(path), path).eval()


@pytest.fixture(scope="module")
def yolov5():
    layout = yaml.safe_load(YOLOV5_YAML)
    layout["anchors"][0] = [5, 6, 7, 8]  # as if fitted to the data: the file's YAML does not have these
    return random_detector(layout, ["cat", "dog", "no"])


@needs_pretrained
def test_yolox_gives_its_makers_score():
    metrics = val.run(weights=PRETRAINED / "yolox_nano.pth", data=SHARED / "coco80", device="cpu", noplots=True)
    assert metrics["map50_95"] == pytest.approx(0.306, abs=0.01)


@needs_pretrained
def test_yolov5_gives_its_makers_detections():
    def corners(rows):
        rows = np.array(rows, float).reshape(-1, 4)
        return np.concatenate([rows[:, :2] - rows[:, 2:] / 2, rows[:, :2] + rows[:, 2:] / 2], 1)

    flags = {"save_txt": True, "save_conf": True, "nosave": True, "device": "cpu"}
    result = detect.run(weights=PRETRAINED / "yolov5n.pt", source=SHARED / "coco80" / "val2017", **flags)
    recorded = list(csv.reader((PRETRAINED / "yolov5n-coco80.csv").read_text().splitlines()))[1:]
    matched = 0
    for image, class_id, *box, conf in recorded:
        rows = np.loadtxt(Path(result["save_dir"], "labels", f"{image}.txt"), ndmin=2)
        theirs, ours = corners(box), corners(rows[:, 1:5])
        shared = intersections(theirs, ours)[0]
        iou = shared / (areas(theirs) + areas(ours) - shared)
        matched += any((rows[:, 0] == int(class_id)) & (iou > 0.95) & (abs(rows[:, 5] - float(conf)) < 0.01))
    assert matched >= 0.99 * max(len(recorded), result["boxes"])


@pytest.mark.parametrize(
    ("name", "count", "within"),
    [
        *[("yolox_nano", 912_159, 0), ("yolox_tiny", 5_055_855, 0), ("yolox_s", 8_968_255, 0)],
        *[("yolox_m", 25.3e6, 5e4), ("yolox_l", 54.2e6, 5e4), ("yolox_x", 99.1e6, 5e4)],
        *[("yolov5s", 7_235_389, 0), ("models/yolov5n.yaml", 1.9e6, 5e4), ("yolov5x6", 140.7e6, 1.5e5)],
    ],
)
def test_published_sizes_have_their_parameter_counts(name, count, within):
    with torch.device("meta"):
        model = DetectionModel(read_definition(name), range(80))
    assert sum(parameter.numel() for parameter in model.parameters()) == pytest.approx(count, abs=within)


@pytest.mark.parametrize(
    ("top", "names"), [("Model", ["cat", "dog", "no"]), ("DetectionModel", {2: "no", 0: "cat", 1: "dog"})]
)
def test_a_users_unfinished_yolov5_run_gives_its_averaged_model(yolov5, tmp_path, top, names):
    rest = {
        "optimizer": {"param_groups": [{"lr": np.float64(0.01)}], "state": {0: {"buffer": torch.ones(3)}}},
        "best_fitness": np.array([0.5]),
        "opt": {"imgsz": 448, "save_dir": Path("runs")},
    }
    path = save_yolov5(tmp_path / "last.pt", yolov5, top, rest, names=names)
    checkpoint = open_checkpoint(path)
    assert (checkpoint.names, checkpoint.imgsz, checkpoint.centered) == (["cat", "dog", "no"], 448, True)
    assert "AGPL" in checkpoint.origins[0]["licence"]
    torch.testing.assert_close(imported(path)(IMAGES), yolov5(IMAGES))
    torch.testing.assert_close(imported(path).folded()(IMAGES), yolov5(IMAGES), atol=0.02, rtol=1e-3)


@pytest.mark.parametrize(("size", "imgsz"), [("nano", 416), ("s", 640)])
def test_a_yolox_files_size_is_read_from_its_shapes(tmp_path, size, imgsz):
    model = random_detector({"base": f"yolox_{size}"}, "01")
    path = save_yolox(tmp_path / "best_ckpt.pth", model)
    assert (open_checkpoint(path).names, open_checkpoint(path).imgsz) == (["0", "1"], imgsz)
    torch.testing.assert_close(imported(path).state_dict(), model.state_dict())


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


@pytest.mark.parametrize(
    "call",
    [
        (os.system, "echo > ran"),
        (subprocess.call, ["touch", "ran"]),
        (eval, "open('ran', 'w')"),
        (open, "ran", "w"),
        (torch.save, 1, "ran"),
        (getattr, "", "join"),
        (PureWindowsPath, "ran"),
    ],
)
def test_an_unlisted_name_is_refused_and_nothing_runs(tmp_path, call):
    torch.save({"model": {}, "opt": Calls(*call)}, "zipped.pt")
    write(tmp_path / "bare.pt", pickle.dumps(Calls(*call)))
    with pytest.raises(InputError, match=f"is refused, because it names '.*{call[0].__name__}'"):
        open_checkpoint(Path("zipped.pt"))
    with pytest.raises(InputError, match="is refused"):
        open_checkpoint(Path("bare.pt"))
    assert not (tmp_path / "ran").exists()


def test_the_refusal_is_one_message(tmp_path):
    torch.save({"model": Calls(os.system, "echo > ran")}, "best.pt")
    assert "system', which could run code" in command("detect", "--weights", "best.pt", cwd=tmp_path, code=2).stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ultralytics.nn.tasks.DetectionModel", "YOLOv8"),
        ("models.yolo.SegmentationModel", "segmentation"),
        ("models.yolo.ClassificationModel", "classification"),
        ("models.common.C3Ghost", "a block that plain YOLOv5 lacks: it names 'models.common.C3Ghost'"),
    ],
)
def test_other_families_are_named(tmp_path, name, message):
    kind = foreign_class(name)
    with pytest.raises(InputError, match=message):
        open_checkpoint(save_with_classes({"model": kind()}, tmp_path / "other.pt", [kind]))


def test_a_damaged_file_gives_a_model_or_our_error(yolov5, tmp_path):
    path = save_yolov5(tmp_path / "whole.pt", yolov5, names=list("abc"))
    with pytest.raises(InputError, match="is cut off"):
        open_checkpoint(write(tmp_path / "cut.pt", path.read_bytes()[:5000]))
    torch.save({"weight": torch.ones(1)}, "state.pt")
    with pytest.raises(InputError, match="holds only tensors"):
        open_checkpoint(Path("state.pt"))

    with zipfile.ZipFile(path) as whole:
        members = {name: whole.read(name) for name in whole.namelist()}
    rng = random.Random(0)
    for _ in range(20):
        content = bytearray(members["whole/data.pkl"])
        content[rng.randrange(len(content))] = rng.randrange(256)
        with zipfile.ZipFile("bad.pt", "w") as bad:
            for name, member in (members | {"whole/data.pkl": content}).items():
                bad.writestr(name, member)
        with suppress(InputError):
            assert len(imported(Path("bad.pt")).names) == 3


def test_a_published_name_downloads_once_after_its_licence(yolov5, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "site").mkdir()
    save_yolov5(tmp_path / "site" / "yolov5s6.pt", yolov5, names=list("abc"))
    requests = []
    with serving(tmp_path / "site", requests) as url:
        monkeypatch.setattr(pretrained, "FAMILIES", [family._replace(url=url) for family in pretrained.FAMILIES])
        assert detect.run(weights="yolov5s6.pt", imgsz=64, nosave=True, device="cpu")["images"] == 2
        assert locate_weights("yolov5s6") == tmp_path / "cache" / "lookonce" / "weights" / "yolov5s6.pt"
    assert len(requests) == 1
    assert "(licence: AGPL-3.0" in capsys.readouterr().err

    with pytest.raises(LookonceError, match=rf"fetch {url}/yolox_nano.pth .* save it as .*weights.yolox_nano.pth"):
        locate_weights("yolox_nano")  # the server is gone
    assert "(licence: Apache-2.0)" in capsys.readouterr().err
    write(tmp_path / "yolox_nano.pth", "")
    assert locate_weights("yolox_nano") == Path("yolox_nano.pth")


def test_an_edit_to_yoloxs_yaml_never_changes_its_weights_in_silence(tmp_path, monkeypatch):
    path = save_yolox(tmp_path / "a.pth", random_detector({"base": "yolox_nano"}, "abc"))
    published, text = open_checkpoint(path).definition, yolox.LAYOUT.read_text()
    monkeypatch.setattr(yolox, "LAYOUT", write(tmp_path / "yolox_s.yaml", f"# Mine\nactivation: ReLU\n{text}"))
    assert open_checkpoint(path).definition == published

    write(yolox.LAYOUT, text.replace("[5, 9, 13]", "[3, 5, 7]"))
    with pytest.raises(InputError, match=r"yolox_s\.yaml: its layers are edited.*copy for --cfg"):
        open_checkpoint(path)
