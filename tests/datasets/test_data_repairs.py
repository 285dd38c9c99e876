"""What is put right in a data set with no flag, and how a run that began without those repairs goes on."""

import json

import cv2
import numpy as np
import pytest
from data_samples import BOX, ROW, XML, YAML, coco_json, cvat_xml, labelme_json
from helpers import picture, write

from utils.datasets.load import Edits, load_dataset
from utils.errors import InputError


def load(*paths, **options):
    return load_dataset([str(path) for path in paths], **options)


def stems(dataset):
    return {split: " ".join(record.path.stem for record in records) for split, records in dataset.splits.items()}


def kinds(dataset):
    return {problem.kind for problem in dataset.problems}


def half_labelled(folder, labelled=6, empty=0):
    for index in range(24):
        picture(folder / "images" / f"{index:02}.jpg")
        if index < labelled + empty:
            write(folder / "labels" / f"{index:02}.txt", ROW if index < labelled else "")
    write(folder / "classes.txt", "cat\ndog")
    return [folder]


@pytest.mark.parametrize(("labelled", "empty", "count"), [(6, 0, 6), (6, 3, 9), (6, 18, 24), (22, 0, 24), (21, 0, 21)])
def test_images_with_no_label_file_are_background_only_if_few(tmp_path, labelled, empty, count):
    dataset = load(*half_labelled(tmp_path, labelled, empty))
    assert [record.path.stem for record in dataset.records] == [f"{index:02}" for index in range(count)]
    assert ("no_label_file" in kinds(dataset)) == (count < 24)
    assert len(load(tmp_path, edits=Edits(complete_labels=True)).records) == 24


def test_an_unlabelled_test_split_is_left_out_alone(tmp_path):
    for split, name in ("train", "a"), ("train", "b"), ("val", "c"), ("test", "d"), ("test", "e"):
        picture(tmp_path / "images" / split / f"{name}.jpg")
    write(tmp_path / "labels" / "train" / "a.txt", ROW)
    write(tmp_path / "labels" / "val" / "c.txt", ROW)
    assert stems(load(write(tmp_path / "data.yaml", f"{YAML}test: images/test"))) == {"train": "a b", "val": "c"}


def test_an_image_labelled_in_another_format_is_never_background(tmp_path):
    half_labelled(tmp_path, labelled=23)
    write(tmp_path / "labels" / "23.xml", XML)
    assert len(load(write(tmp_path / "data.yaml", "train: images\nnames: [cat, dog]")).records) == 23


@pytest.mark.parametrize(("photos", "count"), [(2, 26), (8, 24)])
def test_a_folder_of_photos_beside_a_set_is_background_only_if_small(tmp_path, photos, count):
    for index in range(photos):
        picture(tmp_path / "photos" / f"p{index}.jpg")
    assert len(load(*half_labelled(tmp_path / "set", labelled=24), tmp_path / "photos").records) == count
    with pytest.raises(InputError, match="photos: holds images but no labels"):
        load(tmp_path / "photos")


def named_sets(folder, *name_lists):
    for index, names in enumerate(name_lists):
        picture(folder / f"set{index}" / f"{index}.jpg")
        write(folder / f"set{index}" / f"{index}.txt", "0" + ROW[1:])
        write(folder / f"set{index}" / "classes.txt", names.replace(",", "\n"))
    return [folder / f"set{index}" for index in range(len(name_lists))]


@pytest.mark.parametrize(
    ("name_lists", "names"),
    [
        (["Person,hard hat", "person,Hard_Hat"], "Person,hard hat"),
        (["Person", "person,Person", "PERSON"], "Person,person,PERSON"),
        (["a,1-2", "A,12"], "a,1-2,A,12"),
    ],
)
def test_two_spellings_are_one_class_unless_a_set_has_both(tmp_path, name_lists, names):
    assert ",".join(load(*named_sets(tmp_path, *name_lists)).names) == names


def test_joined_spellings_leave_no_set_partly_labelled_and_yield_to_rename(tmp_path):
    sets = named_sets(tmp_path, "Person", "person")
    assert [(record.labels.classes.tolist(), record.labelled_classes) for record in load(*sets).records] == [
        ([0], None)
    ] * 2
    assert load(*sets, edits=Edits(["Person=person"])).names == ("person",)
    assert load(*sets, edits=Edits(["Person=statue"])).names == ("statue", "person")


def crowds(folder):
    """The dog is only a crowd. The cat is a crowd and an object."""
    picture(folder / "a.jpg")
    mask = {"size": [100, 200], "counts": [2010, 50, 17940]}
    document = json.loads(coco_json(iscrowd=1, bbox=[20, 10, 1, 50], segmentation=mask))
    document["annotations"] += [
        {"image_id": 5, "category_id": 3, "bbox": [5, 5, 20, 20], "iscrowd": crowd} for crowd in (0, 1)
    ]
    write(folder / "labels.json", json.dumps(document))
    return [folder]


def test_crowds_are_objects_where_a_class_has_nothing_else(tmp_path):
    dataset = load(*crowds(tmp_path), predict="masks")
    assert dataset.records[0].labels.crowd.tolist() == [False, False, True]
    assert dataset.records[0].labels.mask[0]
    assert [problem.detail[:13] for problem in dataset.problems if problem.kind == "crowds"] == ["1 of 3 labels"]
    write(tmp_path / "data.yaml", "crowds: ignore")
    assert load(tmp_path).records[0].labels.crowd.tolist() == [True, False, True]


