"""Join data sets by class name."""

import hashlib
from collections.abc import Sequence

import numpy as np

from utils.core.instances import Instances
from utils.errors import InputError
from utils.geometry.keypoints import KeypointLayout
from utils.labels.records import Dataset, Record, with_class_map


def merge(datasets: Sequence[Dataset]) -> Dataset:
    """Classes keep the order in which they first appear, and images keep their split."""
    if len(datasets) == 1:
        return datasets[0]
    names = tuple(dict.fromkeys(name for dataset in datasets for name in dataset.names))
    ids = {name: index for index, name in enumerate(names)}
    splits: dict[str, list[Record]] = {}
    no_rows = Instances.concatenate([record.labels[:0] for dataset in datasets for record in dataset.records[:1]])
    for dataset in datasets:
        new_ids = np.array([ids[name] for name in dataset.names], np.int64)
        for split, records in dataset.splits.items():
            splits.setdefault(split, []).extend(with_class_map(records, new_ids, no_rows))
    earlier_digest = ""
    if any(dataset.earlier_digest for dataset in datasets):
        earlier_digest = _joined_digest([dataset.earlier_digest or dataset.digest for dataset in datasets])
    return Dataset(
        source=datasets[0].source,
        format="+".join(dict.fromkeys(dataset.format for dataset in datasets)),
        names=names,
        splits=splits,
        problems=[problem for dataset in datasets for problem in dataset.problems],
        digest=_joined_digest([dataset.digest for dataset in datasets]),
        earlier_digest=earlier_digest,
        shape_kinds=tuple(dict.fromkeys(kind for dataset in datasets for kind in dataset.shape_kinds)),
        keypoints=_shared_keypoints(datasets),
    )


def _shared_keypoints(datasets: Sequence[Dataset]) -> KeypointLayout | None:
    """That of the first set which has keypoints."""
    layouts = [(dataset.source, dataset.keypoints) for dataset in datasets if dataset.keypoints]
    for source, layout in layouts[1:]:
        if not layout.has_points_of(layouts[0][1]):
            raise InputError(
                f"{source}: has other keypoints than {layouts[0][0]}: {layout}, against {layouts[0][1]}. "
                "Give both the same points in the same order, or leave one set out."
            )
    return layouts[0][1] if layouts else None


def _joined_digest(digests: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]
