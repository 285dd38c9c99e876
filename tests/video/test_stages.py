"""What a frame stage can rely on."""

import json
import math
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLE, wait_for
from streams import write_video

import detect
from utils.core.instances import Instances
from utils.core.tiling import Framing
from utils.inference.model_finder import ModelFinder
from utils.inference.nms import Nms
from utils.inference.predictor import PredictOptions
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings
from utils.storage.card import ModelCard
from utils.tasks.task import BOXES
from utils.video.outputs.stage import MAX_PENDING, FrameStage
from utils.video.outputs.tables import RowFile, json_line
from utils.video.sources import list_sources

OPTIONS = PredictOptions(Framing(64), Nms(0.25, 0.5, 10))


class TwoBoxes:
    """Stands in for a predictor, and records its calls."""

    card = ModelCard(("a", "b"), stride=32, imgsz=64)
    task = path = None

    def __init__(self):
        self.calls = []

    def runtime(self):
        return {"backend": "two boxes"}

    def batches(self, sizes, options, batch_size):
        return [[index] for index in range(len(sizes))]

    def predict(self, images, sizes, options):
        self.calls.append(sizes)
        return [Instances(np.array([[0.0, 0, 9, 9]] * 2), np.array([0, 1]), confidence=np.array([0.9, 0.8]))]


class Listener(FrameStage):
    def __init__(self):
        self.events, self.threads = [], set()

    def process(self, frame, found):
        self.events.append((frame.stem, len(found)))
        self.threads.add(threading.current_thread())
        return found

    def end_source(self, end):
        self.events.append(("stopped" if end.stopped_early else "ended", end.source.stem))

    def close(self, failed):
        self.events.append("failed" if failed else "closed")


class Window:
    def __init__(self, stop_after=math.inf):
        self.stop_after, self.threads = stop_after, []

    def show(self, frame):
        self.threads.append(threading.current_thread())

    def wants_to_stop(self):
        return len(self.threads) >= self.stop_after


def run_stages(stages, frames=2, predictor=None, window=None):
    sources = list_sources([str(write_video(Path("a.mp4"), frames)), str(SAMPLE)])
    finder = ModelFinder(predictor or TwoBoxes(), OPTIONS)
    detect.detect(finder, sources, stages, resolve_settings(DetectSettings, {}), window)


def test_a_stage_gets_what_the_one_before_it_gives(tmp_path):
    class NumberTheBest(FrameStage):
        def process(self, frame, found):
            return found[:1].with_columns(track=np.array([frame.number or 0]))

    before, after, window = Listener(), Listener(), Window()
    run_stages(
        [before, NumberTheBest(), RowFile(tmp_path / "a.jsonl", partial(json_line, "ab", BOXES)), after], window=window
    )
    for listener, count in ((before, 2), (after, 1)):
        video = [("a_1", count), ("a_2", count), ("ended", "a")]
        assert listener.events == [*video, (SAMPLE.stem, count), ("ended", SAMPLE.stem), "closed"]
    lines = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert [[box["track"] for box in line["boxes"]] for line in lines] == [[1], [2], [0]]
    assert window.threads == [threading.current_thread()] * 3 and threading.current_thread() not in after.threads


def test_a_run_that_is_stopped_still_ends_every_source():
    listener = Listener()
    run_stages([listener], window=Window(stop_after=1))
    assert listener.events == [("a_1", 2), ("stopped", "a"), ("stopped", SAMPLE.stem), "closed"]


def test_an_error_in_one_stage_closes_them_all():
    class FullDisk(FrameStage):
        def process(self, frame, found):
            raise OSError("full")

    before, after = Listener(), Listener()
    with pytest.raises(OSError, match="full"):
        run_stages([before, FullDisk(), after])
    assert before.events[-1] == after.events[-1] == "failed"


def test_the_model_runs_ahead_of_a_slow_stage_but_only_by_three_frames():
    predictor, leads = TwoBoxes(), []

    class Slow(FrameStage):
        def process(self, frame, found):
            if frame.number == 1:
                wait_for(lambda: len(predictor.calls) > MAX_PENDING, 10)
            leads.append(len(predictor.calls) - len(leads) - 1)
            return found

    run_stages([Slow()], frames=20, predictor=predictor)
    assert max(leads) == 3
