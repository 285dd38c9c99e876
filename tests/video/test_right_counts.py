"""Counts stay right on plain backgrounds, through changes of size, gaps and occlusions, and beside false tracks."""

from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from helpers import write
from moving import GROUND, SIZE, box_at, found

import detect
from benchmarks.counting import compared
from benchmarks.crowds import write_sequence
from utils.settings.regions import Lines, Region, Zones
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings
from utils.video.counting.counters import Moment
from utils.video.counting.scene import SceneCounter
from utils.video.tracking.camera import Camera

both = pytest.mark.parametrize("look_ahead", [True, False])
EVERYWHERE = "0,0,1,0,1,1,0,1"
DEFAULTS = resolve_settings(DetectSettings, {})


def clip(path, shots, textured=False):
    """An H.264 video of one object, and its exact boxes. A shot is (seconds, size, box in shares of the frame)."""
    rows, encoder = [], None
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 10)
        stream.width, stream.height = shots[0][1]
        for number, (seconds, size, shares) in enumerate(shots, 1):
            if encoder is None or size != (encoder.width, encoder.height):
                encoder = av.CodecContext.create("h264", "w")
                encoder.width, encoder.height = size
                encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 10)
                encoder.options = {"tune": "zerolatency", "crf": "23"}
            left, top, right, bottom = np.multiply(shares, size * 2).round().astype(int).tolist()
            image = cv2.resize(GROUND[:, :640], size) if textured else np.full((*size[::-1], 3), 120, np.uint8)
            image[top:bottom, left:right] = (200, 40, 40)
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = round(10 * seconds)
            for packet in encoder.encode(frame):
                packet.stream = stream
                container.mux(packet)
            rows.append(f"{number},-1,{left + 1},{top + 1},{right - left},{bottom - top},0.9")
    return {"source": path, "detections": write(path.with_suffix(".txt"), "\n".join(rows)), "nosave": True}


def walk(count=40, sizes=((320, 240), (320, 240))):
    """From left to right, at 10 frames a second. The second size begins at the fifteenth frame."""
    return [(n / 10, sizes[n >= 15], box_at(0.1 + 0.02 * n, 0.5, 0.08, 0.2)) for n in range(count)]


@pytest.mark.parametrize("step", [(0, 3.3), (4.1, 0), (2.6, 1.7)])
def test_a_plain_background_shows_no_pan_whether_the_object_on_it_is_detected_or_not(tmp_path, step):
    boxes = np.array([box_at(30 + step[0] * n, 30 + step[1] * n, 30, 40) for n in range(55)])
    flags = clip(tmp_path / "a.ts", [(n / 10, (320, 240), box / (320, 240, 320, 240)) for n, box in enumerate(boxes)])
    cameras = Camera(), Camera()
    with av.open(str(flags["source"])) as video:
        for frame, box in zip(video.decode(video=0), boxes, strict=True):
            for camera, detected in zip(cameras, (box[None], np.zeros((0, 4))), strict=True):
                camera.follow(frame.to_ndarray(format="rgb24"), detected, (320, 240))
                assert not camera.offset.any()
    result = detect.run(**flags, zone=EVERYWHERE, look_ahead=False)
    assert (result["tracks"], result["counts"]["zone1"]["entries"]) == (1, 1)


def test_a_pan_is_found_under_a_plain_sky_and_in_noise():
    rng, camera = np.random.default_rng(0), Camera()
    for pan in range(0, 200, 20):
        image = GROUND[:, pan : pan + 640].copy()
        image[:240] = 200
        camera.follow(image + rng.integers(0, 12, image.shape, dtype=np.uint8), np.zeros((0, 4)), SIZE)
    np.testing.assert_allclose(camera.offset, (-180, 0), atol=5)


@both
@pytest.mark.parametrize("new_size", [(160, 120), (400, 224)])
def test_tracks_lines_and_zones_follow_a_frame_that_changes_its_size(tmp_path, look_ahead, new_size):
    flags = clip(tmp_path / "a.ts", walk(sizes=((320, 240), new_size)), textured=True)
    regions = {"line": ["0.5,0,0.5,1", "200,0,200,240"], "zone": ["0.6,0,1,0,1,1,0.6,1", EVERYWHERE]}
    result = detect.run(**flags | {"nosave": False}, **regions, look_ahead=look_ahead, save_mot=True)
    counts = [totals.get("total", totals.get("entries")) for totals in result["counts"].values()]
    assert (result["tracks"], counts) == (1, [1, 1, 1, 1])
    last = np.loadtxt(f"{result['save_dir']}/tracks/a.txt", delimiter=",")[-1]
    np.testing.assert_allclose(last[2:6], np.loadtxt(flags["detections"], delimiter=",")[-1, 2:6], atol=2)


@both
@pytest.mark.parametrize(("gap", "objects", "seconds"), [(600, 2, 3.8), (12, 2, 3.8), (1, 1, 4.9)])
def test_no_id_outlasts_a_long_time_without_frames(tmp_path, look_ahead, gap, objects, seconds):
    shots = [(n / 10 + gap * (n >= 20), (160, 120), box_at(0.46 + 0.08 * (n >= 20), 0.5, 0.22, 0.4)) for n in range(40)]
    result = detect.run(**clip(tmp_path / "a.mkv", shots), line="0.5,0,0.5,1", zone=EVERYWHERE, look_ahead=look_ahead)
    line, zone = result["counts"].values()
    assert (result["tracks"], zone["entries"], line["total"]) == (objects, objects, 2 - objects)
    assert zone["seconds"] == seconds


