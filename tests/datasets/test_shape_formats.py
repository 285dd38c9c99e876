"""Masks, oriented boxes and keypoints in each format, their faults, and what --convert keeps of them."""

import base64
import json
import math
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import picture, write
from pycocotools import mask as coco_masks
from shape_samples import oriented_overlaps

import check
from utils.core.geometry.keypoints import COCO_POSE
from utils.core.geometry.oriented import corners_of
from utils.core.geometry.task_spec import TaskSpec
from utils.datasets import snapshot
from utils.datasets.formats.shapes.coco_shapes import annotation_fields
from utils.datasets.load import load_dataset, read_dataset
from utils.errors import InputError
from utils.tasks.registry import task_for

WIDTH, HEIGHT = 200, 100
ELL = [(20, 10), (60, 10), (60, 50), (100, 50), (100, 80), (20, 80)]
ELL_PIXELS = np.zeros((HEIGHT, WIDTH), bool)
ELL_PIXELS[10:80, 20:60] = ELL_PIXELS[50:80, 60:100] = True
TURNED = corners_of(np.array([100, 50, 60, 20, math.radians(30)]))
POINTS = {"left_ear": (30, 20), "nose": (50, 40), "right_ear": (70, 20)}


def flat(points):
    return np.ravel(points).tolist()


def fractions(points):
    return " ".join(map(str, flat(np.divide(points, (WIDTH, HEIGHT)))))


def percents(points):
    return (np.divide(points, (WIDTH, HEIGHT)) * 100).tolist()


def pairs(points):
    return ";".join(f"{x},{y}" for x, y in points)


def yolo(rows, yaml=""):
    picture(Path("set/images/train/a.png"))
    write(Path("set/labels/train/a.txt"), rows)
    return write(Path("set/data.yaml"), f"train: images/train\nnames: [cat]\n{yaml}")


def coco(*annotations, size=(WIDTH, HEIGHT), **category):
    picture(Path("set/a.png"))
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "cat", **category}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [20, 10, 80, 70], **one} for one in annotations],
    }
    return write(Path("set/labels.json"), json.dumps(document))


def cvat(shapes):
    picture(Path("set/a.png"))
    image = f'<image name="a.png" width="{WIDTH}" height="{HEIGHT}">\n{shapes}\n</image>'
    return write(Path("set/labels.xml"), f"<annotations>\n{image}\n</annotations>")


def labelme(*shapes):
    picture(Path("set/a.png"))
    return write(Path("set/a.json"), json.dumps({"shapes": [{"label": "cat", **shape} for shape in shapes]})).parent


def label_studio(*results):
    picture(Path("set/a.png"))
    return write(
        Path("set/tasks.json"), json.dumps([{"data": {"image": "a.png"}, "annotations": [{"result": results}]}])
    )


def voc(content):
    picture(Path("set/a.png"))
    return write(Path("set/a.xml"), f"<annotation><object><name>cat</name>{content}</object></annotation>").parent


def dota(rows, yaml=None):
    picture(Path("set/train/images/a.png"))
    write(Path("set/train/labelTxt/a.txt"), rows)
    return write(Path("set/data.yaml"), yaml) if yaml else Path("set")


def run_lengths(values):
    return np.diff(np.flatnonzero(np.diff(values, prepend=False, append=not values[-1])), prepend=0).tolist()


def brush(pixels):
    """As Label Studio packs RGBA: a header, and then each run's flag, the size of its length, its length and value."""
    values = np.repeat(pixels.ravel(), 4)
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    bits += f"0{0:02b}{1:03b}{0:016b}"  # two values, not as a run
    for index, length in enumerate(run_lengths(values[2:])):
        bits += f"1{3:02b}{length - 1:016b}{153 * (index % 2):08b}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def compressed(pixels):
    encoded = coco_masks.encode(np.asfortranarray(pixels.astype(np.uint8)))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def png(pixels):
    return base64.b64encode(cv2.imencode(".png", pixels.astype(np.uint8) * 255)[1]).decode()


