"""8-bit layers, with ranges measured on the user's own images. Layers that would suffer stay in floats."""

import logging
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from utils.core.extras import import_onnxruntime
from utils.core.images import Pixels
from utils.core.logs import log
from utils.devices.cpu import usable_cores
from utils.inference.backends.exported import network_floats
from utils.storage.card import ModelCard

MAX_NOISE = 0.1  # that rounding may add to a layer's output, as a share of that output's standard deviation
NOISE_IMAGES = 4  # on which that is measured
MAX_WEIGHT = 63  # 7 bits: with all 8, the sums overflow on a CPU that has no VNNI
MAX_DEPTHWISE_WEIGHT = 127  # ONNX Runtime's depthwise kernels sum in 32 bits
SILU_FLOOR = -6.3  # below it, an 8-bit sigmoid is 0, and so is SiLU. No integers need be spent there.
MOVING = ("Concat", "Resize", "MaxPool")  # operators that only pick and move values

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


SIGMOID = Quantization(1 / 255, 0)


class Integers(NamedTuple):
    """What of a graph runs in 8 bits."""

    nodes: list[onnx.NodeProto]
    quantizations: dict[str, Quantization]  # of the maps that they take and give


def quantize(model: onnx.ModelProto, card: ModelCard, batches: Sequence[Pixels], quantize_outputs: bool) -> None:
    """Put a quantize and dequantize pair before each convolution.

    With `quantize_outputs` there is one after it too, and around the operators that lead on to the next one.
    """
    _insert_pairs(model.graph, *choose_integers(model, card, batches, quantize_outputs), quantize_outputs)


def choose_integers(
    model: onnx.ModelProto, card: ModelCard, batches: Sequence[Pixels], quantize_outputs: bool
) -> Integers:
    """The convolutions that rounding does little harm to, and with `quantize_outputs` the operators between them."""
    graph = model.graph
    constants = _constants(graph)
    hidden = _hidden_convolutions(graph)
    links = _links(graph, hidden) if quantize_outputs else []
    names = [name for node in hidden for name in (node.input[0], node.output[0])]
    names = list(dict.fromkeys(names + [node.output[0] for node in links if node.op_type != "Sigmoid"]))
    readers = _readers(graph)
    floors = dict.fromkeys(_silu_inputs(links, readers), SILU_FLOOR)
    quantizations, samples = _calibrate(_activations(model, card, names, batches), names, floors)

    def noise(node: onnx.NodeProto) -> float:
        return _noise(node, constants, quantizations, samples, quantize_outputs, floors.get(node.output[0], -math.inf))

    chosen = [node for node in hidden if noise(node) <= MAX_NOISE]
    log(f"INT8: {len(chosen)} of {len(hidden)} hidden convolutions, calibrated on {len(batches)} images.")
    chosen += _choose_links(links, readers, hidden, chosen, quantizations)
    return Integers(chosen, quantizations)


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


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _constants(graph: onnx.GraphProto) -> dict[str, Tensor]:
    return {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in graph.initializer}


def _hidden_convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """All but the output layers, whose results are only rearranged. They give boxes, which need more than 8 bits."""
    computed_on = {name for node in graph.node if node.op_type not in ("Transpose", "Shape") for name in node.input}
    return [node for node in graph.node if node.op_type == "Conv" and node.output[0] in computed_on]


def _maps_read(node: onnx.NodeProto) -> Sequence[str]:
    return node.input[:1] if node.op_type in ("Conv", "Resize") else node.input


