"""Run a .tflite export with LiteRT."""

import struct
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

from utils.core.extras import require
from utils.core.files import read_bytes
from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels
from utils.devices.description import DeviceInfo
from utils.inference.backends.exported import ExportedBackend
from utils.storage.card import METADATA_KEY, ModelCard


class LiteRtBackend(ExportedBackend):
    name = "litert"

    def __init__(self, path: Path, device: DeviceInfo) -> None:
        require("LiteRT's back end", "ai_edge_litert")
        from ai_edge_litert.interpreter import Interpreter

        self.device = self.only_cpu(device)
        content = read_bytes(path)
        self.card = ModelCard.read(_stored_card(content), path)
        try:
            self._model = Interpreter(model_content=content, num_threads=device.thread_count)
            self._model.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise self.unreadable(path, error) from None
        self._input = self._model.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in self._model.get_output_details()]
        self._lock = threading.Lock()

    def network_input(self, images: Pixels) -> Floats:
        """The channels stay last."""
        return np.multiply(images, np.float32(1 / 255))

    def run(self, batch: Floats) -> list[Floats]:
        with self._lock:
            try:
                self._model.set_tensor(self._input, batch)
                self._model.invoke()
            except (RuntimeError, ValueError) as error:
                raise self.failed(error) from None
            return [self._model.get_tensor(index) for index in self._outputs]


def _stored_card(content: bytes) -> bytes | None:
    from ai_edge_litert import schema_py_generated as schema

    with suppress(struct.error, TypeError, ValueError, AttributeError):  # what a damaged flatbuffer raises
        model = schema.Model.GetRootAs(content)
        for entry in map(model.Metadata, range(model.MetadataLength())):
            if entry.Name() == METADATA_KEY.encode():
                return model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
    return None
