"""The type and valid range of every setting. Defaults and meanings are in configs/default.yaml."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Literal

from utils.yaml_files import Node


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf

    def check(self, number: float, node: Node) -> None:
        if not self.low <= number <= self.high:
            raise node.expected(f"{self.low} or more" if self.high == math.inf else f"{self.low} to {self.high}")


def parse_duration(node: Node) -> float:
    """Seconds in '90s', '5m', '1.5h' or '1h30m'. A bare number is refused: other tools read it as hours."""
    part = r"(\d+\.?\d*|\.\d+) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?) *"
    text = node.text().strip().lower()
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    seconds = sum(float(amount) * units[unit[0]] for amount, unit in re.findall(part, text))
    if not re.fullmatch(f"(?:{part})+", text) or seconds <= 0:
        raise node.expected("a time above zero with its unit, such as 90s, 5m or 2h")
    return seconds


def parse_handle(node: Node) -> int:
    try:
        return int(node.text(), 0)
    except ValueError:
        raise node.expected("an address as a whole number, such as 0x55d0c3a0") from None


def check_batch_size(node: Node) -> None:
    if node.integer() < 1 and node.integer() != -1:
        raise node.expected("1 or more, or -1 for a size that fits in memory")


Share = Annotated[float, Range(0, 1)]
Amount = Annotated[float, Range(0)]
Count = Annotated[int, Range(1)]
CountOrZero = Annotated[int, Range(0)]
ImageSize = Annotated[int, Range(32, 8192)]
Duration = Annotated[str, parse_duration]
Handle = Annotated[str, parse_handle]
ExportFormat = Literal[
    "onnx",
    "torchscript",
    "openvino",
    "mindir",
    "engine",
    "coreml",
    "saved_model",
    "pb",
    "tflite",
    "edgetpu",
    "tfjs",
    "paddle",
]


@dataclass(frozen=True)
class Settings:
    """One command's."""


@dataclass(frozen=True)
class FolderSettings(Settings):
    project: str
    name: str
    exist_ok: bool


@dataclass(frozen=True)
class DataSettings(Settings):
    data: tuple[str, ...]
    images: tuple[str, ...]
    strict: bool


@dataclass(frozen=True)
class TrainSettings(FolderSettings, DataSettings):
    weights: str | None
    device: str
    holdout: Literal["groups", "names"]
    cfg: str | None
    freeze: tuple[CountOrZero, ...]
    imgsz: ImageSize
    epochs: Count | None
    time: Duration | None
    patience: CountOrZero | None
    val_period: Count | None
    save_every: Duration
    batch_size: Annotated[int, check_batch_size] | None
    precision: Literal["auto", "fp32", "fp16", "bf16"]
    data_parallel: bool
    sync_bn: bool
    cuda_graphs: bool
    augment_on: Literal["auto", "host", "device"]
    workers: CountOrZero
    cache_gb: Amount | None
    seed: Annotated[int, Range(0, 2**63 - 1)]
    noplots: bool
    muon_lr: Amount
    adam_lr: Amount
    pretrained_rate: Amount
    fix_statistics: bool
    filter_decay: Amount
    warmup: Share
    cooldown: Share
    ema: Share
    box_gain: Amount
    start_size: Annotated[float, Range(0.1, 1)]
    rare_share: Share
    mosaic: Share
    mixup: Share
    close_mosaic_share: Share
    scale: Annotated[float, Range(0, 0.95)]
    translate: Share
    degrees: Annotated[float, Range(0, 180)]
    fliplr: Share
    flip_pairs: tuple[str, ...]
    flipud: Share
    hsv_h: Share
    hsv_s: Share
    hsv_v: Share

    @property
    def save_seconds(self) -> float:
        return parse_duration(Node.of(self.save_every, "save_every"))

    @property
    def seconds(self) -> float | None:
        return parse_duration(Node.of(self.time, "time")) if self.time else None


@dataclass(frozen=True)
class RuntimeSettings(Settings):
    backend: Literal["auto", "torch", "onnxruntime", "opencv", "openvino", "mindspore"]
    dnn: bool
    mindspore_python: str | None
    device: str
    device_type: Literal["cpu", "gpu", "cuda", "tensorrt", "opencl", "mps"] | None
    device_id: CountOrZero | None
    precision_mode: Literal["origin", "fp16"] | None
    enable_fp16: bool
    enable_gl_texture: bool
    gl_context: Handle | None
    gl_display: Handle | None


@dataclass(frozen=True)
class NmsSettings(Settings):
    conf_thres: Share
    iou_thres: Share
    max_det: Count


@dataclass(frozen=True)
class InferenceSettings(FolderSettings, RuntimeSettings, NmsSettings):
    weights: str | None
    imgsz: ImageSize | None
    square: bool


@dataclass(frozen=True)
class ValSettings(InferenceSettings, DataSettings):
    task: Literal["train", "val", "test"]
    batch_size: Count
    save_json: bool


@dataclass(frozen=True)
class DetectSettings(InferenceSettings):
    source: tuple[str, ...]
    classes: tuple[str, ...]
    agnostic_nms: bool
    save_txt: bool
    save_conf: bool
    nosave: bool


@dataclass(frozen=True)
class CheckSettings(FolderSettings, DataSettings):
    imgsz: ImageSize
    convert: Literal["yolo", "coco", "voc"] | None
    decode: Literal["auto", "all", "none"]
    noplots: bool


@dataclass(frozen=True)
class ExportSettings(DataSettings, NmsSettings):
    weights: str | None
    include: tuple[ExportFormat, ...]
    out: str | None
    imgsz: tuple[ImageSize, ...]
    batch_size: Count
    dynamic: bool
    half: bool
    int8: bool
    layout: Literal["yolov5", "yolov8"]
    nms: bool
    agnostic_nms: bool
    opset: Annotated[int, Range(12, 20)]
    device: str
    mindspore_python: str | None
