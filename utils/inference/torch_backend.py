"""Run a detector with torch."""

import torch

from models.detector import Detector
from utils.boxes import Floats
from utils.images import Pixels
from utils.torch_utils import network_input


class TorchBackend:
    def __init__(self, model: Detector, device: torch.device, centered: bool = False) -> None:
        self.names = model.names
        self.stride = model.definition.stride
        self.centered = centered
        self._device = device
        self._model = model.folded().to(device)

    @torch.inference_mode()
    def __call__(self, images: Pixels) -> tuple[Floats, Floats]:
        cells = self._model.cells(network_input(torch.from_numpy(images).to(self._device)))
        return cells.boxes_xyxy.cpu().numpy(), cells.scores().cpu().numpy()
