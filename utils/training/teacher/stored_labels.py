"""The teacher's labels in a run's folder, so that a resumed run and every rank learn from the same ones."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.files import read_bytes, read_text, write_atomic, writing
from utils.datasets.labels.records import Record
from utils.errors import InputError
from utils.training.teacher.labelling import as_labels

FORMAT = 1
JOURNAL = "teacher_labels.partial.jsonl"
NOTE = "Model-labelled by Lookonce. No person has checked these labels."


class Journal:
    """The labels so far, a line for each image, so that a killed run need not have them made again."""

    def __init__(self, folder: Path | None, create_folder: Callable[[], Path]) -> None:
        """A new run has no `folder` yet."""
        self.folder = folder
        self._create_folder = create_folder
        self._saved = 0

    def read(self, unlabelled: Sequence[Record]) -> list[Record]:
        """Those of `unlabelled` that it holds, with their labels."""
        if not (self.folder and (self.folder / JOURNAL).exists()):
            return []
        by_hash, records = _by_hash(unlabelled), []
        for line in read_bytes(self.folder / JOURNAL).splitlines():
            with suppress(ValueError, KeyError, TypeError):  # a line that was cut off, or an image that is gone
                image = json.loads(line)
                records.append(_with_labels(by_hash.pop(image["hash"]), image))
        self._saved = len(records)
        return records

    def save(self, records: Sequence[Record]) -> None:
        """`records` are all so far. A teacher that is sure of nothing leaves no folder behind."""
        mode = "a"
        if not self.folder and not all(record.labels.crowd.all() for record in records):
            self.folder, mode = self._create_folder(), "w"
        if self.folder:
            with writing(self.folder / JOURNAL), open(self.folder / JOURNAL, mode) as file:
                file.writelines("\n" + json.dumps(_as_json(record)) for record in records[self._saved :])
            self._saved = len(records)


def save_labels(path: Path, records: Sequence[Record], names: Sequence[str]) -> None:
    images = [_as_json(record) for record in records]
    write_atomic(path, json.dumps({"format": FORMAT, "note": NOTE, "names": list(names), "images": images}))
    path.with_name(JOURNAL).unlink(missing_ok=True)


def load_labels(path: Path, unlabelled: Sequence[Record]) -> list[Record]:
    """The stored images, in the stored order. Each is found among `unlabelled` by its content, so it may have moved."""
    by_hash, records = _by_hash(unlabelled), []
    try:
        stored = json.loads(read_text(path))
        if stored["format"] > FORMAT:
            raise InputError(f"{path}: was written by a newer Lookonce. Upgrade to open it.")
        for image in stored["images"]:
            if image["hash"] not in by_hash:
                raise InputError(
                    f"--unlabelled: no longer holds {image['path']}, which this run trains on. "
                    "Restore it, or give the folder's new place with --unlabelled."
                )
            records.append(_with_labels(by_hash[image["hash"]], image))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: is damaged. Delete it, and the teacher will label the images again.") from None
    return records


def _by_hash(records: Sequence[Record]) -> dict[str, Record]:
    return {f"{record.content:016x}": record for record in records}


def _as_json(record: Record) -> dict[str, Any]:
    return {
        "path": str(record.path),
        "hash": f"{record.content:016x}",
        "boxes": record.labels.boxes_xyxy.tolist(),
        "classes": record.labels.classes.tolist(),
        "uncertain": record.labels.crowd.tolist(),
    }


def _with_labels(record: Record, image: Mapping[str, Any]) -> Record:
    boxes = np.array(image["boxes"], np.float64).reshape(-1, 4)
    labels = as_labels(boxes, np.array(image["classes"], np.int64), np.array(image["uncertain"], np.bool_))
    return replace(record, labels=labels)
