"""What detect.py leaves when a kill or a full disk ends it in the middle of a file's video."""

import json
import os
import subprocess
import sys
from pathlib import Path

import av
import cv2
import pytest
from helpers import ROOT
from streams import write_video

import detect

OUT = Path("runs", "detect", "exp")
FRAMES = 60
KILLED = """
import os, signal, detect
from utils.video.outputs import tally
from utils.video.outputs.video_file import VideoFile

def process(self, frame, found, real=VideoFile.process):
    if frame.seconds >= 1.6:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(self, frame, found)

VideoFile.process, tally.SAVE_SECONDS = process, 0
detect.main()
"""
FULL = """
import resource, sys, detect
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop(1)),) * 2)
sys.exit(detect.main())
"""


@pytest.fixture
def flags(demo_onnx, tmp_path):
    return {
        "weights": demo_onnx,
        "source": write_video(tmp_path / "a.mp4", FRAMES, rate=25),
        "zone": "all=0,0,1,0,1,1,0,1",
    }


def run(script, flags, *arguments):
    words = [f"--{key}={value}" for key, value in flags.items()]
    line = [sys.executable, "-B", "-c", script, *map(str, arguments), *words, "--json"]
    return subprocess.run(line, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)


def frame_count(path):
    with av.open(str(path)) as container:
        return sum(1 for _ in container.decode(video=0))


def test_a_kill_leaves_a_video_that_plays_and_the_totals(flags):
    assert run(KILLED, flags).returncode == -9
    totals = json.loads((OUT / "unfinished.json").read_text())
    assert totals["images"] >= 41 and totals["boxes"] and totals["counts"]["all"]["entries"]
    assert 32 <= frame_count(OUT / "a.mp4") <= 40


def test_a_full_disk_leaves_a_video_that_plays_and_the_totals(flags):
    whole = Path(detect.run(**flags, name="whole")["save_dir"])
    assert {path.name for path in whole.iterdir()} == {"a.mp4", "events.csv", "minutes.csv"}
    assert cv2.VideoCapture(str(whole / "a.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == FRAMES

    done = run(FULL, flags, (whole / "a.mp4").stat().st_size * 3 // 4)
    assert done.returncode == 1 and "a.mp4: cannot be written" in done.stderr and "Traceback" not in done.stderr
    assert 0 < frame_count(OUT / "a.mp4") < FRAMES
    assert f"all: {json.loads(done.stdout)['counts']['all']['entries']} entered" in done.stderr
