"""What is not a fault of any one file, but will still cost accuracy or make the scores misleading."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from utils.core.files import Place
from utils.core.geometry.boxes import areas
from utils.core.instances import Instances
from utils.core.shell import shell_quote
from utils.core.tiling import MOST_ENLARGED
from utils.datasets.image_findings import Decode, image_problems
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import Dataset, Record, all_labels, image_sizes
from utils.datasets.repairs import spelling_key

# A class is rare with less than RARE_SHARE of the commonest class's boxes. That limit stays within these two bounds.
FEW_BOXES, ENOUGH_BOXES, RARE_SHARE = 10, 200, 0.02
SMALL_SIDE = 8  # pixels: a cell of the finest grid
SMALL_SHARE = 0.1  # of a class's boxes


def find_advice(dataset: Dataset, imgsz: int | None, decode: Decode) -> list[Problem]:
    place = Place(str(dataset.source))
    records = dataset.splits.get("train") or dataset.records
    train = all_labels(records)
    return [
        *image_problems(dataset, decode),
        *_class_counts(dataset, train, place),
        *_similar_names(dataset.names, place),
        *(_small_objects(dataset.names, train, image_sizes(records), imgsz, place) if imgsz else ()),
    ]


def box_counts(records: Sequence[Record], class_count: int) -> NDArray[np.intp]:
    """The number of labels of each class, without crowds."""
    labels = Instances.concatenate([record.labels for record in records])
    return np.bincount(labels.classes[~labels.crowd], minlength=class_count)


def _class_counts(dataset: Dataset, train: Instances, place: Place) -> Iterator[Problem]:
    counts = np.bincount(train.classes[~train.crowd], minlength=len(dataset.names))
    val_counts = box_counts(dataset.splits["val"], len(dataset.names)) if "val" in dataset.splits else counts
    enough = np.clip(RARE_SHARE * counts.max(initial=0), FEW_BOXES, ENOUGH_BOXES)
    for name, count, val_count in zip(dataset.names, counts.tolist(), val_counts.tolist(), strict=True):
        if count < enough:
            boxes = {0: "no box", 1: "only 1 box"}.get(count, f"only {count} boxes")
            yield Problem(
                "rare_class",
                place,
                f"'{name}' has {boxes} to train on. Label more, or merge it with another by --rename.",
            )
        if count and not val_count:
            detail = f"'{name}' has no box in val, so no score covers it. Move some there."
            yield Problem("unscored_class", place, detail)


def _similar_names(names: Sequence[str], place: Place) -> Iterator[Problem]:
    first_spellings: dict[str, str] = {}
    for name in names:
        first = first_spellings.setdefault(spelling_key(name), name)
        if first != name:
            pair = shell_quote(f"{name}={first}")
            detail = f"'{first}' and '{name}' are two classes. If one is meant, add --rename {pair}"
            yield Problem("similar_names", place, detail)


def _small_objects(
    names: Sequence[str], train: Instances, sizes: NDArray[np.int64], imgsz: int, place: Place
) -> Iterator[Problem]:
    long_sides = sizes.max(axis=1)[train.image]  # of each box's image
    relative_sides = np.sqrt(areas(train.boxes_xyxy)) / long_sides
    is_small = relative_sides * imgsz < SMALL_SIDE
    totals = np.bincount(train.classes, minlength=len(names))
    small_counts = np.bincount(train.classes[is_small], minlength=len(names))
    affected = np.flatnonzero(small_counts > SMALL_SHARE * totals)
    if not len(affected):
        return
    affected = affected[np.argsort(-small_counts[affected], kind="stable")]
    listed = [f"{names[class_id]} {small_counts[class_id] / totals[class_id]:.0%}" for class_id in affected[:5]]
    if len(affected) > 5:
        listed.append("...")

    # The size at which 95% of those classes' boxes are large enough.
    is_affected = np.isin(train.classes, affected)
    needed_imgsz = 32 * math.ceil(SMALL_SIDE / np.percentile(relative_sides[is_affected], 5, method="lower") / 32)
    needed_imgsz = max(needed_imgsz, imgsz // 32 * 32 + 32)
    long_side = float(np.median(long_sides[is_affected & is_small]))
    tile = max(int(long_side * imgsz / needed_imgsz), imgsz // MOST_ENLARGED)
    if needed_imgsz <= 8192:
        remedy = f"--imgsz {needed_imgsz} would do, or use --tile {tile}."
    else:
        remedy = f"No --imgsz would do: use --tile {tile}."
    if needed_imgsz > 1.1 * long_side:
        remedy += " That enlarges the images, so check that these boxes are meant."
    detail = (
        f"at --imgsz {imgsz}, {is_small.sum():,} of {len(is_small):,} boxes are under {SMALL_SIDE} px across "
        f"({', '.join(listed)}). {remedy}"
    )
    yield Problem("small_objects", place, detail)