ELL_PARTS = [[(20, 10), (60, 10), (60, 80), (20, 80)], [(60, 50), (100, 50), (100, 80), (60, 80)]]
ELL_CROP = ELL_PIXELS[10:80, 20:100]
CROP_RUNS = ", ".join(map(str, run_lengths(ELL_CROP.ravel())))
MASKS = {
    "yolo": lambda: yolo(f"0 {fractions(ELL)}"),
    "coco": lambda: coco({"segmentation": [flat(ELL)]}),
    "coco parts": lambda: coco({"segmentation": [flat(part) for part in ELL_PARTS]}),
    "coco runs": lambda: coco({"segmentation": {"size": [HEIGHT, WIDTH], "counts": run_lengths(ELL_PIXELS.T.ravel())}}),
    "coco text": lambda: coco({"segmentation": compressed(ELL_PIXELS)}),
    "coco resized": lambda: coco(
        {"segmentation": [flat(np.multiply(ELL, 2))], "bbox": [40, 20, 160, 140]}, size=(400, 200)
    ),
    "cvat": lambda: cvat(f'<polygon label="cat" points="{pairs(ELL)}"/>'),
    "cvat mask": lambda: cvat(f'<mask label="cat" rle="{CROP_RUNS}" left="20" top="10" width="80" height="70"/>'),
    "labelme parts": lambda: labelme(*({"points": part, "group_id": 1} for part in ELL_PARTS)),
    "labelme mask": lambda: labelme({"shape_type": "mask", "points": [[20, 10], [99, 79]], "mask": png(ELL_CROP)}),
    "label studio": lambda: label_studio({"value": {"points": percents(ELL), "polygonlabels": ["cat"]}}),
    "label studio brush": lambda: label_studio({"value": {"rle": brush(ELL_PIXELS), "brushlabels": ["cat"]}}),
    "voc": lambda: voc(f"<polygon>{''.join(f'<pt><x>{x}</x><y>{y}</y></pt>' for x, y in ELL)}</polygon>"),
}
DOTA_ROW = f"{' '.join(map(str, flat(TURNED)))} cat 0\n"
ORIENTED = {
    "yolo": lambda: yolo(f"0 {fractions(TURNED)}"),
    "yolo angle": lambda: yolo("0 0.5 0.5 0.3 0.2 30", "columns: [class, cx, cy, w, h, degrees]"),
    "dota": lambda: dota(f"imagesource:GoogleEarth\ngsd:0.14\n{DOTA_ROW}"),
    "dota cr": lambda: dota(f"gsd:0.14\r{DOTA_ROW}"),
    "dota utf-16": lambda: dota(DOTA_ROW.replace("\n", "\r\n").encode("utf-16")),
    "dota yaml": lambda: dota(DOTA_ROW, "train: train/images\nnames: [cat]"),
    "rolabelimg": lambda: voc(
        f"<robndbox><cx>100</cx><cy>50</cy><w>60</w><h>20</h><angle>{math.pi / 6}</angle></robndbox>"
    ),
    "cvat": lambda: cvat('<box label="cat" xtl="70" ytl="40" xbr="130" ybr="60" rotation="30"/>'),
    "coco attribute": lambda: coco({"bbox": [70, 40, 60, 20], "attributes": {"rotation": 30}}),
    "coco polygon": lambda: coco({"segmentation": [flat(TURNED)]}),
    "labelme": lambda: labelme({"shape_type": "oriented_rectangle", "points": TURNED.tolist()}),
    "label studio": lambda: label_studio(
        {"value": dict(zip("xy", percents(TURNED[0]), strict=True), width=30, height=20, rotation=30, labels=["cat"])}
    ),
}
CVAT_POINTS = [f'<points label="{name}" points="{x},{y}"/>' for name, (x, y) in POINTS.items()]
LABELME_BOX = {"shape_type": "rectangle", "points": [[20, 10], [100, 80]]}
KEYPOINTS = {
    "yolo": lambda: yolo(
        "0 0.3 0.45 0.4 0.7 " + " ".join(f"{fractions(point)} 2" for point in POINTS.values()),
        "kpt_shape: [3, 3]\nflip_idx: [2, 1, 0]",
    ),
    "yolo xy": lambda: yolo(
        f"0 0.3 0.45 0.4 0.7 {fractions(list(POINTS.values()))}", f"kpt_shape: [3, 2]\nkpt_names: {list(POINTS)}"
    ),
    "coco": lambda: coco({"keypoints": flat([(*point, 2) for point in POINTS.values()])}, keypoints=list(POINTS)),
    "cvat skeleton": lambda: cvat(f'<skeleton label="cat">{"".join(CVAT_POINTS)}</skeleton>'),
    "cvat points": lambda: cvat('<box label="cat" xtl="20" ytl="10" xbr="100" ybr="80"/>' + "".join(CVAT_POINTS)),
    "labelme": lambda: labelme(
        *({"shape_type": "point", "label": name, "points": [point], "group_id": 4} for name, point in POINTS.items()),
        LABELME_BOX | {"group_id": 4},
    ),
    "label studio": lambda: label_studio(
        {"id": "a", "value": {"x": 10, "y": 10, "width": 40, "height": 70, "rectanglelabels": ["cat"]}},
        *(
            {"parentID": "a", "value": dict(zip("xy", percents(point), strict=True), keypointlabels=[name])}
            for name, point in POINTS.items()
        ),
    ),
}


