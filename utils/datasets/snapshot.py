"""Keep a large data set as it was read, for as long as none of the files and folders that it came from has changed."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from utils.datasets.disk import Disk, file_digest
from utils.datasets.problems import Problem
from utils.datasets.records import Columns, Dataset
from utils.datasets.store import load_arrays, save_arrays, stored_path
from utils.files import ROOT, Place

MIN_IMAGES = 1000  # a smaller set is read afresh in under a second


def snapshot_path(source: str, *options: object) -> Path:
    return stored_path("labels", source, *options)


def load_snapshot(path: Path) -> Dataset | None:
    arrays = load_arrays(path)
    if "facts" not in arrays:
        return None
    facts = json.loads(arrays["facts"].tobytes())
    if facts["readers"] != _readers() or not Disk().confirms(facts["evidence"]):
        return None
    splits = {
        split: Columns(*(arrays[f"{split}.{name}"] for name in Columns._fields)).records(paths, image_ids)
        for split, (paths, image_ids) in facts["splits"].items()
    }
    return Dataset(
        source=Path(facts["source"]),
        format=facts["format"],
        names=tuple(facts["names"]),
        splits=splits,
        problems=[Problem(kind, Place(*place), *rest) for kind, place, *rest in facts["problems"]],
        digest=facts["digest"],
        category_ids=tuple(facts["category_ids"]),
        earlier_digest=facts["earlier_digest"],
    )


def save_snapshot(path: Path, dataset: Dataset, disk: Disk) -> None:
    if sum(map(len, dataset.splits.values())) < MIN_IMAGES:
        return
    facts = vars(dataset) | {
        "source": str(dataset.source),
        "readers": _readers(),
        "evidence": disk.evidence(),
        "splits": {
            split: ([str(record.path) for record in records], [record.image_id for record in records])
            for split, records in dataset.splits.items()
        },
    }
    arrays = {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}
    for split, records in dataset.splits.items():
        arrays |= {f"{split}.{name}": array for name, array in Columns.of(records)._asdict().items()}
    save_arrays("labels", path, arrays)


def _readers() -> Sequence[str]:
    """Another release may read the same files better."""
    return [file_digest(path)[:8] for path in sorted([*ROOT.glob("utils/*.py"), *Path(__file__).parent.glob("*.py")])]
