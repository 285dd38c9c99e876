import re

import numpy as np
import pytest
from data_samples import ROW, XML, YAML, assert_one_dog, coco_json, problems_of, training_splits, voc, yolo
from helpers import SHARED, needs_shared, picture, write

from utils.datasets.load import load_dataset
from utils.datasets.splits import scoring_split
from utils.errors import InputError


@pytest.mark.parametrize(
    "row",
    [
        ROW,
        f"\ufeff{ROW}\r\n\r\n",
        "  1.0\t0.35\t.35  0.5 5e-1 ",
        "1,0.35,0.35,0.5,0.5",
        "1, 0.35, 0.35, 0.5, 0.5",
        "1 0,35 0,35 0,5 0,5",
        "1;0,35;0,35;0,5;0,5",
        f"{ROW} 0.93",
        "1 0.1 0.1 0.6 0.1 0.3 0.6",
        "1\xa00.35\xa00.35\xa00.5\xa00.5",
        f"# class cx cy w h\r{ROW}",
        f"{ROW}\n1 0.1 0.1 0.6 0.1 0.6 0.6 0.1 0.6".replace(ROW, "0 0.5 0.5 0 0"),
    ],
)
def test_yolo_rows_as_people_save_them(tmp_path, row):
    assert_one_dog(yolo(tmp_path, row), ["train", "val"])


@pytest.mark.parametrize(
    "yaml",
    [
        "train: images\\train\nvalid: ./images/val/\nnc: 2\nnames:\n  1: dog\n  0: cat\ntest:\n",
        "path: /gone/from/this/machine\ntrain: [images/train]\nval: val.txt\nnames: [cat, dog]\nroboflow: {v: 2}",
        "train: /content/Images/Train\nval: D:\\sets\\images\\val\nnames: [cat, dog]\ndownload:",
        "train: IMAGES/TRAIN\nval: images/val\nnames: [cat, dog]\ndownload: rm -r images",
        "path: images\ntrain: train\nval: val\ntest: absent\nnames: [cat, dog]\n",
    ],
)
def test_yolo_yamls(tmp_path, yaml):
    write(tmp_path / "set" / "val.txt", "C:\\old\\images\\val\\A.JPG\n")
    assert_one_dog(yolo(tmp_path / "set", yaml=yaml), ["train", "val"])


def test_roboflow_paths_stay_inside_the_export(tmp_path):
    for split in ("train", "valid"):
        picture(tmp_path / "set" / split / "images" / "a.jpg")
        write(tmp_path / "set" / split / "labels" / "a.txt", ROW)
    picture(tmp_path / "train" / "images" / "another_export.jpg")
    write(tmp_path / "set" / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [cat, dog]")
    assert_one_dog(tmp_path / "set", ["train", "val"])


def test_yolo_folder_with_classes_txt(tmp_path):
    yolo(tmp_path).unlink()
    write(tmp_path / "classes.txt", "cat\ndog\n")
    write(tmp_path / "images" / "train" / "._a.jpg", "litter")
    assert_one_dog(tmp_path, ["train", "val"])
    write(tmp_path / "classes.txt", "cat\n\ndog\n")
    with pytest.raises(InputError, match=r"classes\.txt:2: a blank line"):
        load_dataset(str(tmp_path))


def test_class_names_stay_as_typed(tmp_path):
    path = yolo(tmp_path, yaml=YAML.replace("cat, dog", "no, 007, 1e3, null, 猫"))
    assert load_dataset(str(path)).names == ("no", "007", "1e3", "null", "猫")


def test_small_faults_are_counted(tmp_path):
    path = yolo(tmp_path, f"{ROW}\n0 0.5 0.5 0 0.1")
    picture(tmp_path / "images" / "train" / "background.jpg")
    write(tmp_path / "labels" / "train" / "orphan.txt", ROW)
    dataset = load_dataset(str(path))
    assert [len(record.labels) for record in dataset.splits["train"]] == [1, 0]
    assert problems_of(dataset) == [
        ("empty_box", "a.txt", 2),
        ("missing_label", "background.jpg", None),
        ("empty_box", "a.txt", 2),
        ("orphan_label", "orphan.txt", None),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "a.txt:2: class 2 is not one of 0..1"),
        ("0.5 0.5 0.5 0.1 0.1", "a.txt:2: class 0.5"),
        ("dog 0.5 0.5 0.1 0.1", "a.txt:2: expected a number, but found 'dog'"),
        ("0 nan 0.5 0.1 0.1", "a.txt:2: expected a number"),
        ("0 0.5 0.5 0.1", "a.txt:2: has 4 values"),
        ("0 70 35 100 50", "a.txt:2: 100 looks like pixels"),
        ("0 0.5 0.5 -0.1 0.1", "a.txt:2: the box has a negative width"),
        ("0 1.6 0.5 0.1 0.1", "lies far outside a.jpg"),
    ],
)
def test_a_bad_row_names_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(str(yolo(tmp_path, f"{ROW}\n{row}")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("val:", "vall:", "data.yaml:2: unknown key 'vall'. Did you mean 'val'?"),
        ("images/val", "images/gone", "data.yaml:2: 'images/gone' was not found"),
        ("names:", "nc: 3\nnames:", "data.yaml:3: nc is 3, but 'names' lists 2"),
        ("cat", "dog", "data.yaml:3: the class name 'dog' is empty or used twice"),
        ("[cat, dog]", "{1: cat, 2: dog}", "data.yaml:3: class ids must run from 0"),
    ],
)
def test_a_bad_yaml_names_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(str(yolo(tmp_path, yaml=YAML.replace(old, new))))


