"""The settings of every command but train.py: each one's type, default and meaning."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from utils.devices.grammar import DeviceRequest
from utils.settings.cameras import Anchor, Cameras
from utils.settings.declaring import Settings, setting
from utils.settings.regions import Lines, Zones
from utils.settings.values import (
    Amount,
    Count,
    CountOrZero,
    Duration,
    Goal,
    ImageSize,
    Origin,
    Overlap,
    Range,
    Share,
    Threshold,
    TileSize,
)

Predict = Literal["boxes", "masks", "oriented", "keypoints"]
BackendName = Literal["auto", "torch", "onnxruntime", "opencv", "openvino", "ncnn", "litert", "mindspore"]
LabelFormat = Literal["yolo", "coco", "label-studio", "cvat"]
WrittenFormat = Literal["onnx", "torchscript", "openvino", "ncnn", "tflite", "web", "mindir"]
PrintedFormat = Literal["engine", "coreml", "saved_model", "pb", "edgetpu", "tfjs", "paddle"]
ExportFormat = Literal[WrittenFormat, PrintedFormat]


@dataclass(frozen=True)
class DataSettings(Settings):
    data: tuple[str, ...] = setting([], "a YAML, a folder, an annotation file or an archive; several merge", "The data")
    images: tuple[str, ...] = setting([], "folders of the images, where they lie apart from the labels")
    strict: bool = setting(False, "refuse the small faults in the data that are otherwise repaired in memory")
    rename: tuple[str, ...] = setting([], "old=new renames a class, or merges it with another; junk= drops one")
    fixes: tuple[str, ...] = setting([], "fixes.csv files from the report, laid over the labels in turn")
    complete_labels: bool = setting(False, "take what has no label as absent: in merged sets, and with no label file")


@dataclass(frozen=True)
class FolderSettings(Settings):
    project: str = setting("runs/train", "parent of the output folder", "The results")
    name: str = setting("exp", "the output folder; a number is added if it exists")
    exist_ok: bool = setting(False, "write into the folder even if it exists")


@dataclass(frozen=True)
class RefineSettings(Settings):
    refine: bool | None = setting(
        None, "the second look at each detection; false leaves it out; null has it where it pays", "Tight boxes"
    )


@dataclass(frozen=True)
class RuntimeSettings(Settings):
    backend: BackendName = setting("auto", "onnxruntime, opencv, openvino, ncnn, litert, torch or mindspore; or auto")
    mindspore_python: str | None = setting(None, "the Python that has mindspore-lite")
    device: DeviceRequest = setting("", "cpu, mps, 0, tensorrt:0 or opencl; empty is the first GPU, else the CPU")
    precision_mode: Literal["origin", "fp16"] | None = setting(
        None, "fp16, or origin for the model's own; null is that"
    )
    threads: Count | None = setting(None, "most CPU threads that run the model; null is one for each core")
    enable_gl_texture: bool = setting(False, "let lookonce.load's detector take OpenGL textures")
    gl_context: int | None = setting(None, "the caller's EGLContext; null is the one that is current")
    gl_display: int | None = setting(None, "the caller's EGLDisplay; null is the one that is current")


@dataclass(frozen=True)
class NmsSettings(Settings):
    iou_thres: Share = setting(0.45, "IoU above which NMS drops the weaker box")
    max_det: Count | None = setting(None, "most boxes per image; null is 1000, or 300 in val and exports, or more")


@dataclass(frozen=True)
class ModelSettings(RefineSettings, NmsSettings, RuntimeSettings):
    weights: tuple[str, ...] = setting(
        [], "checkpoint or export; several are an ensemble; empty takes the newest run's"
    )
    imgsz: tuple[ImageSize, ...] = setting([], "long side of the images, or a height and a width; empty is the model's")
    square: bool = setting(False, "pad each image to a square, as an export of fixed shape does")
    tile: TileSize | None = setting(None, "side of the tiles; auto is imgsz, 0 is none, null is the model's")
    tile_overlap: Overlap | None = setting(None, "share of a tile that its neighbour also covers; null is the model's")
    augment: bool = setting(False, "test-time augmentation: also run each image mirrored, and smaller")


@dataclass(frozen=True)
class FilterSettings(Settings):
    conf_thres: tuple[Threshold, ...] = setting(
        0.25, "lowest confidence kept; auto is the stored; cat=0.3 is a class's"
    )
    agnostic_nms: bool = setting(False, "let boxes of different classes suppress each other")


@dataclass(frozen=True)
class DetectorSettings(FilterSettings, ModelSettings):
    """All that decides which objects are found. detect.py and serve.py share them."""

    classes: tuple[str, ...] = setting([], "class ids or names to keep; empty keeps all")
    data: str | None = setting(None, "a data set's YAML, whose names are given to a model that has none")


@dataclass(frozen=True)
class InferenceSettings(FolderSettings, ModelSettings):
    save_txt: bool = setting(False, "write labels/<stem>.txt, with rows of: class cx cy w h")
    save_conf: bool = setting(False, "add the confidence to each row")


@dataclass(frozen=True)
class SourceSettings(FolderSettings, DetectorSettings):
    """What is watched and counted. detect.py and serve.py share them."""

    project: str = setting("runs/detect", "parent of the output folder")
    exist_ok: bool = setting(False, "write into the folder even if it exists; a live source's tables and totals go on")
    source: tuple[str, ...] = setting([], "images, videos, folders, globs, lists, URLs or cameras; empty takes samples")
    sources: Cameras = setting({}, "in a --hyp file: cameras by name, each with its own source, line, zone and anchor")
    vid_stride: Count = setting(1, "use every Nth frame")
    reconnect: Duration | None = setting(None, "give up on a live source that is lost for this long; null never does")
    skip_still: bool = setting(
        True, "a live frame in which nothing has moved keeps the last boxes, and skips the model"
    )
    track: bool = setting(False, "give each object an id that it keeps; a folder of images is then one video")
    look_ahead: bool = setting(True, "when tracking a file, use later frames too, to bridge gaps")
    frame_rate: Annotated[float, Range(0.0001, 10_000)] | None = setting(
        None, "of a folder; null: seqinfo.ini's, or 30"
    )
    line: Lines = setting([], "count what crosses x1,y1,x2,y2, in pixels or shares of the frame; door=x1,... names it")
    zone: Zones = setting([], "count what enters the polygon x1,y1,x2,y2,x3,y3,..., and its time inside; as for line")
    anchor: Anchor = setting("center", "center or bottom: the point of a box that is counted and leaves the trail")


@dataclass(frozen=True)
class DetectSettings(SourceSettings, InferenceSettings):
    time: Duration | None = setting(None, "stop after this long: 90s, 5m; null goes on until the sources end")
    save_format: Annotated[int, Range(0, 1)] = setting(0, "boxes in save_txt's rows: 0 is centre and size, 1 corners")
    save_csv: bool = setting(False, "write predictions.csv, with a row for each box")
    save_csv_all: bool = setting(False, "as save_csv, with a row also for each image or frame that has no box")
    save_jsonl: bool = setting(False, "write predictions.jsonl, with a line for each image or frame")
    save_crop: bool = setting(False, "write each box's pixels under crops/<class>/")
    save_dataset: LabelFormat | None = setting(
        None, "yolo, coco, label-studio or cvat: a model-labelled set to correct"
    )
    nosave: bool = setting(False, "write no drawn images or videos")
    save_live: bool = setting(False, "write the drawn video of live sources too, which takes gigabytes an hour")
    view_img: bool = setting(False, "show the drawn images in a window")
    line_thickness: Annotated[int, Range(1, 100)] | None = setting(None, "of drawn boxes; null suits the image")
    hide_labels: bool = setting(False, "draw no captions")
    hide_conf: bool = setting(False, "draw no confidences")
    detections: str | None = setting(None, "track the boxes in this file of MOTChallenge's rows, not a model's")
    save_mot: bool = setting(False, "track, and write tracks/<stem>.txt in MOTChallenge's format")

    @property
    def is_tracking(self) -> bool:
        return bool(self.track or self.save_mot or self.detections or self.is_counting)

    @property
    def is_counting(self) -> bool:
        each = [self, *(self.of_camera(camera.name) for camera in self.sources.cameras)]
        return any(own.line.regions or own.zone.regions for own in each)

    def of_camera(self, name: str | None) -> "DetectSettings":
        """With that camera's own lines, zones and anchor."""
        own: Any = next((camera.own_settings for camera in self.sources.cameras if camera.name == name), None)
        return replace(self, **own) if own else self


