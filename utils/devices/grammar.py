"""The one grammar of --device, for every command. Needs no torch."""

import re
from dataclasses import dataclass

from utils.errors import DeviceError

KINDS = {"cpu": "cpu", "mps": "mps", "gpu": "gpu", "cuda": "gpu", "tensorrt": "tensorrt", "opencl": "opencl"}
SINGLE_KINDS = ("cpu", "mps")  # a machine has only one of each


@dataclass(frozen=True)
class DeviceRequest:
    text: str  # as it was typed
    kind: str | None  # None where the text is empty, or has only ids
    ids: tuple[int, ...]
    item_count: int  # 'cpu,cpu' asks for two ranks

    def __str__(self) -> str:
        return self.text


def parse_device(request: object) -> DeviceRequest:
    """'cuda:0,1' is of the kind 'gpu', with the ids 0 and 1."""
    if isinstance(request, DeviceRequest):
        return request
    text = "" if request is None else str(request).strip()
    items = [item for item in re.split(r"[\s,]+", re.sub(r"\s*:\s*", ":", text.lower())) if item not in ("", "none")]
    words = [word for item in items for word in item.split(":") if word]
    ids = tuple(int(word) for word in words if word.isdecimal())
    kinds = {KINDS.get(word) for word in words if not word.isdecimal()}
    has_bare_id = any(item.isdecimal() for item in items)
    if None in kinds or len(kinds) > 1 or (has_bare_id and kinds & set(SINGLE_KINDS)):
        raise DeviceError(
            f"Invalid device {text} requested. Use cpu, mps, a GPU id such as 0, or ids such as 0,1. "
            "An ONNX export also takes tensorrt:0 and opencl."
        )
    kind = next(iter(kinds), None)
    if kind in SINGLE_KINDS and any(ids):
        raise DeviceError(f"there is only one {kind} device, and its id is 0. Leave the id out.")
    return DeviceRequest(text, kind, ids, len(items))
