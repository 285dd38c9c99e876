"""From a graph to one ONNX file."""

import tempfile
from io import BytesIO
from pathlib import Path

import onnx
import torch

from utils.core.extras import import_onnxruntime
from utils.errors import InputError
from utils.export.graph import Graph, tracing
from utils.export.onnx_nms import append_nms
from utils.storage.card import ModelCard


def to_onnx(graph: Graph, opset: int) -> onnx.ModelProto:
    card, file = graph.card, BytesIO()
    axes = {
        "images": {0: "batch", 2: "height", 3: "width"},
        "output0": {0: "batch", 2 if card.layout == "yolov8" and not card.nms else 1: "anchors"},
    }
    try:
        with tracing():
            # The tracing exporter: the newer one takes ten times as long, and writes no opset below 18.
            torch.onnx.export(
                graph,
                (graph.example(),),
                file,  # type: ignore[arg-type]
                input_names=["images"],
                output_names=["output0"],
                dynamic_axes=None if card.size else axes,
                opset_version=opset,
                dynamo=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"this model has no ONNX form at --opset {opset}: {error}. Try --opset 20.") from None
    model = onnx.load_from_string(file.getvalue())
    for node in model.graph.node:  # MindSpore Lite refuses this attribute, even at its default
        for attribute in [each for each in node.attribute if each.name == "dilations" and set(each.ints) == {1}]:
            if node.op_type == "MaxPool":
                node.attribute.remove(attribute)
    if card.precision != "fp16":  # for the CPU, the folding would add casts
        model = _fold_constants(model)
    return append_nms(model, card) if card.nms else model


def onnx_bytes(model: onnx.ModelProto, card: ModelCard) -> bytes:
    onnx.helper.set_model_props(model, card.metadata())
    # ONNX Runtime lists all of its own operator sets, which other readers stumble over.
    (standard,) = [each.version for each in model.opset_import if not each.domain]
    del model.opset_import[:]
    model.opset_import.add(version=standard)
    return model.SerializeToString()


def _fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """With a fixed shape, the cells' centres become constants, and only plain operators are left."""
    runtime = import_onnxruntime()
    with tempfile.TemporaryDirectory() as scratch:
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(scratch, "folded.onnx"))
        options.log_severity_level = 3
        runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
