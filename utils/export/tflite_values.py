"""The tensors that stand for an ONNX graph's values in a .tflite file.

ONNX has a map's channels first, and LiteRT's convolutions need them last. Some layers take 8 bits, and others floats.
So a value is kept in the form that its operator gives, and is converted only for a reader that needs another.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from utils.export.int8 import Quantization
from utils.export.tflite_file import TfliteFile, scaled_by

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


class Form(NamedTuple):
    channels_last: bool = False  # otherwise its axes are ONNX's
    quantization: Quantization | None = None  # None for floats

    def ordered(self, by_axis: Sequence[Any]) -> list[Any]:
        """A list with an item for each of ONNX's axes, such as a shape, in this form's order."""
        return [by_axis[axis] for axis in TO_CHANNELS_LAST] if self.channels_last else list(by_axis)

    def axis(self, onnx_axis: int) -> int:
        return TO_CHANNELS_FIRST[onnx_axis] if self.channels_last else onnx_axis


FLOATS = Form()


class Values:
    """By their names in the ONNX graph, whose shapes must be fixed."""

    def __init__(self, model: onnx.ModelProto, quantizations: dict[str, Quantization], in_integers: set[str]) -> None:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        self.file = TfliteFile()
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.shapes = {
            value.name: [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        self.is_quantized = bool(quantizations)
        self._quantizations = quantizations
        self._in_integers = in_integers  # the results of the operators that run in 8 bits
        self._tensors: dict[str, dict[Form, int]] = {}  # each value's first form is the one that its operator gives

    def form_for(self, node: onnx.NodeProto, name: str, channels_last: bool) -> Form:
        """The form in which this operator takes or gives that value."""
        return Form(channels_last, self._quantizations[name] if node.output[0] in self._in_integers else None)

    def own_form(self, name: str) -> Form:
        return next(iter(self._tensors[name]))

    def are_channels_last(self, names: Sequence[str]) -> bool:
        """Whether an operator that takes any order of axes is spared a conversion by taking these so."""
        variables = [name for name in names if name not in self.constants]
        are_maps = all(len(self.shapes[name]) == 4 for name in variables)
        return are_maps and any(self.own_form(name).channels_last for name in variables)

    def blank(self, shape: Sequence[int], form: Form = FLOATS) -> int:
        """A tensor for an operator to fill. `shape` is in ONNX's order."""
        if not form.quantization:
            return self.file.tensor(form.ordered(shape))
        scale, zero_point = form.quantization
        return self.file.tensor(form.ordered(shape), np.int8, scaled_by(scale, zero_point - 128))  # from uint8's

    def new(self, name: str, form: Form = FLOATS) -> int:
        """A blank tensor that stands for this value from now on."""
        return self.bind(name, self.blank(self.shapes[name], form), form)

    def bind(self, name: str, tensor: int, form: Form = FLOATS) -> int:
        self._tensors.setdefault(name, {})[form] = tensor
        return tensor

    def read(self, name: str, form: Form = FLOATS) -> int:
        if name in self.constants:
            values = self.constants[name]
            if form.channels_last:
                values = np.array(values, ndmin=4).transpose(TO_CHANNELS_LAST)
            return self.file.constant(values.astype(np.float32))
        if form in self._tensors[name]:
            return self._tensors[name][form]

        own = self.own_form(name)
        if own.channels_last != form.channels_last:
            source = self.read(name, form._replace(channels_last=own.channels_last))
            order = self.file.integers(TO_CHANNELS_LAST if form.channels_last else TO_CHANNELS_FIRST)
            return self.file.add("TRANSPOSE", [source, order], self.new(name, form))
        operator = "QUANTIZE" if form.quantization else "DEQUANTIZE"  # the first also goes between two quantizations
        return self.file.add(operator, [self._tensors[name][own]], self.new(name, form))
