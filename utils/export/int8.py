"""8-bit convolutions, with ranges measured on the user's own images. Layers that would suffer stay in floats."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from utils.core.extras import import_onnxruntime
from utils.core.images import Pixels
from utils.core.logs import log
from utils.inference.backends.exported import network_floats
from utils.storage.card import ModelCard

MOST_NOISE = 0.1  # that rounding may add to a layer's output, as a share of that output's spread
JUDGED_PICTURES = 4
# With all 8 bits, the sums overflow on a CPU that has no VNNI.
WEIGHT_STEPS = 63


class Steps(NamedTuple):
    """A tensor as uint8: its values are (number - zero) * scale."""

    scale: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Steps":
        low, high = min(low, 0), max(high, 1e-6)
        zero = min(int(np.ceil(-low / (high - low) * 255)), 254)
        return cls(high / (255 - zero), zero)

    def rounded(self, values: Tensor) -> Tensor:
        return (values / self.scale).round().clamp(-self.zero, 255 - self.zero) * self.scale


def quantize(model: onnx.ModelProto, card: ModelCard, pictures: Sequence[Pixels], outputs: bool) -> None:
    """Put quantize and dequantize pairs before the convolutions, and with `outputs` after them too."""
    graph = model.graph
    constants = {each.name: torch.tensor(numpy_helper.to_array(each)) for each in graph.initializer}
    activated = {name for node in graph.node if node.op_type not in ("Transpose", "Shape") for name in node.input}
    # The output layers give boxes, which need more than 256 steps.
    hidden = [node for node in graph.node if node.op_type == "Conv" and node.output[0] in activated]
    names = list(dict.fromkeys(name for node in hidden for name in (node.input[0], node.output[0])))

    extremes: list[list[tuple[Tensor, Tensor]]] = []
    samples: list[dict[str, Tensor]] = []
    for maps in _activations(model, card, names, pictures):
        extremes.append([(maps[name].min(), maps[name].max()) for name in names])
        samples += [maps] * (len(samples) < JUDGED_PICTURES)
    # One picture with an outlier must not coarsen the steps for all.
    minima, maxima = np.array(extremes).T  # each (names, pictures)
    lows, highs = np.percentile(minima, 10, axis=1), np.percentile(maxima, 90, axis=1)
    steps = dict(zip(names, map(Steps.covering, lows.tolist(), highs.tolist()), strict=True))

    chosen = [node for node in hidden if _noise(node, constants, steps, samples, outputs) <= MOST_NOISE]
    log(f"INT8: {len(chosen)} of {len(hidden)} hidden convolutions, calibrated on {len(pictures)} images.")
    _insert_pairs(graph, chosen, constants, steps, outputs)


def _activations(
    model: onnx.ModelProto, card: ModelCard, names: Sequence[str], pictures: Sequence[Pixels]
) -> Iterator[dict[str, Tensor]]:
    """For each picture, the (1, C, H, W) maps of these names."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    inner = [name for name in names if name != "images"]
    probe.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in inner)
    runner = import_onnxruntime().InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    for batch in pictures:
        images = network_floats(batch).repeat(card.batch_size or 1, axis=0)
        maps = zip(["images", *inner], [images, *runner.run(inner, {"images": images})], strict=True)
        yield {name: torch.tensor(each[:1]) for name, each in maps}


def _whole_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """-> the filters in whole steps, and each one's step."""
    scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-8) / WEIGHT_STEPS
    return (weight / scales.view(-1, 1, 1, 1)).round(), scales


def _noise(
    node: onnx.NodeProto,
    constants: dict[str, Tensor],
    steps: dict[str, Steps],
    samples: Sequence[dict[str, Tensor]],
    outputs: bool,
) -> float:
    options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    shape = options["strides"], options["pads"][:2], options["dilations"], options["group"]
    whole, scales = _whole_weights(constants[node.input[1]])
    bias = constants[node.input[2]] if len(node.input) > 2 else None
    errors, spreads = [], []
    for maps in samples:
        exact, rounded = maps[node.output[0]], steps[node.input[0]].rounded(maps[node.input[0]])
        found = functional.conv2d(rounded, whole * scales.view(-1, 1, 1, 1), bias, *shape)
        errors.append(((steps[node.output[0]].rounded(found) if outputs else found) - exact).square().mean((0, 2, 3)))
        spreads.append(exact.var((0, 2, 3), correction=0))
    error, spread = torch.stack(errors).mean(0), torch.stack(spreads).mean(0)  # (channels,) each
    # Channel by channel: a faint one may count as much in the next layer as a strong one.
    return (error / (spread + 0.01 * spread.median() + 1e-12)).mean().sqrt().item()


def _insert_pairs(
    graph: onnx.GraphProto,
    chosen: Sequence[onnx.NodeProto],
    constants: dict[str, Tensor],
    steps: dict[str, Steps],
    outputs: bool,
) -> None:
    nodes = []

    def constant(name: str, value: object, dtype: type) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def pair(source: str, target: str, grid: Steps) -> str:
        facts = constant(f"{target}/scale", grid.scale, np.float32), constant(f"{target}/zero", grid.zero, np.uint8)
        nodes.append(helper.make_node("QuantizeLinear", [source, *facts], [f"{target}/whole"]))
        nodes.append(helper.make_node("DequantizeLinear", [f"{target}/whole", *facts], [target]))
        return target

    def stored(name: str, whole: Tensor, scales: Tensor, dtype: type) -> str:
        parts = ("whole", whole, dtype), ("scale", scales, np.float32), ("zero", torch.zeros(len(scales)), dtype)
        inputs = [constant(f"{name}/{key}", value.numpy(), kind) for key, value, kind in parts]
        nodes.append(helper.make_node("DequantizeLinear", inputs, [name], axis=0))
        return name

    targets = {node.output[0] for node in chosen}
    for node in graph.node:
        source, result = node.input[0] if node.input else "", node.output[0]
        if result in targets:
            whole, scales = _whole_weights(constants[node.input[1]])
            node.input[0] = pair(source, f"{result}/input", steps[source])
            node.input[1] = stored(f"{result}/weight", whole, scales, np.int8)
            if outputs and len(node.input) > 2:
                units = scales * steps[source].scale
                numbers = (constants[node.input[2]].double() / units).round().clamp(-(2**30), 2**30)
                node.input[2] = stored(f"{result}/bias", numbers, units, np.int32)
            if outputs:
                node.output[0] = f"{result}/exact"
        nodes.append(node)
        if result in targets and outputs:
            pair(node.output[0], result, steps[result])
    used = {name for node in nodes for name in node.input}
    initializers = [each for each in graph.initializer if each.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))
