"""The report of each task, from real runs and from cases worked by hand."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import record
from pages import Stage, cells_of, check_page, counts_on
from shape_samples import weights_for

import train
import val
from utils.core.geometry.keypoints import KeypointLayout
from utils.core.geometry.task_spec import TaskSpec
from utils.core.instances import Instances
from utils.datasets.edits.fixes_file import read_fixes
from utils.datasets.shapes import write_shapes
from utils.metrics.error_kinds import KINDS
from utils.metrics.evaluate import validation_result
from utils.metrics.point_errors import point_errors
from utils.metrics.suspects import LIKELY_SCORE
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.tasks.registry import task_for

pytestmark = pytest.mark.usefixtures("blank_figures")

OWN_WORDS = {
    "boxes": ("boxes are wrong", "Bad fit"),
    "masks": ("masks are wrong", "Bad outline"),
    "oriented": ("turned boxes are wrong", "Bad angle or fit"),
    "keypoints": ("detections are wrong", "Points off"),
}
LAYOUT = KeypointLayout((0.05, 0.05), names=("head", "tail"))
BOX, POINTS = (0, 0, 100, 100), [[10, 50, 2], [90, 50, 2]]


@pytest.fixture(scope="module", params=OWN_WORDS)
def run(request, tmp_path_factory):
    predict, folder = request.param, tmp_path_factory.mktemp("run")
    data = write_shapes(folder / "set", {"train": 8, "val": 20}, (128, 96), predict)[-1]
    start = DEMO_WEIGHTS if predict == "boxes" else weights_for(predict)
    flags = {"predict": predict, "imgsz": 128, "epochs": 1, "device": "cpu"}
    return predict, train.run(data=data, weights=start, project=folder, **flags)


@pytest.mark.parametrize("look", ["phone", "dark desktop"])
def test_each_task_has_its_own_words_and_shapes(run, visit, look):
    predict, result = run
    page = visit(Path(result.save_dir, "report.html"), look)
    text = page.inner_text("main")
    assert all(words in text for words in OWN_WORDS[predict]) and not re.search(r"undefined|NaN|null", text)
    others = [words[1] for task, words in OWN_WORDS.items() if task != predict]
    assert not any(words in text for words in others)
    assert page.inner_text("#map") == f"{result['map50_95']:.3f}"
    assert page.locator("#box-map").count() == (predict != "boxes")
    assert page.locator("#points").count() == (predict == "keypoints")

    page.click("button[data-kind=hit]")
    shape = page.locator(f"#images {'rect' if predict == 'boxes' else 'path'}[data-kind=hit]").first.bounding_box()
    assert min(shape["width"], shape["height"]) > 10
    check_page(page, look)


def test_good_boxes_with_bad_points_read_as_bad_points(visit):
    data = write_shapes(Path("set"), {"val": 20}, (128, 96), "keypoints")[-1]
    flags = {"weights": weights_for("keypoints"), "data": data, "device": "cpu"}
    page = visit(Path(val.run(**flags)["save_dir"], "report.html"), "desktop")
    page.fill("#confidence", "30")
    before, errors_before = counts_on(page), cells_of(page, "#points")
    for file in data.parent.glob("labels/val/*"):
        rows = np.loadtxt(file, ndmin=2)
        rows[:, 5:] = np.roll(rows[:, 5:], 3, axis=1)  # each point takes its neighbour's place
        np.savetxt(file, rows, "%g")

    page = visit(Path(val.run(**flags)["save_dir"], "report.html"), "desktop")
    page.fill("#confidence", "30")
    counts, text = counts_on(page), page.inner_text("main")
    assert counts["background"] == before["background"] and counts["location"] > 0.8 * before["hit"] > 10
    assert "Tighten" not in text and page.locator("#suspects figure").count() <= 2
    errors = cells_of(page, "#points")
    assert all(float(now[1]) > 3 * float(then[1]) for now, then in zip(errors, errors_before, strict=True))
    assert errors[1][5].startswith(errors[2][0])

    page.locator("#images button").first.click()
    assert page.locator("#viewer .point line").count() >= len(errors)
    assert errors[0][0] in page.locator("#viewer text").all_text_contents()
    assert re.search(rf"Points off: .* Off by: {errors[0][0]} \d+ px", page.inner_text("#viewer"))


def test_the_dialog_changes_a_shapes_class_but_does_not_move_it(visit):
    data = write_shapes(Path("set"), {"val": 4}, (128, 96), "masks")[-1]
    file = Path("set/labels/val/val0.txt")
    file.write_text(f"{(int(file.read_text()[0]) + 1) % 4}{file.read_text()[1:]}")
    result = val.run(weights=weights_for("masks"), data=data, device="cpu")
    page = visit(Path(result["save_dir"], "report.html"), "desktop")
    page.locator("#suspects figure", has_text="Wrong class?").first.locator("button").click()
    stage = Stage(page)
    box = stage.selected()
    stage.drag(box[2:], box[2:] + 9)
    for key in ("Shift+ArrowRight", "n", "a"):
        page.keyboard.press(key)
    with page.expect_download() as download:
        page.keyboard.press("s")
    (fix,) = read_fixes(Path(download.value.path()))
    assert (fix.action, fix.new_box) == ("change", None) and fix.new_class not in ("", fix.old_class)


def posed(points_by_image):
    """One object an image, whose box is found exactly, with these points."""
    truth = record([BOX])
    truth = replace(truth, labels=truth.labels.with_columns(keypoints=np.array([POINTS], float)))
    box = Instances(np.array([BOX], float), np.zeros(1, int), confidence=np.array([0.95]))
    found = [box.with_columns(keypoints=np.array([points], float)) for points in points_by_image]
    return validation_result(["tube"], [truth] * len(found), found, task=task_for(TaskSpec("keypoints", LAYOUT)))


def test_each_points_error():
    validation = posed([[[13, 54, 1], [10, 50, 1]]] * 3)
    head, tail = point_errors(validation.image_errors, LAYOUT)
    assert (head["name"], head["count"], head["pixels"], head["of_size"], head["close"]) == ("head", 3, 5, 0.05, 1)
    assert (tail["pixels"], tail["close"], tail["taken_for"], tail["swaps"], head["swaps"]) == (80, 0, 0, 3, 0)


@pytest.mark.parametrize(("swapped", "suspects"), [(1, 1), (20, 0)])
def test_points_are_suspect_only_for_a_model_that_places_the_rest(swapped, suspects):
    validation = posed([POINTS[::-1]] * swapped + [POINTS] * (50 - swapped))
    assert KINDS[validation.image_errors[0].kind[0]] == "location" and validation.error_costs["missed"] == 0
    assert [one.fault for one in validation.suspects if one.score >= LIKELY_SCORE] == ["loose"] * suspects
