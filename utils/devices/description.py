"""The one description of a device, which every back end takes and gives back."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from utils.devices.grammar import parse_device
from utils.errors import DeviceError
from utils.settings import RuntimeSettings


@dataclass(frozen=True)
class DeviceInfo:
    device_type: str = "cpu"  # or gpu, tensorrt, opencl, mps; "auto" until a back end has chosen
    device_id: int = 0
    precision_mode: str = "origin"  # or fp16
    enable_gl_texture: bool = False
    gl_context: int | None = None
    gl_display: int | None = None

    @property
    def enable_fp16(self) -> bool:
        return self.precision_mode == "fp16"

    @property
    def rank_id(self) -> int:
        return launcher_rank()[0]

    @property
    def group_size(self) -> int:
        return launcher_rank()[1]

    def to_dict(self) -> dict[str, object]:
        return {**vars(self), "enable_fp16": self.enable_fp16, "rank_id": self.rank_id, "group_size": self.group_size}

    def chosen(self, device_type: str) -> DeviceInfo:
        """What "auto" has come to."""
        return replace(self, device_type=device_type, device_id=0 if device_type == "cpu" else self.device_id)

    def __str__(self) -> str:
        name = self.device_type if self.device_type in ("cpu", "mps") else f"{self.device_type}:{self.device_id}"
        return name + (" in fp16" if self.enable_fp16 else "")

    def refusal(self, backend: str, reason: str) -> DeviceError:
        return DeviceError(f"{backend} cannot run on {self}: {reason}")


def launcher_rank() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    if not {"RANK", "WORLD_SIZE"} <= set(os.environ):
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def describe_device(settings: RuntimeSettings) -> DeviceInfo:
    kind, ids, _ = parse_device(settings.device)
    named = "gpu" if settings.device_type == "cuda" else settings.device_type
    # A bare id is a GPU's, whichever way that GPU is driven.
    if (kind and named and kind != named) or (ids and settings.device_id not in (None, *ids)):
        raise DeviceError(f"--device {settings.device} contradicts --device-type or --device-id. Give only one.")
    if settings.enable_fp16 and settings.precision_mode == "origin":
        raise DeviceError("--enable-fp16 (--half) contradicts --precision-mode origin. Give only one.")
    if (settings.gl_context or settings.gl_display) and not settings.enable_gl_texture:
        raise DeviceError("gl_context and gl_display do nothing without enable_gl_texture. Turn that on.")

    ids = ids if settings.device_id is None else [settings.device_id]
    kind = kind or named or ("gpu" if ids else "auto")
    local_rank = int(os.environ.get("LOCAL_RANK", 0)) if launcher_rank()[1] > 1 else 0
    if kind in ("cpu", "mps") and any(ids):
        raise DeviceError(f"there is only one {kind} device, and its id is 0. Leave the id out.")
    device_id = ids[local_rank % len(ids)] if ids else 0 if kind in ("cpu", "mps") else local_rank
    context, display = (int(each, 0) if each else None for each in (settings.gl_context, settings.gl_display))
    mode = "fp16" if settings.enable_fp16 else settings.precision_mode or "origin"
    return DeviceInfo(kind, device_id, mode, settings.enable_gl_texture, context, display)
