"""Judging suspects in the report's page, and training on what it downloads."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import write
from pages import LOOKS

import train
import val
from utils.core.geometry.boxes import overlaps
from utils.datasets.load import Edits, load_dataset
from utils.datasets.shapes import write_shapes
from utils.storage.run_folders import DEMO_WEIGHTS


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
    for key in ("a", "ArrowLeft", "u", *"k" * count):
        page.keyboard.press(key)
    assert [row["action"] for row in downloaded(page, Path(run.save_dir, "fixes.csv"))] == ["keep"] * count
    assert train.main([*shlex.split(page.locator("#apply code").text_content())[2:], "--json"]) == 0
    printed = capsys.readouterr()
    assert f"{count} of its {count} fixes" in printed.err
    again = visit(Path(json.loads(printed.out)["save_dir"], "report.html"))
    assert "disagrees with no label" in again.inner_text("#check")
    assert again.locator("#suspects figure").count() == 0


def test_a_box_is_dragged_to_fit(faulty, visit):
    _, data, _ = faulty
    page = visit(Path(val.run(data, weights=DEMO_WEIGHTS, task="train")["save_dir"], "report.html"), "desktop")
    begin(page)

    def box():
        left, top, width, height = (
            float(page.get_attribute(".editable", key)) for key in ("x", "y", "width", "height")
        )
        return np.array([left, top, left + width, top + height])

    before, handle = box(), page.locator("#review circle").nth(2).bounding_box()
    x, y = handle["x"] + handle["width"] / 2, handle["y"] + handle["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 30, y - 20, steps=3)
    page.mouse.up()
    dragged = box()
    assert (dragged[:2] == before[:2]).all() and (before - dragged)[2] == pytest.approx(1.5 * (before - dragged)[3])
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
