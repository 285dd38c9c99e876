"""check.py: its problems, its advice, its pictures and its copies; and the split that is made where there is none."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from data_samples import ROW, YAML, coco_json, sample, training_splits, yolo
from helpers import ROOT, command, picture, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO

import check
from utils.core.images import read_image
from utils.datasets.formats.convert import convert
from utils.datasets.labels.mirrored_names import likely_pairs
from utils.datasets.load import load_dataset, report_training_data
from utils.errors import InputError


def problems(data, *kinds, **flags):
    found = check.run(data=data, noplots=True, **flags)["problems"]
    return [problem for problem in found if problem["kind"] in kinds]


def smaller_and_brighter(source, target):
    image = cv2.resize(cv2.imread(str(source)), None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA)
    write(target, cv2.imencode(".jpg", cv2.convertScaleAbs(image, beta=9), [cv2.IMWRITE_JPEG_QUALITY, 50])[1].tobytes())


@pytest.fixture
def own(shapes, tmp_path):
    return shutil.copytree(shapes.parent, tmp_path / "set")


def test_every_fault_is_listed_with_its_file_and_line(tmp_path):
    rows = [ROW, "7 0.5 0.5 0.1 0.1", "0 0.5 wide 0.1 0.1", "", "0 0.97 0.5 0.1 0.1", ROW, "0 0.5 0.5 0 0"]
    yolo(tmp_path / "set")
    label = write(tmp_path / "set" / "labels" / "val" / "a.txt", "\n".join(rows))
    done = command("check", "--data", "set", "--json", cwd=tmp_path, code=2)
    result = json.loads(done.stdout)
    assert (result["format"], result["names"]) == ("yolo", ["cat", "dog"])
    assert result["splits"]["val"] == {"images": 1, "boxes": 2, "classes": {"cat": 1, "dog": 1}}
    assert {problem["line"]: problem["kind"] for problem in result["problems"] if problem["file"] == str(label)} == {
        2: "unknown_class",
        3: "bad_label",
        5: "box_outside",
        6: "duplicate_box",
        7: "empty_box",
    }
    assert done.stderr.splitlines()[-1].startswith(f"Error: {label}:2: class 7 is not one of 0..1")
    assert f"{label}:7" in (tmp_path / result["save_dir"] / "report.txt").read_text()


def test_strict_refuses_repairs_but_not_advice(own):
    assert check.run(data=own, strict=True, imgsz=32, noplots=True)["problems"]
    image = own / "images" / "train" / "train3.jpg"
    image.write_bytes(image.read_bytes()[:2000])
    assert [problem["file"] for problem in problems(own, "truncated_image")] == [str(image)]
    with pytest.raises(InputError, match=r"train3\.jpg: is cut off.* --strict refuses"):
        check.run(data=own, strict=True, convert="yolo")
    assert not list(Path("runs").rglob("data.yaml"))


def test_it_needs_no_torch(shapes, tmp_path):
    code = (
        f"import sys, check; check.run(data={str(shapes)!r}, project={str(tmp_path)!r}); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"


def test_copies_and_look_alikes_within_and_between_splits(own):
    kinds = "leak", "near_leak", "duplicate_image", "near_duplicate"
    assert problems(own, *kinds) == []
    train, val = own / "images" / "train", own / "images" / "val"
    shutil.copy(train / "train1.jpg", val / "val0.jpg"), shutil.copy(train / "train2.jpg", train / "train3.jpg")
    smaller_and_brighter(train / "train4.jpg", val / "val1.jpg")
    smaller_and_brighter(train / "train5.jpg", train / "train6.jpg")
    found = {problem["kind"]: Path(problem["file"]).stem for problem in problems(own, *kinds)}
    assert found == dict(zip(kinds, ["val0", "val1", "train3", "train6"], strict=True))
    assert {problem["kind"] for problem in problems(own, *kinds, decode="none")} == {"leak", "duplicate_image"}


def test_files_that_differ_only_in_the_middle_are_not_copies(tmp_path):
    yolo(tmp_path)
    for value, split in enumerate(("train", "val")):
        (tmp_path / "images" / split / "a.jpg").unlink()
        pixels = np.zeros((100, 200, 3), np.uint8)
        pixels[50, 50] = value
        write(tmp_path / "images" / split / "a.bmp", cv2.imencode(".bmp", pixels)[1].tobytes())
    assert problems(tmp_path, "leak") == []


def test_damage_inside_a_file(tmp_path):
    yolo(tmp_path)
    content = bytearray(picture(tmp_path / "images" / "val" / "b.png").read_bytes())
    content[60:70] = b"x" * 10
    write(tmp_path / "images" / "val" / "b.png", bytes(content))
    with pytest.raises(InputError, match=r"b\.png: cannot be read as an image"):
        check.run(data=tmp_path)


def test_the_size_that_it_advises_for_small_objects_does(tmp_path):
    data = yolo(tmp_path, "1 0.5 0.5 0.01 0.02")  # a hundredth of the long side
    (problem,) = problems(data, "small_objects", imgsz=320)
    assert "--imgsz 800 would do, or use --tile 80" in problem["message"]
    assert problems(data, "small_objects", imgsz=832) == []


def test_training_prints_the_counts_and_the_advice(tmp_path, capsys):
    names = "left_hand, right_hand, Left-Hand"
    rows = "\n".join(f"1 0.{index + 3}5 0.5 0.{width} 0.5" for index in range(4) for width in (1, 2, 3))
    dataset = load_dataset(str(yolo(tmp_path, rows, YAML.replace("cat, dog", names))))
    report_training_data(dataset, 640)
    said = capsys.readouterr().err
    assert ["right_hand", "12", "12"] in [line.split() for line in said.splitlines()]
    for words in (
        "2 x rare class",
        "'left_hand' and 'Left-Hand' are two classes",
    ):
        assert words in said


def test_names_that_a_mirror_would_swap():
    names = ["turnLeft", "turnRight", "eye_L", "eye_R", "L", "R", "bright", "left lane", "lefthand", "righthand", "car"]
    assert likely_pairs(names) == [("turnLeft", "turnRight"), ("eye_L", "eye_R"), ("lefthand", "righthand")]


def test_the_contact_sheet_draws_a_box_where_it_is(tmp_path):
    sheet = read_image(Path(check.run(data=sample(tmp_path / "set", "coco"))["save_dir"], "labels.jpg")).astype(int)
    row = sheet[2 + 22 + 100, 2 : 2 + 480]  # inside its margin and under its title, the picture is 2.4 times as large
    drawn = np.abs(row - 90).max(axis=1) > 30
    assert {48, 288} <= set(np.flatnonzero(drawn))
    assert not drawn[[*range(4, 44), *range(53, 284), *range(293, 476)]].any()


NAMES = st.text(st.sampled_from("aé猫 <&'\"=,:#-/\\1e."), min_size=1, max_size=5).map(str.strip).filter(bool)
BOXES = st.tuples(st.floats(-5, 90), st.floats(-5, 40), st.floats(8, 115), st.floats(8, 60), st.integers(0, 2))


@settings(max_examples=25)
@given(
    names=st.lists(NAMES, min_size=3, max_size=3, unique=True),
    images=st.lists(st.lists(BOXES, max_size=4, unique_by=lambda box: round(box[2])), min_size=1, max_size=3),
    forms=st.permutations(["yolo", "coco", "voc"]),
)
def test_conversions_keep_every_box_and_name(tmp_path_factory, names, images, forms):
    folder = tmp_path_factory.mktemp("trip")
    document = {
        "images": [{"id": number, "file_name": f"{number}/é a.jpg"} for number in range(len(images))],
        "categories": [{"id": number * 7, "name": name} for number, name in enumerate(names)],
        "annotations": [
            {"image_id": number, "category_id": box[4] * 7, "bbox": box[:4]}
            for number, boxes in enumerate(images)
            for box in boxes
        ],
    }
    for image in document["images"]:
        picture(folder / "first" / image["file_name"])
    dataset = first = load_dataset(str(write(folder / "first" / "val.json", json.dumps(document))))
    for form in forms:
        convert(dataset, form, folder / form)
        dataset = load_dataset(str(folder / form), strict=True)
        assert (dataset.format, dataset.names, list(dataset.splits)) == (form, tuple(names), ["val"])
        for before, after in zip(first.records, dataset.records, strict=True):
            np.testing.assert_allclose(
                after.labels.boxes_xyxy, before.labels.boxes_xyxy.clip(0, [200, 100] * 2), atol=1e-3
            )
            assert after.labels.classes.tolist() == before.labels.classes.tolist()


def test_a_coco_copy_opens_in_pycocotools_and_others_say_that_crowds_are_lost(tmp_path, capsys):
    data = sample(
        tmp_path / "set", "coco", {"labels.json": coco_json(iscrowd=1, area=77), "data.yaml": "crowds: ignore"}
    )
    truth = COCO(Path(check.run(data=data, convert="coco")["converted"], "annotations", "instances_train.json"))
    expected = {"id": 1, "image_id": 5, "category_id": 17, "bbox": [20, 10, 100, 50], "area": 77, "iscrowd": 1}
    assert truth.imgToAnns[5] == [expected]
    with pytest.raises(InputError, match="a copy is never mixed with other files"):
        check.run(data=data, convert="voc", exist_ok=True)
    check.run(data=data, convert="voc")
    assert "1 crowd regions are left out" in capsys.readouterr().err


def test_a_made_split_keeps_near_duplicates_together(own):
    images, labels = own / "images" / "train", own / "labels" / "train"
    for index in range(24):
        smaller_and_brighter(images / f"train{index}.jpg", images / f"again{index}.jpg")
        shutil.copy(labels / f"train{index}.txt", labels / f"again{index}.txt")
    write(own / "data.yaml", "train: images/train\nnames: [a, b, c, d]")

    def scenes(records):
        return {record.path.stem[5:] for record in records}

    dataset = load_dataset(str(own))
    train, val = training_splits(dataset)
    assert (len(train), len(val), scenes(train) & scenes(val)) == (38, 10, set())
    moved = training_splits(load_dataset(str(own.rename(own.with_name("moved")))))[1]
    assert [record.path.name for record in moved] == [record.path.name for record in val]


def test_images_that_all_look_alike_are_still_split(tmp_path):
    for index in range(10):
        write(picture(tmp_path / f"{index}.jpg").with_suffix(".txt"), ROW)
    assert [len(records) for records in training_splits(load_dataset(str(tmp_path)))] == [8, 2]
