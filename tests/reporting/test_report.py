"""report.html in a real browser, and what else a run leaves for people and their tools."""

import csv
import json
import re
import shlex
import shutil
from collections import Counter
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from helpers import PRETRAINED, SAMPLE, SHARED, last_tensors, needs_pretrained, record, results, same_tensors, write
from pages import LOOKS, check_agreement, check_page, counts_on
from streams import write_video
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import check
import detect
import export
import lookonce
import train
import val
from utils.compat.flags import yolov5_flags
from utils.core.images import write_image
from utils.core.instances import Instances
from utils.core.tiling import Framing
from utils.datasets.shapes import write_shapes
from utils.errors import InputError
from utils.inference.model_finder import ModelFinder
from utils.metrics.evaluate import validation_result
from utils.reporting.advice import RunFacts
from utils.reporting.commands import Commands
from utils.reporting.report import write_findings, write_report
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.training import report_writer
from utils.training import validation as training_validation

ODD_NAMES = ["</script><script>window.ran=1</script>", "=1+1", "../x", "$a_$ 猫"]
FIGURES = ["confusion_matrix.png", "PR_curve.png", "P_curve.png", "R_curve.png", "F1_curve.png", "val_batch0_pred.jpg"]


@pytest.fixture(scope="module")
def odd_run(tmp_path_factory):
    """Its val labels have faults, so it makes errors, and its classes' names are markup, formulas and paths."""
    folder = tmp_path_factory.mktemp("odd")
    write_shapes(folder / "set", {"train": 24, "val": 20}, (128, 96))
    for number, file in enumerate(sorted(folder.glob("set/labels/val/*"))):
        _, second, *rest = file.read_text().splitlines()
        wrong, absent = f"{(int(second[0]) + 1) % 4}{second[1:]}", f"{number % 4} 0.05 0.05 0.1 0.1"
        file.write_text("\n".join([wrong, absent, *rest]))
    data = write(folder / "set" / "data.yaml", f"train: images/train\nval: images/val\nnames: {json.dumps(ODD_NAMES)}")
    flags = {
        "weights": DEMO_WEIGHTS,
        "imgsz": 128,
        "epochs": 14,
        "device": "cpu",
        "tensorboard": True,
        "save_period": 10,
    }
    return train.run(data=data, project=folder, **flags)


def drawn_on(page):
    if page.locator("#more").is_visible():
        page.click("#more")
    kinds = page.eval_on_selector_all("#images rect", "all => all.map(rect => rect.dataset.kind)")
    return Counter(kind for kind in kinds if kind not in ("label", "hit"))


def errors_in(folder):
    return list(csv.DictReader(Path(folder, "errors.csv").read_text("utf-8").splitlines()))


def test_a_run_leaves_yolov5s_files(odd_run):
    files = {path.relative_to(odd_run.save_dir).as_posix() for path in Path(odd_run.save_dir).rglob("*")}
    assert files > {
        "request.yaml",
        "opt.yaml",
        "hyp.yaml",
        "results.png",
        "labels.jpg",
        "labels_correlogram.jpg",
        "train_batch2.jpg",
        *FIGURES,
    }
    assert {file for file in files if "epoch" in file} == {"weights/epoch0.safetensors", "weights/epoch10.safetensors"}


@pytest.mark.parametrize("look", LOOKS)
def test_every_figure_agrees_with_every_other(odd_run, visit, look):
    page = visit(Path(odd_run.save_dir, "report.html"), look)
    assert f"{odd_run['map50_95']:.3f}" == page.inner_text("#map")
    counts, listed = counts_on(page), Counter(row["kind"] for row in errors_in(odd_run.save_dir))
    assert counts.pop("hit") and listed["class"] and listed["missed"]
    assert +Counter(counts) == drawn_on(page) == listed + Counter(confused=counts["confused"])
    check_page(page, look)


