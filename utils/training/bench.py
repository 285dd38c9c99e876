"""Quick timings of one device, for `doctor.py --bench`."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from models.definition import read_definition
from models.detector import DetectionModel
from utils.core.instances import Instances
from utils.devices.cpu import keep_freed_memory
from utils.devices.precision import DTYPES, autocast, device_precisions
from utils.settings.resolve import resolve_settings
from utils.settings.training import Plan, Request
from utils.tasks.batch import Batch
from utils.tasks.loss_terms import TaskLoss
from utils.tasks.task import BOXES
from utils.torch_utils import network_input
from utils.training.optimization.updater import WeightUpdater
from utils.training.schedule import Hyperparameters

COPY_BYTES = 64 * 2**20
OBJECTS_PER_IMAGE = 32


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
        sources = {"pageable": pageable}
        if device.type == "cuda":
            sources["pinned"] = pageable.pin_memory()
        for name, source in sources.items():
            copies[name] = COPY_BYTES / 1e9 / median_seconds(partial(source.to, device, non_blocking=True), device)
    batch_size, imgsz = (8, 320) if device.type == "cpu" else (16, 640)
    steps: dict[str, float | None] = dict.fromkeys(DTYPES)
    for precision in device_precisions(device):  # only the native ones: an emulated one can take a minute a step
        steps[precision] = 1000 * _step_seconds(device, precision, batch_size, imgsz)
    return {"device": str(device), "copy_gb_per_s": copies, "batch_size": batch_size, "imgsz": imgsz, "step_ms": steps}


def fixed_plan(**flags: object) -> Plan:
    """For steps that are only timed, and so have no data to choose by."""
    usual = {
        "adam_lr": 0.01,
        "filter_decay": 6,
        "pretrained_rate": 1,
        "fix_statistics": False,
        "batch_size": 8,
        "refine": False,
    }
    images = {"imgsz": 640, "start_size": 0.5, "crop": 0, "mosaic": 1, "scale": 0.2, "fliplr": 0.5}
    return Plan(**vars(resolve_settings(Request, usual | images | flags)))


def _step_seconds(device: torch.device, precision: str, batch_size: int, imgsz: int) -> float:
    model = DetectionModel(read_definition("n"), ["object"])
    model.move_to(device)
    plan = fixed_plan(imgsz=imgsz, batch_size=batch_size)
    loss = TaskLoss(BOXES.criterion(plan), model.head)
    updater = WeightUpdater(model, plan, [loss], precision)
    images = torch.randint(256, (batch_size, imgsz, imgsz, 3), dtype=torch.uint8, device=device)
    host_targets = BOXES.targets(_random_labels(batch_size, imgsz), batch_size)
    targets = {name: torch.from_numpy(array).to(device) for name, array in host_targets.items()}
    values = Hyperparameters(lr_multiplier=0.1, weight_decay=0, ema_weight=0.1, batch_norm_momentum=0.1)
    hyperparameters = torch.tensor(values, device=device)

    def step() -> None:
        with autocast(device, precision):
            outputs = model(network_input(images))
        sums = loss(outputs, Batch(images, targets))
        updater.backward(sums)
        updater.update(sums, 1, hyperparameters)

    return median_seconds(step, device)


def _random_labels(batch_size: int, imgsz: int) -> Instances:
    images = np.repeat(np.arange(batch_size), OBJECTS_PER_IMAGE)
    corners = np.random.default_rng(0).uniform(0, 0.8 * imgsz, (len(images), 2))
    boxes = np.hstack([corners, corners + 0.2 * imgsz])
    return Instances(boxes, np.zeros(len(images), np.int64), crowd=np.zeros(len(images), np.bool_), image=images)
