"""--teacher and --unlabelled: the model-labelled images that a run trains on beside the labelled ones."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from utils.core.logs import log, warn
from utils.core.rank import process_rank
from utils.datasets.seen_images import SeenImages
from utils.errors import InputError
from utils.labels.records import Record, all_labels
from utils.settings.schema import TrainSettings
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import TEACHER_LABELS
from utils.training.teacher.labelling import Teacher, locate_teacher
from utils.training.teacher.stored_labels import load_labels
from utils.training.teacher.unlabelled import find_unlabelled, without_known

TIME_SHARE = 0.4  # of --time, for the teacher
LABELLED_SHARE = 1 / 3  # of an epoch at the least, so that the true labels are not drowned


def taught_images(
    settings: TrainSettings,
    names: Sequence[str],
    train: Sequence[Record],
    scored: Sequence[Record],
    device: torch.device,
    folder: Path | None,
) -> list[Record]:
    """`scored` are the val and test images. `folder` is that of a resumed run, which has its labels already."""
    assert settings.teacher
    began = time.monotonic()
    known = [*train, *scored]
    if folder and (folder / TEACHER_LABELS).exists():
        return load_labels(folder / TEACHER_LABELS, find_unlabelled(settings.unlabelled, known))

    path = locate_teacher(settings.teacher)
    teacher = Teacher(path, str(device), names, settings.single_cls)
    _warn_if_trained_on(path, scored)
    unlabelled = without_known(find_unlabelled(settings.unlabelled, known), train, scored)
    if not unlabelled:
        raise InputError("--unlabelled: has no image that is new to this run. Give other images, or leave it out.")
    # Ranks have their own clocks, but must all have the same images.
    deadline = math.inf
    if settings.time and process_rank().count == 1:
        deadline = began + TIME_SHARE * settings.time.seconds
    records = teacher.label(unlabelled, deadline)

    is_uncertain = all_labels(records).crowd
    if is_uncertain.all():
        raise InputError(
            f"--teacher {settings.teacher}: is sure of no object in the {len(records):,} unlabelled images, so it "
            "would teach only background. Train it for longer, or check --unlabelled."
        )
    log(
        f"The teacher has model-labelled {len(records):,} images in {time.monotonic() - began:.0f} s: "
        f"{(~is_uncertain).sum():,} boxes, and {is_uncertain.sum():,} uncertain ones that are ignored."
    )
    return records


def mixed(labelled: Sequence[Record], taught: Sequence[Record]) -> list[Record]:
    """An epoch's images."""
    needed = len(taught) * LABELLED_SHARE / (1 - LABELLED_SHARE)
    return [*labelled] * max(round(needed / len(labelled)), 1) + [*taught]


def _warn_if_trained_on(teacher: Path, scored: Sequence[Record]) -> None:
    """Only our own checkpoints tell."""
    images = load_checkpoint(teacher).images if teacher.suffix == ".safetensors" else None
    if images and (trained := SeenImages.from_arrays(images).trained_among(scored)):
        warn(
            f"{teacher} was trained on {len(trained):,} of the val and test images, such as {trained[0].path}. "
            "What it teaches may make this run's scores too high."
        )
