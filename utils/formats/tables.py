"""CSV files with a row per box: Open Images', in fractions, and `filename,width,height,class,xmin,...`, in pixels."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from utils.core.files import FileError, Place, read_text
from utils.core.logs import progress_bar
from utils.formats.format import Format, Listing, Match
from utils.labels.builder import Builder
from utils.labels.columns import Label
from utils.labels.documents import MAX_BOXES, check_box_count, parse_number
from utils.labels.geometry import UNKNOWN_ROTATION
from utils.labels.image_files import ImageFile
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
SUFFIXES = (".csv", ".tsv")
REQUIRED = ("image", "class", *CORNERS)
HEADER_LINES = 20  # spreadsheets have titles above the header
USUAL_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"


class TableHeader(NamedTuple):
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


def recognise(listing: Listing) -> Match[dict[str, TableHeader]] | None:
    headers = {}
    for path in listing.with_suffix(*SUFFIXES):
        if header := _find_header(listing.disk.watch(path)):
            headers[path] = header
    return Match(list(headers), headers) if headers else None


def _plain_title(cell: str) -> str:
    return re.sub("[^a-z0-9]", "", cell.lower())


def _find_header(path: str) -> TableHeader | None:
    """None for a table of something else. One that comes close is refused, with what it lacks."""
    for number, line in enumerate(read_text(path)[:65_536].splitlines()[:HEADER_LINES], 1):
        for delimiter in ",;\t|":
            titles = [_plain_title(cell) for cell in line.split(delimiter)]
            found = {key: next((name for name in names if name in titles), None) for key, names in TITLES.items()}
            columns = {key: titles.index(name) for key, name in found.items() if name}
            missing = [key for key in REQUIRED if key not in columns]
            if not missing:
                repeated = [name for name in found.values() if name and titles.count(name) > 1]
                if repeated:
                    raise FileError(Place(path, number), f"has two columns named '{repeated[0]}'. Remove one.")
                return TableHeader(number, delimiter, titles, columns)
            if len(missing) <= 2:
                lacking = " or ".join(f"'{TITLES[key][0]}'" for key in missing)
                raise FileError(Place(path, number), f"has no column {lacking}. The usual header is {USUAL_HEADER}")
    return None


def read(builder: Builder, source: str, headers: dict[str, TableHeader]) -> None:
    for path, header in headers.items():
        builder.format_names.append("open-images" if header.is_open_images else "csv")
        with builder.images.expecting_some(path):
            _read_table(builder, path, header, split_of_file(path, source))


def _csv_rows(path: str, delimiter: str, after: int = 0) -> Iterator[tuple[Place, list[str]]]:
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


def _rows_by_image(
    builder: Builder, path: str, header: TableHeader, file_split: str
) -> dict[tuple[str, str], list[Row]]:
    """By the split and the image's name."""
    images: dict[tuple[str, str], list[Row]] = {}
    for place, cells in _csv_rows(path, header.delimiter, header.line):
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        row = Row(place, {key: cells[index] if index < len(cells) else "" for key, index in header.columns.items()})
        if any(cells[len(header.titles) :]) or (header.is_open_images and len(cells) > len(header.titles)):
            detail = f"has {len(cells)} cells under {len(header.titles)} titles. Quote values that hold the separator."
            builder.problems.note("bad_label", place, detail)
        elif not row.cells["image"]:
            builder.problems.note("bad_label", place, "names no image. Fill the cell in, or remove the row.")
        elif _plain_title(row.cells["xmin"]) not in TITLES["xmin"]:  # joined files repeat the header
            split = split_named_in([row.cells.get("split", "")]) or file_split
            rows = images.setdefault((split, row.cells["image"]), [])
            rows.append(row)
            if len(rows) > MAX_BOXES:
                check_box_count(len(rows), place)
    return images


