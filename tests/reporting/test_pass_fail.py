"""Whole images that are missed or flagged: in val, on the page and in predictions.csv."""

import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLE, picture, record, write
from moving import found

import detect
import val
from utils.datasets.shapes import write_shapes
from utils.metrics.evaluate import validation_result
from utils.metrics.pass_fail import pass_fail
from utils.reporting import pass_fail as for_page
from utils.storage.run_folders import DEMO_WEIGHTS

pytestmark = pytest.mark.usefixtures("blank_figures")

BOX, ELSEWHERE = [0, 0, 50, 50], [100, 100, 150, 150]
MODEL = {"weights": DEMO_WEIGHTS, "imgsz": 96, "device": "cpu"}


def shares_at(result, threshold):
    (row,) = [row for row in result["by_threshold"] if row["conf"] == threshold]
    return row["missed"], row["flagged"]


def rows_of(result):
    return list(csv.DictReader(Path(result["save_dir"], "predictions.csv").read_text().splitlines()))


@pytest.fixture
def worked_by_hand():
    images = [
        (record([BOX]), found([BOX], confidence=0.5)),
        (record([BOX]), found([ELSEWHERE, BOX], [1, 0], [0.805, 0.205])),  # flagged for the wrong reason
        (record([BOX], crowd=[True]), found([BOX], confidence=0.305)),
        (record([BOX]), found([])),
        (record([]), found([BOX], confidence=0.25)),
        (replace(record([]), labelled_classes=frozenset({0})), found([BOX], [1])),  # its set does not label that class
    ]
    return validation_result(["a", "b"], *zip(*images, strict=True))


def test_shares_worked_by_hand(worked_by_hand):
    result = pass_fail(worked_by_hand)
    assert (result["with_objects"], result["clean"], len(result["by_threshold"])) == (4, 2, 99)
    expected = {0.24: (0.25, 0.5), 0.25: (0.25, 0), 0.49: (0.5, 0), 0.5: (0.75, 0), 0.81: (1, 0)}
    assert {threshold: shares_at(result, threshold) for threshold in expected} == expected


def test_past_its_bound_the_page_gets_each_images_surest_class(worked_by_hand, monkeypatch):
    assert [1, 1, 80, 0, 20] in for_page.image_counts(worked_by_hand, np.arange(2))["with_objects"]
    monkeypatch.setattr(for_page, "MOST_PAIRS", 3)
    assert for_page.image_counts(worked_by_hand, np.arange(2)) == {
        "with_objects": [[1, 0, 49], [1, 1, 80], [1, 0, 30], [1]],
        "clean": [[1, 0, 24], [1]],
        "is_cut": True,
    }


def test_val_the_page_and_detect_agree(visit, tmp_path, capfd):
    data = write_shapes(tmp_path / "set", {"train": 2, "val": 12}, (128, 96))[-1]
    images, labels = tmp_path / "set/images/val", tmp_path / "set/labels/val"
    for file in sorted(labels.iterdir())[:3]:  # called clean, so their shapes are false alarms
        file.write_text("")
    picture(images / "plain.png")
    write(labels / "plain.txt", "")
    picture(images / "unseen.png", (100, 100))
    write(labels / "unseen.txt", "0 0.5 0.5 0.2 0.2")
    clean = {file.stem for file in labels.iterdir() if not file.read_text()}

    def in_detect(*thresholds):
        rows = rows_of(detect.run(**MODEL, source=images, conf_thres=thresholds, save_csv_all=True, nosave=True))
        passed = {Path(row["Image Name"]).stem for row in rows if not row["Prediction"]}
        assert len({row["Image Name"] for row in rows}) == 14
        return len(passed - clean), len(clean - passed)

    def on_page():
        return tuple(
            int(re.search(r"(\d+) of", page.inner_text(f"#images-{kind}"))[1]) for kind in ("missed", "flagged")
        )

    result = val.run(**MODEL, data=data)
    assert re.search(r"Missed, of 10 with objects .*%\nFlagged, of 4 clean .*%", capfd.readouterr().err)
    page, seen = visit(Path(result["save_dir"], "report.html")), set()
    for step in (25, 80, 99):
        missed, flagged = in_detect(step / 100)
        assert shares_at(result["pass_fail"], step / 100) == (missed / 10, flagged / 4)
        page.fill("#confidence", str(step))
        assert on_page() == (missed, flagged)
        seen.add((missed, flagged))
    assert len(seen) > 1 and not page.locator("#no-clean").count()

    name = next(iter(result["classes"]))
    page.get_by_label(f"Threshold for {name}", exact=True).fill("0.3")
    page.keyboard.press("Tab")
    assert on_page() == in_detect(0.99, f"{name}=0.3") != (missed, flagged)


def test_with_no_clean_image_both_say_so(shapes, visit, capfd):
    result = val.run(**MODEL, data=shapes)
    assert result["pass_fail"]["clean"] == 0 and shares_at(result["pass_fail"], 0.25)[1] is None
    assert "No scored image is clean" in capfd.readouterr().err
    page = visit(Path(result["save_dir"], "report.html"))
    assert page.is_visible("#no-clean") and page.is_visible("#images-missed") and not page.is_visible("#images-flagged")


@pytest.mark.parametrize("track", [False, True])
def test_only_save_csv_all_lists_an_image_with_no_boxes(track, tmp_path):
    picture(tmp_path / "frames" / "13.png", (640, 480))
    for number in range(1, 13):
        shutil.copy(SAMPLE, tmp_path / "frames" / f"{number:02}.jpg")
    flags = {**MODEL, "imgsz": 256, "source": "frames", "nosave": True, "track": track}
    boxes, (*rows, empty) = rows_of(detect.run(**flags, save_csv=True)), rows_of(detect.run(**flags, save_csv_all=True))
    assert rows == boxes != []
    assert None not in (*empty, *empty.values())  # it has as many cells as the header
    filled = ["Image Name", "Frame", "Seconds", "Source"] if track else ["Image Name", "Source"]
    assert [column for column, cell in empty.items() if cell] == filled
