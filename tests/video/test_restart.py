"""Events, minutes and totals go on over lost connections, stops and kills. The clock here is made up."""

import csv
import json
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from helpers import write
from hypothesis import given, settings
from hypothesis import strategies as st
from moving import SIZE, box_at, found

from utils.core.tiling import Framing
from utils.errors import InputError
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings
from utils.video.frames import Frame, SourceEnd
from utils.video.outputs.counting import Counting
from utils.video.outputs.tally import Totals
from utils.video.sources import Source

CAMERA = Source("stream", "rtsp://127.0.0.1/live", "=shop, é", "shop")
REGIONS = {"line": "door=320,0,320,300", "zone": "-bay=0,350,200,350,200,480,0,480"}
SETTINGS = resolve_settings(DetectSettings, {**REGIONS, "exist_ok": True})
NOON = 1_800_014_400.0
RATE = 2


class Shop:
    """A car is parked in the bay, and every 10 s someone walks through the door."""

    def __init__(self, folder, patch):
        self.folder, self.now, self.is_parked = Path(folder), NOON, True
        patch.setattr(time, "time", lambda: self.now)
        self.start()

    def start(self):
        self.totals, self.began, self.ids = Totals(), self.now, {}
        self.stage = Counting(self.folder, SETTINGS, ["@thing"], [CAMERA], self.totals)

    def watch(self, seconds):
        for _ in range(RATE * seconds):
            self.now += 1 / RATE
            walker, phase = divmod(self.now, 10)
            boxes = {"car": box_at(100, 420)} if self.is_parked else {}
            boxes |= {walker: box_at(170 + 60 * phase, 100)} if phase <= 5 else {}
            ids = [self.ids.setdefault(key, len(self.ids) + 1) for key in boxes]
            seconds = self.now - self.began
            frame = Frame(CAMERA, Framing(64), SIZE, None, round(seconds * RATE), seconds, live=True, clock=self.now)
            self.stage.process(frame, found(list(boxes.values())).with_columns(track_id=np.array(ids, np.int64)))
            self.stage.tick()

    def drop(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.stage.tick()
        self.ids = {f"lost {number}": number for number in self.ids.values()}  # a tracker gives new ids

    def stop(self):
        self.stage.end_source(SourceEnd(CAMERA))
        self.stage.close(failed=False)

    def restart(self, after, is_killed=False):
        if is_killed:
            self.stage.close(failed=True)
            for name in ("events.csv", "minutes.csv"):
                with (self.folder / name).open("ab") as file:
                    file.write(b"\"'=shop, \xc3")
        else:
            self.stop()
        self.now += after
        self.start()

    def rows(self, name="events.csv"):
        return list(csv.DictReader((self.folder / name).read_text("utf-8").splitlines()))

    def counts(self):
        return self.totals.to_dict()["counts_by_source"][CAMERA.name]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    shop = Shop(tmp_path, monkeypatch)
    yield shop
    shop.stage.close(failed=False)


def clock_of(text):
    return datetime.fromisoformat(text).timestamp()


def test_events_have_the_clock_time_and_each_watched_minute_has_a_row(shop):
    shop.watch(90)
    assert [row["name"] for row in shop.rows("minutes.csv")] == ["door", "'-bay"]  # while it runs
    shop.drop(100)
    shop.watch(20)
    shop.stop()
    crossings = [clock_of(row["time"]) - NOON for row in shop.rows() if row["name"] == "door"]
    assert crossings == pytest.approx([*np.arange(2.5, 90, 10), 192.5, 202.5], abs=0.5)
    door = [row for row in shop.rows("minutes.csv") if row["name"] == "door"]
    figures = [(clock_of(row["minute"]) - NOON, int(row["out"]), float(row["seconds_watched"])) for row in door]
    assert figures == [(0, 6, 59), (60, 3, 30.5), (180, 2, 19.5)]


def test_frames_that_a_slow_model_holds_up_are_no_break(shop, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: shop.now + 8)
    shop.watch(30)
    assert shop.counts()["door"]["out"] == 3


STEPS = st.tuples(st.integers(3, 50), st.sampled_from(["drop", "stop", "kill"]), st.sampled_from([6, 20, 70, 200]))


@settings(max_examples=15)
@given(st.lists(STEPS, min_size=1, max_size=4))
def test_no_event_is_lost_or_repeated_whatever_happens(steps):
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        shop = Shop(folder, patch)
        for seconds, what, pause in steps:
            shop.watch(seconds)
            written = shop.rows()
            shop.drop(pause) if what == "drop" else shop.restart(pause, is_killed=what == "kill")
            assert shop.rows()[: len(written)] == written
        shop.watch(12)
        shop.stop()
        events, minutes, counts = shop.rows(), shop.rows("minutes.csv"), shop.counts()

    kinds = Counter(row["event"] for row in events)
    assert len({(row["event"], row["track"]) for row in events}) == len(events)
    assert len({(row["minute"], row["name"]) for row in minutes}) == len(minutes)
    assert counts["door"]["classes"]["@thing"]["out"] == kinds["out"] > 0
    by_minute = Counter(clock_of(row["time"]) // 60 for row in events if row["event"] == "out")
    assert by_minute == +Counter({clock_of(row["minute"]) // 60: int(row["out"]) for row in minutes[::2]})
    assert (counts["-bay"]["entries"], kinds["enter"], kinds["leave"]) == (1, 1, 0)  # the car has not moved
    assert sum(int(row["entries"]) for row in minutes) == 1


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_visit_that_lasts_over_a_restart_is_one_visit(shop, is_killed):
    shop.watch(20)
    shop.restart(30, is_killed)
    shop.watch(20)
    shop.is_parked = False
    shop.watch(20)
    entry, leaving = (row for row in shop.rows() if row["name"] == "'-bay")
    assert (entry["event"], leaving["event"], entry["track"]) == ("enter", "leave", leaving["track"])
    assert float(leaving["seconds_inside"]) == shop.counts()["-bay"]["seconds"] == pytest.approx(70, abs=1)


@pytest.mark.parametrize(("pause", "is_parked"), [(30, False), (700, True)])
def test_a_visit_ends_where_the_picture_did_if_the_object_is_gone_or_the_break_is_long(shop, pause, is_parked):
    shop.watch(20)
    shop.drop(pause)
    assert shop.counts()["-bay"]["occupancy"] == 0
    shop.is_parked = is_parked
    shop.watch(20)
    _, leaving, *later = (row for row in shop.rows() if row["name"] == "'-bay")
    assert (leaving["event"], clock_of(leaving["time"]), len(later)) == ("leave", NOON + 20, is_parked)


def test_a_kill_keeps_the_highest_occupancy(shop):
    write(
        shop.folder / "unfinished.json", json.dumps({"counts_by_source": {CAMERA.name: {"-bay": {"max_occupancy": 7}}}})
    )
    shop.restart(1, is_killed=True)
    assert shop.counts()["-bay"]["max_occupancy"] == 7
    write(shop.folder / "unfinished.json", bytes(50))  # as after a power cut
    shop.restart(1, is_killed=True)


def test_the_events_of_an_earlier_release_stay_and_get_the_new_column(shop):
    shop.stop()
    write(
        shop.folder / "events.csv",
        "source,frame,seconds,name,event,track,class,seconds_inside\r\nold,9,0.3,a,in,1,b,\r\n",
    )
    shop.start()
    shop.watch(5)
    old, *new = shop.rows()
    assert (old["source"], old["frame"], old["time"]) == ("old", "9", "") and all(row["time"] for row in new) and new


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("events.csv", b",", b";", r"events\.csv:1: has other columns"),
        ("events.csv", b",out,", b",out,x", r"events\.csv:3: cannot be read"),
        ("minutes.csv", b",1\r\n", b",2\r\n", r"minutes\.csv:2: cannot be read \(it is of a newer release"),
    ],
)
def test_tables_that_cannot_be_gone_on_with_are_refused_and_left_as_they_are(shop, name, old, new, message):
    shop.watch(10)
    shop.stop()
    write(shop.folder / name, (shop.folder / name).read_bytes().replace(old, new))
    before = {file: file.read_bytes() for file in shop.folder.iterdir()}
    with pytest.raises(InputError, match=message):
        shop.start()
    assert before == {file: file.read_bytes() for file in shop.folder.iterdir()}
