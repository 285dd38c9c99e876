"""Go on from the events.csv and minutes.csv that a folder holds, however the run that wrote them ended.

A live source's rows stay, and make its totals. A file is counted again from its start, so its rows go.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from utils.video.counting.minutes import oldest_open_minute
from utils.video.counting.rows import (
    EVENTS_HEADER,
    MINUTES_HEADER,
    EventRow,
    MinuteRow,
    has_header,
    read_rows,
    rewrite,
)
from utils.video.counting.source_counter import SourceCounter
from utils.video.outputs.tally import UNFINISHED
from utils.video.ranks import with_rank_number
from utils.video.sources import Source


def recall_earlier_runs(events_file: Path, minutes_file: Path, counters: Mapping[Source, SourceCounter]) -> int:
    """Returns the count of events that were recalled. No file changes until both have been read whole."""
    live = {source.name: counter for source, counter in counters.items() if not source.is_finite}
    files = {source.name for source in counters if source.is_finite}
    now = time.time()

    def is_reopened(row: MinuteRow) -> bool:
        """A run that stops writes its last minute early. If this one adds to that minute, it still gets one row."""
        is_ours = row.source in live and row.region in live[row.source].counts
        return is_ours and oldest_open_minute(now) <= row.minute <= now // 60

    def is_replaced(row: MinuteRow) -> bool:
        return is_reopened(row) if row.has_clock else row.source in files

    def is_counted_again(event: EventRow) -> bool:
        return event.clock is None and event.source in files

    recalled, changes_minutes, changes_events = 0, False, False
    for row in read_rows(minutes_file, MINUTES_HEADER, MinuteRow.parse):
        changes_minutes |= is_replaced(row)
        if row.has_clock and row.source in live:
            live[row.source].recall_minute(row, is_reopened(row))
    for event in read_rows(events_file, EVENTS_HEADER, EventRow.parse):
        changes_events |= is_counted_again(event)
        if event.clock is not None and event.source in live:
            live[event.source].recall_event(event)
            recalled += 1
    _recall_last_seconds(with_rank_number(events_file.with_name(UNFINISHED)), live)
    for counter in live.values():
        counter.go_on()

    if changes_minutes:
        rows = read_rows(minutes_file, MINUTES_HEADER, MinuteRow.parse)
        rewrite(minutes_file, MINUTES_HEADER, (row for row in rows if not is_replaced(row)))
    if changes_events or (events_file.exists() and not has_header(events_file, EVENTS_HEADER)):
        events = read_rows(events_file, EVENTS_HEADER, EventRow.parse)
        rewrite(events_file, EVENTS_HEADER, (event for event in events if not is_counted_again(event)))
    return recalled


def _recall_last_seconds(unfinished_file: Path, live: Mapping[str, SourceCounter]) -> None:
    """Of a run that was killed: when that was, and how full each zone had been. The tables may not tell yet."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # a power cut may have damaged it
        for source, counts in json.loads(unfinished_file.read_bytes())["counts_by_source"].items():
            for region in counts.keys() & live[source].counts.keys() if source in live else ():
                live[source].recall_occupancy(region, counts[region].get("max_occupancy", 0))
                if counts[region].get("occupancy"):
                    live[source].recall_time(unfinished_file.stat().st_mtime)
