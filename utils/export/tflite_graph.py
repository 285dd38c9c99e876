"""From an ONNX graph to a .tflite file, operator by operator.

Google's converters need TensorFlow or JAX, and pin torch or NumPy. Our models have few kinds of operator, and this way
INT8 takes the same layers and ranges as it does in ONNX.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import NodeProto

from utils.errors import InputError
from utils.export.int8 import SIGMOID, Integers, Quantization, attributes_of
from utils.export.tflite_layers import convolution, layer_norm, matrix_product, pool, resize
from utils.export.tflite_values import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Form, Values

OPSET = 20  # the first with GELU as one operator
LITERT_SIGMOID = Quantization(1 / 256, 0)  # its 8-bit sigmoid takes no other

# By ONNX's name: LiteRT's operator that does the same to each element.
SAME_NAME = (
    "Abs",
    "Add",
    "Ceil",
    "Cos",
    "Div",
    "Exp",
    "Gelu",
    "Log",
    "Mul",
    "Neg",
    "Pow",
    "Relu",
    "Sin",
    "Sqrt",
    "Sub",
)
ELEMENTWISE = {name: name.upper() for name in SAME_NAME}
ELEMENTWISE |= {"Tanh": "TANH", "Sigmoid": "LOGISTIC", "HardSwish": "HARD_SWISH", "LeakyRelu": "LEAKY_RELU"}


def tflite_bytes(model: onnx.ModelProto, metadata: dict[str, str], integers: Integers | None = None) -> bytes:
    """The input is (B, H, W, 3), as is usual for LiteRT, and the outputs are the graph's. All are floats."""
    graph = model.graph
    if unknown := sorted({node.op_type for node in graph.node} - set(CONVERSIONS)):
        raise _lacking(", ".join(unknown))

    nodes, quantizations = integers or ([], {})
    quantizations = {name: LITERT_SIGMOID if chosen is SIGMOID else chosen for name, chosen in quantizations.items()}
    values = Values(model, quantizations, {node.output[0] for node in nodes})
    inputs = {value.name: values.new(value.name, Form(channels_last=True)) for value in graph.input}
    for node in graph.node:
        try:
            CONVERSIONS[node.op_type](values, node)
        except (KeyError, ValueError):  # such as an argument that is not a constant
            raise _lacking(f"a kind of {node.op_type}") from None
    outputs = {value.name: values.read(value.name) for value in graph.output}
    return values.file.to_bytes(inputs, outputs, metadata)


def _lacking(operators: str) -> InputError:
    return InputError(
        f"this model has {operators}, which the tflite export lacks. "
        "Use --include ncnn, or --include saved_model for the command of a general converter."
    )


def _elementwise(values: Values, node: NodeProto) -> None:
    channels_last = values.are_channels_last(node.input)
    inputs = [values.read(name, values.form_for(node, name, channels_last)) for name in node.input]
    result = values.new(node.output[0], values.form_for(node, node.output[0], channels_last))
    options = schema.LeakyReluOptionsT(attributes_of(node)["alpha"]) if node.op_type == "LeakyRelu" else None
    values.file.add(ELEMENTWISE[node.op_type], inputs, result, options)


def _with_numbers(values: Values, node: NodeProto, steps: Sequence[tuple[str, float | None]]) -> None:
    """Several operators in a row. Each takes the last one's result, and its number if it has one."""
    form = Form(values.are_channels_last(node.input[:1]))
    tensor = values.read(node.input[0], form)
    for operator, number in steps:
        inputs = [tensor] if number is None else [tensor, values.file.constant(np.array(number, np.float32))]
        tensor = values.file.add(operator, inputs, values.blank(values.shapes[node.output[0]], form))
    values.bind(node.output[0], tensor, form)


def _clip(values: Values, node: NodeProto) -> None:
    bounds = zip(("MAXIMUM", "MINIMUM"), node.input[1:], strict=False)
    _with_numbers(values, node, [(operator, values.constants[name].item()) for operator, name in bounds if name])


def _hard_sigmoid(values: Values, node: NodeProto) -> None:
    _with_numbers(values, node, [("MUL", attributes_of(node)["alpha"]), ("ADD", 0.5), ("MAXIMUM", 0), ("MINIMUM", 1)])


def _softplus(values: Values, node: NodeProto) -> None:
    """A part of Mish."""
    _with_numbers(values, node, [("EXP", None), ("ADD", 1), ("LOG", None)])


def _atan(values: Values, node: NodeProto) -> None:
    ones = values.file.constant(np.ones(values.shapes[node.input[0]], np.float32))  # it does not broadcast
    values.file.add("ATAN2", [values.read(node.input[0]), ones], values.new(node.output[0]))


