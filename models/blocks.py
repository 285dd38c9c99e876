"""The layers that a model YAML can name. They use plain operators only, so that any runtime loads them."""

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Activation = type[nn.ReLU | nn.SiLU | nn.Hardswish]
ACTIVATIONS: dict[str, Activation] = {"ReLU": nn.ReLU, "SiLU": nn.SiLU, "Hardswish": nn.Hardswish}


class Conv(nn.Module):
    """Convolution, batch norm, activation. The output's side is the input's divided by the stride."""

    def __init__(self, inputs: int, channels: int, kernel: int = 1, stride: int = 1, *, act: Activation | None) -> None:
        super().__init__()
        padding = (kernel - stride + 1) // 2
        self.conv = nn.Conv2d(inputs, channels, kernel, stride, max(padding, 0), bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(channels, eps=1e-3)
        self.act = act(inplace=True) if act else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))

    def fold_batch_norm(self) -> None:
        if isinstance(self.bn, nn.BatchNorm2d):
            self.conv, self.bn = fuse_conv_bn_eval(self.conv, self.bn), nn.Identity()


class Residual(nn.Module):
    """Two dense 3x3 convolutions, added to the input."""

    def __init__(self, channels: int, *, act: Activation) -> None:
        super().__init__()
        self.cv1 = Conv(channels, channels, 3, act=act)
        self.cv2 = Conv(channels, channels, 3, act=None)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.cv2(self.cv1(x))


class SPPF(nn.Module):
    """Spatial pyramid pooling (He et al., arXiv 1406.4729) from chained max pools: wide context at little cost."""

    def __init__(self, inputs: int, channels: int, kernel: int = 5, *, act: Activation) -> None:
        super().__init__()
        hidden = inputs // 2
        self.cv1 = Conv(inputs, hidden, act=act)
        self.cv2 = Conv(4 * hidden, channels, act=act)
        self.pool = nn.MaxPool2d(kernel, 1, kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.cv1(x)]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        return self.cv2(torch.cat(pyramid, 1))


class Concat(nn.Module):
    def forward(self, maps: list[Tensor]) -> Tensor:
        return torch.cat(maps, 1)


class Add(nn.Module):
    def forward(self, maps: list[Tensor]) -> Tensor:
        return sum(maps[1:], maps[0])
