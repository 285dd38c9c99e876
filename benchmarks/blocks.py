"""Time a forward plus backward pass of candidate blocks and of each model size. The models' blocks were chosen so.

python -m benchmarks.blocks
"""

import argparse
from functools import partial

import torch
from torch import Tensor, nn

from models.blocks import Conv
from models.definition import read_definition
from models.detector import DetectionModel
from utils.devices.cpu import keep_freed_memory
from utils.devices.precision import autocast, device_precisions
from utils.torch_utils import select_device
from utils.training.bench import median_seconds

CHANNELS, SIDE = 64, 32


def separable(kernel: int) -> nn.Module:
    depthwise = nn.Conv2d(CHANNELS, CHANNELS, kernel, padding="same", groups=CHANNELS, bias=False)
    return nn.Sequential(depthwise, nn.BatchNorm2d(CHANNELS), Conv(CHANNELS, CHANNELS, act=nn.SiLU))


def both_passes(module: nn.Module, x: Tensor, precision: str) -> None:
    with autocast(x.device, precision):
        outputs = module(x)
    tensors = list(outputs.values()) if isinstance(outputs, dict) else [outputs]
    torch.autograd.backward(tensors, [tensor.detach() for tensor in tensors])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="")
    device = select_device(parser.parse_args().device)
    keep_freed_memory()
    features, images = torch.randn(8, CHANNELS, SIDE, SIDE, requires_grad=True), torch.rand(8, 3, 256, 320)
    cases: dict[str, tuple[nn.Module, Tensor]] = {
        "dense 3x3": (Conv(CHANNELS, CHANNELS, 3, act=nn.SiLU), features),
        "separable 3x3": (separable(3), features),
        "separable 5x5": (separable(5), features),
        **{f"model {size}": (DetectionModel(read_definition(size), "abc"), images) for size in "nsml"},
    }
    for name, (module, x) in cases.items():
        module.to(device).to(memory_format=torch.channels_last)
        x = x.to(device, memory_format=torch.channels_last)
        line = f"{name:14}{sum(parameter.numel() for parameter in module.parameters()):12,} parameters"
        for precision in device_precisions(device):
            seconds = median_seconds(partial(both_passes, module, x, precision), device)
            line += f"{seconds * 1000:9.1f} ms in {precision}"
        print(line)


if __name__ == "__main__":
    main()
