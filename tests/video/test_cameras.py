"""Named sources, each with its own lines and zones, in detect.py."""

import csv
import json
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import command_line, wait_for, write
from streams import Camera, write_video

import detect
import serve
from utils.errors import InputError, LookonceError
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings, ServeSettings
from utils.video.outputs.counting import Counting
from utils.video.pipeline.flow import sources_of

OUT = Path("runs", "detect", "exp")
WHOLE = [0, 0, 1, 0, 1, 1, 0, 1]
LOGIN = "admin:s3cr@t/#pw"


@pytest.fixture
def cameras():
    cameras = [Camera("http", LOGIN, rate=10) for _ in range(2)]
    for camera in cameras:
        camera.url = f"http://{LOGIN}@127.0.0.1:{camera.port}/live"
    yield cameras
    for camera in cameras:
        camera.stop()


def rows(name="events.csv"):
    return list(csv.DictReader((OUT / name).read_text().splitlines())) if (OUT / name).exists() else []


def test_each_source_has_its_own_regions_and_a_file_that_is_counted_again_is_counted_once(demo_onnx, tmp_path):
    video = write_video(tmp_path / "a.mp4", frames=8)
    sources = {
        "front/door": {"source": video, "zone": {"hall": WHOLE}},
        "back": video,
        "side": {"source": video, "zone": []},
    }
    flags = {"weights": demo_onnx, "sources": sources, "zone": {"yard": WHOLE}, "exist_ok": True}
    result, events = detect.run(**flags), rows()
    by_source = result["counts_by_source"]
    assert {name: list(counts) for name, counts in by_source.items()} == {
        "front/door": ["hall"],
        "back": ["yard"],
        "side": [],
    }
    assert result["counts"] == by_source["front/door"] | by_source["back"]
    entries = by_source["back"]["yard"]["entries"]
    assert sum((row["source"], row["event"], row["time"]) == ("back", "enter", "") for row in events) == entries > 0
    assert {path.name for path in OUT.glob("*.mp4")} == {"front_door.mp4", "back.mp4", "side.mp4"}

    assert detect.run(**flags, nosave=True)["counts_by_source"] == by_source
    assert rows() == events
    assert [(row["minute"], int(row["entries"])) for row in rows("minutes.csv")] == [("00:00:00", entries)] * 2


def test_a_camera_that_is_down_is_waited_for_and_a_killed_run_goes_on(demo_onnx, cameras, tmp_path):
    sources = {name: {"source": camera.url, "zone": {"all": WHOLE}} for name, camera in zip("ab", cameras, strict=True)}
    hyp = write(tmp_path / "shop.yaml", json.dumps({"detect": {"weights": str(demo_onnx), "sources": sources}}))
    line, log = command_line("detect", "--hyp", hyp, "--exist-ok", "--save-jsonl", "--json"), tmp_path / "log.txt"
    cameras[1].stop()

    def lines():
        return (OUT / "predictions.jsonl").read_text().split("\n")[:-1]

    with log.open("w") as file, subprocess.Popen(line, stderr=file) as first:
        try:
            wait_for(lambda: "b: is down: cannot be read (Connection refused)" in log.read_text(), 60)
            cameras[1].start()
            wait_for(lambda: {row["source"] for row in rows()} == {"a", "b"}, 30)
            seen = len(lines())
            wait_for(lambda: len(lines()) > seen + 20, 30)
            with pytest.raises(InputError, match="another run is counting in this folder"):
                detect.run(hyp=hyp, exist_ok=True)
        finally:
            first.kill()
    events, frames = rows(), lines()
    for name in ("events.csv", "predictions.jsonl"):
        write(OUT / name, (OUT / name).read_bytes() + b"a,7,0.")

    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as second:
        try:
            wait_for(lambda: len(lines()) > len(frames) + 60 or second.poll() is not None, 60)
        finally:
            second.send_signal(signal.SIGTERM)
        output, messages = second.communicate(timeout=30)
    result = json.loads(output)
    assert rows() == events and all(row["time"] for row in events)  # nothing has moved, so nothing has entered again
    assert result["counts"]["all"]["entries"] == len(events) == sum(int(row["entries"]) for row in rows("minutes.csv"))
    assert result["counts"]["all"]["occupancy"] <= result["counts"]["all"]["max_occupancy"]
    assert result["skipped"] > result["images"] / 2
    assert lines()[: len(frames)] == frames and all(map(json.loads, lines()))
    own = [frame for frame in map(json.loads, lines()[len(frames) :]) if frame["source"] == "a"]
    assert own[-1]["seconds"] > 0.06 * own[-1]["frame"]  # FFmpeg would time these JPEGs at 25 a second
    assert not list(OUT.glob("*.mp4"))
    stored = [path.read_text() for path in OUT.iterdir()]
    assert not any("s3cr" in text for text in (output, messages, log.read_text(), *stored, *map(str, OUT.iterdir())))


