"""tests/stored/format7 has a run whose detector has finished, and a finished one with a second look and its export."""

import zipfile
from pathlib import Path

import pytest
from blocks_data import write_blocks
from helpers import ROOT

import train
import val
from utils.storage.checkpoints import load_checkpoint


@pytest.fixture
def blocks():
    with zipfile.ZipFile(ROOT / "tests" / "stored" / "format7" / "runs.zip") as archive:
        archive.extractall("runs")
    return write_blocks(Path("blocks"))


@pytest.mark.parametrize("file", ["best.safetensors", "best.onnx"])
def test_the_second_look_scores_as_it_did(blocks, file):
    look = load_checkpoint(Path("runs/finished/weights/last.safetensors")).state["look"]
    assert look["map50_95"] > look["map50_95_without"] + 0.05
    for refine, key in ((None, "map50_95"), (False, "map50_95_without")):
        scored = val.run(
            weights=f"runs/finished/weights/{file}", data=blocks, refine=refine, device="cpu", noplots=True
        )
        assert scored["map50_95"] == pytest.approx(look[key], abs=0.02)


def test_a_run_that_awaits_its_second_look_gets_it(blocks):
    stored = load_checkpoint(Path("runs/unfinished/weights/best.safetensors")).metrics["map50_95"]
    look = train.run(resume="runs/unfinished", data=blocks)["second_look"]
    assert look["map50_95_without"] == pytest.approx(stored, abs=0.02)
