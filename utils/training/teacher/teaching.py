"""--teacher and --unlabelled: the model-labelled images that a run trains on beside the labelled ones."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from utils.core.logs import log, warn
from utils.datasets.labels.records import Dataset, Record, all_labels
from utils.datasets.seen_images import SeenImages, unpacked_images
from utils.datasets.splits import NOTHING_SEEN, seen_before
from utils.errors import InputError
from utils.settings.training import Request
from utils.storage.run_folders import TEACHER_LABELS, locate_weights
from utils.training.parallel.placement import Placement
from utils.training.teacher.child_process import in_child_process
from utils.training.teacher.labelling import labelled_chunks, open_teacher
from utils.training.teacher.stored_labels import Journal, load_labels
from utils.training.teacher.unlabelled import find_unlabelled, without_known

TIME_SHARE = 0.4  # of --time, for the teacher
LABELLED_SHARE = 1 / 3  # of an epoch at the least, so that the true labels are not drowned


def seen_by_teacher(request: Request, dataset: Dataset) -> SeenImages:
    if not request.teacher:
        return NOTHING_SEEN
    path = locate_weights(request.teacher, "--teacher")
    card = open_teacher(path, "cpu")[0].card
    arrays = unpacked_images(card.settings.get("seen_images", ""))
    return seen_before(path, arrays, card.fingerprint, card.settings, dataset)


def taught_images(
    request: Request,
    names: Sequence[str],
    labelled: Sequence[Record],
    scored: Sequence[Record],
    placement: Placement,
    journal: Journal,
) -> list[Record]:
    """`scored` are the val and test images, and `labelled` are the data's others."""
    assert request.teacher
    began = time.monotonic()
    found = find_unlabelled(request.unlabelled, [*labelled, *scored])
    if journal.folder and (journal.folder / TEACHER_LABELS).exists():
        return load_labels(journal.folder / TEACHER_LABELS, found)

    # In the order of their hashes, so that a part is a fair sample.
    unlabelled = sorted(without_known(found, labelled, scored), key=lambda record: record.content)
    if not unlabelled:
        raise InputError("--unlabelled: has no image that is new to this run. Give other images, or leave it out.")
    # Ranks have their own clocks, but must all have the same images.
    deadline = math.inf
    if request.time and placement.ranks.count == 1:
        deadline = began + TIME_SHARE * request.time.seconds
    records = journal.read(unlabelled)
    if records:
        log(f"The teacher goes on from the {len(records):,} images that it has labelled.")
    done = {record.content for record in records}
    rest = [record for record in unlabelled if record.content not in done]
    path, device = locate_weights(request.teacher, "--teacher"), str(placement.own_devices[0])
    label = partial(labelled_chunks, path, device, names, request.single_cls, rest)
    with closing(in_child_process(label) if placement.is_launcher else label()) as chunks:
        for chunk in chunks:
            records += chunk
            if placement.ranks.count == 1:
                journal.save(records)
            if time.monotonic() > deadline and len(records) < len(unlabelled):
                warn(f"the teacher had time for {len(records):,} of {len(unlabelled):,} images. Raise --time for more.")
                break

    is_uncertain = all_labels(records).crowd
    if is_uncertain.all():
        raise InputError(
            f"--teacher {request.teacher}: is sure of no object in the {len(records):,} unlabelled images, so it "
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
