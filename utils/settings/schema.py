"""The type and valid range of every setting. Defaults and meanings are in configs/default.yaml."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal

from utils.devices.grammar import DeviceRequest
from utils.settings.regions import Lines, Zones
from utils.settings.values import (
    Amount,
    Count,
    CountOrZero,
    Duration,
    Goal,
    Handle,
    ImageSize,
    ImageSizeOrAuto,
    Overlap,
    Range,
    Share,
    Threshold,
    TileSize,
    check_batch_size,
)

Predict = Literal["boxes", "masks", "oriented", "keypoints"]
Anchor = Literal["center", "bottom"]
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
    rename: tuple[str, ...]
    fixes: tuple[str, ...]
    complete_labels: bool


@dataclass(frozen=True)
class Scoring(Settings):
    """The keys of a `val:` section that training's validation follows too."""

    conf_thres: Share
    iou_thres: Share
    max_det: Count | None
    max_scored: Count | None
    augment: bool


@dataclass(frozen=True)
class TrainSettings(FolderSettings, DataSettings):
    predict: Predict
    weights: str  # empty trains from scratch
    device: DeviceRequest
    cfg: str | None
    freeze: tuple[CountOrZero, ...]
    keep_classes: bool
    teacher: str | None
    unlabelled: tuple[str, ...]
    imgsz: ImageSizeOrAuto
    tile: TileSize | None
    tile_overlap: Overlap
    single_cls: bool
    thresholds: Goal
    epochs: Count | None
    time: Duration | None
    patience: CountOrZero | None
    val_period: Count | None
    save_every: Duration
    save_period: Annotated[int, Range(-1)]
    batch_size: Annotated[int, check_batch_size] | None
    precision: Literal["auto", "fp32", "fp16", "bf16"]
    data_parallel: bool
    sync_bn: bool
    cuda_graphs: bool
    augment_on: Literal["auto", "host", "device"]
    workers: CountOrZero
    cache_gb: Amount | None
    feature_cache: bool | None
    seed: Annotated[int, Range(0, 2**63 - 1)]
    noplots: bool
    tensorboard: bool
    mlflow: bool
    optimizer: Literal["Muon", "SGD", "Adam", "AdamW"]
    muon_lr: Amount
    adam_lr: Amount
    pretrained_rate: Amount | None
    fix_statistics: bool | None
    filter_decay: Amount
    warmup: Share
    cooldown: Share
    cos_lr: bool
    ema: Share
    box_gain: Amount
    shape_gain: Amount
    keep_gain: Amount
    label_smoothing: Share
    multi_scale: bool
    lr0: Amount
    lrf: Share
    momentum: Share
    weight_decay: Amount
    warmup_epochs: Amount
    start_size: Annotated[float, Range(0.1, 1)] | None
    rare_share: Share
    focus: Share
    crop: CountOrZero | None
    mosaic: Share | None
    mixup: Share
    close_mosaic_share: Share
    scale: Annotated[float, Range(0, 0.95)] | None
    translate: Share
    degrees: Annotated[float, Range(0, 180)]
    shear: Annotated[float, Range(0, 45)]
    fliplr: Share | None
    flip_pairs: tuple[str, ...]
    flipud: Share
    hsv_h: Share
    hsv_s: Share
    hsv_v: Share
    val: Scoring  # a section of a settings file, and not a flag


@dataclass(frozen=True)
class RuntimeSettings(Settings):
    backend: Literal["auto", "torch", "onnxruntime", "opencv", "openvino", "mindspore"]
    dnn: bool
    mindspore_python: str | None
    device: DeviceRequest
    device_type: Literal["cpu", "gpu", "cuda", "tensorrt", "opencl", "mps"] | None
    device_id: CountOrZero | None
    precision_mode: Literal["origin", "fp16"] | None
    enable_fp16: bool
    enable_gl_texture: bool
    gl_context: Handle | None
    gl_display: Handle | None


@dataclass(frozen=True)
class NmsSettings(Settings):
    iou_thres: Share
    max_det: Count | None


