"""The next steps that the report suggests. Each rests on a measurement, and is ranked by a rough guess of its gain."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.tiling import Framing
from utils.core.yaml_files import Node
from utils.geometry.boxes import areas
from utils.metrics.bootstrap import interval
from utils.metrics.suspects import LIKELY_SCORE, Suspect
from utils.metrics.validation_result import ValidationResult
from utils.reporting.commands import Commands
from utils.settings.values import Duration

SHOWN_STEPS = 3
SMALL_SIDE = 16  # pixels, at the network's input
STRONGEST_START = "dino_n"
LARGE_SCALE = 0.5  # for --scale
RARE_SHARE = 0.5  # for --rare-share
# For kinds of error: the advice's title, what the errors are called, and the remedy.
REMEDIES = {
    "background": ("Add backgrounds", "Boxes on nothing", "Add images like those in the gallery, with no objects."),
    "missed": ("Add hard examples", "Objects that it never sees", "Label more like those in the gallery."),
}
PRE_LABEL = "This labels new images for you to correct, the least certain first:"

Curve = Sequence[tuple[float, float]]  # the epochs done, and mAP50-95


class RunFacts(NamedTuple):
    """What the report knows beside the detections."""

    framing: Framing
    commands: Commands
    fingerprint: str = ""  # of the data
    train_counts: NDArray[np.intp] | None = None  # training boxes of each class
    curve: Curve = ()  # of a run that has finished
    on_training: ValidationResult | None = None  # the same weights, on all the training images or on some
    coverage: str = ""  # which images the suspects come from
    covers_training: bool = False  # whether those are all the training images

    def all_suspects(self, validation: ValidationResult) -> list[Suspect]:
        suspects = [*validation.suspects, *(self.on_training.suspects if self.on_training else ())]
        return sorted(suspects, key=lambda suspect: -suspect.score)


class Advice(NamedTuple):
    gain: float  # a rough guess, in mAP
    key: str
    title: str
    text: str
    command: str


def next_steps(validation: ValidationResult, facts: RunFacts, fixes_file: Path) -> list[Advice]:
    """`fixes_file` is where the page asks for its download to be saved."""
    commands = facts.commands
    small = _small_objects(validation, facts.framing, commands)
    candidates = [
        _overfitting(facts.curve, commands)
        or _still_improving(facts.curve, commands)
        or _few_images(validation, facts),
        _stronger_start(validation, commands),
        small or _loose_boxes(validation, facts.framing, commands),
        _rare_class(validation, facts.train_counts, commands),
        _confused_classes(validation, commands),
        _suspect_labels(validation, facts, fixes_file),
        *(_costly_error(kind, validation.error_costs[kind], commands) for kind in REMEDIES),
        _more_val_images(validation, commands),
    ]
    steps = [advice for advice in candidates if advice]
    return sorted(steps, key=lambda advice: -advice.gain)[:SHOWN_STEPS]


def _overfitting(curve: Curve, commands: Commands) -> Advice | None:
    """Only a score that has fallen shows it. One that is higher on the training images is normal."""
    if not curve:
        return None
    (epochs, peak), last = max(curve, key=lambda point: point[1]), curve[-1][1]
    if peak - last <= max(0.02, 0.1 * peak):
        return None
    evidence = f"mAP50-95 peaked at {peak:.2f} after {epochs:.3g} epochs, and has fallen to {last:.2f}."
    title = "It is overfitting: it learns its images by heart"
    if (commands.settings.get("scale") or 0) < LARGE_SCALE:
        text = f"{evidence} Show it each image at more sizes:"
        return Advice(peak - last, "overfitting", title, text, commands.train(scale=LARGE_SCALE))
    return Advice(
        peak - last, "overfitting", title, f"{evidence} It needs more images. {PRE_LABEL}", commands.label_more()
    )


def _still_improving(curve: Curve, commands: Commands) -> Advice | None:
    earlier = [point for point in curve if point[0] <= 0.7 * curve[-1][0]]
    if not earlier:
        return None
    (epochs, before), last = earlier[-1], curve[-1][1]
    if last - before <= 0.01:
        return None
    settings = commands.settings
    longer: dict[str, object] = {"epochs": 2 * settings["epochs"]} if settings.get("epochs") else {}
    if settings.get("time"):
        seconds = round(2 * Duration.parse(Node(settings["time"], "time")).seconds)
        longer["time"] = f"{seconds}s" if seconds % 60 else f"{seconds // 60}m"
    text = f"mAP50-95 was still rising in the last {1 - epochs / curve[-1][0]:.0%} of the run. Give it twice as long:"
    return Advice(last - before, "improving", "Train longer: it is still improving", text, commands.train(**longer))


def _few_images(validation: ValidationResult, facts: RunFacts) -> Advice | None:
    trained = (facts.on_training.metrics["map50_95"] or 0) if facts.on_training else 0
    gap = trained - validation.metrics["map50_95"]
    if gap <= 0.15:
        return None
    text = f"It scores {trained:.2f} on images that it was trained on, far more than on the others. {PRE_LABEL}"
    return Advice(gap / 3, "images", "Label more images, and more varied ones", text, facts.commands.label_more())


def _stronger_start(validation: ValidationResult, commands: Commands) -> Advice | None:
    """For a run from anything but DINOv2 or the user's own weights, which are not to be thrown away."""
    settings, score = commands.settings, validation.metrics["map50_95"]
    start = Path(settings.get("weights") or "").stem
    is_ordinary_start = start in ("", "scenes_n", "yolox_nano") and "dino" not in str(settings.get("cfg"))
    if not (commands.options_file and settings.get("data") and is_ordinary_start) or score > 0.6:
        return None
    text = (
        f"On photos, {STRONGEST_START} is the most accurate start. It takes some minutes to begin on a CPU, "
        "and its model is about 20 times slower."
    )
    command = commands.train(weights=STRONGEST_START, **_at_least_ten_minutes(settings))
    return Advice((0.6 - score) / 8, "start", "Start from stronger weights", text, command)


