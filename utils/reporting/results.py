"""A run's history, one row per epoch: its columns, and their plot."""

import io
import re
from collections.abc import Mapping, Sequence

Row = Mapping[str, float]

# YOLOv5's column names, where they apply.
LOSS_COLUMN = re.compile(r"train/(.+)_loss")
METRIC_COLUMNS = {
    "precision": "metrics/precision",
    "recall": "metrics/recall",
    "map50": "metrics/mAP_0.5",
    "map50_95": "metrics/mAP_0.5:0.95",
}


def loss_column(name: str) -> str:
    return f"train/{name}_loss"


def loss_columns(rows: Sequence[Row]) -> dict[str, str]:
    """The column of each loss that these rows hold, by the loss's name."""
    matches = [LOSS_COLUMN.fullmatch(column) for row in rows for column in row]
    return {match[1]: match[0] for match in matches if match}


def plot_results(rows: Sequence[Row]) -> bytes:
    """Returns a PNG file's content."""
    from matplotlib.figure import Figure

    panels = {
        "Training loss": loss_columns(rows),
        "mAP": {"mAP50": METRIC_COLUMNS["map50"], "mAP50-95": METRIC_COLUMNS["map50_95"]},
        "At the best F1": {name: METRIC_COLUMNS[name] for name in ("precision", "recall")},
    }
    figure = Figure(figsize=(12, 3.6))
    figure.subplots_adjust(left=0.04, right=0.99, top=0.91, bottom=0.14, wspace=0.15)
    for position, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), position, title=title, xlabel="epoch")
        for label, column in curves.items():
            with_value = [row for row in rows if column in row]
            marker = "o" if len(with_value) < 40 else ""
            axes.plot(
                [row["epoch"] for row in with_value],
                [row[column] for row in with_value],
                marker=marker,
                ms=3,
                label=label,
            )
        axes.set(xlim=(-0.5, rows[-1]["epoch"] + 0.5), ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
