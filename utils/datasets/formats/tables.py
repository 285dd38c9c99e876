"""CSV files with a row per box: Open Images', in fractions, and `filename,width,height,class,xmin,...`, in pixels."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from utils.core.csv_files import Table, parse_number, plain_title
from utils.core.files import FileError, Place
from utils.core.geometry.boxes import Floats
from utils.core.logs import progress_bar
from utils.datasets.formats.format import Format, Listing, Match
from utils.datasets.formats.label_studio import LABEL_STUDIO
from utils.datasets.formats.table_header import CXCYWH, USUAL_HEADER, XYXY, TableHeader, find_header
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.columns import Label
from utils.datasets.labels.documents import check_box_count
from utils.datasets.labels.geometry import UNKNOWN_ROTATION
from utils.datasets.labels.image_files import ImageFile
from utils.datasets.labels.locate import folders_for_file, split_of_file
from utils.datasets.labels.records import split_named_in

SUFFIXES = (".csv", ".tsv")
ONLY_CLASS = "object"  # of a table with no column of classes
MISFIT_SHARE = 0.05  # of the boxes. Where more do not fit their images, their numbers may mean something else.


class Row(NamedTuple):
    place: Place
    cells: dict[str, str]


class TableImage(NamedTuple):
    split: str
    file: ImageFile
    rows: Sequence[Row]
    labels: Sequence[Label]  # their boxes hold the four numbers as written


def recognise(listing: Listing) -> Match[dict[str, TableHeader]] | None:
    paths = listing.with_suffix(*SUFFIXES)
    headers = {path: header for path in paths if (header := find_header(Table(listing.disk.watch(path))))}
    # A table that does not name its columns may be anything, and gives way to labels that do.
    named = {path: header for path, header in headers.items() if len(header.layouts) == 1}
    chosen = named or headers
    return Match(list(chosen), chosen, is_weak=not named) if chosen else None


def header_hint(path: str) -> str:
    """For a file that no format has recognised. Empty unless it is a table."""
    is_table = path.lower().endswith(SUFFIXES)
    return f"A CSV of boxes needs a header that names its columns, such as {USUAL_HEADER}" if is_table else ""


def read(builder: Builder, source: str, headers: dict[str, TableHeader]) -> None:
    for path, header in headers.items():
        if not header.box_keys:
            LABEL_STUDIO.read(builder, source, {path: _label_studio_tasks(Table(path), header)})
            continue
        builder.format_names.append("open-images" if header.is_open_images else "csv")
        with builder.images.expecting_some(path):
            _read_table(builder, Table(path), header, split_of_file(path, source))


def _label_studio_tasks(table: Table, header: TableHeader) -> list[dict[str, Any]]:
    """Its CSV is its JSON-MIN, with each list as JSON in a cell."""
    (_, titles), *rows = table.rows(after=header.line - 1)
    tasks = []
    for place, cells in rows:
        try:
            values = [json.loads(cell) if cell.startswith("[{") else cell for cell in cells]
        except (ValueError, RecursionError):
            raise FileError(place, "has a cell of regions that is no JSON. Export the project as JSON.") from None
        task = dict(zip(titles, values, strict=False))
        tasks.append(task | {"was_cancelled": str(task.get("was_cancelled")).lower() == "true"})
    return tasks


def _rows_by_image(
    builder: Builder, table: Table, header: TableHeader, file_split: str
) -> dict[tuple[str, str], list[Row]]:
    """By the split and the image's name."""
    images: dict[tuple[str, str], list[Row]] = {}
    first_key = header.box_keys[0]
    for place, cells in table.rows(after=header.line):
        row = Row(place, {key: cells[index] if index < len(cells) else "" for key, index in header.columns.items()})
        if any(cells[len(header.titles) :]) or (header.is_open_images and len(cells) > len(header.titles)):
            detail = f"has {len(cells)} cells under {len(header.titles)} titles. Quote values that hold the separator."
            builder.problems.note("bad_label", place, detail)
        elif not row.cells["image"]:
            builder.problems.note("bad_label", place, "names no image. Fill the cell in, or remove the row.")
        elif plain_title(row.cells[first_key]) != header.titles[header.columns[first_key]]:  # joined files repeat it
            split = split_named_in([row.cells.get("split", "")]) or file_split
            rows = images.setdefault((split, row.cells["image"]), [])
            rows.append(row)
            check_box_count(len(rows), place)
    return images


