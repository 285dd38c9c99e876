"""The formats that we make from the ONNX file."""

from pathlib import Path

from utils.core.extras import import_openvino
from utils.errors import LookonceError
from utils.inference.backends.metadata import mindir_card_field
from utils.inference.backends.mindspore import MindSporeWorker
from utils.storage.card import METADATA_KEY, ModelCard


def write_openvino(onnx_file: Path, card: ModelCard, target: Path) -> None:
    openvino = import_openvino()
    model = openvino.Core().read_model(onnx_file)
    model.set_rt_info(card.metadata()[METADATA_KEY], [METADATA_KEY])
    openvino.save_model(model, target, compress_to_fp16=False)


def write_mindir(onnx_file: Path, card: ModelCard, target: Path, python: str | None) -> None:
    converted = onnx_file.with_name("converted.mindir")  # the converter takes only some characters in a name
    try:
        MindSporeWorker(python, "convert", onnx_file, converted.with_suffix("")).ask()
    except RuntimeError as error:
        raise LookonceError(f"MindSpore Lite could not convert the model ({error}). Try another --opset.") from None
    target.write_bytes(converted.read_bytes() + mindir_card_field(card))