def _links(graph: onnx.GraphProto, hidden: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The operators between convolutions that ONNX Runtime can run on integers."""
    maps = {node.output[0] for node in hidden}
    links = []
    for node in graph.node:
        if node.op_type in (*MOVING, "Add", "Mul", "Sigmoid", "LeakyRelu") and maps.issuperset(_maps_read(node)):
            maps.add(node.output[0])
            links.append(node)
    return links


def _readers(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """For each tensor, the results of the operators that read its values."""
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input if node.op_type != "Shape" else ():
            readers[name].append(node.output[0])
    return readers


def _silu_inputs(links: Sequence[onnx.NodeProto], readers: dict[str, list[str]]) -> Iterator[str]:
    """The maps that only SiLU reads. ONNX holds it as x * sigmoid(x)."""
    products = {tuple(node.input): node.output[0] for node in links if node.op_type == "Mul"}
    for node in links:
        source, result = node.input[0], node.output[0]
        if node.op_type == "Sigmoid" and readers[source] == [result, products.get((source, result))]:
            yield source


def _choose_links(
    links: Sequence[onnx.NodeProto],
    readers: dict[str, list[str]],
    hidden: Sequence[onnx.NodeProto],
    convolutions: Sequence[onnx.NodeProto],
    quantizations: dict[str, Quantization],
) -> list[onnx.NodeProto]:
    """Those whose results only 8-bit layers read. Going to floats and back costs more than 8-bit convolutions save.

    This also sets the `quantizations` that follow from the choice.
    """
    in_integers = {node.output[0] for node in convolutions}
    in_floats = {node.output[0] for node in hidden} - in_integers
    chosen = []
    for node in reversed(links):
        result = node.output[0]
        if in_floats.isdisjoint(node.input) and readers[result] and in_integers.issuperset(readers[result]):
            in_integers.add(result)
            chosen.append(node)
            if node.op_type == "Sigmoid":
                quantizations[result] = SIGMOID
            elif node.op_type in MOVING:  # so that values are rounded once, and then only copied
                quantizations |= {name: quantizations[result] for name in _maps_read(node) if len(readers[name]) == 1}
    return chosen


def _activations(
    model: onnx.ModelProto, card: ModelCard, names: Sequence[str], batches: Sequence[Pixels]
) -> Iterator[Activations]:
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    inner_names = [name for name in names if name != "images"]
    probe.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in inner_names)
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = usable_cores()  # left alone, it counts the host's, even in a container
    runner = runtime.InferenceSession(probe.SerializeToString(), options, providers=["CPUExecutionProvider"])
    for batch in batches:
        images = network_floats(batch).repeat(card.batch_size or 1, axis=0)
        maps = dict(zip(inner_names, runner.run(inner_names, {"images": images}), strict=True), images=images)
        yield {name: torch.tensor(values[:1]) for name, values in maps.items()}


def _calibrate(
    activations: Iterator[Activations], names: Sequence[str], floors: dict[str, float]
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
    lows = [max(low, floors.get(name, low)) for name, low in zip(names, lows, strict=True)]
    return dict(zip(names, map(Quantization.covering, lows, highs), strict=True)), samples


def _integer_weights(weight: Tensor, quantize_outputs: bool) -> tuple[Tensor, Tensor]:
    """A convolution's weights as integers, and each output channel's scale."""
    is_depthwise = weight.shape[1] == 1
    largest = MAX_DEPTHWISE_WEIGHT if is_depthwise and quantize_outputs else MAX_WEIGHT
    scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-8) / largest
    return (weight / scales.view(-1, 1, 1, 1)).round(), scales


def _noise(
    node: onnx.NodeProto,
    constants: dict[str, Tensor],
    quantizations: dict[str, Quantization],
    samples: Sequence[Activations],
    quantize_outputs: bool,
    floor: float,
) -> float:
    """The error that quantizing this convolution would add, as a share of its output's standard deviation."""
    attributes = attributes_of(node)
    geometry = attributes["strides"], attributes["pads"][:2], attributes["dilations"], attributes["group"]
    integers, scales = _integer_weights(constants[node.input[1]], quantize_outputs)
    weight = integers * scales.view(-1, 1, 1, 1)
    bias = constants[node.input[2]] if len(node.input) > 2 else None
    source, result = node.input[0], node.output[0]

    errors, variances = [], []
    for maps in samples:
        output = functional.conv2d(quantizations[source].rounded(maps[source]), weight, bias, *geometry)
        if quantize_outputs:
            output = quantizations[result].rounded(output)
        errors.append((output - maps[result].clamp(min=floor)).square().mean((0, 2, 3)))
        variances.append(maps[result].var((0, 2, 3), correction=0))
    error, variance = torch.stack(errors).mean(0), torch.stack(variances).mean(0)  # both (channels,)
    # Channel by channel: a weak one may count as much in the next layer as a strong one.
    return (error / (variance + 0.01 * variance.median() + 1e-12)).mean().sqrt().item()


def _insert_pairs(
    graph: onnx.GraphProto,
    chosen: Sequence[onnx.NodeProto],
    quantizations: dict[str, Quantization],
    quantize_outputs: bool,
) -> None:
    constants = _constants(graph)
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
    rounded: dict[str, str] = {}  # for each map that has its pair, the name of what comes out
    for node in graph.node:
        result = node.output[0]
        if result not in chosen_results:
            nodes.append(node)
            continue
        if node.op_type == "Conv":
            integers, scales = _integer_weights(constants[node.input[1]], quantize_outputs)
            node.input[1] = add_integers(f"{result}/weight", integers, scales, np.int8)
            if quantize_outputs and len(node.input) > 2:
                bias_scales = scales * quantizations[node.input[0]].scale
                bias = (constants[node.input[2]].double() / bias_scales).round().clamp(-(2**30), 2**30)
                node.input[2] = add_integers(f"{result}/bias", bias, bias_scales, np.int32)
        for index, source in enumerate(_maps_read(node)):
            if source not in rounded or not quantize_outputs:
                rounded[source] = add_pair(source, f"{result}/input{index}", quantizations[source])
            node.input[index] = rounded[source]
        nodes.append(node)
        if quantize_outputs:
            node.output[0] = f"{result}/exact"
            rounded[result] = add_pair(node.output[0], result, quantizations[result])

    used = {name for node in nodes for name in node.input}
    initializers = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))
