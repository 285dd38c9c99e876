"""Run the CUDA tests, then time our training step against a plain eager loop over the same model and data.

python -m benchmarks.gpu

It needs only the checkout: the data is generated. `--device cpu --imgsz 128` tries the benchmark without a GPU.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

import train
from models.definition import read_definition
from models.detector import Detector
from utils.checkpoints import load_checkpoint
from utils.config import resolve_settings
from utils.datasets.augment import Augmenter
from utils.datasets.batches import Batches, Phase
from utils.datasets.cache import ImageCache
from utils.datasets.load import load_dataset
from utils.datasets.shapes import write_shapes
from utils.devices.cpu import usable_cores
from utils.devices.precision import autocast, choose_precision
from utils.files import ROOT
from utils.runs import LAST
from utils.settings import TrainSettings
from utils.tiling import Framing
from utils.torch_utils import network_input, select_device
from utils.training.loss import detection_loss

CUDA_TESTS = ("tests/test_cuda.py", "tests/test_backends.py")
STEPS_PER_EPOCH = 20
WARM_EPOCHS, TIMED_EPOCHS = 2, 5


class HostBatches(Dataset):
    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __getitem__(self, step: int) -> tuple[Any, ...]:
        plan = self.batches.plan(step, Phase(1, mixing=True))
        return self.batches.render(plan), plan.boxes_xyxy, plan.classes


def plain_steps(flags: dict[str, Any], device: torch.device) -> Iterator[None]:
    """The loop that most people write: loader workers, AMP, AdamW, and the loss read back for its progress bar."""
    settings, dataset = resolve_settings(TrainSettings, flags), load_dataset(str(flags["data"]))
    model = Detector(read_definition(flags["cfg"]), dataset.names).to(device)
    augmenter = Augmenter(settings, dataset.splits["train"], ImageCache(Framing(settings.imgsz), 8e9))
    augmenter.cache.preload(augmenter.records)
    batches = HostBatches(Batches(augmenter, flags["batch_size"], model.definition.stride))
    workers = min(usable_cores() - 1, 8) if sys.platform == "linux" else 0
    loader = DataLoader(batches, None, sampler=range(10**6), num_workers=workers, pin_memory=device.type == "cuda")
    precision = choose_precision("auto", device)
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.GradScaler(device.type, enabled=precision == "fp16")
    for batch in loader:
        images, *labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        with autocast(device, precision):
            boxes, logits = model(network_input(images))
        sums = detection_loss(boxes, logits, model.head.grids(*images.shape[1:3]), *labels)
        loss = (2 * sums[0] + sums[1]) / sums[2].clamp(min=1)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        loss.item()
        yield


def plain_rate(flags: dict[str, Any], device: torch.device) -> float:
    steps = plain_steps(flags, device)
    list(islice(steps, WARM_EPOCHS * STEPS_PER_EPOCH))
    began = time.monotonic()
    return len(list(islice(steps, TIMED_EPOCHS * STEPS_PER_EPOCH))) * flags["batch_size"] / (time.monotonic() - began)


def our_rate(flags: dict[str, Any]) -> float:
    """From the run's own record of its epochs, leaving out the first ones and the validated last."""
    result = train.run(**flags, epochs=WARM_EPOCHS + TIMED_EPOCHS + 1, val_period=1000, noplots=True)
    state = load_checkpoint(Path(result["save_dir"]) / LAST).state
    assert state
    seconds = state["rows"][-2]["time"] - state["rows"][WARM_EPOCHS - 1]["time"]
    return TIMED_EPOCHS * STEPS_PER_EPOCH * flags["batch_size"] / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="0")
    parser.add_argument("--cfg", default="n")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch-size", type=int, default=32)
    options = parser.parse_args()
    device = select_device(options.device)
    tests = subprocess.call(
        [sys.executable, "-m", "pytest", "-q", "-m", "cuda", *CUDA_TESTS], cwd=ROOT, stdout=sys.stderr
    )

    variants: dict[str, dict[str, Any]] = {
        "augment on host": {"augment_on": "host"},
        "augment on device": {"augment_on": "device"},
    }
    if device.type == "cuda":
        variants["augment on device, CUDA graphs"] = {"augment_on": "device", "cuda_graphs": True}
    with tempfile.TemporaryDirectory() as scratch:
        splits = {"train": STEPS_PER_EPOCH * options.batch_size, "val": 16}
        data = write_shapes(Path(scratch), splits, (options.imgsz, options.imgsz * 3 // 4))[-1]
        # Full size and mosaic throughout, so that every step does the same work.
        flags = {**vars(options), "data": data, "project": scratch, "start_size": 1, "close_mosaic_share": 0}
        rates = {"plain loop": plain_rate(flags, device)} | {
            name: our_rate(flags | more) for name, more in variants.items()
        }
    figures = {
        name: {"images_per_s": round(rate), "ratio": round(rate / rates["plain loop"], 2)}
        for name, rate in rates.items()
    }
    print(json.dumps({"tests_passed": tests == 0 and device.type == "cuda", **figures}, indent=2))
    return tests


if __name__ == "__main__":
    sys.exit(main())
