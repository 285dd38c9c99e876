"""Keep a large data set as it was read, for as long as none of the files and folders that it came from has changed."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from utils.core.files import ROOT, Place, file_digest
from utils.core.geometry.keypoints import KeypointLayout
from utils.core.geometry.masks import mask_column, packed, unpacked
from utils.core.instances import Instances
from utils.datasets.formats.registry import label_suffixes
from utils.datasets.labels.disk import Disk
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import Dataset, Record, image_sizes, make_records
from utils.storage.disk_cache import load_arrays, save_arrays

MIN_IMAGES = 1000  # a smaller set is read afresh in under a second
# All the packages that the readers import, since their code decides what is read.
READING_PACKAGES = ("core", "devices", "settings", "storage", "datasets")

Arrays = dict[str, NDArray[Any]]


def load_snapshot(path: Path) -> Dataset | None:
    """None if there is none, or if it is out of date."""
    arrays = load_arrays(path)
    if "facts" not in arrays:
        return None
    facts = json.loads(arrays.pop("facts").tobytes())
    if facts.pop("readers") != _reader_versions() or not Disk(label_suffixes()).confirms(facts.pop("evidence")):
        return None
    records = iter(_unpack_records(facts.pop("lists"), arrays))
    facts["splits"] = {split: list(islice(records, count)) for split, count in facts["splits"].items()}
    facts["source"] = Path(facts["source"])
    facts["problems"] = [Problem(kind, Place(*place), *rest) for kind, place, *rest in facts["problems"]]
    facts["keypoints"] = facts["keypoints"] and KeypointLayout.from_dict(facts["keypoints"])
    return Dataset(**facts | {key: tuple(facts[key]) for key in ("names", "category_ids", "shape_kinds")})


def save_snapshot(path: Path, dataset: Dataset, disk: Disk) -> None:
    """`disk` is the one that the data was read through."""
    records = [record for of_split in dataset.splits.values() for record in of_split]
    if len(records) < MIN_IMAGES:
        return
    lists, arrays = _pack_records(records)
    facts = vars(dataset) | {
        "source": str(dataset.source),
        "readers": _reader_versions(),
        "evidence": disk.evidence(),
        "lists": lists,
        "splits": {split: len(of_split) for split, of_split in dataset.splits.items()},
        "keypoints": dataset.keypoints and asdict(dataset.keypoints),
    }
    arrays["facts"] = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    save_arrays("labels", path, arrays)


def _pack_records(records: list[Record]) -> tuple[dict[str, Any], Arrays]:
    """Returns what is stored as JSON, and what is stored as arrays."""
    arrays: Arrays = {
        "counts": np.array([len(record.labels) for record in records]),
        "sizes": image_sizes(records),
        "contents": np.array([record.content for record in records], np.uint64),
    }
    runs = {}  # the value and the length of each run of equal rows
    table = Instances.concatenate([record.labels for record in records])
    for name, column in table.columns.items():
        if name == "mask":
            vectors = [packed(mask) for mask in column]
            arrays["masks"] = np.concatenate([np.zeros(0), *vectors])
            arrays["mask_ends"] = np.cumsum([len(vector) for vector in vectors], dtype=np.int64)
        elif column.dtype == object:  # NumPy could store it only as a pickle
            runs[name] = [(value, len(list(rows))) for value, rows in groupby(column)]
        else:
            arrays[f"labels.{name}"] = column
    lists = {
        "paths": [str(record.path) for record in records],
        "image_ids": [record.image_id for record in records],
        "runs": runs,
    }
    return lists, arrays


def _unpack_records(lists: Mapping[str, Any], arrays: Arrays) -> list[Record]:
    columns = {name.removeprefix("labels."): array for name, array in arrays.items() if name.startswith("labels.")}
    for name, runs in lists["runs"].items():
        columns[name] = np.array([value for value, _ in runs], object).repeat([length for _, length in runs])
    if "masks" in arrays:
        columns["mask"] = mask_column(
            [unpacked(vector) for vector in np.split(arrays["masks"], arrays["mask_ends"])[:-1]]
        )
    labels = Instances(**columns).split(arrays["counts"])
    return make_records(lists["paths"], arrays["sizes"], labels, lists["image_ids"], arrays["contents"])


def _reader_versions() -> list[str]:
    """Another release, or another version of an image library, may read the same files differently."""
    files = [path for name in READING_PACKAGES for path in sorted((ROOT / "utils" / name).rglob("*.py"))]
    return [Image.__version__, cv2.__version__, *(file_digest(path)[:8] for path in files)]
