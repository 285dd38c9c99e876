"""Read one layer of a model YAML, and work out its output's channels and stride."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from models.arguments import JOINING, parse_arguments
from utils.core.yaml_files import Node

MAX_CHANNELS = 8192
MAX_REPEATS = 100
MAX_STRIDE = 256


@dataclass(frozen=True)
class Layer:
    sources: tuple[int, ...]  # layer numbers; -1 is the image
    repeats: int
    module: str
    arguments: dict[str, Any]
    channels: int  # of the output
    stride: int  # of the output, in image pixels


IMAGE = Layer((), 1, "image", {}, channels=3, stride=1)


class Scaling(NamedTuple):
    depth_multiple: float
    width_multiple: float
    channel_multiple: int
    unscaled_channels: int | None  # YOLOv5 leaves a channel count alone if it equals that of its head's output

    def channels(self, written: int) -> int:
        if written == self.unscaled_channels:
            return written
        return math.ceil(written * self.width_multiple / self.channel_multiple) * self.channel_multiple

    def repeats(self, written: int) -> int:
        return max(round(written * self.depth_multiple), 1) if written > 1 else written


def layers_at(sources: Sequence[int], layers: Sequence[Layer]) -> list[Layer]:
    return [IMAGE if source == -1 else layers[source] for source in sources]


def parse_layer(row: Node, earlier: Sequence[Layer], scaling: Scaling, anchors: Node | None) -> Layer:
    if not isinstance(row.value, list) or len(row.value) != 4:
        raise row.error("a layer is [from, repeats, module, arguments], such as [-1, 1, Conv, [64, 3, 2]].")
    from_node, repeats_node, module_node, arguments_node = row.value
    module = module_node.text()
    arguments = parse_arguments(module_node, arguments_node, anchors)
    if module == "nn.Upsample":
        module, arguments = "Upsample", {"factor": arguments["factor"]}

    sources = _parse_sources(from_node, len(earlier))
    inputs = layers_at(sources, earlier)
    _check_inputs(row, module, inputs, is_first=not earlier)

    repeats = scaling.repeats(repeats_node.integer())
    if not 1 <= repeats <= MAX_REPEATS:
        raise repeats_node.expected(f"1 to {MAX_REPEATS} repeats")
    if repeats > 1 and module in (*JOINING, "Timm", "Stage"):
        raise row.error(f"{module} cannot be repeated. Set its repeats to 1.")

    if "channels" in arguments:
        arguments["channels"] = scaling.channels(arguments["channels"])
    _check_join(row, module, dict(zip(sources, inputs, strict=True)))
    channels, stride = _output_shape(row, module, arguments, repeats, inputs)
    _check_channels(row, arguments, inputs[0].channels, channels)
    if isinstance(arguments.get("anchors"), list) and len(arguments["anchors"]) != len(inputs):
        raise row.error(f"Detect has {len(inputs)} inputs, but anchors for {len(arguments['anchors'])} levels.")
    return Layer(sources, repeats, module, arguments, channels, stride)


def _parse_sources(node: Node, index: int) -> tuple[int, ...]:
    """`index` is this layer's number, from which a negative source counts back."""
    sources = []
    for item in node.one_or_many():
        source = item.integer()
        if source < 0:
            source += index
        is_image = index == 0 and source == -1
        if not (0 <= source < index or is_image):
            raise node.error(
                f"layer {index} cannot take its input from {item.text()}. Name an earlier layer, counted from 0, "
                "or use -1 for the one before."
            )
        sources.append(source)
    return tuple(sources)


def _check_inputs(row: Node, module: str, inputs: Sequence[Layer], is_first: bool) -> None:
    if not inputs or (len(inputs) > 1 and module not in JOINING):
        raise row.error(f"{module} cannot take {len(inputs)} inputs. Only {', '.join(JOINING)} take several.")
    from_timm = [layer.module == "Timm" for layer in inputs]
    inputs_fit = all(from_timm) if module == "Stage" else not any(from_timm)
    if not inputs_fit or (module == "Timm" and not is_first):
        raise row.error("Timm must be layer 0, and only Stage layers, such as [0, 1, Stage, [16]], take from it.")


def _check_join(row: Node, module: str, inputs: Mapping[int, Layer]) -> None:
    must_be_equal = {"Concat": ["stride"], "Add": ["stride", "channels"]}
    for quantity in must_be_equal.get(module, []):
        values = {source: getattr(layer, quantity) for source, layer in inputs.items()}
        if len(set(values.values())) > 1:
            listed = ", ".join(f"layer {source} has {value}" for source, value in values.items())
            raise row.error(f"{module} needs inputs of equal {quantity}, but {listed}. Check its 'from'.")


def _check_channels(row: Node, arguments: Mapping[str, Any], in_channels: int, channels: int) -> None:
    hidden = int(channels * arguments.get("expansion", 1))
    if max(channels, hidden) > MAX_CHANNELS:
        raise row.error(f"{max(channels, hidden)} channels are over the limit of {MAX_CHANNELS}. Use fewer.")
    groups = arguments.get("groups", 1)
    grouped_inputs = hidden if "expansion" in arguments else in_channels  # what the grouped convolution takes
    if not hidden or grouped_inputs % groups or channels % groups:
        raise row.error(f"{grouped_inputs} and {channels} channels do not divide into {groups} groups.")


def _output_shape(
    row: Node, module: str, arguments: Mapping[str, Any], repeats: int, inputs: Sequence[Layer]
) -> tuple[int, int]:
    """The layer's (channels, stride)."""
    first = inputs[0]
    if module == "Timm":
        return _timm_shape(row, arguments["name"], None)
    if module == "Stage":
        return _timm_shape(row, first.arguments["name"], arguments["stride"])
    if module == "Concat":
        return sum(layer.channels for layer in inputs), first.stride

    downscale = 2 if module == "Focus" else arguments.get("stride", 1)
    upscale = arguments.get("factor", 1)
    stride, remainder = divmod(first.stride * downscale**repeats, upscale**repeats)
    if remainder or stride > MAX_STRIDE:
        raise row.error(
            f"{module} takes stride {first.stride} outside the whole numbers 1 to {MAX_STRIDE}. Check its arguments."
        )
    return arguments.get("channels", first.channels), stride


def _timm_shape(row: Node, name: str, stride: int | None) -> tuple[int, int]:
    """Of the backbone's feature map at that stride, or of its finest."""
    from models.timm_backbone import timm_stages  # needs torch

    channels_by_stride = timm_stages(name, row.place)
    stride = stride or min(channels_by_stride)
    if stride not in channels_by_stride:
        strides = ", ".join(map(str, channels_by_stride))
        raise row.error(f"the backbone has no stage at stride {stride}. It has {strides}.")
    return channels_by_stride[stride], stride
