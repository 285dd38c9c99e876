"""Judge a machine's facts: what stops torch from using its GPUs, and the command that fixes it.

Pure functions of a Machine, so that any machine can be a row in a test.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from utils.devices.machine import Capability, Gpu, Machine, architecture, entry_capability, runs_on, version_tuple

MIN_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version
MIN_SHARED_MEMORY_MB = 1024
# The CUDA builds of this torch release, preferred first, and the code in each for x86-64 and for Arm.
TORCH_RELEASE = "2.14"
WHEELS = {
    (13, 0): {"x86": (75, 80, 86, 90, 100, 120), "arm": (80, 90, 100, 110, 120)},
    (12, 6): {"x86": (50, 60, 70, 75, 80, 86, 90), "arm": (80, 90)},
}
JETSON_WHEELS = "https://docs.nvidia.com/deeplearning/frameworks/install-pytorch-jetson-platform"


class DeviceProblem(NamedTuple):
    kind: str
    cause: str
    fix: str
    gpu: int | None = None  # the id of the GPU that it concerns, or None for all
    blocking: bool = True  # whether it keeps a GPU from being used at all

    def __str__(self) -> str:
        return f"{self.cause} Fix: {self.fix}"


def diagnose(machine: Machine) -> list[DeviceProblem]:
    problems = [*_visibility(machine), *_installation(machine)]
    for index, gpu in enumerate(machine.gpus):
        problems += _card(machine, gpu, index)
    if machine.torchvision_error:
        cause = f"torchvision does not fit this torch ({machine.torchvision_error}), so NMS runs on the CPU."
        problems.append(DeviceProblem("torchvision-mismatch", cause, _reinstall(machine), blocking=False))
    problems += shared_memory_problems(machine.shared_memory_mb)
    return problems


def blocking_problems(machine: Machine, ids: Collection[int] = ()) -> str:
    """Those of the whole machine, and of the GPUs with these ids. One a line."""
    return "\n".join(str(problem) for problem in diagnose(machine) if problem.blocking and problem.gpu in (None, *ids))


def why_no_gpu(machine: Machine) -> str:
    """The reason that torch sees no GPU, also where that is no fault."""
    if problems := blocking_problems(machine):
        return problems
    if machine.mps:
        return "Macs have no CUDA. Use --device mps for the GPU of this one."
    reason = "this machine shows no NVIDIA GPU or driver"
    if not machine.torch_cuda and not machine.torch_hip:
        reason += f", and torch {machine.torch_version} is a CPU-only build"
    return f"{reason}. In a container, start it with: docker run --gpus all"


def shared_memory_problems(size_mb: float | None) -> Iterator[DeviceProblem]:
    if size_mb is not None and size_mb < MIN_SHARED_MEMORY_MB:
        cause = (
            f"/dev/shm holds only {size_mb:.0f} MB. Batches do not pass through it, and with several GPUs NCCL is "
            "told to avoid it, which can be slower."
        )
        fix = "docker run --shm-size=8g, or: sudo mount -o remount,size=8G /dev/shm"
        yield DeviceProblem("small-shared-memory", cause, fix, blocking=False)


def _visibility(machine: Machine) -> Iterator[DeviceProblem]:
    mask = machine.cuda_visible_devices
    if mask is None or machine.gpus:
        return
    first = mask.partition(",")[0].strip()
    beyond = bool(machine.driver_gpus) and first.isdecimal() and int(first) >= len(machine.driver_gpus)
    if beyond or not (first.isdecimal() or first.startswith(("GPU-", "MIG-"))):
        fix = "Remove-Item Env:CUDA_VISIBLE_DEVICES" if machine.system == "Windows" else "unset CUDA_VISIBLE_DEVICES"
        state = f"is '{mask}', which names no GPU," if mask.strip() else "is set but empty,"
        yield DeviceProblem("gpus-hidden", f"CUDA_VISIBLE_DEVICES {state} so every GPU is hidden.", fix)


def _installation(machine: Machine) -> Iterator[DeviceProblem]:
    if machine.rosetta:
        cause = "This Python is an Intel build running under Rosetta, so torch cannot use the Apple GPU well."
        yield DeviceProblem("rosetta", cause, "arch -arm64 brew install python, and make a new environment with it")
    if machine.gpus or machine.torch_hip:
        return
    cuda, torch = version_tuple(machine.torch_cuda), f"torch {machine.torch_version}"
    if machine.jetson:
        yield DeviceProblem("jetson-build", f"{torch} was not built for this Jetson's JetPack.", _reinstall(machine))
    elif machine.driver_error and "mismatch" in machine.driver_error:
        cause = f"The driver was updated, but the old one is still loaded. nvidia-smi says: {machine.driver_error}."
        yield DeviceProblem("driver-mismatch", cause, "sudo reboot")
    elif not machine.driver_gpus:
        if machine.pci_nvidia or machine.driver_error:
            cause = f"No NVIDIA driver answers for the card: {machine.driver_error or 'nvidia-smi is not installed'}."
            yield DeviceProblem("no-driver", cause, _install_driver(machine, MIN_DRIVER[max(WHEELS)[0]]))
    elif not cuda:
        cause = f"{torch} is a CPU-only build, but this machine has a GPU: {machine.driver_gpus[0].name}."
        yield DeviceProblem("cpu-only-torch", cause, _reinstall(machine))
    elif not _driver_serves(machine, cuda):
        cause = f"{torch} brings CUDA {machine.torch_cuda}, which needs driver {MIN_DRIVER[cuda[0]]} or newer, "
        cause += f"but the driver is {machine.driver}."
        yield DeviceProblem("driver-too-old", cause, _reinstall(machine))
    elif not any(_visibility(machine)):
        cause = "nvidia-smi lists a GPU, but CUDA does not start in this process, as happens after a suspend."
        fix = "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm, or reboot"
        yield DeviceProblem("cuda-does-not-start", cause, fix)


def _card(machine: Machine, gpu: Gpu, index: int) -> Iterator[DeviceProblem]:
    entries = [entry for entry in machine.arch_list if entry.startswith(("sm_", "compute_"))]
    if gpu.capability and entries and not machine.torch_hip:
        serving = [entry for entry in entries if runs_on(entry, gpu.capability, version_tuple(machine.torch_cuda))]
        card = f"{gpu.name} is sm_{gpu.capability[0]}{gpu.capability[1]} ({architecture(gpu.capability)})"
        build = f"torch {machine.torch_version}"
        oldest, newest = min(entries, key=entry_capability), max(entries, key=entry_capability)
        if not serving:
            kind, limit = "gpu-not-in-build", f"has code only for {' '.join(entries)}"
            if gpu.capability < entry_capability(oldest):
                kind, limit = "gpu-too-old", f"starts at {oldest}"
            elif gpu.capability[0] > entry_capability(newest)[0]:
                kind, limit = "gpu-too-new", f"ends at {newest}"
            yield DeviceProblem(
                kind, f"{card}, but {build} {limit}. A CUDA toolkit will not help.", _reinstall(machine), index
            )
            return
        if all(entry.startswith("compute_") for entry in serving):
            cause = f"{card}, and {build} has only PTX for it, which the driver must compile: starts take minutes."
            yield DeviceProblem("ptx-only", cause, _reinstall(machine), index, blocking=bool(gpu.kernel_error))
            if gpu.kernel_error:
                return
    if gpu.kernel_error:
        cause = f"A small convolution failed on {gpu.name}: {gpu.kernel_error}."
        tool = "rocm-smi" if machine.torch_hip else "nvidia-smi"
        if any(word in gpu.kernel_error for word in ("out of memory", "busy", "ALLOC_FAILED")):
            yield DeviceProblem(
                "gpu-busy", cause, f"{tool} shows the job that holds it; end that, or choose another --device", index
            )
        elif machine.torch_hip:
            fix = (
                f"`rocminfo | grep gfx` names the card, and this build has {' '.join(machine.arch_list)}. To pass "
                "for a close relative, such as gfx1030: export HSA_OVERRIDE_GFX_VERSION=10.3.0"
            )
            yield DeviceProblem("kernel-failed", cause, fix, index)
        else:
            yield DeviceProblem("kernel-failed", cause, _reinstall(machine), index)


def _driver_serves(machine: Machine, cuda: tuple[int, ...]) -> bool:
    return not machine.driver or version_tuple(machine.driver) >= (MIN_DRIVER.get(cuda[0], 0),)


def _reinstall(machine: Machine) -> str:
    """The command for a torch build that drives every card here, with this driver if there is one that does."""
    if machine.jetson:
        return f"install NVIDIA's torch for the JetPack that `cat /etc/nv_tegra_release` shows: {JETSON_WHEELS}"
    cards: list[Capability] = [gpu.capability for gpu in machine.gpus or machine.driver_gpus if gpu.capability]
    family = "arm" if machine.processor.lower() in ("aarch64", "arm64") else "x86"

    def serves(cuda: tuple[int, int], card: Capability) -> bool:
        return any(runs_on(f"sm_{code}", card, cuda) for code in WHEELS[cuda][family])

    pip = f"{machine.python} -m pip install --force-reinstall"
    fitting = [cuda for cuda in WHEELS if all(serves(cuda, card) for card in cards)]
    if not fitting and cards and min(cards) < (5, 0):
        return "no current torch drives a card this old. Use --device cpu"
    if not fitting and not any(serves(cuda, max(cards)) for cuda in WHEELS):
        return f"{pip} --upgrade torch torchvision, since no build of torch {TORCH_RELEASE} knows this card"
    note = ""
    if not fitting:
        fitting = [cuda for cuda in WHEELS if serves(cuda, max(cards))]
        note = " (for the newest card: no one build drives them all)"
    cuda = next((version for version in fitting if _driver_serves(machine, version)), fitting[0])
    # torchvision must come from the same build, or its NMS does not load.
    index = f"https://download.pytorch.org/whl/cu{cuda[0]}{cuda[1]}"
    command = f'{pip} "torch=={TORCH_RELEASE}.*" torchvision --index-url {index}{note}'
    if _driver_serves(machine, cuda):
        return command
    driver = _install_driver(machine, MIN_DRIVER[cuda[0]])
    return driver if version_tuple(machine.torch_cuda)[:1] == cuda[:1] else f"{driver}, then: {command}"


def _install_driver(machine: Machine, version: int) -> str:
    if machine.system == "Windows":
        return f"install driver {version} or newer from https://www.nvidia.com/drivers"
    return f"sudo apt install nvidia-driver-{version} && sudo reboot (on Ubuntu; elsewhere, your system's package)"
