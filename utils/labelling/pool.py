"""From --data to pictures: folders of photos, videos, and labelled sets of any format."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from utils.core.files import FileError, typed_path
from utils.core.geometry.task_spec import SHAPE_TITLES
from utils.core.image_formats import VIDEO_SUFFIXES
from utils.core.images import IMAGE_SUFFIXES
from utils.core.logs import log, warn
from utils.datasets.formats.coco import annotations_of
from utils.datasets.formats.convert import keypoint_keys
from utils.datasets.formats.format import Listing
from utils.datasets.formats.recognise import holds_labels
from utils.datasets.formats.registry import label_suffixes
from utils.datasets.formats.shapes.coco_shapes import category_fields
from utils.datasets.labels.disk import Disk, stem, with_suffix
from utils.datasets.labels.records import Dataset
from utils.datasets.load import Edits, read_dataset, refusal
from utils.datasets.summary import brief_summary
from utils.errors import InputError
from utils.labelling.boxes import Box
from utils.labelling.labelled_set import DESCRIPTION, LabelledSet
from utils.labelling.pictures import Picture, Video, photo
from utils.video.sources import list_files

MAX_PICTURES = 200_000
PICTURE_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


def gather(data: Sequence[str], images: Sequence[str], labelled: LabelledSet, out: Path | None) -> list[Picture]:
    """`labelled` gets the classes and the keypoints of the sets among them."""
    pictures: list[Picture] = []
    sets: list[tuple[Dataset, list[Picture]]] = []
    for text in data:
        path = os.path.abspath(typed_path(text)) if text else ""
        if out and (
            Path(path).resolve() == out.resolve() or Path(path).resolve().is_relative_to(out.resolve() / "images")
        ):
            continue  # the set's own pictures are always there
        if os.path.isfile(path) and with_suffix([path], *PICTURE_SUFFIXES):
            pictures += _unlabelled([path], os.path.dirname(path), text)
            continue
        disk = Disk(label_suffixes())
        is_folder = disk.is_folder(path)
        inner_out = _inside(path, out) if is_folder else None
        files = _without(Disk(VIDEO_SUFFIXES).walk(path), inner_out) if is_folder else []
        listing = Listing(disk, path)
        listing.paths = _without(listing.paths, inner_out)
        if is_folder and not holds_labels(listing):
            pictures += _unlabelled(files, path, text)
            continue
        if inner_out:
            raise InputError(f"--out {out}: lies in the labelled set {text}, and would join it. Name a folder outside.")
        dataset = _read_set(text, images)
        root = path if is_folder else str(dataset.source.parent)
        sets.append((dataset, list(_of_set(dataset, root, labelled))))
        if others := _files_beside(dataset, files, disk):
            pictures += _unlabelled(others, root, text)
    pictures = [*_judged(sets, labelled), *pictures]
    if len(pictures) > MAX_PICTURES:
        raise InputError(f"--data has {len(pictures):,} pictures, and the limit is {MAX_PICTURES:,}. Give a part.")
    return _joined(pictures)


def _inside(folder: str, out: Path | None) -> str | None:
    """How the paths under `out` begin, as `folder` spells them. None if it lies elsewhere."""
    real = Path(folder).resolve()
    if out and out.resolve().is_relative_to(real):
        return os.path.join(folder, out.resolve().relative_to(real), "")
    return None


def _without(paths: Sequence[str], prefix: str | None) -> list[str]:
    return [path for path in paths if not (prefix and path.startswith(prefix))]


def _name(path: Path | str, root: str) -> str:
    path, prefix = str(path), os.path.join(root, "")
    return (path.removeprefix(prefix) if path.startswith(prefix) else os.path.basename(path)).replace(os.sep, "/")


def _unlabelled(files: Sequence[str], root: str, text: str) -> Iterator[Picture]:
    for source in list_files([Path(file) for file in with_suffix(files, *PICTURE_SUFFIXES)], "--data", text):
        assert source.path
        name = _name(source.address, root)
        try:
            yield from Video(source, name).frames() if source.kind == "video" else [photo(source.path, name)]
        except FileError as error:
            if len(files) == 1:
                raise
            warn(f"passing over {error}")


def _read_set(text: str, images: Sequence[str]) -> Dataset:
    """With every kind of shape that it has, and with the images that have no label file."""
    edits = Edits(complete_labels=True)
    dataset = read_dataset(text, images, (), edits)
    if dataset.shape_kinds:
        dataset = read_dataset(text, images, tuple(SHAPE_TITLES), edits)
    if error := refusal(dataset.problems, strict=False):
        raise error
    repairs = [problem for problem in dataset.problems if problem.level == "repaired"]
    log(brief_summary(dataset, [problem for problem in repairs if problem.kind != "missing_label"], with_classes=False))
    return dataset


def _of_set(dataset: Dataset, root: str, labelled: LabelledSet) -> Iterator[Picture]:
    class_ids = [labelled.classes.id_of(name) for name in dataset.names]
    _adopt_shapes(dataset, labelled)
    unlabelled = {Path(problem.image) for problem in dataset.problems if problem.kind == "missing_label"}
    for split, records in dataset.splits.items():
        for record in records:
            picture = replace(photo(record.path, _name(record.path, root)), split=split)
            if not dataset.names or record.path in unlabelled or picture.id in labelled.entries:
                yield picture
                continue
            annotations = annotations_of(record, class_ids)
            boxes = (Box.of_annotation(one, one["category_id"], record.size) for one in annotations)
            given = tuple(box for box in boxes if box.has_area)
            yield replace(picture, given=given, is_labelled=record.labelled_classes is None)


def _is_model_labelled(dataset: Dataset) -> bool:
    return any(problem.kind == "model_labelled" for problem in dataset.problems)


def _adopt_shapes(dataset: Dataset, labelled: LabelledSet) -> None:
    """What the set's files must say, so that these shapes mean in it what they meant."""
    if dataset.keypoints:
        keys = keypoint_keys(dataset.keypoints)
        if any(labelled.yaml_keys.get(key, keys.get(key)) != keys.get(key) for key in ("kpt_shape", "kpt_names")):
            raise InputError(f"{dataset.source}: has other keypoints than the rest. Give it an --out of its own.")
        labelled.yaml_keys |= keys
        labelled.point_fields = category_fields(dataset.keypoints)
    if any(record.labels.crowd.any() for record in dataset.records):
        labelled.yaml_keys["crowds"] = "ignore"
    if dataset.shape_kinds and _is_model_labelled(dataset):
        labelled.description = f"{DESCRIPTION} Its shapes, but for the boxes, are model-labelled in whole or in part."


