"""What label.py opens and what it saves, through the server's routes."""

import io
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from helpers import ROOT, picture, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sittings import box, sitting

import label
from utils.core.images import read_image, read_samples
from utils.datasets.formats.convert import convert
from utils.datasets.load import load_dataset, read_dataset
from utils.datasets.shapes import write_shapes
from utils.errors import InputError, LookonceError
from utils.labelling.boxes import Box, merged
from utils.labelling.progress import Score, advice, curve

CAT, DOG = box(10, 10, 50.5, 60), box(100, 20, 150, 90.25, 1)
NAMES = ["cat", "dog"]


@pytest.fixture
def photos():
    for index in range(4):
        picture(Path(f"photos/{index}.jpg"), (200 + index, 100))
    return "photos"


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def labels_in(folder="out"):
    """By the file's name, rows of x1, y1, x2, y2 and the class's name."""
    dataset = load_dataset(str(folder), strict=True)
    return {
        record.path.name: sorted(
            [*xyxy, dataset.names[class_id]]
            for xyxy, class_id in zip(record.labels.boxes_xyxy.round(1).tolist(), record.labels.classes, strict=True)
        )
        for record in dataset.records
    }


def test_only_finished_pictures_are_in_the_set_and_the_rest_is_kept_for_the_next_sitting(photos):
    before = contents(photos)
    with sitting(photos, names=NAMES) as client:
        client.save(client.next(), [CAT], "finished")
        client.save(client.next(), [], "finished")
        client.assistant.offered = [[5, 5, 30, 30, 1]]
        client.save(client.next(), [DOG], "skipped")
        last = client.next()
        draft = client.save(last, [*last["boxes"], CAT])
        assert labels_in() == {"0.jpg": [[10, 10, 50.5, 60, "cat"]], "1.jpg": []}
        assert sorted(os.listdir("out/images/train")) == ["0.jpg", "1.jpg"]
    with sitting(photos) as client:
        assert client.next() == draft and draft["offer"] == [box(5, 5, 30, 30, 1)]
        assert [len(labels) for labels in client.assistant.learnt.values()] == [1, 0]
        client.save(draft, draft["boxes"], "finished")
        state = client.ask("GET", "/state")
        assert state["counts"] == {"open": 0, "finished": 3, "skipped": 1, "unreadable": 0} and client.next() is None
        assert [(score["objects"], score["edits"]) for score in state["scores"]] == [(1, 1), (0, 0), (2, 1)]
        client.save(client.open(draft), [CAT], "skipped")
        assert list(labels_in()) == ["0.jpg", "1.jpg"] == sorted(os.listdir("out/images/train"))
        assert draft["id"] not in client.assistant.learnt
    assert contents(photos) == before


def test_photos_are_known_again_after_a_move_and_others_of_the_same_name_are_not(photos):
    with sitting(photos, names=NAMES) as client:
        client.save(client.next(), [CAT], "finished")
        client.save(client.next(), [DOG])
    shutil.copytree(photos, "moved", copy_function=shutil.copy)
    Path("moved/0.jpg").rename("moved/renamed.jpg")
    picture(Path("moved/0.jpg"), (300, 100))
    with sitting("moved", out="out") as client:
        assert client.ask("GET", "/state")["counts"]["open"] == 4
        client.save(draft := client.next(), draft["boxes"], "finished")
        client.save(client.next(), [], "finished")
    assert {name: len(rows) for name, rows in labels_in().items()} == {"0.jpg": 1, "1.jpg": 1, "0_2.jpg": 0}


@pytest.mark.parametrize("writes", range(4))
def test_a_failure_at_any_write_leaves_a_whole_set_and_the_edit_can_be_sent_again(photos, monkeypatch, writes):
    with sitting(photos, names=NAMES) as client:
        client.save(client.next(), [CAT], "finished")
        second, left, replace = client.next(), iter(range(writes)), Path.replace

        def failing(path, target):
            if next(left, None) is None:
                raise OSError(28, "No space left on device")
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing)
            body = {"base": [], "boxes": [DOG], "state": "finished"}
            status, answer = client.send("PUT", f"/pictures/{second['id']}", body)
        assert status == 200 if writes == 3 else status == 507 and "No space left" in answer["detail"]
        assert len(labels_in()) == client.ask("GET", "/state")["counts"]["finished"] == 1 + (status == 200)
        shutil.copytree("out", "killed")
        client.save(second, [DOG], "finished")
        assert [len(rows) for rows in labels_in().values()] == [1, 1]
    with sitting(photos, out="killed") as client:
        assert client.open(second)["boxes"] == ([DOG] if writes else [])


