"""Masks, oriented boxes and keypoints through every command. The trained models are those stored in format 6."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path
from random import Random

import cv2
import numpy as np
import pytest
import torch
from dino_samples import dino_model
from helpers import ROOT, last_tensors, relative_error, results, same_tensors, write
from one_step import step_here, step_on_ranks
from shape_samples import STORED, TASKS, shapes_for, weights_for
from streams import write_video

import detect
import export
import lookonce
import train
import val
from benchmarks.scoring import coco_stats
from models.definition import read_definition
from models.detector import DetectionModel
from utils.core.geometry.affine import IDENTITY
from utils.core.geometry.masks import Polygons, mask_column
from utils.core.geometry.oriented import corners_of
from utils.core.geometry.task_spec import TaskSpec
from utils.core.images import read_image, write_image
from utils.core.instances import Instances
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.load import load_dataset
from utils.errors import InputError
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.tasks.masks import MOST_LEARNT
from utils.tasks.registry import task_for
from utils.training.bench import fixed_plan
from utils.training.loader.augment import Augmenter

FOLDER = Path("runs", "train", "exp")
QUICK = {"device": "cpu", "noplots": True}
each_task = pytest.mark.parametrize("predict", TASKS)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return {predict: shapes_for(predict, tmp_path_factory.mktemp(predict)) for predict in TASKS}


def first_image(data_yaml):
    return data_yaml.parent / "images" / "val" / "val0.jpg"


def score(weights, data_yaml, **flags):
    return val.run(weights=weights, data=data_yaml, **QUICK, **flags)["map50_95"]


@each_task
def test_a_stored_model_scores_as_the_referee_scores_its_results(predict, data):
    result = val.run(weights=weights_for(predict), data=data[predict], **QUICK, save_json=True)
    assert result["map50"] > 0.5 and result["box_map50_95"] != result["map50_95"]

    dataset = load_dataset(str(data[predict]), predict=predict)
    numbers = {record.image_id: number for number, record in enumerate(dataset.splits["val"], 1)}
    rows = json.loads(Path(result["predictions"]).read_text())
    rows = [row | {"image_id": numbers[row["image_id"]], "category_id": row["category_id"] + 1} for row in rows]
    for task, key in ((TaskSpec(predict, dataset.keypoints), "map50_95"), (TaskSpec(), "box_map50_95")):
        assert coco_stats(dataset.splits["val"], len(dataset.names), rows, task)[0] == pytest.approx(
            result[key], abs=1e-6
        )


def test_a_run_stored_in_format_6_resumes_and_its_export_opens():
    shapes_for("masks", Path("shapes"))
    with zipfile.ZipFile(STORED / "run.zip") as archive:
        archive.extractall(FOLDER)
    assert train.run(resume=FOLDER)["epochs"] == 4
    assert "train/mask_loss" in results(FOLDER)[-1]
    assert lookonce.load(FOLDER / "weights" / "best.onnx")(first_image(Path("shapes/data.yaml"))).masks is not None


@each_task
def test_a_box_model_learns_each_shape(predict, data):
    """A few steps already bring the shape's loss down."""
    flags = {"data": data[predict], "weights": DEMO_WEIGHTS, "imgsz": 96, "epochs": 10, "device": "cpu"}
    train.run(**flags, predict=predict, mosaic=0)
    rows, loss = results(FOLDER), {"masks": "mask", "oriented": "angle", "keypoints": "point"}[predict]
    assert float(rows[-1][f"train/{loss}_loss"]) < 0.9 * float(rows[0][f"train/{loss}_loss"])
    assert (FOLDER / "train_batch0.jpg").exists() and (FOLDER / "report.html").exists()
    further = train.run(**flags | {"weights": FOLDER, "epochs": 1, "noplots": True})
    assert load_checkpoint(Path(further["weights"])).task.name == predict


@each_task
@pytest.mark.parametrize("cfg", ["yolox_nano", "yolov5n", "resnet18", "dino"])
def test_every_family_gives_each_cell_its_shape(predict, cfg, tmp_path):
    definition = read_definition(str(dino_model(tmp_path)) if cfg == "dino" else cfg)
    model = DetectionModel(definition, ["a"], load_checkpoint(weights_for(predict)).task).eval()
    with torch.no_grad():
        geometry = model.geometry(model.cells(torch.rand(1, 3, 64, 96)))
    assert geometry["fields"].shape == (*geometry["boxes_xyxy"].shape[:2], {"masks": 16, "oriented": 1}.get(predict, 9))
    assert all(values.isfinite().all() for values in geometry.values())
    if predict == "masks":
        assert geometry["prototypes"].shape == (1, 16, 16, 24)


@each_task
def test_a_resumed_run_ends_with_the_same_weights(predict, data, tiny, interrupt):
    flags = tiny | {"data": data[predict], "predict": predict, "epochs": 3, "degrees": 30}
    whole = train.run(**flags, name="whole")
    interrupt(lambda state: state.step == 4, **flags)
    assert same_tensors(last_tensors(train.run(resume=FOLDER)["save_dir"]), last_tensors(whole["save_dir"]))


