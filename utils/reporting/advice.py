"""The next steps that the report suggests. Each rests on a measurement, and is ranked by a rough guess of its gain."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from utils.core.boxes import areas
from utils.core.tiling import Framing
from utils.metrics.bootstrap import interval
from utils.metrics.validation_result import ValidationResult
from utils.reporting.results import METRIC_COLUMNS, Row

SMALL_SIDE = 16  # pixels, as the network sees them
LIKELY = 0.7  # a suspect's score
MAP = METRIC_COLUMNS["map50_95"]


class Context(NamedTuple):
    """What is known beside the detections."""

    framing: Framing
    train_counts: np.ndarray | None = None  # boxes of each class
    rows: Sequence[Row] = ()
    train_map: float | None = None  # of the last weights, on some training images


class Step(NamedTuple):
    gain: float
    key: str
    title: str
    text: str


def next_steps(review: ValidationResult, context: Context) -> list[Step]:
    steps = [
        *_training(context),
        *_small_objects(review, context.framing),
        *_rare_class(review, context.train_counts),
        *_confused(review),
        *_suspects(review),
        *_costliest(review),
    ]
    return sorted(steps, key=lambda step: -step.gain)[:3]


def _training(context: Context) -> Iterator[Step]:
    scored = [row for row in context.rows if MAP in row]
    if not scored:
        return
    last, best, seen = scored[-1], max(scored, key=lambda row: row[MAP]), context.train_map
    gap, fall = (seen or 0) - last[MAP], best[MAP] - last[MAP]
    if fall > 0.02 or gap > 0.15:
        evidence = (
            f"It scores {seen:.2f} on images that it was trained on, but {last[MAP]:.2f} on the others."
            if gap > 0.15
            else f"mAP50-95 peaked at {best[MAP]:.2f} in epoch {best['epoch']}, and has fallen to {last[MAP]:.2f}."
        )
        remedy = "Label more varied images, raise --mosaic and --scale, or start from --weights yolox_nano."
        yield Step(max(fall, gap / 3), "overfitting", "Add images: it is overfitting", f"{evidence} {remedy}")
        return
    earlier = [row for row in scored if row["time"] <= 0.7 * last["time"]]
    losses = [row["train/box_loss"] for row in context.rows if "train/box_loss" in row]
    title, remedy = "Train longer: it is still improving", "Double --time or --epochs."
    if earlier and (rise := last[MAP] - earlier[-1][MAP]) > 0.01:
        evidence = f"mAP50-95 rose from {earlier[-1][MAP]:.2f} to {last[MAP]:.2f} after epoch {earlier[-1]['epoch']}."
        yield Step(rise, "improving", title, f"{evidence} {remedy}")
    elif not earlier and len(losses) > 1 and (drop := 1 - losses[-1] / losses[(len(losses) - 1) // 2]) > 0.05:
        evidence = f"The box loss fell by {drop:.0%} in the run's second half, with no sign of overfitting."
        yield Step(drop / 2, "improving", title, f"{evidence} {remedy}")


def _small_objects(review: ValidationResult, framing: Framing) -> Iterator[Step]:
    sides = np.concatenate(
        [
            np.sqrt(areas(each.true_xyxy)) * framing.long_side(each.record.size) / max(each.record.size)
            for each in review.verdicts
        ]
    )
    found = np.concatenate([each.hit_conf for each in review.verdicts]) > review.threshold
    small = sides < SMALL_SIDE
    rest = found[~small].mean() if (~small).any() else 1
    if small.sum() >= 5 and (gap := rest - found[small].mean()) > 0.1:
        larger = f", against {rest:.0%} of the larger ones" if (~small).any() else ""
        factor = max(2, round(SMALL_SIDE / np.median(sides[small])))
        tile = framing.tile or int(np.median([max(record.size) for record in review.records]))
        remedy = (
            f"--imgsz {framing.imgsz * factor}"
            if factor == 2 and not framing.tile
            else f"--tile {max(tile // factor, framing.imgsz // 4)}"
        )
        yield Step(
            gap * small.mean(),
            "small",
            "Zoom in: objects are too small",
            f"{small.mean():.0%} of the objects are under {SMALL_SIDE} pixels across as the model sees them. It finds "
            f"{found[small].mean():.0%} of those{larger}. Train with {remedy}.",
        )


def _rare_class(review: ValidationResult, train_counts: np.ndarray | None) -> Iterator[Step]:
    counts = review.label_counts if train_counts is None else train_counts
    scores = np.array([each["map50_95"] for each in review.metrics["classes"].values()], float)
    lags = np.nan_to_num(review.metrics["map50_95"] - scores) * (counts < min(0.2 * counts.max(), 500))
    if lags[index := int(lags.argmax())] > 0.02:
        name = review.names[index]
        yield Step(
            lags[lags > 0].sum() / np.isfinite(scores).sum(),
            "rare",
            f"Label more of “{name}”: it is rare",
            f"It has {counts[index]:,} {'labelled' if train_counts is None else 'training'} boxes, where the commonest "
            f"class has {counts.max():,}, and scores {scores[index]:.2f} against a mean of "
            f"{review.metrics['map50_95']:.2f}.",
        )


def _confused(review: ValidationResult) -> Iterator[Step]:
    pairs = review.pairs[(review.pairs < len(review.names)).all(axis=1) & (review.pairs[:, 0] != review.pairs[:, 1])]
    kinds, counts = np.unique(np.sort(pairs, axis=1), axis=0, return_counts=True)
    if counts.max(initial=0) >= 3:
        first, second = (review.names[each] for each in kinds[counts.argmax()])
        yield Step(
            review.costs["class"] * counts.max() / counts.sum(),
            "confused",
            f"Separate “{first}” from “{second}”",
            f"One is taken for the other {counts.max():,} times, of {counts.sum():,} confusions in all, which cost "
            f"{review.costs['class']:.2f} of mAP50. Label them by one rule, add examples, or merge them.",
        )


def _suspects(review: ValidationResult) -> Iterator[Step]:
    if count := len([each for each in review.suspects if each.score >= LIKELY]):
        yield Step(
            count / review.metrics["boxes"] * review.metrics["map50"],
            "suspects",
            f"Check {count:,} suspect label{'s' * (count > 1)}",
            "There the model is confident, and the labels disagree. They are shown below. "
            "The training labels probably have such faults too.",
        )


def _costliest(review: ValidationResult) -> Iterator[Step]:
    """For where nothing more particular stands out."""
    remedies = {
        "location": ("Tighten the boxes", "Boxes that fit badly", "Raise --imgsz, and label edges by one rule."),
        "background": ("Add backgrounds", "False alarms", "Add images like those in the gallery, with no objects."),
        "missed": ("Add hard examples", "Objects that it never sees", "Label more like those in the gallery."),
    }
    for kind, (title, subject, remedy) in remedies.items():
        if (cost := review.costs[kind]) >= 0.005:
            yield Step(cost / 5, kind, title, f"{subject} cost {cost:.2f} of mAP50. {remedy}")
    low, high = interval(review.draws)
    text = (
        f"With {len(review.records):,} val images, mAP50-95 is known to within {(high - low) / 2:.3f} either way. "
        "Four times as many would halve that."
    )
    yield Step((high - low) / 10, "val", "Add val images, to tell small gains from luck", text)
