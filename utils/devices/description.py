"""The one description of a device, which every back end takes and gives back."""

from __future__ import annotations

from dataclasses import dataclass, replace

from utils.core.rank import process_rank
from utils.devices.cpu import usable_cores
from utils.errors import DeviceError


@dataclass(frozen=True)
class DeviceInfo:
    device_type: str = "cpu"  # or gpu, tensorrt, opencl, mps; "auto" until a back end has chosen
    device_id: int = 0
    precision_mode: str = "origin"  # or fp16
    enable_gl_texture: bool = False
    gl_context: int | None = None
    gl_display: int | None = None
    threads: int | None = None  # as it was asked for

    @property
    def thread_count(self) -> int:
        """For the network. Left alone, most runtimes count the host's cores, even in a container."""
        return min(self.threads or usable_cores(), usable_cores())

    @property
    def enable_fp16(self) -> bool:
        return self.precision_mode == "fp16"

    @property
    def rank_id(self) -> int:
        return process_rank().rank

    @property
    def group_size(self) -> int:
        return process_rank().count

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
