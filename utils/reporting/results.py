"""A run's history, one row per epoch: its columns, in results.csv and in the terminal."""

import re
from collections.abc import Iterable, Mapping, Sequence

from tqdm import tqdm

Row = Mapping[str, float]

# YOLOv5's column names, where they apply.
LOSS_COLUMN = re.compile(r"train/(.+)_loss")
METRIC_COLUMNS = {
    "precision": "metrics/precision",
    "recall": "metrics/recall",
    "map50": "metrics/mAP_0.5",
    "map50_95": "metrics/mAP_0.5:0.95",
}
METRIC_TITLES = ("Precision", "Recall", "mAP50", "mAP50-95")


def loss_column(name: str) -> str:
    return f"train/{name}_loss"


def loss_columns(rows: Sequence[Row]) -> dict[str, str]:
    """The column of each loss that these rows hold, by the loss's name."""
    matches = [LOSS_COLUMN.fullmatch(column) for row in rows for column in row]
    return {match[1]: match[0] for match in matches if match}


class EpochTable:
    """A cell is empty where its row has no value, as for the metrics of an epoch that was not validated."""

    def __init__(self, loss_names: Sequence[str]) -> None:
        self._loss_names = loss_names
        self._figure_columns = [*map(loss_column, loss_names), *METRIC_COLUMNS.values()]

    def csv(self, rows: Sequence[Row]) -> str:
        columns = ["epoch", "time", *self._figure_columns, "x/lr0", "x/lr1", "imgsz"]
        cells = [[f"{row[column]:.6g}" if column in row else "" for column in columns] for row in rows]
        return "".join(",".join(line) + "\n" for line in (columns, *cells))

    def header(self) -> str:
        loss_titles = [f"{name.capitalize()} loss" for name in self._loss_names]
        return _aligned(["Epoch", "Size", *loss_titles, *METRIC_TITLES, "Time", "Left"])

    def line(self, row: Row, seconds_left: float) -> str:
        figures = [f"{row[column]:.3f}" if column in row else "" for column in self._figure_columns]
        times = [tqdm.format_interval(seconds) for seconds in (row["time"], seconds_left)]
        return _aligned([row["epoch"], row["imgsz"], *figures, *times])


def _aligned(cells: Iterable[object]) -> str:
    return "".join(f" {cell:>9}" for cell in cells)
