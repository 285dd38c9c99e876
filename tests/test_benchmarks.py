"""The benchmarks keep up with the product, and the GPU benchmark's arithmetic is right."""

import os
import sys
import time
from importlib import import_module

import pytest
from helpers import ROOT, write

from benchmarks.gpu import Trained, measure
from benchmarks.plain_loop import train
from utils.training.bench import fixed_plan

# The peer's worker runs in the peer's environment.
MODULES = sorted({file.stem for file in (ROOT / "benchmarks").glob("*.py")} - {"__init__", "peer_worker"})


@pytest.mark.parametrize("name", MODULES)
def test_a_benchmark_imports_and_is_in_the_manual(name):
    if hasattr(import_module(f"benchmarks.{name}"), "main"):
        assert f"python -m benchmarks.{name}" in (ROOT / "docs" / "benchmarks.md").read_text("utf-8")


def test_the_plain_loop_trains_our_model(tiny):
    result = train(fixed_plan(**tiny | {"epochs": 2}))
    assert len(result["epoch_ends"]) == 2
    assert 0 <= result["map50"] <= 1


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