def _read_table(builder: Builder, path: str, header: TableHeader, file_split: str) -> None:
    images = _rows_by_image(builder, path, header, file_split)
    names = _display_names(builder, path) if header.is_open_images else {}
    folders = {split: folders_for_file(builder.disk, path, split) for split in {split for split, _ in images}}
    for (split, name), rows in progress_bar(images.items(), desc="Reading", delay=1):
        with builder.problems.noting("bad_label"):
            image = builder.find_image([name], folders[split], split, rows[0].place)
            if image is None:
                continue
            labels = []
            for row in rows:
                with builder.problems.noting("bad_label"):
                    if any(row.cells[key] for key in ("class", *CORNERS)):  # without these, it marks a background
                        labels.append(_label(builder, row, header, names, image))
            stated_size = None if header.is_open_images else _stated_size(rows, image)
            builder.add(split, image, labels, stated_size)


def _label(builder: Builder, row: Row, header: TableHeader, names: dict[str, str], image: ImageFile) -> Label:
    place, cells = row
    if header.is_open_images:
        box = [parse_number(cells[key], place) for key in CORNERS]
        if max(box) > 2:
            raise FileError(place, f"{max(box):g} looks like pixels. Divide by the image's width and height.")
        box = [value * side for value, side in zip(box, image.size * 2, strict=True)]
    else:
        box = [_pixels(cells[key], header.delimiter, place, max(image.size)) for key in CORNERS]
    if "\n" in cells["class"]:
        raise FileError(place, "its class name runs over several lines. Check its quotes.")
    if cells.get("angle", "").strip("-0.,"):
        builder.problems.note("ignored_rotation", place, UNKNOWN_ROTATION)
    class_id = builder.classes.id_of(names.get(cells["class"], cells["class"]), place)
    return Label(place, class_id, box, cells.get("crowd", "").lower() in ("1", "1.0", "true"))


def _pixels(text: str, delimiter: str, place: Place, side: int) -> float:
    number = parse_number(text, place)
    # Where the cells are divided by semicolons, the spreadsheet's language groups digits with a point.
    if number * 1000 <= side and re.fullmatch(r"[1-9]\d?[.,]\d{3}" if delimiter == ";" else r"[1-9]\d?,\d{3}", text):
        raise FileError(place, f"'{text}' may be {number:g} or {number * 1000:g}. Write it with no digit grouping.")
    return number


def _stated_size(rows: Sequence[Row], image: ImageFile) -> tuple[Place, list[float]] | None:
    def size_in(row: Row) -> list[float]:
        cells = [row.cells.get(side) or "0" for side in ("width", "height")]
        return [parse_number(re.sub(r"^(\d\d?)[.,](\d{3})$", r"\1\2", cell), row.place) for cell in cells]

    row = rows[0]
    size = size_in(row)
    if row.cells["xmin"] and any(abs(given - real) > 1 for given, real in zip(size, image.size, strict=True)):
        left, top, right, bottom = (parse_number(row.cells[key], row.place) for key in CORNERS)
        if abs(right - left - size[0]) <= 1 and abs(bottom - top - size[1]) <= 1:
            return None  # these columns hold the size of the box
    return row.place, size


def _display_names(builder: Builder, path: str) -> dict[str, str]:
    """Open Images calls a class /m/01g317, and has the words in class-descriptions.csv or classes.csv."""
    parent = os.path.dirname(path)
    above = os.path.dirname(parent)
    for folder in filter(None, [parent, above, builder.disk.resolve(above, "metadata")]):
        for name in builder.disk.files(folder):
            if re.fullmatch(r"(.*class-descriptions.*|classes)\.csv", name.lower()):
                rows = _csv_rows(builder.disk.watch(os.path.join(folder, name)), ",")
                return {cells[0]: cells[1] for _, cells in rows if len(cells) > 1 and cells[0].startswith("/")}
    return {}


TABLES = Format("csv", "Open Images, a CSV of boxes", SUFFIXES, recognise, read)
