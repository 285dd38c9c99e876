"""The settings of train.py: what the user asks for, and the plan that a run makes of it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from utils.devices.grammar import DeviceRequest
from utils.settings.declaring import setting
from utils.settings.schema import DataSettings, FolderSettings, Predict, RefineSettings, Scoring
from utils.settings.values import (
    Amount,
    BatchSize,
    Count,
    CountOrZero,
    Duration,
    Goal,
    ImageSize,
    Overlap,
    Range,
    Share,
    TileSize,
)


@dataclass(frozen=True, kw_only=True)
class Request(RefineSettings, FolderSettings, DataSettings):
    """What the user typed or wrote, with its blanks. utils/training/plan.py fills them in."""

    weights: str | None = setting(
        None,
        "where to start: auto, dino_n, yolox_nano, scenes_n, a run or a checkpoint; '' is from scratch; null chooses",
        heading="What to train. Where a setting says that null chooses, the run prints its choice.",
    )
    cfg: str | None = setting(None, "model: n, s, m, l or a YAML file; null takes the model of `weights`, or else n")
    predict: Predict | None = setting(None, "boxes, masks, oriented or keypoints; null is that of `weights`, or boxes")
    imgsz: ImageSize | Literal["auto"] | None = setting(
        None, "long side of the images, in pixels; auto chooses; null is that of `weights` from a run of yours, or auto"
    )
    tile: TileSize | None = setting(None, "cut images into tiles of this side; auto, or the flag alone, is imgsz")
    tile_overlap: Overlap | None = setting(None, "share of a tile that its neighbour also covers; null chooses")
    max_ms: Annotated[float, Range(0.1, 100_000)] | None = setting(
        None, "choose the most accurate model that takes at most so many ms for an image here"
    )
    patch: Annotated[int, Range(7, 32)] | None = setting(
        None, "pixels along one of DINOv2's tokens; more is faster; null is the model's, or chosen by time or max_ms"
    )
    single_cls: bool = setting(False, "treat all classes as one")
    freeze: tuple[CountOrZero, ...] = setting([], "N freezes layers 0 to N-1, several numbers those; empty chooses")
    keep_classes: bool = setting(False, "keep the classes of `weights` that the data lacks")
    teacher: str | None = setting(None, "an accurate model that labels the `unlabelled` images, to be trained on too")
    unlabelled: tuple[str, ...] = setting([], "images, videos or folders of them, for the `teacher`")
    thresholds: Goal = setting("f1", "what each class's stored threshold aims at: f1, precision=0.9 or recall=0.8")

    epochs: Count | None = setting(None, "passes over the data; null is 100, or as many as fit in `time`", "How long")
    time: Duration | None = setting(None, "wall time from launch until the best weights are saved: 90s, 5m, 2h")
    patience: CountOrZero | None = setting(None, "stop after so many epochs with no better mAP; 0 never; null chooses")
    val_period: Count | None = setting(None, "epochs between validations; null spaces them out")
    save_every: Duration = setting("15s", "wall time between saves of `last`, in the middle of an epoch too")
    save_period: Annotated[int, Range(-1)] = setting(-1, "also keep the weights of every Nth epoch; off below 1")

    device: DeviceRequest = setting("", "cpu, mps, 0, or 0,1,2,3; empty is every visible GPU, else the CPU", "Where")
    batch_size: BatchSize | None = setting(None, "images per step over all devices; null chooses; -1 allows more")
    precision: Literal["auto", "fp32", "fp16", "bf16"] = setting("auto", "fp32, fp16, bf16, or auto for the fastest")
    data_parallel: bool = setting(False, "drive several GPUs from one process (DataParallel), not one each (DDP)")
    sync_bn: bool = setting(False, "take batch-norm statistics over all ranks, for a very small batch per GPU")
    cuda_graphs: bool = setting(False, "on one GPU, replay each step as a CUDA graph")
    augment_on: Literal["auto", "host", "device"] = setting("auto", "host, device, or auto for the GPU if images fit")
    workers: CountOrZero = setting(8, "most threads per GPU that prepare images")
    cache_gb: Amount | None = setting(None, "GB of memory per machine for decoded images; null is 1; 0 caches none")
    feature_cache: bool | None = setting(None, "run a frozen encoder once for each image, not each step; null chooses")
    seed: Annotated[int, Range(0, 2**63 - 1)] = setting(0, "decides the initial weights and every batch")
    noplots: bool = setting(False, "write no report, plots or sample images")
    tensorboard: bool = setting(False, "also log each epoch for TensorBoard")
    mlflow: bool = setting(False, "also log the settings, epochs and best weights to MLflow, at MLFLOW_TRACKING_URI")

    # In 45 s from scratch on BCCD, Muon reaches mAP50-95 0.52 and AdamW 0.44.
    optimizer: Literal["Muon", "SGD", "Adam", "AdamW"] = setting(
        "Muon",
        "Muon, Adam or AdamW for the convolution weights, with Adam for the rest; or SGD for all",
        heading="The training recipe. Lengths are shares of the run, so they suit a minute and a day alike.",
    )
    muon_lr: Amount = setting(0.014, "peak learning rate of Muon, which trains the convolution weights")
    adam_lr: Amount | None = setting(None, "peak learning rate of Adam; null chooses")
    pretrained_rate: Amount | None = setting(None, "learning-rate multiplier for pretrained weights; null chooses")
    fix_statistics: bool | None = setting(None, "pretrained layers keep their batch-norm statistics; null chooses")
    filter_decay: Amount | None = setting(None, "total weight decay of the convolutions over the run; null chooses")
    warmup: Share = setting(0.03, "share of the run over which the learning rate rises")
    cooldown: Share = setting(0.7, "share of the run, at its end, over which the learning rate falls to zero")
    cos_lr: bool = setting(False, "let the learning rate fall along a cosine, not a straight line")
    # It pays where a run is stopped halfway: mAP50-95 0.50 against 0.42 on BCCD.
    ema: Share = setting(0.04, "share of the run over which the weights are averaged (EMA); 0 turns averaging off")
    box_gain: Amount = setting(2.5, "weight of the box loss; that of the class loss is 1")
    shape_gain: Amount = setting(1.0, "multiplies the weights of the losses for masks, oriented boxes and keypoints")
    # With this, the old classes keep 82% of their mAP, and the new ones reach 86% of a plain fine-tune's.
    keep_gain: Amount = setting(0.15, "weight of the loss of `keep_classes`: more for the old, less for the new ones")
    start_size: Annotated[float, Range(0.1, 1)] | None = setting(None, "share of imgsz to grow from; null chooses")
    multi_scale: bool = setting(False, "give each batch a random size, from 0.5 to 1.5 times the present one")
    label_smoothing: Share = setting(0.0, "the target of an object's class is 1 - this / 2, and of others this / 2")

    lr0: Amount = setting(0.01, "learning rate after the warm-up", "Only with optimizer: SGD, as in YOLOv5")
    lrf: Share = setting(0.01, "final learning rate, as a share of lr0")
    momentum: Share = setting(0.937, "Nesterov momentum")
    weight_decay: Amount = setting(0.0005, "weight decay of the convolution weights, for a batch of 64")
    warmup_epochs: Amount = setting(3.0, "epochs over which the learning rate rises")

    rare_share: Share = setting(0.0, "draw a class more often if it is in under this share of images", "Augmentation")
    # Without it, 45 s from scratch on BCCD give mAP50-95 0.49, not 0.52.
    focus: Share = setting(1.0, "probability that images are chosen and cropped so as to hold objects, rare ones first")
    crop: CountOrZero | None = setting(None, "train on crops of this side, at `imgsz`; 0 is whole images; null chooses")
    mosaic: Share | None = setting(None, "probability that a training image is a mosaic of four; null chooses")
    mixup: Share = setting(0.0, "probability that a training image is blended with a second one")
    # Ending without mosaic has measured as neutral for boxes. It took a keypoint run from mAP 0.44 to 0.15.
    close_mosaic_share: Share = setting(0.0, "share of the run, at its end, without mosaic and mixup")
    scale: Annotated[float, Range(0, 0.95)] | None = setting(None, "random zoom, by 1 +- this; null chooses")
    translate: Share = setting(0.0, "largest random shift, as a share of the image's side, on top of the random crop")
    degrees: Annotated[float, Range(0, 180)] = setting(0.0, "largest random rotation in degrees, either way")
    shear: Annotated[float, Range(0, 45)] = setting(0.0, "largest random shear in degrees, either way")
    fliplr: Share | None = setting(None, "probability of a left-right flip; null is 0.5, or 0 for digits and letters")
    flip_pairs: tuple[str, ...] = setting([], "classes that a flip swaps, as a=b, beyond those that their names tell")
    flipud: Share = setting(0.0, "probability of an up-down flip")
    hsv_h: Share = setting(0.015, "largest hue shift, as a share of the colour circle")
    hsv_s: Share = setting(0.2, "random saturation, by a factor of 1 +- this")
    hsv_v: Share = setting(0.2, "random brightness, by a factor of 1 +- this")

    val: Scoring  # a section of a settings file, and not a flag


@dataclass(frozen=True, kw_only=True)
class Plan(Request):
    """A request with every choice made. What is still None is absent, such as a teacher or a limit of time."""

    refine: bool
    weights: str
    predict: Predict
    imgsz: int
    tile: TileSize
    tile_overlap: float
    batch_size: int
    feature_cache: bool
    adam_lr: float
    pretrained_rate: float
    fix_statistics: bool
    filter_decay: float
    start_size: float
    crop: int
    mosaic: float
    scale: float
    fliplr: float