def test_the_slider_and_the_filters(odd_run, visit):
    page = visit(Path(odd_run.save_dir, "report.html"))
    rows, first = errors_in(odd_run.save_dir), counts_on(page)
    page.select_option("#class", label="../x")
    expected = Counter(row["kind"] for row in rows if (row["predicted"] or row["labelled"]) == "../x")
    assert drawn_on(page) == expected + Counter(confused=counts_on(page)["confused"]) != Counter()
    page.select_option("#class", label="all")
    page.locator("#images figure").last.scroll_into_view_if_needed()
    page.click("button[data-kind=class]")
    assert page.locator("#images figure").first.bounding_box()["y"] > 0  # the gallery has not scrolled away
    assert drawn_on(page) == {"class": first["class"]}
    page.locator("#images button").first.press("Enter")
    assert re.search(r"Wrong class: .+ 0\.\d\d, is .+", page.inner_text("#viewer"))
    page.keyboard.press("Escape")
    page.click("button[data-kind=class]")

    page.fill("#confidence", "99")
    assert page.inner_text("#gallery-confidence-value") == "0.99"
    objects = val.run(weights=odd_run["weights"], noplots=True)["boxes"]
    assert +Counter(counts_on(page)) == drawn_on(page) == {"missed": objects}
    page.fill("#gallery-confidence", "3")
    low = counts_on(page)
    assert low["missed"] < first["missed"] and low["class"] > first["class"] and drawn_on(page)["class"] == low["class"]


def test_the_flag_for_each_classs_goal_is_one_that_detect_takes(odd_run, visit):
    page = visit(Path(odd_run.save_dir, "report.html"), "desktop")
    page.select_option("#goal", "recall=80")
    page.get_by_label("Goal for =1+1").select_option("precision=90")
    page.get_by_label("Threshold for ../x").fill("0.77")
    page.keyboard.press("Tab")
    thresholds = [float(field.input_value()) for field in page.locator("#classes input").all()]
    assert thresholds[2] == 0.77
    flags = Parser(DetectSettings, "", yolov5_flags("detect")).parse_flags(shlex.split(page.inner_text("#flag"))[2:])
    assert ModelFinder.load(resolve_settings(DetectSettings, flags)).thresholds.tolist() == thresholds
    check_agreement(page)


def test_the_threshold_controls_agree_with_the_counts_in_any_order(odd_run, visit):
    page = visit(Path(odd_run.save_dir, "report.html"), "desktop")
    page.fill("#confidence", "20")
    at_20 = counts_on(page)
    actions = {
        "slider": lambda: page.fill("#confidence", "20"),
        "gallery": lambda: page.fill("#gallery-confidence", "20"),
        "all": lambda: page.select_option("#goal", "precision=99"),
        "row": lambda: page.get_by_label("Goal for =1+1").select_option("recall=95"),
        "typed": lambda: [page.get_by_label("Threshold for ../x").fill("0.77"), page.keyboard.press("Tab")],
    }
    for pair in permutations(actions, 2):
        for name in pair:
            actions[name]()
        typed = sorted(page.eval_on_selector_all("#classes input", "all => all.map(one => one.value)"))
        goals = set(page.eval_on_selector_all("#classes select:enabled", "all => all.map(one => one.value)"))
        shown = typed[0] if typed[0] == typed[-1] else f"{typed[0]} to {typed[-1]}, by class"
        assert page.inner_text("#confidence-value") == page.inner_text("#gallery-confidence-value") == shown, pair
        is_mixed = len(goals) > 1 or page.get_by_label("Goal for ../x").input_value() == "own"
        assert page.input_value("#goal") == ("mixed" if is_mixed else goals.pop()), pair
        if name in ("slider", "gallery"):
            assert shown == "0.20" and counts_on(page) == at_20, pair
    check_agreement(page)


