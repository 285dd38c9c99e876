"""From a graph to ncnn's two files, through its converter, pnnx."""

import shutil
import subprocess
import tempfile
from copy import deepcopy
from pathlib import Path

from torch import nn
from torch.nn import functional

from models.blocks import Conv
from utils.errors import InputError, LookonceError
from utils.export.graph import Traced, torchscript_bytes
from utils.storage.card import METADATA_KEY

WIDE_STEM = 3, 1, (6, 6), (2, 2), (2, 2)  # channels, groups, kernel, stride and padding, in YOLOX and YOLOv5


def write_ncnn(graph: Traced, target: Path) -> None:
    """`target` is the .param file, which lists the layers. The weights and the card go beside it."""
    with tempfile.TemporaryDirectory() as scratch:  # pnnx writes several more files, which only its own tools read
        Path(scratch, "model.pt").write_bytes(torchscript_bytes(_with_fast_stem(graph)))
        _convert(Path(scratch, "model.pt"), graph.example().shape)
        for suffix in (".param", ".bin"):
            shutil.move(Path(scratch, f"model.ncnn{suffix}"), target.with_suffix(suffix))
    target.with_suffix(".json").write_text(graph.card.metadata()[METADATA_KEY], "utf-8")


def _with_fast_stem(graph: Traced) -> Traced:
    """ncnn has no fast kernel for a 6x6 convolution of stride 2. It equals a 3x3 one on the image's 2x2 patches."""
    graph = deepcopy(graph)
    for block in [module for module in graph.modules() if isinstance(module, Conv)]:
        wide = block.conv
        if (wide.in_channels, wide.groups, wide.kernel_size, wide.stride, wide.padding) == WIDE_STEM:
            narrow = nn.Conv2d(4 * wide.in_channels, wide.out_channels, 3, padding=1, device="meta")
            narrow.weight, narrow.bias = nn.Parameter(functional.pixel_unshuffle(wide.weight, 2)), wide.bias
            block.add_module("conv", nn.Sequential(nn.PixelUnshuffle(2), narrow))
    return graph


def _convert(file: Path, input_shape: tuple[int, ...]) -> None:
    """Write NAME.ncnn.param and NAME.ncnn.bin beside NAME.pt, in fp32."""
    import pnnx

    command = [pnnx.EXEC_PATH, file.name, f"inputshape=[{','.join(map(str, input_shape))}]", "fp16=0"]
    done = subprocess.run(command, cwd=file.parent, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise LookonceError(f"pnnx could not convert the model ({reason}). Use --include onnx or tflite.")

    # What pnnx cannot convert keeps torch's name, such as F.foo or aten::foo.
    layers = file.with_suffix(".ncnn.param").read_text("utf-8").splitlines()[2:]
    if foreign := sorted({line.split()[0] for line in layers if not line.split()[0].isalnum()}):
        raise InputError(f"ncnn lacks {', '.join(foreign)}, which this model has. Use --include onnx or tflite.")
