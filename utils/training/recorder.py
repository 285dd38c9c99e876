"""What a run writes to its folder, and when."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

import torch

from utils.core.files import write_atomic
from utils.core.images import write_image
from utils.core.logs import warn
from utils.errors import LookonceError
from utils.metrics.limits import limit_warning
from utils.metrics.thresholds import class_thresholds
from utils.metrics.validation_result import ValidationResult
from utils.reporting.optional_files import OptionalFiles
from utils.reporting.results import plot_results, results_csv
from utils.reporting.tensorboard_log import TensorBoardLog
from utils.settings.conversion import plain_values
from utils.settings.schema import TrainSettings
from utils.settings.settings_files import settings_yaml
from utils.storage.checkpoints import Checkpoint, save_checkpoint
from utils.storage.lock import locked
from utils.storage.run_folders import BEST, HELD_OUT, LAST, OPTIONS, create_run_folder
from utils.tasks.drawing import draw_batch
from utils.training.loader.feed import Batch
from utils.training.optimization.learner import Learner
from utils.training.reporter import Reporter
from utils.training.run_data import RunData
from utils.training.start_score import with_best
from utils.training.state import RunState

PICTURED_BATCHES = 3
# On Windows, a file cannot be replaced while a reader, such as a virus scanner or val.py, has it open.
RETRY_SECONDS = (0.05, 0.2, 0.75, 2.0)
BEST_FIELDS = ("best", "best_epoch", "best_progress", "thresholds", "start")  # of RunState: they describe `best`


def begin_run(settings: TrainSettings, locks: ExitStack) -> Path:
    """Make the run's folder, which stays locked until `locks` closes."""
    folder = create_run_folder(settings)
    locks.enter_context(locked(folder))
    # With --exist-ok, a resume must not take up the earlier run's state under the new settings. Its weights are kept.
    if (folder / LAST).exists():
        (folder / LAST).replace((folder / LAST).with_stem("previous"))
    with OptionalFiles().writing():
        write_atomic(folder / "hyp.yaml", settings_yaml(settings, first_key="optimizer"))
    write_atomic(folder / OPTIONS, settings_yaml(settings))
    return folder


class Recorder:
    """Every rank has one. Only the first rank's writes."""

    def __init__(
        self, folder: Path, learner: Learner, state: RunState, data: RunData, writes: bool, reporter: Reporter | None
    ) -> None:
        self.folder = folder
        self.reporter = reporter
        self._learner = learner
        self._state = state
        self._data = data
        self._split_summary = data.seen.summary()
        self._optional = OptionalFiles()
        self._failure: LookonceError | None = None  # to save weights; it is raised once `last` is safe
        self._saved_best = {key: getattr(state, key) for key in BEST_FIELDS}
        self._warned_of_limit = False
        self._writes = writes
        self._best: ValidationResult | None = None
        self._plots = writes and not learner.settings.noplots
        self._period = learner.settings.save_every.seconds
        self._next_save = time.monotonic() + self._period
        self._board = TensorBoardLog(folder, state.epoch) if writes and learner.settings.tensorboard else None
        for leftover in folder.glob("**/.*.tmp") if writes else ():  # of a save that was killed
            with self._optional.writing():
                leftover.unlink()
        if writes:
            self._list_held_out()

    def save_due(self) -> bool:
        return self._writes and (self._failure is not None or time.monotonic() >= self._next_save)

    def save_best(self, review: ValidationResult) -> None:
        self._warn_of_limit(review)
        state = self._state
        self._saved_best["start"] = state.start
        state.thresholds = self._thresholds(review, warns=False)
        state.start = with_best(state.start, review)
        try:
            self._save(BEST, state.best, resumable=False)
        except LookonceError as error:
            self._failure = error
            vars(state).update(self._saved_best)  # `last` must describe the `best` that is on disk
            return
        self._saved_best = {key: getattr(state, key) for key in BEST_FIELDS}
        self._best = review
        if self.reporter:
            self.reporter.best = review

    def add_row(self, row: dict[str, float]) -> None:
        self._state.rows.append(row)
        if self._board:
            self._board.add(row)
        period = self._learner.settings.save_period
        if period > 0 and row["epoch"] % period == 0:
            try:
                self._save(BEST.with_stem(f"epoch{row['epoch']}"), {}, resumable=False)
            except LookonceError as error:
                self._failure = error

    def save_last(self) -> None:
        if self._failure:
            self._state.finished = False  # so that a resume can write `best`
        if self._state.finished:
            self._plot()
            if self._best:
                self._thresholds(self._best, warns=True)
        # The checkpoint last: a resume writes the rest anew from it, but a finished run is never resumed.
        if self._writes:
            with self._optional.writing():
                write_atomic(self.folder / "results.csv", results_csv(self._state.rows))
        self._save(LAST, {}, resumable=True)
        if self._failure:
            raise LookonceError(f"{self._failure} The run is saved in {self.folder / LAST}: go on with --resume.")
        if self._board:
            self._board.flush(close=self._state.finished)
        if self.reporter and not self._state.finished:
            self.reporter.refresh()
        self._next_save = time.monotonic() + self._period

    def picture(self, batch: Batch) -> None:
        if self._plots and self._state.step < PICTURED_BATCHES:
            images, boxes, classes = (tensor.cpu().numpy() for tensor in batch)
            sheet = draw_batch(images, boxes, classes, self._learner.model.names)
            with self._optional.writing():
                write_image(self.folder / f"train_batch{self._state.step}.jpg", sheet)

    def _list_held_out(self) -> None:
        with self._optional.writing():
            if self._data.is_held_out:
                lines = sorted(os.fsencode(record.path) + b"\n" for record in self._data.val)
                write_atomic(self.folder / HELD_OUT, b"".join(lines))
            else:
                (self.folder / HELD_OUT).unlink(missing_ok=True)  # an earlier run's, with --exist-ok

    def _warn_of_limit(self, review: ValidationResult) -> None:
        if self._warned_of_limit:
            return
        scoring = self._learner.settings.val
        if message := limit_warning(review, scoring.max_det, scoring.max_scored, in_training=True):
            warn(message)
            self._warned_of_limit = True

    def _thresholds(self, review: ValidationResult, warns: bool) -> dict[str, float]:
        return class_thresholds(review.matches, review.names, self._learner.settings.thresholds, warns)

    def _plot(self) -> None:
        if self._plots and self._state.rows:
            with self._optional.writing():
                write_atomic(self.folder / "results.png", plot_results(self._state.rows))

    def _save(self, file: Path, metrics: dict[str, float], resumable: bool) -> None:
        if not self._writes:
            return
        learner = self._learner
        learner.check_health()
        checkpoint = Checkpoint(
            definition=learner.model.definition.to_dict(),
            names=list(learner.model.names),
            imgsz=learner.settings.imgsz,
            settings=plain_values(learner.settings) | self._split_summary,
            fingerprint=self._data.fingerprint,
            metrics=metrics,
            weights=learner.ema.state_dict(),
            origins=learner.model.origins,
            thresholds=self._state.thresholds if file == BEST else {},
            images={name: torch.from_numpy(array) for name, array in self._data.seen.to_arrays().items()},
            state=vars(self._state) if resumable else None,
            state_tensors=learner.state_tensors() if resumable else {},
        )
        for pause in RETRY_SECONDS:
            try:
                return save_checkpoint(self.folder / file, checkpoint)
            except LookonceError:
                time.sleep(pause)
        save_checkpoint(self.folder / file, checkpoint)
