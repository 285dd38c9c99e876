"""Scores that mean what they seem to: with fixed labels, few images, dense images, and thresholds as they are used."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from helpers import record, write

import detect
import export
import lookonce
import train
import val
from utils.core.geometry.keypoints import KeypointLayout
from utils.core.geometry.task_spec import TaskSpec
from utils.core.instances import Instances
from utils.datasets.load import load_dataset
from utils.datasets.shapes import write_shapes
from utils.inference.loading import load_predictor
from utils.metrics.evaluate import validation_result
from utils.metrics.limits import raised_max_det, raised_max_scored
from utils.metrics.scoring import class_mapping, score
from utils.metrics.thresholds import class_thresholds
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ValSettings
from utils.settings.values import BEST_F1, Goal
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.tasks.registry import task_for
from utils.tasks.task import BOXES

pytestmark = pytest.mark.usefixtures("blank_figures")

RUN = Path("runs", "train", "exp")
QUICK = {"device": "cpu", "noplots": True}
NAMES = ["cat", "dog"]


def box(slot):
    return [20 * slot, 0, 20 * slot + 10, 10]


def detections(*rows):
    slots, confidence, classes = zip(*rows, strict=True)
    return Instances(np.float32(list(map(box, slots))), np.array(classes), confidence=np.float32(confidence))


def page(folder):
    return Path(folder, "report.html").read_text("utf-8")


@pytest.fixture
def tuning(tiny):
    return tiny | {"cfg": None, "weights": DEMO_WEIGHTS, "imgsz": 128, "start_size": 1, "epochs": 1}


@pytest.mark.parametrize("single_cls", [False, True])
def test_fixes_of_val_labels_give_both_scores(tuning, shapes, capsys, single_cls):
    dataset = load_dataset(str(shapes))
    rows = ["image,action,class,x1,y1,x2,y2,new_x1,new_y1,new_x2,new_y2"]
    for one in [*dataset.splits["val"][:3], dataset.splits["train"][0]]:
        old = one.labels.boxes_xyxy[0]
        corners = ",".join(map(str, [*old, *old[:2], *(old[:2] + old[2:]) / 2]))
        rows.append(f"{one.path},change,{dataset.names[one.labels.classes[0]]},{corners}")
    fixes = write(Path("fixes.csv"), "\n".join(rows))

    trained = train.run(**tuning | {"noplots": single_cls}, fixes=fixes, single_cls=single_cls)
    closing = capsys.readouterr().err.partition("Done in")[2]
    fixed, plain = val.run(device="cpu", noplots=single_cls), val.run(fixes="", **QUICK)
    assert plain["without_fixes"] is None
    assert plain["map50_95"] > fixed["map50_95"]
    for result in trained, fixed:
        expected = {"labels_changed": 3, "map50": plain["map50"], "map50_95": plain["map50_95"]}
        assert result["without_fixes"] == pytest.approx(expected, abs=1e-3)
        assert single_cls or result["notes"][0] in page(result["save_dir"])
    said = f"3 of the scored labels: mAP50-95 is {fixed['map50_95']:.3f} with them and {plain['map50_95']:.3f} without"
    assert said in capsys.readouterr().err
    assert "changed 3 of the scored labels" in closing


def test_two_images_give_no_threshold_or_verdict(tuning, capsys):
    data = write_shapes(Path("few").absolute(), {"train": 8, "val": 2}, (128, 96))[-1]
    trained = train.run(**tuning | {"data": data})
    assert load_checkpoint(Path(trained.best)).thresholds == {}
    assert "too few images" in capsys.readouterr().err.partition("Done in")[2]
    assert detect.run(weights=trained.best, source="few/images/val", conf_thres="auto", nosave=True)["boxes"]

    result = val.run(data=data, weights=[DEMO_WEIGHTS, trained.best], compare=True, thresholds="f1", device="cpu")
    for row in result["comparison"], *result["ranking"]:
        assert (row["interval"], row["verdict"]) == (None, "too few images to tell")
    assert (result["thresholds"], list(Path(result["save_dir"]).glob("*.safetensors"))) == ({}, [])
    assert "There are too few images to tell" in capsys.readouterr().err
    assert "too few images for an interval" in page(result["save_dir"])


@pytest.mark.parametrize(("count", "has"), [(7, (False, False)), (8, (True, False)), (20, (True, True))])
def test_only_images_with_labels_count_as_enough(count, has):
    records = [record([box(0)])] * count + [record([])] * 30
    validation = validation_result(NAMES, records, [detections((0, 0.9, 0))] * len(records))
    assert (bool(class_thresholds(validation, BEST_F1)), validation.interval is not None) == has


def test_thresholds_by_goal(capsys):
    cats = [(0, 0.9, 0), (1, 0.7, 0), (8, 0.5, 0), (9, 0.45, 0), (7, 0.4, 0), (2, 0.2, 0)]
    truth = record([box(slot) for slot in range(5)], [0, 0, 0, 0, 1])
    validation = validation_result(NAMES, [truth] * 10, [detections(*cats, (4, 0.3, 1))] * 10)
    assert class_thresholds(validation, BEST_F1) == pytest.approx({"cat": 0.6, "dog": 0.15}, abs=0.002)
    assert class_thresholds(validation, Goal("", "precision", 0.6))["cat"] == pytest.approx(0.45, abs=0.002)
    recall = Goal("", "recall", 0.75)
    assert class_thresholds(validation, recall) == pytest.approx({"cat": 0.2, "dog": 0.3}, abs=0.002)
    assert not capsys.readouterr().err
    class_thresholds(validation, Goal("", "recall", 0.9))
    assert "short of a recall of 0.9 for cat (0.75)" in capsys.readouterr().err


def test_a_class_with_few_labels_shares_the_threshold_of_all():
    cats = [(0, 0.9, 0), (8, 0.5, 0)]
    records = [record([box(0)])] * 11 + [record([box(0), box(1)], [0, 1])]
    validation = validation_result(NAMES, records, [detections(*cats)] * 11 + [detections(*cats, (1, 0.1, 1))])
    assert class_thresholds(validation, BEST_F1) == pytest.approx({"cat": 0.7, "dog": 0.7}, abs=0.002)
    assert validation.notes[-1].endswith("share that of all classes: dog.")


@pytest.mark.parametrize("flags", [{"imgsz": 256}, {"imgsz": 64, "tile": 64}], ids=["whole", "tiles"])
def test_thresholds_are_measured_on_the_boxes_that_detect_gives(shapes, flags):
    settings = resolve_settings(ValSettings, {"weights": DEMO_WEIGHTS, "device": "cpu", **flags})
    dataset = load_dataset(str(shapes))
    records = dataset.records[-16:]
    validation = score(load_predictor(settings.weights, settings), dataset, records, settings).validation
    detector = lookonce.load(DEMO_WEIGHTS, device="cpu", conf_thres=0.01, **flags)
    found = [detector(one.path) for one in records]
    found = [Instances(one.xyxy, one.cls, confidence=one.conf) for one in found]

    goal = Goal("", "precision", 0.8)
    of_detect = validation_result(dataset.names, records, found)
    assert class_thresholds(validation, goal) == class_thresholds(of_detect, goal)
    assert class_thresholds(validation, goal) != class_thresholds(replace(validation, detected=None), goal)
    assert [len(image.found) for image in validation.image_errors] == list(map(len, found))


def test_limits_rise_only_where_the_labels_need_it():
    ordinary, dense = record([box(0)] * 100), record([box(0)] * 150, [0] * 101 + [1] * 49)
    crowds = record([box(0)] * 500, crowd=[True] * 500)
    assert (raised_max_det([ordinary, crowds]), raised_max_scored([ordinary, crowds], BOXES)) == (None, None)
    assert (raised_max_det([ordinary, dense]), raised_max_scored([ordinary, dense], BOXES)) == (450, 303)
    assert raised_max_scored([ordinary], task_for(TaskSpec("keypoints", KeypointLayout(2)))) == 300


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """400 circles an image, which the demo's model finds."""
    folder = tmp_path_factory.mktemp("dense")
    centres = [(16 + 32 * column, 16 + 32 * row) for column in range(20) for row in range(20)]
    for split, colour in ("train", (40, 40, 230)), ("val", (230, 200, 40)):
        image = np.full((640, 640, 3), 60, np.uint8)
        kept = centres if split == "val" else centres[:150]
        for centre in kept:
            cv2.circle(image, centre, 11, colour, -1, cv2.LINE_AA)
        write(folder / "images" / split / f"{split}.png", cv2.imencode(".png", image)[1].tobytes())
        rows = [f"0 {(x + 0.5) / 640} {(y + 0.5) / 640} {23 / 640} {23 / 640}" for x, y in kept]
        write(folder / "labels" / split / f"{split}.txt", "\n".join(rows))
    return write(folder / "data.yaml", "train: images/train\nval: images/val\nnames: [circle]")


