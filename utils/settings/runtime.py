"""The `runtime` settings: the other ways to say them, and the one description of a device that they give."""

from collections.abc import Mapping

from utils.core.rank import process_rank
from utils.core.yaml_files import Node
from utils.devices.description import DeviceInfo
from utils.devices.grammar import KINDS, SINGLE_KINDS, DeviceRequest
from utils.errors import DeviceError
from utils.settings.conversion import convert
from utils.settings.declaring import flag_name
from utils.settings.schema import RuntimeSettings
from utils.settings.values import CountOrZero

# Switches that stand for one value of a setting.
SWITCHES = {"dnn": ("backend", "opencv"), "enable_fp16": ("precision_mode", "fp16")}
DEVICE_PARTS = {"device_type": "cpu, gpu, tensorrt, opencl or mps", "device_id": "which device of that type"}
SYNONYMS = (*SWITCHES, *DEVICE_PARTS)


def with_synonyms_merged(nodes: Mapping[str, Node]) -> dict[str, Node]:
    nodes = dict(nodes)
    for switch, (key, value) in SWITCHES.items():
        if switch in nodes and nodes[switch].boolean():
            if not nodes[key].is_null and nodes[key].text().lower() not in ("auto", value):
                meaning = f"{flag_name(switch)} means {flag_name(key)} {value}"
                raise DeviceError(f"{meaning}, which contradicts {flag_name(key)} {nodes[key].text()}. Give only one.")
            nodes[key] = Node(value, nodes[switch].place)
    parts = {key: nodes[key] for key in DEVICE_PARTS if key in nodes and not nodes[key].is_null}
    if parts:
        request = convert(nodes["device"], DeviceRequest)
        kind = KINDS[parts["device_type"].choice(KINDS)] if "device_type" in parts else request.kind
        ids = (convert(parts["device_id"], CountOrZero),) if "device_id" in parts else request.ids
        if request.kind not in (None, kind) or (request.ids and not set(ids) <= set(request.ids)):
            raise DeviceError(f"--device {request} contradicts --device-type or --device-id. Give only one.")
        nodes["device"] = Node(",".join(f"{kind or 'gpu'}:{number}" for number in ids) or str(kind), "--device")
    return nodes


def describe_device(settings: RuntimeSettings) -> DeviceInfo:
    if (settings.gl_context or settings.gl_display) and not settings.enable_gl_texture:
        raise DeviceError("gl_context and gl_display do nothing without enable_gl_texture. Turn that on.")
    ids, local_rank = settings.device.ids, process_rank().local_rank
    device_type = settings.device.kind or ("gpu" if ids else "auto")
    device_id = ids[local_rank % len(ids)] if ids else local_rank
    return DeviceInfo(
        device_type=device_type,
        device_id=0 if device_type in SINGLE_KINDS else device_id,
        precision_mode=settings.precision_mode or "origin",
        enable_gl_texture=settings.enable_gl_texture,
        gl_context=settings.gl_context,
        gl_display=settings.gl_display,
        threads=settings.threads,
    )
