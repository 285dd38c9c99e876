"""Lines and zones: how they are typed, what they count, and where the counts go."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import command, flags_of, write
from hypothesis import given
from hypothesis import strategies as st
from moving import SIZE, box_at, found, write_walkers
from streams import write_video

import detect
from utils.compat.flags import translate, yolov5_flags
from utils.errors import InputError
from utils.settings.parser import Parser
from utils.settings.regions import Lines, Region, Zones
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings
from utils.video.counting.counters import Moment
from utils.video.counting.scene import SceneCounter

DEFAULTS = resolve_settings(DetectSettings, {})
DOOR = Region("door", ((100, 200), (300, 200)))
YARD = Region("yard", ((100, 100), (300, 100), (300, 300), (100, 300)))


def counted(path, lines=(), zones=(), anchor="center"):
    """The events and totals of one 40x80 object, which is at each of these points for 0.1 s. None is not seen."""
    settings = replace(DEFAULTS, line=Lines("", tuple(lines)), zone=Zones("", tuple(zones)), anchor=anchor)
    counter = SceneCounter(settings, SIZE, ["cat"])
    events = []
    for number, point in enumerate(path):
        objects = found([box_at(*point)] if point else [])
        events += counter.see(Moment(number + 1, number / 10), objects.with_columns(track_id=objects.classes + 1))
    events += counter.finish()
    (totals,) = counter.counts.values()
    return [(event.kind, event.moment.frame) for event in events], totals.to_dict()


def down(*ys, x=200):
    return [(x, y) for y in ys]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (down(150, 190, 210, 250), [("in", 3)]),
        (down(250, 150, 250), [("out", 2), ("in", 3)]),
        (down(150, 198, 202, 197, 203, 199, 204, 250), [("in", 7)]),
        (down(150, *[203, 197] * 20), [("in", 40)]),
        (down(150, 203, 197, 150), []),
        (down(150, 190, 205), [("in", 3)]),
        ([*down(150), None, None, *down(250)], [("in", 4)]),
        (down(150, 250, x=320), []),
        ([(280, 150), (290, 205), (320, 205), (350, 195), (350, 150)], [("in", 2)]),
        ([(200, 150), (350, 150), (350, 250), (200, 250), (200, 150)], [("out", 5)]),
    ],
)
def test_a_line_counts_each_true_crossing_once(path, expected):
    assert counted(path, [DOOR])[0] == expected


@given(st.lists(st.integers(160, 240), max_size=30), st.sampled_from([100, 300]), st.floats(0, 6.28))
def test_crossings_add_up_to_where_the_object_ends_for_a_line_at_any_angle(ys, last_y, angle):
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    def turned(points):
        return [tuple((turn @ np.subtract(point, 200) + 200).tolist()) for point in points]

    events, totals = counted(turned(down(100, *ys, last_y)), [Region("door", tuple(turned(DOOR.points)))])
    assert totals["in"] - totals["out"] == (1 if last_y == 300 else 0)
    assert [kind for kind, _ in events] == (["in", "out"] * 20)[: len(events)]


def test_the_anchor_is_the_point_that_counts():
    assert counted(down(100, 190), [DOOR])[0] == []
    assert counted(down(100, 190), [DOOR], anchor="bottom")[0] == [("in", 2)]


@pytest.mark.parametrize(
    ("path", "expected", "seconds"),
    [
        (down(50, 150, 200, 250, 350), [("enter", 2), ("leave", 5)], 0.3),
        (down(50, 102, 98, 103, 97, 150, 50), [("enter", 2), ("leave", 7)], 0.5),
        (down(150, 50, 150, 150), [("enter", 1), ("leave", 2), ("enter", 3), ("leave", 4)], 0.2),
        (down(150, *[95] * 30, 150), [("enter", 1), ("leave", 2), ("enter", 32), ("leave", 32)], 0.1),
        ([*down(150, 150), *[None] * 50], [("enter", 1), ("leave", 2)], 0.1),
    ],
)
def test_a_zone_counts_entries_and_the_time_inside(path, expected, seconds):
    events, totals = counted(path, zones=[YARD])
    assert events == expected
    assert (totals["seconds"], totals["max_occupancy"]) == (seconds, 1)


def test_counts_are_in_the_json_in_the_events_and_on_the_video(tmp_path):
    regions = ["--line", "=door=160,0,160,240", "--line", "0,0.5,1,0.5", "--zone", "100,0,220,0,220,120,100,120"]
    done = command("detect", *flags_of(write_walkers(tmp_path)), *regions, "--json", cwd=tmp_path)
    counts = json.loads(done.stdout)["counts"]
    crossings, visits = {"in": 1, "out": 1, "total": 2}, {"entries": 1, "seconds": 2.1}
    assert counts["=door"] == {"kind": "line", **crossings, "classes": {"object": crossings}}
    assert counts["line2"]["total"] == 0
    assert counts["zone1"] == {
        "kind": "zone",
        **visits,
        "occupancy": 0,
        "max_occupancy": 1,
        "classes": {"object": visits},
    }
    with Path("runs/detect/exp/events.csv").open() as file:
        rows = [(row["name"], row["event"], row["seconds"], row["track"], row["class"]) for row in csv.DictReader(file)]
    assert sorted(rows) == [
        ("'=door", "in", "2.0", "2", "object"),
        ("'=door", "out", "1.9", "1", "object"),
        ("zone1", "enter", "0.9", "1", "object"),
        ("zone1", "leave", "3.0", "1", "object"),
    ]
    with av.open("runs/detect/exp/frames.mp4") as video:
        corners = [frame.to_ndarray(format="rgb24")[:70, :30, 0] for frame in video.decode(video=0)]
    assert (corners[-1] > 200).sum() > (corners[0] > 200).sum() > 100  # the totals by class have been added


def test_counts_of_several_sources_add_up(demo_onnx, tmp_path, capsys):
    videos = [write_video(tmp_path / name, frames=8) for name in ("a.mp4", "b.mp4")]
    flags = {"weights": demo_onnx, "zone": {"all": "0,0,1,0,1,1,0,1"}, "line": "far=900,0,900,99", "nosave": True}
    one, both = (detect.run(**flags, source=source)["counts"]["all"] for source in (videos[0], videos))
    assert (both["entries"], both["max_occupancy"]) == (2 * one["entries"], 2 * one["max_occupancy"]) != (0, 0)
    assert "far lies outside the 320x240 frame" in capsys.readouterr().err


def settings_of(*words):
    flags = Parser(DetectSettings, "", yolov5_flags("detect")).parse_flags(words)
    return resolve_settings(DetectSettings, translate("detect", flags))


@pytest.mark.parametrize(
    "typed",
    [
        ["--line", "100,200,300,200", "--line", "1,2,3,4"],
        ["--line", "100", "200", "300", "200", "--line", "1,2", "3,4"],
        ["--line", "(100, 200), (300, 200)", "1,2,3,4"],
        "line: [[100, 200, 300, 200], [[1, 2], [3, 4]]]",
        "line:\n    - 100,200,300,200\n    - line2: [1, 2, 3, 4]",
        "line: {line1: [[100, 200], [300, 200]], line2: '1,2,3,4'}",
    ],
)
def test_lines_as_users_type_them(typed, tmp_path):
    words = ["--hyp", str(write(tmp_path / "a.yaml", f"detect:\n  {typed}"))] if isinstance(typed, str) else typed
    assert settings_of(*words).line.regions == (Region("line1", DOOR.points), Region("line2", ((1, 2), (3, 4))))


def test_line_with_one_number_is_still_short_for_line_thickness():
    settings = settings_of("--line", "3")
    assert (settings.line_thickness, settings.is_tracking) == (3, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"line": "1,2,3"}, "--line: expected two points"),
        ({"line": "1,2,3,x"}, "--line: expected two points"),
        ({"line": "1,2,3,nan"}, "--line: expected two points"),
        ({"line": "1,2,1,2"}, "the same point"),
        ({"zone": "1,2,3,4"}, "--zone: expected 3 to 1,000 corners"),
        ({"zone": "0,0,9,9,9,0,0,9"}, "List the corners in order"),
        ({"zone": "0,0,0.9,0.1,0.1,0.5,0.6,0.7"}, "two sides of the zone cross at 0.3.*List the corners in order"),
        ({"zone": "50,0,80,90,5,35,95,35,20,90"}, "two sides of the zone cross"),
        ({"line": "0.5,0,320,480"}, "mixes shares of the frame with pixels"),
        ({"line": "a=1,2,3,4", "zone": "a=0,0,9,0,9,9"}, "2 are named 'a'"),
        ({"line": ["1,2,3,4"] * 101}, "the limit is 100"),
    ],
)
def test_a_wrong_region_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        detect.run(**flags)
