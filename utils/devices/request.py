"""From the text of --device to the devices that it names."""

import os

import torch

from utils.devices.diagnosis import diagnose, why_no_gpu
from utils.devices.grammar import parse_device
from utils.devices.machine import Machine
from utils.devices.probe import kernel_error, probe_machine, visible_gpu_count
from utils.errors import DeviceError
from utils.logs import warn


def requested_devices(request: str | int | None) -> list[torch.device]:
    """One device per rank. GPU ids count among the visible GPUs."""
    typed = "" if request is None else str(request).strip()
    kind, ids, count = parse_device(request)
    if kind == "cpu":
        return [torch.device("cpu")] * count
    if kind in ("tensorrt", "opencl"):
        raise DeviceError(
            f"Invalid device {typed} requested: {kind} only runs ONNX exports. Use cpu, mps, or a GPU id such as 0."
        )
    if kind == "mps":
        if count > 1:
            raise DeviceError(f"Invalid device {typed} requested: Apple's GPU takes one process. Use --device mps.")
        if not torch.backends.mps.is_available():
            raise DeviceError(
                f"MPS unavailable, invalid device {typed} requested: it needs a Mac with Apple silicon and a torch "
                "build for it. Use --device cpu."
            )
        return [torch.device("mps")]
    gpu_count = visible_gpu_count()
    if count == 0:
        return [torch.device("cuda", index) for index in range(gpu_count)] or [torch.device("cpu")]
    if not gpu_count:
        raise _unavailable(typed, f"{why_no_gpu(probe_machine())}\nOr use --device cpu.")
    if not ids:  # 'gpu' alone is the first, or under torchrun one for each rank
        ids = list(range(int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    if max(ids) >= gpu_count:
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        valid = "the only valid id is 0" if gpu_count == 1 else f"valid ids are 0 to {gpu_count - 1}"
        raise _unavailable(typed, valid + (f", counted among CUDA_VISIBLE_DEVICES={mask}." if mask else "."))
    return [torch.device("cuda", index) for index in ids]


def check_devices(request: str | int | None, devices: list[torch.device], run_kernel: bool) -> None:
    """Explain a GPU that cannot be used. Also say when an empty request passes over a GPU.

    Without `run_kernel`, only what is known of each card is judged, which opens no context on it.
    """
    ids = [device.index for device in devices if device.type == "cuda"]
    is_empty = parse_device(request).item_count == 0
    if is_empty and not ids:
        for problem in diagnose(probe_machine()):
            if problem.blocking:
                warn(f"using the CPU. {problem}")
    if not ids:
        return

    if run_kernel:
        # Each rank tries only its own GPU, so as to take no memory on the others.
        rank = int(os.environ.get("LOCAL_RANK", -1))
        own_ids = ids[rank : rank + 1] if rank >= 0 and len(ids) > 1 else ids
        failed = [index for index in set(own_ids) if kernel_error(index)]
        if not failed:
            return
        reason = _blocking_problems(probe_machine(failed), failed)
        reason = reason or "a small convolution failed once on it, but not again. Try again."
    else:
        reason = _blocking_problems(probe_machine(), ids)
    if reason:
        raise _unavailable(",".join(map(str, ids)) if is_empty else request, f"{reason}\nOr use --device cpu.")


def _blocking_problems(machine: Machine, ids: list[int]) -> str:
    return "\n".join(str(problem) for problem in diagnose(machine) if problem.blocking and problem.gpu in (None, *ids))


def _unavailable(request: object, reason: str) -> DeviceError:
    return DeviceError(f"CUDA unavailable, invalid device {request} requested: {reason}")
