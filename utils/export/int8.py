"""8-bit layers, with ranges measured on the user's own images. Layers that would suffer stay in floats."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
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

MAX_NOISE = 0.1  # that rounding may add to a layer's output, as a share of that output's standard deviation
NOISE_IMAGES = 4  # on which that is measured
MAX_WEIGHT = 63  # 7 bits: with all 8, the sums overflow on a CPU that has no VNNI

Activations = dict[str, Tensor]  # one image's (1, C, H, W) feature maps, by their names in the graph


class Quantization(NamedTuple):
    """How a tensor is stored as uint8: value = (integer - zero_point) * scale."""

    scale: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Quantization":
        low, high = min(low, 0), max(high, 1e-6)
        zero_point = min(int(np.ceil(-low / (high - low) * 255)), 254)
        return cls(high / (255 - zero_point), zero_point)

    def rounded(self, values: Tensor) -> Tensor:
        """The values after quantizing and dequantizing."""
        return (values / self.scale).round().clamp(-self.zero_point, 255 - self.zero_point) * self.scale


def quantize(model: onnx.ModelProto, card: ModelCard, batches: Sequence[Pixels], quantize_outputs: bool) -> None:
    """Put a quantize and dequantize pair before each convolution, and with `quantize_outputs` after it too."""
    graph = model.graph
    constants = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    hidden = _hidden_convolutions(graph)
    names = list(dict.fromkeys(name for node in hidden for name in (node.input[0], node.output[0])))
    quantizations, samples = _calibrate(_activations(model, card, names, batches), names)

    chosen = [node for node in hidden if _noise(node, constants, quantizations, samples, quantize_outputs) <= MAX_NOISE]
    log(f"INT8: {len(chosen)} of {len(hidden)} hidden convolutions, calibrated on {len(batches)} images.")
    _insert_pairs(graph, chosen, constants, quantizations, quantize_outputs)


def quantize_linear_layers(model: onnx.ModelProto) -> onnx.ModelProto:
    """For a frozen encoder. A token's range differs much between images, so it is measured at run time."""
    import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logging.root.addFilter(is_error)  # it advises a preprocessing step that our graphs have had
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "quantized.onnx")
            # Weights of 7 bits: with all 8, the sums overflow on a CPU that has no VNNI.
            quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
            return onnx.load(path)
    finally:
        logging.root.removeFilter(is_error)


def _hidden_convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """All but the output layers, whose results are only rearranged. They give boxes, which need more than 8 bits."""
    computed_on = {name for node in graph.node if node.op_type not in ("Transpose", "Shape") for name in node.input}
    return [node for node in graph.node if node.op_type == "Conv" and node.output[0] in computed_on]


def _activations(
    model: onnx.ModelProto, card: ModelCard, names: Sequence[str], batches: Sequence[Pixels]
) -> Iterator[Activations]:
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    inner_names = [name for name in names if name != "images"]
    probe.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in inner_names)
    runner = import_onnxruntime().InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    for batch in batches:
        images = network_floats(batch).repeat(card.batch_size or 1, axis=0)
        maps = dict(zip(inner_names, runner.run(inner_names, {"images": images}), strict=True), images=images)
        yield {name: torch.tensor(values[:1]) for name, values in maps.items()}


def _calibrate(
    activations: Iterator[Activations], names: Sequence[str]
) -> tuple[dict[str, Quantization], list[Activations]]:
    """Each tensor's quantization, and the first few images' activations."""
    extremes = []
    samples: list[Activations] = []
    for maps in activations:
        extremes.append([(maps[name].min(), maps[name].max()) for name in names])
        if len(samples) < NOISE_IMAGES:
            samples.append(maps)
    minima, maxima = np.array(extremes).T  # both (names, images)
    # One image with an outlier must not widen the range for all.
    lows, highs = np.percentile(minima, 10, axis=1).tolist(), np.percentile(maxima, 90, axis=1).tolist()
    return dict(zip(names, map(Quantization.covering, lows, highs), strict=True)), samples


def _integer_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """A convolution's weights as integers, and each output channel's scale."""
    scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-8) / MAX_WEIGHT
    return (weight / scales.view(-1, 1, 1, 1)).round(), scales


def _noise(
    node: onnx.NodeProto,
    constants: dict[str, Tensor],
    quantizations: dict[str, Quantization],
    samples: Sequence[Activations],
    quantize_outputs: bool,
) -> float:
    """The error that quantizing this convolution would add, as a share of its output's standard deviation."""
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    geometry = attributes["strides"], attributes["pads"][:2], attributes["dilations"], attributes["group"]
    integers, scales = _integer_weights(constants[node.input[1]])
    weight = integers * scales.view(-1, 1, 1, 1)
    bias = constants[node.input[2]] if len(node.input) > 2 else None
    source, result = node.input[0], node.output[0]

    errors, variances = [], []
    for maps in samples:
        output = functional.conv2d(quantizations[source].rounded(maps[source]), weight, bias, *geometry)
        if quantize_outputs:
            output = quantizations[result].rounded(output)
        errors.append((output - maps[result]).square().mean((0, 2, 3)))
        variances.append(maps[result].var((0, 2, 3), correction=0))
    error, variance = torch.stack(errors).mean(0), torch.stack(variances).mean(0)  # both (channels,)
    # Channel by channel: a weak one may count as much in the next layer as a strong one.
    return (error / (variance + 0.01 * variance.median() + 1e-12)).mean().sqrt().item()


def _insert_pairs(
    graph: onnx.GraphProto,
    chosen: Sequence[onnx.NodeProto],
    constants: dict[str, Tensor],
    quantizations: dict[str, Quantization],
    quantize_outputs: bool,
) -> None:
    nodes = []

    def add_constant(name: str, value: object, dtype: type) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add_pair(source: str, target: str, quantization: Quantization) -> str:
        scale = add_constant(f"{target}/scale", quantization.scale, np.float32)
        zero_point = add_constant(f"{target}/zero", quantization.zero_point, np.uint8)
        nodes.append(helper.make_node("QuantizeLinear", [source, scale, zero_point], [f"{target}/whole"]))
        nodes.append(helper.make_node("DequantizeLinear", [f"{target}/whole", scale, zero_point], [target]))
        return target

    def add_integers(name: str, integers: Tensor, scales: Tensor, dtype: type) -> str:
        inputs = [
            add_constant(f"{name}/whole", integers.numpy(), dtype),
            add_constant(f"{name}/scale", scales.numpy(), np.float32),
            add_constant(f"{name}/zero", np.zeros(len(scales)), dtype),
        ]
        nodes.append(helper.make_node("DequantizeLinear", inputs, [name], axis=0))
        return name

    chosen_results = {node.output[0] for node in chosen}
    for node in graph.node:
        if node.output[0] not in chosen_results:
            nodes.append(node)
            continue
        source, result = node.input[0], node.output[0]
        integers, scales = _integer_weights(constants[node.input[1]])
        node.input[0] = add_pair(source, f"{result}/input", quantizations[source])
        node.input[1] = add_integers(f"{result}/weight", integers, scales, np.int8)
        if quantize_outputs and len(node.input) > 2:
            bias_scales = scales * quantizations[source].scale
            bias = (constants[node.input[2]].double() / bias_scales).round().clamp(-(2**30), 2**30)
            node.input[2] = add_integers(f"{result}/bias", bias, bias_scales, np.int32)
        nodes.append(node)
        if quantize_outputs:
            node.output[0] = f"{result}/exact"
            add_pair(node.output[0], result, quantizations[result])

    used = {name for node in nodes for name in node.input}
    initializers = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))
