"""YOLOv5's flags and hyperparameters that are not settings of ours. Each is translated, noted or refused."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from utils.core.logs import log
from utils.core.yaml_files import BOOLEANS, Node
from utils.devices.cpu import total_memory
from utils.errors import InputError
from utils.settings.parser import ForeignFlags


class Refused(NamedTuple):
    instead: str  # what to do in its place


class Noted(NamedTuple):
    """Accepted, with a line on what it does here."""

    note: str
    settings: Mapping[str, object] = {}
    is_switch: bool = True  # on or off, with no other value


# A function takes the flag's value, and gives the settings that it stands for.
Meaning = Refused | Noted | Callable[[Any], Mapping[str, object]]

HOSTED = Refused("Lookonce talks to no hosted service. Use the run's report.html, --tensorboard or --mlflow.")
EVOLVE = Refused("The recipe needs no search. Compare a few short runs: --time 2m, then val.py --compare.")
TENSORFLOW = Refused("It belongs to TensorFlow. --include saved_model prints the converter's command; add it there.")


def _cache(value: object) -> Mapping[str, object]:
    if str(value).lower() == "val":
        raise InputError("--cache val is not supported. Images are always cached, within --cache-gb.")
    where = "ram" if _as_switch(value) else Node.of(value, "--cache").choice(["ram", "disk"])
    if where == "disk":
        log("--cache disk: decoded images go to a temporary file.")
        return {"cache_gb": 1e-6}
    log("--cache ram: decoded images go to memory, up to half of it.")
    return {"cache_gb": round(total_memory() / 2e9, 1)}


# By command, then by the flag's name as a keyword, or by 'name=value'.
MEANINGS: dict[str, dict[str, Meaning]] = {
    "train": {
        "rect": Noted("batches are always grouped by shape; this turns mosaic off.", {"mosaic": 0}),
        "nosave": Noted("`last` is saved only at the end, or on Ctrl-C.", {"save_every": "1000d"}),
        "noval": Noted("only the last epoch is validated.", {"val_period": 10**9, "patience": 0}),
        "noautoanchor": Noted("anchors are never refitted, with it or without."),
        "image_weights": Noted("images with rare classes are drawn more often.", {"rare_share": 0.5}),
        "linear_lr": Noted("the learning rate falls linearly.", {"cos_lr": False}),
        "adam": Noted("the same as --optimizer Adam.", {"optimizer": "Adam"}),
        "local_rank": Noted("the rank is read from the environment.", is_switch=False),
        "cache": _cache,
        "quad": Refused("Raise --imgsz, or use --multi-scale."),
        **dict.fromkeys(["evolve", "evolve_population", "resume_evolve"], EVOLVE),
        **dict.fromkeys(["entity", "upload_dataset", "bbox_interval", "artifact_alias", "bucket"], HOSTED),
    },
    "val": {
        "task=speed": Noted(
            "the val split, in squares, at detect's thresholds.",
            {"task": "val", "square": True, "conf_thres": 0.25, "iou_thres": 0.45},
            is_switch=False,
        ),
        "task=study": Refused("Run val.py once for each --imgsz; it prints the speed too."),
        "save_hybrid": Refused("It inflates mAP. For labels to correct, use detect.py --save-dataset."),
        "half": lambda value: {"enable_fp16": value},
    },
    "detect": {
        "half": lambda value: {"enable_fp16": value},
        "update": Refused("Your files are never changed, and best.safetensors holds only the weights already."),
        "visualize": Refused("To see why a model is wrong, open the report.html that val.py writes."),
    },
    "export": {
        "simplify": Noted("constants are always folded, with it or without."),
        "inplace": Noted("exports give the same output with it or without."),
        "cache": lambda value: {"timing_cache": value or None},
        "topk_all": lambda value: {"max_det": value},
        "optimize": Refused("Mobile TorchScript has been retired. Use --include ncnn or tflite."),
        "train": Refused("Exports always decode their boxes. Use --layout yolov5 or yolov8."),
        **dict.fromkeys(["keras", "per_tensor", "topk_per_class"], TENSORFLOW),
    },
}
HOSTED_SCHEMES = ("clearml://", "comet://", "wandb-artifact://")

# Those of YOLOv5's flags that are settings of ours too. As there, a prefix will do; these lists never grow.
_COMMON = "weights data imgsz img_size device"
_RUN = f"{_COMMON} project name exist_ok"
_INFERENCE = f"{_RUN} conf_thres iou_thres max_det augment half dnn save_txt save_conf"
SHARED_FLAGS = {
    "train": f"{_RUN} cfg hyp epochs batch_size resume noplots multi_scale single_cls optimizer sync_bn workers cos_lr "
    "label_smoothing patience freeze save_period seed",
    "val": f"{_INFERENCE} batch_size workers task single_cls verbose save_json",
    "detect": f"{_INFERENCE} source view_img nosave save_format save_csv save_crop classes agnostic_nms line_thickness "
    "hide_labels hide_conf vid_stride",
    "serve": f"{_COMMON} conf_thres iou_thres",
    "export": f"{_COMMON} include batch_size half dynamic opset int8 mlmodel verbose workspace nms agnostic_nms "
    "iou_thres conf_thres",
}


def yolov5_flags(command: str) -> ForeignFlags:
    """What a command's parser must know of YOLOv5's flags."""
    meanings = MEANINGS.get(command, {})
    hidden = [key for key in meanings if "=" not in key and key != "half"]  # the parser has --half already
    refused = [key for key in hidden if isinstance(meanings[key], Refused)]
    shared = SHARED_FLAGS.get(command, SHARED_FLAGS["train"])  # check takes the flags that it shares with train
    return ForeignFlags(hidden, refused, [*shared.split(), *hidden])


def translate(command: str, flags: Mapping[str, object]) -> dict[str, object]:
    """The flags with YOLOv5's own replaced by our settings. A setting that is also given outright wins."""
    for key in ("data", "resume"):
        if any(scheme in str(flags.get(key)) for scheme in HOSTED_SCHEMES):
            raise InputError(f"--{key}: that address is not supported. {HOSTED.instead}")
    table = MEANINGS.get(command, {})
    own: dict[str, object] = {}
    implied: dict[str, object] = {}
    for key, value in _with_line_thickness(flags).items():
        name = key if key in table else f"{key}={str(value).lower()}"
        if name not in table:
            own[key] = value
        elif value is not None:
            implied |= _implied_settings(name, table[name], value)
    return implied | own


def _with_line_thickness(flags: Mapping[str, object]) -> Mapping[str, object]:
    """`--line 3`, with one number, is short for --line-thickness."""
    match flags.get("line"):
        case [[str(number)]] if number.isdecimal():
            return {**flags, "line": [], "line_thickness": number}
    return flags


def _implied_settings(name: str, meaning: Meaning, value: object) -> Mapping[str, object]:
    flag = "--" + name.replace("_", "-").replace("=", " ")
    is_on = _as_switch(value)
    if is_on is False and name not in ("local_rank", "topk_all"):  # for these, 0 is a number
        return {}
    if isinstance(meaning, Refused):
        raise InputError(f"{flag} is not supported. {meaning.instead}")
    if not isinstance(meaning, Noted):
        return meaning(value)
    if meaning.is_switch and is_on is None:
        raise Node.of(value, flag).expected("true or false")
    log(f"{flag}: {meaning.note}")
    return meaning.settings


def _as_switch(value: object) -> bool | None:
    """None for a value that means neither on nor off."""
    return {**BOOLEANS, "1": True, "0": False, "": False}.get(str(value).lower())
