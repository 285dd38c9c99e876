"""Open whatever --data names, in place, and say what was found."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from utils.core.files import ROOT, typed_path
from utils.core.geometry.task_spec import SHAPE_TITLES
from utils.core.logs import log, quiet, redacted
from utils.core.yaml_files import Node
from utils.datasets.duplicates import tell_copies_apart
from utils.datasets.edits.fixing import with_fixes
from utils.datasets.edits.renaming import new_names, with_new_names
from utils.datasets.findings import find_advice
from utils.datasets.formats.convert import sets_in_copy
from utils.datasets.formats.recognise import read_data
from utils.datasets.formats.registry import formats_hint, label_suffixes
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.disk import Disk
from utils.datasets.labels.image_files import ImagesNotFound
from utils.datasets.labels.locate import ImageFinder
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import Dataset, with_class_map
from utils.datasets.merge import merge
from utils.datasets.repairs import repaired, with_one_spelling
from utils.datasets.shapes import shapes_dataset
from utils.datasets.snapshot import load_snapshot, save_snapshot
from utils.datasets.sources.archives import unpacked
from utils.datasets.sources.fetch import download_has_changed, downloads_as_cached, fetched, is_url
from utils.datasets.summary import brief_summary
from utils.devices.cpu import collector_paused
from utils.errors import InputError
from utils.settings.schema import DataSettings
from utils.storage.disk_cache import stored_path

# Doubts about what labels mean. They do not stop a resumed run that was trained on those very labels.
DOUBTS = ("ambiguous_label", "unknown_class", "ignored_rotation", "wrong_flip")


class DataArgument(NamedTuple):
    """One value of --data, and where its images may be."""

    given: str  # the file, folder or archive
    path: str  # the same, but for an archive the folder that it is unpacked in
    image_folders: Sequence[str]  # from --images
    is_alone: bool  # whether it is the only value. If so, --images is searched before the folders nearby.
    shapes: Sequence[str]  # the kinds that are kept beside the boxes, as values of --predict
    literal: bool = False  # without the repairs that runs of earlier releases were trained without


@dataclass(frozen=True)
class Edits:
    """The settings that are laid over the data."""

    rename: Sequence[str] = ()
    fixes: Sequence[str] = ()
    complete_labels: bool = False

    @classmethod
    def of(cls, settings: DataSettings) -> "Edits":
        return cls(settings.rename, settings.fixes, settings.complete_labels)


NO_EDITS = Edits()


def load_dataset(
    data: str | Sequence[str] | None,
    images: Sequence[str] = (),
    strict: bool = False,
    resumed_digest: str = "",
    predict: str = "boxes",
    edits: Edits = NO_EDITS,
    trained_digest: str = "",
) -> Dataset:
    """A data set that can be trained on or scored. With no `data`, the generated shapes.

    `resumed_digest` is the fingerprint stored in a run that is being resumed, and `trained_digest` that of weights
    that are being scored. Either gets its own data as its run read it.
    """
    with downloads_as_cached(bool(resumed_digest)):
        arguments = _data_arguments(data, images, shapes_for(predict))
        dataset = _read_as_trained(arguments, edits, resumed_digest or trained_digest, is_resumed=bool(resumed_digest))
    problems = dataset.problems
    if dataset.digest == resumed_digest:
        problems = [problem for problem in problems if problem.kind not in DOUBTS]
    if error := refusal(problems, strict):
        raise error
    if not dataset.names:
        raise InputError(
            f"{dataset.source}: holds images but no labels. Give --data the labels, and --images this folder. "
            "To have a model label them, use the detect command with --save-dataset."
        )
    require_shapes(dataset, predict)
    return dataset


def shapes_for(predict: str) -> tuple[str, ...]:
    return (predict,) if predict in SHAPE_TITLES else ()


def require_shapes(dataset: Dataset, predict: str) -> None:
    """Refuse data that has none of the task's shapes. Oriented boxes can be found from masks."""
    sources = {predict, "masks"} if predict == "oriented" else {predict}
    has_them = dataset.keypoints if predict == "keypoints" else not sources.isdisjoint(dataset.shape_kinds)
    if predict in SHAPE_TITLES and not has_them:
        fix = "Give data that has them, or work with --predict boxes."
        if predict == "masks":
            fix += " The check command outlines boxes, with --convert coco --masks-from sam."
        raise InputError(f"{dataset.source}: has no {SHAPE_TITLES[predict]}, as --predict {predict} needs. {fix}")


def read_dataset(
    data: str | Sequence[str] | None, images: Sequence[str] = (), shapes: Sequence[str] = (), edits: Edits = NO_EDITS
) -> Dataset:
    """As much as can be read. Every fault of a single label or file is among its problems."""
    return _read_all(_data_arguments(data, images, shapes), edits)


def refusal(problems: Sequence[Problem], strict: bool) -> InputError | None:
    """The one message for all the problems that stop a run."""
    refused = [problem for problem in problems if problem.level == "error"]
    reason = ""
    if strict and not refused:
        refused = [problem for problem in problems if problem.level == "repaired"]
        reason = " --strict refuses such repairs: correct the data, or leave --strict out."
    if not refused:
        return None
    more = f" There are {len(refused):,} faults in all, which the check command lists." if len(refused) > 1 else ""
    return InputError(f"{refused[0]}{reason}{more}")


def report_training_data(dataset: Dataset, imgsz: int | None) -> None:
    """Log the counts, the classes, the problems and the advice. `imgsz` is None with tiles, or until it is chosen."""
    advice = find_advice(dataset, imgsz, "quick")
    log(brief_summary(dataset, [*dataset.problems, *advice], with_classes=True))


