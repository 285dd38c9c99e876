"""What a run writes to its folder, and when."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from utils.core.files import write_atomic
from utils.core.images import write_image
from utils.core.logs import log
from utils.core.tiling import Framing
from utils.devices.ranks import Ranks
from utils.errors import LookonceError
from utils.metrics.thresholds import class_thresholds
from utils.metrics.validation_result import ValidationResult
from utils.reporting.figures import write_results_figure
from utils.reporting.loggers.mlflow_log import MlflowLog
from utils.reporting.loggers.tensorboard_log import TensorBoardLog
from utils.reporting.optional_files import OptionalFiles
from utils.reporting.results import METRIC_COLUMNS, EpochTable
from utils.settings.conversion import plain_values
from utils.settings.training import Plan
from utils.storage.card import LookCard
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import BEST, LAST, RIVAL
from utils.tasks.batch import Batch
from utils.tasks.registry import task_for
from utils.torch_utils import describe_device
from utils.training.checkpoint_writer import CheckpointWriter
from utils.training.optimization.updater import WeightUpdater
from utils.training.report_writer import ReportWriter
from utils.training.run_data import RunData
from utils.training.start_score import with_best
from utils.training.state import RunState

DRAWN_BATCHES = 3
LINE_SECONDS = 5  # short epochs do not each get a line in the terminal


class RunWriter:
    """Every rank has one, so that their states stay alike. Only the first rank's writes."""

    def __init__(
        self,
        folder: Path,
        plan: Plan,
        data: RunData,
        state: RunState,
        updater: WeightUpdater,
        framing: Framing,
        ranks: Ranks,
    ) -> None:
        self.folder = folder
        self.report: ReportWriter | None = None
        self._plan = plan
        self._state = state
        self._model = updater.model
        self._table = EpochTable(list(updater.loss_weights))
        self._writes = ranks.is_first
        self._checkpoints = CheckpointWriter(updater, plan, data) if self._writes else None
        self._optional = OptionalFiles()
        self._failure: LookonceError | None = None  # to save weights; it is raised once `last` is safe
        self.best: ValidationResult | None = None
        self._next_save = time.monotonic() + plan.save_every.seconds
        self._board = TensorBoardLog(folder, state.epoch) if self._writes and plan.tensorboard else None
        self._mlflow = MlflowLog(folder, plain_values(plan), state.step > 0) if self._writes and plan.mlflow else None
        if self._writes and not plan.noplots:
            hardware = describe_device(updater.ema_state.device) + (f", {ranks.count} ranks" if ranks.count > 1 else "")
            self.report = ReportWriter(folder, plan, data, state, framing, self._model.names, hardware)

    def begin(self) -> None:
        log(self._table.header())
        if self.report:
            self.report.refresh()

    def draw_batch(self, batch: Batch) -> None:
        step = self._state.step
        if self.report and step < DRAWN_BATCHES:
            targets = {name: tensor.cpu().numpy() for name, tensor in batch.targets.items()}
            sheet = task_for(self._model.task).draw_targets(batch.images.cpu().numpy(), targets, self._model.names)
            with self._optional.writing():
                write_image(self.folder / f"train_batch{step}.jpg", sheet)

    def add_row(self, row: dict[str, float], seconds_left: float, is_validated: bool) -> None:
        rows = self._state.rows
        if is_validated or not rows or row["time"] // LINE_SECONDS > rows[-1]["time"] // LINE_SECONDS:
            log(self._table.line(row, seconds_left))
        rows.append(row)
        if self._board:
            self._board.add(row)
        period = self._plan.save_period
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
            rival = load_checkpoint(self.folder / RIVAL)
            save_checkpoint(self.folder / BEST, replace(rival, metrics=metrics, thresholds=thresholds))
        except LookonceError as error:
            self._failure = error
            return
        state = self._state
        state.best, state.thresholds = metrics, thresholds
        state.best_epoch, state.best_progress = -1, 0.0
        self._take_as_best(result)

    def save_look(self, card: LookCard, weights: Mapping[str, Tensor], result: ValidationResult) -> None:
        """Add a second look to `best`. If that fails, the run is left to be resumed."""
        assert self._checkpoints
        metrics, thresholds = self._stored_scores(result)
        scores = {"metrics": metrics, "thresholds": thresholds}
        try:
            self._checkpoints.amend(self.folder / BEST, second_look=vars(card), look_weights=weights, **scores)
        except LookonceError as error:
            raise LookonceError(f"{error} The run is saved in {self.folder / LAST}: go on with --resume.") from None
        self._state.best, self._state.thresholds = metrics, thresholds
        self._take_as_best(result)

    def save_due(self) -> bool:
        return self._writes and (self._failure is not None or time.monotonic() >= self._next_save)

    def save_last(self) -> None:
        state = self._state
        if self._failure:
            state.finished = False  # so that a resume can write `best`
        if state.finished and self.report and state.rows:
            with self._optional.writing():
                write_results_figure(self.folder, state.rows)
        if state.is_complete and self.best:
            class_thresholds(self.best, self._plan.thresholds, warns=True)
        # The checkpoint comes last: a resume writes the rest again from it, but a finished run is never resumed.
        if self._checkpoints:
            with self._optional.writing():
                write_atomic(self.folder / "results.csv", self._table.csv(state.rows))
            self._checkpoints.save_resumable(self.folder / LAST, state)
        if self._failure:
            raise LookonceError(f"{self._failure} The run is saved in {self.folder / LAST}: go on with --resume.")
        if self._writes and state.finished:
            with self._optional.writing():
                (self.folder / RIVAL).unlink(missing_ok=True)
        if self._board:
            self._board.flush(close=state.is_complete)
        if self._mlflow:  # only rows that are saved, since a resume would repeat any others
            self._mlflow.add(state.rows)
        if self.report and not state.is_complete:
            self.report.refresh()
        self._next_save = time.monotonic() + self._plan.save_every.seconds

    def close(self) -> None:
        if self._mlflow:
            self._mlflow.close(self._state.is_complete)

    def _stored_scores(self, result: ValidationResult) -> tuple[dict[str, float], dict[str, float]]:
        """A checkpoint's metrics and thresholds."""
        metrics = {key: result.metrics[key] for key in METRIC_COLUMNS}
        return metrics, class_thresholds(result, self._plan.thresholds, warns=False)

    def _take_as_best(self, result: ValidationResult) -> None:
        self._state.without_fixes, self._state.notes = result.without_fixes, result.notes
        self.best = result
        if self.report:
            self.report.best = result

    def _try_to_save(self, file: Path, metrics: dict[str, float], thresholds: dict[str, float]) -> bool:
        try:
            if self._checkpoints:
                self._checkpoints.save_weights(self.folder / file, metrics, thresholds)
        except LookonceError as error:
            self._failure = error
            return False
        return True
