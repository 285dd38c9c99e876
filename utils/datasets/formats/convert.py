"""Write a clean copy of a data set: repairs made, boxes clipped, images upright, and no file name used twice."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from utils.core.files import read_bytes, write_atomic
from utils.core.geometry.boxes import clip_boxes
from utils.core.geometry.keypoints import KeypointLayout
from utils.core.geometry.task_spec import SHAPE_TITLES
from utils.core.image_formats import WRITTEN_SUFFIXES
from utils.core.images import read_header, read_samples, write_image
from utils.core.logs import log, progress_bar, warn
from utils.datasets.formats.format import Format, SplitCopy
from utils.datasets.formats.registry import FORMATS
from utils.datasets.labels.disk import unique_stems
from utils.datasets.labels.records import SPLITS, Dataset, Record, all_labels, with_class_map

# What a list of file names or an XML file cannot hold.
UNSAFE_IN_NAMES = re.compile(r"[\x00-\x1f\\\x85\u2028\u2029\ud800-\udfff]|^[\s\"']|[\s\"']$")
SET_FOLDER = "set{}"  # in the copy of sets that label different classes
RESERVED_STEM = "classes"  # an image of this name would get classes.txt as its label file


def convert(dataset: Dataset, form: str, folder: Path, note: str = "", numbered: bool = False) -> None:
    """`form` is the name of a format that has a writer. The data.yaml is written last, so a copy that has one is whole.

    `note` says where the labels come from. `numbered` starts each file's name with its position in the split.
    """
    label_format = next(one for one in FORMATS if one.name == form)
    if not note and any(problem.kind == "model_labelled" for problem in dataset.problems):
        note = "Model-labelled, in whole or in part."
    _warn_of_losses(dataset, label_format)
    parts = _fully_labelled_parts(dataset)
    for number, part in enumerate(parts, 1):
        own_folder = folder / SET_FOLDER.format(number) if len(parts) > 1 else folder
        _write_copy(part, label_format, own_folder, note, numbered)
    if len(parts) > 1:
        log(f"The sets label different classes, so each has its own copy: set1 to set{len(parts)}.")


def sets_in_copy(path: str) -> list[str]:
    """The folders of a copy that has one for each set. For any other path, that path."""
    names = os.listdir(path) if os.path.isfile(os.path.join(path, SET_FOLDER.format(1), "data.yaml")) else []
    count = len([name for name in names if not name.startswith(".")])
    folders = [os.path.join(path, SET_FOLDER.format(number + 1)) for number in range(count)]
    return folders if folders and all(os.path.isfile(os.path.join(one, "data.yaml")) for one in folders) else [path]


def _fully_labelled_parts(dataset: Dataset) -> list[Dataset]:
    """No format can say that an image lacks a class's labels, so each part has only the classes that it labels."""
    groups: dict[frozenset[int] | None, dict[str, list[Record]]] = {}
    for split, records in dataset.splits.items():
        for record in records:
            groups.setdefault(record.labelled_classes, {}).setdefault(split, []).append(record)
    parts = []
    for labelled, splits in groups.items():
        if labelled is None:
            parts.append(replace(dataset, splits=splits))
            continue
        # A fix may have added an object of another class.
        kept = sorted(labelled.union(*(record.labels.classes.tolist() for own in splits.values() for record in own)))
        new_ids = np.full(len(dataset.names), -1)
        new_ids[kept] = range(len(kept))
        splits = {split: with_class_map(records, new_ids) for split, records in splits.items()}
        names = tuple(dataset.names[class_id] for class_id in kept)
        parts.append(replace(dataset, names=names, splits=splits, category_ids=()))
    return parts or [dataset]


