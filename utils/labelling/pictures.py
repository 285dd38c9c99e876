"""A picture to label: a photo, or a frame of a video. No file is decoded until its picture is needed."""

import hashlib
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

from utils.core.files import FileError, file_digest
from utils.core.images import write_image
from utils.labelling.boxes import Boxes
from utils.labelling.labelled_set import Origin
from utils.storage.disk_cache import stored_folder
from utils.video.sources import Source

FRAME_SECONDS, MAX_FRAMES = 0.5, 1000  # a video gives a frame this often, or less often if that would be too many
FEW_FILES = 20


@dataclass(frozen=True)
class Picture:
    id: str
    name: str  # as the page shows it
    file_bytes: int
    locate: Callable[[], Path]  # its image file
    given: Boxes | None = None  # the labels that it comes with
    split: str = "train"
    is_labelled: bool = False  # whether those are a person's, and complete

    def origin(self) -> Origin:
        return Origin(self.name, self.file_bytes, file_digest(self.locate()))


def photo(path: Path, name: str) -> Picture:
    return Picture(*_identity(path, name), locate=lambda: path)


def _identity(path: Path, name: str) -> tuple[str, str, int]:
    """An id that lasts while the file stays as and where it is, a name that any encoding takes, and its length."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise FileError(path, f"cannot be read ({error.strerror}). Check the path and its permissions.") from None
    stamp = os.fsencode(f"{os.path.abspath(path)} {status.st_size} {status.st_mtime_ns}")
    return hashlib.sha256(stamp).hexdigest()[:16], name.encode(errors="replace").decode(), status.st_size


class Video:
    """Its frames are written to the cache as they are asked for."""

    def __init__(self, source: Source, name: str) -> None:
        self._source = source
        self._id, self._name, self._file_bytes = _identity(Path(source.address), name)
        self._lock = threading.Lock()

    def frames(self) -> list[Picture]:
        from utils.video.seeking import video_length  # PyAV is optional

        seconds, rate = video_length(self._source)
        step = max(FRAME_SECONDS, seconds / MAX_FRAMES, 1 / float(rate))
        pictures = []
        for index in range(max(math.floor(seconds / step), 1)):
            number = round(index * step * rate) + 1
            file_name = f"{Path(self._name).stem}_{number}.jpg"
            locate = partial(self._frame_file, file_name, index * step, (index + 1) * step)
            pictures.append(Picture(f"{self._id}-{number}", f"{self._name}/{file_name}", self._file_bytes, locate))
        return pictures

    @cached_property
    def _folder(self) -> Path:
        return stored_folder("frames", "labelling", self._id)

    def _frame_file(self, file_name: str, start: float, end: float) -> Path:
        from utils.video.seeking import frame_between

        path = self._folder / file_name
        if not path.exists():
            pixels = frame_between(self._source, start, end)
            with self._lock:  # two threads may want the same frame
                write_image(path, pixels)
        return path


def with_stored_ids(pictures: Sequence[Picture], stored: Mapping[str, Origin]) -> dict[str, Picture]:
    """By id. One that was worked on before it was moved, copied or renamed gets the id that it had then."""
    by_id = {picture.id: picture for picture in pictures}
    by_length, by_name = defaultdict(list), defaultdict(list)
    for picture in by_id.values():
        if picture.id not in stored:
            by_length[picture.file_bytes].append(picture)
            by_name[picture.file_bytes, picture.name.rpartition("/")[2]].append(picture)
    former_ids: dict[str, str] = {}
    digest = cache(lambda picture_id: _digest(by_id[picture_id]))
    for stored_id, origin in stored.items():
        candidates = [] if stored_id in by_id else by_length[origin.file_bytes]
        if len(candidates) > FEW_FILES:  # all bitmaps from one camera have one length, and reading them takes long
            candidates = by_name[origin.file_bytes, origin.name.rpartition("/")[2]]
        for picture in candidates:
            if picture.id not in former_ids and digest(picture.id) == origin.sha256:
                former_ids[picture.id] = stored_id
                break
    moved = (replace(one, id=former_ids[key]) if key in former_ids else one for key, one in by_id.items())
    return {picture.id: picture for picture in moved}


def _digest(picture: Picture) -> str | None:
    try:
        return picture.origin().sha256
    except FileError:
        return None