@both
def test_a_time_lapse_has_no_gaps(tmp_path, look_ahead):
    shots = [(60 * n, (160, 120), box_at(0.5, 0.5, 0.2, 0.4)) for n in range(8)]
    result = detect.run(**clip(tmp_path / "a.mp4", shots), zone=EVERYWHERE, look_ahead=look_ahead)
    assert (result["tracks"], result["boxes"], result["counts"]["zone1"]["entries"]) == (1, 8, 1)


def test_shares_past_the_edge_or_beside_pixels_are_read_as_meant(tmp_path):
    lines = ["0.5,0,0.5,1.02", "0.5,-0.1,0.5,1.5", "0.5,0,0.5,240", "160,0,160,1", "160.5,0.5,160.5,239.5"]
    counts = detect.run(**clip(tmp_path / "a.ts", walk()), line=lines, zone="0.4,0,1.01,0,1.01,1,0.4,1,0.4,0")["counts"]
    assert [totals.get("total", totals.get("entries")) for totals in counts.values()] == [1] * 6


def leg(start, end, from_point, to_point=None, confidence=0.9, class_id=0):
    """A track of a 40x80 box, from one time in seconds to another: by frame, its box, class and confidence."""
    frames = range(round(10 * start), round(10 * end) + 1)
    points = np.linspace(from_point, to_point or from_point, len(frames))
    return {frame: (box_at(*point), class_id, confidence) for frame, point in zip(frames, points, strict=True)}


def events_of(*tracks):
    """At a zone that is the whole frame, and an upright line at x=320. The tracks' ids count from 1."""
    line, zone = Region("line", ((320, 0), (320, 480))), Region("zone", ((0, 0), (1, 0), (1, 1), (0, 1)))
    scene = SceneCounter(replace(DEFAULTS, line=Lines("", (line,)), zone=Zones("", (zone,))), SIZE, ["cat", "dog"])
    events = []
    for frame in range(max(map(max, tracks)) + 1):
        ids = [track_id for track_id, track in enumerate(tracks, 1) if frame in track]
        columns = [[tracks[track_id - 1][frame][column] for track_id in ids] for column in range(3)]
        events += scene.see(Moment(frame + 1, frame / 10), found(*columns).with_columns(track_id=np.array(ids, int)))
    return events + scene.finish()


COMES = leg(0, 4, (100, 200), (300, 200))  # up to a post at the line


@pytest.mark.parametrize(
    ("tracks", "entries", "crossings"),
    [
        pytest.param([COMES, leg(5, 8, (350, 200), (500, 200))], 1, 1, id="walks behind a post"),
        pytest.param([COMES, leg(11, 14, (345, 200), (500, 200))], 1, 1, id="waits behind it"),
        pytest.param([COMES, leg(3.8, 8, (330, 200), (500, 200))], 1, 1, id="shows on both of its sides"),
        pytest.param(
            [leg(0, 2, (99, 99)), leg(6, 6.3, (99, 99)), leg(9, 12, (99, 99))], 1, 0, id="stands and flickers"
        ),
        pytest.param([COMES, leg(14, 17, (350, 200), (500, 200))], 2, 0, id="another, much later"),
        pytest.param([COMES, leg(5, 8, (350, 380), (500, 380))], 2, 0, id="another, elsewhere"),
        pytest.param([COMES, leg(5, 8, (350, 200), (500, 200), class_id=1)], 2, 0, id="another class"),
        pytest.param([COMES, leg(5, 8, (300, 200), (150, 200))], 2, 0, id="in by a door, and another out"),
        pytest.param([COMES, leg(1, 8, (280, 200))], 2, 0, id="another, that was there before"),
        pytest.param([leg(0, 2, (620, 200)), leg(3, 5, (620, 200))], 2, 0, id="two at the frame's edge"),
        pytest.param([COMES, *(leg(5, 8, (350, y), (500, y)) for y in (200, 220))], 2, 1, id="one in and two out"),
        pytest.param([COMES | leg(7, 9, (300, 200)), leg(4.5, 9, (280, 220))], 2, 0, id="the lost one comes back"),
        pytest.param([COMES, leg(1, 9, (500, 400), confidence=0.3)], 1, 0, id="a statue"),
        pytest.param([COMES, leg(1, 9, (500, 400), confidence=0.6)], 2, 0, id="one that stands"),
        pytest.param([COMES, leg(1, 9, (300, 400), (400, 400), 0.3)], 2, 1, id="a faint one that moves"),
        pytest.param([leg(0, 4, (99, 99), (300, 99), 0.4), leg(1, 9, (500, 400), None, 0.3)], 2, 0, id="a weak model"),
    ],
)
def test_each_object_counts_once_however_many_tracks_it_has(tracks, entries, crossings):
    kinds = [event.kind for event in events_of(*tracks)]
    assert (kinds.count("enter"), kinds.count("leave"), kinds.count("in") + kinds.count("out")) == (
        (entries, entries, crossings)
    )


def test_a_visit_keeps_its_first_id_and_its_time_while_hidden():
    entry, leaving = (event for event in events_of(COMES, leg(7, 9, (345, 200), (450, 200))) if event.region == "zone")
    assert (entry.moment.seconds, leaving.track_id, leaving.seconds_inside) == (0, 1, 9)


def test_a_generated_crowd_behind_posts_is_counted_within_a_tenth(tmp_path):
    _, true, *ours = compared(write_sequence(tmp_path / "square", seed=7, seconds=25), None, range(2)).sum(1)
    assert true.min() > 100
    np.testing.assert_allclose(ours, [true, true], rtol=0.1)
