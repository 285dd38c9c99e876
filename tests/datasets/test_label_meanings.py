"""Labels that could be read as something else: each gives the right box, or a message with the key that decides."""

import errno
import json
import math
import os
import re
from pathlib import Path

import numpy as np
import pytest
from data_samples import (
    BOX,
    CSV,
    FILES,
    ROW,
    STUDIO_BOX,
    XML,
    YAML,
    assert_one_dog,
    coco_json,
    cvat_xml,
    problems_of,
    sample,
    voc,
    yolo,
)
from helpers import picture, write

import check
from utils.core.yaml_files import read_yaml
from utils.datasets.formats.convert import convert
from utils.datasets.load import load_dataset, report_training_data
from utils.errors import InputError
from utils.settings.data_dict import data_yaml_from_dict

SMALL, SMALL_BOX = "0.6 0.25 0.1 0.2", [110, 15, 130, 35]
BOTH = ["train", "val"]


def kinds_of(dataset):
    return [problem.kind for problem in dataset.problems]


@pytest.mark.parametrize("has_yaml", [True, False])
@pytest.mark.parametrize(
    ("row", "key"),
    [
        (f"1 {SMALL} 0.91 1", "columns: [class, cx, cy, w, h, conf, track]"),
        (f"1 {SMALL} 0.91 17", "columns: [class, cx, cy, w, h, conf, track]"),
        (f"1 {SMALL} 4 0.91", "columns: [class, cx, cy, w, h, track, conf]"),
        (f"1 7 {SMALL} 0.91", "columns: [class, track, cx, cy, w, h, conf]"),
        (f"1 0.97 {SMALL}", "columns: [class, conf, cx, cy, w, h]"),
        ("1 0.6 0.25 0.1 0.2 3.14159265", "columns: [class, cx, cy, w, h, radians]"),
        (f"1 {SMALL} 0.62 0.3 2 0.58 0.24 2", "kpt_shape: [2, 3]"),
        (f"1 {SMALL} 0.62 0.3 1 0 0 0", "kpt_shape: [2, 3]"),
        (f"1 {SMALL} 0.62 0.3 0.9", "kpt_shape: [1, 3]"),
        (f"1 {SMALL} 0.62 0.3 0.58 0.24", "kpt_shape: [2, 2]"),
    ],
)
def test_the_line_that_a_doubtful_row_asks_for_gives_its_box(tmp_path, row, key, has_yaml):
    path = yolo(tmp_path, row)
    if not has_yaml:
        path.unlink()
        write(tmp_path / "classes.txt", "cat\ndog\n")
    with pytest.raises(InputError, match=rf"a\.txt:1: .*{re.escape(key)}.*data\.yaml|data\.yaml.*{re.escape(key)}"):
        load_dataset(str(tmp_path))
    write(path, YAML + key if has_yaml else key)
    assert assert_one_dog(tmp_path, BOTH, box=SMALL_BOX).problems == []


def test_six_columns_that_fit_either_order_name_both(tmp_path):
    row = "1 0.45 0.3 0.4 0.2 0.3"
    message = load_dataset(str(yolo(tmp_path, row))).problems[0].message
    assert "columns: [class, conf, cx, cy, w, h]" in message
    assert "columns: [class, cx, cy, w, h, conf]" in message
    assert_one_dog(yolo(tmp_path, row, YAML + "columns: [class, conf, cx, cy, w, h]"), BOTH, box=[40, 25, 80, 55])


