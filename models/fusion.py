"""The learnt part that adds a frozen encoder's features into a convolutional detector.

The encoder knows what a thing is, and the convolutions know where its edges are. Each addition starts at zero, so a
new model gives exactly what its detector gave alone.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.blocks import Conv
from models.encoder import FEATURE_STRIDE, EncoderSection
from models.heads import PredictsClasses, per_cell
from models.layers import Layer
from utils.torch_utils import memory_format

# Adam moves each weight by about its learning rate in a step, and an addition sums over all channels.
ADDITION_SCALE = 0.1


class Fusion(PredictsClasses):
    class_layers = "to_classes"

    def __init__(self, section: EncoderSection, layers: Sequence[Layer], class_count: int) -> None:
        super().__init__(class_count)
        channels = section.channels
        hidden = channels * 3 // 2
        self.trunk = nn.Sequential(
            Conv(section.feature_channels, hidden, act=nn.SiLU), Conv(hidden, channels, 3, act=nn.SiLU)
        )
        self.to_layers = nn.ModuleDict(
            {str(index): _zeros(channels, layers[index].channels) for index in section.add_to}
        )
        self.to_classes = _zeros(channels, class_count)

    def forward(self, features: Tensor) -> Tensor:
        """(B, feature channels, H / 16, W / 16) -> the map that every addition is made from, of that size too."""
        features = features.contiguous(memory_format=memory_format(features.device))  # tokens are channels-last
        return self.trunk(features) * ADDITION_SCALE

    def layer_addition(self, shared: Tensor, index: int, stride: int) -> Tensor:
        return _at_stride(self.to_layers[str(index)](shared), stride)

    def class_addition(self, shared: Tensor, strides: Sequence[int]) -> Tensor:
        """(B, cells, classes) in fp32, for a head whose grids have these strides."""
        logits = self.to_classes(shared)
        return torch.cat([per_cell(_at_stride(logits, stride)) for stride in strides], 1)


def _zeros(in_channels: int, channels: int) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, channels, 1)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _at_stride(features: Tensor, stride: int) -> Tensor:
    if stride == FEATURE_STRIDE:
        return features
    if stride > FEATURE_STRIDE:
        return functional.avg_pool2d(features, stride // FEATURE_STRIDE)
    return functional.interpolate(features, scale_factor=FEATURE_STRIDE // stride, mode="bilinear")


def on_feature_grid(tokens: Tensor, images: Tensor) -> Tensor:
    """Resample an encoder's (B, C, rows, columns) to the cells of FEATURE_STRIDE in these images."""
    size = images.shape[2] // FEATURE_STRIDE, images.shape[3] // FEATURE_STRIDE
    return functional.interpolate(tokens, size, mode="bilinear")
