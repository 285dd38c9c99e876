"""--rename, --fixes, --drop, and copies for labelling tools."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SAMPLE, last_tensors, picture, same_tensors, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import check
import detect
import train
import val
from utils.datasets.load import Edits, load_dataset
from utils.datasets.shapes import write_shapes
from utils.errors import InputError
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS

STORED = ROOT / "tests" / "stored" / "fixes1"
FIXED = [("dog", [20, 10, 60, 30]), ("dog", [101.5, 40, 139, 61]), ("cat", [150, 5, 190, 25])]


@pytest.fixture
def pets(tmp_path):
    """Its images are 200x100."""
    for name in ("train/a", "val/a"):
        picture(tmp_path / "pets" / "images" / f"{name}.png")
        write(tmp_path / "pets" / "labels" / f"{name}.txt", "0 0.2 0.2 0.2 0.2\n1 0.6 0.5 0.2 0.2\n2 0.2 0.8 0.2 0.2\n")
    return write(tmp_path / "pets" / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog, junk]\n")


def loaded(data, strict=False, **edits):
    return load_dataset(str(data), strict=strict, edits=Edits(**edits))


def labels_of(dataset, split="train"):
    labels = dataset.splits[split][0].labels
    return [
        (dataset.names[cls], box) for cls, box in zip(labels.classes, labels.boxes_xyxy.round(2).tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    ("pairs", "names", "classes"),
    [
        (["cat=pet", "dog=pet", "junk="], ("pet",), ["pet", "pet"]),
        (["cat=dog", "dog=cat"], ("dog", "cat", "junk"), ["dog", "cat", "junk"]),
        (["junk = cat"], ("cat", "dog"), ["cat", "dog", "cat"]),
        (["cat=pet", "pet=dog"], ("dog", "junk"), ["dog", "dog", "junk"]),
    ],
)
def test_classes_are_merged_swapped_and_dropped(pets, pairs, names, classes):
    dataset = loaded(pets, rename=pairs)
    assert (dataset.names, [name for name, _ in labels_of(dataset)]) == (names, classes)
    assert dataset.digest != loaded(pets).digest


@pytest.mark.parametrize("text", ["{cat: dog, junk: }", "[cat=dog, junk=]", "\n  - cat: dog\n  - junk: null"])
def test_a_data_yaml_renames_as_the_flag_does(pets, text):
    by_flag = loaded(pets, rename=["cat=dog", "junk="])
    by_yaml = loaded(write(pets, f"{pets.read_text()}rename: {text}\n"))
    assert (by_yaml.digest, labels_of(by_yaml)) == (by_flag.digest, labels_of(by_flag))


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["cats=dog"], "Did you mean 'cat'"),
        (["cat"], "expected old=new"),
        (["cat=a", "cat=b"], "renamed twice"),
        (["cat=", "dog=", "junk="], "every one of its classes is dropped"),
    ],
)
def test_a_wrong_rename_is_refused(pets, pairs, message):
    with pytest.raises(InputError, match=message):
        loaded(pets, rename=pairs)


def test_val_scores_a_model_on_other_names_and_on_merged_ones(shapes):
    names = loaded(shapes).names
    flags = {"weights": DEMO_WEIGHTS, "noplots": True}
    other = write(
        Path("other.yaml"), f"path: {shapes.parent}\ntrain: images/train\nval: images/val\nnames: [a, b, c, d]"
    )
    with pytest.raises(InputError, match="--rename old=new"):
        val.run(other, **flags)
    plain = val.run(shapes, **flags)
    renamed = val.run(other, **flags, rename=dict(zip("abcd", names, strict=True)))
    assert renamed["map50_95"] == plain["map50_95"] > 0.3
    merged = val.run(shapes, **flags, rename=[f"{name}=shape" for name in names])
    assert list(merged["classes"]) == ["shape"] and merged["recall"] >= plain["recall"] - 0.05


def test_the_stored_fixes_add_change_and_delete_and_no_file_changes(pets):
    before = {path: path.read_bytes() for path in pets.parent.rglob("*.*")}
    dataset = loaded(pets, strict=True, fixes=[str(STORED / "fixes.csv")])
    assert labels_of(dataset) == FIXED
    assert labels_of(dataset, "val") == labels_of(loaded(pets), "val")
    assert before == {path: path.read_bytes() for path in pets.parent.rglob("*.*")}


@pytest.mark.parametrize("form", ["yolo", "coco", "voc", "cvat", "label-studio"])
def test_fixes_are_laid_over_every_format_and_written_out_in_every_one(pets, form):
    fixes = write(Path("fixes.csv"), (STORED / "fixes.csv").read_text("utf-8").replace("C:\\old\\images\\train\\", ""))
    shutil.move(pets.parent / "images/val/a.png", pets.parent / "images/val/b.png")
    shutil.move(pets.parent / "labels/val/a.txt", pets.parent / "labels/val/b.txt")
    copy = check.run(data=pets, convert=form, noplots=True)["converted"]
    assert labels_of(loaded(copy, fixes=[str(fixes)])) == FIXED
    fixed = check.run(data=pets, fixes=fixes, rename="junk=rubbish", convert=form, noplots=True)["converted"]
    assert labels_of(loaded(fixed)) == FIXED


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(",", ";").replace("101.5", "101,50").replace("\n", "\r\n"),
        lambda text: text.lstrip("\ufeff").replace(",", "\t").encode("utf-16"),
        lambda text: (
            "sep=,\n" + "\n".join(f'"{line.replace(",", chr(34) + "," + chr(34))}"' for line in text[1:].split())
        ),
        lambda text: text.replace("\n", ",note\n").replace("action", "Action ").replace("add", "Add") + ",,,,\n\n",
        lambda text: "\n".join(",".join(reversed(line.split(","))) for line in text[1:].split()),
    ],
)
def test_fixes_survive_a_spreadsheet(pets, resave):
    file = write(Path("fixes.csv"), resave((STORED / "fixes.csv").read_text("utf-8")))
    dataset = loaded(pets, strict=True, fixes=[str(file)])
    assert dataset.digest == loaded(pets, fixes=[str(STORED / "fixes.csv")]).digest


HEADER = "image,action,class,x1,y1,x2,y2,new_class,new_x1,new_y1,new_x2,new_y2,image_hash,format\n"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("train/a.png,delete,cat,25,10,60,30", "no longer has a 'cat' at that place"),
        ("train/a.png,delete,dog,20,10,60,30", "no longer has a 'dog'"),
        ("train/a.png,change,cat,20,10,60,30,bird", "'bird' is not a class"),
        ("train/a.png,add,,,,,,cat,21,10,60,30", "has that label already"),
        ("train/a.png,add,,,,,,cat,300,10,360,30", "lies outside"),
        ("train/a.png,delete,cat,20,10,60,30,,,,,,h0123", "is not the picture that it was"),
        ("a.png,delete,cat,20,10,60,30", "may be"),
        ("b.png,delete,cat,20,10,60,30", "has no image b.png"),
    ],
)
def test_a_fix_that_does_not_match_is_named_and_not_applied(pets, row, cause):
    file = write(Path("fixes.csv"), HEADER + row)
    (problem,) = [one for one in check.run(data=pets, fixes=file, noplots=True)["problems"] if "fix" in one["kind"]]
    assert (problem["file"], problem["line"]) == ("fixes.csv", 2) and cause in problem["message"]
    assert loaded(pets, fixes=[str(file)]).digest == loaded(pets).digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,kind\na,b", "has no header"),
        (HEADER + "a.png,remove", "fixes.csv:2: action: unknown value 'remove'"),
        (HEADER + "a.png,delete,cat,20.Mai,10,60,30", "x1 is '20.Mai'"),
        (HEADER + "a.png,add", "to add a label, fill"),
        (HEADER + "a.png,add,,,,,,cat,9,9,5,5", "has no area"),
        (HEADER + "a.png,keep,,,,,,,,,,,,2", "a newer Lookonce"),
    ],
)
def test_a_file_that_is_no_list_of_fixes_is_refused(pets, text, message):
    with pytest.raises(InputError, match=message):
        loaded(pets, fixes=[str(write(Path("fixes.csv"), text))])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.sampled_from(["train/a.png", "add", "change", "keep", "cat", "", "20", "60", "nan", '"']))))
def test_any_rows_give_a_data_set_or_one_message(pets, rows):
    file = write(Path("fixes.csv"), HEADER + "\n".join(map(",".join, rows)))
    try:
        assert len(labels_of(loaded(pets, fixes=[str(file)]))) >= 3
    except InputError as error:
        assert "fixes.csv" in str(error)


def test_a_run_keeps_its_edits_through_a_resume_and_for_val(tiny, interrupt, shapes):
    dataset = loaded(shapes)
    record, (first, second, *rest) = dataset.splits["val"][0], dataset.names
    cells = [record.path, "delete", dataset.names[record.labels.classes[0]], *record.labels.boxes_xyxy[0]]
    flags = tiny | {
        "rename": f"{first}={second}",
        "fixes": write(Path("fixes.csv"), HEADER + ",".join(map(str, cells))),
    }
    whole = train.run(**flags)
    interrupt(lambda state: state.step == 5, **flags)
    assert same_tensors(last_tensors(train.run(resume=True).save_dir), last_tensors(whole.save_dir))
    assert load_checkpoint(Path(whole.best)).names == [second, *rest]
    boxes = sum(len(one.labels) for one in dataset.splits["val"])
    assert val.run(weights=whole.best, noplots=True)["boxes"] == boxes - 1
    Path("fixes.csv").unlink()
    with pytest.raises(InputError, match="fixes are gone"):
        val.run(weights=whole.best)
    assert val.run(weights=whole.best, noplots=True, fixes="")["boxes"] == boxes


def test_a_copy_can_drop_leaks_and_copies(shapes):
    data = Path(shutil.copytree(shapes.parent, "set"))
    in_train, in_val = (sorted((data / "images" / split).iterdir())[0] for split in ("train", "val"))
    for source, name in ((in_train, "again"), (in_val, "leak")):
        shutil.copy(source, data / "images" / "train" / f"{name}{source.suffix}")
        write(data / "labels" / "train" / f"{name}.txt", "0 0.5 0.5 0.2 0.2")
    result = check.run(data=data, convert="yolo", drop=["leaks", "copies"], noplots=True)
    after = check.run(data=result["converted"], noplots=True)
    assert {split: facts["images"] for split, facts in after["splits"].items()} == {"train": 24, "val": 9}
    assert not {"leak", "duplicate_image"} & {problem["kind"] for problem in after["problems"]}
    rows = [row.split(",") for row in Path(result["save_dir"], "dropped.csv").read_text().splitlines()[1:]]
    assert [(Path(row[0]).stem, row[2]) for row in rows] == [("again", "copy"), ("leak", "leak")]
    with pytest.raises(InputError, match="Add --convert"):
        check.run(data=data, drop="leaks")


@pytest.mark.parametrize("form", ["cvat", "label-studio"])
@pytest.mark.parametrize("task", ["masks", "oriented", "keypoints"])
def test_a_copy_for_a_tool_keeps_the_shapes(task, form, tmp_path):
    data = write_shapes(tmp_path / "set", {"train": 3}, predict=task)[-1]
    before = load_dataset(str(data), predict=task)
    after = load_dataset(check.run(data=data, predict=task, convert=form, noplots=True)["converted"], predict=task)
    for old, new in zip(before.records, after.records, strict=True):
        np.testing.assert_allclose(new.labels.boxes_xyxy, old.labels.boxes_xyxy, atol=0.1)
        np.testing.assert_allclose(new.labels.area, old.labels.area, rtol=0.01)
        if task == "keypoints":
            is_labelled = old.labels.keypoints[..., 2] > 0
            np.testing.assert_allclose(*(one.labels.keypoints[is_labelled][:, :2] for one in (new, old)), atol=0.02)


def test_detections_are_saved_for_a_tool_as_a_models_labels():
    results = {
        form: detect.run(weights=DEMO_WEIGHTS, source=SAMPLE, save_dataset=form) for form in ("cvat", "label-studio")
    }
    (task,) = json.loads(Path(results["label-studio"]["save_dir"], "dataset", "train.json").read_text())
    assert task["annotations"] == [] and len(task["predictions"][0]["result"]) == results["label-studio"]["boxes"]
    checked = check.run(data=Path(results["cvat"]["save_dir"], "dataset"), noplots=True)
    assert checked["splits"]["train"]["boxes"] == results["cvat"]["boxes"]
    assert "model_labelled" in {problem["kind"] for problem in checked["problems"]}