@pytest.mark.parametrize(
    ("row", "columns"),
    [("0.1 0.1 0.6 0.6 1", "x1, y1, x2, y2, class"), ("1 0.35 0.35 0.25 1 90", "class, cx, cy, w, h, degrees")],
)
def test_named_columns(tmp_path, row, columns):
    assert_one_dog(yolo(tmp_path, row, f"{YAML}columns: [{columns}]"), BOTH)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("columns: [class, cx, cy, w, h, conf]", "a.txt:1: has 5 values, but 'columns'"),
        ("columns: [class, cx, cy, w]", "data.yaml:4: 'columns' needs class"),
        ("columns: [class, cx, cy, w, h, conff]", "Did you mean 'conf'?"),
        ("columns: 6", "data.yaml:4: expected 'polygon', or a list"),
        ("crowds: yes", "Use one of: objects, ignore"),
        ("name: [cat]\npth: x", "Did you mean 'path'?"),
    ],
)
def test_a_wrong_key_is_named(tmp_path, key, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_dataset(str(yolo(tmp_path, yaml=YAML + key)))


@pytest.mark.parametrize("between", ["", " "])
@pytest.mark.parametrize("count", [2, 3])
def test_rows_joined_with_no_line_end(tmp_path, between, count):
    row = between.join([f"1 {SMALL}", "0 0.3 0.6 0.2 0.3", "1 0.5 0.5 0.1 0.1"][:count])
    with pytest.raises(InputError, match=r"a\.txt:1: .*several boxes with no line end"):
        load_dataset(str(yolo(tmp_path, row)))


def test_joined_rows_with_fixed_decimals_are_found_among_polygons(tmp_path):
    rows = ["1 0.1 0.1 0.6 0.1 0.3 0.6"] * 3 + ["1 0.6000 0.2500 0.1000 0.20000 0.3000 0.6000 0.2000 0.3000"]
    with pytest.raises(InputError, match=r"a\.txt:4: may be several boxes"):
        load_dataset(str(yolo(tmp_path, "\n".join(rows))))


def test_joined_rows_that_look_like_an_outline_are_found_among_boxes(tmp_path):
    joined = "1 0.2 0.8 0.1 0.21 0.3 0.1 0.4 0.15"
    assert_one_dog(yolo(tmp_path, joined), BOTH, box=[20, 10, 80, 80])
    boxes = [f"1 0.5 0.5 0.{size} 0.1" for size in range(10, 30)]
    with pytest.raises(InputError, match=r"a\.txt:1: may be several boxes"):
        load_dataset(str(yolo(tmp_path, "\n".join([joined, *boxes]))))


def test_a_doubtful_row_is_a_polygon_among_polygons_or_by_the_key(tmp_path):
    row, hull = f"1 {SMALL} 0.91 1", [20, 20, 182, 100]
    assert_one_dog(yolo(tmp_path, row, YAML + "columns: polygon"), BOTH, box=hull)
    dataset = load_dataset(str(yolo(tmp_path, f"{row}\n1 0.1 0.1 0.6 0.1 0.3 0.6")), strict=True)
    np.testing.assert_allclose(dataset.records[0].labels.boxes_xyxy, [hull, BOX])


@pytest.mark.parametrize("corners", [3, 4, 5, 6, 8, 17])
def test_random_polygons_raise_no_doubt(tmp_path, corners):
    rng = np.random.default_rng(corners)
    angles = np.sort(rng.uniform(0, math.tau, (30, corners, 1)), axis=1)
    outlines = np.concatenate([np.cos(angles), np.sin(angles)], axis=2) * rng.uniform(0.05, 0.3, (30, 1, 2))
    outlines = (outlines + rng.uniform(0.2, 0.8, (30, 1, 2))).clip(0, 1)  # (rows, corners, 2)
    rows = ["1 " + " ".join(f"{value:g}" for value in outline.flat) for outline in outlines]
    boxes = load_dataset(str(yolo(tmp_path, "\n".join(rows)))).records[0].labels.boxes_xyxy
    np.testing.assert_allclose(boxes, np.hstack([outlines.min(1), outlines.max(1)]) * [200, 100, 200, 100], atol=0.01)


def test_a_lone_turned_box_raises_no_doubt(tmp_path):
    assert_one_dog(yolo(tmp_path, "1 0.41 0.41 0.61 0.41 0.61 0.61 0.41 0.61"), BOTH, box=[82, 41, 122, 61])


TURNED_COCO = coco_json(bbox=[60, 45, 80, 10], segmentation=[], attributes={"rotation": 90.0})
TURNED_VOC = XML.replace(">20<", ">60<").replace(">10<", ">45<").replace(">120<", ">140<")
TURNED_VOC = TURNED_VOC.replace("<ymax>60</ymax></bndbox>", "<ymax>55</ymax></bndbox>{}")
ROTATION = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"


@pytest.mark.parametrize(
    ("form", "turned", "upright"),
    [
        ("coco", TURNED_COCO, TURNED_COCO.replace("90.0", '"left"')),
        ("voc", TURNED_VOC.format(ROTATION), TURNED_VOC.format("")),
    ],
)
def test_cvats_rotation_attribute_turns_the_box(tmp_path, form, turned, upright):
    name = next(iter(FILES[form]))
    before = assert_one_dog(sample(tmp_path, form, {name: upright}), box=[60, 45, 140, 55])
    after = assert_one_dog(sample(tmp_path, form, {name: turned}), box=[95, 10, 105, 90])
    assert before.digest != after.digest


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("coco", coco_json(rotation=30)),
        ("voc", XML.replace("<name>dog", "<angle>0.5</angle><name>dog")),
        ("csv", CSV.replace("ymax", "ymax,angle").replace(",60", ",60,30")),
    ],
)
def test_an_angle_of_unknown_meaning_is_named(tmp_path, form, text):
    assert kinds_of(assert_one_dog(sample(tmp_path, form, {next(iter(FILES[form])): text}))) == ["ignored_rotation"]


