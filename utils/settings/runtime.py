"""From the `runtime` settings, which can say one thing in several ways, to one description of a device."""

from utils.core.rank import process_rank
from utils.devices.description import DeviceInfo
from utils.devices.grammar import SINGLE_KINDS
from utils.errors import DeviceError
from utils.settings.schema import RuntimeSettings


def describe_device(settings: RuntimeSettings) -> DeviceInfo:
    if settings.enable_fp16 and settings.precision_mode == "origin":
        raise DeviceError("--enable-fp16 (--half) contradicts --precision-mode origin. Give only one.")
    if (settings.gl_context or settings.gl_display) and not settings.enable_gl_texture:
        raise DeviceError("gl_context and gl_display do nothing without enable_gl_texture. Turn that on.")
    device_type, device_id = _type_and_id(settings)
    return DeviceInfo(
        device_type=device_type,
        device_id=device_id,
        precision_mode="fp16" if settings.enable_fp16 else settings.precision_mode or "origin",
        enable_gl_texture=settings.enable_gl_texture,
        gl_context=settings.gl_context.address if settings.gl_context else None,
        gl_display=settings.gl_display.address if settings.gl_display else None,
    )


def _type_and_id(settings: RuntimeSettings) -> tuple[str, int]:
    request = settings.device
    named_type = "gpu" if settings.device_type == "cuda" else settings.device_type
    types_differ = request.kind and named_type and request.kind != named_type
    ids_differ = request.ids and settings.device_id not in (None, *request.ids)
    if types_differ or ids_differ:
        raise DeviceError(f"--device {request} contradicts --device-type or --device-id. Give only one.")

    ids = request.ids if settings.device_id is None else (settings.device_id,)
    # A bare id is a GPU's, whichever way that GPU is driven.
    device_type = request.kind or named_type or ("gpu" if ids else "auto")
    if device_type in SINGLE_KINDS:
        if any(ids):
            raise DeviceError(f"there is only one {device_type} device, and its id is 0. Leave the id out.")
        return device_type, 0
    local_rank = process_rank().local_rank
    return device_type, ids[local_rank % len(ids)] if ids else local_rank
