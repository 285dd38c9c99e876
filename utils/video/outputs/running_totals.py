"""The totals of a run that is cut short: in a file for a kill, and in the log for a failure such as a full disk."""

import json
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from utils.core.files import write_atomic
from utils.core.instances import Instances
from utils.core.logs import log
from utils.errors import LookonceError
from utils.video.frames import Frame
from utils.video.outputs.counting import Counting
from utils.video.outputs.stage import FrameStage
from utils.video.outputs.tally import Tally

FILE = "unfinished.json"
SAVE_SECONDS = 1


def totals_so_far(tally: Tally, counting: Counting | None) -> dict[str, Any]:
    """With the keys of --json."""
    counts = counting.counts_so_far() if counting else {}
    by_name = {name: totals.to_dict() for name, totals in counts.items()}
    return tally.totals.to_dict() | {"tracks": tally.totals.tracks, "counts": by_name}


class RunningTotals(FrameStage):
    """The file is removed when the run ends as it should."""

    def __init__(self, tally: Tally, counting: Counting | None, path: Path | None) -> None:
        self._tally = tally
        self._counting = counting
        self._path = path
        self._saved_at = -math.inf

    def process(self, frame: Frame, found: Instances) -> Instances:
        if not frame.is_still and time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self._save()
        return found

    def close(self, failed: bool) -> None:
        totals = self._tally.totals
        if failed and totals.images:
            log(f"Until the failure: {totals.classes.total():,} boxes in {totals.images:,} images or frames.")
            for name, counts in (self._counting.counts_so_far() if self._counting else {}).items():
                log("\n".join(counts.lines(name)))
            self._save()
        elif self._path:
            self._path.unlink(missing_ok=True)

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._path:
            with suppress(LookonceError):  # the outputs that were asked for report a full disk
                write_atomic(self._path, json.dumps(totals_so_far(self._tally, self._counting)), sync=False)
