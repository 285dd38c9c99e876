"""What a run writes to its folder, and when."""

import time
from dataclasses import asdict
from pathlib import Path

from utils.checkpoints import Checkpoint, save_checkpoint
from utils.config import settings_yaml
from utils.files import write_atomic
from utils.images import write_image
from utils.metrics.review import Review
from utils.metrics.thresholds import class_thresholds
from utils.reporting.drawing import draw_batch
from utils.reporting.results import plot_results, results_csv
from utils.reporting.tensorboard_log import TensorBoardLog
from utils.runs import BEST, LAST, OPTIONS, create_run_folder
from utils.settings import TrainSettings
from utils.training.feed import Batch
from utils.training.learner import Learner
from utils.training.reporter import Reporter
from utils.training.state import RunState

PICTURED_BATCHES = 3


def begin_run(settings: TrainSettings) -> Path:
    folder = create_run_folder(settings)
    # With --exist-ok, a resume must not take up the earlier run's state under the new settings. Its weights are kept.
    if (folder / LAST).exists():
        (folder / LAST).replace((folder / LAST).with_stem("previous"))
    write_atomic(folder / "hyp.yaml", settings_yaml(settings, first_key="optimizer"))
    write_atomic(folder / OPTIONS, settings_yaml(settings))
    return folder


class Recorder:
    """Every rank has one. Only the first rank's writes."""

    def __init__(
        self, folder: Path, learner: Learner, state: RunState, fingerprint: str, writes: bool, reporter: Reporter | None
    ) -> None:
        self.folder = folder
        self.reporter = reporter
        self._learner = learner
        self._state = state
        self._fingerprint = fingerprint
        self._writes = writes
        self._best: Review | None = None
        self._plots = writes and not learner.settings.noplots
        self._period = learner.settings.save_seconds
        self._next_save = time.monotonic() + self._period
        self._board = TensorBoardLog(folder, state.epoch) if writes and learner.settings.tensorboard else None
        for leftover in folder.glob("**/.*.tmp") if writes else ():  # of a save that was killed
            leftover.unlink()

    def save_due(self) -> bool:
        return self._writes and time.monotonic() >= self._next_save

    def save_best(self, review: Review) -> None:
        self._best = review
        self._state.thresholds = self._thresholds(review, warns=False)
        self._save(BEST, self._state.best, resumable=False)
        if self.reporter:
            self.reporter.best = review

    def add_row(self, row: dict[str, float]) -> None:
        self._state.rows.append(row)
        if self._board:
            self._board.add(row)
        period = self._learner.settings.save_period
        if period > 0 and row["epoch"] % period == 0:
            self._save(BEST.with_stem(f"epoch{row['epoch']}"), {}, resumable=False)

    def save_last(self) -> None:
        if self._state.finished:
            self._plot()
            if self._best:
                self._thresholds(self._best, warns=True)
        # The checkpoint last: a resume writes the rest anew from it, but a finished run is never resumed.
        if self._writes:
            write_atomic(self.folder / "results.csv", results_csv(self._state.rows))
        self._save(LAST, {}, resumable=True)
        if self._board:
            self._board.flush(close=self._state.finished)
        if self.reporter and not self._state.finished:
            self.reporter.refresh()
        self._next_save = time.monotonic() + self._period

    def picture(self, batch: Batch) -> None:
        if self._plots and self._state.step < PICTURED_BATCHES:
            images, boxes, classes = (tensor.cpu().numpy() for tensor in batch)
            sheet = draw_batch(images, boxes, classes, self._learner.model.names)
            write_image(self.folder / f"train_batch{self._state.step}.jpg", sheet)

    def _thresholds(self, review: Review, warns: bool) -> dict[str, float]:
        return class_thresholds(review.matches, review.names, self._learner.settings.thresholds, warns)

    def _plot(self) -> None:
        if self._plots and self._state.rows:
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
            settings=asdict(learner.settings),
            fingerprint=self._fingerprint,
            metrics=metrics,
            weights=learner.ema.state_dict(),
            origins=learner.model.origins,
            thresholds=self._state.thresholds if file == BEST else {},
            state=vars(self._state) if resumable else None,
            state_tensors=learner.state_tensors() if resumable else {},
        )
        save_checkpoint(self.folder / file, checkpoint)
