"""From one checked layer of a definition to its module."""

from typing import Any

from torch import nn

from models.blocks import C3, SPP, Add, Bottleneck, Concat, Conv, Focus, Residual, Separable, Stage, activation_named
from models.definition import Definition
from models.heads import Detect, Head, YoloxHead
from models.layers import Layer
from models.timm_backbone import Timm


def build_layer(definition: Definition, layer: Layer, class_count: int) -> nn.Module:
    inputs, arguments = definition.inputs(layer), layer.arguments
    act, separable = activation_named(definition.activation), definition.separable
    in_channels = [source.channels for source in inputs]
    strides = [source.stride for source in inputs]
    match layer.module:
        case "Head":
            return Head(in_channels, strides, class_count)
        case "Detect":
            return Detect(in_channels, strides, class_count, arguments["anchors"])
        case "YoloxHead":
            return YoloxHead(in_channels, strides, class_count, layer.channels, act=act, separable=separable)
        case "Timm":
            return Timm(arguments["name"], {other.stride for other in definition.layers if other.module == "Stage"})
        case "C3":  # its repeats are the bottlenecks inside it
            hidden = int(layer.channels * arguments["expansion"])
            inner: dict[str, Any] = arguments | {"channels": hidden, "expansion": 1}
            bottlenecks = [Bottleneck(hidden, **inner, act=act, separable=separable) for _ in range(layer.repeats)]
            return C3(in_channels[0], layer.channels, hidden, bottlenecks, act=act)
    first = _block(definition, layer, in_channels[0])
    repeats = [_block(definition, layer, layer.channels) for _ in range(layer.repeats - 1)]
    return nn.Sequential(first, *repeats) if repeats else first


def _block(definition: Definition, layer: Layer, in_channels: int) -> nn.Module:
    arguments, act = layer.arguments, activation_named(definition.activation)
    match layer.module:
        case "Upsample":
            return nn.Upsample(scale_factor=arguments["factor"])
        case "Concat":
            return Concat()
        case "Add":
            return Add()
        case "Stage":
            return Stage(layer.stride)
        case "SPPF":  # one pool applied three times equals three pools of these sizes
            kernels = [pools * (arguments["kernel"] - 1) + 1 for pools in (1, 2, 3)]
            return SPP(in_channels, layer.channels, kernels, act=act)
        case "Bottleneck":
            return Bottleneck(in_channels, **arguments, act=act, separable=definition.separable)
        case "Conv" if definition.separable and arguments["kernel"] == 3 and layer.sources != (-1,):
            return Separable(in_channels, layer.channels, arguments["stride"], act=act)
    block_class = {"Conv": Conv, "Focus": Focus, "Residual": Residual, "SPP": SPP}[layer.module]
    return block_class(in_channels, **arguments, act=act)
