"""Join lists of keypoints by name. An object's points are unlabelled where its own list lacks them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from utils.core.files import FileError, Place
from utils.core.geometry.keypoints import KeypointLayout
from utils.core.instances import Instances
from utils.datasets.labels.point_flips import flip_by_names
from utils.datasets.labels.records import Dataset, Record


def point_keys(names: Iterable[str]) -> tuple[str, ...]:
    """'left_eye' and 'Left Eye' are one point."""
    return tuple(re.sub(r"[\W_]", "", name.lower()) or name for name in names)


def require_matchable(names: Sequence[str], place: Place | str, earlier: Sequence[str], earlier_place: object) -> None:
    """For two lists of one class. Where each has names that the other lacks, those may be one point under two names."""
    keys, earlier_keys = set(point_keys(names)), set(point_keys(earlier))
    are_distinct = len(keys) == len(names) and len(earlier_keys) == len(earlier)
    if not are_distinct or (keys - earlier_keys and earlier_keys - keys):
        raise FileError(
            place,
            f"its keypoints ({', '.join(names)}) cannot be matched by name to those of {earlier_place} "
            f"({', '.join(earlier)}). Give each point one name of its own, everywhere.",
        )


def joined_layout(first: KeypointLayout, other: KeypointLayout) -> KeypointLayout:
    """The first's points, then those that only the other has."""
    keys, other_keys = point_keys(first.names), point_keys(other.names)
    added = [point for point, key in enumerate(other_keys) if key not in keys]
    all_keys = [*keys, *(other_keys[point] for point in added)]
    places = [all_keys.index(key) for key in other_keys]
    names = (*first.names, *(other.names[point] for point in added))

    flip_idx = [*(first.flip_idx or range(first.count)), *range(first.count, len(names))]
    for point, partner in enumerate(other.flip_idx):
        one, two = places[point], places[partner]
        if (flip_idx[one], flip_idx[two]) == (one, two):
            flip_idx[one], flip_idx[two] = two, one
    lines = [tuple(places[end] for end in line) for line in other.skeleton]
    return KeypointLayout(
        sigmas=(*first.sigmas, *(other.sigmas[point] for point in added)),
        flip_idx=flip_by_names(names, flip_idx if first.flip_idx or other.flip_idx else ()),
        names=names,
        skeleton=tuple(dict.fromkeys([*first.skeleton, *lines])),
    )


def with_shared_points(datasets: Sequence[Dataset]) -> list[Dataset]:
    """The sets of a merge, with one layout for all those that have keypoints."""
    layouts = [(dataset, dataset.keypoints) for dataset in datasets if dataset.keypoints]
    if not layouts:
        return list(datasets)
    first, shared = layouts[0]
    for index, (dataset, layout) in enumerate(layouts):
        if layout.has_points_of(shared):
            continue
        source = str(dataset.source)
        if any(len(set(point_keys(own.names))) != own.count for _, own in layouts):
            raise FileError(
                source,
                f"has other keypoints than {first.source}: {layout}, against {shared}. "
                "Give each point of every set a name of its own, with kpt_names in its YAML.",
            )
        for earlier, earlier_layout in layouts[:index]:
            if set(point_keys(dataset.names)) & set(point_keys(earlier.names)):
                require_matchable(layout.names, source, earlier_layout.names, earlier.source)
        joined = joined_layout(shared, layout)
        # A set that does not say how its points swap can borrow that only from one with the same points.
        is_known = (shared.flip_idx and layout.flip_idx) or shared.count == layout.count == joined.count
        shared = joined if is_known else replace(joined, flip_idx=())
    return [replace(with_points_of(dataset, shared), keypoints=dataset.keypoints and shared) for dataset in datasets]


def with_points_of(dataset: Dataset, layout: KeypointLayout | None) -> Dataset:
    """Its points in the layout's order, with its own sigmas. As it is, unless the layout names them all."""
    own = dataset.keypoints
    if not (own and layout) or own.has_points_of(layout):
        return dataset
    keys, own_keys = point_keys(layout.names), point_keys(own.names)
    if len(set(own_keys) & set(keys)) != own.count:
        return dataset
    places = [keys.index(key) for key in own_keys]
    sigmas = np.array(layout.sigmas)
    sigmas[places] = own.sigmas

    def reordered(records: Sequence[Record]) -> list[Record]:
        table = Instances.concatenate([record.labels for record in records])
        keypoints = np.zeros((len(table), layout.count, 3))
        keypoints[:, places] = table.keypoints
        parts = table.with_columns(keypoints=keypoints).split(np.array([len(record.labels) for record in records]))
        return [
            replace(record, labels=labels, unfixed=record.unfixed and reordered([record.unfixed])[0])
            for record, labels in zip(records, parts, strict=True)
        ]

    splits = {split: reordered(records) for split, records in dataset.splits.items()}
    return replace(dataset, splits=splits, keypoints=replace(layout, sigmas=tuple(sigmas.tolist())))