def test_two_ranks_give_the_masks_gradient_of_one_process(data, tiny):
    flags = tiny | {
        "data": data["masks"],
        "weights": weights_for("masks"),
        "fix_statistics": False,
        "precision": "fp32",
    }
    del flags["cfg"]
    one, two = step_here("frozen", flags), step_on_ranks("frozen", flags)
    assert relative_error(two["gradient"], one["gradient"]) < 1e-4
    assert two["map"]["map50_95"] == pytest.approx(one["map"]["map50_95"], abs=1e-6)


def test_augmentation_moves_each_point_with_its_pixels_and_mirrors_swap_the_sides(data):
    dataset = load_dataset(str(data["keypoints"]), predict="keypoints")
    record, task = dataset.records[0], task_for(TaskSpec("keypoints", dataset.keypoints))
    recipe = {"degrees": 180, "shear": 10, "flipud": 0.5, "mosaic": 1, "scale": 0.3}
    settings = fixed_plan(**recipe)
    augmenter = Augmenter(settings, [record], ImageCache(Framing(128), 10**7), dataset.names, task)
    samples = [augmenter.draw(Random(seed), record, (160, 128), 1, mixing=True) for seed in range(20)]
    labels = augmenter.labels(samples)

    tip, left, right = labels.keypoints[..., :2].transpose(1, 0, 2)
    ahead, to_right = tip - (left + right) / 2, right - left
    assert (ahead[:, 0] * to_right[:, 1] - ahead[:, 1] * to_right[:, 0] > 0).all()
    is_whole = (labels.keypoints[..., 2] > 0).all(axis=1)
    assert 0 < is_whole.sum() < len(labels)

    canvases = np.empty((len(samples), 128, 160, 3), np.uint8)
    for sample, canvas in zip(samples, canvases, strict=True):
        augmenter.render(type(sample)(sample.layers, np.eye(3)), canvas)
    x, y = record.labels.keypoints[..., :2].mean(axis=1).astype(int).T
    object_colors = read_image(record.path)[y, x].astype(int)
    x, y = labels.keypoints[is_whole, :, :2].mean(axis=1).astype(int).T
    gaps = np.abs(canvases[labels.image[is_whole], y, x][:, None] - object_colors).max(axis=2).min(axis=1)
    assert np.quantile(gaps, 0.9) < 30


def test_points_with_no_known_sides_are_not_mirrored(data, tiny, capsys):
    lines = [line for line in data["keypoints"].read_text().splitlines() if line.startswith(("train", "val", "names"))]
    yaml = write(Path("data.yaml"), "\n".join([f"path: {data['keypoints'].parent}", *lines, "kpt_shape: [3, 3]"]))
    weights = train.run(**tiny | {"data": yaml, "epochs": 1}, predict="keypoints")["weights"]
    assert "Add flip_idx" in capsys.readouterr().err
    assert len(lookonce.load(weights, augment=True, conf_thres=0)(first_image(data["keypoints"])).keypoints)


def test_the_masks_of_a_step_are_bounded_with_a_thousand_objects():
    corners = np.random.default_rng(0).uniform(0, 600, (1000, 2))
    masks = mask_column([Polygons((np.add(corner, [(0, 0), (30, 0), (0, 30)]),)) for corner in corners])
    labels = Instances(
        np.hstack([corners, corners + 30]),
        np.zeros(1000, np.int64),
        crowd=np.zeros(1000, bool),
        image=np.zeros(1000, np.int64),
        mask=masks,
        mask_matrix=np.tile(IDENTITY, (1000, 1, 1)),
    )
    targets = task_for(TaskSpec("masks")).targets(labels, 1)
    assert ((targets["classes"] >= 0).sum(), targets["masks"].shape) == (1000, (1, MOST_LEARNT, 14, 14))
    assert targets["masks"].mean() == pytest.approx(0.5, abs=0.04)


@each_task
def test_augmented_views_tiles_and_ensembles_keep_the_shapes_in_place(predict, data):
    weights = weights_for(predict)
    plain = score(weights, data[predict])
    assert score(weights, data[predict], augment=True) > 0.75 * plain
    assert score(weights, data[predict], imgsz=64, tile=64, tile_overlap=0.4) > 0.6 * plain
    assert score([weights, weights], data[predict]) == pytest.approx(plain, abs=0.01)