def only_label(data, predict):
    dataset = load_dataset(str(data), strict=False, predict=predict)
    (record,) = dataset.records
    assert (len(record.labels), dataset.names) == (1, ("cat",))
    return record.labels, dataset


def with_copies(data, predict):
    """The data, and its copies as COCO and as YOLO."""
    yield data
    yield check.run(data=data, convert="coco", predict=predict, noplots=True)["converted"]
    yield check.run(data=data, convert="yolo", predict=predict)["converted"]


@pytest.mark.parametrize("form", MASKS)
def test_each_form_of_mask_gives_the_same_pixels_and_keeps_them_in_a_copy(form):
    for data in with_copies(MASKS[form](), "masks"):
        labels, _ = only_label(data, "masks")
        canvas = np.zeros_like(ELL_PIXELS)
        labels.mask[0].patch(labels.mask_matrix[0], labels.boxes_xyxy[0]).paste(canvas)
        assert (canvas != ELL_PIXELS).sum() <= 1  # a traced outline cuts the inner corner


@pytest.mark.parametrize("form", ORIENTED)
def test_each_form_of_oriented_box_gives_the_same_corners_and_keeps_them_in_a_copy(form):
    for data in with_copies(ORIENTED[form](), "oriented"):
        labels, _ = only_label(data, "oriented")
        assert oriented_overlaps(labels.corners, TURNED[None])[0, 0] > 0.9999
        np.testing.assert_allclose(labels.boxes_xyxy[0], [*TURNED.min(0), *TURNED.max(0)], atol=1e-3)


@pytest.mark.parametrize("form", KEYPOINTS)
def test_each_form_of_keypoints_gives_the_same_points_and_keeps_them_in_a_copy(form):
    for data in with_copies(KEYPOINTS[form](), "keypoints"):
        labels, dataset = only_label(data, "keypoints")
        np.testing.assert_allclose(labels.keypoints[0], [(*point, 2) for point in POINTS.values()], atol=1e-3)
        assert (dataset.keypoints.flip_idx, dataset.keypoints.sigmas) == ((2, 1, 0), (0.05,) * 3)


