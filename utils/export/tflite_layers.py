"""LiteRT's form of the ONNX operators that have weights or a window. Each function adds one node to the file."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray
from onnx import NodeProto

from utils.export.int8 import attributes_of
from utils.export.tflite_file import scaled_by
from utils.export.tflite_values import Form, Values

MAX_WEIGHT = 127  # LiteRT's kernels sum in 32 bits on every CPU


def convolution(values: Values, node: NodeProto) -> None:
    file, attributes = values.file, attributes_of(node)
    weight = values.constants[node.input[1]]  # (out, in, rows, columns)
    bias = _bias(values, node, len(weight))
    is_depthwise = attributes["group"] > 1 and weight.shape[1] == 1
    order = (1, 2, 3, 0) if is_depthwise else (0, 2, 3, 1)

    form = values.form_for(node, node.input[0], channels_last=True)
    if form.quantization:
        integers, scales = _integer_weights(weight)
        bias_scales = scales * form.quantization.scale
        integer_bias = (bias / bias_scales.astype(np.float64)).round().clip(-(2**30), 2**30).astype(np.int32)
        parameters = [
            file.constant(integers.transpose(order), scaled_by(scales, axis=order.index(0))),
            file.constant(integer_bias, scaled_by(bias_scales)),
        ]
    else:
        parameters = [file.constant(weight.transpose(order)), file.constant(bias)]

    source, window = _windowed(values, node, form)
    window["dilationHFactor"], window["dilationWFactor"] = attributes["dilations"]
    result = values.new(node.output[0], values.form_for(node, node.output[0], channels_last=True))
    if is_depthwise:
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=len(weight) // attributes["group"], **window)
        file.add("DEPTHWISE_CONV_2D", [source, *parameters], result, options)
    else:
        file.add("CONV_2D", [source, *parameters], result, schema.Conv2DOptionsT(**window))


def pool(values: Values, node: NodeProto) -> None:
    form = values.form_for(node, node.output[0], channels_last=True)
    rows, columns = attributes_of(node)["kernel_shape"]
    source, window = _windowed(values, node, form)
    options = schema.Pool2DOptionsT(filterHeight=rows, filterWidth=columns, **window)
    operator = "MAX_POOL_2D" if node.op_type == "MaxPool" else "AVERAGE_POOL_2D"
    values.file.add(operator, [source], values.new(node.output[0], form), options)


def resize(values: Values, node: NodeProto) -> None:
    form = values.form_for(node, node.output[0], channels_last=True)
    inputs = [values.read(node.input[0], form), values.file.integers(values.shapes[node.output[0]][2:])]
    result = values.new(node.output[0], form)
    if attributes_of(node)["mode"] == b"nearest":
        values.file.add("RESIZE_NEAREST_NEIGHBOR", inputs, result, schema.ResizeNearestNeighborOptionsT())
    else:
        values.file.add("RESIZE_BILINEAR", inputs, result, schema.ResizeBilinearOptionsT(halfPixelCenters=True))


def matrix_product(values: Values, node: NodeProto) -> None:
    file, source, result = values.file, values.read(node.input[0]), values.new(node.output[0])
    if node.input[1] not in values.constants:  # as in attention
        file.add("BATCH_MATMUL", [source, values.read(node.input[1])], result, schema.BatchMatMulOptionsT())
        return

    weight = values.constants[node.input[1]]
    weight = weight if attributes_of(node).get("transB") else weight.T  # (out, in)
    if values.is_quantized:  # a token's range differs much between images, so LiteRT measures it as it runs
        integers, scales = _integer_weights(weight)
        stored = file.constant(integers, scaled_by(scales))
    else:
        stored = file.constant(weight)
    options = schema.FullyConnectedOptionsT(keepNumDims=True, asymmetricQuantizeInputs=values.is_quantized)
    file.add("FULLY_CONNECTED", [source, stored, file.constant(_bias(values, node, len(weight)))], result, options)


def layer_norm(values: Values, node: NodeProto) -> None:
    """Over the last axis. LiteRT has no such operator."""
    file, shape = values.file, values.shapes[node.input[0]]
    per_token = [*shape[:-1], 1]

    def mean(tensor: int) -> int:
        inputs = [tensor, file.integers([len(shape) - 1])]
        return file.add("MEAN", inputs, values.blank(per_token), schema.ReducerOptionsT(keepDims=True))

    tokens = values.read(node.input[0])
    epsilon = file.constant(np.array(attributes_of(node)["epsilon"], np.float32))
    centered = file.add("SUB", [tokens, mean(tokens)], values.blank(shape))
    variance = mean(file.add("SQUARE", [centered], values.blank(shape)))
    raised = file.add("ADD", [variance, epsilon], values.blank(per_token))
    factor = file.add("RSQRT", [raised], values.blank(per_token))
    normal = file.add("MUL", [centered, factor], values.blank(shape))
    scaled = file.add("MUL", [normal, values.read(node.input[1])], values.blank(shape))
    file.add("ADD", [scaled, file.constant(_bias(values, node, shape[-1]))], values.new(node.output[0]))


def _bias(values: Values, node: NodeProto, length: int) -> NDArray[Any]:
    return values.constants[node.input[2]] if len(node.input) > 2 else np.zeros(length, np.float32)


def _integer_weights(weight: NDArray[Any]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """And the scale of each output channel, which is the first axis."""
    rows = weight.reshape(len(weight), -1)
    scales = np.abs(rows).max(axis=1).clip(min=1e-8) / np.float32(MAX_WEIGHT)
    return (rows / scales[:, None]).round().astype(np.int8).reshape(weight.shape), scales


def _windowed(values: Values, node: NodeProto, form: Form) -> tuple[int, dict[str, int]]:
    """The node's input, and the options for its window.

    LiteRT pads by one rule, SAME, which agrees with torch only at stride 1. Any other padding is an operator.
    """
    file, attributes = values.file, attributes_of(node)
    source, strides = values.read(node.input[0], form), attributes["strides"]
    top, left, bottom, right = pads = attributes.get("pads", [0] * 4)
    window = {"padding": schema.Padding.VALID, "strideH": strides[0], "strideW": strides[1]}
    if not any(pads):
        return source, window
    keeps_size = strides == [1, 1] and values.shapes[node.output[0]][2:] == values.shapes[node.input[0]][2:]
    if keeps_size and (top, left) == (bottom, right) and not attributes.get("count_include_pad"):
        return source, window | {"padding": schema.Padding.SAME}

    images, channels, rows, columns = values.shapes[node.input[0]]
    padded = values.blank([images, channels, top + rows + bottom, left + columns + right], form)
    inputs = [source, file.integers([(0, 0), (top, bottom), (left, right), (0, 0)])]
    if node.op_type == "MaxPool":  # a zero could be the largest, but a mirrored value is in the window already
        return file.add("MIRROR_PAD", inputs, padded, schema.MirrorPadOptionsT()), window
    return file.add("PAD", inputs, padded), window
