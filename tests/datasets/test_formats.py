"""Every format, as tools export it and as people then save it."""

import base64
import json
import re
import unicodedata
from contextlib import suppress

import numpy as np
import pytest
from data_samples import (
    BOX,
    CSV,
    FILES,
    OPEN_IMAGES,
    ROW,
    STUDIO_BOX,
    XML,
    YAML,
    assert_one_dog,
    coco_json,
    cvat_xml,
    labelme_json,
    problems_of,
    sample,
    studio_task,
    voc,
    yolo,
)
from helpers import picture, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from utils.core.images import read_image
from utils.datasets.load import load_dataset, read_dataset
from utils.errors import InputError

EVERY_FILE = [(form, name) for form, files in FILES.items() for name in files]


@pytest.mark.parametrize("form", FILES)
def test_a_format_is_known_by_its_content_as_a_folder_or_a_file(tmp_path, form):
    dataset = assert_one_dog(sample(tmp_path / "set", form))
    assert (dataset.format, dataset.problems) == (form, [])
    assert assert_one_dog(tmp_path / "set" / next(iter(FILES[form]))).format == form


@pytest.mark.parametrize("form", FILES)
def test_images_may_lie_apart(tmp_path, form):
    data = sample(tmp_path / "x" / "y" / "set", form, images="../../../photos/2024")
    with pytest.raises(InputError, match="Name their folder: --images"):
        load_dataset(str(data))
    assert_one_dog(data, images=[tmp_path / "photos"])


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\n"), ("utf-8", "\r")]
)
def test_encodings_line_ends_and_names_from_other_systems(tmp_path, form, encoding, line_end):
    bom = "\ufeff" * (encoding == "utf-16-be")
    picture(tmp_path / "Images" / unicodedata.normalize("NFD", "É猫.JPG"))
    write(tmp_path / "__MACOSX" / "labels" / "b.json", "litter")
    for name, text in FILES[form].items():
        text = re.sub(r"\ba(?=[.,\n])", "é猫", text).replace("dog", "hot\xa0dög").replace("\n", line_end)
        write(tmp_path / name.replace("/a.", "/é猫."), (bom + text).encode(encoding))
    dataset = load_dataset(str(tmp_path), strict=True)
    (record,) = dataset.records
    assert dataset.names[record.labels.classes[0]] == "hot dög"
    np.testing.assert_allclose(record.labels.boxes_xyxy, [BOX])


@pytest.mark.parametrize(("form", "name"), [case for case in EVERY_FILE if "dog" in FILES[case[0]][case[1]]])
def test_a_legacy_encoding_is_named(tmp_path, form, name):
    sample(tmp_path, form, {name: FILES[form][name].replace("dog", "dög").encode("cp1252")})
    with pytest.raises(InputError, match=rf"{re.escape(name)}.*[Ss]ave it as UTF-8"):
        load_dataset(str(tmp_path))


@pytest.mark.parametrize(("form", "name"), EVERY_FILE)
@settings(max_examples=40)
@given(data=st.data())
def test_a_damaged_file_gives_sound_records_or_our_error(tmp_path_factory, form, name, data):
    words = re.findall(r"[\w.]+|.", FILES[form][name], re.DOTALL)
    junk = ["", "null", "[]", "{}", "-1", "1e999", "1e300", "nan", "9" * 400, "..", *',;:"<>/[{ \n\0é', *words]
    for _ in range(data.draw(st.integers(1, 3))):
        words[data.draw(st.integers(0, len(words) - 1))] = data.draw(st.sampled_from(junk))
    folder = sample(tmp_path_factory.getbasetemp() / "fuzz" / form / "x", form, {name: "".join(words)})
    with suppress(InputError):
        dataset = load_dataset(str(folder))
        for record in dataset.records:
            assert (record.labels.boxes_xyxy[:, 2:] > record.labels.boxes_xyxy[:, :2]).all()
            assert (np.abs(record.labels.boxes_xyxy) <= 250).all()
            assert set(record.labels.classes) <= set(range(len(dataset.names)))


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nMy labels\n\nFile Name; Class ;XMin;YMin;XMax;YMax\n;;;;;\n'a'.JPG;dog;20,0;10;120;60".replace("'", ""),
        'label\txmin\txmax\tymin\tymax\timage\n"dog"\t20\t120\t10\t60\tC:\\x\\a.jpg\t\n',
        CSV.replace("200,100", "100,50"),  # the size of the box
        CSV + CSV.splitlines()[0],
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, text):
    assert assert_one_dog(sample(tmp_path, "csv", {"labels.csv": text})).problems == []