@pytest.fixture
def dense_run(tuning, dense):
    return tuning | {"data": dense, "imgsz": 640, "crop": 128, "batch_size": 1, "muon_lr": 0, "adam_lr": 0}


def test_hundreds_of_objects_are_scored_and_found_with_no_flag(dense_run, dense):
    trained, scored = train.run(**dense_run), val.run(**QUICK)
    assert trained["map50"] == pytest.approx(scored["map50"], abs=1e-3)
    assert scored["map50"] > 0.95
    assert "up to 1,200 boxes of a class are scored" in trained["notes"][-1]
    assert val.run(weights=DEMO_WEIGHTS, data=dense, imgsz=640, **QUICK)["map50"] > 0.95
    held_down = val.run(max_scored=100, **QUICK)
    assert (held_down["recall"], "held down" in held_down["notes"][-1]) == (0.25, True)

    image = dense.parent / "images" / "val" / "val.png"
    assert len(lookonce.load(trained.best, conf_thres=0)(image)) == 1200
    (exported,) = export.run(weights=trained.best, nms=True)
    assert len(lookonce.load(exported)(image)) >= 400


def test_a_resumed_run_keeps_the_limits_that_it_had(dense_run, interrupt):
    interrupt(lambda state: state.step == 1, **dense_run | {"epochs": 2})
    options = yaml.safe_load((RUN / "opt.yaml").read_text())
    assert (options["val"]["max_det"], options["val"]["max_scored"]) == (1200, 1200)
    options["val"] |= {"max_det": 300, "max_scored": None}  # as the last release wrote them
    write(RUN / "opt.yaml", yaml.safe_dump(options))
    assert train.run(resume=True)["recall"] == 0.25