@pytest.mark.parametrize("look", ["phone", "desktop"])
def test_the_gallery_stays_in_view_and_opens_large(odd_run, visit, look):
    page = visit(Path(odd_run.save_dir, "report.html"), look)
    page.fill("#confidence", "1")
    page.click("#more")
    page.locator("#images figure").last.scroll_into_view_if_needed()
    page.fill("#gallery-confidence", "60")
    controls, first = page.locator("#controls").bounding_box(), page.locator("#images figure").first.bounding_box()
    assert 0 <= controls["y"] < controls["y"] + controls["height"] <= first["y"] < 400

    page.locator("#images button").first.click()
    title, width = page.inner_text("#viewer h3"), page.locator("#viewer svg").bounding_box()["width"]
    page.keyboard.press("+")
    page.click("#viewer .frame")
    assert page.locator("#viewer svg").bounding_box()["width"] == pytest.approx(4 * width, rel=0.05)
    assert page.eval_on_selector("#viewer .frame", "frame => frame.scrollLeft") == pytest.approx(1.5 * width, rel=0.1)
    page.keyboard.press("ArrowRight")
    assert (
        page.inner_text("#viewer h3").startswith("2 of")
        and page.locator("#viewer svg").bounding_box()["width"] == width
    )
    page.get_by_role("button", name="Previous").click()
    assert page.inner_text("#viewer h3") == title


def test_a_leak_that_the_log_names_is_on_the_page(shapes, tiny, visit, capsys):
    folder = shutil.copytree(shapes.parent, Path("set"))
    for kind in ("images", "labels"):
        file = min(folder.glob(f"{kind}/val/*"))
        shutil.copy(file, folder / kind / "train" / f"copy{file.suffix}")
    result = train.run(**tiny | {"data": folder / "data.yaml", "epochs": 1, "noplots": False})
    notes = visit(Path(result.save_dir, "report.html")).locator("#notes li").all_inner_texts()
    (leak,) = [note for note in notes if "copy" in note or "copies" in note]
    assert leak in capsys.readouterr().err


def test_two_images_give_no_grade_interval_or_threshold(visit):
    data = write_shapes(Path("set"), {"val": 2})[-1]
    page = visit(Path(val.run(weights=DEMO_WEIGHTS, data=data)["save_dir"], "report.html"))
    text = page.inner_text("main")
    assert "Too few images to tell" in text and page.is_disabled("#goal")
    assert not any(claim in text for claim in ("This model is", "95 times", "--conf", "either way"))


def test_a_short_run_has_an_accuracy_curve(tiny, visit, monkeypatch):
    monkeypatch.setattr(training_validation, "CURVE_SHARE", 1)
    result = train.run(**tiny | {"noplots": False, "epochs": 6})
    page = visit(Path(result.save_dir, "report.html"))
    assert len([row for row in results(result.save_dir) if row["metrics/mAP_0.5"]]) == 1
    assert page.locator("#accuracy circle").count() >= 2 * 5
    assert same_tensors(last_tensors(result.save_dir), last_tensors(train.run(**tiny | {"epochs": 6}).save_dir))


@needs_pretrained
@pytest.mark.parametrize("look", LOOKS)
def test_a_report_of_80_classes(coco_report, visit, look):
    page = visit(coco_report, look)
    assert page.locator("#classes tbody tr").count() > 50 and "(others)" in page.inner_text("#matrix")
    check_page(page, look)


@pytest.fixture(scope="module")
def coco_report(tmp_path_factory):
    flags = {"weights": PRETRAINED / "yolox_nano.pth", "data": SHARED / "coco80", "imgsz": 256}
    return Path(val.run(**flags, project=tmp_path_factory.mktemp("coco"))["save_dir"], "report.html")


def test_odd_class_names_stay_text(odd_run, visit, tmp_path):
    page = visit(Path(odd_run.save_dir, "report.html"))
    assert page.evaluate("window.ran") is None
    assert page.locator("#classes td:first-child").all_text_contents() == ["All", *ODD_NAMES]
    folder = Path(
        detect.run(
            weights=odd_run["weights"],
            source=Path(odd_run.data[0]).parent / "images" / "val",
            save_crop=True,
            save_csv=True,
        )["save_dir"]
    )
    for file in (
        Path(odd_run.save_dir, "errors.csv"),
        Path(odd_run.save_dir, "suspects.csv"),
        folder / "predictions.csv",
    ):
        cells = {cell for row in csv.reader(file.read_text("utf-8").splitlines()) for cell in row}
        assert "'=1+1" in cells and "=1+1" not in cells
    assert len(list(folder.glob("crops/*"))) == 4
    assert {path.name for path in folder.iterdir() if path.is_dir()} == {"crops"}


