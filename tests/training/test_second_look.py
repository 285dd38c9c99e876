"""The second look in whole runs, and wherever their weights go."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLE, clean, same_boxes, same_tensors
from servers import running_server

import detect
import export
import lookonce
import train
import val
from models.importers.restore import open_checkpoint
from utils.core.images import read_header, read_image
from utils.datasets.shapes import write_shapes
from utils.errors import InputError, LookonceError
from utils.export import graph
from utils.inference.second_look import MOST_CROPS, MOST_TRUST
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.training import refining
from utils.training.second_look import calibration
from utils.training.second_look.learning import Learner

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Images with twice the detector's side, so that a second look has something to add."""
    data = write_shapes(tmp_path_factory.mktemp("shapes"), {"train": 48, "val": 16}, (256, 192))[-1]
    return {"data": data, "weights": DEMO_WEIGHTS, "imgsz": 128, "epochs": 2, "device": "cpu", "refine": True}


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refining, "look_steps", lambda *_: 120)
        patch.setattr(calibration, "TRUST_SHARES", (1,))  # so that the stored trust is the calibrated one
        return train.run(**settings, project=tmp_path_factory.mktemp("runs"))


@pytest.fixture
def always_kept(monkeypatch):
    monkeypatch.setattr(refining, "_gains", lambda *_: True)


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(refining, "look_steps", lambda *_: 3)


def test_it_gains_and_val_gives_the_runs_scores_with_and_without_it(run):
    look = run["second_look"]
    assert look["kept"] and look["map50_95"] > look["map50_95_without"] + 0.02
    assert run["map50_95"] == look["map50_95"] and run["ms"] > 0
    assert val.run(weights=run.best, noplots=True)["map50_95"] == pytest.approx(look["map50_95"], abs=1e-3)
    without = val.run(weights=run.best, noplots=True, refine=False)
    assert without["map50_95"] == pytest.approx(look["map50_95_without"], abs=0.02)


def test_the_report_is_of_the_model_with_it(run, visit):
    assert f"{run['map50_95']:.3f}" in visit(Path(run.save_dir, "report.html")).inner_text("body")


@pytest.mark.parametrize(
    ("include", "backend"), [("onnx", "auto"), ("onnx", "opencv"), ("openvino", "auto"), ("torchscript", "auto")]
)
def test_an_export_carries_it_in_its_one_file(run, include, backend):
    (written,) = export.run(weights=run.best, include=include, out="written")
    moved = shutil.move(written, Path(written).name)
    shutil.rmtree("written")
    for refine in (None, False):
        expected = lookonce.load(run.best, square=True, refine=refine)(SAMPLE)
        assert same_boxes(lookonce.load(moved, backend=backend, refine=refine)(SAMPLE), expected, pixels=0.1)
    assert not same_boxes(lookonce.load(moved, backend=backend)(SAMPLE), expected, pixels=0.1)


def test_a_program_that_knows_nothing_of_it_gets_the_same_input_and_output(run):
    import onnxruntime

    files = [export.run(weights=run.best, out=str(refine), refine=refine)[0] for refine in (None, False)]
    images = np.random.default_rng(0).random((1, 3, 128, 128), np.float32)
    (first,), (second,) = (onnxruntime.InferenceSession(file).run(None, {"images": images}) for file in files)
    assert np.array_equal(first, second)
    assert same_boxes(lookonce.load(files[1])(SAMPLE), lookonce.load(files[0], refine=False)(SAMPLE))


def test_an_export_whose_look_is_wrong_is_refused(run, monkeypatch):
    monkeypatch.setattr(graph.LookGraph, "forward", lambda self, crops: self.network(crops.flip(1)))
    with pytest.raises(LookonceError, match="the second look of the onnx export differs"):
        export.run(weights=run.best, out="out")
    assert not list(Path().glob("out/*"))


