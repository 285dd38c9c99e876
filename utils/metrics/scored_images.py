"""Choose the images that val.py scores, and say when a model was trained on any of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from utils.core.logs import log
from utils.datasets.seen_images import SeenImages, was_trained_on
from utils.datasets.splits import has_train_and_val, holdout_pool, recall_images, scoring_split, with_boxes
from utils.inference.loading import BACKENDS
from utils.inference.predictor import Predictor
from utils.labels.records import Dataset, Record


class History(NamedTuple):
    """What one weights file tells of its training."""

    path: Path
    seen: SeenImages | None  # None if it cannot tell
    same_data: bool


def read_histories(models: Sequence[Predictor], dataset: Dataset) -> list[History]:
    """One for each model that Lookonce trained. None of them may be an ensemble."""
    histories = []
    for model in models:
        card = model.card
        if not card.fingerprint:
            continue
        arrays = {}
        if model.path.suffix.lower() not in (*BACKENDS, ".torchscript"):
            from utils.storage.checkpoints import load_checkpoint

            arrays = dict(load_checkpoint(model.path).images)
        seen = recall_images(arrays, card.fingerprint, card.settings, dataset)
        histories.append(History(model.path, seen, was_trained_on(card.fingerprint, dataset)))
    return histories


def choose_images(dataset: Dataset, task: str, histories: Sequence[History]) -> list[Record]:
    """Where the data has no val split, what a run held out stays held out. Of several runs, the last one decides."""
    if task != "test" and not has_train_and_val(dataset):
        for history in reversed(histories):
            if records := _own_split(dataset, task, history):
                return with_boxes(dataset, task, records)
    return scoring_split(dataset, task, trained_on_it=False)


def _own_split(dataset: Dataset, task: str, history: History) -> list[Record]:
    """Empty if this is not the run's data, though it may share a few images with it."""
    if history.seen is None:
        return []
    pool = holdout_pool(dataset)
    held_out = history.seen.held_out_among(pool, trust_names=history.same_data)
    trained = history.seen.trained_among(pool)
    new_count = len(pool) - len({*held_out, *trained})
    run_count = len(history.seen.held_out)
    mostly_known = 2 * len(held_out) >= run_count or 2 * new_count <= len(pool)
    if not (held_out and trained and mostly_known):
        return []
    if task == "train":
        excluded = set(held_out)
        return [record for record in pool if record not in excluded]
    message = f"Scoring the {len(held_out):,} images that {history.path} held out, of {len(pool):,}."
    if len(held_out) < run_count:
        message += f" Another {run_count - len(held_out):,} that it held out are gone or changed."
    if new_count:
        message += f" The {new_count:,} that are new to it are not scored: to score them, make them a val split."
    log(message)
    return held_out


def training_warnings(records: Sequence[Record], histories: Sequence[History]) -> list[str]:
    """A sentence for each model that was, or may have been, trained on some of these images."""
    warnings = []
    for path, seen, _ in histories:
        if seen is None:
            warnings.append(
                f"{path} cannot tell which of these images it was trained on: it is an export or an older checkpoint, "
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
        elif _seem_saved_anew(records, seen):
            warnings.append(
                f"{path} cannot tell which of these images it was trained on: they have its run's file names, but "
                "other content. If they are that run's pictures saved anew, the score is too high."
            )
    return warnings


def _seem_saved_anew(records: Sequence[Record], seen: SeenImages) -> bool:
    """Whether most of the held-out names are here with other content, among more images than were held out."""
    if len(records) <= len(seen.held_out) or seen.held_out_among(records):
        return False
    return 2 * len(seen.held_out_among(records, trust_names=True)) > len(seen.held_out)
