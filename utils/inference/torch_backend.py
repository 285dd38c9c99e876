"""Run a detector with torch."""

import torch

from models.detector import Detector
from utils.boxes import Floats
from utils.images import Pixels
from utils.torch_utils import network_input


class TorchBackend:
    def __init__(self, model: Detector, device: torch.device) -> None:
        self.names = model.names
        self.stride = model.definition.stride
        self._device = device
        self._model = model.folded().to(device)

    @torch.inference_mode()
    def __call__(self, images: Pixels) -> tuple[Floats, Floats]:
        boxes, logits = self._model(network_input(torch.from_numpy(images).to(self._device)))
        return boxes.cpu().numpy(), logits.sigmoid().cpu().numpy()