@pytest.mark.parametrize("flags", [{}, {"tile": 192}, {"augment": True}, {"track": True}])
def test_detect_uses_it(run, flags):
    Path("frames").mkdir()
    for number in range(5):
        shutil.copy(SAMPLE, f"frames/{number}.jpg")

    def boxes(refine):
        detect.run(
            weights=run.best, source="frames", save_jsonl=True, nosave=True, name=str(refine), refine=refine, **flags
        )
        return json.loads(Path("runs/detect", str(refine), "predictions.jsonl").read_text().splitlines()[-1])

    with_look, without = ([found["xyxy"] for found in boxes(refine)["boxes"]] for refine in (None, False))
    assert with_look and without and with_look != without
    if not flags:
        np.testing.assert_allclose(with_look, lookonce.load(run.best)(SAMPLE).xyxy, atol=0.5)


def test_the_server_uses_it(run):
    with running_server("--weights", run.best) as server:
        boxes = [found["xyxy"] for found in server.ask("/predict", SAMPLE.read_bytes()).json()["boxes"]]
    np.testing.assert_allclose(boxes, lookonce.load(run.best)(SAMPLE).xyxy, atol=0.5)


def test_a_threshold_keeps_what_a_lower_one_shows_above_it(run):
    detector = lookonce.load(run.best)
    everything = detector(SAMPLE, conf_thres=0.01)
    threshold = float(np.median(everything.conf[everything.conf > 0.3])) - 1e-4
    assert same_boxes(detector(SAMPLE, conf_thres=threshold), everything[everything.conf > threshold])


def test_its_cost_is_bounded_among_a_thousand_objects(run, monkeypatch):
    from utils.inference.backends.torch_backend import TorchLook

    counts, real = [], TorchLook.__call__
    monkeypatch.setattr(TorchLook, "__call__", lambda self, crops: counts.append(len(crops)) or real(self, crops))
    crowded = np.tile(read_image(SAMPLE, read_header(SAMPLE).size, 128), (16, 16, 1))
    assert len(lookonce.load(run.best, imgsz=2048, max_det=2000)(crowded)) > 500
    assert counts == [MOST_CROPS]


def test_an_image_with_nothing_in_it_gives_nothing(run):
    assert len(lookonce.load(run.best)(np.full((90, 70, 3), 120, np.uint8))) == 0


def test_each_way_of_running_has_its_own_thresholds(run):
    stored = load_checkpoint(Path(run.best))
    look = stored.second_look | {"thresholds_without": dict.fromkeys(stored.names, 0.999)}
    save_checkpoint(Path("a.safetensors"), replace(stored, second_look=look))
    assert len(lookonce.load("a.safetensors", conf_thres="auto")(SAMPLE)) > 0
    assert len(lookonce.load("a.safetensors", conf_thres="auto", refine=False)(SAMPLE)) == 0


def test_a_class_with_few_labels_keeps_more_of_the_detectors_confidence(run):
    stored = load_checkpoint(Path(run.best))
    assert all(0 < trust < MOST_TRUST for trust in stored.second_look["trust"])  # each has under 100 labels
    look = stored.second_look | {"trust": [0] * len(stored.names)}
    save_checkpoint(Path("a.safetensors"), replace(stored, second_look=look))
    found, alone = (lookonce.load("a.safetensors", refine=refine)(SAMPLE) for refine in (None, False))
    assert len(found) and np.abs(found.conf[:, None] - alone.conf).min(axis=1).max() < 0.01


def test_scores_that_would_spoil_the_detectors_ranking_are_not_trusted(run, settings, monkeypatch):
    from utils.inference.backends.torch_backend import TorchLook

    def calibrated(look, _crops):
        def with_random_scores(crops):
            fields = TorchLook.__call__(look.network, crops)
            fields[:, 16:] = np.random.default_rng(0).random(fields[:, 16:].shape) ** 20
            return fields

        return replace(look, network=with_random_scores, card=replace(look.card, trust=[MOST_TRUST] * look.class_count))

    monkeypatch.setattr(refining, "calibrated", calibrated)
    again = train.run(**settings | {"weights": run.best, "epochs": 1}, noplots=True)
    assert not any(load_checkpoint(Path(again.best)).second_look["trust"])


