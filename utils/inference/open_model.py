"""From the settings of val or detect to a back end that is ready to run."""

from pathlib import Path
from typing import NamedTuple

from models.restore import open_checkpoint, restore_model
from utils.checkpoints import Checkpoint
from utils.inference.letterbox import fit_imgsz
from utils.inference.predict import Backend
from utils.inference.torch_backend import TorchBackend
from utils.runs import choose_weights
from utils.settings import InferenceSettings
from utils.torch_utils import select_device


class OpenModel(NamedTuple):
    path: Path
    checkpoint: Checkpoint
    backend: Backend
    imgsz: int


def open_model(settings: InferenceSettings) -> OpenModel:
    device = select_device(settings.device)
    path = choose_weights(settings.weights)
    checkpoint = open_checkpoint(path)
    backend = TorchBackend(restore_model(checkpoint, path), device, checkpoint.centered)
    return OpenModel(path, checkpoint, backend, fit_imgsz(settings.imgsz or checkpoint.imgsz, backend.stride))
