"""A checkpoint is one safetensors file: data, never code. docs/formats.md describes it."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from utils.core.credentials import without_secrets
from utils.core.files import write_atomic
from utils.core.geometry.task_spec import ONLY_BOXES, TaskSpec
from utils.core.input_spec import OWN_RANGE, InputSpec
from utils.core.migrations import FORMATS, migrated
from utils.errors import InputError
from utils.storage.preprocessing import preprocessing, read_preprocessing

METADATA_KEY = "lookonce"
TENSOR_GROUPS = ("weights", "look_weights", "images", "state_tensors")
FROZEN_PREFIX = "encoder."  # of the weights that no run changes. They are stored in fp16.
LEARNT_PREFIX = "encoder.learnt."  # of the exceptions
FROZEN_FILE = "frozen.safetensors"  # holds them for the checkpoints beside it that do not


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
    task: TaskSpec = ONLY_BOXES
    input_spec: InputSpec = OWN_RANGE
    # Hashes of the images that it was trained on and that were held out; empty before format 3.
    images: Mapping[str, Tensor] = field(default_factory=dict)
    # A second look: the fields of its LookCard, and its network. `last` has at most that of the run's start, to resume.
    second_look: dict[str, Any] | None = None
    look_weights: Mapping[str, Tensor] = field(default_factory=dict)
    # Only `last` has these two.
    state: dict[str, Any] | None = None
    state_tensors: Mapping[str, Tensor] = field(default_factory=dict)


def save_checkpoint(path: Path, checkpoint: Checkpoint, frozen_digest: str | None = None) -> None:
    """With the digest that `save_frozen` gave, the frozen weights are left out, so that the file stays small."""
    header = dict(vars(checkpoint))
    frozen = frozen_weights(checkpoint.weights)
    header["weights"] = without_frozen(checkpoint.weights)
    if frozen_digest:
        header["frozen_digest"] = frozen_digest
    else:
        header["weights"] |= {name: tensor.half() for name, tensor in frozen.items()}
    tensors = {
        f"{group}/{name}": tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for group in TENSOR_GROUPS
        for name, tensor in header.pop(group).items()
    }
    header["task"] = checkpoint.task.to_dict()
    header["preprocessing"] = preprocessing(header.pop("centered"), header.pop("input_spec"))
    metadata = json.dumps({"format": FORMATS["checkpoint"], **header})
    write_atomic(path, safetensors.torch.save(tensors, {METADATA_KEY: metadata}))


def frozen_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if _is_frozen(name)}


def without_frozen(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if not _is_frozen(name)}


def _is_frozen(name: str) -> bool:
    return name.startswith(FROZEN_PREFIX) and not name.startswith(LEARNT_PREFIX)


def save_frozen(folder: Path, frozen: Mapping[str, Tensor]) -> str:
    """Returns their digest."""
    tensors = {name: tensor.cpu().half().contiguous() for name, tensor in frozen.items()}
    write_atomic(folder / FROZEN_FILE, safetensors.torch.save(tensors))
    return tensors_digest(tensors)


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    """Of their values in fp16."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].cpu().half().contiguous().numpy().data)
    return digest.hexdigest()[:24]


def load_checkpoint(path: Path) -> Checkpoint:
    advice = "Give the best.safetensors or last.safetensors of a Lookonce run, a YOLOv5 .pt or a YOLOX .pth."
    groups: dict[str, dict[str, Tensor]] = {group: {} for group in TENSOR_GROUPS}
    try:
        with safetensors.safe_open(path, "pt") as file:
            if METADATA_KEY not in (file.metadata() or {}):
                raise InputError(f"{path}: is a safetensors file, but not a Lookonce checkpoint. {advice}")
            header = json.loads(file.metadata()[METADATA_KEY])
            for key in file.keys():  # noqa: SIM118 - not a dict
                group, _, name = key.partition("/")
                groups[group][name] = file.get_tensor(key).clone()  # the file may be replaced while it is in use
        if "frozen_digest" in header:
            groups["weights"] |= _load_frozen(path, header.pop("frozen_digest"))
        header = migrated("checkpoint", header.pop("format"), header | groups, path)
        header |= read_preprocessing(header.pop("preprocessing"))
        header["task"] = TaskSpec.from_dict(header["task"])
        header["settings"] = without_secrets(header["settings"])  # a stored run's data may be a URL with a key
        return Checkpoint(**header)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error}). Check the path and its permissions.") from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        raise InputError(f"{path}: is cut off, damaged or not a checkpoint. {advice}") from None


def _load_frozen(checkpoint_path: Path, digest: str) -> dict[str, Tensor]:
    path = checkpoint_path.with_name(FROZEN_FILE)
    with suppress(OSError, safetensors.SafetensorError):
        frozen = safetensors.torch.load(path.read_bytes())
        if tensors_digest(frozen) == digest:
            return frozen
    raise InputError(
        f"{checkpoint_path}: was saved in the middle of a run, and needs that run's {FROZEN_FILE} beside it, "
        "which is missing or damaged. Copy it there too, or use best.safetensors, which needs no other file."
    )
