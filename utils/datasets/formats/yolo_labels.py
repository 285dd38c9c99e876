"""The label files of one YOLO data set. What a long row means is judged from all of them together."""

import math
from collections.abc import Sequence

from utils.core.files import FileError, Place, read_text
from utils.datasets.formats.dota import HEADERS, has_dota_row, read_dota_row
from utils.datasets.formats.shapes.yolo_rows import (
    ANGLE_LAST,
    CONF_LAST,
    CONF_SECOND,
    POLYGONS,
    Reading,
    box_from_columns,
    is_plausible_box,
    other_reading,
    parse_box,
    parse_row,
)
from utils.datasets.formats.shapes.yolo_shapes import read_outline, read_points
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.checks import MAX_OVERHANG
from utils.datasets.labels.columns import Label
from utils.datasets.labels.documents import MAX_BOXES, check_box_count
from utils.datasets.labels.geometry import turned_box

MAX_LABEL_BYTES = 64_000_000
MAX_UNNAMED_CLASSES = 10_000
RARE_SHARE = 0.1  # of the labels: so few polygons among boxes are more likely to be accidents
SURE_POLYGONS = 200  # once plain polygons lead doubtful rows by this many, the data is one of polygons


class LabelFileReader:
    """`named_in` is the file that lists the `names`. With none, each class is called by its id."""

    def __init__(self, builder: Builder, named_in: str, names: Sequence[str] | None) -> None:
        self._builder = builder
        self._problems = builder.problems
        self._shapes = builder.shapes
        self._named_in = named_in
        self._has_names = names is not None
        self._class_ids = builder.classes.declare(names or ())
        self._rules = builder.rules
        self._doubts: list[tuple[Place, Reading]] = []  # rows that were read as polygons, but may be something else
        self._polygon_count = 0  # rows that can be nothing else
        self._unlikely_joins: list[tuple[Place, Reading]] = []  # could be joined boxes, but look like outlines
        self._label_count = 0

    def note_doubts(self) -> None:
        """To be called once every file has been read."""
        if not self._polygon_count and len(self._unlikely_joins) < RARE_SHARE * self._label_count:
            self._doubts += self._unlikely_joins
        # Among real polygons, a few look like something else by chance.
        if len(self._doubts) > self._polygon_count:
            for place, reading in self._doubts:
                self._problems.note("ambiguous_label", place, self._describe_doubt(reading))

    def read(self, path: str, size: tuple[int, int]) -> list[Label]:
        labels: list[Label] = []
        first_with_six: Place | None = None
        for number, line in enumerate(self._lines(path), 1):
            place = Place(path, number)
            try:
                values = parse_row(line, place)
                if not values:
                    continue
                if self._rules.columns:
                    labels += self._read_named_columns(values, size, place)
                    continue
                class_id = self._class_id(values.pop(0), place)
                extra = None
                if self._rules.keypoints:
                    extra = read_points(self._shapes, class_id, values[4:], size, place)
                    del values[4:]
                if len(values) == 5:
                    self._check_sixth_column(values, place)
                    first_with_six = first_with_six or place
                    values.pop()
                elif len(values) != 4:
                    self._check_polygon(values, line, place)
                    extra = read_outline(self._shapes, values, size)
                box = parse_box(values, size, place)
                if class_id is not None:
                    labels.append(Label(place, class_id, box, extra=extra))
            except FileError as error:
                labels += self._read_as_dota(line, place, error)
        if first_with_six:
            detail = (
                "has six columns, read as 'class cx cy w h conf'. Some tools write 'class conf cx cy w h'. "
                "To state the order, " + self._rules.how_to_add(CONF_LAST, CONF_SECOND)
            )
            self._problems.note("extra_column", first_with_six, detail)
        self._label_count += len(labels)
        return labels

    def _read_as_dota(self, line: str, place: Place, error: FileError) -> list[Label]:
        """For a row that is not YOLO's. Some exports put DOTA's files into labels/."""
        with self._problems.noting("bad_label"):
            if has_dota_row(line.encode(errors="replace")) and max(parse_row(" ".join(line.split()[:8]), place)) > 2:
                return [read_dota_row(self._builder, line.split(), place)]
            if not line.lower().startswith(HEADERS):
                raise error
        return []

    def _read_named_columns(self, row: list[float], size: tuple[int, int], place: Place) -> list[Label]:
        """The row's label, or none if its class is unknown."""
        columns = self._rules.columns
        if len(row) != len(columns):
            reason = f"has {len(row)} values, but 'columns' in {self._rules.yaml_path} names {len(columns)}."
            raise FileError(place, f"{reason} Correct one of them.")
        cells = dict(zip(columns, row, strict=True))
        class_id = self._class_id(cells["class"], place)
        written, degrees = box_from_columns(cells, size, place)
        if class_id is None:
            return []
        extra = self._shapes.turned(written, degrees)
        return [Label(place, class_id, turned_box(written, degrees), extra=extra)]

    def _check_sixth_column(self, values: list[float], place: Place) -> None:
        """It is taken for a confidence, unless the row itself speaks against that."""
        last = values[4]
        if -180 <= last < 0 or (1 < last <= math.tau and not last.is_integer()):
            doubt, yaml_line = f"its sixth value, {last:g}, may be an angle or a confidence", ANGLE_LAST
        elif not is_plausible_box(values[:4]) and is_plausible_box(values[1:]):
            doubt, yaml_line = "may be 'class conf cx cy w h' or 'class cx cy w h conf'", CONF_SECOND
        else:
            return
        detail = f"{doubt}. To say which, {self._rules.how_to_add(yaml_line, CONF_LAST)}"
        self._problems.note("ambiguous_label", place, detail)

    def _check_polygon(self, values: list[float], line: str, place: Place) -> None:
        """Raises where the row cannot be a polygon, and remembers it where it may be something else."""
        has_pairs = len(values) >= 6 and len(values) % 2 == 0
        if has_pairs and (self._rules.polygons or self._polygon_count > len(self._doubts) + SURE_POLYGONS):
            return
        class_count = len(self._class_ids) if self._has_names else MAX_UNNAMED_CLASSES
        reading = other_reading(values, line, class_count) if len(values) >= 6 else None
        if reading and not (has_pairs and max(values) <= 1 + MAX_OVERHANG):
            fix = "Put each on a line of its own."
            if reading.yaml_line:
                fix = f"If so, {self._rules.how_to_add(reading.yaml_line)}"
            reason = f"has {len(values) + 1} values, and is no polygon but may be {reading.meaning}."
            raise FileError(place, f"{reason} {fix}")
        if not has_pairs:
            raise FileError(
                place,
                f"has {len(values) + 1} values. Write 'class cx cy w h' or 'class x1 y1 x2 y2 x3 y3 ...', "
                "or describe the rows with 'columns' or 'kpt_shape' in the data YAML.",
            )
        if reading is None:
            self._polygon_count += 1
        elif reading.certain:
            self._problems.note("ambiguous_label", place, self._describe_doubt(reading))
        elif reading.likely:
            self._doubts.append((place, reading))
        elif not reading.yaml_line:
            self._unlikely_joins.append((place, reading))

    def _describe_doubt(self, reading: Reading) -> str:
        doubt = f"may be {reading.meaning}, or a polygon."
        if reading.yaml_line:
            return f"{doubt} To say which, {self._rules.how_to_add(reading.yaml_line, POLYGONS)}"
        return f"{doubt} Give each 'class cx cy w h' its own line. For a polygon, {self._rules.how_to_add(POLYGONS)}"

    def _lines(self, path: str) -> list[str]:
        with self._problems.noting("bad_file"):
            lines = read_text(self._builder.disk.watch(path), MAX_LABEL_BYTES).splitlines()
            if len(lines) > MAX_BOXES:
                check_box_count(sum(map(bool, lines)), Place(path))
            return lines
        return []

    def _class_id(self, value: float, place: Place) -> int | None:
        ids, number = self._class_ids, int(value)
        if not self._has_names and len(ids) <= number < MAX_UNNAMED_CLASSES:
            ids += self._builder.classes.declare(map(str, range(len(ids), number + 1)))
        if number == value and 0 <= number < len(ids):
            return ids[number]
        detail = (
            f"class {value:g} is not one of 0..{len(ids) - 1}, the classes of {self._named_in}. "
            "Correct the label (ids start at 0), or add the class to the names."
        )
        self._problems.note("unknown_class", place, detail)
        return None
