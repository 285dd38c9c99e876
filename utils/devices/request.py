"""From the text of --device to the devices that it names."""

import os

import torch

from utils.errors import DeviceError


def requested_devices(request: str | int | None) -> list[torch.device]:
    """One device per rank. GPU ids count among the visible GPUs."""
    typed = "" if request is None else str(request).strip()
    words = typed.lower().replace("cuda:", "").replace(",", " ").split()
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if words in ([], ["none"]):
        return [torch.device("cuda", index) for index in range(gpu_count)] or [torch.device("cpu")]
    if set(words) == {"cpu"}:
        return [torch.device("cpu")] * len(words)
    if words == ["mps"]:
        if not torch.backends.mps.is_available():
            raise DeviceError(
                f"MPS unavailable, invalid device {typed} requested: it needs a Mac with Apple silicon and a torch "
                "build for it. Use --device cpu."
            )
        return [torch.device("mps")]
    if words == ["cuda"]:
        words = ["0"]
    if not all(word.isdecimal() for word in words):
        raise DeviceError(f"Invalid device {typed} requested. Use cpu, mps, a GPU id such as 0, or ids such as 0,1.")
    if not gpu_count:
        raise DeviceError(f"CUDA unavailable, invalid device {typed} requested: {_why_no_gpu()} Or use --device cpu.")
    if max(map(int, words)) >= gpu_count:
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        valid = "the only valid id is 0" if gpu_count == 1 else f"valid ids are 0 to {gpu_count - 1}"
        among = f", counted among CUDA_VISIBLE_DEVICES={mask}" if mask else ""
        raise DeviceError(f"CUDA unavailable, invalid device {typed} requested: {valid}{among}.")
    return [torch.device("cuda", int(word)) for word in words]


def _why_no_gpu() -> str:
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} is a CPU-only build. Install a CUDA build: https://pytorch.org/get-started."
    if mask is not None and mask.strip() in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES='{mask}' hides every GPU. Run: unset CUDA_VISIBLE_DEVICES."
    return f"torch {torch.__version__} finds no GPU with a working driver. Check that nvidia-smi lists one."
