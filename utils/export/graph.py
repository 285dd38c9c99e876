"""The network as an export holds it, with its output in a layout that other programs parse."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import torch
from torch import Tensor, nn

from models.detector import DetectionModel, folded_copy
from models.heads import Cells
from models.second_look import restore_look
from utils.core.crops import CROP_SIDE
from utils.inference.backends.torch_backend import CONFIG, check_torchscript
from utils.inference.letterbox import input_shape
from utils.storage.card import ModelCard

LOOK_BATCH = 8  # crops. It is fixed, so that every runtime takes it and none plans its memory again.


class Traced(nn.Module):
    """A network that is exported, with the card that describes its input."""

    def __init__(self, card: ModelCard) -> None:
        super().__init__()
        self.card = card

    def example(self) -> Tensor:
        dtype = torch.float16 if self.card.precision == "fp16" else torch.float32
        return torch.zeros(input_shape(self.card), dtype=dtype)


class LookGraph(Traced):
    """A detector's second look. Its export is carried in the metadata of the detector's."""

    def __init__(self, detector: DetectionModel, batch_size: int = LOOK_BATCH) -> None:
        size = CROP_SIDE, CROP_SIDE
        super().__init__(ModelCard((), 1, CROP_SIDE, size=size, batch_size=batch_size, layout="look"))
        self.network = folded_copy(restore_look(detector)).to(memory_format=torch.contiguous_format)
        self.eval()

    def forward(self, crops: Tensor) -> Tensor:
        return self.network(crops)


class Graph(Traced):
    def __init__(self, model: DetectionModel, card: ModelCard) -> None:
        super().__init__(card)
        self.model = model.folded().to(memory_format=torch.contiguous_format)
        if card.precision == "fp16":
            self.model.half_weights()
        self.eval()

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        cells = self.model.cells(images)
        geometry = self.model.geometry(cells)
        output = self._output(cells._replace(boxes_xyxy=geometry["boxes_xyxy"]), geometry.get("fields"))
        return (output, geometry["prototypes"]) if "prototypes" in geometry else output

    def _output(self, cells: Cells, shape_fields: Tensor | None) -> Tensor:
        """A row for each cell. The fields of its shape come last."""
        shape = [] if shape_fields is None else [shape_fields]
        if self.card.nms:  # the NMS that is appended to the ONNX graph takes corners
            return torch.cat([cells.boxes_xyxy, cells.scores()], 2)
        top_left, bottom_right = cells.boxes_xyxy.split([2, 2], 2)
        box = [(top_left + bottom_right) * 0.5, bottom_right - top_left]
        if self.card.layout == "yolov8":
            return torch.cat([*box, cells.scores(), *shape], 2).transpose(1, 2)
        classes = cells.class_logits.sigmoid()
        if cells.object_logits is not None:
            return torch.cat([*box, cells.object_logits.sigmoid(), classes, *shape], 2)
        # Programs filter by objectness first and multiply later, so the best score serves as objectness.
        best = classes.amax(2, keepdim=True) + 1e-7
        return torch.cat([*box, best, classes / best, *shape], 2)


@contextmanager
def tracing() -> Iterator[None]:
    check_torchscript()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # if the trace is wrong, the export's check finds it
        yield


def torchscript_bytes(graph: Traced) -> bytes:
    card, file = graph.card, BytesIO()
    config = {
        **card.metadata(),
        "shape": graph.example().shape,
        "stride": card.stride,
        "names": dict(enumerate(card.names)),
    }
    with tracing():
        torch.jit.save(torch.jit.trace(graph, graph.example(), check_trace=False), file, {CONFIG: json.dumps(config)})
    return file.getvalue()
