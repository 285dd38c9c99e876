"""fixes.csv: decisions on labels, as the report's page writes them and as a spreadsheet saves them again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, cast, get_args

from utils.core.csv_files import Table, plain_title
from utils.core.files import FileError, Place
from utils.core.yaml_files import Node

FORMAT = 1
MAX_BYTES = 100_000_000
CORNERS = ("x1", "y1", "x2", "y2")
NEW_CORNERS = tuple(f"new_{corner}" for corner in CORNERS)
COLUMNS = ("format", "image", "action", "class", *CORNERS, "new_class", *NEW_CORNERS, "image_hash")

Action = Literal["add", "change", "delete", "keep"]
Box = tuple[float, ...]


class Fix(NamedTuple):
    """The cells are as they stand in the file. An empty one is '' or None."""

    place: Place
    image: str
    image_hash: str
    action: Action
    old_class: str
    old_box: Box | None
    new_class: str
    new_box: Box | None


def image_hash(content: int) -> str:
    """The letter keeps a spreadsheet from taking it for a number."""
    return f"h{content:016x}"


def read_fixes(path: Path) -> list[Fix]:
    """Columns go by their names, so they may be in any order, among others."""
    table = Table(path, MAX_BYTES)
    for header, titles in table.head():
        titles = list(map(plain_title, titles))
        if header.line and {"image", "action"} <= set(titles):
            break
    else:
        raise FileError(path, "has no header with the columns image and action. Give the report's fixes.csv.")
    fixes = []
    for place, cells in table.rows(after=header.line):
        if any(cells[len(titles) :]):
            raise FileError(place, "has more cells than the header. Put a cell with a comma in quotes.")
        row = dict(zip(titles, cells, strict=False))
        if plain_title(row.get("action", "")) != "action":  # joined files repeat the header
            fixes.append(_fix(table, {column: row.get(plain_title(column), "") for column in COLUMNS}, place))
    return fixes


def _fix(table: Table, row: Mapping[str, str], place: Place) -> Fix:
    if row["format"] and _number(table, row, "format", place) > FORMAT:
        raise FileError(place, f"format {row['format']} comes from a newer Lookonce. Upgrade to read it.")
    if not row["image"]:
        raise FileError(place, "names no image. Fill that cell, or delete the row.")
    action = cast(Action, Node(row["action"], f"{place}: action").choice(get_args(Action)))
    old_box, new_box = _box(table, row, CORNERS, place), _box(table, row, NEW_CORNERS, place)
    if new_box and (new_box[2] <= new_box[0] or new_box[3] <= new_box[1]):
        raise FileError(place, "the new box has no area. new_x2 and new_y2 must be past new_x1 and new_y1.")
    if action == "add" and not (row["new_class"] and new_box):
        raise FileError(place, "to add a label, fill new_class and new_x1 to new_y2.")
    if action in ("change", "delete") and not (row["class"] and old_box):
        raise FileError(place, f"to {action} a label, fill class and x1 to y2 with what it is now.")
    if action == "change" and not (row["new_class"] or new_box):
        raise FileError(place, "to change a label, fill new_class, or new_x1 to new_y2, or both.")
    return Fix(place, row["image"], row["image_hash"].lower(), action, row["class"], old_box, row["new_class"], new_box)


def _box(table: Table, row: Mapping[str, str], columns: tuple[str, ...], place: Place) -> Box | None:
    return tuple(_number(table, row, column, place) for column in columns) if any(map(row.get, columns)) else None


def _number(table: Table, row: Mapping[str, str], column: str, place: Place) -> float:
    try:
        return table.number(row[column], place)
    except FileError:
        reason = f"{column} is '{row[column]}', which is no plain number. Format that column as numbers, not grouped."
        raise FileError(place, reason) from None