def test_a_damaged_one_is_named(run):
    stored = load_checkpoint(Path(run.best))
    save_checkpoint(Path("a.safetensors"), replace(stored, look_weights={"prior": stored.look_weights["prior"]}))
    with pytest.raises(InputError, match="its second look is damaged"):
        lookonce.load("a.safetensors")
    assert len(lookonce.load("a.safetensors", refine=False)(SAMPLE))


def test_a_stop_in_the_last_epoch_leaves_it_to_a_resume(tiny, few_steps):
    def terminate(row):
        if row["epoch"] == 3:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(LookonceError, match="the run was stopped"):
        train.run(**tiny, refine=True, on_epoch=terminate)
    assert train.run(resume=True)["second_look"]


def test_one_that_does_not_gain_is_left_out(settings, monkeypatch):
    def ruin(learner, *_):
        learner.network.prior.data[:, 0] = 100  # every side is surely in the top left corner

    monkeypatch.setattr(Learner, "step", ruin)
    result = train.run(**settings, noplots=True)
    best = load_checkpoint(Path(result.best))
    assert not (result["second_look"]["kept"] or best.second_look or best.look_weights)
    assert result["map50_95"] == result["second_look"]["map50_95_without"] == best.metrics["map50_95"]


def test_a_run_that_dies_in_it_resumes_to_the_same_weights(tiny, always_kept, few_steps, monkeypatch):
    whole = train.run(**tiny, refine=True, name="whole")

    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(refining, "_gains", die)
        train.run(**tiny, refine=True, name="cut")
    assert len(lookonce.load("runs/train/cut", conf_thres=0)(SAMPLE))  # the detector is safe meanwhile
    resumed = train.run(resume="runs/train/cut")
    first, second = (load_checkpoint(Path(result.best)) for result in (whole, resumed))
    assert first.look_weights and same_tensors(first.look_weights, second.look_weights)
    assert first.metrics == second.metrics
    with pytest.raises(InputError, match="has finished"):
        train.run(resume="runs/train/cut")


def test_a_brief_fine_tune_goes_on_from_the_starts_look(run, settings):
    again = train.run(**settings | {"weights": run.best, "epochs": 1, "refine": None}, noplots=True)
    assert again["second_look"]["kept"] and again["map50_95"] > run["second_look"]["map50_95_without"] + 0.02


def test_two_ranks_train_it(run, settings, capfd):
    result = train.run(data=settings["data"], weights=run.best, epochs=1, device="cpu,cpu", noplots=True)
    clean(capfd.readouterr().err)
    assert result["second_look"]["kept"] and open_checkpoint(Path(result.best)).look_weights


@pytest.mark.parametrize("predict", ["masks", "oriented", "keypoints"])
def test_every_shape_has_it_in_torch_and_in_onnx(predict, tiny, always_kept, tmp_path):
    from shape_samples import shapes_for, weights_for

    data = shapes_for(predict, tmp_path / "shapes")
    result = train.run(data=data, weights=weights_for(predict), epochs=1, refine=True, device="cpu")
    (onnx,) = export.run(weights=result.best, dynamic=True)
    scores = [val.run(weights=file, data=data, noplots=True)["map50_95"] for file in (result.best, onnx)]
    assert scores == pytest.approx([result["second_look"]["map50_95"]] * 2, abs=0.01) and scores[0] > 0.05
    assert result["second_look"]["map50_95"] != result["second_look"]["map50_95_without"]


def test_a_short_run_has_none_and_refine_false_never_does(tiny):
    assert train.run(**tiny)["second_look"] is None
    assert not train.run(**tiny | {"epochs": 5000}, refine=False, on_epoch=lambda row: True).refine
    assert train.run(**tiny | {"epochs": 5000}, on_epoch=lambda row: True).refine
