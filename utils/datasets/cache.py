"""Decode each image once, into bounded memory."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from utils.datasets.records import Record
from utils.devices.cpu import usable_cores
from utils.images import Pixels, fitted_size, read_image
from utils.logs import progress_bar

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

    def preload(self, records: Sequence[Record]) -> None:
        """Decode a small set on all cores. A damaged image is then reported before training starts."""
        if len(records) <= PRELOAD_LIMIT:
            with ThreadPoolExecutor(usable_cores()) as pool:
                for _ in progress_bar(pool.map(self.get, records), desc="Decoding", total=len(records)):
                    pass
