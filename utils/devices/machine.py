"""The facts about a machine and about NVIDIA's architectures. probe.py gathers them and diagnosis.py judges them."""

import re
from dataclasses import dataclass

Capability = tuple[int, int]

FIRST_CAPABILITY = {
    "Kepler": (3, 0),
    "Maxwell": (5, 0),
    "Pascal": (6, 0),
    "Volta": (7, 0),
    "Turing": (7, 5),
    "Ampere": (8, 0),
    "Ada": (8, 9),
    "Hopper": (9, 0),
    "Blackwell": (10, 0),
}
LAST_KNOWN_MAJOR = 12
JETSON = {(5, 3), (6, 2), (7, 2), (8, 7)}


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


def architecture(capability: Capability) -> str:
    names = [name for name, first in FIRST_CAPABILITY.items() if capability >= first]
    return names[-1] if names and capability[0] <= LAST_KNOWN_MAJOR else "unknown"


def fast_precisions(capability: Capability, name: str) -> list[str]:
    """Best first."""
    if capability >= (8, 0):
        return ["bf16", "fp16", "fp32"]
    # These report 7.5 as a T4 does, but have no tensor cores, and have given NaN in fp16 convolutions.
    if re.search(r"GTX 16|\bT(400|500|550|600|1000|1200|2000)\b", name):
        return ["fp32"]
    return ["fp16", "fp32"] if capability >= (7, 0) or capability in ((5, 3), (6, 0), (6, 2)) else ["fp32"]


def entry_capability(entry: str) -> Capability:
    """'sm_86' -> (8, 6); 'compute_120a' -> (12, 0)."""
    return divmod(int(re.sub(r"\D", "", entry)), 10)


def runs_on(entry: str, capability: Capability, cuda: tuple[int, ...]) -> bool:
    """Whether one entry of torch's arch list, built with that CUDA version, serves a card."""
    built = entry_capability(entry)
    if entry.endswith("a"):
        return built == capability
    if entry.startswith("compute_") and not entry.endswith("f"):  # PTX, which the driver compiles for any later card
        return built <= capability
    if JETSON & {built, capability} and not (capability == (8, 7) and cuda >= (13, 2)):
        return built == capability
    return built[0] == capability[0] and built[1] <= capability[1]