def test_two_tabs_lose_nothing_and_boxes_that_nobody_saw_are_not_accepted(photos):
    with sitting(photos, names=NAMES) as client:
        older = client.next()
        client.assistant.offered = [[60, 60, 90, 90, 0]]
        newer = client.next()
        client.save(newer, [*newer["boxes"], CAT])
        both = client.save(older, [DOG], "finished")
        assert (both["state"], both["boxes"]) == ("open", [box(60, 60, 90, 90), CAT, DOG])
        assert client.save(both, [CAT, DOG], "finished")["state"] == "finished"
        # A stale tab that still shows the model's box does not bring it back.
        assert client.save(newer, [*newer["boxes"], box(0, 70, 20, 90)])["boxes"] == [CAT, DOG, box(0, 70, 20, 90)]
        with pytest.raises(InputError, match="another label command has it open"):
            label.run(data=photos, out="out", port=0)
        assert len(labels_in()["0.jpg"]) == 3


APART = st.sets(st.integers(0, 7)).map(lambda places: tuple(Box((10 * x, 0, 10 * x + 5, 5), 0) for x in places))


@given(APART, APART, APART)
def test_a_merge_keeps_both_edits_and_may_be_repeated(before, after, stored):
    result = merged(before, after, stored)
    added, deleted = set(after) - set(before), set(before) - set(after)
    assert Counter(result) == Counter((set(stored) - deleted) | added) == Counter(merged(before, after, result))


@pytest.mark.parametrize("predict", ["masks", "oriented", "keypoints"])
def test_the_other_shapes_of_a_set_stay_as_they_are(predict):
    data = write_shapes(Path("set"), {"train": 3, "val": 2}, predict=predict)[-1]
    before, original = contents("set"), load_dataset(str(data), predict=predict)
    with sitting("set") as client:
        assert client.next() is None and len(client.assistant.learnt) == 5
        first = client.open({"id": client.ask("GET", "/pictures")["first"]})
        emptied = client.save(first, [])
        client.ask("PUT", "/classes/0", {"name": "renamed"})
    with sitting("set") as client:  # the deletion is undone after a restart
        client.save(emptied, first["boxes"])
        assert client.ask("GET", "/state")["scores"] == []
    copy = load_dataset("out", predict=predict)
    assert copy.names == ("renamed", *original.names[1:]) and contents("set") == before
    assert {split: len(records) for split, records in copy.splits.items()} == {"train": 3, "val": 2}
    assert copy.keypoints == original.keypoints
    for record, true in zip(copy.records, original.records, strict=True):
        assert record.labels.classes.tolist() == true.labels.classes.tolist()
        np.testing.assert_allclose(record.labels.boxes_xyxy, true.labels.boxes_xyxy, atol=0.02)
        if predict == "masks":
            for mask, true_mask in zip(record.labels.mask, true.labels.mask, strict=True):
                np.testing.assert_allclose(mask.parts[0], true_mask.parts[0], atol=0.001)
        else:
            column = "corners" if predict == "oriented" else "keypoints"
            np.testing.assert_allclose(
                np.sort(record.labels.columns[column], 1), np.sort(true.labels.columns[column], 1), atol=0.02
            )


@pytest.mark.parametrize("form", ["yolo", "coco", "voc", "label-studio", "cvat"])
def test_a_labelled_set_of_any_format_is_extended_by_the_photos_that_it_does_not_label(form):
    convert(read_dataset(str(write_shapes(Path("source"), {"train": 12})[-1])), form, Path("set"))
    expected = labels_in("set")
    picture(next(Path("set").rglob("*.jpg")).with_name("new.jpg"))
    with sitting("set") as client:
        assert labels_in().keys() == expected.keys()
        client.save(client.next(), [CAT], "finished")
        assert client.next() is None
    saved = labels_in()
    assert len(saved.pop("new.jpg")) == 1
    for name, rows in expected.items():
        np.testing.assert_allclose([row[:4] for row in saved[name]], [row[:4] for row in rows], atol=0.11)
        assert [row[4] for row in saved[name]] == [row[4] for row in rows]


