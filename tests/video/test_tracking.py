"""detect.py --track and detector.stream, on real files."""

import csv
import json
import sys
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
import supervision
from helpers import ROOT, SAMPLE, command, write
from moving import write_frames, write_walkers
from streams import Camera, write_video

import detect
import lookonce
from utils.core.images import read_image
from utils.errors import InputError
from utils.storage.run_folders import DEMO_WEIGHTS

RUN = Path("runs/detect/exp")


def lines_of(folder=RUN):
    return [json.loads(line) for line in (Path(folder) / "predictions.jsonl").read_text().splitlines()]


def mot_rows(result, stem="frames"):
    return np.loadtxt(Path(result["save_dir"], "tracks", f"{stem}.txt"), delimiter=",")


def frames_of(video):
    with av.open(str(video)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.fixture(scope="module")
def detector(demo_onnx):
    return lookonce.load(demo_onnx)


def test_every_output_has_the_ids_and_none_needs_torch(demo_onnx, tmp_path):
    write_video(tmp_path / "clip.mp4", frames=12)
    write(tmp_path / "no_torch" / "torch.py", "raise ImportError")
    flags = ["--source", "clip.mp4", "--json", *(f"--save-{kind}" for kind in ("mot", "txt", "conf", "csv", "jsonl"))]
    done = command(
        "detect", "--weights", demo_onnx, "--save-crop", *flags, cwd=tmp_path, env={"PYTHONPATH": "no_torch"}
    )
    result, lines = json.loads(done.stdout), lines_of()
    ids = [[box["track_id"] for box in line["boxes"]] for line in lines]
    assert result["tracks"] > 1 and [sorted(own) for own in ids] == [list(range(1, result["tracks"] + 1))] * 12

    assert [int(row.split()[6]) for row in (RUN / "labels" / "clip_5.txt").read_text().splitlines()] == ids[4]
    with (RUN / "predictions.csv").open() as file:
        assert [int(row["Track"]) for row in csv.DictReader(file)] == [id_ for own in ids for id_ in own]
    assert len(list(RUN.glob("crops/*/clip_*_id1.jpg"))) == 12
    left, top, right, bottom = next(box["xyxy"] for box in lines[0]["boxes"] if box["track_id"] == 1)
    np.testing.assert_allclose(
        mot_rows(result, "clip")[0, :6], [1, 1, left + 1, top + 1, right - left, bottom - top], atol=0.02
    )


def test_looking_ahead_draws_each_frame_on_its_own_pixels(demo_onnx, tmp_path):
    """At 1 frame a second, the 60 frames are answered in several blocks, and each is decoded a second time."""
    video = write_video(tmp_path / "clip.mp4", frames=120, rate=2)
    detect.run(weights=demo_onnx, source=video, track=True, vid_stride=2, conf_thres=1)
    drawn, originals = frames_of(RUN / "clip.mp4"), np.array(frames_of(video), np.int16)[:, ::8]
    assert [np.abs(originals - frame[::8]).mean((1, 2, 3)).argmin() for frame in drawn[::7]] == list(range(0, 120, 14))


@pytest.mark.parametrize("task", ["masks", "oriented", "keypoints"])
def test_every_task_keeps_its_shapes_when_tracked(task, tmp_path):
    flags = {"weights": ROOT / "tests" / "stored" / "format6" / f"{task}.safetensors", "conf_thres": 0.02, "max_det": 5}
    detect.run(**flags, source=write_frames(tmp_path / "frames", 8), line="0.5,0,0.5,1", save_jsonl=True, save_txt=True)
    boxes = [box for line in lines_of() for box in line["boxes"]]
    key = {"masks": "polygon", "oriented": "obb"}.get(task, task)
    assert boxes and all(box["track_id"] and box[key] for box in boxes)
    results = list(lookonce.load(flags.pop("weights"), **flags).stream(tmp_path / "frames", track=True))
    converted = max(results, key=len).to_supervision()
    shapes = {"masks": converted.mask, "oriented": converted.data.get("xyxyxyxy"), **converted.data}[task]
    assert len(shapes) == len(converted.tracker_id) > 0


def test_a_folder_is_one_video_in_the_order_of_its_numbers(demo_onnx, tmp_path, capsys):
    folder = write_frames(tmp_path / "walk" / "img1", 11, name="f{}.jpg")
    detect.run(weights=demo_onnx, source=folder, track=True, conf_thres=1)
    assert "30 frames a second. If it is not, give --frame-rate" in capsys.readouterr().err
    files = np.array([read_image(folder / f"f{number}.jpg") for number in range(1, 12)], np.int16)[:, ::8]
    assert [np.abs(files - frame[::8]).mean((1, 2, 3)).argmin() for frame in frames_of(RUN / "img1.mp4")] == [
        *range(11)
    ]

    write(tmp_path / "walk" / "seqinfo.ini", "\ufeff[Sequence]\r\nimDir=img1\r\nframeRate=12.5\r\n")
    result = detect.run(weights=demo_onnx, source="walk", save_mot=True, save_jsonl=True, vid_stride=5, nosave=True)
    assert [(line["frame"], line["seconds"]) for line in lines_of(result["save_dir"])] == [(1, 0), (6, 0.4), (11, 0.8)]
    assert set(mot_rows(result, "walk")[:, 0]) == {1, 6, 11}


def test_a_frame_that_cannot_be_read_is_named_and_the_rest_are_tracked(tmp_path):
    flags = write_walkers(tmp_path)
    write(tmp_path / "frames" / "7.png", "not an image")
    with pytest.raises(InputError, match=r"1 of its frames were left out. The first is .*7\.png") as raised:
        detect.run(**flags, nosave=True)
    assert (raised.value.result["images"], raised.value.result["tracks"]) == (39, 2)


def test_ids_and_trails_are_drawn(tmp_path):
    detect.run(**write_walkers(tmp_path), line_thickness=3)
    is_drawn = np.abs(frames_of(RUN / "frames.mp4")[29].astype(int) - 90).max(2) > 40  # the first is at x=220
    assert is_drawn[60, 140:205].all() and not is_drawn[60, :110].any()
    assert is_drawn[25:35, 215:300].mean() > 0.8


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
        lambda text: "frame,id,x,y,w,h,conf\n" + text.replace(",", ", "),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", " "),
        lambda text: "\n".join(reversed(text.splitlines())).encode("utf-16"),
    ],
)
def test_a_detections_file_as_users_save_it_gives_the_same_tracks(tmp_path, retype):
    flags = write_walkers(tmp_path, count=5) | {"save_mot": True, "nosave": True}
    clean = mot_rows(detect.run(**flags))
    write(flags["detections"], retype(flags["detections"].read_text()))
    np.testing.assert_array_equal(mot_rows(detect.run(**flags)), clean)
    assert clean.shape == (10, 10)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("-1,-1,1,1,5,5,1", "det.txt:2: is for frame -1"),
        ("2,-1,1,1,5", "det.txt:2: is not a row of numbers"),
        ("2,-1,1,,5,5,0.9,-1", "det.txt:2: is not a row of numbers"),
        ("2,-1,1,nan,5,5,1", "det.txt:2: is not a row of numbers"),
        ("2,-1,1,1,-5,5,1", "det.txt:2: has a negative width"),
    ],
)
def test_a_wrong_row_of_detections_is_named(tmp_path, row, message):
    flags = write_walkers(tmp_path, count=2)
    write(flags["detections"], f"1,-1,1,1,5,5,1\n{row}\n")
    with pytest.raises(InputError, match=message):
        detect.run(**flags)


