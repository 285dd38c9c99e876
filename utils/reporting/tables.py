"""Metrics as a table for the terminal."""

from collections.abc import Mapping
from typing import Any

FIGURES = {"P": "precision", "R": "recall", "mAP50": "map50", "mAP75": "map75", "mAP50-95": "map50_95"}


def metrics_table(metrics: Mapping[str, Any]) -> str:
    """All classes together, then each class that has labels."""
    rows = [("all", metrics), *((name, each) for name, each in metrics["classes"].items() if each["boxes"])]
    width = max(5, *(len(name) for name, _ in rows)) + 2
    lines = ["Class".rjust(width) + "".join(f"{title:>10}" for title in ("Images", "Instances", *FIGURES))]
    for name, each in rows:
        figures = "".join(f"{each[key]:10.3f}" for key in FIGURES.values())
        lines.append(f"{name:>{width}}{each['images']:10}{each['boxes']:10}{figures}")
    return "\n".join(lines)
