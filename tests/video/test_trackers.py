"""Both trackers, on objects whose true paths are known."""

import pickle

import numpy as np
import pytest
from helpers import SHARED, needs_shared
from hypothesis import given, settings
from hypothesis import strategies as st
from moving import COLORS, GROUND, SIZE, TRACKERS, box_at, found, id_near, sighting, track

from benchmarks.tracking import hota, our_rows, true_rows
from utils.video.tracking.live import LiveTracker
from utils.video.tracking.look_ahead import LookAheadTracker
from utils.video.tracking.matching import Sighting

both = pytest.mark.parametrize("kind", TRACKERS)


def all_ids(frames):
    return {track_id for frame in frames for track_id in frame.track_id.tolist()}


@both
@pytest.mark.parametrize("rate", [3, 10, 60])
def test_two_objects_that_pass_each_other_keep_their_ids_at_any_frame_rate(kind, rate):
    times = np.arange(4 * rate + 1) / rate
    frames = track(kind, [sighting(t, found([box_at(200 + 60 * t, 200), box_at(440 - 60 * t, 215)])) for t in times])
    assert all_ids(frames) == {1, 2}
    assert id_near(frames[0], 200, 200) == id_near(frames[-1], 440, 200)


@both
def test_time_stamps_carry_a_track_over_dropped_frames_and_a_reconnect(kind):
    times = [*np.arange(0, 1, 0.04), 1.3, 1.34, 1.9, *np.arange(5, 5.5, 0.04)]
    frames = track(kind, [sighting(t, found([box_at(60 + 80 * t, 200), box_at(300, 380)])) for t in times])
    assert all_ids(frames) == {1, 2}


@both
def test_a_camera_that_jerks_by_more_than_an_object_loses_no_id(kind):
    pans = [0] * 10 + [45, 90, 135] + [135] * 10 + [90, 45] + [45] * 5
    scenes = [[box_at(x - pan, 200, 30, 60) for x in (250, 295, 340)] for pan in pans]
    alike = [COLORS[0]] * 3
    frames = track(kind, [sighting(n / 25, found(scenes[n]), pan, alike) for n, pan in enumerate(pans)])
    assert all_ids(frames) == {1, 2, 3}
    assert {id_near(frame, 250 - pan, 200) for frame, pan in zip(frames, pans, strict=True)} == {frames[0].track_id[0]}


@both
def test_the_class_is_voted_and_a_weak_box_continues_a_track_but_starts_none(kind):
    def objects(n):
        confidence = [0.15 if 10 <= n < 20 else 0.9, 0.15]
        return found([box_at(100 + 3 * n, 200), box_at(500, 300)], [1 if n % 5 == 4 else 0, 0], confidence)

    frames = track(kind, [sighting(n / 25, objects(n)) for n in range(30)])
    assert [(frame.track_id.tolist(), frame.classes.tolist()) for frame in frames] == [([1], [0])] * 30
    assert not any(frame.estimated.any() for frame in frames)


@both
@pytest.mark.parametrize("step", [3.3, 5])
def test_an_object_that_slides_in_and_out_at_the_edges_has_one_id(kind, step):
    boxes = np.clip([box_at(160, y, 30, 60) for y in np.arange(-25, 100, step)], 0, None)
    for path in (boxes, boxes[::-1]):
        assert all_ids(track(kind, [sighting(n / 30, found([box])) for n, box in enumerate(path)])) == {1}


@both
def test_a_box_in_a_single_frame_gets_no_id(kind):
    frames = track(kind, [sighting(n / 25, found([box_at(300, 200)] if n == 5 else [])) for n in range(10)])
    assert len(frames) == 10 and all_ids(frames) == set()


def test_only_looking_ahead_fills_an_occlusion():
    def objects(n):
        return found([] if 30 <= n < 90 else [box_at(60 + 3 * n, 200)])

    sightings = [sighting(n / 25, objects(n)) for n in range(120)]
    ahead, live = track(LookAheadTracker, sightings), track(LiveTracker, sightings)
    assert [id_near(frame, 60 + 3 * n, 200) for n, frame in enumerate(ahead)] == [1] * 120
    assert [n for n, frame in enumerate(ahead) if frame.estimated[0]] == list(range(30, 90))
    assert len(live[60]) == 0


@both
def test_looks_decide_where_motion_cannot(kind):
    """Two objects stand side by side, are hidden, and come back one above the other."""
    for colors in (COLORS[:2], COLORS[1::-1]):
        before = [sighting(n / 25, found([box_at(278, 240, 40, 40), box_at(322, 240, 40, 40)])) for n in range(25)]
        hidden = [sighting(1 + n / 25, found([])) for n in range(40)]
        stacked = found([box_at(300, 218, 40, 40), box_at(300, 262, 40, 40)])
        frames = track(kind, before + hidden + [sighting(2.6 + n / 25, stacked, 0, colors) for n in range(25)])
        red_y = 218 if colors[0] == COLORS[0] else 262
        assert id_near(frames[0], 278, 240) == id_near(frames[-1], 300, red_y)


@both
def test_a_long_video_keeps_its_ids_and_holds_no_more_at_its_end(kind):
    """One object stays, and is hidden for a second in every seven. Others pass through, one in every four seconds."""
    tracker, frames, sizes = kind(np.array([0.25])), [], []
    for n in range(1200):
        stays = [] if n % 70 >= 60 else [box_at(100, 100)]
        passes = [box_at(40 + 14 * (n % 40), 350)]
        frames += tracker.push(Sighting(n / 10, SIZE, GROUND[:, :640].copy(), found(stays + passes)))
        if n % 30 == 0:
            sizes.append(len(pickle.dumps(tracker)))
    frames += tracker.finish()
    assert len(frames) == 1200
    assert len({id_near(frame, 100, 100) for n, frame in enumerate(frames) if n % 70 < 60}) == 1
    assert all_ids(frames) == set(range(1, 32))
    assert max(sizes[20:]) < 1.2 * max(sizes[:20])


BOXES = st.builds(box_at, st.integers(0, 640), st.integers(0, 480), st.floats(0.5, 600), st.floats(0.5, 600))
FRAMES = st.lists(st.tuples(st.sampled_from([1e-4, 0.04, 1, 500]), st.lists(BOXES, max_size=4)), max_size=12)


@both
@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(FRAMES)
def test_any_boxes_at_any_times_give_each_frame_one_answer_with_no_id_twice(kind, frames):
    repeated = [frame for frame in frames for _ in range(4)]
    times = np.cumsum([step for step, _ in repeated])
    answers = track(kind, [sighting(t, found(boxes)) for t, (_, boxes) in zip(times, repeated, strict=True)])
    assert len(answers) == len(repeated)
    for answer in answers:
        assert len(set(answer.track_id)) == len(answer) and np.isfinite(answer.boxes_xyxy).all()


@needs_shared
@pytest.mark.parametrize(("look_ahead", "least"), [(False, 53.6), (True, 56.6)])
def test_hota_on_public_detections_is_past_the_peers(look_ahead, least):
    pytest.importorskip("trackers.eval", reason="needs Roboflow's trackers, which .ci/run installs")
    sequences = [SHARED / "mot" / name for name in ("TUD-Campus", "TUD-Stadtmitte")]
    assert np.mean([hota(true_rows(folder), our_rows(folder, 1, look_ahead)) for folder in sequences]) >= least
