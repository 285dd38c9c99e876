"""Join data sets by class name."""

import hashlib
from collections.abc import Sequence

import numpy as np

from utils.core.files import Place
from utils.core.instances import Instances
from utils.datasets.labels.joined_points import with_shared_points
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import Dataset, Record, labelled_only_for, with_class_map

LISTED_NAMES = 8


def merge(datasets: Sequence[Dataset], complete_labels: bool = False) -> Dataset:
    """Classes keep the order in which they first appear, and images keep their split.

    Unless `complete_labels`, a set says nothing of the classes that it lacks.
    """
    if len(datasets) == 1:
        return datasets[0]
    datasets = with_shared_points(datasets)
    names = tuple(dict.fromkeys(name for dataset in datasets for name in dataset.names))
    ids = {name: index for index, name in enumerate(names)}
    splits: dict[str, list[Record]] = {}
    no_rows = Instances.concatenate([record.labels[:0] for dataset in datasets for record in dataset.records[:1]])
    problems = [problem for dataset in datasets for problem in dataset.problems]
    for dataset in datasets:
        new_ids = np.array([ids[name] for name in dataset.names], np.int64)
        is_partial = 0 < len(dataset.names) < len(names) and not complete_labels
        if is_partial:
            problems.append(_partly_labelled(dataset, names))
        for split, records in dataset.splits.items():
            if is_partial:
                records = labelled_only_for(records, len(dataset.names))
            splits.setdefault(split, []).extend(with_class_map(records, new_ids, no_rows))
    return Dataset(
        source=datasets[0].source,
        format="+".join(dict.fromkeys(dataset.format for dataset in datasets)),
        names=names,
        splits=splits,
        problems=problems,
        digest=hashlib.sha256(" ".join(dataset.digest for dataset in datasets).encode()).hexdigest()[:16],
        shape_kinds=tuple(dict.fromkeys(kind for dataset in datasets for kind in dataset.shape_kinds)),
        keypoints=next((dataset.keypoints for dataset in datasets if dataset.keypoints), None),
        renamed={old: new for dataset in datasets for old, new in dataset.renamed.items()},
    )


def _partly_labelled(dataset: Dataset, names: Sequence[str]) -> Problem:
    lacking = [name for name in names if name not in dataset.names]
    listed = ", ".join(lacking[:LISTED_NAMES]) + (", ..." if len(lacking) > LISTED_NAMES else "")
    detail = (
        f"does not label {listed}. In its images, those are neither background nor errors. If they are truly absent "
        "there, add --complete-labels. If it calls them otherwise, join the names with --rename old=new."
    )
    return Problem("partly_labelled", Place(str(dataset.source)), detail)
