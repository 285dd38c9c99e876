"""A frozen encoder's features, computed once for each image and kept on disk for every run and rank."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.detector import DetectionModel
from utils.core.images import Pixels
from utils.core.logs import progress_bar, warn
from utils.datasets.cache import ImageCache
from utils.datasets.labels.records import Record
from utils.devices.precision import autocast
from utils.inference.letterbox import letterbox, padded_size
from utils.storage.checkpoints import tensors_digest
from utils.storage.disk_cache import free_bytes, load_arrays, stored_path, trim, try_to_store
from utils.torch_utils import network_input

KIND = "features"
SPARED_DISK_BYTES = 1e9  # are left free, since the run's checkpoints may go to the same disk

Entry = dict[str, NDArray]  # `values` (rows, columns, C) int8, and each channel's `scales` (C,)


class FeatureCache:
    """An entry is named by a hash of the network's input, so it can never be stale. Any thread may ask."""

    def __init__(self, model: DetectionModel, precision: str, images: ImageCache) -> None:
        assert model.encoder and model.definition.encoder
        self.section = model.definition.encoder
        self._encoder = model.encoder
        self._images = images
        self._precision = precision
        self._stride = model.definition.stride
        self._backbone = tensors_digest(self._encoder.state_dict()), repr(self.section), precision
        self._paths: dict[Record, Path] = {}

    def fill(self, records: Sequence[Record]) -> None:
        """Compute what is missing."""
        for record in progress_bar(records, desc=f"{self.section.title}'s features"):
            self.of_record(record)
        trim(KIND)

    def canvas_size(self, record: Record) -> tuple[int, int]:
        """The width and height that a record's tokens cover: its scaled image, padded as for inference."""
        return padded_size(self._images.size(record), self._stride)

    def canvas(self, record: Record) -> Pixels:
        (canvas,), _ = letterbox([self._images.get(record)], self.canvas_size(record), centered=False)
        return canvas

    def of_record(self, record: Record) -> Tensor:
        """(rows, columns, C) floats."""
        if record not in self._paths:
            self._paths[record] = self._path(self.canvas(record))
        return self._load_or_compute(self._paths[record], lambda: self.canvas(record))

    def of_input(self, canvas: Pixels) -> Tensor:
        """For the network's (H, W, 3) input. -> (rows, columns, C) floats."""
        return self._load_or_compute(self._path(canvas), lambda: canvas)

    def _load_or_compute(self, path: Path, make_canvas: Callable[[], Pixels]) -> Tensor:
        entry = load_arrays(path)
        if entry.keys() != {"values", "scales"}:
            entry = self._compute(make_canvas())
            if not (free_bytes() > SPARED_DISK_BYTES and try_to_store(path, entry)):
                _warn_of_no_room(path.parent)
        return torch.from_numpy(entry["values"]).float().mul_(torch.from_numpy(entry["scales"]))

    def _path(self, canvas: Pixels) -> Path:
        return stored_path(KIND, self._backbone, canvas.shape, hashlib.sha256(canvas.data).hexdigest())

    @torch.no_grad()
    def _compute(self, canvas: Pixels) -> Entry:
        """One image at a time, so that no entry depends on which others were missing."""
        device = next(self._encoder.parameters()).device
        with autocast(device, self._precision):
            tokens = self._encoder(network_input(torch.from_numpy(canvas[None]).to(device)))[0].permute(1, 2, 0).float()
        scales = tokens.abs().amax((0, 1)).clamp(min=1e-6) / 127
        values = (tokens / scales).round().to(torch.int8)
        return {"values": np.ascontiguousarray(values.cpu().numpy()), "scales": scales.cpu().numpy()}


@cache  # once, and not for each image
def _warn_of_no_room(folder: Path) -> None:
    warn(
        f"{folder} cannot be written, or its disk is nearly full, so features are computed each time. "
        "XDG_CACHE_HOME moves the cache."
    )