def _softmax(values: Values, node: NodeProto) -> None:
    """LiteRT's is over the last axis, which serves for that and for a map's channels."""
    form = Form(attributes_of(node).get("axis") == 1 and len(values.shapes[node.input[0]]) == 4)
    source, result = values.read(node.input[0], form), values.new(node.output[0], form)
    values.file.add("SOFTMAX", [source], result, schema.SoftmaxOptionsT(beta=1.0))


def _reduction(values: Values, node: NodeProto) -> None:
    axes = [2, 3] if node.op_type == "GlobalAveragePool" else values.constants[node.input[1]]
    keeps_axes = bool(attributes_of(node).get("keepdims", True))
    form = Form(keeps_axes and values.are_channels_last(node.input[:1]))
    inputs = [values.read(node.input[0], form), values.file.integers([form.axis(axis) for axis in axes])]
    operator = "REDUCE_MAX" if node.op_type == "ReduceMax" else "MEAN"
    values.file.add(operator, inputs, values.new(node.output[0], form), schema.ReducerOptionsT(keeps_axes))


def _concat(values: Values, node: NodeProto) -> None:
    form = values.form_for(node, node.output[0], values.are_channels_last(node.input))
    inputs = [values.read(name, form) for name in node.input]
    options = schema.ConcatenationOptionsT(form.axis(attributes_of(node)["axis"]))
    values.file.add("CONCATENATION", inputs, values.new(node.output[0], form), options)


def _transpose(values: Values, node: NodeProto) -> None:
    source, result, order = node.input[0], node.output[0], attributes_of(node)["perm"]
    if order == TO_CHANNELS_LAST:  # these two only say which form the tensor has
        values.bind(result, values.read(source, Form(channels_last=True)))
    elif order == TO_CHANNELS_FIRST:
        values.bind(result, values.read(source), Form(channels_last=True))
    else:
        values.file.add("TRANSPOSE", [values.read(source), values.file.integers(order)], values.new(result))


def _reshape(values: Values, node: NodeProto, source: int | None = None) -> None:
    source = values.read(node.input[0]) if source is None else source
    shape = values.file.integers(values.shapes[node.output[0]])
    values.file.add("RESHAPE", [source, shape], values.new(node.output[0]))


def _part(values: Values, name: str, starts: dict[int, int], shape: Sequence[int], form: Form) -> int:
    """A part of that value. `starts` says where it begins, for the axes where that is not 0."""
    corner = [0] * len(shape)
    for axis, start in starts.items():
        corner[axis] = start % values.shapes[name][axis]  # either may count from the end
    inputs = [values.read(name, form), *(values.file.integers(form.ordered(each)) for each in (corner, shape))]
    return values.file.add("SLICE", inputs, values.blank(shape, form))


def _split(values: Values, node: NodeProto) -> None:
    form, axis, start = Form(values.are_channels_last(node.input[:1])), attributes_of(node).get("axis", 0), 0
    for name in node.output:
        values.bind(name, _part(values, node.input[0], {axis: start}, values.shapes[name], form), form)
        start += values.shapes[name][axis]


def _slice(values: Values, node: NodeProto) -> None:
    """In steps of 1."""
    form, result = Form(values.are_channels_last(node.input[:1])), node.output[0]
    starts, _, axes = (values.constants[name].tolist() for name in node.input[1:4])
    part = _part(values, node.input[0], dict(zip(axes, starts, strict=True)), values.shapes[result], form)
    values.bind(result, part, form)


def _gather(values: Values, node: NodeProto) -> None:
    """Of one index."""
    axis, shape = attributes_of(node).get("axis", 0), list(values.shapes[node.input[0]])
    shape[axis] = 1
    _reshape(values, node, _part(values, node.input[0], {axis: values.constants[node.input[1]].item()}, shape, Form()))


CONVERSIONS: dict[str, Callable[[Values, NodeProto], None]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Identity"], _reshape),
    **dict.fromkeys(["ReduceMean", "ReduceMax", "GlobalAveragePool"], _reduction),
    **dict.fromkeys(["MaxPool", "AveragePool"], pool),
    **dict.fromkeys(["MatMul", "Gemm"], matrix_product),
    "Conv": convolution,
    "Resize": resize,
    "LayerNormalization": layer_norm,
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "Softplus": _softplus,
    "Atan": _atan,
    "Softmax": _softmax,
    "Concat": _concat,
    "Transpose": _transpose,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
}
