"""What train.py does with no flags, and with the shipped YAMLs edited."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import PRETRAINED, ROOT, needs_pretrained

import train
from utils.storage.checkpoints import load_checkpoint

QUICK = {"epochs": 1, "device": "cpu", "noplots": True}


def stored(result):
    return yaml.safe_load(Path(result["save_dir"], "opt.yaml").read_text())


@needs_pretrained
def test_data_alone_starts_from_coco_weights_at_a_size_that_fits_the_images(shapes):
    shutil.copy(PRETRAINED / "yolox_nano.pth", ".")
    result = train.run(data=shapes, **QUICK)
    assert load_checkpoint(Path(result.weights)).origins[0]["name"].startswith("YOLOX")
    assert (result.imgsz, result.filter_decay, result.close_mosaic_share) == (128, 1, 0)


def test_offline_it_takes_the_shipped_weights_and_says_what_that_costs(shapes, capsys):
    assert stored(train.run(data=shapes, **QUICK))["weights"] == "scenes_n"
    assert "half the mAP" in capsys.readouterr().err


@pytest.fixture
def edited_checkout(tmp_path):
    """Runs train.py in a copy of the checkout, with some text of its configs replaced. Gives `best`."""
    checkout = tmp_path / "checkout"
    for folder in ("configs", "data", "models", "utils"):
        shutil.copytree(ROOT / folder, checkout / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "train.py", checkout)

    def run(edits, *flags):
        for file, old, new in edits:
            text = (checkout / "configs" / file).read_text()
            assert old in text
            (checkout / "configs" / file).write_text(text.replace(old, new, 1))
        subprocess.run([sys.executable, checkout / "train.py", "--epochs=1", "--noplots", *flags], check=True)
        return load_checkpoint(Path("runs/train/exp/weights/best.safetensors"))

    return run


def test_edits_to_the_model_and_to_the_defaults_reach_the_demo(edited_checkout):
    best = edited_checkout(
        [
            ("models/n.yaml", "width_multiple: 0.25", "width_multiple: 0.125"),
            ("default.yaml", "imgsz: null", "imgsz: 64"),
            ("default.yaml", "filter_decay: null", "filter_decay: 3"),
        ]
    )
    assert (len(best.weights["model.0.conv.weight"]), best.imgsz, best.settings["filter_decay"]) == (8, 64, 3)


@needs_pretrained
def test_an_edit_to_a_published_starts_model_is_used_with_its_weights(edited_checkout, shapes):
    shutil.copy(PRETRAINED / "yolox_nano.pth", ".")
    edit = ("models/yolox_nano.yaml", "separable: true", "separable: true\nactivation: ReLU")
    best = edited_checkout([edit], f"--data={shapes}")
    assert (best.definition["activation"], best.origins[0]["name"]) == ("ReLU", "YOLOX (yolox_nano.pth)")
