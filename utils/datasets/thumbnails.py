"""A tiny grey thumbnail of each image of a data set. They are cached on disk until their files change."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from utils.core.files import FileError
from utils.core.images import Pixels, read_thumbnail
from utils.core.logs import progress_bar
from utils.datasets.labels.disk import file_stamp
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import Record
from utils.devices.cpu import usable_cores
from utils.storage.disk_cache import load_arrays, save_arrays, stored_path

SIDE = 48
CHUNK = 64  # images that a thread decodes at a time


def thumbnails_of(source: Path, records: Sequence[Record], side: int = SIDE) -> tuple[Pixels, list[Problem]]:
    """(N, side, side) pixels, and the damaged images, which are black."""
    path = stored_path("thumbnails", str(source), side)
    stored = load_arrays(path)
    row_by_key = {key: row for row, key in enumerate(stored["keys"].tolist())} if stored else {}
    keys = np.array([_key(record) for record in records], np.uint64)
    stored_rows = np.array([row_by_key.get(key, -1) for key in keys.tolist()])
    is_stored = stored_rows >= 0
    pixels = np.zeros((len(records), side, side), np.uint8)
    if row_by_key:
        pixels[is_stored] = stored["pixels"][stored_rows[is_stored]]
    to_decode = np.flatnonzero(~is_stored).tolist()

    def decode(indices: Sequence[int]) -> list[Problem]:
        problems = []
        for index in indices:
            try:
                pixels[index] = read_thumbnail(records[index].path, records[index].size, side)
            except FileError as error:
                problems.append(Problem("damaged_image", error.place, error.reason))
                keys[index] = 0
        return problems

    chunks = [to_decode[start : start + CHUNK] for start in range(0, len(to_decode), CHUNK)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        done = progress_bar(pool.map(decode, chunks), desc="Comparing images", total=len(chunks), delay=1)
        problems = [problem for of_chunk in done for problem in of_chunk]
    if keys[to_decode].any():
        save_arrays("thumbnails", path, {"keys": keys[keys > 0], "pixels": pixels[keys > 0]})
    return pixels, problems


def _key(record: Record) -> int:
    """A hash of the file's path and stamp. It is 0, and never stored, if the file is too new to trust its stamp."""
    stamp, is_new = file_stamp(record.path)
    digest = hashlib.sha256(os.fsencode(f"{record.path} {stamp}")).digest()
    return 0 if is_new else int.from_bytes(digest[:8], "little")
