import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, clean, command, flags_of, last_tensors, results, same_tensors, wait_for, write

import detect
import train
import val
from utils.core.files import write_atomic
from utils.datasets.load import load_dataset
from utils.datasets.seen_images import SeenImages
from utils.datasets.shapes import shapes_dataset
from utils.errors import InputError, LookonceError
from utils.settings.settings_files import settings_yaml
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import BEST, LAST
from utils.training.requests import read_request

FOLDER = Path("runs", "train", "exp")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /dev/full")


def saved_at():
    return (FOLDER / LAST).exists() and (FOLDER / LAST).stat().st_mtime_ns


def half_written():
    return list(FOLDER.glob("weights/.*.tmp"))


def kill_inside_a_save():
    """Whether it did. The writer is halted first, to see that its file is still half-written."""
    for path in half_written():
        writer = int(path.name.split(".")[-2])
        os.kill(writer, signal.SIGSTOP)
        time.sleep(0.05)
        caught = path.exists()
        os.kill(writer, signal.SIGKILL if caught else signal.SIGCONT)
        return caught
    return False


@linux_only
@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_a_run_killed_at_random_ends_bit_for_bit_the_same(tiny, tmp_path, start, request, device):
    kills = request.config.getoption("--kills")
    settings = tiny | {"device": device, "epochs": 12 * kills, "val_period": 4, "mixup": 0.3, "patience": 0}
    train.run(**settings, name="whole")

    rng = random.Random(0)
    for kill in range(kills):
        before = saved_at()
        process = start(*(["--resume", FOLDER] if kill else [*flags_of(settings), "--save-every", "0.001s"]))
        # The first kill comes as the run begins. Later ones come after new work, every other one inside a save.
        wait_for((lambda old=before: saved_at() != old) if kill else (FOLDER / "opt.yaml").exists, pause=0.002)
        time.sleep(rng.uniform(0, 0.1))
        assert process.poll() is None
        if kill % 2:
            wait_for(kill_inside_a_save, seconds=30, pause=0.0005)
        process.kill()
        process.wait()
        assert half_written() or not kill % 2
    command("train", "--resume", FOLDER, "--save-every", "1m", cwd=tmp_path)

    whole = FOLDER.with_name("whole")
    assert same_tensors(last_tensors(FOLDER), last_tensors(whole))
    assert same_tensors(load_checkpoint(FOLDER / BEST).weights, load_checkpoint(whole / BEST).weights)
    assert results(FOLDER, without=["time"]) == results(whole, without=["time"])
    assert not half_written()


def test_a_run_resumes_in_mid_epoch_after_it_and_its_data_have_moved(tiny, shapes, tmp_path, interrupt):
    whole = train.run(**tiny, name="whole")
    interrupt(lambda state: state.step == 7, **tiny | {"data": shutil.copytree(shapes.parent, tmp_path / "data")})
    assert load_checkpoint(FOLDER / LAST).state["step"] == 7
    FOLDER.rename("elsewhere")
    Path("data").rename("moved")
    assert train.run(resume="elsewhere/weights/last.pt", data="moved")["save_dir"] == "elsewhere"
    assert same_tensors(last_tensors("elsewhere"), last_tensors(whole["save_dir"]))


def test_a_run_resumes_on_another_number_of_ranks(tiny, interrupt, capfd):
    interrupt(lambda state: state.step == 4, **tiny)
    train.run(**tiny | {"device": "cpu,cpu"}, resume=True)
    log = clean(capfd.readouterr().err)
    assert "Resuming" in log
    assert "DDP over 2 ranks" in log
    assert [row["epoch"] for row in results(FOLDER)] == list("0123")


def test_a_timed_run_resumes_with_the_time_it_had_left(tiny, interrupt):
    interrupt(lambda state: state.step == 3, **tiny | {"epochs": None, "time": "1h"})
    # The first launch is made out to have used nearly the whole hour.
    checkpoint = load_checkpoint(FOLDER / LAST)
    checkpoint.state["seconds"] = 3598.0
    save_checkpoint(FOLDER / LAST, checkpoint)
    assert train.run(resume=True, save_every="1m")["time"] > 3598
    assert load_checkpoint(FOLDER / LAST).state["progress"] == 1


def assert_classes_and_split_are_kept(stored):
    before, after = load_checkpoint(ROOT / "tests" / "stored" / stored / LAST), load_checkpoint(FOLDER / LAST)
    assert (after.names, after.fingerprint, before.images) == (before.names, before.fingerprint, {})
    dataset, seen = load_dataset(None), SeenImages.from_arrays(after.images)
    assert seen.trained_among(dataset.records) == dataset.splits["train"]
    assert seen.held_out_among(dataset.records) == dataset.splits["val"]


