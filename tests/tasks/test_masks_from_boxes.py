"""check.py --masks-from, with a SAM of the real architecture but small, with seeded random weights."""

import json
from pathlib import Path

import pytest
import torch
from helpers import picture, write
from transformers import SamConfig, SamImageProcessor, SamModel

import check
from utils.datasets.load import load_dataset
from utils.errors import InputError
from utils.tasks.masks_from_boxes import Outliner


@pytest.fixture(scope="module")
def sam(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sam")
    torch.manual_seed(0)
    vision = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "global_attn_indexes": [],
        "mlp_dim": 8,
    }
    SamModel(SamConfig(vision_config=vision)).save_pretrained(folder)
    SamImageProcessor().save_pretrained(folder)
    return folder


@pytest.fixture
def data():
    for name, shade in (("a", 100), ("b", 101)):
        picture(Path(f"set/images/train/{name}.png"), (200, shade))
    write(Path("set/labels/train/a.txt"), "0 0.5 0.5 0.4 0.6\n0 0.1 0.1 0.3 0.1 0.2 0.4\n")
    write(Path("set/labels/train/b.txt"), "0 0.3 0.5 0.2 0.2\n")
    return write(Path("set/data.yaml"), "train: images/train\nnames: [cat]\ncolumns: polygon")


def test_each_box_gets_a_model_labelled_mask_and_a_stopped_run_goes_on(sam, data, monkeypatch):
    flags = {"data": data, "convert": "coco", "masks_from": sam, "device": "cpu"}
    real, done = Outliner._masks, []

    def stopping_once(self, image, boxes):
        done.append(len(image))
        if len(done) == 2:
            raise KeyboardInterrupt
        return real(self, image, boxes)

    monkeypatch.setattr(Outliner, "_masks", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        check.run(**flags)
    copy = Path(check.run(**flags)["converted"])
    assert done == [100, 101, 101]

    dataset = load_dataset(str(copy), strict=True, predict="masks")
    assert "model_labelled" in [problem.kind for problem in dataset.problems]
    left, top, right, bottom = dataset.records[0].labels.mask[0].decoded().box_xyxy
    assert 60 <= left < right <= 140 and 20 <= top < bottom <= 80
    annotations = json.loads((copy / "annotations" / "instances_train.json").read_text())["annotations"]
    assert annotations[1]["segmentation"] == [[20, 10, 60, 10, 40, 40]]  # the mask that it had


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"masks_from": "sam"}, "with --convert coco"),
        ({"masks_from": "sma", "convert": "coco"}, "give sam, or a folder"),
    ],
)
def test_mistaken_flags_are_explained(data, flags, message):
    with pytest.raises(InputError, match=message):
        check.run(data=data, **flags)
