"""From a graph to one ONNX file."""

import tempfile
from io import BytesIO
from pathlib import Path

import onnx
import torch

from models.shape_heads import MaskHead
from utils.core.extras import import_onnxruntime
from utils.errors import InputError
from utils.export.graph import Graph, tracing
from utils.export.onnx_nms import append_nms
from utils.storage.card import ModelCard


def to_onnx(graph: Graph, opset: int) -> onnx.ModelProto:
    card, file = graph.card, BytesIO()
    cell_axis = 2 if card.layout == "yolov8" and not card.nms else 1
    axes = {
        "images": {0: "batch", 2: "height", 3: "width"},
        "output0": {0: "batch", cell_axis: "anchors"},
    }
    if isinstance(graph.model.shape_head, MaskHead):
        axes["output1"] = {0: "batch", 2: "mask_height", 3: "mask_width"}
    try:
        with tracing():
            # The tracing exporter: the newer one takes ten times as long, and writes no opset below 18.
            torch.onnx.export(
                graph,
                (graph.example(),),
                file,  # type: ignore[arg-type]
                input_names=["images"],
                output_names=[name for name in axes if name != "images"],
                dynamic_axes=None if card.size else axes,
                opset_version=opset,
                dynamo=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"this model has no ONNX form at --opset {opset}: {error}. Try --opset 20.") from None
    model = onnx.load_from_string(file.getvalue())
    _drop_default_pool_dilations(model)
    if card.precision != "fp16":  # for the CPU, the folding would add casts
        model = _fold_constants(model)
    return append_nms(model, card) if card.nms else model


def onnx_bytes(model: onnx.ModelProto, card: ModelCard) -> bytes:
    onnx.helper.set_model_props(model, card.metadata())
    # ONNX Runtime lists all of its own operator sets, which other readers stumble over.
    (standard,) = [opset.version for opset in model.opset_import if not opset.domain]
    del model.opset_import[:]
    model.opset_import.add(version=standard)
    return model.SerializeToString()


def _drop_default_pool_dilations(model: onnx.ModelProto) -> None:
    """MindSpore Lite refuses this attribute of MaxPool, even at its default."""
    pools = [node for node in model.graph.node if node.op_type == "MaxPool"]
    for pool in pools:
        for attribute in list(pool.attribute):
            if attribute.name == "dilations" and set(attribute.ints) == {1}:
                pool.attribute.remove(attribute)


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