def as_one_class(dataset: Dataset) -> Dataset:
    if len(dataset.names) == 1:
        return dataset
    new_ids = np.zeros(len(dataset.names), np.int64)
    splits = {split: with_class_map(records, new_ids) for split, records in dataset.splits.items()}
    return replace(dataset, names=("item",), splits=splits, category_ids=())


def _read_all(arguments: Sequence[DataArgument], edits: Edits, literal: bool = False) -> Dataset:
    """Classes are renamed before the sets merge, so that two names for one thing leave neither set partly labelled."""
    with collector_paused():
        datasets = [_read_with_snapshot(argument._replace(literal=literal)) for argument in arguments]
        if not literal:
            datasets = repaired(datasets, edits.complete_labels)
        all_names = list(dict.fromkeys(name for dataset in datasets for name in dataset.names))
        renamed = new_names([Node(text, "--rename") for text in edits.rename], all_names)
        datasets = [with_new_names(dataset, renamed) for dataset in datasets]
        dataset = merge(datasets if literal else with_one_spelling(datasets), edits.complete_labels)
        if not dataset.splits:
            cause = next(problem for problem in dataset.problems if problem.kind in ("unknown_split", "no_label_file"))
            raise InputError(f"{cause} That leaves no image.")
        for file in filter(None, edits.fixes):
            dataset = with_fixes(dataset, typed_path(file))
    return dataset


def _read_as_trained(arguments: Sequence[DataArgument], edits: Edits, digest: str, is_resumed: bool) -> Dataset:
    """The data as it is read today, unless only an earlier release's reading has this fingerprint."""
    try:
        dataset = _read_all(arguments, edits)
    except InputError:
        if earlier := digest and _read_without_repairs(arguments, edits, digest):
            return earlier
        raise
    # Weights are often scored on other data, which is not read again unless something in it was repaired.
    may_differ = is_resumed or any(problem.level == "repaired" for problem in dataset.problems)
    if not digest or not may_differ or dataset.digest == digest:
        return dataset
    return _read_without_repairs(arguments, edits, digest) or dataset


def _read_without_repairs(arguments: Sequence[DataArgument], edits: Edits, digest: str) -> Dataset | None:
    """None unless that reading has this fingerprint."""
    with suppress(InputError):
        with quiet(True):
            dataset = _read_all(arguments, edits, literal=True)
        if dataset.digest == digest:
            log("The labels are read as the run had them. A new run would repair some: the check command lists which.")
            return dataset
    return None


def _data_arguments(
    data: str | Sequence[str] | None, images: Sequence[str], shapes: Sequence[str]
) -> list[DataArgument]:
    texts = [data] if isinstance(data, str) else data or [str(shapes_dataset(*shapes[:1]))]
    paths = list(dict.fromkeys(part for text in texts for part in sets_in_copy(_locate(text, "--data"))))
    image_folders = [unpacked(_locate(text, "--images")) for text in images]
    for folder in image_folders:
        if not os.path.isdir(folder):
            reason = "is not a folder or an archive. Name the folder that holds the images."
            raise InputError(f"--images {folder}: {reason}")
    return [DataArgument(path, unpacked(path), image_folders, len(paths) == 1, shapes) for path in paths]


def _locate(text: str, flag: str) -> str:
    """The absolute path for a flag's value: a path, a URL, or the name of a YAML that comes with Lookonce."""
    if not text:
        raise InputError(f"{flag} is empty. {formats_hint()}")
    if is_url(text):
        return str(fetched([(text, None)], "the data", "not stated"))
    # Not resolve(): labels are found by the path as given, and the images are often links.
    path = os.path.abspath(typed_path(text))
    if os.path.exists(path):
        return path
    for shipped in (ROOT / "data").glob("*.yaml"):
        if text.replace("\\", "/").lower() in (shipped.name.lower(), f"data/{shipped.name.lower()}"):
            return str(shipped)
    fix = formats_hint() if flag == "--data" else "Check the path."
    raise InputError(f"{flag} '{redacted(text)}': no such file or folder. {fix}")


def _read_with_snapshot(argument: DataArgument) -> Dataset:
    snapshot = stored_path("labels", *argument)
    if (dataset := load_snapshot(snapshot)) and not download_has_changed(dataset.source):
        return dataset
    disk = Disk(label_suffixes())
    dataset = _read(argument, disk)
    save_snapshot(snapshot, dataset, disk)
    return dataset


def _read(argument: DataArgument, disk: Disk) -> Dataset:
    given, path, image_folders, is_alone, shapes, literal = argument
    try:
        builder = Builder(disk, ImageFinder(disk, image_folders, search_first=is_alone), shapes, literal)
        described_by = read_data(builder, path)
    except ImagesNotFound:
        if image_folders:
            raise
        # They are in none of the usual places, but may be at any depth of the data's own folder.
        own_folder = path if disk.is_folder(path) else os.path.dirname(path)
        builder = Builder(disk, ImageFinder(disk, [own_folder], search_first=False), shapes, literal)
        described_by = read_data(builder, path)
    dataset = builder.finish(Path(described_by if path == given else given))
    if not dataset.splits:
        cause = dataset.problems[0] if dataset.problems else formats_hint()
        raise refusal(dataset.problems, strict=False) or InputError(f"{given}: no labelled image was found. {cause}")
    tell_copies_apart(dataset.splits.values())
    return with_new_names(dataset, new_names(builder.rules.rename, dataset.names))