@dataclass(frozen=True)
class ValSettings(InferenceSettings, DataSettings):
    project: str = setting("runs/val", "parent of the output folder")
    data: tuple[str, ...] = setting([], "data set; empty takes the one that the model was trained on")
    task: Literal["train", "val", "test"] = setting("val", "split to score: train, val or test")
    conf_thres: Share = setting(0.001, "lowest confidence kept")
    iou_thres: Share = setting(0.6, "IoU above which NMS drops the weaker box")
    max_scored: Count | None = setting(
        None, "most boxes of a class scored per image; null is COCO's, or more if needed"
    )
    batch_size: Count = setting(16, "images per forward pass")
    workers: CountOrZero = setting(8, "most threads that decode images")
    single_cls: bool = setting(False, "ignore the classes, and score only the boxes")
    compare: bool = setting(False, "rank two or more weights, and say which are really worse, and on which images")
    thresholds: Goal | None = setting(None, "f1, precision=0.9 or recall=0.8: copy the weights with such thresholds")
    verbose: bool = setting(False, "list each class even where there are 50 or more")
    save_json: bool = setting(False, "write the detections in COCO's results format")
    noplots: bool = setting(False, "write no report, plots or sample images")


@dataclass(frozen=True)
class Scoring:
    """The keys of a `val:` section that training's validation follows too."""

    conf_thres: float
    iou_thres: float
    max_det: int | None
    max_scored: int | None
    augment: bool