def test_crowds_are_counted_apart_and_can_be_made_objects(tmp_path, capsys):
    data = sample(tmp_path / "set", "coco", {"labels.json": coco_json(iscrowd=1)})
    write(data / "data.yaml", "crowds: ignore")
    counts = check.run(data=data, noplots=True)["splits"]["train"]
    assert (counts["boxes"], counts["crowds"]) == (0, 1)
    assert "0 boxes, 1 crowds" in "".join(capsys.readouterr())
    write(data / "data.yaml", "crowds: objects")
    dataset = assert_one_dog(data)
    assert (dataset.records[0].labels.crowd.tolist(), dataset.problems) == ([False], [])


@pytest.mark.parametrize("form", ["voc", "coco", "cvat", "labelme", "label-studio", "open-images", "csv"])
def test_a_class_that_the_yaml_lacks_is_an_error_in_every_format(tmp_path, form):
    sample(tmp_path, form, {"data.yaml": "names: [cat, bird]"})
    with pytest.raises(InputError, match=r"the class 'dog' is not among the names in .*data\.yaml"):
        load_dataset(str(tmp_path))
    write(tmp_path / "data.yaml", "names: [dog]")
    assert assert_one_dog(tmp_path).names == ("dog",)  # although some of the files declare a cat


def test_a_resumed_run_is_not_stopped_by_doubts_about_its_own_labels(tmp_path):
    write(voc(tmp_path) / "data.yaml", "names: [cat]")
    assert load_dataset(str(tmp_path), resumed_digest="762f176fdccaedb6").names == ("cat", "dog")
    with pytest.raises(InputError, match="not among the names"):
        load_dataset(str(tmp_path), resumed_digest="0" * 16)


def roboflow(folder, **annotation):
    document = json.loads(coco_json(categories=((0, "pets"), (1, "cat"), (2, "dog")), **annotation))
    for category in document["categories"]:
        category["supercategory"] = "pets" if category["id"] else "none"
    return sample(folder, "coco", {"labels.json": json.dumps(document)})


def test_roboflows_parent_is_a_class_only_where_it_is_used_or_listed(tmp_path):
    dataset = assert_one_dog(roboflow(tmp_path))
    assert (dataset.names, dataset.category_ids) == (("cat", "dog"), (1, 2))
    assert load_dataset(str(roboflow(tmp_path, category_id=0))).names == ("pets", "cat", "dog")
    write(roboflow(tmp_path) / "data.yaml", "names: [pets, cat, dog]")
    listed = assert_one_dog(tmp_path)
    assert listed.names == ("pets", "cat", "dog")


