"""The teacher's labels in a run's folder, so that a resumed run and every rank learn from the same ones."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from utils.core.files import read_text, write_atomic
from utils.errors import InputError
from utils.labels.records import Record
from utils.training.teacher.labelling import as_labels

FORMAT = 1
NOTE = "Model-labelled by Lookonce. No person has checked these labels."


def save_labels(path: Path, records: Sequence[Record], names: Sequence[str]) -> None:
    images = [
        {
            "path": str(record.path),
            "hash": f"{record.content:016x}",
            "boxes": record.labels.boxes_xyxy.tolist(),
            "classes": record.labels.classes.tolist(),
            "uncertain": record.labels.crowd.tolist(),
        }
        for record in records
    ]
    write_atomic(path, json.dumps({"format": FORMAT, "note": NOTE, "names": list(names), "images": images}))


def load_labels(path: Path, unlabelled: Sequence[Record]) -> list[Record]:
    """The stored images, in the stored order. Each is found among `unlabelled` by its content, so it may have moved."""
    by_hash = {f"{record.content:016x}": record for record in unlabelled}
    records = []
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
            boxes = np.array(image["boxes"], np.float64).reshape(-1, 4)
            labels = as_labels(boxes, np.array(image["classes"], np.int64), np.array(image["uncertain"], np.bool_))
            records.append(replace(by_hash[image["hash"]], labels=labels))
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: is damaged. Delete it, and the teacher will label the images again.") from None
    return records