@dataclass(frozen=True)
class ModelSettings(RuntimeSettings, NmsSettings):
    weights: tuple[str, ...]
    imgsz: tuple[ImageSize, ...]
    square: bool
    tile: TileSize | None
    tile_overlap: Overlap | None
    augment: bool


@dataclass(frozen=True)
class DetectorSettings(ModelSettings):
    """All that decides which objects are found. detect.py and serve.py share them."""

    data: str | None
    conf_thres: tuple[Threshold, ...]
    classes: tuple[str, ...]
    agnostic_nms: bool


@dataclass(frozen=True)
class InferenceSettings(FolderSettings, ModelSettings):
    save_txt: bool
    save_conf: bool


@dataclass(frozen=True)
class ValSettings(InferenceSettings, DataSettings):
    conf_thres: Share
    max_scored: Count | None
    task: Literal["train", "val", "test"]
    batch_size: Count
    workers: CountOrZero
    single_cls: bool
    verbose: bool
    compare: bool
    thresholds: Goal | None
    save_json: bool
    noplots: bool


@dataclass(frozen=True)
class DetectSettings(InferenceSettings, DetectorSettings):
    source: tuple[str, ...]
    vid_stride: Count
    time: Duration | None
    reconnect: Duration | None
    view_img: bool
    save_format: Annotated[int, Range(0, 1)]
    save_csv: bool
    save_jsonl: bool
    save_crop: bool
    save_dataset: Literal["yolo", "coco", "label-studio", "cvat"] | None
    nosave: bool
    line_thickness: Annotated[int, Range(1, 100)] | None
    hide_labels: bool
    hide_conf: bool
    track: bool
    look_ahead: bool
    frame_rate: Annotated[float, Range(0.0001, 10_000)] | None
    detections: str | None
    save_mot: bool
    line: Lines
    zone: Zones
    anchor: Anchor

    @property
    def is_tracking(self) -> bool:
        return bool(self.track or self.save_mot or self.detections or self.is_counting)

    @property
    def is_counting(self) -> bool:
        return bool(self.line.regions or self.zone.regions)


@dataclass(frozen=True)
class ServeSettings(DetectorSettings):
    host: str
    port: Annotated[int, Range(0, 65_535)]
    token: str | None
    max_body_mb: Annotated[float, Range(0.001, 1000)]
    max_megapixels: Annotated[float, Range(0.001, 178)]
    max_queue: Annotated[int, Range(1, 500)]
    timeout: Duration
    label_studio: str | None
    label_studio_token: str | None


@dataclass(frozen=True)
class CheckSettings(FolderSettings, DataSettings):
    imgsz: ImageSize
    predict: Predict | None
    convert: Literal["yolo", "coco", "voc", "label-studio", "cvat"] | None
    drop: tuple[Literal["leaks", "copies"], ...]
    masks_from: str | None
    device: DeviceRequest
    decode: Literal["auto", "all", "none"]
    noplots: bool


@dataclass(frozen=True)
class ExportSettings(DataSettings, NmsSettings):
    weights: tuple[str, ...]
    conf_thres: tuple[Threshold, ...]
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
    device: DeviceRequest
    mindspore_python: str | None
    workspace: Amount | None
    timing_cache: str | None
    verbose: bool
    mlmodel: bool


# Each kind's section in a settings file. TrainSettings has none: its keys are at the top level.
SECTIONS: dict[type[Settings], str] = {
    RuntimeSettings: "runtime",
    ValSettings: "val",
    DetectSettings: "detect",
    ServeSettings: "serve",
    CheckSettings: "check",
    ExportSettings: "export",
}


def sections_of(kind: type[Settings]) -> list[type[Settings]]:
    """Those whose keys a command takes, if it has such settings. Later ones win."""
    if kind is ServeSettings:  # so that one file gives detect.py and the server the same answers
        return [RuntimeSettings, DetectSettings, ServeSettings]
    return [RuntimeSettings, kind] if kind in SECTIONS else []


def setting_names(kind: type[Settings]) -> list[str]:
    return [field.name for field in fields(kind) if field.type is not Scoring]