def test_a_stray_xml_does_not_hide_the_real_labels(tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "a.csv", CSV)
    write(tmp_path / "a.xml", "<annotation><filename>a.jpg</filename></annotation>")
    with pytest.raises(InputError, match=r"hold no box, and other label files, such as .*a\.csv, are not read"):
        load_dataset(str(tmp_path))


@pytest.mark.parametrize(
    ("form", "name", "text"),
    [
        ("voc", "labels/b.txt", ROW),
        ("voc", "boxes.csv", "b.jpg,20,10,120,60,dog"),
        ("yolo", "labels/b.xml", XML),
    ],
)
def test_label_files_that_are_not_read_are_named(tmp_path, form, name, text):
    sample(tmp_path, form, {name: text, "settings.json": '{"theme": "dark"}'})
    picture(tmp_path / "images" / "b.jpg")
    unread = [file for kind, file, _ in problems_of(load_dataset(str(tmp_path))) if kind == "other_labels"]
    assert unread == [Path(name).name]


def test_a_coco_file_beside_instances_is_named(tmp_path):
    picture(tmp_path / "a.jpg")
    for name in ("instances_train.json", "captions_train.json", "val.json"):
        write(tmp_path / name, coco_json())
    assert problems_of(assert_one_dog(tmp_path)) == [("other_labels", "val.json", None)]


def test_label_studio_min_joins_a_shape_and_its_class(tmp_path):
    shape = {"x": 20, "y": 20, "width": 30, "height": 20, "rotation": 90, "original_width": 200}
    task = {"ocr": "a.jpg", "bbox": [shape], "label": [shape | {"labels": ["dog"]}], "transcription": ["hi"]}
    assert_one_dog(sample(tmp_path, "label-studio", {"project-1.json": json.dumps([task])}), box=[20, 20, 40, 80])


def test_label_studio_min_takes_one_annotation_of_a_task(tmp_path):
    dog = STUDIO_BOX | {"rectanglelabels": ["dog"], "original_width": 200}
    tasks = [
        {"id": 1, "image": "a.jpg", "annotation_id": 1, "label": [dog | {"x": 30}]},
        {"id": 1, "image": "a.jpg", "annotation_id": 2, "label": [dog]},
        {"id": 2, "image": "unseen.jpg", "annotation_id": None},
        {"id": 3, "image": "background.jpg", "annotation_id": 3},
    ]
    for task in tasks:
        picture(tmp_path / "images" / task["image"])
    dataset = load_dataset(str(sample(tmp_path, "label-studio", {"project-1.json": json.dumps(tasks)})))
    boxes = [(record.path.stem, record.labels.boxes_xyxy.tolist()) for record in dataset.records]
    assert boxes == [("a", [BOX]), ("background", [])]
    assert kinds_of(dataset) == ["several_annotations", "unlabelled_image"]


@pytest.mark.parametrize("name", ["license_plate_0", "Licence-7", "readme_page", "test"])
def test_a_label_file_is_not_skipped_for_its_name(tmp_path, name):
    picture(tmp_path / "images" / f"{name}.jpg")
    write(tmp_path / "labels" / f"{name}.txt", f"# class cx cy w h\n{ROW}")
    write(tmp_path / "classes.txt", "cat\ndog")
    write(tmp_path / "labels" / "LICENSE.txt", "2024 CC BY 4.0")
    write(tmp_path / "labels" / "README.roboflow.txt", "Exported")
    assert assert_one_dog(tmp_path).problems == []


@pytest.mark.parametrize("names", ["# classes\ncat\ndog", "// pets\ncat\ndog", "names:\ncat\ndog", "1 dog\n0 cat"])
def test_a_line_that_may_be_no_class_name_stops(tmp_path, names):
    yolo(tmp_path).unlink()
    write(tmp_path / "classes.txt", names)
    with pytest.raises(InputError, match=r"classes\.txt.*may .* names: \["):
        load_dataset(str(tmp_path))


