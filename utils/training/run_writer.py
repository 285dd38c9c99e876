"""What a run writes to its folder, and when."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from utils.core.files import write_atomic
from utils.core.images import Pixels, write_image
from utils.datasets.labels.records import Record
from utils.devices.ranks import Ranks
from utils.errors import LookonceError
from utils.metrics.thresholds import class_thresholds
from utils.metrics.validation_result import ValidationResult
from utils.reporting.epoch_table import EpochTable
from utils.reporting.loggers.mlflow_log import MlflowLog
from utils.reporting.loggers.tensorboard_log import TensorBoardLog
from utils.reporting.optional_files import OptionalFiles
from utils.reporting.results import METRIC_COLUMNS, plot_results
from utils.settings.schema import TrainSettings
from utils.settings.settings_files import settings_yaml
from utils.settings.values import Duration, Goal
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.lock import locked
from utils.storage.run_folders import BEST, HELD_OUT, LAST, OPTIONS, PREVIOUS, TEACHER_LABELS, create_run_folder
from utils.tasks.task import Targets
from utils.training.checkpoint_writer import CheckpointWriter
from utils.training.loader.feed import Batch
from utils.training.report_writer import ReportWriter
from utils.training.start_score import with_best
from utils.training.state import RunState
from utils.training.teacher.keeping import save_start
from utils.training.teacher.stored_labels import save_labels

DRAWN_BATCHES = 3
RIVAL = BEST.with_stem("rival")  # the starting weights, while they compete for `best`


def lock_folder(folder: Path, locks: ExitStack) -> None:
    """Of a resumed run, until `locks` closes. The first rank does it for all."""
    if Ranks.from_environment().is_first:
        locks.enter_context(locked(folder))


def create_folder(
    settings: TrainSettings, taught: Sequence[Record], names: Sequence[str], ranks: Ranks, locks: ExitStack
) -> Path:
    """The first rank makes the run's folder, which stays locked until `locks` closes. All ranks get its path."""
    folder = Path()
    if ranks.is_first:
        folder = create_run_folder(settings)
        locks.enter_context(locked(folder))
        # With --exist-ok, a resume must not take up the earlier run's state under the new settings. Keep its weights.
        if (folder / LAST).exists():
            (folder / LAST).replace(folder / PREVIOUS)
        with OptionalFiles().writing():
            write_atomic(folder / "hyp.yaml", settings_yaml(settings, first_key="optimizer"))
        (folder / TEACHER_LABELS).unlink(missing_ok=True)
        (folder / RIVAL).unlink(missing_ok=True)
        if taught:
            save_labels(folder / TEACHER_LABELS, taught, names)
        if settings.keep_classes:
            save_start(settings, folder)
        write_atomic(folder / OPTIONS, settings_yaml(settings))
    return ranks.gather(folder)[0]


@dataclass(frozen=True)
class WriterSettings:
    noplots: bool
    tensorboard: bool
    save_every: Duration
    save_period: int
    thresholds: Goal


