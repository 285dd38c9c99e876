"""The facts about a machine, as plain data. probe.py gathers them and diagnosis.py judges them."""

from dataclasses import dataclass

from utils.devices.architectures import Capability


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_mb: float | None = None
    capability: Capability | None = None  # an old driver does not tell
    kernel_error: str | None = None  # why a small convolution failed on it


@dataclass(frozen=True)
class Machine:
    torch_version: str
    torch_cuda: str | None = None  # the CUDA runtime inside the torch wheel
    torch_hip: str | None = None  # likewise for ROCm
    arch_list: tuple[str, ...] = ()
    gpus: tuple[Gpu, ...] = ()  # as torch sees them; the position is the id
    driver_gpus: tuple[Gpu, ...] = ()  # as nvidia-smi sees them, whatever torch does
    driver: str | None = None
    driver_cuda: str | None = None  # the newest CUDA that the driver can run
    driver_error: str | None = None  # what nvidia-smi said, if it failed
    pci_nvidia: bool = False  # an NVIDIA card is plugged in, driver or not
    nvcc: str | None = None
    cuda_visible_devices: str | None = None
    mps: bool = False
    torchvision_error: str | None = None  # why its NMS failed on a GPU that works
    system: str = "Linux"
    processor: str = "x86_64"
    rosetta: bool = False  # an Intel Python on Apple silicon
    jetson: bool = False
    shared_memory_mb: float | None = None
    python: str = "python"  # how to start this Python, for the commands in fixes


def version_tuple(version: str | None) -> tuple[int, ...]:
    """'580.65.06' -> (580, 65, 6)."""
    return tuple(int(part) for part in (version or "").split(".") if part.isdecimal())
