"""What is not a fault of any one file, but will still cost accuracy or make the scores misleading."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from utils.core.boxes import areas
from utils.core.files import Place
from utils.core.images import SIXTEEN_BIT_RULE, has_sixteen_bits
from utils.core.instances import Instances
from utils.core.shell import shell_join
from utils.core.tiling import MOST_ENLARGED
from utils.datasets.duplicates import Groups, join_alike
from utils.datasets.mirror import likely_pairs, mirrored_classes
from utils.datasets.thumbnails import MAX_DECODED, thumbnails_of
from utils.labels.problems import Problem
from utils.labels.records import SPLITS, Dataset, Record, all_labels, image_sizes

Decode = Literal["none", "quick", "auto", "all"]

QUICK_BYTES, QUICK_IMAGES = 1e8, 5000  # the largest set whose pictures training compares before it starts
FEW_BOXES, ENOUGH_BOXES, RARE_SHARE = 10, 200, 0.02  # between the two, a class is rare beside the commonest one
SMALL_SIDE = 8  # pixels: a cell of the finest grid
SMALL_SHARE = 0.1  # of a class's boxes
DARK = 24  # of 255


def find_advice(dataset: Dataset, imgsz: int, flip_pairs: Sequence[str] | None, decode: Decode) -> list[Problem]:
    """`flip_pairs` is None where nothing is flipped."""
    place = Place(str(dataset.source))
    records = dataset.splits.get("train") or dataset.records
    train = all_labels(records)
    return [
        *_pictures(dataset, decode),
        *_class_counts(dataset, train, place),
        *_similar_names(dataset.names, place),
        *_small_objects(dataset.names, train, image_sizes(records), imgsz, place),
        *(() if flip_pairs is None else _mirror_classes(dataset.names, flip_pairs, place)),
    ]


def box_counts(records: Sequence[Record], class_count: int) -> NDArray[np.intp]:
    """By class, without crowds."""
    classes = np.concatenate([record.labels.classes for record in records])
    crowd = np.concatenate([record.labels.crowd for record in records])
    return np.bincount(classes[~crowd], minlength=class_count)


def crowd_count(records: Sequence[Record]) -> int:
    return int(np.concatenate([record.labels.crowd for record in records]).sum())


def decodes(dataset: Dataset, decode: Decode) -> bool:
    """By the data alone, and not by what is cached, so that the same data always gets the same advice."""
    most = {"none": 0, "quick": QUICK_IMAGES, "auto": MAX_DECODED, "all": math.inf}[decode]
    if sum(map(len, dataset.splits.values())) > most:
        return False
    return decode != "quick" or sum(os.path.getsize(record.path) for record in dataset.records) <= QUICK_BYTES


def _pictures(dataset: Dataset, decode: Decode) -> Iterator[Problem]:
    records = dataset.records
    splits = [split for split in SPLITS for _ in dataset.splits.get(split, [])]
    copies, alike = Groups(len(records)), Groups(len(records))
    copies.join_equal(record.content for record in records)
    if decodes(dataset, decode):
        thumbnails = thumbnails_of(dataset.source, records)
        yield from thumbnails.problems
        join_alike(alike, thumbnails.pixels)
        damaged = {problem.place.file for problem in thumbnails.problems}
        for index in np.flatnonzero(thumbnails.pixels.max(axis=(1, 2)) < DARK).tolist():
            path = records[index].path
            if str(path) not in damaged and has_sixteen_bits(path):
                detail = f"is nearly black, as the rule for 16 bits is to {SIXTEEN_BIT_RULE}. Stretch its values."
                yield Problem("dark_image", Place(str(path)), detail)

    for index, record in enumerate(records):
        copied, resembled = copies.first(index), alike.first(index)
        # Train comes first, so a leak is reported at the image that is scored.
        first = resembled if copied == index or splits[copied] == splits[index] != splits[resembled] else copied
        if first == index:
            continue
        other, leaks = records[first], splits[first] != splits[index]
        if first != copied:
            kind, how = "near_leak" if leaks else "near_duplicate", f"looks like {other.path}"
        else:
            kind = "leak" if leaks else "duplicate_image"
            how = "is listed again" if other.path == record.path else f"is a copy of {other.path}"
        if leaks:
            detail = (
                f"is in {splits[index]}, and {how} in {splits[first]}, so scores will be too high. Keep them in one."
            )
        else:
            differ = first == copied and sorted(record.labels.classes.tolist()) != sorted(other.labels.classes.tolist())
            detail = f"{how}{', with other labels' if differ else ''}. Remove one, unless that is meant."
        yield Problem(kind, Place(str(record.path)), detail)


def _class_counts(dataset: Dataset, train: Instances, place: Place) -> Iterator[Problem]:
    counts = np.bincount(train.classes[~train.crowd], minlength=len(dataset.names))
    scored = box_counts(dataset.splits["val"], len(dataset.names)) if "val" in dataset.splits else counts
    enough = np.clip(RARE_SHARE * counts.max(initial=0), FEW_BOXES, ENOUGH_BOXES)
    for name, count, in_val in zip(dataset.names, counts.tolist(), scored.tolist(), strict=True):
        if count < enough:
            boxes = {0: "no box", 1: "only 1 box"}.get(count, f"only {count} boxes")
            yield Problem("rare_class", place, f"'{name}' has {boxes} to train on. Label more, or join it to another.")
        if count and not in_val:
            yield Problem(
                "unscored_class", place, f"'{name}' has no box in val, so no score covers it. Move some there."
            )


def _similar_names(names: Sequence[str], place: Place) -> Iterator[Problem]:
    firsts: dict[str, str] = {}
    for name in names:
        if (first := firsts.setdefault(re.sub("[ _-]", "", name.casefold()), name)) != name:
            yield Problem(
                "similar_names", place, f"'{first}' and '{name}' are two classes. If one is meant, rename it."
            )


def _small_objects(
    names: Sequence[str], train: Instances, sizes: NDArray[np.int64], imgsz: int, place: Place
) -> Iterator[Problem]:
    long_sides = sizes.max(axis=1)[train.image]  # (M,)
    shares = np.sqrt(areas(train.boxes_xyxy)) / long_sides
    small = shares * imgsz < SMALL_SIDE
    totals, counts = (np.bincount(each, minlength=len(names)) for each in (train.classes, train.classes[small]))
    affected = np.flatnonzero(counts > SMALL_SHARE * totals)
    if not len(affected):
        return
    affected = affected[np.argsort(-counts[affected], kind="stable")]
    theirs = np.isin(train.classes, affected)
    # The size at which all but a twentieth of their boxes are large enough.
    needed = 32 * math.ceil(SMALL_SIDE / np.percentile(shares[theirs], 5, method="lower") / 32)
    needed = max(needed, imgsz // 32 * 32 + 32)
    long_side = float(np.median(long_sides[theirs & small]))
    tiles = f"use --tile {max(int(long_side * imgsz / needed), imgsz // MOST_ENLARGED)}"
    remedy = f"--imgsz {needed} would do, or {tiles}" if needed <= 8192 else f"No --imgsz would do: {tiles}"
    enlarges = " That enlarges the images, so check that these boxes are meant." if needed > 1.1 * long_side else ""
    listed = ", ".join(f"{names[each]} {counts[each] / totals[each]:.0%}" for each in affected[:5])
    yield Problem(
        "small_objects",
        place,
        f"at --imgsz {imgsz}, {small.sum():,} of {len(small):,} boxes are under {SMALL_SIDE} px across "
        f"({listed}{', ...' if len(affected) > 5 else ''}). {remedy}.{enlarges}",
    )


def _mirror_classes(names: Sequence[str], flip_pairs: Sequence[str], place: Place) -> Iterator[Problem]:
    paired = {names[other] for index, other in enumerate(mirrored_classes(names, flip_pairs)) if other != index}
    pairs = []
    for pair in likely_pairs(names):
        if paired.isdisjoint(pair):
            pairs.append(pair)
            paired.update(pair)
    if pairs:
        flags = shell_join([*flip_pairs, *(f"{first}={second}" for first, second in pairs)])
        detail = (
            f"a left-right flip makes '{pairs[0][0]}' look like '{pairs[0][1]}'. "
            f"Train with --flip-pairs {flags}, or with --fliplr 0."
        )
        yield Problem("mirror_classes", place, detail)