class RunWriter:
    """Every rank has one, so that their states stay alike. Only the first rank's has `checkpoints`, and writes."""

    def __init__(
        self,
        folder: Path,
        settings: WriterSettings,
        state: RunState,
        table: EpochTable,
        draw_targets: Callable[[Pixels, Targets], Pixels],
        checkpoints: CheckpointWriter | None,
        report: ReportWriter | None,
        mlflow: MlflowLog | None,
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._state = state
        self._table = table
        self._draw_targets = draw_targets
        self._checkpoints = checkpoints
        self._report = report
        self._mlflow = mlflow
        self._writes = checkpoints is not None
        self._plots = self._writes and not settings.noplots
        self._optional = OptionalFiles()
        self._failure: LookonceError | None = None  # to save weights; it is raised once `last` is safe
        self._best: ValidationResult | None = None
        self._period = settings.save_every.seconds
        self._next_save = time.monotonic() + self._period
        self._board = TensorBoardLog(folder, state.epoch) if self._writes and settings.tensorboard else None

    def prepare_folder(self, held_out: Sequence[Record]) -> None:
        """Remove what a killed save has left, and list the val images if they were `held_out` of the training data."""
        if not self._writes:
            return
        for leftover in self._folder.glob("**/.*.tmp"):
            with self._optional.writing():
                leftover.unlink()
        with self._optional.writing():
            if held_out:
                lines = sorted(os.fsencode(record.path) + b"\n" for record in held_out)
                write_atomic(self._folder / HELD_OUT, b"".join(lines))
            else:
                (self._folder / HELD_OUT).unlink(missing_ok=True)  # an earlier run's, with --exist-ok

    def draw_batch(self, batch: Batch) -> None:
        step = self._state.step
        if self._plots and step < DRAWN_BATCHES:
            targets = {name: tensor.cpu().numpy() for name, tensor in batch.targets.items()}
            sheet = self._draw_targets(batch.images.cpu().numpy(), targets)
            with self._optional.writing():
                write_image(self._folder / f"train_batch{step}.jpg", sheet)

    def add_row(self, row: dict[str, float]) -> None:
        state = self._state
        state.rows.append(row)
        if self._board:
            self._board.add(row)
        period = self._settings.save_period
        if period > 0 and row["epoch"] % period == 0:
            self._try_to_save(BEST.with_stem(f"epoch{row['epoch']}"), metrics={}, thresholds={})

    def save_best(self, result: ValidationResult) -> None:
        """The state changes only once the file is saved, because `last` must describe the `best` that is on disk."""
        metrics, thresholds = self._stored_scores(result)
        if self._try_to_save(BEST, metrics, thresholds):
            state = self._state
            state.best, state.thresholds = metrics, thresholds
            state.best_epoch, state.best_progress = state.epoch, state.progress
            state.start = with_best(state.start, result)
            self._take_as_best(result)

    def save_rival(self) -> None:
        self._try_to_save(RIVAL, metrics={}, thresholds={})

    def save_rival_as_best(self, result: ValidationResult) -> None:
        metrics, thresholds = self._stored_scores(result)
        try:
            rival = load_checkpoint(self._folder / RIVAL)
            save_checkpoint(self._folder / BEST, replace(rival, metrics=metrics, thresholds=thresholds))
        except LookonceError as error:
            self._failure = error
            return
        state = self._state
        state.best, state.thresholds = metrics, thresholds
        state.best_epoch, state.best_progress = -1, 0.0
        self._take_as_best(result)

    def save_due(self) -> bool:
        return self._writes and (self._failure is not None or time.monotonic() >= self._next_save)

    def save_last(self) -> None:
        state = self._state
        if self._failure:
            state.finished = False  # so that a resume can write `best`
        if state.finished and self._plots and state.rows:
            with self._optional.writing():
                write_atomic(self._folder / "results.png", plot_results(state.rows))
        if state.finished and self._best:
            class_thresholds(self._best, self._settings.thresholds, warns=True)
        # The checkpoint comes last: a resume writes the rest again from it, but a finished run is never resumed.
        if self._checkpoints:
            with self._optional.writing():
                write_atomic(self._folder / "results.csv", self._table.csv(state.rows))
            self._checkpoints.save_resumable(self._folder / LAST, state)
        if self._failure:
            raise LookonceError(f"{self._failure} The run is saved in {self._folder / LAST}: go on with --resume.")
        if self._writes and state.finished:
            with self._optional.writing():
                (self._folder / RIVAL).unlink(missing_ok=True)
        if self._board:
            self._board.flush(close=state.finished)
        if self._mlflow:  # only rows that are saved, since a resume would repeat any others
            self._mlflow.add(state.rows)
        if self._report and not state.finished:
            self._report.refresh()
        self._next_save = time.monotonic() + self._period

    def close(self) -> None:
        if self._mlflow:
            self._mlflow.close(self._state.finished)

    def _stored_scores(self, result: ValidationResult) -> tuple[dict[str, float], dict[str, float]]:
        """A checkpoint's metrics and thresholds."""
        metrics = {key: result.metrics[key] for key in METRIC_COLUMNS}
        return metrics, class_thresholds(result, self._settings.thresholds, warns=False)

    def _take_as_best(self, result: ValidationResult) -> None:
        self._state.without_fixes, self._state.notes = result.without_fixes, result.notes
        self._best = result
        if self._report:
            self._report.best = result

    def _try_to_save(self, file: Path, metrics: dict[str, float], thresholds: dict[str, float]) -> bool:
        try:
            if self._checkpoints:
                self._checkpoints.save_weights(self._folder / file, metrics, thresholds)
        except LookonceError as error:
            self._failure = error
            return False
        return True
