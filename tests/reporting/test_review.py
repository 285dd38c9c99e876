"""Judging suspects in the report's page, and training on what it downloads."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import write
from pages import LOOKS, Stage

import train
import val
from utils.core.geometry.boxes import overlaps
from utils.datasets.load import Edits, load_dataset
from utils.datasets.shapes import write_shapes
from utils.storage.run_folders import DEMO_WEIGHTS

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """The clean set, a copy in which three training labels are wrong, and a run on that copy."""
    folder = tmp_path_factory.mktemp("review")
    clean = write_shapes(folder / "clean", {"train": 12, "val": 4})[-1]
    shutil.copytree(clean.parent, folder / "faulty")
    first, second, third = sorted(folder.glob("faulty/labels/train/*.txt"))[:3]
    rows = second.read_text().splitlines()
    first.write_text(first.read_text().partition("\n")[2])
    second.write_text("\n".join([*rows[:-1], f"{(int(rows[-1][0]) + 1) % 4}{rows[-1][1:]}"]))
    third.write_text(third.read_text() + "0 0.03 0.96 0.04 0.05\n")
    data = folder / "faulty" / "data.yaml"
    still = {"muon_lr": 0, "adam_lr": 0, "filter_decay": 0, "epochs": 1, "device": "cpu", "imgsz": 256}
    return clean, data, train.run(data=data, weights=DEMO_WEIGHTS, project=folder, **still)


def downloaded(page, file):
    with page.expect_download() as download:
        page.keyboard.press("s")
    assert download.value.suggested_filename == "fixes.csv"
    download.value.save_as(file)
    return list(csv.DictReader(Path(file).read_text("utf-8-sig").splitlines()))


def begin(page):
    page.locator("#start").press("Enter")
    return int(page.inner_text("#review h3").split()[2].rstrip("."))


@pytest.mark.parametrize("look", LOOKS)
def test_a_review_by_keyboard_alone_mends_the_training_labels(faulty, visit, look):
    clean, data, run = faulty
    page = visit(Path(run.save_dir, "report.html"), look)
    assert "and all 12 training images" in page.inner_text("#check")
    count, places = begin(page), []
    assert page.locator("#review svg").bounding_box()["width"] > 0.8 * LOOKS[look][0]
    for _ in range(count):
        title = page.inner_text("#review h3")
        places.append(page.inner_text("#place"))
        page.keyboard.press("d" if "on nothing" in title else "a")
    assert "All are judged" in page.inner_text("#review")
    assert any(f"{sorted(data.parent.glob('labels/train/*'))[1]}:" in place for place in places)

    page.reload()
    begin(page)
    assert sorted(row["action"] for row in downloaded(page, "fixes.csv")) == ["add", "change", "delete"]
    fixed = load_dataset(str(data), strict=True, edits=Edits(fixes=["fixes.csv"]))
    for record, true in zip(fixed.records, load_dataset(str(clean)).records, strict=True):
        iou = overlaps(true.labels.boxes_xyxy, record.labels.boxes_xyxy)
        assert len(record.labels) == len(true.labels) and iou.max(1, initial=1).min() > 0.7
        assert record.labels.classes[iou.argmax(1)].tolist() == true.labels.classes.tolist()


def test_the_pages_command_trains_on_the_download_and_judged_suspects_do_not_return(faulty, visit, capsys):
    _, _, run = faulty
    page = visit(Path(run.save_dir, "report.html"), "desktop")
    count = begin(page)
    for key in ("a", "u", *"k" * count):
        page.keyboard.press(key)
    assert [row["action"] for row in downloaded(page, Path(run.save_dir, "fixes.csv"))] == ["keep"] * count
    assert train.main([*shlex.split(page.locator("#apply code").text_content())[2:], "--json"]) == 0
    printed = capsys.readouterr()
    assert f"{count} of its {count} fixes" in printed.err
    again = visit(Path(json.loads(printed.out)["save_dir"], "report.html"))
    assert "disagrees with no label" in again.inner_text("#check")
    assert again.locator("#suspects figure").count() == 0


def test_a_box_is_dragged_to_fit(report, visit):
    page = visit(report, "desktop")
    begin(page)

    box = Stage(page).selected
    before, handle = box(), page.locator("#review circle").nth(2).bounding_box()
    x, y = handle["x"] + handle["width"] / 2, handle["y"] + handle["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 30, y - 20, steps=3)
    page.mouse.up()
    dragged = box()
    assert (dragged[:2] == before[:2]).all()
    assert (before - dragged)[2] == pytest.approx(1.5 * (before - dragged)[3], abs=0.03)
    assert dragged[2] < before[2]
    page.keyboard.press("Shift+ArrowDown")
    assert box()[1] > before[1]
    (row,) = downloaded(page, "fixes.csv")
    np.testing.assert_allclose([float(row[f"new_{key}"]) for key in ("x1", "y1", "x2", "y2")], box(), atol=0.01)


def test_names_that_a_spreadsheet_would_change_come_back(faulty, visit):
    _, data, _ = faulty
    names = load_dataset(str(data)).names
    rename = [f"{old}={new}" for old, new in zip(names, ["007", "=1+1", 'a, "b"', "TRUE"], strict=True)]
    page = visit(Path(val.run(data, weights=DEMO_WEIGHTS, task="train", rename=rename)["save_dir"], "report.html"))
    for _ in range(begin(page)):
        page.keyboard.press("d" if "on nothing" in page.inner_text("#review h3") else "a")
    cells = {row[key] for row in downloaded(page, "fixes.csv") for key in ("class", "new_class")}
    assert cells <= {"", "'007", "'=1+1", 'a, "b"', "'TRUE"} and len(cells) > 2
    write(Path("plain.csv"), Path("fixes.csv").read_text("utf-8").replace("'", ""))
    digests = {
        load_dataset(str(data), strict=True, edits=Edits(rename, [file])).digest for file in ("fixes.csv", "plain.csv")
    }
    assert len(digests) == 1


@pytest.fixture(scope="module")
def report(faulty, tmp_path_factory):
    """Of the three faults."""
    result = val.run(faulty[1], weights=DEMO_WEIGHTS, task="train", project=tmp_path_factory.mktemp("val"))
    return Path(result["save_dir"], "report.html")


def judge(page, title):
    """Open the suspect of this kind."""
    page.locator("#suspects figure", has_text=title).locator("button").click()
    return Stage(page)


def heading(page):
    return page.inner_text("#review h3")


def middle(box):
    return (box[:2] + box[2:]) / 2


def new_box(row):
    return [float(row[f"new_{key}"]) for key in ("x1", "y1", "x2", "y2")]


def test_the_keys_do_what_the_buttons_say_after_a_class_is_picked(faulty, report, visit):
    page = visit(report, "desktop")
    begin(page)
    classes = page.locator("#review select")
    classes.focus()
    picked = "circle" if classes.input_value() != "0" else "triangle"
    classes.select_option(label=picked)
    page.keyboard.press("ArrowRight")
    assert heading(page).startswith("2 of")
    (row,) = downloaded(page, "fixes.csv")
    assert row["new_class"] == picked and "square" in load_dataset(str(faulty[1])).names  # which S would have picked


def test_undo_takes_back_the_last_decision_and_no_other(report, visit):
    page = visit(report, "desktop")
    begin(page)
    for key in ("ArrowRight", "k", "ArrowLeft", "ArrowLeft", "k"):  # the second is decided, then the first
        page.keyboard.press(key)
    second, first = downloaded(page, "fixes.csv")
    page.reload()
    begin(page)
    page.keyboard.press("u")
    assert heading(page).startswith("1 of") and downloaded(page, "fixes.csv") == [second]
    page.keyboard.press("r")
    assert downloaded(page, "fixes.csv") == [second, first]


def test_only_what_was_edited_is_saved(report, browser):
    with browser.new_context(viewport={"width": 390, "height": 560}, has_touch=True) as context:
        page = context.new_page()
        page.goto(report.as_uri())
        stage = judge(page, "Wrong class?")
        label = stage.selected()
        x, y = stage.on_screen(middle(label))
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 1, y)
        page.mouse.up()
        stage.swipe([middle(label), middle(label) - (0, 40)])
        assert page.eval_on_selector("#review", "dialog => dialog.scrollTop") > 0
        assert downloaded(page, "fixes.csv") == []

        page.keyboard.press("Shift+ArrowRight")
        (row,) = downloaded(page, "fixes.csv")
        assert (row["action"], row["new_class"]) == ("change", "") and new_box(row)[0] > label[0]
        page.keyboard.press("a")
        (accepted,) = downloaded(page, "fixes.csv")
        assert new_box(accepted) == new_box(row) and accepted["new_class"] not in ("", row["class"])


def test_a_box_that_meets_the_edge_keeps_its_size(report, visit):
    page = visit(report, "desktop")
    stage = judge(page, "No label?")
    before = stage.selected()
    start = middle(before)
    stage.drag(start, (-20, -20))
    np.testing.assert_allclose(stage.selected(), before - before[[0, 1, 0, 1]], atol=0.02)
    for key in ("Shift+ArrowLeft", "Shift+ArrowUp", "Shift+ArrowDown"):
        page.keyboard.press(key)
    moved = stage.selected()
    np.testing.assert_allclose(moved[2:] - moved[:2], before[2:] - before[:2], atol=0.02)


def test_the_older_tab_downloads_the_decisions_of_both(report, browser):
    with browser.new_context() as context:
        older, newer = context.new_page(), context.new_page()
        for page, title in ((older, "No label?"), (newer, "Wrong class?")):
            page.goto(report.as_uri())
            judge(page, title)
            page.keyboard.press("a")
        older.wait_for_selector("#download:has-text('(2)')")
        assert [row["action"] for row in downloaded(older, "fixes.csv")] == ["add", "change"]
        older.keyboard.press("u")
        assert [row["action"] for row in downloaded(older, "fixes.csv")] == ["change"]


def test_every_label_and_decision_is_drawn_and_any_object_can_be_boxed(faulty, report, visit):
    data, page = str(faulty[1]), visit(report, "desktop")
    stage = judge(page, "No label?")
    record = next(one for one in load_dataset(data).records if str(one.path) in page.inner_text("#place"))
    neighbour, class_id = record.labels.boxes_xyxy[0], record.labels.classes[0]
    page.keyboard.press("z")
    assert page.locator("#review .around").count() == len(record.labels)
    stage.click(middle(neighbour))
    page.keyboard.press("d")
    page.keyboard.press(str(class_id + 1))
    stage.drag(neighbour[:2] + 1, neighbour[2:])  # drawn again
    page.reload()
    judge(page, "No label?")
    page.keyboard.press("z")
    assert (page.locator("#review .around").count(), page.locator("#review .gone").count()) == (len(record.labels), 1)

    assert [row["action"] for row in downloaded(page, "fixes.csv")] == ["delete", "add"]
    fixed = load_dataset(data, strict=True, edits=Edits(fixes=["fixes.csv"]))
    (labels,) = [one.labels for one in fixed.records if one.path == record.path]
    np.testing.assert_allclose(labels.boxes_xyxy[-1], neighbour + np.array([1, 1, 0, 0]), atol=0.4)
    assert len(labels) == len(record.labels) and labels.classes[-1] == class_id


def test_a_suspect_that_is_dragged_and_then_kept_is_not_asked_again(faulty, report, visit):
    page = visit(report, "desktop")
    stage = judge(page, "No label?")
    box = stage.selected()
    stage.drag(middle(box), box[2:] if box[0] < 100 else box[:2])
    assert overlaps(box[None], stage.selected()[None]) < 0.5
    page.keyboard.press("k")
    downloaded(page, "fixes.csv")
    again = visit(
        Path(val.run(faulty[1], weights=DEMO_WEIGHTS, task="train", fixes="fixes.csv")["save_dir"], "report.html")
    )
    assert "Wrong class?" in again.inner_text("#suspects") and "No label?" not in again.inner_text("#suspects")