def test_the_report_is_current_during_a_run_and_whole_after_a_resume(tiny, interrupt, visit, monkeypatch):
    monkeypatch.setattr(report_writer, "FIRST_SECONDS", 0)
    interrupt(lambda state: state.step == 0, **tiny | {"noplots": False})
    assert "0% done" in visit("runs/train/exp/report.html").inner_text("#status")
    interrupt(lambda state: state.step == 10, **tiny | {"noplots": False, "val_period": 1})
    page = visit("runs/train/exp2/report.html")
    assert "83% done" in page.inner_text("#status") and page.locator("#summary").is_visible()
    for look in LOOKS:
        check_page(visit("runs/train/exp2/report.html", look), look)
    train.run(resume=True)
    assert "The best weights" in visit("runs/train/exp2/report.html").inner_text("#status")


def test_a_comparison_says_which_is_better_and_where(shapes, tiny, visit, capsys):
    weak = train.run(**tiny | {"epochs": 1})["weights"]
    result = val.run(weights=[weak, DEMO_WEIGHTS], data=shapes, compare=True)
    assert result["comparison"]["verdict"] == "better" and "B makes fewer errors on 9 images" in capsys.readouterr().err
    assert "B is better than A" in visit(Path(result["save_dir"], "report.html")).inner_text("#comparison")
    for look in LOOKS:
        check_page(visit(Path(result["save_dir"], "report.html"), look), look)
    assert {*FIGURES, "compare.csv"} < {path.name for path in Path(result["save_dir"]).iterdir()}
    with pytest.raises(InputError, match="needs two weights"):
        val.run(weights=weak, compare=True)


def test_the_page_stays_under_10_mb(tmp_path, visit):
    rng = np.random.default_rng(0)
    write_image(tmp_path / "noise.jpg", rng.integers(256, size=(900, 900, 3), dtype=np.uint8))
    names = [f"{number}{'<' * 500}" for number in range(1200)]

    def boxes(count):
        corners = rng.uniform(0, 800, (count, 2))
        return np.hstack([corners, corners + 100]), rng.integers(len(names), size=count)

    records = [record(*boxes(600), size=(900, 900), path=tmp_path / "noise.jpg") for _ in range(50)]
    found = [Instances(xyxy, cls, confidence=rng.random(len(cls))) for xyxy, cls in map(boxes, [600] * 50)]
    validation = validation_result(names, records, found)
    # Scoring 1,200 classes is slow, so these two are filled in.
    vars(validation)["metrics"] = validation_result(names, records[:1], found[:1]).metrics
    vars(validation)["interval"] = 0.0, 0.0
    rows = [
        {"epoch": epoch, "time": epoch, "train/box_loss": 1 / 3, "metrics/mAP_0.5": 1 / 3} for epoch in range(30_000)
    ]
    facts = {"title": "a", "times": {}, "settings": {}}
    file = write_report(
        tmp_path,
        write_findings(tmp_path, validation, RunFacts(Framing(640), Commands(DEMO_WEIGHTS, {}))),
        rows,
        **facts,
    )
    assert 4e6 < file.stat().st_size < 1e7
    assert visit(file).locator("#images figure").count() == 9


def test_a_browser_plays_detects_video(demo_onnx, browser, tmp_path):
    detect.run(weights=demo_onnx, source=write_video(tmp_path / "a.avi", codec="mpeg4"))
    page = browser.new_page()
    page.goto(write(tmp_path / "a.html", '<video muted autoplay src="runs/detect/exp/a.mp4">').as_uri())
    page.wait_for_function("document.querySelector('video').ended", timeout=20_000)
    assert page.eval_on_selector("video", "video => [video.videoWidth, video.duration]") == [
        320,
        pytest.approx(0.48, abs=0.05),
    ]


