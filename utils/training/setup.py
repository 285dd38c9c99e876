"""The parts of a run, and putting them together."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import torch
from torch import nn

from models.definition import read_definition
from models.detector import Detector
from models.restore import restore_model, stored_definition, transfer_weights
from utils.checkpoints import Checkpoint, load_checkpoint
from utils.datasets.batches import Batches
from utils.datasets.records import Dataset, Record
from utils.devices.cpu import keep_freed_memory, usable_cores
from utils.errors import InputError
from utils.reporting.results import HEADER
from utils.runs import BEST, LAST, locate_weights
from utils.settings import TrainSettings
from utils.training.distributed import Ranks
from utils.training.learner import Learner
from utils.training.recorder import Recorder
from utils.training.schedule import Schedule
from utils.training.state import RunState


@dataclass(frozen=True)
class Run:
    settings: TrainSettings
    device: torch.device
    ranks: Ranks
    batches: Batches
    val_records: Sequence[Record]
    network: nn.Module  # the model inside its DDP or DataParallel wrap, if it has one
    learner: Learner
    schedule: Schedule
    state: RunState
    recorder: Recorder
    began: float  # on the monotonic clock, as if the run had never been interrupted

    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def describe(self) -> str:
        settings, model = self.settings, self.learner.model
        length = " or ".join(filter(None, [settings.epochs and f"{settings.epochs} epochs", settings.time]))
        return (
            f"{'Resuming' if self.state.step else 'Training'} in {self.recorder.folder} for {length}: "
            f"{sum(each.numel() for each in model.parameters()):,} parameters, {settings.imgsz} px, "
            f"batch {settings.batch_size}, {self.learner.precision}"
            f"{f', DDP over {self.ranks.count} ranks' if self.ranks.count > 1 else ''}\n\n{HEADER}"
        )

    def count_step(self, progress: float, seconds: float) -> None:
        state = self.state
        state.unvalidated_images += self.batches.batch_size * self.schedule.phase(state, state.step).zoom ** 2
        state.step += 1
        state.step_share, state.progress = progress - state.progress, progress
        state.step_seconds += (seconds - state.step_seconds) * (1 if state.step < 3 else 0.1)  # the first is slow

    def training_seconds_left(self) -> float:
        """What --time leaves for steps, once the final validation and saving are allowed for."""
        budget = self.settings.seconds
        if budget is None:
            return math.inf
        # Until one has been timed, a validated image is taken to cost half as much again as a trained one.
        guess = 1.5 * self.state.step_seconds * len(self.val_records) / self.batches.batch_size
        return budget - self.elapsed() - 1.25 * (self.state.validation_seconds or guess) - 0.3

    def seconds_left(self) -> float:
        """An estimate, for people."""
        by_pace = self.elapsed() * (1 - self.state.progress) / max(self.state.progress, 1e-9)
        if self.settings.epochs:  # steps slow down as the images grow
            by_pace = self.schedule.work_left(self.state) * self.state.step_seconds
        return max(min(by_pace, (self.settings.seconds or math.inf) - self.elapsed()), 0)


def load_resumed(folder: Path | None, dataset: Dataset) -> Checkpoint | None:
    """The checkpoint to go on from. A run that ended before its first save has none, and starts again."""
    if folder is None or not (folder / LAST).exists():
        return None
    checkpoint = load_checkpoint(folder / LAST)
    if checkpoint.state is None:
        raise InputError(f"{folder / LAST}: holds no training state. Start a new run from it with --weights.")
    if checkpoint.state["finished"]:
        raise InputError(
            f"{folder}: this run has finished. To train further, start a new one: --weights {folder / BEST}"
        )
    if checkpoint.fingerprint != dataset.fingerprint():
        raise InputError(
            f"{dataset.source}: its images, labels or classes have changed since {folder} began. Restore them, "
            f"or start a new run on them: --weights {folder / LAST}"
        )
    return checkpoint


def create_model(settings: TrainSettings, names: Sequence[str], resumed: Checkpoint | None) -> Detector:
    if resumed:
        return restore_model(resumed, LAST)
    torch.manual_seed(settings.seed)
    if not settings.weights:
        return Detector(read_definition(settings.cfg or "n"), names)
    path = locate_weights(settings.weights)
    start = load_checkpoint(path)
    model = Detector(read_definition(settings.cfg) if settings.cfg else stored_definition(start, path), names)
    transfer_weights(model, start, path)
    return model


def tune_process(settings: TrainSettings, device: torch.device, ranks: Ranks) -> int:
    """Set this process up for speed. Returns how many threads should prepare batches."""
    keep_freed_memory()
    cores = max(usable_cores() // ranks.local_count, 1)
    torch.set_num_threads(min(torch.get_num_threads(), cores))
    cv2.setNumThreads(1)  # tiles are too small to split, and its pool would fight torch's for the cores
    torch.backends.cudnn.benchmark = True
    # On a few cores, a loader thread stalls torch's threads for longer than it saves.
    return min(settings.workers, cores // 8 if device.type == "cpu" else max(cores - 1, 1))
