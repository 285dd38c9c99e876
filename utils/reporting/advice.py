"""The next steps that the report suggests. Each rests on a measurement, and is ranked by a rough guess of its gain."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats, areas
from utils.core.tiling import Framing
from utils.metrics.suspects import LIKELY_SCORE, Suspect, likeliest
from utils.metrics.validation_result import ValidationResult
from utils.reporting.commands import Commands
from utils.reporting.words import WORDS

SHOWN_STEPS = 3
SMALL_SIDE = 16  # pixels, at the network's input
FEW_EPOCHS = 10
FEWEST_OBJECTS = 5  # to say anything of a kind of object
FEWEST_CONFUSIONS, CONFUSED_SHARE = 20, 0.25  # of two classes' objects, before they may be one class
# For a start, the next stronger one, the seconds that it needs on a CPU, and its price. docs/models.md has the figures.
COCO_START = "yolox_nano", 180, "It has learnt from COCO's photos, and still runs in real time."
STRONGER_STARTS = {
    "": COCO_START,
    "scenes_n": COCO_START,
    "yolox_nano": ("dino_n", 600, "It is more accurate on everyday photos, and its model is over 10 times slower."),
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
    epochs: int | None = None  # of a run that has finished, and has beaten its start

    def all_suspects(self, validation: ValidationResult) -> list[Suspect]:
        return likeliest([validation.suspects, self.on_training.suspects if self.on_training else ()])


class Advice(NamedTuple):
    gain: float  # a rough guess, in mAP
    key: str
    title: str
    text: str
    command: str


def next_steps(validation: ValidationResult, facts: RunFacts, fixes_file: Path) -> list[Advice]:
    """`fixes_file` is where the page asks for its download to be saved."""
    commands = facts.commands
    too_short = _too_short(validation, facts)
    candidates = [
        too_short or _still_improving(facts.curve, commands),
        _stronger_start(validation, commands),
        _small_objects(validation, facts.framing, commands) or _bad_fit(validation, facts.framing, commands),
        _more_val_images(validation, commands),
    ]
    if not too_short:  # or else its errors say nothing of the data
        candidates += [
            _few_images(validation, facts),
            _suspect_labels(validation, facts, fixes_file),
            _rare_class(validation, facts),
            _confused_classes(validation, commands),
        ]
    steps = [advice for advice in candidates if advice]
    return sorted(steps, key=lambda advice: -advice.gain)[:SHOWN_STEPS]


def _too_short(validation: ValidationResult, facts: RunFacts) -> Advice | None:
    """So short a run has no curve to go by."""
    room = 0.9 - validation.metrics["map50_95"]
    if not facts.epochs or facts.epochs >= FEW_EPOCHS or room <= 0:
        return None
    text = f"It ended with pass {facts.epochs} over the images. Give it four times as long:"
    return Advice(room, "short", "Train longer: this run was very short", text, facts.commands.longer(4))


def _fall(validation: ValidationResult, curve: Curve) -> float:
    """How far the score has fallen from its peak, if that is more than noise."""
    scores = [score for _, score in curve] or [0]
    fall = max(scores) - scores[-1]
    low, high = validation.interval or (0, 1)
    return fall if fall > max(0.02, 0.1 * max(scores), (high - low) / 2) else 0


def _still_improving(curve: Curve, commands: Commands) -> Advice | None:
    earlier = [point for point in curve if point[0] <= 0.7 * curve[-1][0]]
    if not earlier:
        return None
    (epochs, before), last = earlier[-1], curve[-1][1]
    if last - before <= 0.01:
        return None
    text = f"mAP50-95 was still rising in the last {1 - epochs / curve[-1][0]:.0%} of the run. Give it twice as long:"
    return Advice(last - before, "improving", "Train longer: it is still improving", text, commands.longer(2))


def _few_images(validation: ValidationResult, facts: RunFacts) -> Advice | None:
    trained = (facts.on_training.metrics["map50_95"] or 0) if facts.on_training else 0
    gap, fall = trained - validation.metrics["map50_95"], _fall(validation, facts.curve)
    if fall:
        gain, evidence = fall, f"mAP50-95 fell by {fall:.2f} from its peak as training went on."
    elif gap > 0.15:
        gain, evidence = gap / 3, f"It scores {trained:.2f} on images that it was trained on, far more than on others."
    else:
        return None
    title = "Label more images, and more varied ones"
    return Advice(gain, "images", title, f"{evidence} {PRE_LABEL}", facts.commands.label_more())


def _stronger_start(validation: ValidationResult, commands: Commands) -> Advice | None:
    """Not for the user's own weights or own model, which are not to be thrown away."""
    settings, score = commands.settings, validation.metrics["map50_95"]
    stronger = STRONGER_STARTS.get(Path(settings.get("weights") or "").stem)
    is_own_model = settings.get("cfg") not in (None, "n")
    if not (stronger and commands.options_file and settings.get("data")) or is_own_model or score > 0.6:
        return None
    name, seconds, text = stronger
    command = commands.train(weights=name, **commands.time(least_seconds=seconds))
    return Advice((0.6 - score) / 8, "start", f"Start from {name}", text, command)


def _label_sides(validation: ValidationResult, framing: Framing) -> Floats:
    """Of all labels, in pixels at the network's input."""
    sides_by_image = []
    for image in validation.image_errors:
        size = image.record.size
        sides_by_image.append(np.sqrt(areas(image.labels.boxes_xyxy)) * framing.long_side(size) / max(size))
    return np.concatenate(sides_by_image)


