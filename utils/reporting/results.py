"""A run's history, one row per epoch: as results.csv, as a plot and as lines in the terminal."""

import csv
import io
from collections.abc import Mapping, Sequence

from tqdm import tqdm

Row = Mapping[str, float]

# YOLOv5's column names, where they apply.
LOSS_COLUMNS = ("train/box_loss", "train/cls_loss")
METRIC_COLUMNS = {
    "precision": "metrics/precision",
    "recall": "metrics/recall",
    "map50": "metrics/mAP_0.5",
    "map50_95": "metrics/mAP_0.5:0.95",
}
COLUMNS = ("epoch", "time", *LOSS_COLUMNS, *METRIC_COLUMNS.values(), "x/lr0", "x/lr1", "imgsz")
TITLES = ("Epoch", "Size", "Box loss", "Cls loss", "Precision", "Recall", "mAP50", "mAP50-95", "Time", "Left")
HEADER = "".join(f"{title:>10}" for title in TITLES)


def results_csv(rows: Sequence[Row]) -> str:
    """The metrics' cells are empty for an epoch that was not validated."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: f"{value:.6g}" for key, value in row.items()} for row in rows)
    return text.getvalue()


def results_line(row: Row, seconds_left: float) -> str:
    values = [f"{row[key]:.3f}" if key in row else "" for key in (*LOSS_COLUMNS, *METRIC_COLUMNS.values())]
    times = [tqdm.format_interval(seconds) for seconds in (row["time"], seconds_left)]
    return "".join(f"{cell:>10}" for cell in (row["epoch"], row["imgsz"], *values, *times))


def plot_results(rows: Sequence[Row]) -> bytes:
    """Returns a PNG file's content."""
    from matplotlib.figure import Figure

    panels = {
        "Training loss": dict(zip(("box", "class"), LOSS_COLUMNS, strict=True)),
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
