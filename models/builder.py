"""From one checked layer of a definition to its module."""

from typing import Any

from torch import nn

from models.blocks import C3, SPP, Add, Bottleneck, Concat, Conv, Focus, Residual, Separable, Stage, activation_named
from models.definition import Definition, Layer
from models.heads import Detect, Head, YoloxHead
from models.timm_backbone import Timm


def build_layer(definition: Definition, layer: Layer, class_count: int) -> nn.Module:
    inputs, arguments = definition.inputs(layer), layer.arguments
    act, separable = activation_named(definition.activation), definition.separable
    widths, strides = [each.channels for each in inputs], [each.stride for each in inputs]
    match layer.module:
        case "Head":
            return Head(widths, strides, class_count)
        case "Detect":
            return Detect(widths, strides, class_count, arguments["anchors"])
        case "YoloxHead":
            return YoloxHead(widths, strides, class_count, layer.channels, act=act, separable=separable)
        case "Timm":
            return Timm(arguments["name"], {each.stride for each in definition.layers if each.module == "Stage"})
        case "C3":  # its repeats lie inside it
            hidden = int(layer.channels * arguments["expansion"])
            inner: dict[str, Any] = arguments | {"channels": hidden, "expansion": 1}
            chain = [Bottleneck(hidden, **inner, act=act, separable=separable) for _ in range(layer.repeats)]
            return C3(widths[0], layer.channels, hidden, chain, act=act)
    blocks = [_block(definition, layer, width) for width in widths[:1] + [layer.channels] * (layer.repeats - 1)]
    return blocks[0] if layer.repeats == 1 else nn.Sequential(*blocks)


def _block(definition: Definition, layer: Layer, inputs: int) -> nn.Module:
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
        case "SPPF":
            kernels = [pools * (arguments["kernel"] - 1) + 1 for pools in (1, 2, 3)]
            return SPP(inputs, layer.channels, kernels, act=act)
        case "Bottleneck":
            return Bottleneck(inputs, **arguments, act=act, separable=definition.separable)
        case "Conv" if definition.separable and arguments["kernel"] == 3 and layer.sources != (-1,):
            return Separable(inputs, layer.channels, arguments["stride"], act=act)
    return {"Conv": Conv, "Focus": Focus, "Residual": Residual, "SPP": SPP}[layer.module](inputs, **arguments, act=act)
