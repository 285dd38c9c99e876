"""--teacher and --unlabelled. The demo weights know the generated shapes, so they are the teacher."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import clean, last_tensors, picture, record, same_tensors, write
from streams import write_video

import train
from models.heads import Grid
from utils.datasets.load import load_dataset
from utils.datasets.shapes import draw_scene
from utils.errors import InputError
from utils.storage.run_folders import DEMO_WEIGHTS, TEACHER_LABELS
from utils.tasks.box_loss import BoxCriterion
from utils.tasks.task import BOXES
from utils.training.teacher import labelling, teaching
from utils.training.teacher.stored_labels import JOURNAL
from utils.training.teacher.teaching import mixed
from utils.training.teacher.unlabelled import find_unlabelled

FOLDER = Path("runs", "train", "exp")


def scene(seed):
    return draw_scene(np.random.default_rng([7, seed]), (128, 96))[0]


@pytest.fixture
def taught(tiny, tmp_path):
    for seed in range(6):
        write(tmp_path / "more" / "sub" / f"{seed}.png", cv2.imencode(".png", scene(seed)[..., ::-1])[1].tobytes())
    return tiny | {"teacher": DEMO_WEIGHTS, "unlabelled": tmp_path / "more", "epochs": 2}


def taught_names(folder=FOLDER):
    return sorted(Path(image["path"]).name for image in json.loads((folder / TEACHER_LABELS).read_text())["images"])


def test_images_and_video_are_taught_but_nothing_like_a_val_image(taught, shapes, tmp_path, capsys):
    splits, more = load_dataset(str(shapes)).splits, tmp_path / "more"
    shutil.copy(splits["train"][0].path, more / "labelled.jpg")
    shutil.copy(splits["val"][0].path, more / "copy.jpg")
    cv2.imwrite(str(more / "larger.jpg"), cv2.resize(cv2.imread(str(splits["val"][1].path)), (200, 150)))
    write_video(more / "of_val.mp4", frames=3, image=cv2.imread(str(splits["val"][2].path))[..., ::-1].copy())
    write_video(more / "clip.mp4", frames=12, rate=10, image=scene(9))
    write(more / "broken.jpg", "no image")

    train.run(**taught)
    names = taught_names()
    assert names[:7] == [*(f"{seed}.png" for seed in range(6)), "clip_1.jpg"]
    assert names[7:] in ([], ["clip_11.jpg"])  # a second frame of the same bytes counts once
    messages = capsys.readouterr().err
    assert "leaving out 3 images that are val or test images, or look like one" in messages
    assert "1 images are training images" in messages and "broken.jpg" in messages


def test_a_student_learns_more_than_from_its_few_labels(tiny, tmp_path, shapes):
    few = tmp_path / "few"
    shutil.copytree(shapes.parent, few)
    for path in sorted((few / "images" / "train").iterdir())[2:]:
        path.unlink()
        (few / "labels" / "train" / f"{path.stem}.txt").unlink()
    settings = tiny | {"data": few / shapes.name, "start_size": 1, "patience": 0}
    alone = train.run(**settings | {"epochs": 100})  # as many steps
    student = train.run(
        **settings | {"epochs": 20}, teacher=DEMO_WEIGHTS, unlabelled=shapes.parent / "images" / "train"
    )
    assert student["map50"] > alone["map50"] + 0.05


def test_a_taught_run_resumes_exactly_without_its_teacher_and_after_a_move(taught, interrupt, tmp_path):
    whole = train.run(**taught, name="whole")
    teacher = Path(shutil.copy(DEMO_WEIGHTS, "teacher.safetensors"))
    interrupt(lambda state: state.step == 3, **taught | {"teacher": teacher})
    teacher.unlink()
    (tmp_path / "more").rename("moved")
    with pytest.raises(InputError, match=r"--unlabelled .*more: no such file"):
        train.run(resume=FOLDER)
    with pytest.raises(InputError, match="--unlabelled: no longer holds"):
        train.run(resume=FOLDER, unlabelled="moved/sub/0.png")
    train.run(resume=FOLDER, unlabelled="moved")
    assert same_tensors(last_tensors(FOLDER), last_tensors(whole["save_dir"]))


def test_ranks_take_the_launchers_labels(taught, capfd):
    train.run(**taught | {"device": "cpu,cpu", "epochs": 1})
    assert clean(capfd.readouterr().err).count("The teacher has model-labelled 6 images") == 1


def test_a_teacher_that_is_out_of_time_says_what_it_left(taught, shapes, tmp_path, monkeypatch, capsys):
    for seed in range(10, 16):
        cv2.imwrite(str(tmp_path / "more" / f"{seed}.png"), scene(seed))
    monkeypatch.setattr(teaching, "TIME_SHARE", 0)
    train.run(**taught | {"epochs": 1}, time="1h")
    assert "had time for 8 of 12 images" in capsys.readouterr().err


def test_an_uncertain_box_is_neither_an_object_nor_background():
    labels = record([[0, 0, 16, 16], [32, 0, 64, 16]], crowd=[False, True]).labels.with_columns(image=np.zeros(2, int))
    targets = {name: torch.from_numpy(array) for name, array in BOXES.targets(labels, 1).items()}
    assert (targets["classes"] >= 0).sum() == 1

    grid = Grid(rows=4, columns=8, stride=8)
    centers = grid.centers_xy(torch.device("cpu"))
    logits = torch.zeros(1, 32, 1, requires_grad=True)
    outputs = {"boxes_xyxy": torch.cat([centers - 8, centers + 8], 1)[None], "logits": logits}
    BoxCriterion()(outputs, targets, [grid])["cls"].backward()
    expected = torch.zeros(4, 8, dtype=torch.bool)
    expected[:2, 4:] = True
    assert torch.equal(logits.grad.view(4, 8) == 0, expected)


def test_labelled_images_are_a_third_of_an_epoch_at_the_least():
    assert mixed(["a"] * 10, ["b"] * 200).count("a") == 100
    assert mixed(["a"] * 10, ["b"]).count("a") == 10


def test_mistakes_are_explained(taught, shapes, tmp_path):
    picture(tmp_path / "blank" / "a.png")
    write(tmp_path / "texts" / "a.txt", "")
    renamed = tmp_path / "renamed"
    shutil.copytree(shapes.parent, renamed)
    first = load_dataset(str(shapes)).names[0]
    write(renamed / shapes.name, shapes.read_text().replace(first, "unicorn"))
    cases = {
        "--teacher needs images": {"unlabelled": None},
        "--unlabelled needs a model": {"teacher": None},
        "--teacher nowhere: no such file": {"teacher": "nowhere"},
        "texts: holds no image or video": {"unlabelled": tmp_path / "texts"},
        "has no image that is new": {"unlabelled": shapes.parent / "images"},
        "is sure of no object": {"unlabelled": tmp_path / "blank"},
        "would teach as background: unicorn": {"data": renamed / shapes.name},
    }
    for message, change in cases.items():
        with pytest.raises(InputError, match=message):
            train.run(**taught | change)
    assert not FOLDER.exists()


def test_images_whose_files_differ_only_in_the_middle_are_all_kept(tmp_path):
    for name, shade in {"a": 0, "b": 1, "copy of b": 1, "c": 2}.items():
        image = np.zeros((600, 600, 3), np.uint8)
        image[300] = shade
        write(tmp_path / "more" / f"{name}.bmp", cv2.imencode(".bmp", image)[1].tobytes())
    assert [found.path.stem for found in find_unlabelled(["more"], [])] == ["a", "b", "c"]

    (labelled,) = find_unlabelled(["more/c.bmp"], [])
    assert [found.content == labelled.content for found in find_unlabelled(["more"], [labelled])] == [
        False,
        False,
        True,
    ]


def test_a_run_that_is_killed_while_the_teacher_labels_goes_on_from_there(taught, monkeypatch):
    monkeypatch.setattr(labelling, "CHUNK", 2)
    taught |= {"imgsz": "auto", "batch_size": None, "epochs": 1}  # choices that wait for the labels
    whole = train.run(**taught, name="whole")
    predict, chunks = labelling.predict_each, []

    def dying(predictor, chunk, *others):
        chunks.append(chunk)
        if len(chunks) == 3:
            raise SystemExit
        return predict(predictor, chunk, *others)

    monkeypatch.setattr(labelling, "predict_each", dying)
    with pytest.raises(SystemExit):
        train.run(**taught)
    with open(FOLDER / JOURNAL, "a") as file:
        file.write('\n{"path": "cut o')
    train.run(**taught, resume=True)
    assert len(chunks) == 4
    assert same_tensors(last_tensors(FOLDER), last_tensors(whole["save_dir"]))
    assert (FOLDER / "opt.yaml").read_text() == Path(whole["save_dir"], "opt.yaml").read_text().replace("whole", "exp")
    assert not (FOLDER / JOURNAL).exists()


def test_a_launcher_opens_its_teacher_only_on_the_cpu_and_labels_in_a_child(taught, monkeypatch):
    def launch(*_):
        raise SystemExit

    monkeypatch.setattr(train, "launch_ranks", launch)
    monkeypatch.setattr(labelling, "predict_each", None)  # only another process can label
    with pytest.raises(SystemExit):
        train.run(**taught | {"device": "cpu,cpu"})
    assert len(taught_names()) == 6
