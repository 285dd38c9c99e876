"""No flag is needed to keep what is scored apart from what is learnt."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from blocks_data import write_blocks
from data_samples import training_splits
from helpers import ROOT, last_tensors, same_tensors, write

import export
import train
import val
from utils.core.images import read_image, write_image
from utils.datasets.load import load_dataset
from utils.datasets.seen_images import SeenImages
from utils.datasets.splits import choose_split, stored_splits
from utils.errors import InputError
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import BEST, HELD_OUT, LAST, TEACHER_LABELS

RUN = Path("runs", "train", "exp")
STORED = ROOT / "tests" / "stored" / "format4"


def photo(seed, left=40):
    noise = np.random.default_rng(seed).integers(0, 200, (10, 10, 3), np.uint8)
    image = cv2.resize(noise, (128, 128), interpolation=cv2.INTER_CUBIC)
    image[48:80, left : left + 16] = 255
    return image


def add(split, stem, image, left=40, folder="set"):
    write_image(write(Path(folder, "images", split, f"{stem}.png"), b""), np.ascontiguousarray(image))
    write(Path(folder, "labels", split, f"{stem}.txt"), f"0 {(left + 8) / 128} 0.5 0.125 0.25\n")


def stems(records):
    return {record.path.stem for record in records}


@pytest.fixture
def leaky(tiny):
    for seed in range(10):
        add("train" if seed < 6 else "val", f"photo{seed}", photo(seed))
    add("train", "copy", photo(6))
    add("train", "mirrored", np.fliplr(photo(7)), left=72)
    return tiny | {"data": "set", "imgsz": 64, "epochs": 2}


def test_leaks_are_left_out_of_training_and_the_result_says_so(leaky, interrupt):
    whole = train.run(**leaky, name="whole")
    seen = SeenImages.from_arrays(load_checkpoint(Path(whole.best)).images)
    assert stems(seen.trained_among(load_dataset("set").records)) == {f"photo{seed}" for seed in range(6)}
    interrupt(lambda state: state.step == 1, **leaky)
    for result in (whole, train.run(resume=RUN)):
        assert result["leaks_left_out"] == 2
        assert any(note.startswith("2 training images are left out") for note in result["notes"])
    assert same_tensors(last_tensors(RUN), last_tensors(whole.save_dir))


def test_a_run_that_trained_on_its_leaks_resumes_with_them(leaky, interrupt):
    interrupt(lambda state: state.step == 1, **leaky)
    dataset = load_dataset("set")
    save_checkpoint(RUN / LAST, replace(load_checkpoint(RUN / LAST), images={}, settings={}))
    resumed = train.run(resume=RUN)
    assert resumed["leaks_left_out"] == 0
    assert any("trained on 1 of the 4 val images" in note for note in resumed["notes"])
    seen = SeenImages.from_arrays(load_checkpoint(RUN / LAST).images)
    assert stored_splits(dataset, seen) == (dataset.splits["train"], dataset.splits["val"])


def test_leaks_come_from_a_merged_set_and_from_the_test_split_too(leaky):
    add("test", "held", photo(0))
    add("train", "turned", np.rot90(photo(8)), folder="more")
    add("train", "new", photo(20), folder="more")
    kept, _ = training_splits(load_dataset(["set", "more"]))
    assert stems(kept) == {"new", *(f"photo{seed}" for seed in range(1, 6))}


def test_a_val_split_that_repeats_the_training_split_is_made_anew(tiny):
    for seed in range(10):
        for split in ("train", "val"):
            add(split, f"photo{seed}", photo(seed))
    kept, held_out = training_splits(load_dataset("set"))
    assert (len(stems(kept)), len(stems(held_out)), stems(kept) & stems(held_out)) == (8, 2, set())
    result = train.run(**tiny | {"data": "set", "imgsz": 64, "epochs": 1})
    assert val.run(weights=result.best, device="cpu", noplots=True)["images"] == len(held_out)


@pytest.mark.parametrize("step", [1, 6])  # at 6 pixels a frame, neighbours are too far apart to be alike
def test_a_videos_last_frames_are_held_out(step):
    for video in range(2):
        for frame in range(15):
            add("train", f"{'ab'[video]}_{frame}", photo(video, 10 + step * frame), 10 + step * frame)
    kept, held_out = training_splits(load_dataset("set"))
    assert stems(held_out) == {f"{video}_{frame}" for video in "ab" for frame in (12, 13, 14)}
    assert len(kept) >= 10
    assert ("a_11" in stems(kept)) == (step == 6)


def test_a_val_image_counts_as_seen_if_the_start_learnt_its_look_alike(leaky):
    dataset = load_dataset("set")
    _, scored = stored_splits(dataset, choose_split(dataset, SeenImages.of(dataset.splits["train"], [])))
    assert stems(scored) == {"photo8", "photo9"}


@pytest.mark.parametrize("role", ["weights", "teacher"])
def test_val_images_that_the_start_or_an_onnx_teacher_learnt_are_not_scored(tiny, role):
    held_out = [int(Path(line).stem) for line in (STORED / HELD_OUT).read_text().splitlines()]
    learnt = sorted(set(range(20)) - set(held_out))
    write_blocks(Path("set"), learnt[2:8])
    write_blocks(Path("set", "val"), [*held_out, *learnt[:2]])
    write(Path("set", "data.yaml"), "train: images\nval: val/images\nnames: [red, blue]\n")
    flags = {"weights": STORED / BEST, "cfg": None}
    if role == "teacher":
        (onnx,) = export.run(weights=STORED / BEST, data="set", out="exported")
        flags = {"teacher": onnx, "unlabelled": write_blocks(Path("more"), range(20, 26)) / "images"}
    result = train.run(**tiny | {"data": "set", "imgsz": 64, "epochs": 1} | flags)
    assert any(note.startswith("2 val images are not scored") for note in result["notes"])
    again = val.run(weights=result.best, device="cpu", noplots=True)
    assert again["images"] == 4
    assert any("2 of the 6 val images were trained on" in note for note in again["notes"])


def test_altered_val_images_do_not_reach_the_teacher(tiny):
    blocks = write_blocks(Path("set"))
    held_out = training_splits(load_dataset(str(blocks)))[1][-1].path
    more = write_blocks(Path("more"), range(20, 24)) / "images"
    write_image(more / "mirrored.png", np.ascontiguousarray(np.fliplr(read_image(held_out))))
    train.run(**tiny | {"data": blocks, "imgsz": 64, "epochs": 1}, teacher=STORED / BEST, unlabelled=more)
    taught = json.loads((RUN / TEACHER_LABELS).read_text())["images"]
    assert sorted(Path(image["path"]).stem for image in taught) == ["20", "21", "22", "23"]


def replace_image(images):
    shutil.copy(write_blocks(Path("other"), [30]) / "images" / "30.bmp", images / "3.bmp")


def swap_images(images):
    first, second = ((images / name).read_bytes() for name in ("3.bmp", "5.bmp"))
    write(images / "3.bmp", second)
    write(images / "5.bmp", first)


def edit_the_middle(images):
    image = read_image(images / "0.bmp")
    image[100] ^= 255
    write_image(images / "0.bmp", image)


@pytest.mark.parametrize(
    ("edit", "cause"), [(replace_image, r"3\.bmp: this image has"), (swap_images, "have"), (edit_the_middle, "have")]
)
def test_a_resume_refuses_an_image_that_was_replaced_by_one_of_its_size(tiny, interrupt, edit, cause):
    images = write_blocks(Path("set"), range(8)) / "images"
    write_image(images / "0.bmp", cv2.resize(photo(0), (200, 200)))
    interrupt(lambda state: state.step == 1, **tiny | {"data": "set", "imgsz": 64})
    edit(images)
    with pytest.raises(InputError, match=f"{cause} changed since"):
        train.run(resume=RUN)
