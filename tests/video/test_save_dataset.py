"""What --save-dataset leaves out, and the order in which it puts the rest."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from helpers import SAMPLE, write

import detect
from utils.core.images import read_image, write_image
from utils.datasets.choosing import doubt_per_box, labelling_order
from utils.datasets.load import load_dataset
from utils.datasets.seen_images import SeenImages
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS


def saved(weights, source, **flags):
    """The data set's folder, the names of its sources in their order, and what --json gives."""
    result = detect.run(weights=weights, source=source, save_dataset="yolo", nosave=True, **flags)
    folder = Path(result["save_dir"], "dataset")
    rows = csv.DictReader((folder / "order.csv").read_text().splitlines())
    return folder, [Path(row["source"]).name for row in rows], result


def test_an_object_of_a_doubtful_class_has_one_box():
    checkpoint = load_checkpoint(DEMO_WEIGHTS)
    weights = {name: tensor.clone() for name, tensor in checkpoint.weights.items()}
    for name in weights:  # classes 0 and 1 become so alike that neighbouring cells choose differently
        if ".outputs." in name:
            weights[name][5] = 1.2 * weights[name][4] - (0.1 if name.endswith("bias") else 0)
    save_checkpoint(Path("confused.safetensors"), replace(checkpoint, weights=weights))
    folder, _, result = saved("confused.safetensors", SAMPLE)
    unstacked = detect.run(weights="confused.safetensors", source=SAMPLE, nosave=True, agnostic_nms=True)
    assert len(load_dataset(str(folder)).records[0].labels) == unstacked["boxes"] < result["boxes"]


def test_labelled_images_are_left_out_and_a_near_repeat_comes_last(shapes):
    records = load_dataset(str(shapes)).splits["train"][:6]
    images = {
        name: torch.from_numpy(array) for name, array in SeenImages.of(records[:1], records[1:2]).to_arrays().items()
    }
    save_checkpoint(Path("own.safetensors"), replace(load_checkpoint(DEMO_WEIGHTS), images=images))
    Path("images").mkdir()
    for name, record in zip(("trained", "scored", "labelled", "a", "b", "c"), records, strict=True):
        shutil.copy(record.path, f"images/{name}.jpg")
    write(Path("labels/labelled.txt"), "0 0.5 0.5 0.2 0.2\n")
    write_image(Path("images/a_again.png"), read_image(records[3].path))
    _, names, result = saved("own.safetensors", "images")
    assert result["images"] == 7 and sorted(names) == ["a.jpg", "a_again.png", "b.jpg", "c.jpg"]
    assert names[-1].startswith("a")


def test_doubt_counts_for_each_box_of_work():
    unsure, sure, crowded = (doubt_per_box(np.array(scores), 0.5) for scores in ([0.5], [0.99], [0.5] + [0.99] * 9))
    assert unsure > 3 * sure and unsure > 9 * crowded > 0
    assert doubt_per_box(np.zeros(0), 0.5) > 0


def test_the_order_covers_each_kind_of_image_before_it_repeats_one():
    kinds = np.repeat(np.arange(4), 5)
    looks = np.eye(4)[kinds] + np.random.default_rng(0).normal(0, 0.01, (20, 4))
    order = labelling_order(np.ones(20), looks, range(20), labelled_looks=np.eye(4)[:1])
    assert sorted(order) == list(range(20)) and sorted(kinds[order[:3]]) == [1, 2, 3]