@pytest.mark.parametrize("is_sampled", [False, True])
def test_the_start_competes_for_best_after_a_resume_too(tuning, interrupt, monkeypatch, capsys, is_sampled):
    harmful = tuning | {"adam_lr": 0.2, "pretrained_rate": 1, "freeze": 0, "batch_size": 4}
    if is_sampled:
        monkeypatch.setattr("utils.training.baseline.TIME_SHARE", 0)
        harmful |= {"time": "1h"}
    interrupt(lambda state: state.step == 1, **harmful)
    assert f"over {4 if is_sampled else 9} of 9 val images" in capsys.readouterr().err
    result = train.run(resume=True)
    assert "`best` holds the starting weights" in capsys.readouterr().err.partition("Done in")[2]
    assert result["best_is_start"]
    start = val.run(weights=DEMO_WEIGHTS, data=tuning["data"], imgsz=128, **QUICK)
    best, last = val.run(**QUICK), val.run(weights=RUN / "weights" / "last.safetensors", **QUICK)
    assert [result["map50_95"], best["map50_95"]] == pytest.approx([start["map50_95"]] * 2, abs=1e-6)
    assert last["map50_95"] < start["map50_95"] - 0.01
    assert load_checkpoint(Path(result.best)).thresholds == start["thresholds"]
    assert sorted(file.stem for file in (RUN / "weights").iterdir()) == ["best", "last"]


def test_a_start_that_is_worse_or_saw_the_val_images_does_not_become_best(tuning, tiny, shapes):
    demo = load_checkpoint(DEMO_WEIGHTS)
    save_checkpoint(Path("swapped.safetensors"), replace(demo, names=demo.names[::-1]))
    assert not train.run(**tuning | {"weights": "swapped.safetensors"})["best_is_start"]

    turned = write(Path("turned.yaml"), f"path: {shapes.parent}\ntrain: images/val\nval: images/train\n")
    write(turned, turned.read_text() + f"names: {demo.names}")
    first = train.run(**tuning | {"data": turned})
    second = train.run(**tuning | {"weights": first.best, "adam_lr": 0.2, "pretrained_rate": 1, "freeze": 0})
    assert not second["best_is_start"]
    assert "ended below its starting weights" in second["notes"][-1]


def test_images_of_one_stem_get_their_own_ids_and_files(shapes):
    first, second, third = load_dataset(str(shapes)).splits["val"][:3]
    for one, name in (first, "day/1"), (second, "night/1"), (third, "day/2"):
        write(Path("set/images/val", name + one.path.suffix), one.path.read_bytes())
        write(Path("set/labels/val", f"{name}.txt"), "0 0.5 0.5 0.2 0.2")
    shutil.copytree(shapes.parent / "images" / "train", "set/images/train")
    shutil.copytree(shapes.parent / "labels" / "train", "set/labels/train")
    names = load_checkpoint(DEMO_WEIGHTS).names
    data = write(Path("set/data.yaml"), f"train: images/train\nval: images/val\nnames: {names}")
    result = val.run(data=data, weights=DEMO_WEIGHTS, save_json=True, save_txt=True, **QUICK)
    ids = {row["image_id"] for row in json.loads(Path(result["predictions"]).read_text())}
    assert ids == {f"day/1{first.path.suffix}", f"night/1{first.path.suffix}", 2}
    assert len(list(Path(result["save_dir"], "labels").iterdir())) == 3


def test_a_class_in_another_spelling_is_scored(shapes):
    dataset = replace(load_dataset(str(shapes)), names=("Hard hat", "person", "Cat", "cat"))
    assert class_mapping(["cat", "Person", "hard_hat", "dog"], dataset).tolist() == [3, 1, 0, -1]
