"""Videos, lists, URLs, live streams and the window."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import SAMPLE, command, command_line, picture, serving, wait_for, write
from PIL import ImageGrab
from streams import SCENE, Camera, write_video

import detect
import lookonce
from utils.errors import InputError
from utils.inference.open_model import OpenModel
from utils.inference.urls import shown, with_safe_login
from utils.logs import redacted

OUT = Path("runs", "detect", "exp")
PASSWORD = "s3cr@t/#pw"


@pytest.fixture
def camera(request):
    camera = Camera(getattr(request, "param", "http"), f"admin:{PASSWORD}")
    camera.url = f"{camera.scheme}://admin:{PASSWORD}@127.0.0.1:{camera.port}/live"
    yield camera
    camera.stop()


def lines():
    file = OUT / "predictions.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def times_of(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


def test_a_video_gives_labels_tables_and_a_video_at_its_own_rate(demo_onnx, tmp_path):
    rate, image = Fraction(30_000, 1001), SCENE[:239, :319]
    source = write_video(tmp_path / "a:b é.mov", rate=rate, image=image, codec="png")
    result = detect.run(weights=demo_onnx, source=source, save_txt=True, save_csv=True, save_jsonl=True)
    assert {path.name for path in OUT.glob("labels/*")} == {f"a:b é_{number}.txt" for number in range(1, 13)}
    first, expected = lines()[0], lookonce.load(demo_onnx)(image)
    np.testing.assert_allclose([box["xyxy"] for box in first["boxes"]], expected.xyxy, atol=0.01)
    rows = list(csv.DictReader((OUT / "predictions.csv").read_text("utf-8").splitlines()))
    assert (result["images"], result["boxes"]) == (len(lines()), len(rows))
    assert [float(rows[0][key]) for key in ("x1", "y1", "x2", "y2")] == first["boxes"][0]["xyxy"]

    content = (OUT / "a:b é.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")  # so that it starts to play at once
    assert times_of((OUT / "a:b é.mp4").absolute()) == pytest.approx([number / rate for number in range(12)], abs=1e-4)


def test_a_stride_keeps_the_length_and_a_phones_video_is_upright(demo_onnx, tmp_path):
    source = write_video(tmp_path / "a.mp4", image=np.rot90(SCENE, -1), rotation=90)
    detect.run(weights=demo_onnx, source=source, vid_stride=5, save_jsonl=True)
    assert [(line["frame"], line["size"]) for line in lines()] == [(number, [320, 240]) for number in (1, 6, 11)]
    assert times_of(OUT / "a.mp4") == pytest.approx([0, 0.2, 0.4])
    expected = lookonce.load(demo_onnx)(SCENE)
    assert np.abs(np.array(lines()[0]["boxes"][0]["xyxy"]) - expected.xyxy).max(axis=1).min() < 3


def test_nothing_overwrites_anything_and_bad_files_stop_nothing(demo_onnx, tmp_path, capsys):
    for name in ("x/a.mp4", "y/a.avi"):
        write_video(tmp_path / name, frames=2)
    shutil.copy(SAMPLE, tmp_path / "x" / "a_1.jpg")
    write(tmp_path / "x" / "bad.mp4", "not a video")
    cut = write_video(tmp_path / "y" / "cut.avi", frames=40, codec="mpeg4")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=r"1 of 5 sources could not be read.*\n.*bad\.mp4: cannot be read") as raised:
        detect.run(weights=demo_onnx, source=["x", "y"], save_txt=True)
    assert "cut.avi: is damaged or cut off" in capsys.readouterr().err
    assert len(list(OUT.glob("*.*"))) == 4
    assert len(list(OUT.glob("labels/*"))) == raised.value.result["images"] > 10


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_of_files_and_urls(demo_onnx, tmp_path, encoding):
    picture(tmp_path / "lists" / "in" / "é.png")
    write_video(tmp_path / "www" / "clip.mkv", frames=3)
    for name in ("a.jpg", "snapshot"):
        shutil.copy(SAMPLE, tmp_path / "www" / name)
    with serving(tmp_path / "www") as url:
        text = f'# mine\r\n"in\\é.png"\r\n\r\n{url}/a.jpg\r\n{url}/clip.mkv\r\n{url}/snapshot\r\n{url}/no.jpg\r\nno.png'
        with pytest.raises(InputError, match=r"(?s)2 of 6 sources.*no\.jpg: cannot be fetched \(Not Found\).*no\.png"):
            detect.run(weights=demo_onnx, source=write(tmp_path / "lists" / "a.txt", text.encode(encoding)))
        assert len(lookonce.load(demo_onnx)(f"{url}/a.jpg")) > 0
    assert sorted(path.name for path in OUT.iterdir()) == ["a.jpg", "clip.mp4", "snapshot.jpg", "é.png"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("screen 0", "screen 0: is not supported. Stream the screen"),
        ("https://youtu.be/abc", "is not supported. Download the video"),
        ("ftp://127.0.0.1/a.mp4", "'ftp' is not supported"),
        ("63", r"camera 63: cannot be read \(No such file.*Check its number"),
    ],
)
def test_sources_that_cannot_be_had(demo_onnx, source, message):
    with pytest.raises(InputError, match=message):
        detect.run(weights=demo_onnx, source=source)


@pytest.mark.parametrize("camera", ["http", "rtsp"], indirect=True)
def test_a_stream_survives_a_restart_and_its_password_appears_nowhere(demo_onnx, camera, tmp_path):
    flags = "--weights", demo_onnx, "--source", camera.url, "--save-jsonl", "--save-csv", "--save-txt", "--json"
    with subprocess.Popen(command_line("detect", *flags), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            wait_for(lambda: len(lines()) > 5 or process.poll() is not None, 30)
            camera.stop()
            time.sleep(1)
            before = len(lines())
            camera.start()
            wait_for(lambda: len(lines()) > before + 5 or process.poll() is not None, 30)
        finally:
            process.send_signal(signal.SIGINT)
        output, messages = process.communicate(timeout=30)
    assert process.returncode == 0, messages
    (gap,) = json.loads(output)["gaps"]
    assert gap["seconds"] >= 1 and b"was lost after frame" in messages and b"is back, after a gap" in messages
    assert lines()[-1]["boxes"] and np.diff([line["frame"] for line in lines()]).min() > 0
    assert np.diff(times_of(OUT / "live.mp4")).max() >= 1
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(
        b"s3cr" in each for each in (output, messages, *map(os.fsencode, files), *map(Path.read_bytes, files))
    )


@pytest.mark.parametrize("camera", ["http", "rtsp"], indirect=True)
def test_a_wrong_password_is_refused_at_once_and_not_shown(demo_onnx, camera, tmp_path):
    done = command("detect", "--weights", demo_onnx, "--source", camera.url.replace("pw", "no"), cwd=tmp_path, code=2)
    assert "401 Unauthorized" in done.stderr
    assert "s3cr" not in done.stderr + command("detect", camera.url, cwd=tmp_path, code=2).stderr


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:s3cret@10.0.0.1:554/a",
        "rtsp://admin:s3cret@a@b/c#d@10.0.0.1/a",
        "rtsp://admin:12s3cret/x@10.0.0.1/a",
        "http://10.0.0.1/video?user=admin&password=s3cret&a=1",
        "rtsp://10.0.0.1:554/user=admin&password=s3cret&channel=1",
    ],
)
def test_passwords_wherever_cameras_take_them(url):
    assert "s3cret" not in shown(url) + redacted(f"no such flag: {url}")
    assert "10.0.0.1" in shown(url)
    assert with_safe_login(url).count("@") == ("@" in url)


def test_a_slow_model_gets_the_newest_frame_of_each_stream(demo_onnx, camera, tmp_path, monkeypatch):
    real = OpenModel.detect
    monkeypatch.setattr(OpenModel, "detect", lambda *arguments: time.sleep(0.1) or real(*arguments))
    streams = write(tmp_path / "a.streams", f"{camera.url}\n{camera.url}2\n")
    result = detect.run(weights=demo_onnx, source=streams, time="3s", nosave=True, save_jsonl=True)
    assert len({line["source"] for line in lines()}) == 2
    assert result["dropped"] > result["images"]
    assert lines()[-1]["frame"] > result["images"]


def test_a_stream_that_stays_away_is_given_up(demo_onnx, camera, monkeypatch):
    real = OpenModel.detect
    monkeypatch.setattr(OpenModel, "detect", lambda *arguments: camera.stop() or real(*arguments))
    with pytest.raises(InputError, match=r"has been lost for 0\.5 s"):
        detect.run(weights=demo_onnx, source=camera.url, reconnect="0.5s")
    assert times_of(OUT / "live.mp4")


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Xvfb")
def test_the_window_shows_the_drawn_frames(demo_onnx, camera, tmp_path):
    pytest.importorskip("tkinter")
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-screen", "0", "640x480x24"], stdout=subprocess.PIPE) as server:
        display = f":{int(server.stdout.readline())}"
        flags = "--weights", demo_onnx, "--source", camera.url, "--view-img", "--nosave"
        process = subprocess.Popen(command_line("detect", *flags), env=os.environ | {"DISPLAY": display})

        def is_shown():
            gaps = np.abs(np.asarray(ImageGrab.grab(xdisplay=display), int)[:240, :320] - SCENE).max(axis=2)
            return np.median(gaps) < 10 and (gaps > 60).mean() > 0.02  # the scene, with boxes on it

        try:
            wait_for(is_shown, 30, pause=0.2)
        finally:
            process.terminate()
            code = process.wait(30)
            server.terminate()
    assert code == 0
    assert "no window can be opened" in command("detect", *flags, cwd=tmp_path, env={"DISPLAY": ""}, code=2).stderr


def test_without_pyav_a_folders_images_are_still_done(demo_onnx, tmp_path, monkeypatch, capsys):
    picture(tmp_path / "in" / "a.png")
    video = write_video(tmp_path / "in" / "b.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    assert detect.run(weights=demo_onnx, source="in")["images"] == 1
    assert "pip install av" in capsys.readouterr().err
    with pytest.raises(InputError, match="pip install av"):
        detect.run(weights=demo_onnx, source=video)
