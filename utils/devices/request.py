"""From the text of --device to the devices that it names."""

import os

import torch

from utils.devices.diagnosis import diagnose, why_no_gpu
from utils.devices.probe import kernel_error, probe_machine, visible_gpu_count
from utils.errors import DeviceError
from utils.logs import warn


def requested_devices(request: str | int | None) -> list[torch.device]:
    """One device per rank. GPU ids count among the visible GPUs."""
    typed = "" if request is None else str(request).strip()
    words = _words(request)
    if set(words) == {"cpu"}:
        return [torch.device("cpu")] * len(words)
    if words == ["mps"]:
        if not torch.backends.mps.is_available():
            raise DeviceError(
                f"MPS unavailable, invalid device {typed} requested: it needs a Mac with Apple silicon and a torch "
                "build for it. Use --device cpu."
            )
        return [torch.device("mps")]
    if not all(word.isdecimal() for word in words):
        raise DeviceError(f"Invalid device {typed} requested. Use cpu, mps, a GPU id such as 0, or ids such as 0,1.")
    gpu_count = visible_gpu_count()
    if not words:
        return [torch.device("cuda", index) for index in range(gpu_count)] or [torch.device("cpu")]
    if not gpu_count:
        raise _unavailable(typed, f"{why_no_gpu(probe_machine())}\nOr use --device cpu.")
    if max(map(int, words)) >= gpu_count:
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        valid = "the only valid id is 0" if gpu_count == 1 else f"valid ids are 0 to {gpu_count - 1}"
        raise _unavailable(typed, valid + (f", counted among CUDA_VISIBLE_DEVICES={mask}." if mask else "."))
    return [torch.device("cuda", int(word)) for word in words]


def check_devices(request: str | int | None, devices: list[torch.device]) -> None:
    """Launch a kernel on each GPU, and explain a failure. Also say when an empty request passes over a GPU."""
    ids = [device.index for device in devices if device.type == "cuda"]
    # Each rank tries only its own GPU, so as to take no memory on the others.
    rank = int(os.environ.get("LOCAL_RANK", -1))
    failed = [index for index in set(ids[rank : rank + 1] if rank >= 0 else ids) if kernel_error(index)]
    if failed:
        problems = [each for each in diagnose(probe_machine(failed)) if each.blocking and each.gpu in (None, *failed)]
        reason = "\n".join(map(str, problems)) or "a small convolution failed once on it, but not again. Try again."
        raise _unavailable(request if _words(request) else ",".join(map(str, ids)), f"{reason}\nOr use --device cpu.")
    if not _words(request) and not ids:
        for problem in diagnose(probe_machine()):
            if problem.blocking:
                warn(f"using the CPU. {problem}")


def _words(request: str | int | None) -> list[str]:
    words = str(request).lower().replace("cuda:", "").replace(",", " ").split()
    return [] if words == ["none"] else ["0"] if words == ["cuda"] else words


def _unavailable(request: object, reason: str) -> DeviceError:
    return DeviceError(f"CUDA unavailable, invalid device {request} requested: {reason}")