def test_objects_in_the_missing_part_of_a_jpeg_have_no_label(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (200, 100, 3), np.uint8)
    content = cv2.imencode(".jpg", noise)[1].tobytes()
    write(tmp_path / "a.jpg", content[: len(content) // 2])
    write(tmp_path / "a.txt", "0 0.5 0.2 0.5 0.2\n1 0.5 0.8 0.5 0.2")
    assert load(tmp_path).records[0].labels.classes.tolist() == [0]


def csv_splits(folder, other="holdout", first="train"):
    rows = [f"{name}.jpg,dog,20,10,120,60,{split}" for name, split in zip("abc", (first, "val", other), strict=True)]
    for name in "abc":
        picture(folder / f"{name}.jpg")
    return [write(folder / "boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax,split", *rows]))]


def cvat_splits(folder, other):
    images = ""
    for name, split in zip("abc", ("Train", "Validation", other), strict=True):
        picture(folder / "images" / split / f"{name}.jpg")
        images += (
            f'<image name="{name}.jpg" subset="{split}"><box label="dog" xtl="2" ytl="1" xbr="9" ybr="9"/></image>'
        )
    return [write(folder / "annotations.xml", cvat_xml().partition("<image")[0] + images + "</annotations>")]


def folder_splits(file, content):
    def make(folder, other):
        for name, split in zip("abc", ("train", "val", other), strict=True):
            picture(folder / split / f"{name}.jpg")
            write(folder / file.format(split=split, name=name), content.replace("a.jpg", f"{name}.jpg"))
        return [folder]

    return make


@pytest.mark.parametrize(
    "make",
    [
        csv_splits,
        cvat_splits,
        folder_splits("{split}/{name}.txt", ROW),
        folder_splits("{split}/{name}.xml", XML),
        folder_splits("{split}/{name}.json", labelme_json()),
        folder_splits("instances_{split}.json", coco_json()),
        folder_splits("{split}/boxes.csv", "filename,class,xmin,ymin,xmax,ymax\na.jpg,dog,20,10,120,60"),
    ],
)
def test_a_split_of_an_unknown_name_is_never_trained_on(tmp_path, make):
    assert stems(load(*make(tmp_path / "1", "holdout"))) == {"train": "a", "val": "b", "test": "c"}
    dataset = load(*make(tmp_path / "2", "blind"))
    assert stems(dataset) == {"train": "a", "val": "b"}
    assert any("'blind" in problem.detail or "_blind'" in problem.detail for problem in dataset.problems)


def test_folders_are_no_splits_unless_one_is_train(tmp_path):
    for name, folder in zip("abc", ("batch1", "batch2", "val"), strict=True):
        picture(tmp_path / folder / f"{name}.jpg")
        write(tmp_path / folder / f"{name}.txt", ROW)
    assert stems(load(tmp_path)) == {"train": "a b", "val": "c"}


def test_a_table_of_all_splits_under_train_gives_only_its_train_rows(tmp_path):
    csv_splits(tmp_path / "set", "blind")
    assert stems(load(write(tmp_path / "set" / "data.yaml", "train: boxes.csv"))) == {"train": "a"}


def test_splits_that_all_have_unknown_names_are_refused(tmp_path):
    (table,) = csv_splits(tmp_path / "set", "te", first="tr")
    write(table, table.read_text().replace(",val", ",va"))
    with pytest.raises(InputError, match=r"its split 'tr' is not train.* leaves no image"):
        load(table)


def test_a_table_of_all_images_does_not_take_them_from_train(tmp_path):
    picture(tmp_path / "a.jpg")
    for name, left in ("all", 30), ("train", 20):
        write(tmp_path / f"{name}.csv", f"filename,class,xmin,ymin,xmax,ymax\na.jpg,dog,{left},10,120,60")
    assert [record.labels.boxes_xyxy.tolist() for record in load(tmp_path).records] == [[BOX]]


def two_spellings(folder):
    return named_sets(folder, "Person", "person")


def contents(dataset):
    """The classes, the training images and the crowds."""
    train = dataset.splits["train"]
    return len(dataset.names), len(train), sum(int(record.labels.crowd.sum()) for record in train)


# The fingerprints are those that the release before these repairs computed.
@pytest.mark.parametrize(
    ("make", "digest", "then", "today"),
    [
        (half_labelled, "59b657b3744cb874", (2, 24, 0), (2, 6, 0)),
        (two_spellings, "477ec0f5c32d7c2f", (2, 2, 0), (1, 2, 0)),
        (crowds, "2e244dacb72bffe1", (2, 1, 2), (2, 1, 1)),
        (csv_splits, "6f172b6ffbd2b6c4", (1, 2, 0), (1, 1, 0)),
    ],
)
def test_a_run_keeps_the_labels_that_it_began_with(tmp_path, make, digest, then, today):
    paths = make(tmp_path / "set")
    for purpose in ("resumed_digest", "trained_digest"):
        earlier = load(*paths, **{purpose: digest})
        assert (earlier.digest, contents(earlier)) == (digest, then)
        assert contents(load(*paths, **{purpose: load(*paths).digest})) == today
