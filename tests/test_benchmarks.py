"""The GPU benchmark's own arithmetic, and its reading of nvidia-smi."""

import os
import sys
import time

import pytest
from helpers import write

from benchmarks.gpu import Trained, measure


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for nvidia-smi is a shell script")
def test_only_the_warm_epochs_count_towards_the_step(tmp_path, monkeypatch):
    level = write(tmp_path / "level", "10\n")
    script = f"#!/bin/sh\nwhile :; do cat {level}; echo '[N/A]'; sleep 0.02; done\n"
    write(tmp_path / "bin" / "nvidia-smi", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    ends = []

    def train():
        for percent in (10, 90, 90, 90, 90):
            level.write_text(f"{percent}\n")
            time.sleep(0.4)
            ends.append(time.monotonic())
        return Trained(ends, 0.5)

    figures = measure(train, 100, "any")
    assert figures["gpu_busy_percent"] == 90
    assert figures["step_images_per_s"] == pytest.approx(200 / (ends[3] - ends[1]))
    assert figures["run_images_per_s"] < 500 / (ends[-1] - ends[0])
