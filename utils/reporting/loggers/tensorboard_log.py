"""Each epoch's row, for TensorBoard. Nothing that goes wrong here stops a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from utils.core.extras import require
from utils.core.logs import warn
from utils.reporting.results import Row


class TensorBoardLog:
    def __init__(self, folder: Path, first_epoch: int) -> None:
        self._writer: Any = None
        with self._stopping_on_error():
            require("it", "tensorboard")
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(folder), purge_step=first_epoch)  # a resume repeats epochs

    def add(self, row: Row) -> None:
        if self._writer:
            with self._stopping_on_error():
                for key in row.keys() - {"epoch"}:
                    self._writer.add_scalar(key.replace(":", "_"), row[key], row["epoch"])

    def flush(self, close: bool) -> None:
        if self._writer:
            with self._stopping_on_error():
                self._writer.flush()
                if close:
                    self._writer.close()

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"training goes on without TensorBoard: {error}")
            self._writer = None
