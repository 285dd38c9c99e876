"""The formats that are made from the ONNX file: by us, or by a converter whose command we give."""

from pathlib import Path

from utils.errors import LookonceError
from utils.extras import import_openvino
from utils.inference.backends.exported import MINDIR_CARD_FIELD
from utils.inference.backends.mindspore import Worker
from utils.inference.card import METADATA_KEY, Card
from utils.settings import ExportSettings
from utils.shell import shell_join, shell_quote

OWN_FORMATS = ("onnx", "torchscript", "openvino", "mindir")


def write_openvino(onnx_file: Path, card: Card, target: Path) -> None:
    openvino = import_openvino()
    model = openvino.Core().read_model(onnx_file)
    model.set_rt_info(card.metadata()[METADATA_KEY], [METADATA_KEY])
    openvino.save_model(model, target, compress_to_fp16=False)


def write_mindir(onnx_file: Path, card: Card, target: Path, python: str | None) -> None:
    converted = onnx_file.with_name("converted.mindir")  # the converter takes only some characters in a name
    try:
        Worker(python, "convert", onnx_file, converted.with_suffix("")).ask()
    except RuntimeError as error:
        raise LookonceError(f"MindSpore Lite could not convert the model ({error}). Try another --opset.") from None
    text = card.metadata()[METADATA_KEY].encode()
    target.write_bytes(converted.read_bytes() + _varint(MINDIR_CARD_FIELD << 3 | 2) + _varint(len(text)) + text)


def converter_command(name: str, onnx_file: Path, card: Card, settings: ExportSettings) -> str:
    """Core ML's converter has dropped ONNX, so its command takes the TorchScript file beside it."""
    source = shell_quote(onnx_file)

    def beside(ending: str) -> str:
        return shell_quote(f"{onnx_file.with_suffix('')}{ending}")

    width, height = card.size or (card.imgsz, card.imgsz)
    engine = f"trtexec --onnx={source} --saveEngine={beside('.engine')}"
    engine += "" if card.precision == "fp32" else f" --{card.precision}"
    engine += f" --memPoolSize=workspace:{settings.workspace * 1024:.0f}" if settings.workspace else ""
    engine += f" --timingCacheFile={shell_quote(settings.timing_cache)}" if settings.timing_cache else ""
    engine += " --verbose" * settings.verbose
    kind, suffix = ("neuralnetwork", ".mlmodel") if settings.mlmodel else ("mlprogram", ".mlpackage")
    if not card.size:
        shapes = {
            "min": f"1x3x{card.stride}x{card.stride}",
            "opt": f"1x3x{height}x{width}",
            "max": f"16x3x{height}x{width}",
        }
        engine += "".join(f" --{key}Shapes=images:{shape}" for key, shape in shapes.items())
    coreml = (
        f"import coremltools as ct; ct.convert({str(onnx_file.with_suffix('.torchscript'))!r}, source='pytorch', "
        f"inputs=[ct.ImageType(shape={(card.batch_size or 1, 3, height, width)}, scale=1 / 255)], convert_to={kind!r})"
        f".save({str(onnx_file.with_suffix(suffix))!r})"
    )
    onnx2tf = f"onnx2tf -i {source} -o {beside('_saved_model')}"
    quantized = beside(f"_saved_model/{onnx_file.stem}_full_integer_quant.tflite")
    return {
        "engine": engine,
        "coreml": shell_join(["python", "-c", coreml]),
        "saved_model": f"{onnx2tf} -osd",
        "pb": f"{onnx2tf} -otfv1pb",
        "tflite": onnx2tf,
        "edgetpu": f"{onnx2tf} -oiqt && edgetpu_compiler {quantized}",
        "tfjs": f"{onnx2tf} -osd && tensorflowjs_converter --input_format=tf_saved_model "
        f"{beside('_saved_model')} {beside('_web_model')}",
        "paddle": f"x2paddle --framework=onnx --model={source} --save_dir={beside('_paddle_model')}",
    }[name]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