def test_csv_splits_and_backgrounds(tmp_path):
    picture(tmp_path / "images" / "b.jpg")
    text = "split,filename,class,xmin,ymin,xmax,ymax\nTRAIN,a.jpg,dog,20,10,120,60\nvalidation,b.jpg,,,,,\n"
    splits = load_dataset(str(sample(tmp_path, "csv", {"labels.csv": text}))).splits
    assert {name: [len(record.labels) for record in records] for name, records in splits.items()} == {
        "train": [1],
        "val": [0],
    }


def test_open_images_names_and_groups(tmp_path):
    table = OPEN_IMAGES.replace("dog", "/m/0bt9lr").replace("0.6,0\n", "0.6,1\n")
    sample(tmp_path, "open-images", {"bbox.csv": table, "class-descriptions-boxable.csv": "/m/0bt9lr,dog\n"})
    assert assert_one_dog(tmp_path).records[0].labels.crowd.tolist() == [True]


@pytest.mark.parametrize(
    ("form", "old", "new", "message"),
    [
        ("csv", ",ymax", ",bottom edge", "labels.csv:1: has no column 'ymax'"),
        ("csv", "width", "class", "labels.csv:1: has two columns named 'class'"),
        ("csv", "20,10,", "20,5,10,5,", "labels.csv:2: has 10 cells under 8 titles"),
        ("csv", ",60", ",", "labels.csv:2: expected a number, but found ''"),
        ("csv", "dog", "", "labels.csv:2: its class name is empty"),
        ("csv", "20,10,120,60", "0.1,0.1,0.6,0.6", "these seem to be fractions"),
        ("open-images", "0.1,0.6,", "20,120,", "bbox.csv:2: 120 looks like pixels"),
        ("cvat", 'xbr="120"', "", "annotations.xml:4: <box> has no 'xbr'"),
        ("labelme", "[20, 10]", "[20]", "a.json: shapes[0]: 'points' must be"),
        ("label-studio", '["dog"]', "[]", "[0].annotations[0].result[0]: the shape has no class"),
        ("darknet", "= 2", "= 3", "obj.data:1: classes is 3, but"),
        ("darknet", "names =", "names", "obj.data:3: expected 'key = value'"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, form, old, new, message):
    name, text = next(iter(FILES[form].items()))
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(str(sample(tmp_path, form, {name: text.replace(old, new)})))


def test_digit_grouping_is_not_taken_for_a_fraction(tmp_path):
    sample(tmp_path, "csv", {"labels.csv": CSV.replace("200,100,dog,20,10,120", '"2,000",100,dog,"1,020",10,1200')})
    picture(tmp_path / "images" / "a.jpg", (2000, 100))
    with pytest.raises(InputError, match=re.escape("labels.csv:2: '1,020' may be 1.02 or 1020")):
        load_dataset(str(tmp_path))


@pytest.mark.parametrize(
    "shape",
    [
        '<polygon label="dog" points="20,10;120,30;50,60"/>',
        '<box label="dog" xtl="45" ytl="-15" xbr="95" ybr="85" rotation="90"/>',
        '<ellipse label="dog" cx="70" cy="35" rx="25" ry="50" rotation="90.0"/>',
        '<mask label="dog" rle="0, 5000" left="20" top="10" width="100" height="50"/>',
    ],
)
def test_cvat_shapes(tmp_path, shape):
    xml = cvat_xml(f'{shape}\n<polyline label="cat" points="1,1;9,9"/>')
    dataset = assert_one_dog(sample(tmp_path, "cvat", {"annotations.xml": xml}))
    assert (dataset.names, problems_of(dataset)) == (("dog", "cat"), [("not_a_box", "annotations.xml", 5)])


def test_cvat_subsets_and_tracks(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="20" ytl="10" xbr="120" ybr="60"/>'
    tracks = [f'<track label="dog" subset="{name}">{box.format(7, 0)}</track>' for name in ("Train", "Validation")]
    tracks.append(f'<track label="cat" subset="Train">{box.format(7, 1)}</track>')
    write(tmp_path / "annotations.xml", f"<annotations>{''.join(tracks)}</annotations>")
    images = [picture(tmp_path / "images" / name / "frame_000007.PNG") for name in ("Train", "Validation")]
    assert [record.path for record in assert_one_dog(tmp_path, ["train", "val"]).records] == images


@pytest.mark.parametrize(
    ("shapes", "box"),
    [
        ([{"points": [[20, 10], [120, 30], [50, 60]]}], BOX),
        ([{"points": [[70, 35], [73, 39]], "shape_type": "circle"}], [65, 30, 75, 40]),
        ([{"points": [BOX[:2], [30, 30]], "group_id": 0}, {"points": [[99, 20], BOX[2:]], "group_id": 0}], BOX),
    ],
)
def test_labelme_shapes(tmp_path, shapes, box):
    assert_one_dog(sample(tmp_path, "labelme", {"labels/a.json": labelme_json(*shapes)}), box=box)


def test_labelme_with_the_image_inside(tmp_path):
    content = picture(tmp_path / "photo.png").read_bytes()
    file = write(tmp_path / "set" / "a.json", labelme_json(imageData=base64.b64encode(content).decode()))
    assert assert_one_dog(file.parent).records[0].path.read_bytes() == content
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    "task",
    [
        studio_task(image="/data/local-files/?d=my%20set/images/a.jpg"),
        studio_task(image="https://bucket.example/a.jpg?signature=1"),
        studio_task({"id": "r", "value": STUDIO_BOX}, {"id": "r", "value": STUDIO_BOX | {"labels": ["dog"]}}),
        studio_task({"value": {"points": [[10, 10], [60, 20], [30, 60]], "polygonlabels": ["dog"]}}),
        studio_task({"value": {"x": 60, "y": 10, "width": 25, "height": 100, "rotation": 90, "labels": ["dog"]}}),
        {"image": "s3://b/a.jpg", "label": [STUDIO_BOX | {"rectanglelabels": ["dog"], "original_width": 200}]},
    ],
)
def test_label_studio_exports(tmp_path, task):
    assert_one_dog(sample(tmp_path, "label-studio", {"project-1.json": json.dumps([task])}))


def test_label_studio_takes_one_annotation_and_no_prediction(tmp_path):
    twice, skipped = studio_task(), studio_task(image="b.jpg")
    twice["annotations"] = [{"result": []}, *twice["annotations"], {"result": [], "was_cancelled": True}]
    skipped["predictions"], skipped["annotations"] = skipped["annotations"], []
    picture(tmp_path / "images" / "b.jpg")
    dataset = assert_one_dog(sample(tmp_path, "label-studio", {"project-1.json": json.dumps([twice, skipped])}))
    assert [problem.kind for problem in dataset.problems] == ["several_annotations", "unlabelled_image"]


def test_darknet_lists_make_the_splits(tmp_path):
    data = FILES["darknet"]["obj.data"] + "valid = /home/x/darknet/data/test.txt\n"
    sample(tmp_path, "darknet", {"obj.data": data, "test.txt": "images/b.jpg\nimages/gone.jpg", "labels/b.txt": ROW})
    picture(tmp_path / "images" / "b.jpg")
    assert problems_of(assert_one_dog(tmp_path, ["train", "val"])) == [("missing_image", "test.txt", 2)]


def test_yolo_with_no_names_or_names_that_disagree(tmp_path):
    yolo(tmp_path).unlink()
    dataset = load_dataset(str(tmp_path))
    assert (dataset.names, [problem.kind for problem in dataset.problems]) == (("0", "1"), ["no_names"])
    write(tmp_path / "labels" / "train" / "classes.txt", "cat\ndog")
    write(tmp_path / "labels" / "val" / "classes.txt", "dog\ncat")
    with pytest.raises(InputError, match=r"classes\.txt:1: calls class 0 'dog', but .* calls it 'cat'"):
        load_dataset(str(tmp_path))


def test_key_points_are_not_a_polygon(tmp_path):
    assert_one_dog(yolo(tmp_path, f"{ROW} 0.3 0.3 0.4 0.4", f"{YAML}kpt_shape: [2, 2]"), ["train", "val"])


def test_a_yaml_may_name_files_of_other_formats(tmp_path):
    sample(tmp_path / "one", "coco"), sample(tmp_path / "two", "voc"), sample(tmp_path / "three", "csv")
    yaml = "train: one/labels.json\nval: two/ImageSets/Main/train.txt\ntest: three\nnames: [dog, cat]"
    dataset = assert_one_dog(write(tmp_path / "pets.yaml", yaml), ["test", "train", "val"])
    assert (dataset.names, dataset.format) == (("dog", "cat"), "coco+voc+csv")


def test_sets_merge_by_class_name(tmp_path):
    first = yolo(tmp_path / "one")
    second = sample(tmp_path / "two", "coco", {"labels.json": coco_json(categories=((1, "dog"), (2, "bird")))}, "../p")
    dataset = load_dataset([str(first), str(second)], [str(tmp_path / "p")])
    assert dataset.names == ("cat", "dog", "bird")
    assert [(record.path.parent.name, record.labels.classes.tolist()) for record in dataset.splits["train"]] == [
        ("train", [1]),
        ("p", [1]),
    ]
    assert dataset.digest != load_dataset(str(first)).digest


def test_coco_files_of_one_split_join_unless_they_share_images(tmp_path):
    sample(tmp_path, "coco", {"more.json": coco_json("b.jpg", bbox=[], segmentation=[[20, 10, 120, 10, 50, 60]])})
    picture(tmp_path / "images" / "b.jpg")
    assert [record.labels.boxes_xyxy.tolist() for record in load_dataset(str(tmp_path)).records] == [[BOX], [BOX]]
    write(tmp_path / "more.json", coco_json(category_id=3))
    with pytest.raises(InputError, match="they name the same images"):
        load_dataset(str(tmp_path))


@pytest.mark.parametrize(
    ("stated", "written"),
    [((400, 200), (40, 20, 240, 120)), ((100, 50), BOX), ((100, 200), BOX), ((640, 640), (64, 64, 384, 384))],
)
def test_a_stated_size_that_is_not_the_real_one(tmp_path, stated, written):
    numbers = iter((*stated, *written))
    dataset = assert_one_dog(voc(tmp_path, re.sub(r"(?<=>)\d+", lambda _: str(next(numbers)), XML, count=6)))
    assert problems_of(dataset) == [("size_mismatch", "a.xml", 2)]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_made_without_the_exif_rotation_turn_with_the_image(tmp_path, orientation):
    pixels, exif = np.zeros((100, 200), np.uint8), Image.Exif()
    pixels[10:60, 20:120], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(pixels).save(voc(tmp_path) / "JPEGImages" / "a.jpg", exif=exif)
    rows, columns = np.nonzero(read_image(tmp_path / "JPEGImages" / "a.jpg")[..., 0] > 128)
    assert_one_dog(tmp_path, box=[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def test_repairs_leave_the_fingerprint_as_format_1_made_it(tmp_path):
    dataset = read_dataset(str(yolo(tmp_path, f"{ROW}\n{ROW}", YAML.replace("cat", "wild\xa0cat"))))
    assert (dataset.names, [len(record.labels) for record in dataset.records]) == (("wild cat", "dog"), [1, 1])
    assert dataset.digest == "c9a888ef1a7cdabf"


def test_runs_inside_the_data_are_no_part_of_it(tmp_path):
    sample(tmp_path / "runs" / "check" / "exp" / "data", "coco")
    assert assert_one_dog(voc(tmp_path)).problems == []


def test_a_turned_box_of_rolabelimg_becomes_its_hull(tmp_path):
    picture(tmp_path / "a.jpg")
    box = "<robndbox><cx>70</cx><cy>50</cy><w>60</w><h>20</h><angle>1.5707963</angle></robndbox>"
    write(
        tmp_path / "a.xml", f"<annotation><filename>a.jpg</filename><object><name>dog</name>{box}</object></annotation>"
    )
    (only,) = load_dataset(str(tmp_path)).records
    np.testing.assert_allclose(only.labels.boxes_xyxy, [[60, 20, 80, 80]], atol=1e-3)