def _read_table(builder: Builder, table: Table, header: TableHeader, file_split: str) -> None:
    rows_by_image = _rows_by_image(builder, table, header, file_split)
    names = _display_names(builder, table.path) if header.is_open_images else {}
    splits = {split for split, _ in rows_by_image}
    folders = {split: folders_for_file(builder.disk, table.path, split) for split in splits}
    images = []
    for (split, name), rows in progress_bar(rows_by_image.items(), desc="Reading", delay=1):
        with builder.problems.noting("bad_label"):
            if file := builder.find_image([name], folders[split], split, rows[0].place):
                labels = []
                for row in rows:
                    with builder.problems.noting("bad_label"):
                        if any(row.cells.get(key, "").strip("[]") for key in ("class", *header.box_keys)):
                            labels.append(_label(builder, table, row, header, names, file))
                images.append(TableImage(split, file, rows, labels))

    if "class" not in header.columns:
        builder.problems.note("no_names", table.path, f"has no column 'class', so every box is an '{ONLY_CLASS}'.")
    layout = _layout(builder, table.path, header.layouts, images)
    for split, file, rows, written in images:
        with builder.problems.noting("bad_label"):
            boxes = _as_xyxy([label.box_xyxy for label in written], layout).tolist()
            labels = [label._replace(box_xyxy=box) for label, box in zip(written, boxes, strict=True)]
            stated_size = None if header.is_open_images else _stated_size(rows[0], labels, file)
            words = filter(None, (row.cells.get("split") for row in rows))
            stated_split = min(words, key=lambda word: split_named_in([word]) == "train", default="")
            builder.add(split, file, labels, stated_size, stated_split=stated_split)


def _label(
    builder: Builder, table: Table, row: Row, header: TableHeader, names: dict[str, str], image: ImageFile
) -> Label:
    place, cells = row
    words = [cells[key] for key in header.box_keys]
    if len(words) == 1:
        words = re.split(r"[\s,;]+", words[0].strip("[]() "))
        if len(words) != 4:
            raise FileError(place, "its box is not four numbers. Give each box a row, as [x, y, width, height].")
    if header.is_open_images:
        box = [parse_number(word, place) for word in words]
        if max(box) > 2:
            raise FileError(place, f"{max(box):g} looks like pixels. Divide by the image's width and height.")
        box = [value * side for value, side in zip(box, image.size * 2, strict=True)]
    else:
        box = [table.number(word, place, most=max(image.size)) for word in words]
    name = cells.get("class", ONLY_CLASS)
    if "\n" in name:
        raise FileError(place, "its class name runs over several lines. Check its quotes.")
    if cells.get("angle", "").strip("-0.,"):
        builder.problems.note("ignored_rotation", place, UNKNOWN_ROTATION)
    class_id = builder.classes.id_of(names.get(name, name), place)
    return Label(place, class_id, box, cells.get("crowd", "").lower() in ("1", "1.0", "true"))


def _as_xyxy(numbers: Sequence[Sequence[float]], layout: str) -> Floats:
    boxes = np.array(numbers, float).reshape(-1, 4)
    if layout == CXCYWH:
        boxes[:, :2] -= boxes[:, 2:] / 2
    if layout != XYXY:
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def _layout(builder: Builder, path: str, layouts: Sequence[str], images: Sequence[TableImage]) -> str:
    """The usual one, unless the boxes fit their images far better in the other."""
    numbers = [label.box_xyxy for image in images for label in image.labels]
    if len(layouts) == 1 or not numbers:
        return layouts[0]
    sizes = np.array([image.file.size for image in images for _ in image.labels])  # (N, 2)

    def misfit_share(layout: str) -> float:
        low, high = np.hsplit(_as_xyxy(numbers, layout), 2)
        return float(((low < -1) | (high > sizes + 1) | (high <= low)).any(axis=1).mean())

    usual, other = map(misfit_share, layouts)
    layout = layouts[1] if usual > MISFIT_SHARE and other < usual / 10 else layouts[0]
    detail = f"its boxes are read as {layout}. If they are something else, give their four columns such titles."
    builder.problems.note("box_columns", path, detail)
    return layout


def _stated_size(row: Row, labels: Sequence[Label], image: ImageFile) -> tuple[Place, list[float]] | None:
    cells = [row.cells.get(side) or "0" for side in ("width", "height")]
    size = [parse_number(re.sub(r"^(\d\d?)[.,](\d{3})$", r"\1\2", cell), row.place) for cell in cells]
    if labels and any(abs(given - real) > 1 for given, real in zip(size, image.size, strict=True)):
        left, top, right, bottom = labels[0].box_xyxy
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
                rows = Table(builder.disk.watch(os.path.join(folder, name))).rows()
                return {cells[0]: cells[1] for _, cells in rows if len(cells) > 1 and cells[0].startswith("/")}
    return {}


TABLES = Format("csv", "Open Images, a CSV of boxes", SUFFIXES, recognise, read)