def test_tensorboard_has_each_epoch(odd_run):
    events = EventAccumulator(odd_run.save_dir).Reload()
    assert [event.step for event in events.Scalars("train/box_loss")] == list(range(14))
    assert max(event.value for event in events.Scalars("metrics/mAP_0.5_0.95")) == pytest.approx(odd_run["map50_95"])


def test_a_loggers_failure_stops_no_run(tiny, monkeypatch, capsys):
    monkeypatch.setattr("torch.utils.tensorboard.SummaryWriter.add_scalar", lambda *_: 1 / 0)
    assert train.run(**tiny, tensorboard=True)["epochs"] == 4
    assert capsys.readouterr().err.count("goes on without TensorBoard") == 1


def test_thresholds_are_stored_exported_and_used(odd_run, shapes):
    weights, stored = odd_run["weights"], load_checkpoint(Path(odd_run["weights"])).thresholds
    assert stored == pytest.approx(val.run(weights=weights, noplots=True)["thresholds"])
    everything = lookonce.load(weights, conf_thres=0.001, square=True)(SAMPLE)

    def kept(limits):
        return sorted(conf for conf, cls in zip(everything.conf, everything.cls, strict=True) if conf > limits[cls])

    detector = lookonce.load(export.run(weights=weights, out=".")[0], conf_thres="auto")
    assert sorted(detector(SAMPLE).conf) == pytest.approx(kept(list(stored.values())), abs=1e-4)
    assert len(detector(SAMPLE, conf_thres={"=1+1": 0.02})) == len(kept([0.25, 0.02, 0.25, 0.25]))
    flags = ["--weights", weights, "--source", str(SAMPLE), "--square", "--save-txt", "--conf", "1", "=1+1=0.02"]
    assert detect.main(flags) == 0
    assert np.loadtxt("runs/detect/exp/labels/shapes1.txt", ndmin=2)[:, 0].tolist() == [1] * len(kept([1, 0.02, 1, 1]))


def test_a_goal_is_stored_in_a_copy(shapes):
    with pytest.raises(InputError, match="Did you mean 'circle'"):
        detect.run(conf_thres="circel=0.3")
    result = val.run(data=shapes, thresholds="recall=0.5", noplots=True)
    copy = Path(result["save_dir"], "demo_thresholds.safetensors")
    assert load_checkpoint(copy).thresholds == result["thresholds"]
    assert 0 < detect.run(weights=copy, conf_thres="auto", nosave=True)["boxes"] < 12


@pytest.mark.parametrize("form", ["yolo", "coco"])
def test_detections_become_a_model_labelled_data_set(demo_onnx, tmp_path, form):
    write_image(tmp_path / "in" / "a.png", np.zeros((50, 50, 3), np.uint8))
    shutil.copy(SAMPLE, tmp_path / "in" / "b.jpg")
    write_video(tmp_path / "in" / "c.mp4", frames=2)
    result = detect.run(weights=demo_onnx, source="in", save_dataset=form, nosave=True)
    assert result["boxes"] == detect.run(weights=demo_onnx, source="in", nosave=True)["boxes"]
    folder = Path(result["save_dir"], "dataset")
    checked = check.run(data=folder, noplots=True)
    assert (checked["format"], checked["splits"]["train"]["boxes"]) == (form, result["boxes"])
    assert sorted(path.name[:2] for path in folder.glob("images/train/*")) == ["1_", "2_", "3_", "4_"]
    doubts = [float(row["doubt"]) for row in csv.DictReader((folder / "order.csv").read_text().splitlines())]
    assert doubts == sorted(doubts, reverse=True) and doubts[0] > 0
    marked = folder / ("data.yaml" if form == "yolo" else "annotations/instances_train.json")
    assert "Model-labelled" in marked.read_text()
