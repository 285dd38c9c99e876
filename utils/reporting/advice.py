"""The next steps that the report suggests. Each rests on a measurement, and is ranked by a rough guess of its gain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.tiling import Framing
from utils.geometry.boxes import areas
from utils.metrics.bootstrap import interval
from utils.metrics.suspects import LIKELY_SCORE
from utils.metrics.validation_result import ValidationResult
from utils.reporting.results import METRIC_COLUMNS, Row

SHOWN_STEPS = 3
SMALL_SIDE = 16  # pixels, at the network's input
MAP = METRIC_COLUMNS["map50_95"]
# For kinds of error: the advice's title, what the errors are called, and the remedy.
REMEDIES = {
    "location": ("Tighten the boxes", "Boxes that fit badly", "Raise --imgsz, and label edges by one rule."),
    "background": ("Add backgrounds", "False alarms", "Add images like those in the gallery, with no objects."),
    "missed": ("Add hard examples", "Objects that it never sees", "Label more like those in the gallery."),
}


class RunFacts(NamedTuple):
    """What the advice knows beside the detections."""

    framing: Framing
    train_counts: NDArray[np.intp] | None = None  # training boxes of each class
    rows: Sequence[Row] = ()  # of results.csv
    train_map: float | None = None  # the last weights' mAP50-95 on some training images


class Advice(NamedTuple):
    gain: float  # a rough guess, in mAP
    key: str
    title: str
    text: str


def next_steps(validation: ValidationResult, facts: RunFacts) -> list[Advice]:
    candidates = [
        _overfitting(facts.rows, facts.train_map) or _still_improving(facts.rows),
        _small_objects(validation, facts.framing),
        _rare_class(validation, facts.train_counts),
        _confused_classes(validation),
        _suspect_labels(validation),
        *(_costly_error(kind, validation.error_costs[kind]) for kind in REMEDIES),
        _more_val_images(validation),
    ]
    steps = [advice for advice in candidates if advice]
    return sorted(steps, key=lambda advice: -advice.gain)[:SHOWN_STEPS]


def _overfitting(rows: Sequence[Row], train_map: float | None) -> Advice | None:
    validated = [row for row in rows if MAP in row]
    if not validated:
        return None
    last, best = validated[-1], max(validated, key=lambda row: row[MAP])
    gap_to_train, fall = (train_map or 0) - last[MAP], best[MAP] - last[MAP]
    if gap_to_train > 0.15:
        evidence = f"It scores {train_map:.2f} on images that it was trained on, but {last[MAP]:.2f} on the others."
    elif fall > 0.02:
        evidence = f"mAP50-95 peaked at {best[MAP]:.2f} in epoch {best['epoch']}, and has fallen to {last[MAP]:.2f}."
    else:
        return None
    remedy = "Label more varied images, raise --mosaic and --scale, or start from --weights dino_n."
    return Advice(max(fall, gap_to_train / 3), "overfitting", "Add images: it is overfitting", f"{evidence} {remedy}")


def _still_improving(rows: Sequence[Row]) -> Advice | None:
    """Judged by mAP if the run was validated in its first 70%, and else by the loss."""
    validated = [row for row in rows if MAP in row]
    if not validated:
        return None
    last = validated[-1]
    earlier = [row for row in validated if row["time"] <= 0.7 * last["time"]]
    losses = [row["train/box_loss"] for row in rows if "train/box_loss" in row]
    title, remedy = "Train longer: it is still improving", "Double --time or --epochs."
    if earlier:
        before = earlier[-1]
        rise = last[MAP] - before[MAP]
        if rise > 0.01:
            evidence = f"mAP50-95 rose from {before[MAP]:.2f} to {last[MAP]:.2f} after epoch {before['epoch']}."
            return Advice(rise, "improving", title, f"{evidence} {remedy}")
    elif len(losses) > 1:
        drop = 1 - losses[-1] / losses[(len(losses) - 1) // 2]
        if drop > 0.05:
            evidence = f"The box loss fell by {drop:.0%} in the run's second half, with no sign of overfitting."
            return Advice(drop / 2, "improving", title, f"{evidence} {remedy}")
    return None


def _small_objects(validation: ValidationResult, framing: Framing) -> Advice | None:
    sides_by_image = []
    for image in validation.image_errors:
        size = image.record.size
        sides_by_image.append(np.sqrt(areas(image.labels.boxes_xyxy)) * framing.long_side(size) / max(size))
    sides = np.concatenate(sides_by_image)
    is_small = sides < SMALL_SIDE
    if is_small.sum() < 5:
        return None

    is_found = np.concatenate([image.hit_confidence for image in validation.image_errors]) > validation.threshold
    small_recall, large_recall, comparison = is_found[is_small].mean(), 1.0, ""
    if not is_small.all():
        large_recall = is_found[~is_small].mean()
        comparison = f", against {large_recall:.0%} of the larger ones"
    if large_recall - small_recall <= 0.1:
        return None

    zoom = max(2, round(SMALL_SIDE / np.median(sides[is_small])))
    if zoom == 2 and not framing.tile:
        remedy = f"--imgsz {framing.imgsz * zoom}"
    else:
        tile = framing.tile or int(np.median([max(record.size) for record in validation.records]))
        remedy = f"--tile {max(tile // zoom, framing.imgsz // 4)}"
    text = (
        f"{is_small.mean():.0%} of the objects are under {SMALL_SIDE} pixels across as the model sees them. "
        f"It finds {small_recall:.0%} of those{comparison}. Train with {remedy}."
    )
    return Advice((large_recall - small_recall) * is_small.mean(), "small", "Zoom in: objects are too small", text)


def _rare_class(validation: ValidationResult, train_counts: NDArray[np.intp] | None) -> Advice | None:
    """The rare class whose score is furthest below the mean."""
    if train_counts is None:
        counts, counted = validation.label_counts, "labelled"
    else:
        counts, counted = train_counts, "training"
    mean_score = validation.metrics["map50_95"]
    scores = np.array([of_class["map50_95"] for of_class in validation.metrics["classes"].values()], float)
    is_rare = counts < min(0.2 * counts.max(), 500)
    shortfalls = np.where(is_rare, np.nan_to_num(mean_score - scores), 0)
    worst = int(shortfalls.argmax())
    if shortfalls[worst] <= 0.02:
        return None
    gain = shortfalls[shortfalls > 0].sum() / np.isfinite(scores).sum()
    text = (
        f"It has {counts[worst]:,} {counted} boxes, where the commonest class has {counts.max():,}, "
        f"and scores {scores[worst]:.2f} against a mean of {mean_score:.2f}."
    )
    return Advice(gain, "rare", f"Label more of “{validation.names[worst]}”: it is rare", text)


def _confused_classes(validation: ValidationResult) -> Advice | None:
    pairs = validation.confusion_pairs
    is_confusion = (pairs < len(validation.names)).all(axis=1) & (pairs[:, 0] != pairs[:, 1])
    class_pairs, counts = np.unique(np.sort(pairs[is_confusion], axis=1), axis=0, return_counts=True)
    if counts.max(initial=0) < 3:
        return None
    first, second = (validation.names[class_id] for class_id in class_pairs[counts.argmax()])
    cost = validation.error_costs["class"]
    text = (
        f"One is taken for the other {counts.max():,} times, of {counts.sum():,} confusions in all, which cost "
        f"{cost:.2f} of mAP50. Label them by one rule, add examples, or merge them."
    )
    return Advice(cost * counts.max() / counts.sum(), "confused", f"Separate “{first}” from “{second}”", text)


def _suspect_labels(validation: ValidationResult) -> Advice | None:
    count = len([suspect for suspect in validation.suspects if suspect.score >= LIKELY_SCORE])
    if not count:
        return None
    title = "Check 1 suspect label" if count == 1 else f"Check {count:,} suspect labels"
    text = (
        "There the model is confident, and the labels disagree. They are shown below. "
        "The training labels probably have such faults too."
    )
    return Advice(count / validation.metrics["boxes"] * validation.metrics["map50"], "suspects", title, text)


def _costly_error(kind: str, cost: float) -> Advice | None:
    """General advice. Its gain is set low, so that it shows only where nothing more particular stands out."""
    if cost < 0.005:
        return None
    title, errors, remedy = REMEDIES[kind]
    return Advice(cost / 5, kind, title, f"{errors} cost {cost:.2f} of mAP50. {remedy}")


def _more_val_images(validation: ValidationResult) -> Advice:
    low, high = interval(validation.bootstrap_maps)
    text = (
        f"With {len(validation.records):,} val images, mAP50-95 is known to within {(high - low) / 2:.3f} either way. "
        "Four times as many would halve that."
    )
    return Advice((high - low) / 10, "val", "Add val images, to tell small gains from luck", text)
