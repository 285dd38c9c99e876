"""Choose the images that val.py scores, and say when a model was trained on any of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from utils.core.logs import log
from utils.datasets.labels.records import Dataset, Record
from utils.datasets.seen_images import SeenImages, unpacked_images
from utils.datasets.splits import (
    has_train_and_val,
    holdout_pool,
    recall_images,
    require_boxes,
    scoring_split,
    stored_splits,
    unseen_if_enough,
)
from utils.inference.predictor import Predictor


class TrainingHistory(NamedTuple):
    """What one weights file tells of its training."""

    path: Path
    seen: SeenImages | None  # None if it cannot tell
    same_data: bool  # whether it was trained on exactly this data set


def read_histories(models: Sequence[Predictor], dataset: Dataset) -> list[TrainingHistory]:
    """One for each model that Lookonce trained. None of them may be an ensemble."""
    histories = []
    for model in models:
        card = model.card
        if not card.fingerprint:
            continue
        arrays = unpacked_images(card.settings.get("seen_images", ""))
        seen = recall_images(arrays, card.fingerprint, card.settings, dataset)
        histories.append(TrainingHistory(model.path, seen, card.fingerprint == dataset.digest))
    return histories


def choose_scored(dataset: Dataset, split: str, histories: Sequence[TrainingHistory]) -> tuple[list[Record], list[str]]:
    """The images that no model was trained on, if enough are. Also returns a sentence for each choice that was made."""
    records, notes = _split(dataset, split, histories)
    if split != "train":
        trained = [record for _, seen, _ in histories if seen for record in seen.trained_among(records)]
        unseen = unseen_if_enough(records, trained)
        if len(unseen) < len(records):
            notes.append(
                f"{len(records) - len(unseen):,} of the {len(records):,} {split} images were trained on, such as "
                f"{trained[0].path}, and are not scored."
            )
        records = unseen
    for note in notes:
        log(note)
    return require_boxes(dataset, split, records), notes


def _split(dataset: Dataset, split: str, histories: Sequence[TrainingHistory]) -> tuple[list[Record], list[str]]:
    """What a run held out stays held out. Of several runs, the last one decides."""
    for history in reversed(histories):
        if split != "test" and (found := _split_of_run(dataset, split, history)):
            return found
    return scoring_split(dataset, split), []


def _split_of_run(dataset: Dataset, split: str, history: TrainingHistory) -> tuple[list[Record], list[str]] | None:
    """The images that the run trained on or held out. None if this is not its data, though a few may be shared."""
    if history.seen is None:
        return None
    if has_train_and_val(dataset):
        if not history.same_data:
            return None
        train, val = stored_splits(dataset, history.seen)
        if set(val) <= set(dataset.splits["val"]):
            return None
        return train if split == "train" else val, [f"Using the split that the run of {history.path} made anew."]
    pool = holdout_pool(dataset)
    held_out = history.seen.held_out_among(pool, trust_names=history.same_data)
    trained = history.seen.trained_among(pool)
    new_count = 0 if history.same_data else len(history.seen.unknown_among(pool))
    held_out_by_run = len(history.seen.held_out)
    mostly_known = 2 * len(held_out) >= held_out_by_run or 2 * new_count <= len(pool)
    if not (held_out and trained and mostly_known):
        return None
    if split == "train":
        excluded = set(held_out)
        return [record for record in pool if record not in excluded], []
    message = f"Scoring the {len(held_out):,} images that {history.path} held out, of {len(pool):,}."
    if len(held_out) < held_out_by_run:
        message += f" Another {held_out_by_run - len(held_out):,} that it held out are gone or changed."
    if new_count:
        message += f" The {new_count:,} that are new to it are not scored: to score them, make them a val split."
    return held_out, [message]


def training_warnings(records: Sequence[Record], histories: Sequence[TrainingHistory]) -> list[str]:
    """A sentence for each model that was, or may have been, trained on some of these images."""
    warnings = []
    for path, seen, _ in histories:
        if seen is None:
            warnings.append(
                f"{path} cannot tell which of these images it was trained on: it is from an older release, "
                "and this is not exactly its run's data and split. If it was trained on any, the score is too high."
            )
        elif trained := seen.trained_among(records):
            warnings.append(
                f"{path} was trained on {len(trained):,} of the {len(records):,} scored images, such as "
                f"{trained[0].path}. It will score lower on new images."
            )
        elif not seen.complete:
            warnings.append(
                f"{path} cannot tell whether the weights that it started from were trained on any of these images. "
                "If they were, the score is too high."
            )
        elif _seem_saved_again(records, seen):
            warnings.append(
                f"{path} cannot tell which of these images it was trained on: they have its run's file names, but "
                "other content. If they are that run's images saved again, the score is too high."
            )
    return warnings


def _seem_saved_again(records: Sequence[Record], seen: SeenImages) -> bool:
    """Whether most of the held-out names are here with other content, among more images than were held out."""
    if len(records) <= len(seen.held_out) or seen.held_out_among(records):
        return False
    return 2 * len(seen.held_out_among(records, trust_names=True)) > len(seen.held_out)
