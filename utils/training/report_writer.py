"""A run's report: kept current while it trains, at little cost, and finished once `best` is saved."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from utils.core.tiling import Framing
from utils.datasets.findings import box_counts
from utils.metrics.sample_curve import SampleCurve
from utils.metrics.validation_result import ValidationResult
from utils.reporting.advice import RunFacts
from utils.reporting.commands import Commands
from utils.reporting.figures import write_label_figures, write_val_figures
from utils.reporting.optional_files import OptionalFiles
from utils.reporting.report import write_findings, write_report
from utils.reporting.results import METRIC_COLUMNS
from utils.settings.conversion import plain_values
from utils.settings.training import Plan
from utils.storage.run_folders import BEST, OPTIONS
from utils.training.run_data import RunData
from utils.training.start_score import scoring_order, start_note
from utils.training.state import RunState

MAP = METRIC_COLUMNS["map50_95"]
ENOUGH_VALIDATIONS = 4  # for a curve
FIRST_SECONDS = 30  # a run shorter than this has its findings only at the end
PAUSE_FACTOR = 50  # the next findings wait this many times as long as the last took, so they cost 2% of a run


class ReportWriter:
    def __init__(
        self,
        folder: Path,
        plan: Plan,
        data: RunData,
        state: RunState,
        framing: Framing,
        names: Sequence[str],
        device: str,
    ) -> None:
        self.best: ValidationResult | None = None
        self.curve = SampleCurve(names, scoring_order(len(data.val)))
        self._folder = folder
        self._stored_settings = plain_values(plan)
        self._data = data
        self._state = state
        self._framing = framing
        self._device = device
        self._findings: dict[str, Any] | None = None
        self._analysed: ValidationResult | None = None
        self._optional = OptionalFiles()
        self._next_analysis = time.monotonic() + FIRST_SECONDS

    def refresh(self) -> None:
        began = time.monotonic()
        with self._optional.writing():
            if self.best is not self._analysed and began >= self._next_analysis:
                self._analyse_best(None)
                self._next_analysis = began + PAUSE_FACTOR * (time.monotonic() - began)
            self._write(f"Training: {self._state.progress:.0%} done. Reload for news.")

    def finish(self, on_training: ValidationResult) -> Path:
        """`on_training` is of the best weights, on the training images or on some."""
        assert self.best
        self._analyse_best(on_training)
        with self._optional.writing():
            write_val_figures(self._folder, self.best, self._framing.input_spec)
        with self._optional.writing():
            write_label_figures(self._folder, self._data.train, self.best.names)
        best, last = self._state.best_epoch + 1, self._state.epoch
        when = f"at the end of its {last:,} epochs" if best == last else f"after {best:,} of its {last:,} epochs"
        weights = f"The best weights of this run, {when}" if best else "The starting weights, which no epoch has beaten"
        return self._write(f"{weights}. An epoch is one pass over the training images.")

    def _analyse_best(self, on_training: ValidationResult | None) -> None:
        assert self.best
        counts = box_counts(self._data.train, len(self.best.names))
        commands = Commands(self._folder / BEST, self._stored_settings, self._folder / OPTIONS)
        facts = RunFacts(self._framing, commands, self._data.fingerprint, counts)
        facts = facts._replace(coverage=f"the {len(self.best.records):,} val images")
        if on_training:
            done, total = len(on_training.records), len(self._data.train)
            share = f"all {total:,}" if done == total else f"{done:,} of the {total:,}"
            coverage = f"{facts.coverage} and {share} training images"
            epochs = self._state.epoch if self._state.best_epoch >= 0 else None
            facts = facts._replace(curve=self._accuracy_curve(), epochs=epochs, on_training=on_training)
            facts = facts._replace(coverage=coverage, covers_training=done == total)
        self._findings = write_findings(self._folder, self.best, facts)
        self._analysed = self.best

    def _sample_points(self) -> list[dict[str, float]]:
        """None where the validations themselves make a curve."""
        validated = [row for row in self._state.rows if MAP in row]
        points = self.curve.points() if len(validated) < ENOUGH_VALIDATIONS else []
        return points if len(points) > len(validated) else []

    def _accuracy_curve(self) -> list[tuple[float, float]]:
        of_sample = [(point["epochs"], point["map50_95"]) for point in self._sample_points()]
        return of_sample or [(row["epoch"] + 1, row[MAP]) for row in self._state.rows if MAP in row]

    def _write(self, status: str) -> Path:
        state = self._state
        times = {
            "Training steps": state.total_step_seconds,
            "Waiting for data": state.total_data_seconds,
            "Validation": state.total_validation_seconds,
        }
        times["Start-up and saving"] = max(state.seconds - sum(times.values()), 0)
        sample = {"points": self._sample_points(), "images": self.curve.image_count, "of": len(self.curve.order)}
        facts = {"status": status, "times": times, "unit": "s", "device": self._device, "sample": sample}
        notes = [*self._data.notes, *(self._analysed.notes if self._analysed else ()), start_note(state)]
        return write_report(
            self._folder,
            self._findings,
            state.rows,
            title=self._folder.name,
            settings=self._stored_settings,
            notes=notes,
            **facts,
        )
