"""What a score is of: limits on detections, ensembles, the `val:` section, and the start of a fine-tune."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import last_tensors, record, results, same_tensors, write

import train
import val
from utils.core.instances import Instances
from utils.errors import InputError
from utils.inference.backends.torch_backend import TorchBackend
from utils.metrics.evaluate import validation_result
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS, LAST
from utils.training import baseline
from utils.training.requests import read_request

RUN = Path("runs", "train", "exp")
QUICK = {"device": "cpu", "noplots": True}


def found_all(count, max_scored, junk=0):
    boxes = np.array([[20 * index, 0, 20 * index + 10, 10] for index in range(count + junk)], np.float32)
    found = Instances(boxes, np.zeros(len(boxes), np.int64), confidence=np.float32([0.9] * count + [0.01] * junk))
    return validation_result(["dot"], [record(boxes[:count])], [found], max_scored)


def test_the_cap_is_said_where_it_binds_and_can_be_raised():
    capped, raised = found_all(400, 100), found_all(400, 800)
    assert (capped.metrics["recall"], raised.metrics["recall"], raised.metrics["map50_95"]) == (0.25, 1, 1)
    assert (raised.metrics["mar100"], raised.metrics["mar_small"]) == (0.25, 1)
    assert "max_scored is set to 100, but an image has 400" in capped.notes[-1]
    assert "max_det is set to 300, but an image has 400" in replace(raised, max_det=300).notes[-1]
    assert "held down" not in str(raised.notes + found_all(100, 100, junk=200).notes)


@pytest.mark.parametrize("flag", ["max_det", "max_scored"])
def test_val_follows_a_limit_that_is_too_low_and_says_so(shapes, capsys, flag):
    free = val.run(data=shapes, **QUICK)
    assert "held down" not in capsys.readouterr().err
    assert val.run(data=shapes, **QUICK, **{flag: 1})["recall"] < free["recall"]
    assert f"{flag} is set to 1," in capsys.readouterr().err


def test_an_ensemble_finds_what_each_member_finds_and_says_what_it_is(shapes, capsys):
    demo, files = load_checkpoint(DEMO_WEIGHTS), ["a.safetensors", "b.safetensors"]
    for file, blind_rows in zip(files, ([4, 5], [6, 7]), strict=True):  # each is blind to two of the four classes
        weights = {key: tensor.clone() for key, tensor in demo.weights.items()}
        for key in filter(re.compile(r"outputs\.\d+\.bias").search, weights):
            weights[key][blind_rows] = -1000
        save_checkpoint(Path(file), replace(demo, weights=weights))

    def scores(weights, **flags):
        return [row["map50"] for row in val.run(data=shapes, weights=weights, **QUICK | flags)["classes"].values()]

    whole = scores(DEMO_WEIGHTS)
    assert scores(files[0])[:2] == scores(files[1])[2:] == [0, 0]
    assert "ensemble" not in capsys.readouterr().err
    assert scores(files, noplots=False) == pytest.approx(whole, abs=0.01)
    assert min(whole) > 0.5
    said = "An ensemble of 2 models (a.safetensors, b.safetensors)"
    assert said in capsys.readouterr().err
    assert said in Path("runs/val/exp/report.html").read_text("utf-8")


def test_an_ensemble_opens_each_member_once(shapes, monkeypatch):
    files, opened = [Path(shutil.copy(DEMO_WEIGHTS, f"{name}.safetensors")) for name in "ab"], []
    open_backend = TorchBackend.open

    def open_and_note(path, device):
        opened.append(path)
        return open_backend(path, device)

    monkeypatch.setattr(TorchBackend, "open", open_and_note)
    val.run(data=shapes, weights=files, **QUICK)
    assert opened == files


@pytest.fixture
def tuning(tiny):
    return tiny | {"cfg": None, "weights": DEMO_WEIGHTS, "imgsz": 128, "start_size": 1, "epochs": 1}


def test_a_val_section_is_followed_in_training_and_after_a_resume(tuning, interrupt, capsys):
    hyp = write(Path("hyp.yaml"), "val:\n  max_det: 2\n  max_scored: 1\n  task: test\n")
    interrupt(lambda state: state.step == 1, **tuning, hyp=hyp)
    assert "training does not use task" in capsys.readouterr().err
    assert read_request({"resume": RUN, "hyp": hyp})[0].val.max_det == 2
    with pytest.raises(InputError, match="`val:` section is set"):
        train.run(resume=True, hyp=write(hyp, "val: {max_det: 3}"))
    result = train.run(resume=True)
    assert capsys.readouterr().err.count("max_det is set to 2,") == 1
    limited, free = val.run(hyp=RUN / "opt.yaml", **QUICK), val.run(**QUICK)
    assert result["map50_95"] == pytest.approx(limited["map50_95"], abs=1e-4)
    assert result["map50_95"] < free["map50_95"] - 0.05


def test_ranks_follow_a_val_section_and_score_the_start(tuning, tmp_path):
    hyp = write(tmp_path / "hyp.yaml", "val: {max_det: 1}")
    unchanged = {"muon_lr": 0, "adam_lr": 0, "filter_decay": 0, "time": "1h", "device": "cpu,cpu"}
    result = train.run(**tuning | unchanged, hyp=hyp)
    expected = val.run(max_det=1, **QUICK)["map50_95"]
    start = load_checkpoint(RUN / LAST).state["start"]
    assert [result["map50_95"], start["map50_95"]] == pytest.approx([expected, expected], abs=1e-3)


def test_a_fine_tune_that_ends_below_its_start_says_so_after_a_resume_too(tuning, shapes, interrupt, capsys):
    data = write(Path("a.yaml"), f"path: {shapes.parent}\ntrain: images/train\nval: images/val\n")
    write(data, data.read_text() + "names: [circle, square, new, newer]")
    harmful = {"data": data, "adam_lr": 0.2, "pretrained_rate": 1, "freeze": 0, "noplots": False}
    interrupt(lambda state: state.step == 1, **tuning | harmful)
    result = train.run(resume=True)
    said = re.search(r"ended below .* fell from (\S+) to (\S+),", capsys.readouterr().err)
    for weights, figure in zip((DEMO_WEIGHTS, result.best), said.groups(), strict=True):
        classes = val.run(weights=weights, data=data, imgsz=128, **QUICK)["classes"]
        assert float(figure) == pytest.approx(
            np.mean([classes[n]["map50_95"] for n in ("circle", "square")]), abs=0.002
        )
    assert json.dumps(said[0])[1:-1] in (RUN / "report.html").read_text("utf-8")


def test_scoring_the_start_changes_no_weight_and_an_equal_end_is_no_loss(tuning, monkeypatch, capsys):
    train.run(**tuning, muon_lr=0, adam_lr=0, filter_decay=0)
    messages = capsys.readouterr().err
    assert ("The starting weights score" in messages, "ended below" in messages) == (True, False)
    scored = train.run(**tuning | {"epochs": 2}, val_period=1)
    monkeypatch.setattr(baseline, "score_start", lambda *_: None)
    unscored = train.run(**tuning | {"epochs": 2}, val_period=1)
    assert same_tensors(last_tensors(scored.save_dir), last_tensors(unscored.save_dir))
    assert results(scored.save_dir, without=["time"]) == results(unscored.save_dir, without=["time"])


def test_a_start_that_knows_no_class_is_not_scored(tuning, monkeypatch):
    monkeypatch.setattr(baseline, "known_map", lambda *_: pytest.fail("the start was scored"))
    result = train.run(**tuning | {"weights": "scenes_n", "imgsz": 64})
    assert load_checkpoint(Path(result.save_dir, LAST)).state["start"] == {}


def test_training_on_from_a_run_takes_its_size_and_tiles(tiny, shapes, capsys):
    first = train.run(**tiny | {"imgsz": 64, "epochs": 1}, tile=96, tile_overlap=0.3, single_cls=True)
    assert first.best == first.weights == first["weights"]
    second = train.run(data=shapes, weights=first.save_dir, epochs=1, **QUICK)
    assert re.search(r"Using --imgsz 64 --tile 96 .*\n.*trained with --single-cls", capsys.readouterr().err)
    options = yaml.safe_load(Path(second.save_dir, "opt.yaml").read_text())
    assert [options[key] for key in ("imgsz", "tile", "tile_overlap", "single_cls")] == [64, 96, 0.3, False]

    def planned(**flags):
        result = train.run(**{"data": shapes, "weights": first.best, "epochs": 1, **QUICK} | flags)
        return result.imgsz, str(result.tile)

    assert planned(imgsz=128, tile=0) == (128, "0")
    assert planned(hyp=write(Path("hyp.yaml"), "imgsz: 96")) == (96, "96")
    for shipped in "scenes_n", DEMO_WEIGHTS:
        assert planned(weights=shipped)[1] == "0"
        assert "--imgsz auto is" in capsys.readouterr().err
