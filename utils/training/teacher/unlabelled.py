"""The images that --unlabelled names, without those that a run is scored on or has labels for."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from utils.core.files import FileError, typed_path, visible_files
from utils.core.images import read_header, write_image
from utils.core.instances import Instances
from utils.core.logs import log, progress_bar, warn
from utils.core.tiling import Framing
from utils.datasets.duplicates import first_equal, tell_copies_apart
from utils.datasets.labels.disk import file_stamp
from utils.datasets.labels.records import Record
from utils.datasets.look_alikes import leaks_among
from utils.datasets.thumbnails import thumbnails_of
from utils.errors import InputError
from utils.storage.disk_cache import stored_folder
from utils.video.sources import Source, list_files

MAX_IMAGES = 200_000
FRAME_SECONDS = 1.0  # between the frames that are taken from a video; nearer ones teach little more
NO_LABELS = Instances(np.zeros((0, 4)), np.zeros(0, np.int64))


def find_unlabelled(places: Sequence[str], known: Sequence[Record]) -> list[Record]:
    """Each image once, with no labels. Subfolders count too. A file that cannot be read is named and left out.

    Of the `known` images, only a true copy has the `content` of a new one.
    """
    records = []
    failures = []
    for source in progress_bar(_sources(places), desc="Listing unlabelled images", delay=1):
        try:
            for path in [Path(source.address)] if source.kind == "image" else _frame_files(source):
                header = read_header(path)
                records.append(Record(path, header.size, NO_LABELS, path.stem, header.sample))
                if len(records) > MAX_IMAGES:
                    raise InputError(f"--unlabelled: has over {MAX_IMAGES:,} images and frames. Name a part of them.")
        except FileError as error:
            failures.append(error)
    if failures:
        warn(f"--unlabelled: passing over {len(failures):,} files that cannot be read, such as {failures[0]}")
    tell_copies_apart([list(known), records])
    firsts = first_equal(record.content for record in records)
    return [records[index] for index in dict.fromkeys(firsts)]


def without_known(records: Sequence[Record], labelled: Sequence[Record], scored: Sequence[Record]) -> list[Record]:
    """Leave out copies of the `labelled` images, and all that look like one of the `scored` ones."""
    labelled_contents = {record.content for record in labelled}
    fresh = [record for record in records if record.content not in labelled_contents]
    if len(fresh) < len(records):
        log(f"--unlabelled: {len(records) - len(fresh):,} images are training images, and keep their own labels.")
    if not fresh:
        return []

    everything = [*(replace(record, labelled_classes=frozenset()) for record in fresh), *scored]
    thumbnails, problems = thumbnails_of(fresh[0].path, everything)
    damaged = {str(problem.place) for problem in problems}
    if damaged:
        warn(f"--unlabelled: passing over {len(damaged):,} damaged images, such as {min(damaged)}.")
    pairs = leaks_among(everything, thumbnails, range(len(fresh)), range(len(fresh), len(everything)))
    leaking = list(dict.fromkeys(fresh[index] for index, _ in pairs))
    if leaking:
        log(
            f"--unlabelled: leaving out {len(leaking):,} images that are val or test images, or look like one, "
            f"such as {leaking[0].path}."
        )
    left_out = set(leaking)
    return [record for record in fresh if record not in left_out and str(record.path) not in damaged]


def _sources(places: Sequence[str]) -> list[Source]:
    sources = []
    for place in places:
        path = typed_path(place)
        if not path.exists():
            raise InputError(f"--unlabelled {place}: no such file or folder. Give a folder of images or videos.")
        sources += list_files(visible_files(path, recursive=True) if path.is_dir() else [path], "--unlabelled", place)
    return sources


def _frame_files(source: Source) -> Iterator[Path]:
    """A video's frames are kept as files in the cache folder, since training reads them in any order."""
    from utils.video.decoding import video_frames

    folder = stored_folder("frames", source.address, file_stamp(source.address)[0])
    next_seconds = 0.0
    with closing(video_frames(source, Framing(0))) as frames:
        for frame in frames:
            if frame.seconds < next_seconds:
                continue
            next_seconds = (math.floor(frame.seconds / FRAME_SECONDS) + 1) * FRAME_SECONDS
            path = folder / f"{frame.stem}.jpg"
            if not path.exists():
                write_image(path, frame.pixels)
            yield path