def _small_objects(validation: ValidationResult, framing: Framing, commands: Commands) -> Advice | None:
    sides = _label_sides(validation, framing)
    is_small = sides < SMALL_SIDE
    if is_small.sum() < FEWEST_OBJECTS:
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
        work, command = 4.0, commands.train(imgsz=2 * framing.imgsz, **commands.time(4))
    else:
        tile = framing.tile or int(np.median([max(record.size) for record in validation.records]))
        smaller_tile = max(tile // zoom, framing.imgsz // 4)
        if smaller_tile >= tile:
            return None
        work = (tile / smaller_tile) ** 2
        command = commands.train(imgsz=framing.imgsz, tile=smaller_tile, **commands.time(work))
    text = (
        f"{is_small.mean():.0%} of the objects are under {SMALL_SIDE} pixels across as the model sees them. "
        f"It finds {small_recall:.0%} of those{comparison}. Let it see them larger, {_price(work)}"
    )
    gain = (large_recall - small_recall) * is_small.mean()
    return Advice(gain, "small", "Zoom in: objects are too small", text, command)


def _bad_fit(validation: ValidationResult, framing: Framing, commands: Commands) -> Advice | None:
    """Only where the images have more pixels than the model sees."""
    cost, imgsz = validation.error_costs["location"], framing.imgsz * 3 // 64 * 32
    if cost < 0.02 or framing.tile or np.median([max(record.size) for record in validation.records]) < imgsz:
        return None
    words, work = WORDS[validation.task.spec.name], (imgsz / framing.imgsz) ** 2
    text = (
        f"{words.shapes.capitalize()} that fit badly cost {cost:.2f} of mAP50. Let it see more detail, {_price(work)}"
    )
    return Advice(cost / 5, "location", words.fit_better, text, commands.train(imgsz=imgsz, **commands.time(work)))


def _price(work: float) -> str:
    return f"for about {work:.0f} times the work, in training and in use:"


def _rare_class(validation: ValidationResult, facts: RunFacts) -> Advice | None:
    """The rare class whose score is furthest below the mean, unless its size explains that."""
    counts, mean_score = facts.train_counts, validation.metrics["map50_95"]
    if counts is None:
        return None
    scores = np.array([of_class["map50_95"] for of_class in validation.metrics["classes"].values()], float)
    is_rare = (counts < min(0.2 * counts.max(), 500)) & (validation.label_counts >= FEWEST_OBJECTS)
    sides = _label_sides(validation, facts.framing)
    classes = np.concatenate([image.labels.classes for image in validation.image_errors])
    for class_id in np.flatnonzero(is_rare):
        is_rare[class_id] = np.median(sides[classes == class_id]) >= min(0.9 * np.median(sides), 4 * SMALL_SIDE)
    shortfalls = np.where(is_rare, np.nan_to_num(mean_score - scores), 0)
    worst = int(shortfalls.argmax())
    if shortfalls[worst] <= 0.05:
        return None
    gain = shortfalls[shortfalls > 0].sum() / np.isfinite(scores).sum()
    text = (
        f"It has {counts[worst]:,} training objects, where the commonest class has {counts.max():,}, "
        f"and scores {scores[worst]:.2f} against a mean of {mean_score:.2f}. {PRE_LABEL}"
    )
    return Advice(gain, "rare", f"Label more of “{validation.names[worst]}”", text, facts.commands.label_more())


def _confused_classes(validation: ValidationResult, commands: Commands) -> Advice | None:
    pairs = validation.confusion_pairs
    is_confusion = (pairs < len(validation.names)).all(axis=1) & (pairs[:, 0] != pairs[:, 1])
    class_pairs, counts = np.unique(np.sort(pairs[is_confusion], axis=1), axis=0, return_counts=True)
    if counts.max(initial=0) < FEWEST_CONFUSIONS:
        return None
    rarer_first = sorted(class_pairs[counts.argmax()], key=lambda class_id: validation.label_counts[class_id])
    object_count = validation.label_counts[rarer_first].sum()
    if counts.max() < CONFUSED_SHARE * object_count:
        return None
    first, second = (validation.names[class_id] for class_id in rarer_first)
    text = (
        f"At confidence {validation.threshold:.2f}, {counts.max():,} of their {object_count:,} objects are taken for "
        "the other. See that they are labelled by one rule. Only if you need not tell them apart, merge them:"
    )
    title, command = f"It confuses “{first}” and “{second}”", commands.with_merged(first, second)
    return Advice(validation.error_costs["class"] * counts.max() / counts.sum(), "confused", title, text, command)


def _suspect_labels(validation: ValidationResult, facts: RunFacts, fixes_file: Path) -> Advice | None:
    count = len([suspect for suspect in facts.all_suspects(validation) if suspect.score >= LIKELY_SCORE])
    if not count:
        return None
    label_count = validation.metrics["boxes"] + (facts.on_training.metrics["boxes"] if facts.on_training else 0)
    title = "Check 1 suspect label" if count == 1 else f"Check {count:,} suspect labels"
    text = f"There the model is confident, and the labels disagree. Judge them below, save {fixes_file}, and then:"
    gain = count / label_count * validation.metrics["map50"]
    return Advice(gain, "suspects", title, text, facts.commands.with_fixes(fixes_file))


def _more_val_images(validation: ValidationResult, commands: Commands) -> Advice:
    if validation.interval:
        low, high = validation.interval
        gain = (high - low) / 10
        evidence = f"give mAP50-95 to within {(high - low) / 2:.3f} either way. Four times as many would halve that."
    else:
        gain, evidence = 0.1, "are too few to tell how good it is."
    text = f"The scored images, {len(validation.records):,} in all, {evidence} {PRE_LABEL}"
    return Advice(gain, "val", "Add val images, to tell gains from luck", text, commands.label_more())