def test_a_file_that_is_no_image_is_named(tmp_path):
    path = yolo(tmp_path)
    write(tmp_path / "images" / "val" / "b.jpg", "<html>")
    assert problems_of(assert_one_dog(path, ["train", "val"])) == [("unreadable_image", "b.jpg", None)]
    with pytest.raises(InputError, match=r"b\.jpg: cannot be read as an image.* --strict refuses"):
        load_dataset(str(path), strict=True)


@pytest.mark.parametrize(
    "xml",
    [
        XML,
        XML.encode("utf-16"),
        XML.replace("a.jpg", "stale.png"),
        XML.replace(">20<", "> 20.0 <").replace(">200<", ">0<"),
    ],
)
def test_voc(tmp_path, xml):
    write(tmp_path / "ImageSets" / "Main" / "val.txt", "a\r\n")
    assert_one_dog(voc(tmp_path, xml), ["val"])


def test_voc_split_by_folders(tmp_path):
    for split in ("train", "valid"):
        write(picture(tmp_path / split / "a.jpg").with_suffix(".xml"), XML)
    picture(tmp_path / "train" / "b.jpg")
    assert problems_of(assert_one_dog(tmp_path, ["train", "val"])) == [("unlabelled_image", "b.jpg", None)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (">120<", ">wide<", "a.xml:4: expected a number"),
        ("<ymax>60</ymax>", "", "a.xml:4: <bndbox> needs one <ymax>"),
        ("</object>", "", "a.xml:6: invalid XML"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>', "a.xml:1: XML entities"),
    ],
)
def test_bad_voc(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(str(voc(tmp_path, XML.replace(old, new))))


def test_coco_splits_join_their_classes_by_name(tmp_path):
    for split, categories in (("train", ((1, "dog"), (2, "cat"))), ("val", ((3, "cat"), (17, "dog")))):
        picture(tmp_path / f"{split}2017" / "a.jpg")
        write(tmp_path / "annotations" / f"instances_{split}2017.json", coco_json(categories=categories))
    dataset = assert_one_dog(tmp_path, ["train", "val"])
    assert dataset.category_ids == (3, 17)
    assert [records[0].path.parent.name for records in dataset.splits.values()] == ["train2017", "val2017"]
    assert_one_dog(tmp_path / "annotations" / "instances_val2017.json", ["val"])


def test_an_unused_category_does_not_take_a_classs_id(tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "_annotations.coco.json", coco_json(categories=((1, "dog"), (0, "dog"))))
    write(tmp_path / "tool.yaml", "theme: dark")  # not the data set's YAML
    assert assert_one_dog(tmp_path, ["train"]).category_ids == (1,)


def test_coco_keeps_crowds_areas_and_ids(tmp_path):
    picture(tmp_path / "images" / "a.jpg")
    path = write(tmp_path / "x" / "labels.json", coco_json("D:\\old\\a.jpg", iscrowd=1, area=77, image_id="5"))
    path = write(tmp_path / "data.yaml", f"train: x/{path.name}\ncrowds: ignore")
    (record,) = assert_one_dog(path, ["train"]).splits["train"]
    assert (record.labels.crowd.tolist(), record.labels.area.tolist(), record.image_id) == ([True], [77], 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (coco_json(category_id=4), "annotations[0]: category_id 4 is not among the 'categories'"),
        (coco_json(bbox=[1, 2]), "annotations[0]: 'bbox' must be"),
        (coco_json(bbox=None), "annotations[0]: has no valid 'bbox'"),
        (coco_json(categories=((1, ""), (2, "dog"))), "categories[0]: its name is empty"),
        (coco_json("gone.jpg"), "none of its images was found, such as 'gone.jpg'"),
        (coco_json()[:-9], "labels.json:1: invalid JSON"),
    ],
)
def test_bad_coco(tmp_path, text, message):
    picture(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(str(write(tmp_path / "labels.json", text)))


def test_a_fifth_of_one_split_is_held_out_but_other_weights_are_scored_on_all(tmp_path, shapes):
    yaml = f"train: {shapes.parent / 'images' / 'train'}\nnames: [circle, square, triangle, star]"
    dataset = load_dataset(str(write(tmp_path / "data.yaml", yaml)))
    train, val = training_splits(dataset)
    assert (len(train), len(val), len({*train, *val})) == (19, 5, 24)
    assert len(scoring_split(dataset, "val")) == 24


@needs_shared
@pytest.mark.parametrize(
    ("data", "counts", "fingerprint"),
    [
        ("bccd", {"train": (205, 2804), "val": (87, 1137)}, "fad4bc5b2a98bc82"),
        ("aquarium", {"train": (448, 3324), "val": (127, 909)}, "8bcc62d1ad8d962c"),
        ("coco80", {"val": (80, 815)}, "dc2e0e8962813140"),
        ("darknet", {"train": (10, 35)}, "fb1da0f71a67ee01"),
        ("voc100", {"train": (100, 273)}, "6f03acf87a8b9525"),
        ("voc100/gts/pascalvoc_format", {"train": (100, 273)}, "fe0b02a9f06a8a52"),
        ("voc100/gts/coco_format_v2", {"train": (100, 273)}, "1a7865926001037b"),
    ],
)
def test_public_data_sets_keep_their_counts_and_the_fingerprints_in_old_checkpoints(data, counts, fingerprint):
    dataset = load_dataset(str(SHARED / data))
    found = {
        name: (len(records), sum(len(record.labels) for record in records)) for name, records in dataset.splits.items()
    }
    assert (found, dataset.digest) == (counts, fingerprint)


@needs_shared
@pytest.mark.parametrize("form", ["coco_format_v1", "coco_format_v2", "cvat", "labelme", "openimages", "yolo"])
def test_every_form_of_voc100_gives_the_same_boxes(form):
    def boxes(folder):
        dataset = load_dataset(str(SHARED / "voc100" / "gts" / folder), [str(SHARED / "voc100" / "images")])
        rows = [
            (record.path.name, dataset.names[class_id], box.round().tolist(), box)
            for record in dataset.records
            for class_id, box in zip(record.labels.classes, record.labels.boxes_xyxy, strict=True)
        ]
        rows.sort(key=lambda row: row[:3])
        return [row[:2] for row in rows], np.array([row[3] for row in rows])

    expected, found = boxes("pascalvoc_format"), boxes(form if "format" in form else f"{form}_format")
    assert found[0] == expected[0]
    np.testing.assert_allclose(found[1], expected[1], atol=1)
