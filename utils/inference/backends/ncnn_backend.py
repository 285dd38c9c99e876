"""Run an ncnn export."""

from pathlib import Path

import numpy as np

from utils.core.extras import require
from utils.core.files import read_bytes
from utils.core.geometry.boxes import Floats
from utils.devices.description import DeviceInfo
from utils.inference.backends.exported import ExportedBackend
from utils.storage.card import ModelCard


class NcnnBackend(ExportedBackend):
    name = "ncnn"

    def __init__(self, path: Path, device: DeviceInfo) -> None:
        """`path` is the .param file."""
        require("ncnn's back end", "ncnn")
        import ncnn

        self.device = self.only_cpu(device)
        card_file = path.with_suffix(".json")
        self.card = ModelCard.read(read_bytes(card_file) if card_file.is_file() else None, path)
        self._mat = ncnn.Mat
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads = device.thread_count
        # Left alone, it would take fp16 on ARM, which rounds a box's coordinates to half a pixel or worse.
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_storage = False
        if self._net.load_param(str(path)) or self._net.load_model(str(path.with_suffix(".bin"))):
            raise self.unreadable(path, "its .param or .bin file is missing or damaged")

    def run(self, batch: Floats) -> list[Floats]:
        outputs = []
        with self._net.create_extractor() as extractor:  # each call has its own, so threads need no lock
            # It has no axis for the batch, and crashes if a layer works in place on memory that is not its own.
            extractor.input("in0", self._mat(batch[0]).clone())
            for name in sorted(self._net.output_names()):
                error, output = extractor.extract(name)
                if error:
                    raise self.failed(f"error {error}")
                outputs.append(np.array(output)[None])
        return outputs
