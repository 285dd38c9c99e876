"""Classes whose names are numbers, and the settings that one call of a detector may change."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLE, same_boxes

import detect
import lookonce
from utils.core.images import read_image
from utils.errors import InputError
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS

PIXELS = read_image(SAMPLE)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """The class with id 0 is named 1, and so on."""
    path = tmp_path_factory.mktemp("numbered") / "dice.safetensors"
    save_checkpoint(path, replace(load_checkpoint(DEMO_WEIGHTS), names=["1", "2", "3", "4"]))
    return path


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--classes 1", "1"),
        ("--classes 4", "4"),
        ("--classes 0", "1"),
        ("--classes id:1", "2"),
        ("--conf 1 2=0.3", "2"),
        ("--conf 1=0.3 2=1 3=1 4=1", "1"),
    ],
)
def test_a_name_wins_over_an_id(numbered, flags, name):
    base = ["--weights", str(numbered), "--source", str(SAMPLE), "--device", "cpu", "--save-txt", "--nosave"]
    assert detect.main([*base, *flags.split()]) == 0
    assert set(np.loadtxt("runs/detect/exp/labels/shapes1.txt", ndmin=2)[:, 0]) == {int(name) - 1}


def test_in_python_an_int_in_classes_is_an_id(numbered):
    detector = lookonce.load(numbered, classes=[1], device="cpu")
    assert set(detector(PIXELS).cls) == set(detector(PIXELS, classes=np.int64(1)).cls) == {1}
    assert list(detect.run(weights=numbered, source=SAMPLE, classes=[1], nosave=True)["classes"]) == ["2"]
    model = torch.hub.load(str(ROOT), "custom", path=str(numbered), source="local", device="cpu")
    model.classes = [1]
    assert model(PIXELS).pred[0][:, 5].unique().tolist() == [1]

    assert set(detector(PIXELS, classes=["1"]).cls) == {0}
    with pytest.raises(InputError, match="--classes 4: the model's class ids are 0 to 3"):
        detector(PIXELS, classes=[4])


def test_a_size_for_one_call_gives_what_loading_with_it_gives():
    calls = [{}, {"imgsz": 320}, {"imgsz": (128, 320)}, {"square": False}, {"imgsz": 192, "square": False}]
    expected = [lookonce.load(DEMO_WEIGHTS, device="cpu", **{"square": True} | call)(PIXELS) for call in calls]
    detector = lookonce.load(DEMO_WEIGHTS, device="cpu", square=True)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: detector(PIXELS, **call), calls * 3))
    assert all(same_boxes(found, wanted) for found, wanted in zip(results, expected * 3, strict=True))
    assert not same_boxes(expected[1], expected[2])


def test_an_export_of_fixed_size_refuses_another_for_one_call(demo_onnx):
    with pytest.raises(InputError, match="takes only 256x256"):
        lookonce.load(demo_onnx)(PIXELS, imgsz=320)


def test_several_weights_are_called_an_ensemble(capsys):
    for count in (1, 2):
        detect.run(weights=[DEMO_WEIGHTS] * count, source=SAMPLE, nosave=True)
        assert ("2 weights run as one ensemble" in capsys.readouterr().err) == (count == 2)
