"""Open a checkpoint of any family, and build its detector."""

from dataclasses import replace
from pathlib import Path

import torch

from models.definition import Definition, parse_definition, read_definition
from models.detector import DetectionModel
from models.importers.torch_file import ADVICE, Inert, open_torch_file
from models.importers.yolov5 import import_yolov5
from models.importers.yolox import STEM, import_yolox
from utils.core.input_spec import OWN_RANGE
from utils.core.yaml_files import Node
from utils.errors import InputError
from utils.storage.checkpoints import Checkpoint, load_checkpoint
from utils.storage.run_folders import is_shipped, locate_start

ZIP_START, PICKLE_START = b"PK\x03\x04", b"\x80"


def open_checkpoint(path: Path) -> Checkpoint:
    """Ours, YOLOv5's or YOLOX's, told apart by content."""
    with path.open("rb") as stream:
        start = stream.read(4)
    # A safetensors file starts with its header's length, whose first byte may by chance be a pickle's.
    if start.startswith(PICKLE_START) and path.suffix.lower() != ".safetensors":
        raise InputError(f"{path}: is refused, as a bare pickle could run code. Nothing was run. {ADVICE}")
    if start != ZIP_START:
        checkpoint = load_checkpoint(path)
        # The shipped weights saw only 8-bit images, but their format cannot say so.
        return replace(checkpoint, input_spec=OWN_RANGE) if is_shipped(path) else checkpoint
    with open_torch_file(path) as file:
        content = file.load()
        model = content.get("model", content)
        if isinstance(model, Inert):
            return import_yolov5(file, content)
        if STEM in model:
            return import_yolox(file, model)
    raise InputError(f"{path}: holds only tensors, and not those of YOLOX, so its model is unknown. {ADVICE}")


def stored_definition(checkpoint: Checkpoint, path: Path) -> Definition:
    return parse_definition(Node.of(checkpoint.definition, str(path)))


def start_definition(start: str, cfg: str | None) -> Definition:
    """The model that --weights and --cfg stand for."""
    path, cfg = locate_start(start, cfg)
    return stored_definition(open_checkpoint(path), path) if path and not cfg else read_definition(cfg or "n")


def restore_model(checkpoint: Checkpoint, path: Path) -> DetectionModel:
    with torch.random.fork_rng([]):  # drawing the initial weights must not change the caller's random state
        model = DetectionModel(stored_definition(checkpoint, path), checkpoint.names, checkpoint.task)
    model.origins, model.input_spec = checkpoint.origins, checkpoint.input_spec
    model.look_weights = checkpoint.look_weights
    try:
        model.load_state_dict(checkpoint.weights)
    except RuntimeError:
        raise InputError(
            f"{path}: its weights do not fit its own model, so it is damaged or was made by altered code. "
            "Use another copy."
        ) from None
    return model
