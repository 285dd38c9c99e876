"""A score is of images that the model has not seen, or it says that it is not."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from blocks_data import write_blocks
from helpers import ROOT, last_tensors, record, results, same_tensors, write
from PIL import Image

import export
import train
import val
from utils.datasets.load import as_one_class, load_dataset
from utils.datasets.seen_images import SeenImages
from utils.errors import InputError
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import BEST, HELD_OUT, LAST
from utils.training.run_data import with_classes

STORED = ROOT / "tests" / "stored" / "format4"
WEIGHTS = STORED / BEST
OWN = {Path(line).stem for line in (STORED / HELD_OUT).read_text().splitlines()}
TRAINED = sorted({str(number) for number in range(20)} - OWN)
RUN = Path("runs", "train", "exp")
QUICK = {"device": "cpu", "noplots": True}


@pytest.fixture
def blocks(tmp_path):
    return write_blocks(tmp_path / "blocks")


@pytest.fixture
def score(capsys):
    """-> the stems of the scored images, and the messages."""

    def score(weights=WEIGHTS, data="blocks", **flags):
        capsys.readouterr()
        result = val.run(weights=weights, data=data, save_json=True, conf_thres=0, **QUICK | flags)
        stems = {str(row["image_id"]) for row in json.loads(Path(result["predictions"]).read_text())}
        assert len(stems) == result["images"]
        return stems, capsys.readouterr().err

    return score


def move(stem, source, target, new_stem=None):
    for kind, suffix in (("images", ".bmp"), ("labels", ".txt")):
        (target / kind).mkdir(parents=True, exist_ok=True)
        (source / kind / f"{stem}{suffix}").rename(target / kind / f"{new_stem or stem}{suffix}")


def change_a_label(folder):
    write(folder / "labels" / f"{TRAINED[0]}.txt", "0 0.5 0.5 0.25 0.25\n")


def save_anew(folder):
    for path in folder.glob("images/*"):
        Image.fromarray(np.asarray(Image.open(path)) ^ 1).save(path)


def listed(folder):
    return {Path(line).stem for line in Path(folder, HELD_OUT).read_text().splitlines()}


def as_older(source, target):
    """A copy that, like a checkpoint of format 2, does not know its images."""
    checkpoint = load_checkpoint(source)
    settings = {
        key: value for key, value in checkpoint.settings.items() if key not in ("split_digest", "val_is_unseen")
    }
    save_checkpoint(Path(target), replace(checkpoint, images={}, settings=settings))
    return target


def test_a_run_stored_in_format_4_scores_and_resumes_as_it_was(blocks):
    shutil.copytree(STORED, RUN)
    stored = load_checkpoint(WEIGHTS).metrics["map50"]
    assert val.run(**QUICK)["map50"] == pytest.approx(stored, abs=0.01)
    resumed = train.run(resume=True)
    assert resumed["map50"] > 0.3
    assert (listed(RUN), len(OWN), load_checkpoint(RUN / LAST).settings["val"]["max_det"], len(results(RUN))) == (
        OWN,
        4,
        50,
        10,
    )


@pytest.mark.parametrize("edit", [change_a_label, save_anew, lambda folder: write_blocks(folder, range(20, 60))])
def test_the_runs_own_images_are_scored_after_an_edit(blocks, score, edit):
    edit(blocks)
    stems, messages = score()
    assert stems == OWN
    assert not re.search("was trained on|cannot tell", messages)


def test_images_are_known_after_they_are_renamed_moved_and_removed(blocks, score):
    gone = [min(OWN), TRAINED[0]]
    for stem in {*OWN, *TRAINED} - set(gone):
        move(stem, blocks, Path("moved"), f"photo{stem}")
    shutil.copy(blocks / "data.yaml", "moved")
    stems, messages = score(data="moved")
    assert stems == {f"photo{stem}" for stem in OWN - set(gone)}
    assert "Another 1 that it held out" in messages


def test_other_data_is_scored_whole_even_with_the_same_names(tmp_path, score):
    other = write_blocks(tmp_path / "other", range(20, 40))
    assert "Warning: " + str(WEIGHTS) not in score(data=other)[1]
    for number in range(20):
        move(number + 20, other, other, str(number))
    stems, messages = score(data=other)
    assert len(stems) == 20
    assert "have its run's file names" in messages


def test_scoring_the_training_images_is_said(blocks, score):
    stems, messages = score(task="train", noplots=False)
    assert stems == set(TRAINED)
    assert "was trained on 16 of the 16 scored images" in messages
    assert "was trained on 16 of the 16 scored images" in Path("runs/val/exp/report.html").read_text("utf-8")


def test_an_image_moved_from_train_to_val_is_not_scored_for_any_model(blocks, score, tiny):
    for stem in [*OWN, TRAINED[0]]:
        move(stem, blocks, blocks / "val")
    write(blocks / "data.yaml", "train: images\nval: val/images\nnames: [red, blue]\n")
    clean = train.run(**tiny | {"data": blocks, "imgsz": 64, "epochs": 1}).best
    assert not (RUN / HELD_OUT).exists()
    for flags in ({}, {"weights": [WEIGHTS, clean], "compare": True}, {"weights": [clean, WEIGHTS]}):
        stems, messages = score(**flags)
        assert stems == OWN
        assert f"1 of the 5 val images were trained on, such as {blocks}/val/images/{TRAINED[0]}.bmp" in messages
    assert score(clean)[0] == {*OWN, TRAINED[0]}


def test_an_export_knows_its_images_and_an_older_checkpoint_only_unchanged_data(blocks, score):
    (onnx,) = export.run(weights=WEIGHTS, data=blocks, out="exported")
    assert not re.search(rb"blocks|\d\.bmp", Path(onnx).read_bytes())
    files = [onnx, as_older(WEIGHTS, "older.safetensors")]
    for weights in files:
        stems, messages = score(weights)
        assert (stems, "cannot tell" in messages) == (OWN, False)
    assert "was trained on 16 of" in score(onnx, task="train")[1]
    change_a_label(blocks)
    assert score(onnx)[0] == OWN
    assert "older.safetensors cannot tell which of these images" in score(files[1])[1]


def test_a_fine_tune_holds_out_nothing_that_its_start_learnt(blocks, score, capsys):
    for stem in OWN:  # other names, and so another split
        move(stem, blocks, blocks, f"a{stem}")
    renamed = {f"a{stem}" for stem in OWN}
    uninformed = train.run(data=blocks, weights=as_older(WEIGHTS, "old.safetensors"), epochs=1, **QUICK)
    assert listed(uninformed.save_dir) != renamed
    assert "old.safetensors cannot tell" in capsys.readouterr().err

    tuned = train.run(data=blocks, weights=WEIGHTS, epochs=1, **QUICK)
    assert listed(tuned.save_dir) == score(tuned.best)[0] == renamed
    (onnx,) = export.run(weights=tuned.best)
    assert score(onnx)[0] == renamed


def test_a_fine_tune_that_must_hold_out_learnt_images_says_so_and_so_do_its_weights(blocks, score, capsys):
    for stem in OWN:
        move(stem, blocks, Path("removed"))
    tuned = train.run(data=blocks, weights=WEIGHTS, epochs=1, **QUICK)
    assert "was trained on 3 of the 3 val images" in capsys.readouterr().err
    assert "was trained on 3 of the 3 scored images" in score(tuned.best)[1]


def test_a_resume_keeps_its_split_when_another_would_be_chosen(blocks, tiny, interrupt, monkeypatch):
    flags = tiny | {"data": blocks, "imgsz": 64}
    whole = train.run(**flags, name="whole")
    interrupt(lambda state: state.step == 3, **flags)
    monkeypatch.setattr("utils.datasets.splits.HELD_OUT_SHARE", 0.5)
    assert train.run(resume=RUN)["map50_95"] == whole["map50_95"]
    assert same_tensors(last_tensors(RUN), last_tensors(whole.save_dir))


def test_an_older_run_resumes_with_the_split_that_it_had(blocks, tiny, interrupt):
    for copy in range(3):  # which stay on one side
        for stem in OWN:
            write_blocks(Path("copies"), [int(stem)])
            move(stem, Path("copies"), blocks, f"{stem}_{copy}")
    interrupt(lambda state: state.step == 3, **tiny | {"data": blocks, "imgsz": 64, "epochs": 2})
    as_older(RUN / LAST, RUN / LAST)
    train.run(resume=True)
    assert listed(RUN) == {"10", "10_0", "10_1", "10_2", "18", "8"}


@pytest.mark.parametrize("numbers", [range(6), range(40)])
def test_a_run_of_the_first_release_resumes_on_its_data_as_it_is_read_today(blocks, tiny, interrupt, capsys, numbers):
    interrupt(lambda state: state.step == 3, **tiny | {"data": blocks, "imgsz": 64, "epochs": 3})
    as_older(RUN / LAST, RUN / LAST)
    shutil.rmtree(blocks)
    write_blocks(blocks, numbers)
    train.run(resume=True)
    assert "first release" in capsys.readouterr().err
    assert len(listed(RUN)) == round(len(numbers) / 5)
    with pytest.raises(InputError, match="has finished"):
        train.run(resume=True)


def test_a_run_resumes_with_a_class_that_the_data_no_longer_lists(blocks, tiny, interrupt):
    parent = write_blocks(Path("parent"))
    for path in parent.glob("labels/*"):
        write(path, str(int(path.read_text()[0]) + 1) + path.read_text()[1:])
    write(parent / "data.yaml", "train: images\nnames: [unused, red, blue]\n")
    flags = tiny | {"data": parent, "imgsz": 64}
    whole = train.run(**flags, name="whole")
    interrupt(lambda state: state.step == 3, **flags)
    save_checkpoint(RUN / LAST, replace(load_checkpoint(RUN / LAST), fingerprint=load_dataset(str(blocks)).digest))
    train.run(resume=RUN, data=blocks)
    assert load_checkpoint(RUN / BEST).names == ["unused", "red", "blue"]
    assert same_tensors(last_tensors(RUN), last_tensors(whole.save_dir))


def test_classes_are_mapped_only_onto_names_that_have_them(blocks):
    dataset = load_dataset(str(blocks))
    assert with_classes(replace(as_one_class(dataset), names=("red",)), ["item"]).names == ("item",)
    with pytest.raises(InputError, match="classes that the run lacks: blue"):
        with_classes(dataset, ["red", "green", "black"])


def test_100_000_images_take_under_a_megabyte():
    blank = record([])
    records = [replace(blank, content=2**64 - 1 - number) for number in range(100_000)]
    arrays = SeenImages.of(records[20_000:], records[:20_000]).to_arrays()
    assert sum(array.nbytes for array in arrays.values()) < 1_000_000
    assert SeenImages.from_arrays(arrays).trained_among(records[19_999:20_001]) == [records[20_000]]
