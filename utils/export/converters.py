"""The commands of other makers' converters, for the formats that we do not write ourselves."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np

from utils.core.files import write_atomic
from utils.core.images import Pixels
from utils.core.logs import log
from utils.core.shell import shell_join, shell_quote
from utils.inference.letterbox import input_shape
from utils.settings.schema import ExportSettings
from utils.storage.card import ModelCard

# By format: what its command is written for.
CONVERTERS = {
    "engine": "TensorRT 10 or 11",
    "coreml": "coremltools 7 or later",
    "saved_model": "onnx2tf[tensorflow] 2.4 or later (Python 3.12)",
    "pb": "onnx2tf[tensorflow] 2.4 or later (Python 3.12)",
    "edgetpu": "onnx2tf[tensorflow] 2.4 or later (Python 3.12) and the Edge TPU compiler",
    "tfjs": "onnx2tf[tensorflow] 2.4 or later (Python 3.12) and tensorflowjs 4",
    "paddle": "X2Paddle 1",
}
LARGEST_BATCH = 16  # of an engine with dynamic shapes


def prepare_converters(
    settings: ExportSettings, onnx_file: Path, card: ModelCard, calibration: Sequence[Pixels]
) -> list[str]:
    """For each included format that needs a converter: write what else it needs, and print and return its command."""
    if "edgetpu" in settings.include:  # onnx2tf quantizes on (N, H, W, 3) uint8 images
        content = BytesIO()
        np.save(content, np.concatenate(calibration))
        write_atomic(_calibration_file(onnx_file), content.getvalue())
    commands = []
    for name in settings.include:
        if name in CONVERTERS:
            commands.append(_command(name, onnx_file, card, settings))
            log(f"For {name}, run this with {CONVERTERS[name]}:\n  {commands[-1]}")
    return commands


def _command(name: str, onnx_file: Path, card: ModelCard, settings: ExportSettings) -> str:
    if name == "engine":
        return _trtexec(onnx_file, card, settings)
    if name == "coreml":
        return _coremltools(onnx_file.with_suffix(".torchscript"), card, settings.mlmodel)
    if name == "paddle":
        folder = _beside(onnx_file, "_paddle_model")
        return f"x2paddle --framework=onnx --model={shell_quote(onnx_file)} --save_dir={folder}"
    return _onnx2tf(name, onnx_file)


def _calibration_file(onnx_file: Path) -> Path:
    return onnx_file.with_name(f"{onnx_file.stem}_calibration.npy")


def _trtexec(onnx_file: Path, card: ModelCard, settings: ExportSettings) -> str:
    words = ["trtexec", f"--onnx={shell_quote(onnx_file)}", f"--saveEngine={_beside(onnx_file, '.engine')}"]
    if card.precision == "fp16":
        words.append("--stronglyTyped")  # keeps the file's own types; TensorRT 11 has no --fp16
    if settings.workspace:
        words.append(f"--memPoolSize=workspace:{settings.workspace * 1024:.0f}")
    if settings.timing_cache:
        words.append(f"--timingCacheFile={shell_quote(settings.timing_cache)}")
    if settings.verbose:
        words.append("--verbose")
    if not card.size:
        words.append(f"--minShapes=images:1x3x{card.stride}x{card.stride}")
        words.append(f"--optShapes=images:1x3x{card.imgsz}x{card.imgsz}")
        words.append(f"--maxShapes=images:{LARGEST_BATCH}x3x{card.imgsz}x{card.imgsz}")
    return " ".join(words)


def _coremltools(torchscript_file: Path, card: ModelCard, as_mlmodel: bool) -> str:
    """coremltools does not read ONNX, so it takes the TorchScript file."""
    kind, suffix = ("neuralnetwork", ".mlmodel") if as_mlmodel else ("mlprogram", ".mlpackage")
    program = (
        f"import coremltools as ct; ct.convert({str(torchscript_file)!r}, source='pytorch', "
        f"inputs=[ct.ImageType(shape={input_shape(card)}, scale=1 / 255)], convert_to={kind!r})"
        f".save({str(torchscript_file.with_suffix(suffix))!r})"
    )
    return shell_join(["python", "-c", program])


def _onnx2tf(name: str, onnx_file: Path) -> str:
    folder = _beside(onnx_file, "_saved_model")
    tflite = f"onnx2tf -i {shell_quote(onnx_file)} -o {folder}"
    saved_model = f"{tflite} -fdosm"  # without this, it writes only .tflite files
    if name == "pb":
        return f"{tflite} -otfv1pb"
    if name == "saved_model":
        return saved_model
    if name == "tfjs":
        web_model = _beside(onnx_file, "_web_model")
        return f"{saved_model} && tensorflowjs_converter --input_format=tf_saved_model {folder} {web_model}"
    # For the Edge TPU. The default back end of onnx2tf cannot quantize a Concat whose inputs differ in range.
    calibration = f"-cind images {shell_quote(_calibration_file(onnx_file))} 0 255"  # subtract 0, divide by 255
    outputs = f"-onimc {shell_join(_output_parts(onnx_file))}"
    quantized = _beside(onnx_file, f"_saved_model/{onnx_file.stem}_full_integer_quant.tflite")
    return f"{tflite} -tb tf_converter -oiqt {calibration} {outputs} && edgetpu_compiler {quantized}"


def _output_parts(onnx_file: Path) -> list[str]:
    """The tensors that are joined into the output. In one 8-bit tensor with pixels, the scores would be lost."""
    import onnx

    concats = [node for node in onnx.load(onnx_file).graph.node if node.op_type == "Concat"]
    return list(concats[-1].input)


def _beside(onnx_file: Path, ending: str) -> str:
    return shell_quote(f"{onnx_file.with_suffix('')}{ending}")
