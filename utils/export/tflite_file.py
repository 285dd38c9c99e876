"""A .tflite file, which is a flatbuffer of tensors and of the operators between them."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, DTypeLike, NDArray

SCHEMA_VERSION = 3
LAST_SHORT_CODE = 127  # an operator's code was once a byte, and old readers still take that


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, len(self.data))  # the schema asks for it, but its Python code leaves it out
        return super().Pack(builder)


class TfliteFile:
    """A tensor is known by its index."""

    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[], name="main")
        self._buffers = [schema.BufferT()]  # tensors with no content point to this empty one
        self._codes: list[int] = []

    def shape(self, tensor: int) -> list[int]:
        return list(self._graph.tensors[tensor].shape)

    def tensor(
        self, shape: Sequence[int], dtype: DTypeLike = np.float32, quantization: Any = None, buffer: int = 0
    ) -> int:
        index, kind = len(self._graph.tensors), getattr(schema.TensorType, np.dtype(dtype).name.upper())
        self._graph.tensors.append(schema.TensorT(list(shape), kind, buffer, f"tensor{index}", quantization))
        return index

    def constant(self, values: NDArray[Any], quantization: Any = None) -> int:
        return self.tensor(values.shape, values.dtype, quantization, self._buffer(values.tobytes()))

    def integers(self, values: ArrayLike) -> int:
        """A constant that is an operator's argument, such as a shape."""
        return self.constant(np.asarray(values, np.int32))

    def add(self, operator: str, inputs: Sequence[int], output: int, options: Any = None) -> int:
        """`operator` is a name from the schema's BuiltinOperator. Returns `output`."""
        code = getattr(schema.BuiltinOperator, operator)
        if code not in self._codes:
            self._codes.append(code)
        options_type = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T")) if options else 0
        entry = schema.OperatorT(self._codes.index(code), list(inputs), [output], options_type, options)
        self._graph.operators.append(entry)
        return output

    def to_bytes(self, inputs: dict[str, int], outputs: dict[str, int], metadata: dict[str, str]) -> bytes:
        graph = self._graph
        graph.inputs, graph.outputs = list(inputs.values()), list(outputs.values())
        for name, tensor in (inputs | outputs).items():
            graph.tensors[tensor].name = name
        ends = [[schema.TensorMapT(name, tensor) for name, tensor in named.items()] for named in (inputs, outputs)]
        model = schema.ModelT(
            version=SCHEMA_VERSION,
            operatorCodes=[schema.OperatorCodeT(min(code, LAST_SHORT_CODE), builtinCode=code) for code in self._codes],
            subgraphs=[graph],
            metadata=[schema.MetadataT(key, self._buffer(text.encode())) for key, text in metadata.items()],
            buffers=self._buffers,
            signatureDefs=[schema.SignatureDefT(*ends, "serving_default")],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _buffer(self, content: bytes) -> int:
        self._buffers.append(_AlignedBuffer(np.frombuffer(content, np.uint8)))
        return len(self._buffers) - 1


def scaled_by(scales: ArrayLike, zero_point: int = 0, axis: int = 0) -> Any:
    """A tensor's quantization: one scale, or one for each channel along `axis`."""
    scales = np.asarray(scales, np.float32).reshape(-1)
    zero_points = np.full(len(scales), zero_point, np.int64)
    return schema.QuantizationParametersT(scale=scales, zeroPoint=zero_points, quantizedDimension=axis)
