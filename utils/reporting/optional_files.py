"""Files that are not worth ending a run for: tables, plots, images and the report."""

from collections.abc import Iterator
from contextlib import contextmanager

from utils.core.logs import warn
from utils.errors import LookonceError


class OptionalFiles:
    """Turns a failure to write into a warning. Most files are tried again at each save, so it warns of each once."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except (LookonceError, OSError) as error:
            if str(error) not in self._warned:
                self._warned.add(str(error))
                warn(f"{error} If another program has it open, close it. The work goes on without it.")
