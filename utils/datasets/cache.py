"""Decode each image once, into bounded memory."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from utils.datasets.records import Record
from utils.devices.cpu import usable_cores
from utils.images import Pixels, fitted_size, read_image
from utils.logs import progress_bar

READ_AHEAD = 64  # images
PRELOAD_LIMIT = 2000  # images; a larger set starts at once and fills the cache as it goes


class ImageCache:
    """Images scaled to one long side. What does not fit is decoded again, to the same pixels."""

    def __init__(self, long_side: int, max_bytes: float) -> None:
        self.long_side = long_side
        self._free_bytes = max_bytes
        self._images: dict[Record, Pixels] = {}
        self._lock = threading.Lock()

    def size(self, record: Record) -> tuple[int, int]:
        return fitted_size(record.size, self.long_side)

    def get(self, record: Record) -> Pixels:
        image = self._images.get(record)
        if image is None:
            image = read_image(record.path, record.size, self.long_side)
            image.flags.writeable = False
            with self._lock:
                # No eviction: an epoch visits every image, so any choice of them hits equally often.
                if image.nbytes <= self._free_bytes and record not in self._images:
                    self._free_bytes -= image.nbytes
                    self._images[record] = image
        return image

    def get_many(self, records: Sequence[Record]) -> Iterator[Pixels]:
        """In order, decoded on all cores, and never far ahead of the reader."""
        with ThreadPoolExecutor(usable_cores()) as pool:
            for start in range(0, len(records), READ_AHEAD):
                yield from pool.map(self.get, records[start : start + READ_AHEAD])

    def preload(self, records: Sequence[Record]) -> None:
        """Decode a small set now. A damaged image is then reported before training starts."""
        if len(records) <= PRELOAD_LIMIT:
            for _ in progress_bar(self.get_many(records), desc="Decoding", total=len(records)):
                pass