def test_a_run_stored_in_format_1_resumes_and_its_weights_open():
    """tests/stored holds a run on the generated set, cut short. Never make it anew: add a folder per format."""
    shutil.copytree(ROOT / "tests" / "stored" / "format1", FOLDER)
    stored = val.run(weights=FOLDER / BEST, device="cpu")
    assert stored["map50"] == pytest.approx(load_checkpoint(FOLDER / BEST).metrics["map50"], abs=0.005)
    assert train.run(resume=True)["map50"] > stored["map50"] > 0.03
    assert [row["epoch"] for row in results(FOLDER)] == list("012345")
    assert_classes_and_split_are_kept("format1")


def test_a_fine_tune_and_an_export_stored_in_format_2_open():
    shutil.copytree(ROOT / "tests" / "stored" / "format2", FOLDER)
    checkpoint = load_checkpoint(FOLDER / BEST)
    for weights in (FOLDER / BEST, FOLDER / BEST.with_suffix(".onnx")):
        scored = val.run(weights=weights, data=shapes_dataset(), device="cpu", noplots=True)
        assert scored["map50"] == pytest.approx(checkpoint.metrics["map50"], abs=0.02)
        assert detect.run(weights=weights, conf_thres="auto", nosave=True)["boxes"] > 0
    assert train.run(resume=True)["map50"] >= checkpoint.metrics["map50"] > 0.03
    assert [row["epoch"] for row in results(FOLDER)] == list("012")
    assert last_tensors(FOLDER)["fixed_norms"].all()
    assert load_checkpoint(FOLDER / LAST).settings["focus"] == 0
    assert_classes_and_split_are_kept("format2")


def test_settings_stored_in_format_3_open_whole():
    file = ROOT / "tests" / "stored" / "format3" / "opt.yaml"
    stored, opened = (
        yaml.safe_load(text) for text in (file.read_text(), settings_yaml(read_request({"hyp": file})[0]))
    )
    del stored["format"], stored["holdout"]
    assert {key: opened[key] for key in stored} == stored | {"weights": ""}  # still from scratch
    assert opened["focus"] == 0.5


def test_a_run_with_settings_in_format_3_resumes(tiny, interrupt):
    whole = train.run(**tiny, name="whole")
    interrupt(lambda state: state.step == 4, **tiny)
    options = yaml.safe_load((FOLDER / "opt.yaml").read_text())
    del options["val"]
    write(FOLDER / "opt.yaml", yaml.safe_dump(options | {"format": 3}))
    train.run(resume=FOLDER)
    assert same_tensors(last_tensors(FOLDER), last_tensors(whole.save_dir))


def test_what_cannot_be_resumed_says_why(tiny, shapes, tmp_path, interrupt):
    with pytest.raises(InputError, match="no such run"):
        train.run(resume=True)
    data = shutil.copytree(shapes.parent, tmp_path / "data")
    interrupt(lambda state: state.step == 4, **tiny | {"data": data})
    with pytest.raises(InputError, match=r"--epochs is 4 .* cannot change"):
        train.run(resume=True, epochs=9)
    write(data / "labels" / "train" / "train0.txt", "")
    with pytest.raises(InputError, match="have changed since"):
        train.run(resume=True)
    whole = (FOLDER / LAST).read_bytes()
    write(FOLDER / LAST, whole[:-10])
    with pytest.raises(InputError, match="is cut off"):
        train.run(resume=True)
    write(FOLDER / LAST, whole)
    train.run(resume=True, data=shapes)
    with pytest.raises(InputError, match="has finished"):
        train.run(resume=True)


@linux_only
def test_a_save_that_fails_leaves_the_earlier_checkpoint_whole(tiny, start, interrupt):
    import resource

    interrupt(lambda state: state.step == 4, **tiny)
    earlier = (FOLDER / LAST).read_bytes()
    process = start("--resume", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier) // 2,) * 2))
    assert process.wait(100) == 1
    assert "last.safetensors: cannot be written (File too large)" in process.log.read_text().splitlines()[-1]
    assert (FOLDER / LAST).read_bytes() == earlier
    assert train.run(resume=True)["epochs"] == 4


@linux_only
def test_a_full_disk_is_named(tmp_path):
    path = write(tmp_path / "file", "old")
    (tmp_path / f".file.{os.getpid()}.tmp").symlink_to("/dev/full")
    with pytest.raises(LookonceError, match="No space left on device"):
        write_atomic(path, "new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]