@pytest.mark.parametrize(
    ("make", "predict"), [(MASKS["cvat"], "masks"), (ORIENTED["dota"], "oriented"), (KEYPOINTS["coco"], "keypoints")]
)
def test_the_default_is_boxes_and_a_copy_keeps_the_shapes_or_says_that_it_does_not(make, predict, capsys):
    data = make()
    assert not only_label(data, "boxes")[0].has_shapes
    check.run(data=data, convert="yolo", noplots=True)
    messages = capsys.readouterr().err
    assert f", for --predict {predict}." in messages and f"--predict {predict} keeps them" in messages
    check.run(data=data, convert="voc", predict=predict, noplots=True)
    assert "become upright boxes in the copy" in capsys.readouterr().err
    assert only_label(check.run(data=data, convert="coco")["converted"], predict)[0].has_shapes


def test_a_fault_in_a_shape_does_not_stop_a_copy_of_the_boxes(capsys):
    copy = check.run(data=coco({"segmentation": [[1, 2, 3, 4, 5]]}), convert="coco", noplots=True)["converted"]
    assert "the copy leaves out the masks" in capsys.readouterr().err
    assert only_label(copy, "boxes")[1].shape_kinds == ()


POSE = "kpt_shape: [2, 3]\n"
BOW_TIE = [(20, 10), (100, 80), (100, 10), (20, 80), (10, 40)]


@pytest.mark.parametrize(
    ("make", "predict", "kind", "line", "message"),
    [
        (lambda: yolo(f"0 {fractions(ELL)}\n0 {fractions(BOW_TIE)}"), "masks", "crossed_outline", 2, "near (60, 45)"),
        (
            lambda: yolo(f"0 {fractions(ELL)}\n0 0.5 0.5 0.1 0.1"),
            "masks",
            "missing_shape",
            2,
            "only its box is trained",
        ),
        (lambda: yolo(f"0 {fractions(TURNED)}\n0 0.5 0.5 0.1 0.1"), "oriented", "missing_shape", 2, "taken as upright"),
        (lambda: yolo("0 .5 .5 .2 .2 .5 .5 2 1.9 .5 2", POSE), "keypoints", "point_outside", 1, "(380, 50)"),
        (
            lambda: coco({"segmentation": [[1, 2, 3, 4]]}),
            "masks",
            "empty_shape",
            None,
            "annotations[0]: its mask has no",
        ),
        (
            lambda: labelme(LABELME_BOX, {"shape_type": "point", "label": "tail", "points": [[190, 90]]}),
            "keypoints",
            "stray_point",
            None,
            "shapes[1]: the point 'tail' lies in no box",
        ),
    ],
)
def test_a_faulty_shape_is_named_with_its_place(make, predict, kind, line, message):
    (problem,) = [problem for problem in read_dataset(str(make()), (), [predict]).problems if problem.kind == kind]
    assert problem.place.line == line and message in str(problem)


@pytest.mark.parametrize(
    ("make", "predict", "message"),
    [
        (lambda: yolo("0 .5 .5 .2 .2 .5 .5 2", POSE), "keypoints", r"a.txt:1: has 3 values .* Write zeros"),
        (lambda: yolo("0 .5 .5 .2 .2 50 50 2 0 0 0", POSE), "keypoints", "a.txt:1: 50 looks like pixels"),
        (lambda: yolo("0 .5 .5 .2 .2 .5 .5 2 0 0 0", POSE + "flip_idx: [1, 2]"), "keypoints", "yaml:4: flip_idx must"),
        (lambda: yolo("0 .5 .5 .2 .2 .5 .5 2 0 0 0", POSE + "sigmas: [1, 1, 1]"), "keypoints", "yaml:4: sigmas is one"),
        (lambda: yolo("0 .5 .5 .2 .2 .5 .5 2", "kpt_shape: 17"), "keypoints", r"yaml:3: kpt_shape is \[points"),
        (lambda: coco({"keypoints": [1, 1, 2]}, {"keypoints": [1, 1, 2] * 2}), "keypoints", r"\[1\]: has 2 keypoints"),
        (lambda: coco({"segmentation": [[1, 2, 3, 4, 5]]}), "masks", r"\[0\]: 'segmentation' must be a list with 2"),
        (lambda: coco({"segmentation": {"size": [100, 200], "counts": [5, 9]}}), "masks", "do not add up to 200x100"),
        (lambda: coco({"segmentation": {"size": [10**6, 10**6], "counts": [0, 10**12]}}), "masks", "is the limit"),
        (lambda: coco({"segmentation": {"counts": "~~"}}), "masks", "its mask is damaged"),
        (lambda: label_studio({"value": {"rle": brush(ELL_PIXELS)[:30], "brushlabels": ["cat"]}}), "masks", "damaged"),
        (lambda: dota(DOTA_ROW + "1 2 3 4 cat"), "oriented", "a.txt:2: has 5 values"),
        (lambda: yolo("0 .5 .5 .2 .2"), "masks", "has no masks.* --masks-from sam"),
        (lambda: yolo("0 .5 .5 .2 .2"), "oriented", "has no oriented boxes"),
        (MASKS["coco"], "keypoints", "has no keypoints"),
        (lambda: labelme(LABELME_BOX, {"shape_type": "point", "points": [[190, 9]]}), "keypoints", "has no keypoints"),
    ],
)
def test_shapes_that_cannot_be_read_are_refused_with_the_fix(make, predict, message):
    with pytest.raises(InputError, match=message):
        load_dataset(str(make()), predict=predict)