@pytest.mark.parametrize(("names", "kinds"), [("#\n#1\n:", []), ("1 euro\n2 euro", ["numbered_names"])])
def test_odd_class_names_stay(tmp_path, names, kinds):
    yolo(tmp_path).unlink()
    write(tmp_path / "classes.txt", names)
    dataset = load_dataset(str(tmp_path), strict=True)
    assert (dataset.names, kinds_of(dataset)) == (tuple(names.splitlines()), kinds)


def test_training_keys_in_a_data_yaml_are_named_but_not_refused(tmp_path):
    yaml = "train: labels.json\nbatch: 2\nepochs: 5\nname: exp\ntask: detect\neval: true\n"
    dataset = assert_one_dog(sample(tmp_path, "coco", {"data.yaml": yaml}))
    assert problems_of(dataset) == [("unused_setting", "data.yaml", 2), ("unused_setting", "data.yaml", 3)]


def test_yaml_merge_keys(tmp_path):
    yaml = "paths: &x {train: images/train, val: gone}\n<<: [*x, {train: gone, names: [cat, dog]}]\nval: images/val"
    assert_one_dog(yolo(tmp_path, yaml=yaml), BOTH)
    assert list(read_yaml(write(tmp_path / "a.yaml", "'<<': 1")).mapping()) == ["<<"]
    with pytest.raises(InputError, match=r"a\.yaml:1: '<<' merges mappings only"):
        read_yaml(write(tmp_path / "a.yaml", "<<: 1"))


@pytest.mark.parametrize("form", ["yolo", "coco", "voc"])
def test_model_labels_are_pointed_out_once_also_in_a_copy(tmp_path, capsys, form):
    convert(load_dataset(str(yolo(tmp_path / "set"))), form, tmp_path / "made", "Model-labelled by Lookonce.")
    convert(load_dataset(str(tmp_path / "made")), form, tmp_path / "copy")
    for folder in ("made", "copy"):
        report_training_data(load_dataset(str(tmp_path / folder), strict=True), 640)
        assert "".join(capsys.readouterr()).count("model-labelled") == 1


def test_cvats_automatic_shapes_are_model_labelled(tmp_path):
    xml = cvat_xml().replace("<box ", '<box source="auto" ')
    assert kinds_of(assert_one_dog(sample(tmp_path, "cvat", {"annotations.xml": xml}))) == ["model_labelled"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_copy_to_a_full_disk_names_the_target(tmp_path, monkeypatch, capsys):
    path, real_open = yolo(tmp_path / "set"), Path.open

    def open_on_full_disk(file, mode="r", *args, **options):
        return real_open(Path("/dev/full") if ".jpg" in file.name and "w" in mode else file, mode, *args, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    assert check.main(["--data", str(path), "--convert", "yolo", "--noplots"]) == 1
    target = Path("data", "images", "train", "a.jpg")
    assert f"{target}: cannot be written ({os.strerror(errno.ENOSPC)})" in capsys.readouterr().err


def test_a_dict_becomes_a_yaml_that_works_from_any_folder(tmp_path, monkeypatch):
    yolo(tmp_path / "set").unlink()
    data = {"train": Path("set/images/train"), "val": ("set/images/val",), "names": {0: "no", np.int64(1): "dog"}}
    path = data_yaml_from_dict(data)
    assert path.is_relative_to(os.environ["XDG_CACHE_HOME"])
    assert data_yaml_from_dict(dict(reversed(data.items()))) == path
    under_path = data_yaml_from_dict({"path": "set", "train": "images/train", "test": None, "names": ["007", "dog"]})
    monkeypatch.chdir(tmp_path / "set")
    assert data_yaml_from_dict(data) != path
    assert assert_one_dog(path, BOTH).names == ("no", "dog")
    assert assert_one_dog(under_path).names == ("007", "dog")


@pytest.mark.parametrize(
    ("data", "message"), [({}, "is empty"), ({"path": "gone"}, "is not a folder"), ({"names": {"cat"}}, "holds a set")]
)
def test_a_dict_that_describes_no_data(data, message):
    with pytest.raises(InputError, match=message):
        data_yaml_from_dict(data)
