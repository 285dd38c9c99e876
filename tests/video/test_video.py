"""Videos, lists, URLs, live streams and the window."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import SAMPLE, command, command_line, picture, serving, wait_for, write
from PIL import Image, ImageGrab
from streams import SCENE, Camera, write_video

import detect
import lookonce
from utils.core.logs import redacted
from utils.core.tiling import Framing
from utils.errors import InputError, LookonceError
from utils.inference.predictor import Predictor
from utils.video.decoding import video_frames
from utils.video.sources import list_sources
from utils.video.urls import shown, with_safe_login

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
    flags += ("--save-live",)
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
    written = output, messages, *map(os.fsencode, files), *map(Path.read_bytes, files)
    assert not any(b"s3cr" in content for content in written)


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


def test_a_slow_model_gets_the_newest_frame_of_each_stream_in_one_batch(demo_onnx, camera, tmp_path, monkeypatch):
    def slow(predictor, images, *arguments):
        time.sleep(0.1)
        batch_sizes.append(len(images))
        return real(predictor, images, *arguments)

    real, batch_sizes = Predictor.predict, []
    monkeypatch.setattr(Predictor, "predict", slow)
    streams = write(tmp_path / "a.streams", f"{camera.url}\n{camera.url}2\n")
    result = detect.run(weights=demo_onnx, source=streams, time="3s", skip_still=False, save_jsonl=True)
    assert len({line["source"] for line in lines()}) == 2
    assert result["dropped"] > result["images"]
    assert lines()[-1]["frame"] > result["images"]
    assert [path.name for path in OUT.iterdir()] == ["predictions.jsonl"]  # no video, which would fill the disk
    assert max(batch_sizes) == 2


def test_a_stream_that_stays_away_is_given_up(demo_onnx, camera, monkeypatch):
    real = Predictor.predict
    monkeypatch.setattr(Predictor, "predict", lambda *arguments: camera.stop() or real(*arguments))
    with pytest.raises(InputError, match=r"has been lost for 0\.5 s"):
        detect.run(weights=demo_onnx, source=camera.url, reconnect="0.5s", save_live=True)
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


def frames_of(path):
    return list(video_frames(list_sources([str(path)])[0], Framing(64)))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_display_matrix_turns_and_mirrors(tmp_path, rotation, mirrored):
    upright = np.rot90(SCENE, rotation // 90)  # anticlockwise, and then mirrored, as PyAV defines it
    if mirrored:
        upright = upright[:, ::-1]
    path = write_video(tmp_path / "a.mov", frames=2, codec="png", rotation=rotation, mirrored=mirrored)
    first, second = frames_of(path)
    np.testing.assert_array_equal(first.pixels, upright)
    assert first.size == second.size == upright.shape[1::-1]
    assert np.abs(second.pixels - upright.astype(int)).mean() < 8


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mkv", {}),
        ("a.mkv", {"sound_seconds": 4}),
        ("a.mkv", {"rate": 1}),
        ("a.webm", {"codec": "libvpx"}),
        ("a.flv", {}),
        ("a.mpg", {"codec": "mpeg2video"}),
        ("a.wmv", {"codec": "wmv2"}),
    ],
)
def test_a_cut_video_is_named_and_a_whole_one_is_not(tmp_path, capsys, name, options):
    path = write_video(tmp_path / name, frames=60, image=SCENE[:120, :160], **options)
    assert len(frames_of(path)) == 60
    assert "cut off" not in capsys.readouterr().err
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 | 1])
    assert frames_of(path)
    assert f"{name}: is damaged or cut off" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.ts", "a.m2ts"])
def test_a_cut_transport_stream_gives_what_it_holds(tmp_path, name):
    path = write_video(tmp_path / name, frames=60, image=SCENE[:120, :160])
    assert len(frames_of(path)) == 60
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 | 1])
    assert 0 < len(frames_of(path)) < 60


def test_detect_reads_rarer_formats_and_names_those_that_it_cannot(demo_onnx, tmp_path, capsys):
    scene = Image.fromarray(SCENE)
    heic = write(tmp_path / "in" / "phone.HEIC", b"\0\0\0\x18ftypheic" + bytes(64))
    write(tmp_path / "in" / "cut.jpg", SAMPLE.read_bytes()[:-2000])
    for name in ("a.jfif", "b.tga", "still.gif"):
        scene.save(tmp_path / "in" / name)
    scene.save(tmp_path / "in" / "moving.gif", save_all=True, append_images=[scene.rotate(180)], duration=100)
    detect.run(weights=demo_onnx, source="in")
    assert sorted(path.name for path in OUT.iterdir()) == ["a.jfif", "b.jpg", "cut.jpg", "moving.mp4", "still.jpg"]
    messages = capsys.readouterr().err
    assert "passing over 1 files" in messages and ".heic" in messages and "cut.jpg: is cut off" in messages
    for source, message in ((heic, "is in the HEIC format"), ("in/*.HEIC", r"holds no image .*\(found: \.heic\)")):
        with pytest.raises(InputError, match=message):
            detect.run(weights=demo_onnx, source=source)


@contextmanager
def files_limited_to(max_bytes):
    """As on a disk that fills up, one write takes a part and the next fails."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ({"save_jsonl": True}, r"predictions\.jsonl"),
        ({"save_csv": True}, r"predictions\.csv"),
        ({"save_txt": True}, r"labels.shapes1\.txt"),
        ({"save_crop": True}, r"crops.*shapes1\.jpg"),
        ({"save_dataset": "yolo"}, r"dataset.images.train.1_shapes1\.jpg"),
        ({"nosave": False}, r"shapes1\.jpg"),
        ({"nosave": False, "source": "a.mkv"}, r"a\.mp4"),
    ],
)
def test_an_output_that_does_not_fit_is_named(demo_onnx, tmp_path, capsys, flags, target):
    write_video(tmp_path / "a.mkv", frames=3)
    with pytest.raises(LookonceError, match=rf"exp.{target}: cannot be written") as raised, files_limited_to(100):
        detect.run(**{"weights": demo_onnx, "source": SAMPLE, "nosave": True} | flags)
    assert raised.value.exit_code == 1
    for table in OUT.glob("predictions.*"):
        assert table.read_bytes()[-1:] in (b"", b"\n")  # no partial row


def test_a_video_whose_last_byte_does_not_fit_is_named(demo_onnx, tmp_path, capsys):
    source = write_video(tmp_path / "a.mkv", frames=3)
    detect.run(weights=demo_onnx, source=source)
    length = (OUT / "a.mp4").stat().st_size
    with pytest.raises(LookonceError, match=r"a\.mp4: cannot be written"), files_limited_to(length - 1):
        detect.run(weights=demo_onnx, source=source)
