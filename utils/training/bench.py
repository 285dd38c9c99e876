"""Quick timings of one device, for `doctor.py --bench`."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from models.definition import read_definition
from models.detector import DetectionModel
from utils.devices.cpu import keep_freed_memory
from utils.devices.precision import DTYPES, autocast, device_precisions
from utils.settings.resolve import resolve_settings
from utils.settings.schema import TrainSettings
from utils.tasks.box_loss import detection_loss
from utils.torch_utils import network_input
from utils.training.optimization.learner import Learner

COPY_BYTES = 64 * 2**20


def median_seconds(work: Callable[[], object], device: torch.device, repeats: int = 7) -> float:
    """After two calls to warm up. Each call is timed until the device has finished it."""
    times = []
    for _ in range(2 + repeats):
        began = time.perf_counter()
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        times.append(time.perf_counter() - began)
    return statistics.median(times[2:])


def bench_device(device: torch.device) -> dict[str, Any]:
    """Host-to-device copies in GB/s, and a training step of model n in ms. What does not apply is None."""
    keep_freed_memory()
    copies: dict[str, float | None] = {"pageable": None, "pinned": None}
    if device.type != "cpu":
        pageable = torch.ones(COPY_BYTES, dtype=torch.uint8)
        sources = {"pageable": pageable, **({"pinned": pageable.pin_memory()} if device.type == "cuda" else {})}
        for name, source in sources.items():
            copies[name] = COPY_BYTES / 1e9 / median_seconds(partial(source.to, device, non_blocking=True), device)
    batch_size, imgsz = (8, 320) if device.type == "cpu" else (16, 640)
    # An emulated precision can take a minute a step.
    native = device_precisions(device)
    steps = {name: 1000 * _step_seconds(device, name, batch_size, imgsz) if name in native else None for name in DTYPES}
    return {"device": str(device), "copy_gb_per_s": copies, "batch_size": batch_size, "imgsz": imgsz, "step_ms": steps}


def _step_seconds(device: torch.device, precision: str, batch_size: int, imgsz: int) -> float:
    model = DetectionModel(read_definition("n"), ["object"])
    model.move_to(device)
    learner = Learner(model, resolve_settings(TrainSettings, {}), precision)
    images = torch.randint(256, (batch_size, imgsz, imgsz, 3), dtype=torch.uint8, device=device)
    corners = torch.rand(batch_size, 32, 2, device=device) * imgsz * 0.8
    labels = torch.cat([corners, corners + imgsz * 0.2], 2), torch.zeros_like(corners[..., 0], dtype=torch.int64)
    rates = torch.tensor([0.1, 0, 0.1, 0.1], device=device)

    def step() -> None:
        with autocast(device, precision):
            boxes, logits = model(network_input(images))
        sums = detection_loss(boxes, logits, model.head.grids(imgsz, imgsz), *labels)
        learner.backward(sums)
        learner.update(sums.detach(), 1, rates)

    return median_seconds(step, device)
