"""Shapes that can be read as something else, and copies that other programs could read as something else."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import picture, write
from shape_samples import oriented_overlaps
from test_shape_formats import (
    ELL,
    ELL_PIXELS,
    HEIGHT,
    TURNED,
    WIDTH,
    coco,
    compressed,
    flat,
    fractions,
    label_studio,
    labelme,
    only_label,
    run_lengths,
    yolo,
)

import check
from utils.core.geometry.oriented import corners_of, cut_to_window, smallest_rectangle
from utils.core.geometry.outlines import crossing_point, enclosed_area, joined, traced
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.joined_points import with_points_of
from utils.datasets.load import load_dataset, read_dataset
from utils.errors import InputError

CAT = {"nose": (40, 40), "left_ear": (20, 20), "right_ear": (60, 20)}
GLASSES, PEN = {"left_hinge": (20, 20), "right_hinge": (60, 20)}, {"tip": (25, 30), "cap": (60, 60)}


def posed(folder, **classes):
    """A COCO file with one object of each class, whose points are given by name."""
    picture(Path(folder, "a.png"))
    categories = [{"id": name, "name": name, "keypoints": list(points)} for name, points in classes.items()]
    values = {name: flat([(*point, 2) for point in points.values()]) for name, points in classes.items()}
    annotations = [
        {"image_id": 1, "category_id": name, "bbox": [10, 10, 60, 60], "keypoints": values[name]} for name in classes
    ]
    document = {"images": [{"id": 1, "file_name": "a.png"}], "categories": categories, "annotations": annotations}
    return str(write(Path(folder, "labels.json"), json.dumps(document)))


def points_by_name(dataset):
    return [
        {name: (round(x), round(y)) for name, (x, y, seen) in zip(dataset.keypoints.names, points, strict=True) if seen}
        for record in dataset.records
        for points in record.labels.keypoints.tolist()
    ]


def backwards(points):
    return dict(reversed(points.items()))


def kinds(dataset):
    return {problem.kind for problem in dataset.problems}


def pixels_of(labels, row=0):
    canvas = np.zeros((HEIGHT, WIDTH), bool)
    labels.mask[row].patch(labels.mask_matrix[row], labels.boxes_xyxy[row]).paste(canvas)
    return canvas


def copied_rows(data, predict):
    folder = check.run(data=data, convert="yolo", predict=predict, noplots=True)["converted"]
    return [np.array(row.split()[1:], float) for row in Path(folder, "labels/train/a.txt").read_text().splitlines()]


@pytest.mark.parametrize("data", ["set", ["set/train/labels.json", "set/val/labels.json"]], ids=["splits", "merged"])
def test_points_are_matched_by_name_between_files(data):
    posed("set/train", cat=CAT)
    posed("set/val", cat={name.replace("_ear", " Ear"): point for name, point in backwards(CAT).items()})
    first, second = points_by_name(load_dataset(data, predict="keypoints"))
    assert first == second and first["nose"] == CAT["nose"]


@pytest.mark.parametrize(
    "make",
    [lambda: posed("set", glasses=GLASSES, pen=PEN), lambda: [posed("one", glasses=GLASSES), posed("two", pen=PEN)]],
)
def test_each_class_keeps_its_own_points(make):
    dataset = load_dataset(make(), predict="keypoints")
    assert points_by_name(dataset) == [GLASSES, PEN]
    assert dataset.keypoints.flip_idx[2:] in ((), (2, 3))


@pytest.mark.parametrize("form", ["yolo", "coco", "cvat", "label-studio"])
def test_a_copy_keeps_the_points_of_each_class(form):
    data = posed("set", cat=CAT, pen=PEN)
    copy = check.run(data=data, convert=form, predict="keypoints", noplots=True)["converted"]
    assert points_by_name(load_dataset(copy, predict="keypoints")) == [CAT, PEN]


def test_loose_points_are_matched_whatever_their_spelling():
    points = [{"shape_type": "point", "label": name, "points": [[at, at]]} for name, at in (("Nose", 20), ("nose", 70))]
    data = labelme(square("cat", 10, 50), square("cat", 60, 90), *points)
    assert points_by_name(load_dataset(str(data), predict="keypoints")) == [{"Nose": (20, 20)}, {"Nose": (70, 70)}]


def test_points_take_a_models_order():
    model = load_dataset(posed("one", cat=CAT, pen=PEN), predict="keypoints").keypoints
    dataset = with_points_of(load_dataset(posed("two", cat=backwards(CAT)), predict="keypoints"), model)
    assert dataset.keypoints == model and points_by_name(dataset) == [CAT]


def test_a_yaml_may_name_the_points_of_each_class():
    rows = [f"{number} .2 .4 .3 .6 {fractions(list(own.values()))}" for number, own in enumerate((GLASSES, PEN))]
    names = f"kpt_names: {{0: {list(GLASSES)}, 1: {list(PEN)}}}"
    data = write(yolo("\n".join(rows)), f"train: images/train\nnames: [glasses, pen]\nkpt_shape: [2, 2]\n{names}")
    dataset = load_dataset(str(data), predict="keypoints")
    assert points_by_name(dataset) == [GLASSES, PEN] and dataset.keypoints.flip_idx == (1, 0, 2, 3)


def test_a_yaml_orders_a_files_points_or_renames_them():
    posed("set", cat=CAT)
    for names, expected in (
        (backwards(CAT), CAT),
        (["nose", "a", "b"], dict(zip(["nose", "a", "b"], CAT.values(), strict=True))),
    ):
        data = write(Path("set/data.yaml"), f"train: labels.json\nkpt_names: {list(names)}")
        dataset = load_dataset(str(data), predict="keypoints")
        assert dataset.keypoints.names == tuple(names) and points_by_name(dataset) == [expected]


@pytest.mark.parametrize("data", ["set", ["set/train/labels.json", "set/val/labels.json"]], ids=["splits", "merged"])
def test_one_class_with_two_sets_of_names_is_refused(data):
    posed("set/train", cat=GLASSES)
    posed("set/val", cat=PEN)
    with pytest.raises(InputError, match="cannot be matched by name"):
        load_dataset(data, predict="keypoints")


@pytest.mark.parametrize(
    ("lines", "count", "flip_idx"),
    [
        ("flip_idx: [0, 1, 2]\nkpt_names: [nose, left_eye, right_eye]", 1, (0, 2, 1)),
        ("flip_idx: [0, 1, 2]\nkpt_names: [nose, left_eye, chin]", 1, ()),
        ("flip_idx: [0, 1, 2]", 8, ()),
        ("flip_idx: [0, 2, 1]", 8, (0, 2, 1)),
        ("flip_idx: [[1, 2]]", 1, (0, 2, 1)),
    ],
)
def test_a_mirror_never_leaves_left_and_right_unswapped(lines, count, flip_idx):
    rows = "".join(f"0 .5 .5 .4 .6{row} .5 .3 .4 .6 .6 .6\n" for row in range(count))
    dataset = load_dataset(str(yolo(rows, f"kpt_shape: [3, 2]\n{lines}")), predict="keypoints")
    assert dataset.keypoints.flip_idx == flip_idx
    assert ("wrong_flip" in kinds(dataset)) == ("[0, 1, 2]" in lines)


@pytest.mark.parametrize(("count", "flip_idx"), [(2, (0, 1)), (3, ())], ids=["a pen", "a card"])
def test_objects_that_lie_any_way_round_are_mirrored_unless_they_have_a_handedness(count, flip_idx):
    corners = [corners_of(np.array([100, 50, 50, 30, angle]))[:count] for angle in range(8)]
    rows = "".join(f"0 .5 .5 .3 .6 {fractions(own)}\n" for own in corners)
    data = yolo(rows, f"kpt_shape: [{count}, 2]\nflip_idx: {list(range(count))}")
    assert load_dataset(str(data), predict="keypoints").keypoints.flip_idx == flip_idx


MISWRITTEN = {
    "[width, height]": {"segmentation": compressed(ELL_PIXELS) | {"size": [WIDTH, HEIGHT]}},
    "along the rows": {"segmentation": {"size": [HEIGHT, WIDTH], "counts": run_lengths(ELL_PIXELS.ravel())}},
    "at 100x50": {"segmentation": compressed(ELL_PIXELS[::2, ::2])},
    "fractions": {"segmentation": [flat(np.divide(ELL, (WIDTH, HEIGHT)))]},
    "percent": {"segmentation": [flat(np.divide(ELL, (2, 1)))]},
    "y before x": {"segmentation": [flat(np.fliplr(ELL))]},
    "right, bottom]": {"segmentation": [flat(ELL)], "bbox": [20, 10, 100, 80]},
    "[cx, cy": {"segmentation": [flat(ELL)], "bbox": [60, 45, 80, 70]},
}


@pytest.mark.parametrize("cause", MISWRITTEN)
def test_a_mask_that_disagrees_with_its_box_is_read_so_that_it_fits(cause):
    labels, dataset = only_label(coco(MISWRITTEN[cause]), "masks")
    assert (pixels_of(labels) == ELL_PIXELS).all() and labels.boxes_xyxy.tolist() == [[20, 10, 100, 80]]
    assert [cause in problem.detail for problem in dataset.problems if problem.kind == "shape_mismatch"] == [True]


def test_a_mask_may_be_smaller_than_its_box_but_not_elsewhere():
    inside, elsewhere = ({"segmentation": [[x, 20, x + 9, 20, x, 29]]} for x in (30, 150))
    dataset = load_dataset(str(coco(inside, elsewhere)), predict="masks")
    assert dataset.records[0].labels.mask.astype(bool).tolist() == [True, False] and "shape_mismatch" in kinds(dataset)


def test_points_in_fractions_beside_a_box_in_pixels():
    labels, _ = only_label(coco({"keypoints": [0.2, 0.4, 2, 0, 0, 0]}), "keypoints")
    assert labels.keypoints.tolist() == [[[40, 40, 2], [0, 0, 0]]]


@pytest.mark.parametrize(
    ("make", "predict"),
    [
        (lambda: str(coco(MISWRITTEN["fractions"])), "masks"),
        (lambda: str(labelme(square("cat", 10, 50), square("__ignore__", 60, 90))), "boxes"),
        (lambda: posed("set", glasses=GLASSES, pen=PEN), "keypoints"),
    ],
)
def test_a_run_that_began_without_a_repair_resumes_without_it(make, predict, monkeypatch):
    data = make()
    with monkeypatch.context() as patch:
        patch.setattr(
            Builder, "__init__", lambda self, *given, start=Builder.__init__, **_: start(self, *given[:3], True)
        )
        began = load_dataset(data, predict=predict)
    resumed = load_dataset(data, predict=predict, resumed_digest=began.digest)
    assert (resumed.digest, resumed.names, resumed.keypoints) == (began.digest, began.names, began.keypoints)
    assert load_dataset(data, predict=predict).digest != began.digest


def square(name, low, high):
    return {"label": name, "points": [[low, low], [high, low], [high, high], [low, high]]}


@pytest.mark.parametrize("predict", ["boxes", "masks"])
def test_labelmes_reserved_names_are_no_classes(predict):
    shapes = square("cat", 10, 50), square("_background_", 20, 30), square("dog", 52, 58), square("__ignore__", 60, 90)
    dataset = load_dataset(str(labelme(*shapes)), predict=predict)
    labels = dataset.records[0].labels
    assert dataset.names == ("cat", "dog") and labels.classes[~labels.crowd].tolist() == [0, 1]
    assert (
        labels.classes[labels.crowd].tolist() == [0, 1] and (labels.boxes_xyxy[labels.crowd] == [60, 60, 90, 90]).all()
    )
    assert predict == "boxes" or pixels_of(labels).sum() == 40 * 40 - 10 * 10


@pytest.mark.parametrize("predict", ["boxes", "oriented"])
def test_a_turned_box_may_stick_far_out_if_its_centre_does_not(predict):
    corners = corners_of(np.array([60, 92, 90, 16, 0.87]))
    labels, _ = only_label(yolo(f"0 {fractions(corners)}"), predict)
    assert labels.boxes_xyxy[0, 3] == pytest.approx(corners[:, 1].max(), abs=1e-3) and "is_turned" not in labels
    with pytest.raises(InputError, match="lies far outside"):
        only_label(yolo(f"0 {fractions(corners + np.array([0, 50]))}"), predict)


def test_the_turned_box_around_a_mask_may_stick_far_out():
    data = coco({"segmentation": [[0, 0, 200, 100, 20, 100]], "bbox": [0, 0, 200, 100]})
    assert only_label(data, "oriented")[0].boxes_xyxy[0, 3] > 1.25 * HEIGHT


@pytest.mark.parametrize("skeleton", ['<skeleton frame="0" outside="0" points="20,20;80,70"/>', ""])
def test_a_skeletons_track_may_hold_a_track_for_each_point(skeleton):
    picture(Path("set/frame_000000.png"))
    tracks = "".join(
        f'<track label="{name}"><points frame="0" points="{x},{y}"/></track>' for name, (x, y) in PEN.items()
    )
    data = write(Path("set/a.xml"), f'<annotations><track label="pen">{skeleton}{tracks}</track></annotations>')
    assert points_by_name(load_dataset(str(data), predict="keypoints")) == [PEN]


@pytest.mark.parametrize(
    ("image", "label", "yaml"),
    [
        ("images/a.png", "labelTxt/a.txt", ""),
        ("images/train/a.png", "labels/train/a.txt", ""),
        ("images/train/a.png", "labels/train/a.txt", "train: images/train\nnames: [cat]"),
        ("images/train/a.png", "labelTxt/train/a.txt", "train: images/train"),
    ],
)
def test_dotas_rows_are_read_in_any_folder_and_not_called_yolos(image, label, yaml):
    picture(Path("set", image))
    write(Path("set", label), " ".join(f"{value:.2f}" for value in flat(TURNED)) + " cat 0\n")
    labels, dataset = only_label(write(Path("set/data.yaml"), yaml) if yaml else "set", "oriented")
    assert oriented_overlaps(labels.corners, TURNED[None])[0, 0] > 0.99 and not dataset.problems


def test_a_bbox_with_an_angle_gives_way_to_its_corners():
    bbox = {"bbox": [100, 50, 60, 20, 0.5236]}
    labels, _ = only_label(coco(bbox | {"segmentation": [flat(TURNED)]}), "oriented")
    assert oriented_overlaps(labels.corners, TURNED[None])[0, 0] > 0.99
    with pytest.raises(InputError, match=r"fifth value\. If it is an angle"):
        only_label(coco(bbox), "oriented")


def test_a_rectangle_that_was_drawn_upwards():
    data = label_studio({"value": {"x": 50, "y": 80, "width": -40, "height": -70, "rectanglelabels": ["cat"]}})
    assert only_label(data, "boxes")[0].boxes_xyxy.tolist() == [[20, 10, 100, 80]]


@pytest.mark.parametrize("form", ["yolo", "cvat", "label-studio"])
def test_a_copy_has_the_union_of_parts_that_overlap(form):
    parts = [[20, 20, 80, 20, 80, 80, 20, 80], [50, 30, 120, 30, 120, 70, 50, 70]]
    data = coco({"segmentation": parts, "bbox": [20, 20, 100, 60]})
    copy = check.run(data=data, convert=form, predict="masks", noplots=True)["converted"]
    assert pixels_of(only_label(copy, "masks")[0]).sum() == pytest.approx(5200, abs=2)


def test_every_row_of_a_copy_of_masks_is_a_polygon_inside_the_image():
    wedge = {"segmentation": [[-40, 10, 40, 90, 40, 10]], "bbox": [-40, 10, 80, 80]}
    cut, box = (row.reshape(-1, 2) * (WIDTH, HEIGHT) for row in copied_rows(coco(wedge, {}), "masks"))
    assert cut.min() == 0 and enclosed_area(cut) == pytest.approx(2400) and enclosed_area(box) == pytest.approx(5600)


@pytest.mark.parametrize("xywhr", [(180, 50, 100, 20, 0.52), (60, 92, 90, 16, 0.87), (100, 4, 90, 20, 0.05)])
def test_a_copy_of_a_turned_box_is_inside_the_image_and_keeps_its_angle(xywhr):
    corners = corners_of(np.array(xywhr))
    (row,) = copied_rows(yolo(f"0 {fractions(corners)}"), "oriented")
    copied = smallest_rectangle(row.reshape(4, 2) * (WIDTH, HEIGHT))
    shown = cut_to_window(corners, np.array([0.0, 0, WIDTH, HEIGHT]))
    assert row.min() >= 0 and row.max() <= 1 and oriented_overlaps(copied[None], shown[None])[0, 0] > 0.9


def test_a_copy_does_not_move_a_point_onto_the_border():
    (row,) = copied_rows(coco({"keypoints": [-20, 40, 1, 40, 40, 2]}), "keypoints")
    assert row[4:].tolist() == [0, 0, 0, 0.2, 0.4, 2]


@pytest.mark.parametrize("form", ["yolo", "coco", "voc"])
def test_partly_labelled_sets_get_a_copy_each(form):
    copy = check.run(data=[posed("one", cat=CAT), posed("two", pen=PEN)], convert=form, noplots=True)["converted"]
    assert [read_dataset(f"{copy}/set{number}").names for number in (1, 2)] == [("cat",), ("pen",)]
    records = load_dataset(copy).records
    assert [(record.labels.classes.tolist(), record.labelled_classes) for record in records] == [([0], {0}), ([1], {1})]


def test_a_crossing_is_found_among_20000_points():
    angles = np.linspace(0, 2 * np.pi, 20_000, endpoint=False)
    outline = 9000 * np.column_stack([np.cos(angles), np.sin(angles)])
    assert crossing_point(outline) is None
    outline[7000] = 0, -18_000
    assert np.hypot(*crossing_point(outline)) == pytest.approx(9000, abs=1)


def test_hundreds_of_specks_are_joined_with_nothing_between_them():
    specks = np.pad(np.ones((4, 4), bool), 2)
    outlines = traced(np.tile(specks, (15, 15)))
    assert len(outlines) == 225 and enclosed_area(joined(outlines)) == 225 * 16
