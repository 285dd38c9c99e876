import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import command, picture, write
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detect
import train
import val
from utils.core.geometry.affine import hulls
from utils.core.geometry.boxes import xyxy_to_xywh, xyxy_to_yolo
from utils.datasets.load import load_dataset
from utils.datasets.shapes import NAMES, draw_scene
from utils.errors import InputError
from utils.storage.run_folders import DEMO_WEIGHTS


def scene(path, size=(640, 400)):
    image, outlines, classes = draw_scene(np.random.default_rng(11), size)
    boxes = np.array([hulls(outline) for outline in outlines])
    write(path, cv2.imencode(path.suffix, image)[1].tobytes())
    return xyxy_to_yolo(boxes, *size), classes


def test_data_may_be_a_dict(tiny, shapes):
    data = {"path": shapes.parent, "train": "images/train", "val": "images/val", "names": list(NAMES)}
    trained = train.run(**tiny | {"data": data, "epochs": 1})
    assert val.run(data, weights=trained.best, noplots=True)["images"] == 9


def test_detect_works_on_a_fresh_clone(tmp_path):
    done = command("detect", "--device", "cpu", "--json", cwd=tmp_path)
    assert "demo weights" in done.stderr
    assert json.loads(done.stdout)["boxes"] == 12
    assert len(list((tmp_path / "runs" / "detect" / "exp").glob("*.jpg"))) == 2
    assert DEMO_WEIGHTS.stat().st_size < 1_000_000


@pytest.mark.parametrize("size", [(640, 400), (151, 203)])
def test_label_files_hold_the_objects(tmp_path, size):
    boxes, classes = scene(tmp_path / "a [1].png", size)
    picture(tmp_path / "empty.png")
    detect.run(
        source=["a [1].png", "empty.png"],
        save_txt=True,
        save_conf=True,
        nosave=True,
        conf_thres=0.45,
        project="P",
        name="X",
    )
    assert [path.as_posix() for path in Path("P").rglob("*.*")] == ["P/X/labels/a [1].txt"]
    rows = np.loadtxt("P/X/labels/a [1].txt", ndmin=2)
    assert rows.shape == (len(boxes), 6)
    for box, class_id in zip(boxes, classes, strict=True):
        nearest = rows[np.abs(rows[:, 1:5] - box).sum(1).argmin()]
        assert nearest[:5] == pytest.approx([class_id, *box], abs=0.03)


def test_globs_same_names_and_one_bad_file(tmp_path):
    for name in ("x/a.jpg", "y/a.jpg", "y/a.png"):
        scene(tmp_path / "in" / name)
    write(tmp_path / "in" / "x" / "0.jpg", "not an image")
    with pytest.raises(InputError, match="1 of 4 images could not be read"):
        detect.run(source="in/**/*.*g", save_txt=True)
    written = sorted(path.name for path in Path("runs").rglob("*.*"))
    assert written == ["a.jpg", "a.txt", "a_2.jpg", "a_2.txt", "a_3.png", "a_3.txt"]


def test_classes_by_name_or_id(tmp_path):
    _, classes = scene(tmp_path / "a.png")
    for word in (classes[0], NAMES[classes[0]]):
        assert list(detect.run(source="a.png", classes=[word], nosave=True)["classes"]) == [NAMES[classes[0]]]
    with pytest.raises(InputError, match="Did you mean 'circle'"):
        detect.run(source="a.png", classes="circel")


def test_source_images_are_never_drawn_over(tmp_path):
    scene(tmp_path / "in" / "a.png")
    with pytest.raises(InputError, match="must not be overwritten"):
        detect.run(source="in", project=".", name="in", exist_ok=True)


def test_a_missing_pt_means_the_safetensors_beside_it(tmp_path):
    shutil.copy(DEMO_WEIGHTS, tmp_path / "best.safetensors")
    assert detect.run(weights="best.pt", nosave=True)["weights"] == "best.safetensors"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.safetensors", lambda: DEMO_WEIGHTS.read_bytes()[:-100], "is cut off, damaged or not a checkpoint"),
        ("empty.safetensors", lambda: b"", "is cut off"),
        ("other.safetensors", lambda: safetensors.torch.save({"a": torch.ones(1)}), "not a Lookonce checkpoint"),
        ("new.safetensors", lambda: safetensors.torch.save({}, {"lookonce": '{"format": 99}'}), "newer Lookonce"),
    ],
)
def test_bad_weights(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        detect.run(weights=write(tmp_path / name, content()))


def test_saved_json_scores_the_same_in_pycocotools(tmp_path, shapes):
    """As COCO data, with its own ids, another class order, a crowd and an image with no labels."""
    category_ids = [40, 7, 12, 3]
    images, annotations = [], []
    for index, record in enumerate(load_dataset(str(shapes)).splits["train"]):
        images.append({"id": 900 - index, "file_name": str(record.path), "width": 128, "height": 96})
        for class_id, box in zip(record.labels.classes, xyxy_to_xywh(record.labels.boxes_xyxy).tolist(), strict=True):
            label = {
                "category_id": category_ids[class_id],
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": int(index == 1),
            }
            annotations += [{"id": len(annotations) + 1, "image_id": 900 - index, **label}] if index != 2 else []
    categories = [{"id": number, "name": name} for number, name in zip(category_ids, NAMES, strict=True)]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    data = write(tmp_path / "val.json", json.dumps(document))

    ours = json.loads(command("val", "--data", data, "--save-json", "--json", "--device", "cpu", cwd=tmp_path).stdout)
    truth = COCO(data)
    evaluation = COCOeval(truth, truth.loadRes(ours["predictions"]), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert [ours["map50_95"], ours["map50"]] == pytest.approx(evaluation.stats[:2], abs=1e-6)
    assert ours["map50"] > 0.8
    assert (ours["images"], ours["boxes"]) == (24, sum(not annotation["iscrowd"] for annotation in annotations))
    assert ours["classes"]["star"]["map50_95"] == pytest.approx(evaluation.eval["precision"][:, :, 0, 0, 2].mean())


def test_the_batch_size_does_not_change_the_score(shapes):
    one, many = (val.run(data=shapes, batch_size=size, device="cpu")["map50_95"] for size in (1, 8))
    assert one == pytest.approx(many, abs=1e-5)


def test_val_refuses_what_it_cannot_score(tmp_path, shapes):
    with pytest.raises(InputError, match="has no 'test' split"):
        val.run(data=shapes, task="test")
    other = write(tmp_path / "data.yaml", f"val: {shapes.parent / 'images' / 'val'}\nnames: [a, b, c, d]")
    with pytest.raises(InputError, match="none of its classes"):
        val.run(data=other)