def test_a_models_labels_and_labels_that_lack_a_class_wait_for_a_person():
    dataset = read_dataset(str(write_shapes(Path("source"), {"train": 2})[-1]))
    convert(dataset, "coco", Path("guessed"), note="Model-labelled by a test.")
    with sitting("guessed") as client:
        first = client.next()
        assert not client.assistant.learnt and len(first["offer"]) == len(dataset.records[0].labels)
        client.save(first, first["boxes"], "finished")
    assert len(labels_in()) == 1 and not load_dataset("out").problems

    write(Path("cats/classes.txt"), "cat\n")
    write(picture(Path("cats/a.jpg")).with_suffix(".txt"), "0 0.5 0.5 0.2 0.2\n")
    with sitting(["source", "cats"], out="both") as client:
        assert client.ask("GET", "/state")["counts"] == {"open": 3, "finished": 0, "skipped": 0, "unreadable": 0}


def test_turned_deep_huge_and_damaged_images(capsys):
    marked = np.zeros((40, 80, 3), np.uint8)
    marked[:20, :20] = 255
    exif = Image.Exif()
    exif[0x112] = 6
    write(Path("photos/a damaged.jpg"), "no image")
    write(Path("photos/notes.txt"), "Taken on Monday")
    write(Path("photos/b.png.json"), '{"title": "a sidecar"}')
    Image.fromarray(marked).save("photos/b.png", exif=exif)
    cv2.imwrite("photos/c.png", 1000 + 4 * marked[..., 0].astype(np.uint16))
    picture(Path("photos/d.jpg"), (10_000, 20))
    with sitting("photos", out="photos/out", names=NAMES) as client:
        sizes, shown = [], []
        while one := client.next():
            sizes.append(one["size"])
            shown.append(np.array(Image.open(io.BytesIO(client.ask("GET", f"/pictures/{one['id']}/image")))))
            client.save(one, [box(1, 1, 9, 9)], "finished")
    assert "a damaged.jpg: cannot be read" in capsys.readouterr().err
    assert sizes == [[40, 80], [80, 40], [10_000, 20]] and shown[2].shape[1] == 8192
    assert shown[0][5, 35].min() > 200 and shown[1][5, 5].min() > 200 > 50 > shown[1][35, 75].max()
    with Image.open("photos/out/images/train/b.png") as copy:
        assert copy.size == (40, 80) and not copy.getexif()
    assert read_samples("photos/out/images/train/c.png").dtype == np.uint16
    with sitting("photos", out="photos/out") as client:  # its own copies are no new photos
        assert client.next() is None


