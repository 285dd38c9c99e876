"""Non-maximum suppression as ONNX operators, with an output of fixed size."""

import numpy as np
import onnx

from utils.inference.class_settings import exported_thresholds
from utils.storage.card import ModelCard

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
