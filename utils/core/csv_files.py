"""Tables as people and spreadsheets save them: the one place that knows of delimiters and decimal commas."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from utils.core.files import FileError, Place, read_text

DELIMITERS = "\t;|,"  # the comma comes last, as it may also be in the numbers
HEAD_LINES = 30  # spreadsheets have titles above the header


class Table:
    """A CSV file with any of the delimiters."""

    def __init__(self, path: Path | str, limit: int | None = None) -> None:
        self.path = str(path)
        self._text = read_text(path, limit)
        self.delimiter = _delimiter(self._text[:65_536].splitlines()[:HEAD_LINES])

    def rows(self, after: int = 0) -> Iterator[tuple[Place, list[str]]]:
        """Those below the line `after` that are neither empty nor a comment, with their cells stripped."""
        lines = islice(io.StringIO(self._text, newline=None), after, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        first = after + 1
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells[1:]) or (any(cells) and not cells[0].startswith("#")):
                    yield Place(self.path, first), cells
                first = after + reader.line_num + 1
        except csv.Error as error:
            raise FileError(Place(self.path, first), f"invalid CSV ({error}). Check its quotes.") from None

    def head(self) -> Iterator[tuple[Place, list[str]]]:
        """The first lines, each alone, so that a stray quote in a title cannot swallow the header."""
        for number, line in enumerate(self._text[:65_536].splitlines()[:HEAD_LINES], 1):
            yield Place(self.path, number), _cells(line, self.delimiter)

    def number(self, cell: str, place: Place, most: float = math.inf) -> float:
        """Refuses '1,234' if it could be a thousand times as large, and still at `most`."""
        number = parse_number(cell, place)
        # Where semicolons divide the cells, the spreadsheet's language groups digits with a point.
        grouped = r"[1-9]\d?[.,]\d{3}" if self.delimiter == ";" else r"[1-9]\d?,\d{3}"
        if number * 1000 <= most and re.fullmatch(grouped, cell):
            raise FileError(place, f"'{cell}' may be {number:g} or {number * 1000:g}. Write it with no digit grouping.")
        return number


def plain_title(cell: str) -> str:
    """A column's title in lower case, with only its letters and digits: 'New Class' is new_class."""
    return re.sub("[^a-z0-9]", "", cell.lower())


def split_numbers(line: str) -> list[str]:
    """The cells of a line that holds only numbers, and perhaps a comment. Spaces divide them too."""
    line = line.partition("#")[0].strip().rstrip(",; \t")
    if '"' in line or ";" in line:
        return _cells(line, ";" if ";" in line else _delimiter([line]))
    words = re.split(r"\s*,\s+|\s+,?", line) if line else []
    if len(words) > 1 and all(re.fullmatch(r"[^,]*|-?\d*,\d[^,.]*", word) for word in words):
        return words  # any commas are decimal
    return [cell for word in words for cell in word.split(",")]


def parse_number(value: object, place: Place) -> float:
    if type(value) is float and math.isfinite(value):  # most of a large JSON file
        return value
    try:
        number = float(value if type(value) in (int, float) else str(value).replace(",", "."))  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise FileError(place, f"expected a number, but found {str(value)[:40]!r}. Correct it.")
    return number


def _delimiter(lines: Sequence[str]) -> str:
    """The one that cuts the most lines into four cells or more, else into two."""

    def rows_made(delimiter: str) -> tuple[int, int]:
        counts = [len(_cells(line, delimiter)) for line in lines]
        return sum(count >= 4 for count in counts), sum(count >= 2 for count in counts)

    return max(DELIMITERS, key=rows_made)


def _cells(line: str, delimiter: str) -> list[str]:
    line = line[:65_536].replace("\0", "")  # the csv module refuses NULs and very long cells
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode(errors="surrogateescape")  # file names may not be UTF-8
