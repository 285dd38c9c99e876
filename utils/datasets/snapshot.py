"""Keep a large data set as it was read, for as long as none of the files and folders that it came from has changed."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from utils.core.files import ROOT, Place
from utils.core.instances import Instances
from utils.labels.disk import Disk, file_digest
from utils.labels.problems import Problem
from utils.labels.records import Dataset, image_sizes, make_records
from utils.storage.disk_cache import load_arrays, save_arrays, stored_path

MIN_IMAGES = 1000  # a smaller set is read afresh in under a second
READING_PACKAGES = ("core", "labels", "formats", "datasets")  # all whose code decides what is read


def snapshot_path(source: str, *options: object) -> Path:
    return stored_path("labels", source, *options)


def load_snapshot(path: Path) -> Dataset | None:
    arrays = load_arrays(path)
    if "facts" not in arrays:
        return None
    facts = json.loads(arrays["facts"].tobytes())
    if facts["readers"] != _readers() or not Disk().confirms(facts["evidence"]):
        return None
    splits = {}
    for split, (paths, image_ids) in facts["splits"].items():
        prefix = f"{split}.labels."
        table = Instances(**{key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)})
        labels = table.split(arrays[f"{split}.counts"])
        splits[split] = make_records(paths, arrays[f"{split}.sizes"], labels, image_ids, arrays[f"{split}.contents"])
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
    arrays: dict[str, np.ndarray] = {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}
    for split, records in dataset.splits.items():
        table = Instances.concatenate([record.labels for record in records])
        arrays |= {f"{split}.labels.{name}": column for name, column in table.columns.items()}
        arrays[f"{split}.counts"] = np.array([len(record.labels) for record in records])
        arrays[f"{split}.sizes"] = image_sizes(records)
        arrays[f"{split}.contents"] = np.array([record.content for record in records], np.uint64)
    save_arrays("labels", path, arrays)


def _readers() -> Sequence[str]:
    """Another release may read the same files better."""
    packages = [ROOT / "utils" / name for name in READING_PACKAGES]
    return [file_digest(path)[:8] for package in packages for path in sorted(package.glob("*.py"))]
