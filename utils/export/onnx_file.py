"""From a graph to one ONNX file."""

import tempfile
from io import BytesIO
from pathlib import Path

import numpy as np
import onnx
import torch

from utils.core.extras import import_onnxruntime
from utils.errors import InputError
from utils.export.graph import Traced, tracing
from utils.inference.options import exported_thresholds
from utils.storage.card import ModelCard


def to_onnx(graph: Traced, opset: int) -> onnx.ModelProto:
    card, file = graph.card, BytesIO()
    cell_axis = 2 if card.layout == "yolov8" and not card.nms else 1
    axes = {
        "images": {0: "batch", 2: "height", 3: "width"},
        "output0": {0: "batch", cell_axis: "anchors"},
    }
    if card.task.name == "masks":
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


# Non-maximum suppression, with an output of fixed size.
# B images, N cells, C classes. Only operators whose form is the same in opsets 12 to 20.
NMS = """
nms (float[B, N, fields] cells) => (float[{batch}, {count}, 6] output0)
<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] four = {{4}}, int64[1] end = {{{fields}}},
 int64[1] most = {{{max_det}}}, int64[2] image_and_cell = {{0, 2}}, int64[3] row = {{0, 1, -1}},
 int64[3] per_class = {{1, -1, 1}}, int64[{classes}] ids = {{{ids}}}, int64[3] six = {{1, 1, 6}},
 float[1] iou = {{{iou_thres:.9f}}}, float[1] conf = {{{conf_thres:.9f}}}, float[1] nothing = {{0.0}},
 float[{classes}] thresholds = {{{thresholds}}}>
{{
    boxes = Slice(cells, zero, four, two)
    scores = Slice(cells, four, end, two)
    top_score, best_class = TopK(scores, one)
    threshold = Gather(thresholds, best_class)
    passes = Greater(top_score, threshold)
    best = Where(passes, top_score, nothing)
    best_row = Reshape(best, row)
    class_row = Reshape(best_class, row)
    id_column = Reshape(ids, per_class)
    is_best = Equal(class_row, id_column)
    by_class = Where(is_best, best_row, nothing)
    chosen = NonMaxSuppression(boxes, {rivals}, most, iou, conf)

    places = Gather<axis = 1>(chosen, image_and_cell)
    chosen_scores = GatherND(best, places)
    zeros = Mul(best, nothing)
    kept = ScatterND(zeros, places, chosen_scores)
    shape = Shape(kept)
    cell_count = Gather(shape, one)
    count = Min(cell_count, most)
    top, order = TopK<axis = 1>(kept, count)

    class_float = Cast<to = 1>(best_class)
    rows = Concat<axis = 2>(boxes, best, class_float)
    row_order = Tile(order, six)
    top_rows = GatherElements<axis = 1>(rows, row_order)
    is_kept = Greater(top, nothing)
    output0 = Where(is_kept, top_rows, nothing)
}}
"""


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


def append_nms(model: onnx.ModelProto, card: ModelCard) -> onnx.ModelProto:
    """(B, N, 4 + C) corners and scores -> (B, max_det, 6) rows of x1, y1, x2, y2, confidence, class; then zeros."""
    assert card.nms
    graph, classes = model.graph, len(card.names)
    cell_count = graph.output[0].type.tensor_type.shape.dim[1].dim_value
    thresholds = np.broadcast_to(exported_thresholds(card), classes)
    text = NMS.format(
        batch=card.batch_size or "batch",
        count=min(cell_count, card.nms["max_det"]) if cell_count else "detections",
        fields=4 + classes,
        classes=classes,
        ids=", ".join(map(str, range(classes))),
        thresholds=", ".join(f"{threshold:.9f}" for threshold in thresholds),
        rivals="best_row" if card.nms["agnostic"] else "by_class",
        **card.nms,
    )
    tail = onnx.compose.add_prefix_graph(onnx.parser.parse_graph(text), "nms/", rename_outputs=False)
    for node in graph.node:
        node.output[:] = [tail.input[0].name if name == "output0" else name for name in node.output]
    graph.node.extend(tail.node)
    graph.initializer.extend(tail.initializer)
    graph.output[0].CopyFrom(tail.output[0])
    return model
