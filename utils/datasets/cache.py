"""Decode each image once: into bounded memory, and then into a bounded file."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import numpy as np

from utils.core.files import cache_folder
from utils.core.images import Pixels, fitted_size, read_image, scale_image
from utils.core.logs import progress_bar
from utils.core.tiling import Framing
from utils.datasets.cutouts import Cutout
from utils.datasets.labels.records import Record
from utils.devices.cpu import total_memory, usable_cores
from utils.storage.disk_cache import free_bytes

READ_AHEAD = 64  # images
PRELOAD_LIMIT = 2000  # images; a larger set starts at once and fills the cache as it goes
DEFAULT_MEMORY, MAX_DISK = 1e9, 5e10  # bytes per machine


class Spill:
    """Decoded images that do not fit in memory, in a nameless file. It goes with the process, so it is never stale."""

    def __init__(self, max_bytes: float, resident_bytes: float) -> None:
        """The operating system is expected to keep the first `resident_bytes` of the file in its page cache."""
        self._max_bytes, self._resident_bytes = max_bytes, resident_bytes
        self._file: IO[bytes] | None = None
        self._end = 0
        self._entries: dict[Record, tuple[int, tuple[int, ...]]] = {}  # offset and shape
        self._lock = threading.Lock()

    def get(self, record: Record) -> Pixels | None:
        if self._file is None or record not in self._entries:
            return None
        offset, shape = self._entries[record]
        length = int(np.prod(shape))
        if hasattr(os, "pread"):  # needs no lock, so workers read side by side
            content = os.pread(self._file.fileno(), length, offset)
        else:
            with self._lock:
                self._file.seek(offset)
                content = self._file.read(length)
        return np.frombuffer(content, np.uint8).reshape(shape)

    def put(self, record: Record, image: Pixels) -> None:
        # A JPEG of about the wanted size decodes as fast as a disk gives its pixels.
        is_jpeg = record.path.suffix.lower() in (".jpg", ".jpeg")
        decodes_fast = is_jpeg and max(record.size) < 1.5 * max(image.shape) and not isinstance(record, Cutout)
        with self._lock:
            limit = min(self._max_bytes, self._resident_bytes) if decodes_fast else self._max_bytes
            if self._end + image.nbytes > limit or record in self._entries:
                return
            try:
                file = self._file or self._open()
                file.seek(self._end)
                if file.write(image.data) == image.nbytes:
                    self._entries[record] = self._end, image.shape
                    self._end += image.nbytes
            except OSError:  # with the disk full or read-only, the rest is decoded each time
                self._max_bytes = 0

    def _open(self) -> IO[bytes]:
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        return self._file


class ImageCache:
    """Images at the scale that the network sees. What does not fit is decoded again, to the same pixels."""

    def __init__(self, framing: Framing, max_bytes: float, spill: Spill | None = None, threads: int = 0) -> None:
        self.framing = framing
        # These are decoded with this `detail` first, to the very pixels that a model with a second look gets.
        self.by_way_of: dict[Record, int] = {}
        self._free_bytes = max_bytes
        self._spill = spill or Spill(0, 0)
        self._threads = min(threads or usable_cores(), usable_cores())
        self._images: dict[Record, Pixels] = {}
        self._lock = threading.Lock()

    @classmethod
    def for_training(
        cls, framing: Framing, cache_gb: float | None, processes: int, in_memory: bool = True
    ) -> "ImageCache":
        """One process's share of the machine's memory and disk. `cache_gb` is the setting."""
        memory_bytes = min(DEFAULT_MEMORY, total_memory() / 4) if cache_gb is None else cache_gb * 1e9
        disk_bytes = min(MAX_DISK, free_bytes() / 4) if memory_bytes else 0
        spill = Spill(disk_bytes / processes, total_memory() / 4 / processes)
        return cls(framing, memory_bytes / processes if in_memory else 0, spill)

    def size(self, record: Record) -> tuple[int, int]:
        """The width and height of the image that `get` returns."""
        long_side = self.framing.long_side(record.size)
        if isinstance(record, Cutout):
            long_side = min(long_side, self.framing.imgsz)
        return fitted_size(record.size, long_side)

    def get(self, record: Record) -> Pixels:
        image = self._cached(record)
        if image is not None:
            return image
        if isinstance(record, Cutout):
            with record.source.lock:
                image = self._cached(record)  # another thread may have decoded it meanwhile
                return self._decode_all_cutouts(record) if image is None else image
        framing = self.framing._replace(detail=self.by_way_of.get(record, self.framing.detail))
        image = read_image(record.path, record.size, framing.long_side(record.size), framing.input_spec)
        image = scale_image(image, record.size, max(self.size(record)))
        self._store(record, image)
        return image

    def _cached(self, record: Record) -> Pixels | None:
        image = self._images.get(record)
        return self._spill.get(record) if image is None else image

    def _decode_all_cutouts(self, wanted: Cutout) -> Pixels:
        """Cache every cutout of the same file, and return the wanted one."""
        cutouts = wanted.source.cutouts  # one of them is the whole image
        size = max(cutout.window[2] for cutout in cutouts), max(cutout.window[3] for cutout in cutouts)
        whole = read_image(wanted.path, size, spec=self.framing.input_spec)
        images = {}
        for cutout in cutouts:
            left, top, right, bottom = cutout.window
            images[cutout] = scale_image(whole[top:bottom, left:right], cutout.size, max(self.size(cutout))).copy()
            self._store(cutout, images[cutout])
        return images[wanted]

    def _store(self, record: Record, image: Pixels) -> None:
        image.flags.writeable = False
        with self._lock:
            if record in self._images:
                return
            # No eviction: an epoch visits every image, so any choice of them hits equally often.
            if image.nbytes <= self._free_bytes:
                self._free_bytes -= image.nbytes
                self._images[record] = image
                return
        self._spill.put(record, image)

    def get_many(self, records: Sequence[Record]) -> Iterator[Pixels]:
        """In order, decoded on all cores, and never far ahead of the reader."""
        ahead = min(self._threads, 8) if self.framing.tile else READ_AHEAD  # an image to be tiled is large
        with ThreadPoolExecutor(self._threads) as pool:
            for start in range(0, len(records), ahead):
                yield from pool.map(self.get, records[start : start + ahead])

    def preload(self, records: Sequence[Record]) -> None:
        """Decode a small set now. A damaged image is then reported before training starts."""
        if len(records) <= PRELOAD_LIMIT:
            for _ in progress_bar(self.get_many(records), desc="Decoding", total=len(records)):
                pass