@dataclass(frozen=True)
class ServeSettings(SourceSettings):
    source: tuple[str, ...] = setting([], "cameras, streams or videos to watch and count, beside those of `sources`")
    host: str = setting("127.0.0.1", "address to listen on; any that other machines can reach needs a token")
    port: Annotated[int, Range(0, 65_535)] = setting(8000, "0 takes a free one")
    token: str | None = setting(None, "what clients must send as a bearer token; null takes LOOKONCE_TOKEN, if set")
    allow_origin: tuple[Origin, ...] = setting([], "sites whose pages may call the server: https://shop.example")
    max_body_mb: Annotated[float, Range(0.001, 1000)] = setting(32, "a larger request gets 413")
    max_megapixels: Annotated[float, Range(0.001, 178)] = setting(64, "a larger image gets 413")
    max_queue: Annotated[int, Range(1, 500)] = setting(64, "images that may wait for the model; any more get 503")
    timeout: Duration = setting("30s", "a client that takes longer to send its request gets 408")
    label_studio: str | None = setting(None, "Label Studio's address; images are fetched from nowhere else")
    label_studio_token: str | None = setting(None, "its access token; null takes the variable LABEL_STUDIO_API_KEY")


@dataclass(frozen=True)
class CheckSettings(FolderSettings, DataSettings):
    project: str = setting("runs/check", "parent of the output folder")
    imgsz: ImageSize = setting(640, "long side that you will train at, to find objects that are too small for it")
    decode: Literal["auto", "all", "none"] = setting(
        "auto", "all, none, or auto: find look-alikes up to 200,000 images"
    )
    predict: Predict | None = setting(None, "the shapes to check and copy; null is boxes, but a copy as coco keeps all")
    convert: Literal[LabelFormat, "voc"] | None = setting(None, "yolo, coco, voc, label-studio or cvat: a clean copy")
    drop: tuple[Literal["leaks", "copies"], ...] = setting([], "leaks, copies: leave those images out of that copy")
    masks_from: str | None = setting(None, "sam, or a folder with its files: give each box a model-labelled mask")
    device: DeviceRequest = setting("", "for masks_from: cpu, mps or a GPU's id; empty is the first GPU, else the CPU")
    noplots: bool = setting(False, "write no contact sheet")


@dataclass(frozen=True)
class ExportSettings(RefineSettings, FilterSettings, NmsSettings, DataSettings):
    weights: tuple[str, ...] = setting([], "checkpoints, each exported in turn; empty takes the newest run's")
    data: tuple[str, ...] = setting([], "data set to calibrate and to check on; empty takes the model's own")
    include: tuple[ExportFormat, ...] = setting(
        ["onnx"], "onnx, torchscript, openvino, ncnn, tflite, web or mindir; others print a command"
    )
    out: str | None = setting(None, "folder for the exports; null puts them beside the weights")
    imgsz: tuple[ImageSize, ...] = setting([], "the input's side, or its height and width; empty is the model's")
    batch_size: Count = setting(1, "images per pass")
    dynamic: bool = setting(False, "accept any batch size, height and width")
    half: bool = setting(False, "FP16 weights and input")
    int8: bool = setting(False, "8-bit convolutions, calibrated on the data's training images")
    layout: Literal["yolov5", "yolov8"] = setting("yolov5", "of the output: that of yolov5, or of yolov8")
    nms: bool = setting(False, "put NMS inside, with conf_thres, iou_thres, max_det and agnostic_nms")
    opset: Annotated[int, Range(12, 20)] = setting(17, "ONNX opset, 12 to 20")
    device: DeviceRequest = setting("cpu", "device on which each export is checked and timed")
    mindspore_python: str | None = setting(None, "the Python that has mindspore-lite, for mindir")
    workspace: Amount | None = setting(None, "for TensorRT's command: its workspace in GB")
    timing_cache: str | None = setting(None, "for TensorRT's command: its timing cache file")
    verbose: bool = setting(False, "for TensorRT's command: log in full")
    mlmodel: bool = setting(False, "for Core ML's command: make a .mlmodel, not a .mlpackage")
