"""The layers that a model YAML can name. They use plain operators only, so that any runtime loads them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

Activation = Callable[..., nn.Module]
BATCH_NORM_EPS = 1e-3


def activation_named(text: str) -> Activation:
    """`text` comes from parse_activation."""
    name, _, slope = text.rstrip(")").partition("(")
    return partial(nn.LeakyReLU, float(slope)) if slope else getattr(nn, name)


class Conv(nn.Module):
    """Convolution, batch norm, activation. The output's side is the input's divided by the stride."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        padding: int | None = None,
        groups: int = 1,
        dilation: int = 1,
        activate: bool = True,
        *,
        act: Activation,
    ) -> None:
        super().__init__()
        if padding is None:
            padding = max((dilation * (kernel - 1) + 2 - stride) // 2, 0)
        self.conv = nn.Conv2d(in_channels, channels, kernel, stride, padding, dilation, groups, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(channels, eps=BATCH_NORM_EPS)
        self.act = act() if activate else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        conv, bn = self.conv, self.bn
        if self.training and isinstance(bn, nn.BatchNorm2d) and not bn.training:
            # With fixed statistics, batch norm can be applied to the convolution weights, not the far larger output.
            assert bn.running_mean is not None and bn.running_var is not None
            scale = bn.weight * (bn.running_var + bn.eps).rsqrt()
            weight = conv.weight * scale.view(-1, 1, 1, 1)
            bias = bn.bias - bn.running_mean * scale
            return self.act(functional.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups))
        return self.act(bn(conv(x)))

    def fold(self) -> None:
        """Merge the batch norm into the convolution, for inference."""
        if isinstance(self.bn, nn.BatchNorm2d):
            self.conv, self.bn = fuse_conv_bn_eval(self.conv, self.bn), nn.Identity()
        # Not in training, where autograd would first make a copy.
        self.act.inplace = True  # type: ignore[assignment]


class Separable(nn.Module):
    """A 3x3 convolution as a depthwise and a pointwise one."""

    def __init__(self, in_channels: int, channels: int, stride: int, *, act: Activation) -> None:
        super().__init__()
        self.dconv = Conv(in_channels, in_channels, 3, stride, groups=in_channels, act=act)
        self.pconv = Conv(in_channels, channels, act=act)

    def forward(self, x: Tensor) -> Tensor:
        return self.pconv(self.dconv(x))


def conv3x3(in_channels: int, channels: int, groups: int = 1, *, act: Activation, separable: bool) -> nn.Module:
    if separable:
        return Separable(in_channels, channels, 1, act=act)
    return Conv(in_channels, channels, 3, groups=groups, act=act)


class Focus(nn.Module):
    """Each 2x2 patch of pixels becomes four times the channels, and a Conv follows."""

    def __init__(self, in_channels: int, channels: int, kernel: int = 1, *, act: Activation) -> None:
        super().__init__()
        self.conv = Conv(4 * in_channels, channels, kernel, act=act)
        self.folded = False

    def forward(self, x: Tensor) -> Tensor:
        if not self.folded:
            x = torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1)
        return self.conv(x)

    def fold(self) -> None:
        """Become one convolution of stride 2 with twice the kernel size, which is faster and needs no slicing."""
        if self.folded:
            return
        self.conv.fold()
        conv = self.conv.conv
        # (out, column, row, in, kernel row, kernel column) -> (out, in, kernel row, row, kernel column, column)
        weight = conv.weight.unflatten(1, (2, 2, -1)).permute(0, 3, 4, 2, 5, 1).flatten(4).flatten(2, 3)
        channels, in_channels, kernel, _ = weight.shape
        wide = nn.Conv2d(in_channels, channels, kernel, stride=2, padding=kernel // 2 - 1, device="meta")
        wide.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last), requires_grad=False)
        wide.bias = conv.bias
        self.conv.conv = wide
        self.folded = True


class Residual(nn.Module):
    """Two dense 3x3 convolutions, added to the input."""

    def __init__(self, channels: int, *, act: Activation) -> None:
        super().__init__()
        self.cv1 = Conv(channels, channels, 3, act=act)
        self.cv2 = Conv(channels, channels, 3, activate=False, act=act)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.cv2(self.cv1(x))


class Bottleneck(nn.Module):
    """A 1x1 and then a 3x3 convolution, added to the input if `shortcut` is set and the channels match."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        shortcut: bool,
        groups: int,
        expansion: float,
        *,
        act: Activation,
        separable: bool,
    ) -> None:
        super().__init__()
        hidden = int(channels * expansion)
        self.cv1 = Conv(in_channels, hidden, act=act)
        self.cv2 = conv3x3(hidden, channels, groups, act=act, separable=separable)
        self.shortcut = shortcut and in_channels == channels

    def forward(self, x: Tensor) -> Tensor:
        change = self.cv2(self.cv1(x))
        return x + change if self.shortcut else change


class C3(nn.Module):
    """A cross-stage block (Wang et al., arXiv 1911.11929): one path goes through bottlenecks, one around them."""

    def __init__(
        self, in_channels: int, channels: int, hidden: int, bottlenecks: Sequence[Bottleneck], *, act: Activation
    ) -> None:
        super().__init__()
        self.cv1 = Conv(in_channels, hidden, act=act)
        self.cv2 = Conv(in_channels, hidden, act=act)
        self.cv3 = Conv(2 * hidden, channels, act=act)
        self.m = nn.Sequential(*bottlenecks)

    def forward(self, x: Tensor) -> Tensor:
        through, around = self.m(self.cv1(x)), self.cv2(x)
        return self.cv3(torch.cat([through, around], 1))


class SPP(nn.Module):
    """Spatial pyramid pooling (He et al., arXiv 1406.4729): wide context at little cost."""

    def __init__(self, in_channels: int, channels: int, kernels: Sequence[int], *, act: Activation) -> None:
        super().__init__()
        hidden = in_channels // 2
        self.cv1 = Conv(in_channels, hidden, act=act)
        self.cv2 = Conv((len(kernels) + 1) * hidden, channels, act=act)
        # A wide pool equals a narrow one on the result of the pool before it.
        steps = [wide - narrow + 1 for narrow, wide in pairwise([1, *kernels])]
        self.pools = nn.ModuleList(nn.MaxPool2d(step, 1, step // 2) for step in steps)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.cv1(x)]
        for pool in self.pools:
            pyramid.append(pool(pyramid[-1]))
        return self.cv2(torch.cat(pyramid, 1))


class Concat(nn.Module):
    def forward(self, maps: list[Tensor]) -> Tensor:
        return torch.cat(maps, 1)


class Add(nn.Module):
    def forward(self, maps: list[Tensor]) -> Tensor:
        return sum(maps[1:], maps[0])


class Stage(nn.Module):
    """One of a timm backbone's feature maps."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, maps: dict[int, Tensor]) -> Tensor:
        return maps[self.stride]