def test_detections_that_do_not_fit_the_video_are_not_dropped_in_silence(tmp_path, capsys):
    flags = write_walkers(tmp_path, count=2)
    write(flags["detections"], "1,-1,900,1,5,5\n1,-1,9,9,5,5\n2,-1,9,9,5,5\n3,-1,9,9,5,5\n")
    assert detect.run(**flags, nosave=True)["boxes"] == 2
    said = capsys.readouterr().err
    assert "1 boxes are for frames after the last, 2" in said and "1 boxes have no area in the frame" in said
    with pytest.raises(InputError, match="belongs to one video"):
        detect.run(detections=flags["detections"])


def test_a_stream_gives_what_detect_does(detector, demo_onnx, tmp_path):
    video = write_video(tmp_path / "clip.mp4", frames=10)
    detect.run(weights=demo_onnx, source=video, track=True, save_jsonl=True, nosave=True)
    results = list(detector.stream(video, track=True))
    assert [(result.frame, round(result.seconds, 3)) for result in results] == [(n + 1, n / 25) for n in range(10)]
    for result, line in zip(results, lines_of(), strict=True):
        assert [box["track_id"] for box in json.loads(result.to_json())] == [box["track_id"] for box in line["boxes"]]
        np.testing.assert_allclose(result.xyxy, [box["xyxy"] for box in line["boxes"]], atol=0.01)
    for index in (7, 2):  # out of order
        np.testing.assert_array_equal(results[index][:0].plot(), frames_of(video)[index])

    plain = list(detector.stream(str(video), vid_stride=3, conf_thres=0.5))
    assert plain == [detector(frame, conf_thres=0.5) for frame in frames_of(video)[::3]]
    assert plain[0].track_id is None


def test_a_live_stream_is_answered_frame_by_frame_and_keeps_its_ids_over_a_reconnect(detector):
    camera = Camera("http", "a:b")
    try:
        stream = detector.stream(f"http://a:b@127.0.0.1:{camera.port}/live", track=True)
        before = list(islice(stream, 6))
        camera.stop()
        camera.start()
        after = list(islice(stream, 12))
        stream.close()
    finally:
        camera.stop()
    assert sorted(after[-1].track_id) == sorted(before[0].track_id) != []


def test_a_stream_refuses_what_is_no_source(detector, tmp_path):
    for source, message in [("gone.mp4", "no such file"), ("", "is empty"), (read_image(SAMPLE), "is no source")]:
        with pytest.raises(InputError, match=message):
            detector.stream(source)
    with pytest.raises(InputError, match=r"bad\.mp4: cannot be read"):
        list(detector.stream(write(tmp_path / "bad.mp4", "text")))


def test_supervision_takes_a_result(detector, monkeypatch):
    result = detector(SAMPLE.read_bytes())
    detections = result.to_supervision()
    np.testing.assert_array_equal(detections.xyxy, result.xyxy)
    assert detections["class_name"].tolist() == [result.names[class_id] for class_id in detections.class_id]
    assert supervision.BoxAnnotator().annotate(np.zeros((480, 640, 3), np.uint8), detections).any()
    assert len(result[:0].to_supervision()) == 0
    with pytest.warns(UserWarning, match="to_supervision"):
        supervision.Detections.from_ultralytics(result)
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(InputError, match="pip install supervision"):
        result.to_supervision()


def test_a_tracked_data_set_holds_the_tracked_boxes(tmp_path):
    result = detect.run(weights=DEMO_WEIGHTS, source=write_frames(tmp_path / "a", 7), track=True, save_dataset="yolo")
    rows = [row for file in RUN.glob("dataset/labels/*/*.txt") for row in file.read_text().splitlines()]
    assert len(rows) == result["boxes"] > 0
