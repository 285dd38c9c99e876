"""Save a run's weights, with all that describes them."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from utils.errors import LookonceError
from utils.settings.conversion import plain_values
from utils.settings.training import Plan
from utils.storage.checkpoints import (
    FROZEN_FILE,
    Checkpoint,
    frozen_weights,
    load_checkpoint,
    save_checkpoint,
    save_frozen,
)
from utils.storage.run_folders import PREVIOUS
from utils.training.optimization.updater import WeightUpdater
from utils.training.run_data import RunData
from utils.training.state import RunState

# On Windows, a file cannot be replaced while a reader, such as a virus scanner or val.py, has it open.
RETRY_SECONDS = (0.05, 0.2, 0.75, 2.0)

Result = TypeVar("Result")


class CheckpointWriter:
    def __init__(self, updater: WeightUpdater, plan: Plan, data: RunData) -> None:
        self._updater = updater
        self._plan = plan
        self._data = data
        self._frozen_digest: str | None = None  # once the frozen weights have a file of their own

    def save_weights(self, path: Path, metrics: dict[str, float], thresholds: dict[str, float]) -> None:
        """The averaged weights alone."""
        self._save(path, self._checkpoint(metrics, thresholds, state=None))

    def amend(self, path: Path, **changes: Any) -> None:
        self._save(path, replace(load_checkpoint(path), **changes))

    def save_resumable(self, path: Path, state: RunState) -> None:
        """With the live weights and the optimizer's state too. Until the run ends, frozen weights lie beside it."""
        checkpoint = self._checkpoint({}, {}, state)
        frozen = frozen_weights(checkpoint.weights)
        if frozen and not state.finished:
            self._frozen_digest = self._frozen_digest or _with_retries(partial(save_frozen, path.parent, frozen))
            self._save(path, checkpoint, self._frozen_digest)
            return
        self._save(path, checkpoint)
        if frozen and not path.with_name(PREVIOUS.name).exists():  # an earlier run's `last` may need them still
            with suppress(OSError):
                path.with_name(FROZEN_FILE).unlink()

    def _checkpoint(
        self, metrics: dict[str, float], thresholds: dict[str, float], state: RunState | None
    ) -> Checkpoint:
        updater = self._updater
        updater.check_health()
        model = updater.model
        return Checkpoint(
            definition=model.definition.to_dict(),
            names=list(model.names),
            imgsz=self._plan.imgsz,
            settings=plain_values(self._plan) | self._data.seen.summary(),
            fingerprint=self._data.fingerprint,
            metrics=metrics,
            weights=updater.ema.state_dict(),
            origins=model.origins,
            thresholds=thresholds,
            task=model.task,
            input_spec=model.input_spec,
            images={name: torch.from_numpy(array) for name, array in self._data.seen.to_arrays().items()},
            look_weights=model.look_weights if state and not state.is_complete else {},
            state=vars(state) if state else None,
            state_tensors=updater.state_tensors() if state else {},
        )

    def _save(self, path: Path, checkpoint: Checkpoint, frozen_digest: str | None = None) -> None:
        _with_retries(partial(save_checkpoint, path, checkpoint, frozen_digest))


def _with_retries(save: Callable[[], Result]) -> Result:
    for pause in RETRY_SECONDS:
        try:
            return save()
        except LookonceError:
            time.sleep(pause)
    return save()
