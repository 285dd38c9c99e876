"""A run's report: kept current while it trains, at little cost, and finished once `best` is saved."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from utils.core.tiling import Framing
from utils.datasets.findings import box_counts
from utils.labels.records import Record
from utils.metrics.limits import limit_warning
from utils.metrics.validation_result import ValidationResult
from utils.reporting.advice import RunFacts
from utils.reporting.figures import write_label_figures, write_val_figures
from utils.reporting.optional_files import OptionalFiles
from utils.reporting.report import write_findings, write_report
from utils.settings.schema import Scoring
from utils.training.start_score import regression_warning
from utils.training.state import RunState

FIRST_SECONDS = 30  # a run shorter than this has its findings only at the end
PAUSE_FACTOR = 50  # the next findings wait this many times as long as the last took, so they cost 2% of a run


class ReportWriter:
    def __init__(
        self,
        folder: Path,
        stored_settings: Mapping[str, Any],
        scoring: Scoring,
        state: RunState,
        records: Sequence[Record],
        framing: Framing,
        device: str,
    ) -> None:
        """`stored_settings` is only shown. `records` are the training images."""
        self.best: ValidationResult | None = None
        self._folder = folder
        self._stored_settings = dict(stored_settings)
        self._scoring = scoring
        self._state = state
        self._records = records
        self._framing = framing
        self._device = device
        self._findings: dict[str, Any] | None = None
        self._analysed: ValidationResult | None = None
        self._limit_warning: str | None = None
        self._optional = OptionalFiles()
        self._next_analysis = time.monotonic() + FIRST_SECONDS

    def refresh(self) -> None:
        began = time.monotonic()
        with self._optional.writing():
            if self.best is not self._analysed and began >= self._next_analysis:
                self._analyse_best(None)
                self._next_analysis = began + PAUSE_FACTOR * (time.monotonic() - began)
            self._write(f"Training: {self._state.progress:.0%} done. Reload for news.")

    def finish(self, train_map: float | None) -> Path:
        """`train_map` is the mAP50-95 on some training images."""
        assert self.best
        self._analyse_best(train_map)
        with self._optional.writing():
            write_val_figures(self._folder, self.best)
        with self._optional.writing():
            write_label_figures(self._folder, self._records, self.best.names)
        return self._write(f"The best weights, from epoch {self._state.best_epoch} of 0 to {self._state.epoch - 1}")

    def _analyse_best(self, train_map: float | None) -> None:
        assert self.best
        counts = box_counts(self._records, len(self.best.names))
        facts = RunFacts(self._framing, counts, self._state.rows, train_map)
        self._findings = write_findings(self._folder, self.best, facts)
        self._analysed = self.best
        scoring = self._scoring
        self._limit_warning = limit_warning(self.best, scoring.max_det, scoring.max_scored, in_training=True)

    def _write(self, status: str) -> Path:
        state = self._state
        times = {
            "Training steps": state.total_step_seconds,
            "Waiting for data": state.total_data_seconds,
            "Validation": state.total_validation_seconds,
        }
        times["Start-up and saving"] = max(state.seconds - sum(times.values()), 0)
        facts = {"status": status, "times": times, "unit": "s", "device": self._device, "thresholds": state.thresholds}
        warnings = [self._limit_warning, regression_warning(state.start) if state.finished else None]
        return write_report(
            self._folder,
            self._findings,
            state.rows,
            title=self._folder.name,
            settings=self._stored_settings,
            warnings=warnings,
            **facts,
        )
