"""Each kind of advice comes from its measurement, and its command does what it says."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import SAMPLE, record, write

import detect
import label
import train
from utils.core.instances import Instances
from utils.core.tiling import Framing
from utils.datasets.edits.fixes_file import COLUMNS, FORMAT
from utils.metrics.evaluate import validation_result
from utils.reporting import advice
from utils.reporting.advice import RunFacts, next_steps
from utils.reporting.commands import NEW_IMAGES, Commands
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import BEST, OPTIONS, REQUEST

NAMES = ("circle", "square")


def box(slot, side=200, shift=0):
    return [210 * slot + shift, 0, 210 * slot + shift + side, side]


LABELS = [(box(0), 0), (box(1), 0), (box(2), 1)]
RIGHT = [(xyxy, 0.6, class_id) for xyxy, class_id in LABELS]
CASES = {
    "val": (LABELS, RIGHT, {}),
    "short": (LABELS, RIGHT[:1], {"epochs": 2}),
    "improving": (LABELS, RIGHT, {"curve": [(1, 0.3), (2, 0.5)]}),
    "images": (LABELS, RIGHT, {"curve": [(1, 0.5), (2, 0.3)]}),
    "small": ([*LABELS, ([0, 300, 8, 308], 0)], RIGHT, {}),
    "location": (LABELS, [*RIGHT[:2], (box(2, shift=100), 0.3, 1)], {}),
    "rare": (LABELS, RIGHT[:2], {"train_counts": np.array([900, 12])}),
    "confused": (LABELS, [*RIGHT[:2], (box(2), 0.61, 0)], {}),
    "suspects": (LABELS, [*RIGHT, ([300, 300, 400, 400], 0.95, 0)], {}),
}


def steps_for(labels, found, facts, commands=None, imgsz=320, images=30):
    truth = record(*zip(*labels, strict=True))
    boxes, confidence, classes = map(np.array, zip(*found, strict=True))
    detections = Instances(boxes.astype(float), classes, confidence=confidence)
    validation = validation_result(NAMES, [truth] * images, [detections] * images)
    facts = RunFacts(Framing(imgsz), commands or commands_with(), **facts)
    return {step.key: step for step in next_steps(validation, facts, Path("fixes.csv"))}


def commands_with(**settings):
    return Commands(Path("exp") / BEST, {"time": "3m", **settings}, Path("exp") / OPTIONS)


def follow(command):
    _python, script, *words = shlex.split(command.replace(NEW_IMAGES, shlex.quote(str(SAMPLE))))
    assert {"train": train, "detect": detect, "label": label}[Path(script).stem].main(words) == 0


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    folder = Path(train.run(**tiny | {"epochs": 1, "imgsz": 64}, project=tmp_path_factory.mktemp("run")).save_dir)
    return Commands(folder / BEST, load_checkpoint(folder / BEST).settings, folder / OPTIONS)


def followed(run):
    """The settings of the run that the advice began."""
    return yaml.safe_load(
        max(run.options_file.parents[1].glob("*/opt.yaml"), key=lambda file: file.stat().st_mtime).read_text()
    )


@pytest.mark.parametrize(
    ("kind", "changed"),
    [("short", {"epochs": 4}), ("improving", {"epochs": 2}), ("location", {"imgsz": 96})],
)
def test_a_command_trains_as_it_says(run, kind, changed):
    follow(steps_for(*CASES[kind], run, imgsz=64)[kind].command)
    assert changed.items() < followed(run).items()


@pytest.mark.parametrize(("side", "changed"), [(80, {"imgsz": 128}), (40, {"imgsz": 64, "tile": "160"})])
def test_small_objects_are_shown_larger(run, side, changed):
    follow(steps_for([*LABELS, ([0, 300, side, 300 + side], 0)], RIGHT, {}, run, imgsz=64)["small"].command)
    assert {key: str(followed(run)[key]) for key in changed} == {key: str(value) for key, value in changed.items()}


def test_new_images_are_labelled(run, capsys):
    (command,) = {steps_for(*CASES[kind], run)[kind].command for kind in ("val", "images", "rare")}
    capsys.readouterr()
    follow(command + " --suggest 1")
    assert SAMPLE.name in capsys.readouterr().out


def test_other_shapes_are_labelled_for_another_tool(run):
    follow(Commands(run.weights, {"predict": "masks"}).label_more())
    assert list(Path("runs/detect/exp/dataset").rglob("*.json"))


def test_confused_classes_are_merged(run):
    follow(steps_for(*CASES["confused"], run)["confused"].command + " --project merged")
    assert set(load_checkpoint(run.weights).names) - set(load_checkpoint("merged/exp" / BEST).names) == {"square"}


def test_fixes_are_trained_on(run, shapes):
    row = {"format": FORMAT, "image": min(shapes.parent.glob("images/train/*")), "action": "add", "new_class": "circle"}
    row |= {"new_x1": 1, "new_y1": 1, "new_x2": 9, "new_y2": 9}
    write(Path("fixes.csv"), ",".join(COLUMNS) + "\n" + ",".join(str(row.get(column, "")) for column in COLUMNS))
    follow(steps_for(*CASES["suspects"], run)["suspects"].command + " --project fixed")
    assert load_checkpoint("fixed/exp" / BEST).fingerprint != load_checkpoint(run.weights).fingerprint


def test_a_stronger_start_is_trained_from(run, monkeypatch):
    monkeypatch.setitem(advice.STRONGER_STARTS, "", ("scenes_n", 1, "It needs no download."))
    from_scratch = Commands(run.weights, {**run.settings, "cfg": "n"}, run.options_file)
    follow(steps_for(LABELS, RIGHT[:1], {}, from_scratch)["start"].command)
    settings = followed(run)
    assert "scenes_n" in settings["weights"] and settings["data"] == list(run.settings["data"])
    assert settings["cfg"] is None


def test_a_command_repeats_what_was_asked_for_and_not_what_was_chosen(run):
    follow(run.longer(2) + " --project again")
    first, again = (
        yaml.safe_load((folder / REQUEST).read_text()) for folder in (run.options_file.parent, Path("again/exp"))
    )
    assert {key for key in first if first[key] != again[key]} == {"epochs", "project"}
    assert again["adam_lr"] is None and run.settings["adam_lr"]


def test_more_work_comes_with_more_time():
    flags = {kind: steps_for(*CASES[kind])[kind].command.partition("opt.yaml ")[2] for kind in ("short", "location")}
    assert flags == {"short": "--time 12m", "location": "--imgsz 480 --time 405s"}
    small = steps_for([*LABELS, ([0, 300, 16, 316], 0)], RIGHT, {})["small"]
    assert small.command.endswith("--imgsz 640 --time 12m") and "4 times the work" in small.text
    assert steps_for(*CASES["small"])["small"].command.endswith("--imgsz 320 --tile 160 --time 48m")
    for start, flags in {"scenes_n": "yolox_nano --time 3m", "/a/yolox_nano.pth": "dino_n --time 10m"}.items():
        commands = commands_with(data=["a"], weights=start, time="1m")
        assert steps_for(LABELS, RIGHT[:1], {}, commands)["start"].command.endswith(f"--data a --weights {flags}")


def test_no_advice_without_its_evidence():
    assert list(steps_for(*CASES["val"])) == ["val"]
    assert "confused" not in steps_for(*CASES["confused"], images=4)
    small_and_few = [*LABELS[:2], ([0, 300, 50, 350], 1)]
    assert "rare" not in steps_for(small_and_few, *CASES["rare"][1:])
    labels, found, facts = CASES["rare"]
    after_two_epochs = list(steps_for(labels, found, facts | {"epochs": 2, "curve": [(1, 0.5), (2, 0.3)]}))
    assert after_two_epochs[0] == "short" and "rare" not in after_two_epochs
    assert "start" not in steps_for(LABELS, RIGHT[:1], {}, commands_with(data=["a"], weights="runs/best.safetensors"))