def _write_copy(dataset: Dataset, label_format: Format[Any], folder: Path, note: str, numbered: bool) -> None:
    assert label_format.write
    description: dict[str, Any] = {}
    # By folder, which splits may share.
    taken_stems: dict[Path, list[str]] = defaultdict(lambda: [RESERVED_STEM])
    for split in SPLITS:
        if split in dataset.splits:
            image_folder = folder / label_format.image_folder.format(split=split)
            records = list(_copy_images(dataset.splits[split], image_folder, taken_stems[image_folder], numbered))
            if not label_format.writes_crowds:
                records = [replace(record, labels=record.labels[~record.labels.crowd]) for record in records]
            description[split] = label_format.write(SplitCopy(dataset, split, records, folder, note))
    description["names"] = list(dataset.names)
    if dataset.keypoints and label_format.writes_shapes:
        description |= keypoint_keys(dataset.keypoints)
    elif label_format.name == "yolo" and any(record.labels.has_shapes for record in dataset.records):
        description["columns"] = "polygon"
    if label_format.writes_crowds and any(record.labels.crowd.any() for record in dataset.records):
        description["crowds"] = "ignore"
    if note:
        description["labels"] = note
    write_atomic(folder / "data.yaml", yaml.safe_dump(description, sort_keys=False, allow_unicode=True))


def keypoint_keys(layout: KeypointLayout) -> dict[str, Any]:
    keys = {
        "kpt_shape": [layout.count, 3],
        "flip_idx": list(layout.flip_idx),
        "kpt_names": list(layout.names),
        "kpt_lines": [list(pair) for pair in layout.skeleton],
        "sigmas": list(layout.sigmas),
    }
    return {key: values for key, values in keys.items() if values}


def _warn_of_losses(dataset: Dataset, label_format: Format[Any]) -> None:
    labels = all_labels(dataset.records)
    if labels.crowd.any() and not label_format.writes_crowds:
        warn(f"{labels.crowd.sum():,} crowd regions are left out of the copy, as only COCO's format can mark them.")
    is_kept = {
        "masks": "mask" in labels,
        "oriented": "corners" in labels or "mask" in labels,
        "keypoints": "keypoints" in labels,
    }
    for kind in dataset.shape_kinds:
        if not label_format.writes_shapes:
            warn(f"the {SHAPE_TITLES[kind]} become upright boxes in the copy. --convert coco keeps them.")
        elif not is_kept[kind]:
            warn(f"the copy leaves out the {SHAPE_TITLES[kind]}. --predict {kind} keeps them.")
    count = np.count_nonzero(~labels.mask[~labels.crowd].astype(np.bool_)) if "mask" in labels else 0
    if count and label_format.name in ("yolo", "label-studio"):  # these cannot mix boxes with polygons
        warn(f"{count:,} objects have no mask, so their boxes are their polygons. --convert coco keeps them as boxes.")


def _copy_images(records: Sequence[Record], folder: Path, taken: list[str], numbered: bool) -> Iterator[Record]:
    stems = [UNSAFE_IN_NAMES.sub("_", record.path.stem) for record in records]
    if numbered:
        digits = len(str(len(records)))
        stems = [f"{position:0{digits}}_{stem}" for position, stem in enumerate(stems, 1)]
    stems = unique_stems([*taken, *stems])[len(taken) :]
    taken += stems
    for record, stem in zip(progress_bar(records, desc="Copying", delay=1), stems, strict=True):
        path = copy_upright(record.path, folder, stem)
        boxes = clip_boxes(record.labels.boxes_xyxy, record.size)
        yield replace(record, path=path, labels=record.labels.with_columns(boxes_xyxy=boxes))


def copy_upright(source: Path, folder: Path, stem: str) -> Path:
    """Other tools ignore EXIF rotation, or stop at a cut-off JPEG. Any other image is copied byte for byte."""
    suffix, header = source.suffix.lower(), read_header(source)
    if header.orientation != 1 or header.cut_off:
        path = folder / f"{stem}{suffix if suffix in WRITTEN_SUFFIXES else '.png'}"
        write_image(path, read_samples(source))
    else:
        path = folder / f"{stem}{suffix}"
        write_atomic(path, read_bytes(source), sync=False)
    return path