@each_task
def test_exports_score_as_torch_does_and_run_without_it(predict, data, tmp_path):
    flags = {"weights": weights_for(predict), "data": data[predict], "out": tmp_path}
    onnx_file, *others = export.run(**flags, include=["onnx", "openvino", "torchscript"])
    expected = score(weights_for(predict), data[predict], square=True)
    for path in (onnx_file, *others):
        assert score(path, data[predict]) == pytest.approx(expected, abs=0.005)
    assert score(onnx_file, data[predict], dnn=True) == pytest.approx(expected, abs=0.005)
    (dynamic,) = export.run(**flags | {"out": tmp_path / "dynamic"}, dynamic=True, layout="yolov8")
    assert score(dynamic, data[predict]) == pytest.approx(score(weights_for(predict), data[predict]), abs=0.005)
    assert score(export.run(**flags, int8=True)[0], data[predict]) == pytest.approx(expected, abs=0.06)

    script = (
        "import sys; sys.modules.update(torch=None, pycocotools=None); import detect; "
        f"detect.run(weights={onnx_file!r}, source={str(first_image(data[predict]))!r}, project={str(tmp_path)!r}, "
        "save_txt=True, save_jsonl=True)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
    with pytest.raises(InputError, match="only for upright boxes"):
        export.run(**flags, nms=True)


@each_task
def test_detect_writes_the_shapes_that_python_gives(predict, data):
    file = first_image(data[predict])
    image, detector = read_image(file), lookonce.load(weights_for(predict), device="cpu")
    result = detector(file)
    attributes = {"masks": result.masks, "oriented": result.obb, "keypoints": result.keypoints}
    assert [name for name, value in attributes.items() if value is not None] == [predict] == [detector.task]
    assert len(attributes[predict]) == len(result) > 0
    assert result == detector(image) != result[1:] and (result.plot() != image).any()
    assert detector(np.zeros_like(image), conf_thres=0.99).to_json() == "[]"

    sources = [file, write_video(Path("clip.mp4"), frames=2, image=image)]
    folder = Path(detect.run(weights=weights_for(predict), source=sources, save_txt=True, save_jsonl=True)["save_dir"])
    assert (folder / "clip.mp4").exists()
    row = np.array((folder / "labels" / "val0.txt").read_text().splitlines()[0].split()[1:], float)
    line = json.loads((folder / "predictions.jsonl").read_text().splitlines()[0])["boxes"][0]
    size = image.shape[1], image.shape[0]
    if predict == "masks":
        np.testing.assert_allclose(row.reshape(-1, 2) * size, result.polygons[0], atol=0.01)
        assert line["polygon"] == result.polygons[0].tolist() and result.masks.shape[1:] == image.shape[:2]
        assert cv2.contourArea(np.float32(line["polygon"])) == pytest.approx(result.masks[0].sum(), rel=0.15)
    elif predict == "oriented":
        gaps = np.linalg.norm(row.reshape(4, 1, 2) * size - corners_of(result.obb[0]), axis=2)
        assert gaps.min(axis=1).max() < 0.01 and line["obb"] == pytest.approx(result.obb[0], abs=1e-3)
    else:
        np.testing.assert_allclose(row[4:].reshape(3, 3)[:, :2] * size, result.keypoints[0, :, :2], atol=0.01)
        np.testing.assert_allclose(line["keypoints"], result.keypoints[0], atol=1e-3)


@each_task
@pytest.mark.parametrize("form", ["yolo", "coco"])
def test_a_saved_data_set_holds_the_shapes(predict, form, data):
    for path in first_image(data[predict]).parent.iterdir():  # as new files, since labelled ones are left out
        write_image(Path("new", f"{path.stem}.bmp"), read_image(path))
    flags = {"weights": weights_for(predict), "source": "new", "nosave": True}
    saved = Path(detect.run(**flags, save_dataset=form)["save_dir"], "dataset")
    assert score(weights_for(predict), saved, task="train", iou_thres=0.45) > 0.8


def test_models_and_data_of_other_tasks_are_refused(data, shapes, tiny):
    with pytest.raises(InputError, match="has no masks"):
        score(weights_for("masks"), shapes)
    masks_only_in_train = f"train: {data['masks'].parent}/images/train\nval: {shapes.parent}/images/val\n"
    mixed = write(Path("mixed.yaml"), masks_only_in_train + "names: [circle, square, triangle, star]")
    with pytest.raises(InputError, match="have boxes, but no masks"):
        score(weights_for("masks"), mixed)
    with pytest.raises(InputError, match="have boxes, but no masks"):
        train.run(**tiny | {"data": mixed}, predict="masks")
    with pytest.raises(InputError, match="predict different shapes"):
        score([weights_for("masks"), DEMO_WEIGHTS], data["masks"], compare=True)
    with pytest.raises(InputError, match="cannot be an ensemble"):
        score([weights_for("oriented"), weights_for("keypoints")], data["oriented"])
    with pytest.raises(InputError, match="teaches only upright boxes"):
        train.run(**tiny, predict="masks", teacher=DEMO_WEIGHTS, unlabelled="more")
    renamed = f"path: {data['keypoints'].parent}\n" + data["keypoints"].read_text().replace("[tip,", "[nose,")
    with pytest.raises(InputError, match=r"has 3 points \(nose, left, right\), but"):
        score(weights_for("keypoints"), write(Path("data.yaml"), renamed))