def test_of_two_typed_cameras_one_that_is_down_or_refuses_the_login_is_said_at_once(demo_onnx, cameras, capsys):
    cameras[1].stop()
    urls = [cameras[0].url, cameras[1].url, cameras[0].url.replace("pw", "no") + "?channel=2"]
    with pytest.raises(InputError, match="2 of 3 sources could not be read") as raised:
        detect.run(weights=demo_onnx, source=urls, zone=WHOLE, time="3s")
    messages = capsys.readouterr().err
    assert "is down" in messages and "live (2): cannot be read (Server returned 401" in messages
    assert [counts["zone1"]["entries"] > 0 for counts in raised.value.result["counts_by_source"].values()] == [1, 0, 0]
    assert "s3cr" not in messages + str(raised.value) + json.dumps(raised.value.result)


def test_the_server_stops_when_its_events_cannot_be_written(demo_onnx, cameras, monkeypatch):
    def full_disk(*_):
        raise LookonceError("events.csv: cannot be written")

    monkeypatch.setattr(Counting, "process", full_disk)
    with pytest.raises(LookonceError, match=r"events\.csv: cannot be written"):
        serve.run(weights=demo_onnx, source=cameras[0].url, zone=WHOLE, port=0)


@pytest.mark.parametrize("kind", [DetectSettings, ServeSettings])
def test_a_later_file_adds_to_a_camera_of_the_same_name(tmp_path, kind):
    first = write(tmp_path / "a.yaml", "detect:\n  sources:\n    1: {source: 0, line: [1, 2, 3, 4], anchor: bottom}")
    second = write(tmp_path / "b.yaml", "detect:\n  sources:\n    '1': {line: {door: [5, 6, 7, 8]}}\n    no: 2")
    one, other = resolve_settings(kind, {"hyp": [first, second]}).sources.cameras
    assert (one.name, one.address, other.name, other.address) == ("1", "0", "no", "2")
    assert (one.own_settings["line"].regions[0].name, one.own_settings["anchor"]) == ("door", "bottom")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[URL]", "expected each source under its name"),
        ("URL", "expected each source under its name"),
        ("{'URL': {line: [1, 2, 3, 4]}}", "is no address"),
        ("{a: {line: [1, 2, 3, 4]}}", "'a' has no source"),
        ("{a: }", "'a' has no source"),
        ("{a: {source: 'URL', lines: []}}", "unknown key 'lines'. Did you mean 'line'"),
        ("{a: {source: 'URL', line: [1, 2, 3]}}", "shop.yaml:2: expected two points"),
        ("{a: {source: ['URL']}}", "expected one value"),
        ("{a: 'admin:s3cret@camera/live'}", "has a login, but is no URL"),
        ("{a: {source: rtsp://admin:a,s3cret@camera/live}}", "the address in quotes"),
        ("{a: missing}", "shop.yaml:2: missing: no such file"),
        ("{a: {source: 0, line: 'x=1,2,3,4'}, b: {source: 1, zone: 'x=0,0,9,0,9,9'}}", "'x' names a line in one"),
        (json.dumps(dict.fromkeys(range(65), "URL")), "the limit is 64"),
    ],
)
def test_wrong_sources_are_refused_with_no_password_shown(tmp_path, text, message):
    hyp = write(
        tmp_path / "shop.yaml", "detect:\n  sources: " + text.replace("URL", "rtsp://admin:s3cret@127.0.0.1:9/a")
    )
    with pytest.raises(InputError, match=message) as raised:
        detect.run(hyp=hyp)
    assert "s3cret" not in str(raised.value)


def test_names_that_differ_only_in_signs_get_files_of_their_own():
    sources = sources_of(resolve_settings(DetectSettings, {"sources": {"../a": "0", "?a": "1"}}))
    assert [source.stem for source in sources] == ["_a", "_a_2"]
