"""--time, on a clock that moves only as the test says. benchmarks/time_budget.py holds it to a real one."""

from types import SimpleNamespace

import pytest
from helpers import picture, results, write

import train
from utils.errors import InputError
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.training import setup, validator


@pytest.fixture
def clock(monkeypatch):
    """A step takes `step` seconds, and a scored image `image`. Both are multiplied by `load(seconds so far)`."""
    clock = SimpleNamespace(now=0.0, step=1.0, image=0.1, start_up=0.0, load=lambda _: 1)

    def taking(seconds, function):
        def call(*arguments):
            clock.now += seconds(*arguments) * clock.load(clock.now)
            return function(*arguments)

        return call

    monkeypatch.setattr("time.monotonic", lambda: 1000 + clock.now)
    monkeypatch.setattr(train, "train_step", taking(lambda *_: clock.step, train.train_step))
    monkeypatch.setattr(setup, "create_feed", taking(lambda *_: clock.start_up, setup.create_feed))
    scoring = taking(lambda _model, records, *_: clock.image * len(records), validator.predict_each)
    monkeypatch.setattr(validator, "predict_each", scoring)
    return clock


@pytest.fixture
def timed(tiny):
    return tiny | {"epochs": None, "time": "60s", "batch_size": 2}


@pytest.mark.parametrize("start", [{}, {"cfg": None, "weights": DEMO_WEIGHTS}], ids=["scratch", "scored-start"])
def test_the_whole_schedule_fits_the_time(timed, clock, start):
    result = train.run(**timed | start)
    assert 57 <= clock.now <= 60
    assert result["time"] == pytest.approx(clock.now)
    rows = results(result["save_dir"])
    learning_rates = [float(row["x/lr1"]) for row in rows]
    assert learning_rates[-1] < max(learning_rates) / 10
    assert (rows[-1]["imgsz"], bool(rows[-1]["metrics/mAP_0.5"])) == ("96", True)


@pytest.mark.parametrize(
    ("machine", "settings"),
    [
        ({"image": 1.5}, {}),
        ({"image": 1.5}, {"val_period": 1}),
        ({"image": 0.7, "load": lambda now: 2 if now > 20 else 1}, {"start_size": 1}),
        ({"load": lambda now: 15 if now == 0 else 1}, {}),
    ],
    ids=["slow validation", "every epoch", "a machine that gets busy", "a slow first step"],
)
def test_the_time_is_kept(timed, clock, machine, settings, capsys):
    vars(clock).update(machine)
    train.run(**timed | settings)
    assert clock.now == pytest.approx(60, rel=0.1)
    assert "overran" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("machine", "cause"),
    [({"image": 8}, "Validation took"), ({"start_up": 90}, "Start-up"), ({"step": 80}, "The first training steps")],
)
def test_an_overrun_is_said_with_its_cause(timed, clock, machine, cause, capsys):
    vars(clock).update(machine)
    train.run(**timed)
    said = capsys.readouterr().err
    assert f"took {clock.now:.0f} s, and so overran its --time of 60 s. {cause}" in said
    assert "Raise --time" not in said


@pytest.mark.parametrize("other_row", ["", "0 0.2 0.2 0.03 0.03"])
def test_boxes_that_no_tile_can_hold_are_named(tiny, tmp_path, other_row, capsys):
    for split in ("train", "val"):
        picture(tmp_path / "images" / split / "a.png", (600, 600))
        write(tmp_path / "labels" / split / "a.txt", f"0 0.5 0.5 0.9 0.002\n{other_row}")
    data = write(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [wire]")
    settings = tiny | {"data": data, "imgsz": 64, "tile": "auto", "epochs": 1}
    if other_row:
        train.run(**settings)
        assert "1 of the 2 training boxes" in capsys.readouterr().err
    else:
        with pytest.raises(InputError, match=r"a\.png, are too long for a tile of 64 px.*nothing to train on"):
            train.run(**settings)
