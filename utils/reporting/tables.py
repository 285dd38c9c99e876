"""Metrics as a table for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from utils.core.logs import log, warn
from utils.metrics.pass_fail import pass_fail
from utils.metrics.scoring import ScoredModel
from utils.metrics.validation_result import compare

MANY_CLASSES = 50
COLUMNS = {"P": "precision", "R": "recall", "mAP50": "map50", "mAP75": "map75", "mAP50-95": "map50_95"}
SHOWN_THRESHOLDS = (0.05, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9)
VERDICTS = {
    "better": "B is better than A",
    "worse": "B is worse than A",
    "no clear difference": "There is no clear difference",
    "too few images to tell": "There are too few images to tell",
}


def print_scores(model: ScoredModel, warnings: Sequence[str], verbose: bool) -> None:
    log(metrics_table(model.validation.metrics, verbose))
    log(pass_fail_table(pass_fail(model.validation)))
    for note in model.validation.notes:
        log(note)
    for warning in warnings:
        warn(warning)
    log("Per image: {read:.1f} ms to read, {network:.1f} in the network and {nms:.1f} for NMS.".format(**model.speed))


def compare_models(models: Sequence[ScoredModel]) -> dict[str, Any]:
    """Print the comparison of the last two, and return it as --json gives it."""
    first, second = models[-2:]
    paths = {"a": str(first.predictor.path), "b": str(second.predictor.path)}
    comparison: dict[str, Any] = paths | compare(first.validation, second.validation, len(models))
    images = comparison["images"]
    outcome = f"{VERDICTS[comparison['verdict']]}: mAP50-95 changes by {comparison['difference']:+.3f}"
    if comparison["interval"]:
        outcome += " (95% interval: {:+.3f} to {:+.3f})".format(*comparison["interval"])
    gains = sum(image["errors_b"] < image["errors_a"] for image in images)
    counts = f"B makes fewer errors on {gains:,} images, and more on {len(images) - gains:,}."
    log("\n".join([f"A: {comparison['a']}", f"B: {comparison['b']}", f"{outcome}.", counts]))
    return comparison


def metrics_table(metrics: Mapping[str, Any], verbose: bool) -> str:
    """All classes together, then each class that has labels, unless they are many."""
    labelled = [(name, of_class) for name, of_class in metrics["classes"].items() if of_class["boxes"]]
    rows = [("all", metrics)]
    if verbose or len(labelled) < MANY_CLASSES:
        rows += labelled
    width = max(5, *(len(name) for name, _ in rows)) + 2
    lines = ["Class".rjust(width) + "".join(f"{title:>10}" for title in ("Images", "Instances", *COLUMNS))]
    for name, row in rows:
        scores = "".join(f"{row[key]:10.3f}" for key in COLUMNS.values())
        lines.append(f"{name:>{width}}{row['images']:10}{row['boxes']:10}{scores}")
    return "\n".join(lines)


def pass_fail_table(result: Mapping[str, Any]) -> str:
    """From what --json gives, which has every threshold."""
    rows = [row for row in result["by_threshold"] if row["conf"] in SHOWN_THRESHOLDS]
    titles = {"missed": f"Missed, of {result['with_objects']:,} with objects"}
    if result["clean"]:
        titles["flagged"] = f"Flagged, of {result['clean']:,} clean"
    width = max(map(len, titles.values())) + 1
    lines = ["Images, at --conf".ljust(width) + "".join(f"{row['conf']:7.2f}" for row in rows)]
    lines += [title.ljust(width) + "".join(f"{row[key]:7.1%}" for row in rows) for key, title in titles.items()]
    if not result["clean"]:
        lines.append("No scored image is clean (has no objects), so how often a clean one is flagged is not known.")
    return "\n".join(lines)


def ranking_table(ranking: Sequence[Mapping[str, Any]]) -> str:
    lines = [f"\nRank  mAP50-95  mAP50  ms/image  {'Against the best (95% interval)':<47}Weights"]
    for row in ranking:
        interval = " ({:+.3f} to {:+.3f})".format(*row["interval"]) if row["interval"] else ""
        against = f"{row['difference']:+.3f}{interval}: {row['verdict']}"
        figures = "{rank:4}{map50_95:10.3f}{map50:7.3f}{ms:10.1f}".format_map(row)
        lines.append(f"{figures}  {against if row['rank'] > 1 else '':<47}{row['weights']}")
        if row["without_fixes"]:
            lines[-1] += f"  ({row['without_fixes']['map50_95'] or 0:.3f} without --fixes)"
    return "\n".join(lines)
