"""A run's folder while it trains: who may write to it, and what happens when a file cannot be written."""

import shutil
from pathlib import Path

import pytest
from helpers import TINY_MODEL, flags_of, results, wait_for, write

import train
from utils.errors import InputError, LookonceError
from utils.settings.settings_files import DEFAULTS
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import BEST, LAST
from utils.training import checkpoint_writer
from utils.training.requests import read_request

RUN = Path("runs", "train", "exp")


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_a_second_run_in_a_folder_is_refused_until_the_first_is_killed(tiny, start, interrupt, device):
    flags = tiny | {"epochs": 100_000, "patience": 0, "exist_ok": True}
    if device != "cpu":  # so that the launcher is seen to lock a folder that it resumes
        interrupt(lambda state: state.step == 1, **flags)
        first = start("--resume", "--device", device, "--save-every", "0.1s")
    else:
        first = start(*flags_of(flags), "--save-every", "0.1s")
    wait_for(
        lambda: first.poll() is not None or ((RUN / LAST).exists() and load_checkpoint(RUN / LAST).state["step"] > 1)
    )
    options = (RUN / "opt.yaml").read_bytes()
    for second in (tiny | {"exist_ok": True}, {"resume": RUN, "save_period": 1}):
        with pytest.raises(InputError, match="another run is training in this folder"):
            train.run(**second)
    assert first.poll() is None
    assert ((RUN / "opt.yaml").read_bytes(), list(RUN.glob("weights/previous*"))) == (options, [])
    first.kill()
    first.wait()
    interrupt(lambda state: state.step > 1, resume=RUN, device="cpu")


def test_only_weights_are_worth_stopping_for(tiny, capsys):
    blocked = [
        "results.csv",
        "results.png",
        "hyp.yaml",
        "errors.csv",
        "train_batch0.jpg",
        "P_curve.png",
        "held_out.txt",
    ]
    for name in blocked:
        (RUN / name).mkdir(parents=True)  # no file can replace a folder, on any system
    train.run(**tiny | {"noplots": False, "epochs": 2}, exist_ok=True, save_every="0.001s")
    messages = capsys.readouterr().err
    assert [sum(name in line for line in messages.splitlines()) for name in blocked] == [1] * len(blocked)
    assert load_checkpoint(RUN / LAST).state["finished"]
    assert all((RUN / name).is_file() for name in (BEST, "suspects.csv", "labels.jpg"))
    assert '"findings":{' in (RUN / "report.html").read_text("utf-8")


def test_weights_wait_for_a_reader_that_holds_them_open(tiny, monkeypatch):
    """As on Windows, where a file that is open cannot be replaced."""
    refusals = {BEST.name: 2, LAST.name: 1}

    def replace(source, target):
        if refusals.get(target.name):
            refusals[target.name] -= 1
            raise PermissionError(13, "Access is denied")
        return real_replace(source, target)

    real_replace = Path.replace
    monkeypatch.setattr(Path, "replace", replace)
    result = train.run(**tiny | {"epochs": 1})
    assert load_checkpoint(RUN / BEST).metrics["map50"] == result["map50"]
    assert not any(refusals.values())


@pytest.mark.parametrize("val_period", [1, 2], ids=["midway", "at-the-end"])
def test_last_is_saved_when_best_cannot_be(tiny, monkeypatch, val_period):
    monkeypatch.setattr(checkpoint_writer, "RETRY_SECONDS", ())
    (RUN / BEST).mkdir(parents=True)
    with pytest.raises(LookonceError, match=r"best.safetensors: cannot be written.*go on with --resume"):
        train.run(**tiny | {"epochs": 2}, exist_ok=True, val_period=val_period)
    state = load_checkpoint(RUN / LAST).state
    assert (state["step"], state["best"], len(results(RUN))) == (3 * val_period, {}, val_period)
    shutil.rmtree(RUN / BEST)
    result = train.run(resume=True)
    assert load_checkpoint(RUN / BEST).metrics["map50"] == result["map50"]


def test_the_command_of_a_stride_64_run_can_be_typed_again_with_resume(tiny, interrupt):
    deeper = TINY_MODEL.replace("head:", "  - [-1, 1, Conv, [32, 3, 2]]\n" * 2 + "head:").replace("[1, 2]", "[2, 3, 4]")
    flags = tiny | {"cfg": write(Path("p6.yaml"), deeper), "imgsz": 96, "epochs": 1, "hyp": DEFAULTS}
    interrupt(lambda state: state.step == 0, **flags)
    assert read_request(flags | {"resume": True})[0].imgsz == 128  # before there is a `last`
    interrupt(lambda state: state.step == 2, **flags, resume=True)
    with pytest.raises(InputError, match="--imgsz is 128"):
        train.run(**flags | {"imgsz": 64}, resume=True)
    assert train.run(**flags, resume=True).imgsz == 128
