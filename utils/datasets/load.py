"""Open whatever --data names, in place, and say what was found."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from utils.core.files import ROOT, typed_path
from utils.core.logs import log
from utils.datasets.duplicates import tell_copies_apart
from utils.datasets.findings import decodes, find_advice
from utils.datasets.merge import merge
from utils.datasets.shapes import shapes_dataset
from utils.datasets.snapshot import load_snapshot, save_snapshot, snapshot_path
from utils.datasets.summary import brief_summary
from utils.devices.cpu import collector_paused
from utils.errors import InputError
from utils.formats.recognise import FORMATS, read_source
from utils.labels.archives import is_archive, unpacked
from utils.labels.builder import Builder, ImagesNotFound
from utils.labels.disk import Disk
from utils.labels.fetch import Source, fetched, is_url
from utils.labels.locate import ImageFinder
from utils.labels.problems import Problem
from utils.labels.records import Dataset
from utils.settings.schema import TrainSettings
from utils.settings.values import tile_side

# Kinds of problem that may be found in labels which a stored run was trained on.
DOUBTS = ("ambiguous_label", "unknown_class", "ignored_rotation")


def load_dataset(
    data: str | Sequence[str] | None, images: Sequence[str] = (), strict: bool = False, resumed_digest: str = ""
) -> Dataset:
    """A data set that can be trained on or scored. With no `data`, the generated shapes.

    `resumed_digest` is the fingerprint in a run that is being resumed. If the labels are still the ones that it was
    trained on, doubts about their meaning do not stop it.
    """
    dataset = read_dataset(data, images)
    problems = dataset.problems
    if resumed_digest and resumed_digest in (dataset.digest, dataset.earlier_digest):
        problems = [problem for problem in problems if problem.kind not in DOUBTS]
    if error := refusal(problems, strict):
        raise error
    return dataset


def read_dataset(data: str | Sequence[str] | None, images: Sequence[str] = ()) -> Dataset:
    """As much as can be read. Every fault of a single label or file is among its problems."""
    texts = [data] if isinstance(data, str) else data or [str(shapes_dataset())]
    sources = {_locate(text, "--data"): None for text in texts}
    apart = [_folder_of(_locate(text, "--images")) for text in images]
    for folder in apart:
        if not os.path.isdir(folder):
            raise InputError(
                f"--images {folder}: is not a folder or an archive. Name the folder that holds the images."
            )
    with collector_paused():
        return merge([_read_one(source, apart, alone=len(sources) == 1) for source in sources])


def refusal(problems: Sequence[Problem], strict: bool) -> InputError | None:
    """The one message for all the problems that stop a run."""
    errors = [problem for problem in problems if problem.level == "error"]
    refused = errors or [problem for problem in problems if strict and problem.level == "repaired"]
    if not refused:
        return None
    reason = "" if errors else " --strict refuses such repairs: correct the data, or leave --strict out."
    more = f" There are {len(refused):,} faults in all, which the check command lists." if len(refused) > 1 else ""
    return InputError(f"{refused[0]}{reason}{more}")


def report_dataset(dataset: Dataset, training: TrainSettings | None = None) -> None:
    """For training, the classes and the advice too."""
    advice = []
    if training:
        advice = find_advice(dataset, training.imgsz, training.flip_pairs if training.fliplr else None, "quick")
        if tile_side(training.tile, training.imgsz):
            advice = [each for each in advice if each.kind != "small_objects"]
    log(brief_summary(dataset, [*dataset.problems, *advice], with_classes=bool(training)))
    if training and len(dataset.splits) > 1 and not decodes(dataset, "quick"):
        log("In a set this large, only exact copies are sought between splits. The check command finds look-alikes.")


def as_one_class(dataset: Dataset) -> Dataset:
    if len(dataset.names) == 1:
        return dataset
    to_zero = np.zeros(len(dataset.names), np.int64)
    splits = {
        split: [record.with_class_map(to_zero) for record in records] for split, records in dataset.splits.items()
    }
    return replace(dataset, names=("item",), splits=splits, category_ids=())


def _locate(text: str, flag: str) -> str:
    if not text:
        raise InputError(f"{flag} is empty. {FORMATS}")
    if is_url(text):
        return str(fetched([Source(text)], "the data", "not stated"))
    # Not resolve(): labels are found by the path as given, and the images are often links.
    path = os.path.abspath(typed_path(text))
    if os.path.exists(path):
        return path
    for ours in (ROOT / "data").glob("*.yaml"):
        if text.replace("\\", "/").lower() in (ours.name.lower(), f"data/{ours.name.lower()}"):
            return str(ours)
    raise InputError(f"{flag} '{text}': no such file or folder. {FORMATS if flag == '--data' else 'Check the path.'}")


def _folder_of(path: str) -> str:
    return str(unpacked(path)) if is_archive(path) else path


def _read_one(given: str, apart: Sequence[str], alone: bool) -> Dataset:
    source = _folder_of(given)
    snapshot = snapshot_path(source, given, apart, alone)
    if dataset := load_snapshot(snapshot):
        return dataset
    disk = Disk()
    try:
        builder = Builder(disk, ImageFinder(disk, apart, apart_first=alone))
        described_by = read_source(builder, source)
    except ImagesNotFound:
        if apart:
            raise
        # They are in none of the usual places, but may be at any depth of the data's own folder.
        builder = Builder(
            disk, ImageFinder(disk, [source if disk.is_folder(source) else os.path.dirname(source)], False)
        )
        described_by = read_source(builder, source)
    dataset = builder.finish(Path(described_by if source == given else given))
    if not dataset.splits:
        raise refusal(dataset.problems, strict=False) or InputError(
            f"{given}: no labelled image was found. {dataset.problems[0] if dataset.problems else FORMATS}"
        )
    tell_copies_apart(dataset)
    save_snapshot(snapshot, dataset, disk)
    return dataset
