"""Metrics as a table for the terminal."""

from collections.abc import Mapping
from typing import Any

MANY_CLASSES = 50
FIGURES = {"P": "precision", "R": "recall", "mAP50": "map50", "mAP75": "map75", "mAP50-95": "map50_95"}


def metrics_table(metrics: Mapping[str, Any], verbose: bool) -> str:
    """All classes together, then each class that has labels, unless they are many."""
    rows = [("all", metrics), *((name, each) for name, each in metrics["classes"].items() if each["boxes"])]
    rows = rows if verbose or len(rows) <= MANY_CLASSES else rows[:1]
    width = max(5, *(len(name) for name, _ in rows)) + 2
    lines = ["Class".rjust(width) + "".join(f"{title:>10}" for title in ("Images", "Instances", *FIGURES))]
    for name, each in rows:
        figures = "".join(f"{each[key]:10.3f}" for key in FIGURES.values())
        lines.append(f"{name:>{width}}{each['images']:10}{each['boxes']:10}{figures}")
    return "\n".join(lines)


def comparison_text(comparison: Mapping[str, Any]) -> str:
    (low, high), images = comparison["interval"], comparison["images"]
    verdict = {"better": "B is better than A", "worse": "B is worse than A"}.get(comparison["verdict"])
    lines = [
        f"A: {comparison['a']}\nB: {comparison['b']}",
        f"{verdict or 'There is no clear difference'}: mAP50-95 changes by {comparison['difference']:+.3f}, "
        f"and by {low:+.3f} to {high:+.3f} in 95% of draws of the images.",
    ]
    for word, sign in (("fewer", 1), ("more", -1)):
        part = [each for each in images[::sign] if sign * (each["errors_a"] - each["errors_b"]) > 0]
        lines.append(f"B makes {word} errors on {len(part):,} images{', most of all:' if part else '.'}")
        lines += [f"  {each['errors_a']:4} ->{each['errors_b']:4}  {each['image']}" for each in part[:5]]
    return "\n".join(lines)
