"""A run's folder before its first step: made only once there is something to keep, and locked while the run lives."""

import os
from contextlib import ExitStack
from pathlib import Path

from utils.core.credentials import remove_secrets
from utils.core.files import write_atomic
from utils.devices.ranks import Ranks
from utils.errors import InputError
from utils.reporting.optional_files import OptionalFiles
from utils.settings.settings_files import settings_yaml
from utils.settings.training import Plan, Request
from utils.storage.checkpoints import Checkpoint, load_checkpoint
from utils.storage.run_folders import (
    BEST,
    HELD_OUT,
    LAST,
    OPTIONS,
    PREVIOUS,
    REQUEST,
    RIVAL,
    START,
    TEACHER_LABELS,
    create_run_folder,
    locked,
)
from utils.training.run_data import RunData
from utils.training.state import RunState
from utils.training.teacher.keeping import save_start
from utils.training.teacher.stored_labels import save_labels


class RunFolder(ExitStack):
    """Only the first rank writes, and none does under a launcher, which has done so already."""

    def __init__(self, request: Request, path: Path | None, ranks: Ranks, has_launcher: bool) -> None:
        """Only a resumed run has a `path` yet."""
        super().__init__()
        self.path = path
        self._request = request
        self._ranks = ranks
        self._writes = ranks.is_first and not (has_launcher and path)
        if path and self._writes:
            self.enter_context(locked(path))

    def load_last(self) -> Checkpoint | None:
        """The checkpoint to go on from. A run that ended before its first save has none, and starts again."""
        if self.path is None or not (self.path / LAST).exists():
            return None
        checkpoint = load_checkpoint(self.path / LAST)
        if checkpoint.state is None:
            raise InputError(f"{self.path / LAST}: holds no training state. Start a new run from it with --weights.")
        if RunState(**checkpoint.state).is_complete:
            raise InputError(
                f"{self.path}: this run has finished. To train further, start a new one: --weights {self.path / BEST}"
            )
        return checkpoint

    def create(self) -> Path:
        """From here on, the run can be resumed. All ranks call it, and get its path."""
        if self.path:
            return self.path
        path = Path()
        if self._writes:
            path = create_run_folder(self._request)
            self.enter_context(locked(path))
            # With --exist-ok, a resume must not take up the earlier run's state. Its weights are kept.
            if (path / LAST).exists():
                (path / LAST).replace(path / PREVIOUS)
            for earlier in (TEACHER_LABELS, RIVAL, START):
                (path / earlier).unlink(missing_ok=True)
            for file in (REQUEST, OPTIONS):
                write_atomic(path / file, settings_yaml(self._request))
        self.path = self._ranks.gather(path)[0]
        return self.path

    def save_plan(self, plan: Plan, data: RunData, names: tuple[str, ...]) -> Path:
        """And all else that a rank or a resume needs beside `last`."""
        path, optional = self.create(), OptionalFiles()
        if not self._writes:
            return path
        for leftover in path.glob("**/.*.tmp"):  # of a killed save
            with optional.writing():
                leftover.unlink()
        with optional.writing():
            (path / HELD_OUT).unlink(missing_ok=True)
            if data.is_held_out:
                write_atomic(path / HELD_OUT, b"".join(sorted(os.fsencode(image.path) + b"\n" for image in data.val)))
        if (path / LAST).exists():
            remove_secrets(path / OPTIONS)  # an older run's
            return path
        if data.taught:
            save_labels(path / TEACHER_LABELS, data.taught, names)
        if plan.keep_classes:
            save_start(plan, path)
        with optional.writing():
            write_atomic(path / "hyp.yaml", settings_yaml(plan, first_key="optimizer"))
        write_atomic(path / OPTIONS, settings_yaml(plan))
        return path
