"""Write each format in a scratch folder, and copy it to its place once it has passed its check."""

from __future__ import annotations

import base64
import shutil
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path

from utils.core.extras import import_openvino, openvino_core
from utils.core.files import write_atomic
from utils.core.images import Pixels
from utils.errors import LookonceError
from utils.export.graph import LOOK_BATCH, Graph, LookGraph, Traced, torchscript_bytes
from utils.export.ncnn_files import write_ncnn
from utils.inference.backends.metadata import mindir_card_field
from utils.inference.backends.mindspore import MindSporeWorker
from utils.inference.loading import NCNN_LAYERS
from utils.storage.card import METADATA_KEY, ModelCard


@dataclass(frozen=True)
class ExportWriter:
    graph: Traced
    scratch: Path
    stem: str  # of the files' names
    opset: int
    calibration: Sequence[Pixels]  # a (1, H, W, 3) batch for each image; only INT8 uses them
    mindspore_python: str | None

    def stage(self, format_name: str) -> Path:
        """Write one format in the scratch folder. Returns the file that a back end opens."""
        staged = self.scratch / format_name / self._relative_path(format_name)
        staged.parent.mkdir(parents=True)
        card = self.graph.card
        if format_name == "torchscript":
            staged.write_bytes(torchscript_bytes(self.graph))
        elif format_name == "openvino":
            _write_openvino(self._onnx_file(quantize_outputs=False), card, staged)
        elif format_name == "ncnn":
            write_ncnn(self.graph, staged)
        elif format_name == "tflite":
            staged.write_bytes(self._tflite_bytes())
        elif format_name == "mindir":
            _write_mindir(self._onnx_file(quantize_outputs=False), card, staged, self.mindspore_python)
        else:
            # ONNX Runtime has 8-bit kernels only where a convolution's output is quantized too.
            staged.write_bytes(self._onnx_file(quantize_outputs=card.precision == "int8").read_bytes())
        return staged

    def with_look_inside(self, format_name: str) -> ExportWriter:
        """A writer whose card carries the second look, if there is one, as a file for that format's runtime."""
        graph, card = copy(self.graph), self.graph.card
        if not (card.second_look and isinstance(graph, Graph)):
            return self
        scratch = self.scratch / f"{format_name}_with_look"
        batch_size = 1 if format_name in ("ncnn", "tflite") else LOOK_BATCH  # they gain nothing from a batch
        inner = replace(self, graph=LookGraph(graph.model, batch_size), scratch=scratch / "look")
        file = inner.stage("onnx" if format_name == "openvino" else format_name)
        if format_name == "ncnn":
            file = Path(shutil.make_archive(str(scratch / "look"), "zip", file.parent))
        look = replace(card.second_look, network=base64.b64encode(file.read_bytes()).decode())
        graph.card = replace(card, second_look=look)
        return replace(self, graph=graph, scratch=scratch)

    def without_threshold(self) -> ExportWriter:
        """A writer of the same model, whose NMS keeps boxes of any score."""
        graph, card = copy(self.graph), self.graph.card
        assert card.nms
        nms = {key: value for key, value in card.nms.items() if key != "class_thresholds"}
        graph.card = replace(card, nms=nms | {"conf_thres": 0.0})
        return replace(self, graph=graph, scratch=self.scratch / "without_threshold")

    def publish(self, format_name: str, folder: Path) -> Path:
        """Copy a staged format into `folder`. Returns its file there, or its own folder if it has one."""
        relative = self._relative_path(format_name)
        for file in (self.scratch / format_name / relative.parent).iterdir():
            write_atomic(folder / relative.with_name(file.name), file.read_bytes())
        return folder / relative.parts[0]

    def _relative_path(self, format_name: str) -> Path:
        if format_name == "openvino":
            return Path(f"{self.stem}_openvino_model", f"{self.stem}.xml")
        if format_name == "ncnn":
            return Path(f"{self.stem}_ncnn_model", NCNN_LAYERS)
        return Path(f"{self.stem}.{format_name}")

    def _tflite_bytes(self) -> bytes:
        # Imported late, since they need packages that other formats do not.
        from utils.export.int8 import choose_integers
        from utils.export.onnx_file import to_onnx
        from utils.export.tflite_graph import OPSET, tflite_bytes

        card, model = self.graph.card, to_onnx(self.graph, OPSET)
        is_int8 = card.precision == "int8"
        integers = choose_integers(model, card, self.calibration, quantize_outputs=True) if is_int8 else None
        return tflite_bytes(model, {METADATA_KEY: card.metadata()[METADATA_KEY]}, integers)

    def _onnx_file(self, quantize_outputs: bool) -> Path:
        """Several formats start from it, and it is made only once."""
        # Imported late, since TorchScript needs no onnx package.
        from utils.export.int8 import quantize, quantize_linear_layers
        from utils.export.onnx_file import onnx_bytes, to_onnx

        path = self.scratch / ("quantized_outputs.onnx" if quantize_outputs else "model.onnx")
        if not path.exists():
            card = self.graph.card
            model = to_onnx(self.graph, self.opset)
            if card.precision == "int8":
                quantize(model, card, self.calibration, quantize_outputs)
                if isinstance(self.graph, Graph) and self.graph.model.encoder:
                    model = quantize_linear_layers(model)
            path.write_bytes(onnx_bytes(model, card))
        return path


def _write_openvino(onnx_file: Path, card: ModelCard, target: Path) -> None:
    openvino = import_openvino()
    model = openvino_core().read_model(onnx_file)
    model.set_rt_info(card.metadata()[METADATA_KEY], [METADATA_KEY])
    openvino.save_model(model, target, compress_to_fp16=False)


def _write_mindir(onnx_file: Path, card: ModelCard, target: Path, python: str | None) -> None:
    converted = onnx_file.with_name("converted.mindir")  # the converter takes only some characters in a name
    try:
        MindSporeWorker(python, "convert", onnx_file, converted.with_suffix("")).ask()
    except RuntimeError as error:
        raise LookonceError(f"MindSpore Lite could not convert the model ({error}). Try another --opset.") from None
    target.write_bytes(converted.read_bytes() + mindir_card_field(card))