def _files_beside(dataset: Dataset, files: Sequence[str], disk: Disk) -> list[str]:
    """The pictures in a set's folders that its labels do not name."""
    named = {str(record.path) for record in dataset.records}
    named |= {problem.place.file for problem in dataset.problems if problem.kind == "unreadable_image"}
    folders = dict.fromkeys(str(record.path.parent) for record in dataset.records)
    beside = [os.path.join(folder, name) for folder in folders for name in disk.files(folder)]
    # A PNG elsewhere with the name of a labelled image is its mask.
    masks = {stem(path) for path in named}
    elsewhere = [path for path in files if not (path.lower().endswith(".png") and stem(path) in masks)]
    return [path for path in with_suffix(dict.fromkeys([*beside, *elsewhere]), *PICTURE_SUFFIXES) if path not in named]


def _judged(sets: Sequence[tuple[Dataset, list[Picture]]], labelled: LabelledSet) -> Iterator[Picture]:
    """Labels that a model made, or that leave out another set's classes, wait for a person."""
    class_ids = [{labelled.classes.id_of(name) for name in dataset.names} for dataset, _ in sets]
    for (dataset, pictures), own_ids in zip(sets, class_ids, strict=True):
        lacks_classes = bool(own_ids) and own_ids != set().union(*class_ids)
        if _is_model_labelled(dataset) or lacks_classes:
            reason = "lacks some of the classes" if lacks_classes else "is model-labelled"
            log(f"{dataset.source} {reason}, so its pictures count once you have finished them.")
            pictures = [replace(picture, is_labelled=False) for picture in pictures]
        yield from pictures


def _joined(pictures: Sequence[Picture]) -> list[Picture]:
    """A file that is named twice is one picture. If two sets label it differently, a person looks at both."""
    by_id: dict[str, Picture] = {}
    for picture in pictures:
        first = by_id.setdefault(picture.id, picture)
        if first.given is None:
            by_id[picture.id] = picture
        elif picture.given is not None and set(picture.given) != set(first.given):
            both = tuple(dict.fromkeys([*first.given, *picture.given]))
            by_id[picture.id] = replace(first, given=both, is_labelled=False)
    return list(by_id.values())
