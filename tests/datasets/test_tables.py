"""Tables of boxes, of fixes and of detections, as people and other programs write them."""

import csv
import json

import numpy as np
import pytest
from data_samples import STUDIO_BOX, assert_one_dog
from helpers import picture, write

from utils.core.csv_files import split_numbers
from utils.datasets.edits.fixes_file import read_fixes
from utils.datasets.load import load_dataset
from utils.errors import InputError
from utils.inference.detections_file import read_mot_rows


def table(folder, text):
    picture(folder / "a.jpg")
    write(folder / "boxes.csv", text)
    return folder


@pytest.mark.parametrize(
    "text",
    [
        "image_name,label_name,x1,y1,w,h\na.jpg,dog,20,10,100,50",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "dog,20,10,100,50,a.jpg,200,100",
        "file;class;x;y;width;height\na.jpg;dog;20,0;10,0;100,0;50,0",
        "file,class,X Center,Y Center,width,height\na.jpg,dog,70,35,100,50",
        'image_id,width,height,bbox,label\na,200,100,"[20.0, 10.0, 100.0, 50.0]",dog',
        "a.jpg,20,10,120,60,dog",
        "a.jpg\tdog\t20\t10\t120\t60",
    ],
)
def test_a_box_in_any_usual_columns(tmp_path, text):
    assert "other_labels" not in {problem.kind for problem in assert_one_dog(table(tmp_path, text)).problems}


@pytest.mark.parametrize(
    "text",
    [
        'image,label,bbox\na.jpg,dog,"(150, 50, 190, 90)"',
        "image,label,x,y,w,h\na.jpg,dog,170,70,40,40",
        "a.jpg,150,50,40,40,dog",
    ],
)
def test_numbers_that_fit_the_image_only_one_way(tmp_path, text):
    assert [problem.kind for problem in assert_one_dog(table(tmp_path, text), box=[150, 50, 190, 90]).problems] == [
        "box_columns"
    ]


def test_a_table_with_no_classes_has_one(tmp_path):
    dataset = load_dataset(str(table(tmp_path, 'image_id,width,height,bbox,source\na,200,100,"[20, 20, 60, 60]",farm')))
    assert (dataset.names, dataset.records[0].labels.boxes_xyxy.tolist()) == (("object",), [[20, 20, 80, 80]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('image,species,bbox\na.jpg,dog,"[20, 10, 100, 50]"', "has no column 'class'"),
        ('image,class,bbox\na.jpg,dog,"[20, 10, 100]"', "boxes.csv:2: its box is not four numbers"),
        ("a.jpg,20,10,120,60,3", "needs a header"),
    ],
)
def test_a_table_that_is_not_plain_is_refused_with_the_cause(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        load_dataset(str(table(tmp_path, text)))


def test_label_studios_csv(tmp_path):
    regions = json.dumps([STUDIO_BOX | {"rectanglelabels": ["dog"], "original_width": 200}])
    rows = [("annotation_id", "annotator", "id", "image", "label"), (1, 1, 1, "/data/upload/1/a.jpg", regions)]
    with (table(tmp_path, "") / "boxes.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    assert assert_one_dog(tmp_path).format == "label-studio"


def test_masks_in_images_are_no_labels(tmp_path):
    for path in ("images/train/a.jpg", "masks/train/a.png"):
        picture(tmp_path / path)
    with pytest.raises(InputError, match="holds images but no labels"):
        load_dataset(str(tmp_path), predict="masks")
    write(tmp_path / "data.yaml", "train: images/train\nnames: [dog]")
    with pytest.raises(InputError, match="no image of 'train' has a label file"):
        load_dataset(str(tmp_path), predict="masks")


def test_the_titles_of_fixes_may_be_words(tmp_path):
    text = "Image;Action;Class;X1;Y1;X2;Y2;New Class;New X1;New-Y1;newX2;NEW Y2\na.jpg;change;cat;1;2;3;4;dog;1,5;2;3;4"
    (fix,) = read_fixes(write(tmp_path / "fixes.csv", text))
    assert (fix.new_class, fix.new_box) == ("dog", (1.5, 2, 3, 4))
    with pytest.raises(InputError, match=r"new_x2 is '1\.234', which is no plain number"):
        read_fixes(write(tmp_path / "fixes.csv", text[:-3] + "1.234;4"))


@pytest.mark.parametrize("first", [0, 1])
def test_detections_count_pixels_from_one_and_frames_from_either(tmp_path, first):
    rows = read_mot_rows(write(tmp_path / "det.txt", f"{first},-1,1,1,30,60,0.9\n{first + 1},-1,11,6,30,60,0.8"))
    np.testing.assert_allclose(rows, [[1, 0, 0, 30, 60, 0.9], [2, 10, 5, 30, 60, 0.8]])


@pytest.mark.parametrize("text", ["1;-1;1\xa0256,8;90;30;60;0,9", "frame,id,x1,y1,x2,y2\n1,-1,10,10,40,70"])
def test_detections_that_would_be_misread_are_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"det\.txt:1: "):
        read_mot_rows(write(tmp_path / "det.txt", text))


@pytest.mark.parametrize(
    "line", ["1 2.5 3", "1,2.5,3,", "1, 2.5,3", "1;2,5;3", "1\t2,5\t3", "1 2,5 3 # note", '"1","2,5","3"']
)
def test_one_rule_for_a_line_of_numbers(line):
    assert [cell.replace(",", ".") for cell in split_numbers(line)] == ["1", "2.5", "3"]