def _at_least_ten_minutes(settings: Mapping[str, Any]) -> dict[str, str]:
    is_shorter = settings.get("time") and Duration.parse(Node(settings["time"], "time")).seconds < 600
    return {"time": "10m"} if is_shorter else {}


def _small_objects(validation: ValidationResult, framing: Framing, commands: Commands) -> Advice | None:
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
        command = commands.train(imgsz=framing.imgsz * zoom)
    else:
        tile = framing.tile or int(np.median([max(record.size) for record in validation.records]))
        smaller_tile = max(tile // zoom, framing.imgsz // 4)
        if smaller_tile == framing.tile:
            return None
        command = commands.train(tile=smaller_tile)
    text = (
        f"{is_small.mean():.0%} of the objects are under {SMALL_SIDE} pixels across as the model sees them. "
        f"It finds {small_recall:.0%} of those{comparison}. Let it see them larger:"
    )
    return Advice(
        (large_recall - small_recall) * is_small.mean(), "small", "Zoom in: objects are too small", text, command
    )


def _loose_boxes(validation: ValidationResult, framing: Framing, commands: Commands) -> Advice | None:
    """Only where the images have more pixels than the model sees."""
    cost, imgsz = validation.error_costs["location"], framing.imgsz * 3 // 64 * 32
    if cost < 0.005 or framing.tile or np.median([max(record.size) for record in validation.records]) < imgsz:
        return None
    text = f"Boxes that fit badly cost {cost:.2f} of mAP50. Let it see the edges larger:"
    return Advice(cost / 5, "location", "Tighten the boxes", text, commands.train(imgsz=imgsz))


def _rare_class(
    validation: ValidationResult, train_counts: NDArray[np.intp] | None, commands: Commands
) -> Advice | None:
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
    title = f"“{validation.names[worst]}” is rare"
    if commands.settings.get("rare_share"):
        return Advice(gain, "rare", title, f"{text} Label more of it. {PRE_LABEL}", commands.label_more())
    text += " Label more of it, or show it its images more often:"
    return Advice(gain, "rare", title, text, commands.train(rare_share=RARE_SHARE))


def _confused_classes(validation: ValidationResult, commands: Commands) -> Advice | None:
    pairs = validation.confusion_pairs
    is_confusion = (pairs < len(validation.names)).all(axis=1) & (pairs[:, 0] != pairs[:, 1])
    class_pairs, counts = np.unique(np.sort(pairs[is_confusion], axis=1), axis=0, return_counts=True)
    if counts.max(initial=0) < 3:
        return None
    rarer_first = sorted(class_pairs[counts.argmax()], key=lambda class_id: validation.label_counts[class_id])
    first, second = (validation.names[class_id] for class_id in rarer_first)
    cost = validation.error_costs["class"]
    text = (
        f"At confidence {validation.threshold:.2f}, one is taken for the other {counts.max():,} times, of "
        f"{counts.sum():,} confusions in all, which cost {cost:.2f} of mAP50. Label them by one rule. If you need not "
        "tell them apart, merge them:"
    )
    title, command = f"It confuses “{first}” and “{second}”", commands.with_merged(first, second)
    return Advice(cost * counts.max() / counts.sum(), "confused", title, text, command)


def _suspect_labels(validation: ValidationResult, facts: RunFacts, fixes_file: Path) -> Advice | None:
    count = len([suspect for suspect in facts.all_suspects(validation) if suspect.score >= LIKELY_SCORE])
    if not count:
        return None
    label_count = validation.metrics["boxes"] + (facts.on_training.metrics["boxes"] if facts.on_training else 0)
    title = "Check 1 likely label fault" if count == 1 else f"Check {count:,} likely label faults"
    text = f"There the model is confident, and the labels disagree. Judge them below, save {fixes_file}, and then:"
    gain = count / label_count * validation.metrics["map50"]
    return Advice(gain, "suspects", title, text, facts.commands.with_fixes(fixes_file))


def _costly_error(kind: str, cost: float, commands: Commands) -> Advice | None:
    """General advice. Its gain is set low, so that it shows only where nothing more particular stands out."""
    if cost < 0.005:
        return None
    title, errors, remedy = REMEDIES[kind]
    return Advice(
        cost / 5, kind, title, f"{errors} cost {cost:.2f} of mAP50. {remedy} {PRE_LABEL}", commands.label_more()
    )


def _more_val_images(validation: ValidationResult, commands: Commands) -> Advice:
    low, high = interval(validation.bootstrap_maps)
    text = (
        f"With {len(validation.records):,} val images, mAP50-95 is known to within {(high - low) / 2:.3f} either way. "
        f"Four times as many would halve that. {PRE_LABEL}"
    )
    return Advice(
        (high - low) / 10, "val", "Add val images, to tell small gains from luck", text, commands.label_more()
    )
