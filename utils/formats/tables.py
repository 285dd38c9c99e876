"""CSV files with a row per box: Open Images', in fractions, and `filename,width,height,class,xmin,...`, in pixels."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from utils.core.files import FileError, Place, read_text
from utils.core.logs import progress_bar
from utils.labels.builder import Builder, Label, Picture
from utils.labels.documents import MAX_BOXES, check_box_count, parse_number
from utils.labels.geometry import UNKNOWN_ROTATION
from utils.labels.locate import folders_for_file, split_of_file
from utils.labels.records import split_named_in

# Titles are compared in lower case, with only their letters and digits. Earlier ones win.
TITLES = {
    "image": ("filename", "imageid", "imagename", "imagepath", "image", "file", "filepath", "path"),
    "class": ("class", "classname", "labelname", "label", "category", "name"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "split": ("split", "subset", "set"),
    "crowd": ("isgroupof", "iscrowd"),
    "angle": ("rotation", "angle"),
}
CORNERS = ("xmin", "ymin", "xmax", "ymax")
REQUIRED = ("image", "class", *CORNERS)
HEADER_LINES = 20  # spreadsheets have titles above the header
USUAL_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"


class Header(NamedTuple):
    line: int
    delimiter: str
    titles: list[str]
    columns: dict[str, int]

    @property
    def is_open_images(self) -> bool:
        return {"imageid", "labelname"} <= set(self.titles)


class Row(NamedTuple):
    place: Place
    cells: dict[str, str]


def find_header(path: str) -> Header | None:
    """None for a table of something else. One that comes close is refused, with what it lacks."""
    for number, line in enumerate(read_text(path)[:65_536].splitlines()[:HEADER_LINES], 1):
        for delimiter in ",;\t|":
            titles = [re.sub("[^a-z0-9]", "", cell.lower()) for cell in line.split(delimiter)]
            found = {key: next((name for name in names if name in titles), None) for key, names in TITLES.items()}
            columns = {key: titles.index(name) for key, name in found.items() if name}
            missing = [key for key in REQUIRED if key not in columns]
            if twice := [name for key, name in found.items() if name and titles.count(name) > 1 and not missing]:
                raise FileError(Place(path, number), f"has two columns named '{twice[0]}'. Remove one.")
            if not missing:
                return Header(number, delimiter, titles, columns)
            if len(missing) <= 2:
                lacking = " or ".join(f"'{TITLES[key][0]}'" for key in missing)
                raise FileError(Place(path, number), f"has no column {lacking}. The usual header is {USUAL_HEADER}")
    return None


def read_tables(builder: Builder, source: str, headers: dict[str, Header]) -> None:
    for path, header in headers.items():
        builder.formats.append("open-images" if header.is_open_images else "csv")
        with builder.expecting_images(path):
            _read_table(builder, path, header, split_of_file(path, source))


def _records(path: str, delimiter: str, after: int = 0) -> Iterator[tuple[Place, list[str]]]:
    lines = io.StringIO(read_text(path), newline=None)
    for _ in range(after):
        lines.readline()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    first = after + 1
    try:
        for cells in reader:
            yield Place(path, first), [cell.strip() for cell in cells]
            first = after + reader.line_num + 1
    except csv.Error as error:
        raise FileError(Place(path, first), f"invalid CSV ({error}). Check its quotes.") from None


def _read_table(builder: Builder, path: str, header: Header, file_split: str) -> None:
    images: dict[tuple[str, str], list[Row]] = {}
    for place, cells in _records(path, header.delimiter, header.line):
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        row = Row(place, {key: cells[index] if index < len(cells) else "" for key, index in header.columns.items()})
        if any(cells[len(header.titles) :]) or (header.is_open_images and len(cells) > len(header.titles)):
            detail = f"has {len(cells)} cells under {len(header.titles)} titles. Quote values that hold the separator."
            builder.note("bad_label", place, detail)
        elif not row.cells["image"]:
            builder.note("bad_label", place, "names no image. Fill the cell in, or remove the row.")
        elif re.sub("[^a-z0-9]", "", row.cells["xmin"].lower()) not in TITLES["xmin"]:  # joined files repeat the header
            split = split_named_in([row.cells.get("split", "")]) or file_split
            rows = images.setdefault((split, row.cells["image"]), [])
            rows.append(row)
            if len(rows) > MAX_BOXES:
                check_box_count(len(rows), place)

    names = _display_names(builder, path) if header.is_open_images else {}
    folders = {split: folders_for_file(builder.disk, path, split) for split in {split for split, _ in images}}
    for (split, name), rows in progress_bar(images.items(), desc="Reading", delay=1):
        with builder.noting("bad_label"):
            if picture := builder.find([name], folders[split], split, rows[0].place):
                labels = []
                for row in rows:
                    with builder.noting("bad_label"):
                        if any(row.cells[key] for key in ("class", *CORNERS)):  # a row without them is a background
                            labels.append(_label(builder, row, header, names, picture))
                builder.add(split, picture, labels, None if header.is_open_images else _stated_size(rows, picture))


def _label(builder: Builder, row: Row, header: Header, names: dict[str, str], picture: Picture) -> Label:
    place, cells = row
    if header.is_open_images:
        box = [parse_number(cells[key], place) for key in CORNERS]
        if max(box) > 2:
            raise FileError(place, f"{max(box):g} looks like pixels. Divide by the image's width and height.")
        box = [value * side for value, side in zip(box, picture.header.size * 2, strict=True)]
    else:
        box = [_pixels(cells[key], header.delimiter, place, max(picture.header.size)) for key in CORNERS]
    if "\n" in cells["class"]:
        raise FileError(place, "its class name runs over several lines. Check its quotes.")
    if cells.get("angle", "").strip("-0.,"):
        builder.note("ignored_rotation", place, UNKNOWN_ROTATION)
    class_id = builder.class_id(names.get(cells["class"], cells["class"]), place)
    return Label(place, class_id, box, cells.get("crowd", "").lower() in ("1", "1.0", "true"))


def _pixels(text: str, delimiter: str, place: Place, side: int) -> float:
    number = parse_number(text, place)
    # Where the cells are divided by semicolons, the spreadsheet's language groups digits with a point.
    if number * 1000 <= side and re.fullmatch(r"[1-9]\d?[.,]\d{3}" if delimiter == ";" else r"[1-9]\d?,\d{3}", text):
        raise FileError(place, f"'{text}' may be {number:g} or {number * 1000:g}. Write it with no digit grouping.")
    return number


def _stated_size(rows: Sequence[Row], picture: Picture) -> tuple[Place, list[float]] | None:
    def size_in(row: Row) -> list[float]:
        cells = [row.cells.get(side) or "0" for side in ("width", "height")]
        return [parse_number(re.sub(r"^(\d\d?)[.,](\d{3})$", r"\1\2", cell), row.place) for cell in cells]

    row = rows[0]
    size = size_in(row)
    if row.cells["xmin"] and any(abs(given - real) > 1 for given, real in zip(size, picture.header.size, strict=True)):
        left, top, right, bottom = (parse_number(row.cells[key], row.place) for key in CORNERS)
        if abs(right - left - size[0]) <= 1 and abs(bottom - top - size[1]) <= 1:
            return None  # these columns hold the size of the box
    return row.place, size


def _display_names(builder: Builder, path: str) -> dict[str, str]:
    """Open Images calls a class /m/01g317, and has the words in class-descriptions.csv or classes.csv."""
    parent = os.path.dirname(path)
    for folder in (parent, os.path.dirname(parent), builder.disk.resolve(os.path.dirname(parent), "metadata")):
        for name in builder.disk.files(folder) if folder else ():
            if folder and re.fullmatch(r"(.*class-descriptions.*|classes)\.csv", name.lower()):
                rows = _records(builder.disk.watch(os.path.join(folder, name)), ",")
                return {cells[0]: cells[1] for _, cells in rows if len(cells) > 1 and cells[0].startswith("/")}
    return {}
