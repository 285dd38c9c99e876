"""The rows of events.csv and minutes.csv. They are also all that a restart has to go on with."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

from utils.core.csv_files import csv_bytes
from utils.core.files import FileError, Place, writing

EVENTS_HEADER = ("source", "frame", "seconds", "name", "event", "track", "class", "seconds_inside", "time")
MINUTES_HEADER = ("minute", "source", "name", "in", "out", "entries", "max_occupancy", "seconds_watched", "format")
MINUTES_FORMAT = 1
SUMMED_KINDS = ("in", "out", "enter")  # of events, in the order of their columns in minutes.csv
REMEDY = "To go on, correct that. To begin anew, use another --name."

Row = TypeVar("Row")


class EventRow(NamedTuple):
    source: str
    frame: int
    seconds: float
    region: str
    kind: str
    track_id: int
    class_name: str
    seconds_inside: float | None
    clock: float | None  # Unix time; a file's events have none

    @classmethod
    def parse(cls, cells: Sequence[str]) -> EventRow:
        source, frame, seconds, region, kind, track_id, class_name, inside, time = cells
        return cls(
            *(_unescaped(source), int(frame), float(seconds), _unescaped(region), kind, int(track_id)),
            *(_unescaped(class_name), float(inside) if inside else None, _clock(time) if time else None),
        )

    def cells(self) -> Sequence[object]:
        return *self[:-1], None if self.clock is None else clock_text(self.clock)


class MinuteRow(NamedTuple):
    minute: int  # of Unix time, or of a file's own
    has_clock: bool
    source: str
    region: str
    sums: tuple[int, ...]  # for each of SUMMED_KINDS
    max_occupancy: int
    seconds_watched: float

    @classmethod
    def parse(cls, cells: Sequence[str]) -> MinuteRow:
        time, source, region, inward, outward, entries, occupancy, watched, number = cells
        if int(number) > MINUTES_FORMAT:
            raise ValueError("it is of a newer release")
        in_file = re.fullmatch(r"(\d+):(\d\d):00", time)
        minute = 60 * int(in_file[1]) + int(in_file[2]) if in_file else int(_clock(time) // 60)
        sums = int(inward), int(outward), int(entries)
        return cls(minute, not in_file, _unescaped(source), _unescaped(region), sums, int(occupancy), float(watched))

    def cells(self) -> Sequence[object]:
        hours, minutes = divmod(self.minute, 60)
        time = clock_text(60 * self.minute, "seconds") if self.has_clock else f"{hours:02}:{minutes:02}:00"
        figures = *self.sums, self.max_occupancy, round(self.seconds_watched, 1)
        return time, self.source, self.region, *figures, MINUTES_FORMAT


def clock_text(clock: float, precision: str = "milliseconds") -> str:
    """Local time with its offset, so that the hour which autumn repeats can be told apart."""
    return datetime.fromtimestamp(clock).astimezone().isoformat(timespec=precision)


def read_rows(path: Path, header: tuple[str, ...], parse: Callable[[Sequence[str]], Row]) -> Iterator[Row]:
    """One at a time, since a year's may be millions. A last row that a kill has torn is left out."""
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        reader = csv.reader(line for line in file if line.endswith("\n"))
        try:
            titles = next(reader, header)
            lacks_time = header == EVENTS_HEADER and tuple(titles) == header[:-1]  # as earlier releases wrote it
            if tuple(titles) != header and not lacks_time:
                raise FileError(Place(str(path), 1), f"has other columns than {','.join(header)}. {REMEDY}")
            for cells in reader:
                if cells:
                    yield parse([*cells, ""] if lacks_time else cells)
        except (ValueError, OverflowError, csv.Error) as error:
            raise FileError(Place(str(path), reader.line_num), f"cannot be read ({error}). {REMEDY}") from None


def has_header(path: Path, header: Sequence[str]) -> bool:
    with path.open("rb") as file:
        return file.readline(1000) == csv_bytes([header])


def rewrite(path: Path, header: Sequence[str], rows: Iterable[EventRow | MinuteRow]) -> None:
    """Whatever happens, the file holds either its old rows or these, which may be read from it meanwhile."""
    temporary = path.with_name(f".{path.name}.tmp")
    with writing(path):
        try:
            with temporary.open("wb") as file:
                file.write(csv_bytes([header]))
                file.writelines(csv_bytes([row.cells()]) for row in rows)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def _clock(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return cell[1:] if re.match(r"'[=+\-@\t\r]", cell) else cell