def test_two_objects_with_one_box_are_both_kept():
    other_diagonal = TURNED * (-1, 1) + (WIDTH, 0)
    data = yolo(f"0 {fractions(TURNED)}\n0 {fractions(other_diagonal)}\n0 {fractions(TURNED)}")
    assert len(load_dataset(str(data), predict="oriented").records[0].labels) == 2


def test_seventeen_points_are_cocos_unless_the_yaml_says_otherwise():
    row = "0 .5 .5 .2 .2" + " .5 .5 2" * 17
    layout = only_label(yolo(row, "kpt_shape: [17, 3]"), "keypoints")[1].keypoints
    assert (layout.sigmas, layout.flip_idx) == (COCO_POSE.sigmas, COCO_POSE.flip_idx)
    assert only_label(yolo(row, "kpt_shape: [17, 3]\nsigmas: 0.1"), "keypoints")[1].keypoints.sigmas == (0.1,) * 17


def test_a_changed_shape_changes_the_fingerprint_only_of_its_task():
    def fingerprints(outline):
        data = str(yolo(f"0 {fractions(outline)}"))
        return [load_dataset(data, predict=predict).digest for predict in ("boxes", "masks")]

    (boxes, masks), (same_boxes, other_masks) = fingerprints(ELL), fingerprints([*ELL[:2], (61, 50), *ELL[3:]])
    assert boxes == same_boxes and masks != other_masks


@pytest.mark.parametrize(("make", "predict"), [(MASKS["coco parts"], "masks"), (KEYPOINTS["labelme"], "keypoints")])
def test_shapes_last_through_the_label_cache(make, predict, monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_IMAGES", 1)
    data = str(make())
    first = load_dataset(data, predict=predict)
    monkeypatch.setattr("utils.datasets.load._read", None)
    cached = load_dataset(data, predict=predict)
    assert (cached.keypoints, cached.shape_kinds) == (first.keypoints, (predict,))
    written, read = (annotation_fields(dataset.records[0].labels, (WIDTH, HEIGHT)) for dataset in (first, cached))
    assert written == read != [{}]


@pytest.mark.parametrize(("make", "predict"), [(MASKS["coco"], "masks"), (KEYPOINTS["coco"], "keypoints")])
def test_a_set_of_boxes_merges_with_one_of_shapes(make, predict):
    yolo("0 .5 .5 .2 .2").parent.rename("boxes")
    dataset = load_dataset(["boxes", str(make())], predict=predict)
    task = task_for(TaskSpec(predict, dataset.keypoints))
    assert [task.unscored(record.labels).tolist() for record in dataset.records] == [[True], [False]]
