"""Write a clean copy of a data set: repairs made, boxes clipped, images upright, and no file name used twice."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from utils.core.files import read_bytes, write_atomic
from utils.core.images import read_header, read_image, write_image
from utils.core.logs import progress_bar, warn
from utils.formats.format import CopiedImage, Format, SplitCopy
from utils.formats.registry import FORMATS
from utils.geometry.boxes import clip_boxes
from utils.geometry.keypoints import KeypointLayout
from utils.geometry.masks import Mask, Polygons
from utils.geometry.task_spec import SHAPE_TITLES
from utils.labels.disk import fold
from utils.labels.records import SPLITS, Dataset, Record, all_labels

# What a list of file names or an XML file cannot hold.
UNSAFE_IN_NAMES = re.compile(r"[\x00-\x1f\\\x85\u2028\u2029\ud800-\udfff]|^[\s\"']|[\s\"']$")
RESERVED_STEM = "classes"  # an image of this name would get classes.txt as its label file


def convert(dataset: Dataset, form: str, folder: Path, note: str = "", numbered: bool = False) -> None:
    """`form` is the name of a format that has a writer. The data.yaml is written last, so a copy that has one is whole.

    `note` says where the labels come from. `numbered` starts each file's name with its position in the split.
    """
    label_format = format_named(form)
    if label_format.write is None:
        raise ValueError(f"the format {form} has no writer")
    if not note and any(problem.kind == "model_labelled" for problem in dataset.problems):
        note = "Model-labelled, in whole or in part."
    if not label_format.writes_crowds:
        _warn_of_crowds(dataset)
    _warn_of_lost_shapes(dataset, label_format)
    if any(record.labelled_classes is not None for record in dataset.records):
        warn("the copy cannot say which images lack which classes' labels. To keep that, convert each set alone.")

    description: dict[str, Any] = {}
    taken_stems: dict[Path, set[str]] = defaultdict(lambda: {RESERVED_STEM})  # by folder, which splits may share
    for split in SPLITS:
        if split in dataset.splits:
            image_folder = folder / label_format.image_folder.format(split=split)
            images = list(_copy_images(dataset.splits[split], image_folder, taken_stems[image_folder], numbered))
            description[split] = label_format.write(SplitCopy(dataset, split, images, folder, note))
    description["names"] = list(dataset.names)
    if dataset.keypoints and label_format.writes_shapes != "none":
        description |= _keypoint_keys(dataset.keypoints)
    elif form == "yolo" and any(record.labels.has_shapes for record in dataset.records):
        description["columns"] = "polygon"
    if note:
        description["labels"] = note
    write_atomic(folder / "data.yaml", yaml.safe_dump(description, sort_keys=False, allow_unicode=True))


def format_named(name: str) -> Format[Any]:
    return next(label_format for label_format in FORMATS if label_format.name == name)


def _keypoint_keys(layout: KeypointLayout) -> dict[str, Any]:
    keys = {
        "kpt_shape": [layout.count, 3],
        "flip_idx": list(layout.flip_idx),
        "kpt_names": list(layout.names),
        "kpt_lines": [list(pair) for pair in layout.skeleton],
        "sigmas": list(layout.sigmas),
    }
    return {key: values for key, values in keys.items() if values}


def _warn_of_lost_shapes(dataset: Dataset, label_format: Format[Any]) -> None:
    labels = all_labels(dataset.records)
    is_kept = {
        "masks": "mask" in labels,
        "oriented": "corners" in labels or "mask" in labels,
        "keypoints": "keypoints" in labels,
    }
    for kind in dataset.shape_kinds:
        if label_format.writes_shapes == "none":
            warn(f"the {SHAPE_TITLES[kind]} become upright boxes in the copy. --convert coco keeps them.")
        elif not is_kept[kind]:
            warn(f"the copy leaves out the {SHAPE_TITLES[kind]}. --predict {kind} keeps them.")
    if "mask" in labels and label_format.writes_shapes == "one kind":
        count = len([mask for mask in labels.mask[~labels.crowd] if mask and not _is_one_polygon(mask)])
        if count:
            warn(f"{count:,} masks are painted or in several parts. Each becomes one outline, with cuts of no width.")


def _is_one_polygon(mask: Mask) -> bool:
    return isinstance(mask, Polygons) and len(mask.parts) == 1


def _warn_of_crowds(dataset: Dataset) -> None:
    count = sum(int(record.labels.crowd.sum()) for record in dataset.records)
    if count:
        titles = " or ".join(label_format.title for label_format in FORMATS if label_format.writes_crowds)
        warn(f"{count:,} crowd regions are left out of the copy, as only {titles}'s format can mark them.")


def _copy_images(records: Sequence[Record], folder: Path, taken: set[str], numbered: bool) -> Iterator[CopiedImage]:
    digits = len(str(len(records)))
    for position, record in enumerate(progress_bar(records, desc="Copying", delay=1), 1):
        stem = UNSAFE_IN_NAMES.sub("_", record.path.stem)
        if numbered:
            stem = f"{position:0{digits}}_{stem}"
        path = folder / f"{_take_free_stem(stem, taken)}{record.path.suffix.lower()}"
        header = read_header(record.path)
        if header.orientation != 1 or header.cut_off:  # other tools ignore EXIF rotation, or stop at a cut-off JPEG
            write_image(path, read_image(record.path))
        else:
            write_atomic(path, read_bytes(record.path), sync=False)
        yield CopiedImage(record, path, clip_boxes(record.labels.boxes_xyxy, record.size))


def _take_free_stem(stem: str, taken: set[str]) -> str:
    """The first of a, a_2, a_3... that is not taken in any letter case. It is added to `taken`."""
    candidate, number = stem, 1
    while fold(candidate) in taken:
        number += 1
        candidate = f"{stem}_{number}"
    taken.add(fold(candidate))
    return candidate