@pytest.mark.parametrize("suffix", ["mp4", "ts", "webm"])
def test_a_video_gives_two_frames_a_second(suffix):
    with av.open(f"clip.{suffix}", "w") as container:
        stream = container.add_stream("libvpx" if suffix == "webm" else "mpeg4", 10, width=64, height=48, gop_size=12)
        for number in range(30):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 8 * number, np.uint8))))
        container.mux(stream.encode())
    with sitting(f"clip.{suffix}", names=NAMES) as client:
        while frame := client.next():
            client.save(frame, [box(1, 1, 9, 9)], "finished")
    numbers = [round(read_image(record.path).mean() / 8) for record in load_dataset("out").records]
    assert [number // 5 for number in numbers] == list(range(6))


def test_classes_are_added_and_renamed_and_stay_text(photos):
    odd = ["007", "<b>&=1+1", "yes", "猫: [a]"]
    with sitting(photos, names=["cat"]) as client:
        client.save(client.next(), [CAT], "finished")
        assert [client.ask("POST", "/classes", {"name": name})["class"] for name in [*odd, " cat "]] == [1, 2, 3, 4, 0]
        client.ask("PUT", "/classes/0", {"name": "kitten"})
        for name in ("007", "", "a\0b", "x" * 201, 5):
            assert client.send("PUT", "/classes/0", {"name": name})[0] == 400
        assert client.assistant.names == ["kitten", *odd]
    with sitting(photos, names=["cat"]):  # the same command again
        assert load_dataset("out", strict=True).names == ("kitten", *odd)


def test_the_guards_and_bad_requests(photos):
    with sitting(photos, names=NAMES) as client:
        path = f"/pictures/{client.next()['id']}"
        assert client.send("POST", "/next", Origin="http://example.com")[0] == 403
        assert client.send("GET", f"{path}/image", Host="example.com")[0] == 403
        for name in ("0.jpg", "..%2Fphotos%2F0.jpg", os.path.abspath("photos/0.jpg").replace("/", "%2F")):
            assert client.send("GET", f"/pictures/{name}/image")[0] == 404
        wrong_boxes = [
            box(9, 9, 1, 1),
            box(0, 0, 9, float("nan")),
            box(0, 0, 9, 9, 2),
            box(300, 0, 400, 9),
            3,
            CAT | {"shape": "a"},
        ]
        for body in (b"[", b"[]", {}, {"boxes": [], "state": "done"}, *({"boxes": [one]} for one in wrong_boxes)):
            status, answer = client.send("PUT", path, body)
            assert status == 400 and answer["detail"].endswith(".")
        assert client.send("PUT", path, {"boxes": [CAT], "set": "another"})[0] == 409
        assert client.send("POST", f"{path}/snap", {"point": [900, 1]})[0] == 400
        assert not Path("out/.labelling/pictures").exists()
    with sitting(photos, token="secret") as client:
        assert [client.send("GET", route)[0] for route in ("/", "/state", f"{path}/image")] == [200, 401, 401]
        assert client.send("GET", "/state", Authorization="Bearer secret")[0] == 200


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"out": "photos"}, "holds files that the label command did not write"),
        ({"out": "photos/0.jpg"}, "is a file"),
        ({"out": None}, "--out is missing"),
        ({"data": []}, "nothing to label"),
        ({"data": "absent"}, "no such file or folder"),
        ({"data": "empty"}, "holds no image or video"),
        ({"data": "set", "out": "set/out"}, "lies in the labelled set"),
        ({"host": "0.0.0.0"}, "--token"),
        ({"names": ["a\1"]}, "cannot name a class"),
    ],
)
def test_a_wrong_start_is_refused_and_leaves_nothing(photos, flags, message):
    Path("empty").mkdir()
    write_shapes(Path("set"), {"train": 1})
    before = set(Path().rglob("*"))
    with pytest.raises(InputError, match=message):
        label.run(**{"data": photos, "out": "out", "port": 0} | flags)
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("change", "message"), [({"images": 3}, "another program"), ({"lookonce": {"format": 2}}, "newer")]
)
def test_a_set_that_cannot_be_understood_is_not_written_over(photos, change, message):
    with sitting(photos):
        file = Path("out/annotations/instances_train.json")
    text = write(file, json.dumps(json.loads(file.read_text()) | change)).read_text()
    with pytest.raises(LookonceError, match=message):
        label.run(data=photos, out="out", port=0)
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ([10] * 3, "After 5 pictures"),
        ([0] * 8, "too early"),
        ([10] * 15 + [5] * 10, "100 objects and took 50 edits. The work is still falling"),
        ([10] * 10 + [0] * 10, "good time to stop"),
        ([5] * 45, "has not fallen"),
    ],
)
def test_the_advice_follows_the_edits(edits, words):
    scores = [Score(10, count) for count in edits]
    assert words in advice(scores, {"cat": 50})
    assert curve(scores)[-1] == (len(edits), 10 * edits[-1])
    assert ("boxes of dog" in advice(scores, {"cat": 50, "dog": 3})) == (len(edits) >= 20)


def test_a_sitting_that_was_stored_in_format_1_goes_on():
    shutil.unpack_archive(ROOT / "tests" / "stored" / "labelling1" / "sitting.zip")
    assert labels_in() == {"0.jpg": [[10, 10, 50.5, 60, "cat"]], "1.jpg": []}
    with sitting("photos") as client:
        assert client.ask("GET", "/state")["counts"] == {"open": 1, "finished": 2, "skipped": 1, "unreadable": 0}
        draft = client.next()
        assert draft["boxes"] == [box(5, 5, 30, 30, 1), CAT] and draft["offer"] == [box(5, 5, 30, 30, 1)]
