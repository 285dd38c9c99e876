"""The loop that most people write, over our model and loss: loader workers, AMP, AdamW, and the loss read back.

    python -m benchmarks.plain_loop FLAGS

FLAGS is a JSON object of train.py's flags. It prints the monotonic clock at each epoch's end, and the final mAP50.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from models.definition import read_definition
from models.detector import DetectionModel
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.load import load_dataset
from utils.devices.cpu import usable_cores
from utils.devices.precision import PrecisionSupport, autocast, choose_precision
from utils.inference.backends.torch_backend import TorchBackend
from utils.inference.predictor import PredictOptions, Predictor
from utils.metrics.evaluate import predict_each, validation_nms, validation_result
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ValSettings
from utils.settings.training import Plan
from utils.tasks.box_loss import NORMALIZER
from utils.tasks.task import BOXES
from utils.torch_utils import network_input, select_device
from utils.training.bench import fixed_plan
from utils.training.loader.augment import Augmenter
from utils.training.loader.batches import Batches, Phase


class HostBatches(Dataset):
    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def __getitem__(self, step: int) -> tuple[Any, ...]:
        plan = self.batches.plan(step, Phase(1, mixing=True))
        return self.batches.render(plan), plan.targets


def train(settings: Plan) -> dict[str, Any]:
    assert settings.cfg
    device, dataset = select_device(settings.device), load_dataset(settings.data)
    model = DetectionModel(read_definition(settings.cfg), dataset.names).to(device)
    assert settings.epochs
    cache = ImageCache(Framing(settings.imgsz), 8e9)
    cache.preload(dataset.splits["train"])
    augmenter = Augmenter(settings, dataset.splits["train"], cache)
    batches = Batches(settings, augmenter, BOXES, model.definition.stride)
    criterion = BOXES.criterion(settings)
    steps = range(settings.epochs * batches.steps_per_epoch)
    workers = min(usable_cores() - 1, 8) if sys.platform == "linux" else 0
    loader = DataLoader(
        HostBatches(batches), None, sampler=steps, num_workers=workers, pin_memory=device.type == "cuda"
    )
    precision = choose_precision("auto", [PrecisionSupport.of(device)])
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.GradScaler(device.type, enabled=precision == "fp16")
    epoch_ends = []
    for step, (images, targets) in enumerate(loader, 1):
        images = images.to(device, non_blocking=True)
        targets = {name: tensor.to(device, non_blocking=True) for name, tensor in targets.items()}
        with autocast(device, precision):
            outputs = model(network_input(images))
        sums = criterion(outputs, targets, model.head.grids(*images.shape[1:3]))
        loss = sum(sums[name] * weight for name, weight in criterion.weights.items()) / sums[NORMALIZER].clamp(min=1)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        loss.item()
        if step % batches.steps_per_epoch == 0:
            epoch_ends.append(time.monotonic())

    backend = TorchBackend.of(model, settings.imgsz, device)
    predictor = Predictor(backend, backend.card, Path())
    records, nms = dataset.splits["val"], validation_nms(resolve_settings(ValSettings, {}))
    kept = predict_each(predictor, records, PredictOptions(cache.framing, nms), [nms], cache, settings.batch_size)
    found = [instances for (instances,) in kept]
    return {"epoch_ends": epoch_ends, "map50": validation_result(dataset.names, records, found).metrics["map50"]}


if __name__ == "__main__":
    print(json.dumps(train(fixed_plan(**json.loads(sys.argv[1])))))
