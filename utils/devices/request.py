"""From the text of --device to the devices that it names."""

import os

import torch

from utils.core.logs import warn
from utils.core.rank import process_rank
from utils.devices.diagnosis import blocking_problems, why_no_gpu
from utils.devices.grammar import DeviceRequest
from utils.devices.probe import kernel_error, probe_machine, visible_gpu_count
from utils.errors import DeviceError


def requested_devices(request: DeviceRequest) -> list[torch.device]:
    """One device per rank. GPU ids count among the visible GPUs."""
    kind, ids, count = request.kind, request.ids, request.item_count
    if kind == "cpu":
        return [torch.device("cpu")] * count
    if kind in ("tensorrt", "opencl"):
        raise DeviceError(
            f"Invalid device {request} requested: {kind} only runs ONNX exports. Use cpu, mps, or a GPU id such as 0."
        )
    if kind == "mps":
        if count > 1:
            raise DeviceError(f"Invalid device {request} requested: Apple's GPU takes one process. Use --device mps.")
        if not torch.backends.mps.is_available():
            raise DeviceError(
                f"MPS unavailable, invalid device {request} requested: it needs a Mac with Apple silicon and a torch "
                "build for it. Use --device cpu."
            )
        return [torch.device("mps")]
    gpu_count = visible_gpu_count()
    if count == 0:
        return [torch.device("cuda", index) for index in range(gpu_count)] or [torch.device("cpu")]
    if not gpu_count:
        raise _unavailable(request, f"{why_no_gpu(probe_machine())}\nOr use --device cpu.")
    if not ids:  # 'gpu' alone is the first, or under torchrun one for each rank
        ids = tuple(range(process_rank().local_count))
    if max(ids) >= gpu_count:
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        valid = "the only valid id is 0" if gpu_count == 1 else f"valid ids are 0 to {gpu_count - 1}"
        raise _unavailable(request, valid + (f", counted among CUDA_VISIBLE_DEVICES={mask}." if mask else "."))
    return [torch.device("cuda", index) for index in ids]


def check_devices(request: DeviceRequest, devices: list[torch.device], run_kernel: bool) -> None:
    """Explain a GPU that cannot be used. Also say when an empty request passes over a GPU.

    Without `run_kernel`, only what is known of each card is judged, which opens no context on it.
    """
    ids = [device.index for device in devices if device.type == "cuda"]
    is_empty = request.item_count == 0
    if not ids:
        if is_empty and (problems := blocking_problems(probe_machine())):
            warn(f"using the CPU. {problems}")
        return

    if run_kernel:
        # Each rank tries only its own GPU, so as to take no memory on the others.
        process = process_rank()
        own_ids = ids[process.local_rank : process.local_rank + 1] if process.is_in_group else ids
        failed = [index for index in set(own_ids) if kernel_error(index)]
        if not failed:
            return
        reason = blocking_problems(probe_machine(failed), failed)
        reason = reason or "a small convolution failed once on it, but not again. Try again."
    else:
        reason = blocking_problems(probe_machine(), ids)
    if reason:
        raise _unavailable(",".join(map(str, ids)) if is_empty else request, f"{reason}\nOr use --device cpu.")


def _unavailable(request: object, reason: str) -> DeviceError:
    return DeviceError(f"CUDA unavailable, invalid device {request} requested: {reason}")
