"""The formats that we make from the ONNX file."""

from pathlib import Path

from utils.core.extras import import_openvino
from utils.errors import LookonceError
from utils.inference.backends.exported import MINDIR_CARD_FIELD
from utils.inference.backends.mindspore import Worker
from utils.storage.card import METADATA_KEY, ModelCard

OWN_FORMATS = ("onnx", "torchscript", "openvino", "mindir")


def write_openvino(onnx_file: Path, card: ModelCard, target: Path) -> None:
    openvino = import_openvino()
    model = openvino.Core().read_model(onnx_file)
    model.set_rt_info(card.metadata()[METADATA_KEY], [METADATA_KEY])
    openvino.save_model(model, target, compress_to_fp16=False)


def write_mindir(onnx_file: Path, card: ModelCard, target: Path, python: str | None) -> None:
    converted = onnx_file.with_name("converted.mindir")  # the converter takes only some characters in a name
    try:
        Worker(python, "convert", onnx_file, converted.with_suffix("")).ask()
    except RuntimeError as error:
        raise LookonceError(f"MindSpore Lite could not convert the model ({error}). Try another --opset.") from None
    text = card.metadata()[METADATA_KEY].encode()
    target.write_bytes(converted.read_bytes() + _varint(MINDIR_CARD_FIELD << 3 | 2) + _varint(len(text)) + text)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
