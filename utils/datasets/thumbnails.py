"""Decode each image of a data set to a tiny grey picture, and keep those for the files that have not changed."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from utils.core.files import FileError
from utils.core.images import Pixels, read_thumbnail
from utils.core.logs import progress_bar
from utils.devices.cpu import usable_cores
from utils.labels.disk import file_stamp
from utils.labels.problems import Problem
from utils.labels.records import Record
from utils.storage.disk_cache import load_arrays, save_arrays, stored_path

SIDE = 24
MAX_DECODED = 20_000  # images that are decoded unless the user asks for more
CHUNK = 64


class Thumbnails(NamedTuple):
    pixels: Pixels  # (N, SIDE, SIDE); black where the image is damaged
    problems: list[Problem]


def thumbnails_of(source: Path, records: Sequence[Record]) -> Thumbnails:
    path = stored_path("thumbnails", str(source))
    stored = load_arrays(path)
    rows = {key: row for row, key in enumerate(stored["keys"].tolist())} if stored else {}
    keys = np.array([_key(record) for record in records], np.uint64)
    known = np.array([rows.get(key, -1) for key in keys.tolist()])
    pixels = np.zeros((len(records), SIDE, SIDE), np.uint8)
    if rows:
        pixels[known >= 0] = stored["pixels"][known[known >= 0]]
    wanted = np.flatnonzero(known < 0).tolist()

    def decode(indices: Sequence[int]) -> list[Problem]:
        problems = []
        for index in indices:
            try:
                pixels[index] = read_thumbnail(records[index].path, records[index].size, SIDE)
            except FileError as error:
                problems.append(Problem("damaged_image", error.place, error.reason))
                keys[index] = 0
        return problems

    chunks = [wanted[start : start + CHUNK] for start in range(0, len(wanted), CHUNK)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        done = progress_bar(pool.map(decode, chunks), desc="Comparing pictures", total=len(chunks), delay=1)
        problems = [problem for each in done for problem in each]
    if keys[wanted].any():
        save_arrays("thumbnails", path, {"keys": keys[keys > 0], "pixels": pixels[keys > 0]})
    return Thumbnails(pixels, problems)


def _key(record: Record) -> int:
    """0, which is never stored, for a file so new that it could change and keep its stamp."""
    stamp, is_new = file_stamp(record.path)
    digest = hashlib.sha256(os.fsencode(f"{record.path} {stamp}")).digest()
    return 0 if is_new else int.from_bytes(digest[:8], "little")
