"""A checkpoint is one safetensors file: data, never code. docs/formats.md describes it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from utils.core.files import write_atomic
from utils.errors import InputError
from utils.storage.preprocessing import is_centered, preprocessing

FORMAT = 3
METADATA_KEY = "lookonce"
TENSOR_GROUPS = ("weights", "images", "state_tensors")


@dataclass(frozen=True)
class Checkpoint:
    definition: dict[str, Any]  # in the form of a model YAML
    names: list[str]
    imgsz: int
    settings: dict[str, Any]  # of the run that made it
    fingerprint: str  # of the data that it was trained on
    metrics: dict[str, float]
    weights: Mapping[str, Tensor]
    origins: list[dict[str, str]] = field(default_factory=list)  # outside weights in it: `name` and `licence`
    centered: bool = False  # whether it expects the image in the middle of its padding
    thresholds: dict[str, float] = field(default_factory=dict)  # of confidence, by class name
    # Hashes of the images that it was trained on and that were held out; empty before format 3.
    images: Mapping[str, Tensor] = field(default_factory=dict)
    # Only `last` has these two.
    state: dict[str, Any] | None = None
    state_tensors: Mapping[str, Tensor] = field(default_factory=dict)


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    header = dict(vars(checkpoint))
    tensors = {
        f"{group}/{name}": tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for group in TENSOR_GROUPS
        for name, tensor in header.pop(group).items()
    }
    metadata = json.dumps({"format": FORMAT, "preprocessing": preprocessing(header.pop("centered")), **header})
    write_atomic(path, safetensors.torch.save(tensors, {METADATA_KEY: metadata}))


def load_checkpoint(path: Path) -> Checkpoint:
    advice = "Give the best.safetensors or last.safetensors of a Lookonce run, a YOLOv5 .pt or a YOLOX .pth."
    groups: dict[str, dict[str, Tensor]] = {group: {} for group in TENSOR_GROUPS}
    try:
        with safetensors.safe_open(path, "pt") as file:
            if METADATA_KEY not in (file.metadata() or {}):
                raise InputError(f"{path}: is a safetensors file, but not a Lookonce checkpoint. {advice}")
            header = json.loads(file.metadata()[METADATA_KEY])
            if header.pop("format") > FORMAT:
                raise InputError(f"{path}: was written by a newer Lookonce. Upgrade to open it.")
            for key in file.keys():  # noqa: SIM118 - not a dict
                group, _, name = key.partition("/")
                groups[group][name] = file.get_tensor(key).clone()  # the file may be replaced while it is in use
        header["centered"] = is_centered(header.pop("preprocessing"))
        return Checkpoint(**header, **groups)  # type: ignore[arg-type]
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error}). Check the path and its permissions.") from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        raise InputError(f"{path}: is cut off, damaged or not a checkpoint. {advice}") from None
