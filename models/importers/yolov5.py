"""YOLOv5's checkpoints, which are pickles of whole modules."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from models.arguments import ACTIVATION_NAMES
from models.blocks import BATCH_NORM_EPS
from models.definition import KEYS, parse_definition
from models.importers.torch_file import ADVICE, Inert, TorchFile
from utils.core.yaml_files import Node
from utils.errors import InputError
from utils.storage.checkpoints import Checkpoint
from utils.storage.pretrained import YOLOV5


def import_yolov5(file: TorchFile, content: dict[str, Any]) -> Checkpoint:
    model = content.get("ema") or content["model"]  # an unfinished run has both
    modules = dict(_walk(model, ""))
    weights: dict[str, Tensor] = {}
    for prefix, module in modules.items():
        if module.kind != "Detect":  # its anchors go into the definition, and its grids are caches
            records = module.state["_parameters"] | module.state["_buffers"]
            weights |= {prefix + name: file.tensor(record) for name, record in records.items() if record is not None}
        if "BatchNorm" in module.kind:  # our epsilon is fixed, so any difference goes into the variance
            weights[f"{prefix}running_var"] += module.state["eps"] - BATCH_NORM_EPS

    (head,) = [module.state for module in modules.values() if module.kind == "Detect"]
    # Not the YAML's anchors: they are out of date once a run has fitted its own.
    anchors = file.tensor(head["_buffers"]["anchors"]) * file.tensor(model.state["stride"]).view(-1, 1, 1)
    layout = {key: value for key, value in model.state["yaml"].items() if key in KEYS and value is not None}
    layout |= {"anchors": anchors.flatten(1).tolist(), "activation": _activation(file, modules)}
    definition = parse_definition(Node.of(layout, str(file.path)))

    names_by_id = model.state["names"]  # a list or a dict
    names = [str(names_by_id[class_id]) for class_id in range(head["nc"])]
    train_options = content.get("opt") or {}
    imgsz = train_options.get("imgsz") or 20 * definition.stride  # 640, or 1280 for a P6 model
    return Checkpoint(
        definition.to_dict(), names, int(imgsz), {}, "", {}, weights, [YOLOV5.origin(file.path)], centered=True
    )


def _walk(module: Inert, prefix: str) -> Iterator[tuple[str, Inert]]:
    yield prefix, module
    for name, child in module.state["_modules"].items():
        if child is not None:
            yield from _walk(child, f"{prefix}{name}.")


def _activation(file: TorchFile, modules: dict[str, Inert]) -> str:
    """From the blocks themselves, since users change it in the code as often as in the YAML."""
    activations = {
        f"LeakyReLU({module.state['negative_slope']})" if module.kind == "LeakyReLU" else module.kind
        for module in modules.values()
        if module.kind in ACTIVATION_NAMES
    }
    if len(activations) != 1:
        raise InputError(f"{file.path}: has {len(activations)} kinds of activation, not one. {ADVICE}")
    return activations.pop()
