"""From a command's settings to a predictor's options, checked against what the model can do."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.logs import log, warn
from utils.core.tiling import Framing
from utils.errors import InputError, suggest
from utils.inference.letterbox import input_sides
from utils.inference.nms import DETECT_MAX_DET, Nms
from utils.inference.predictor import PredictOptions, Predictor
from utils.settings.schema import DetectorSettings, ModelSettings
from utils.settings.values import ID_PREFIX, Threshold, tile_side
from utils.storage.card import ModelCard

DEFAULT_CONF = 0.25  # for the classes that --conf does not name

_say_once = cache(log)


def predict_options(predictor: Predictor, settings: ModelSettings, nms: Nms) -> PredictOptions:
    card = predictor.card
    sides = input_sides(settings.imgsz, card)
    if card.size and sides not in ([max(card.size)], list(card.size[::-1])):  # one side stands for the longer
        raise InputError(
            f"{predictor.path}: takes only {card.size[1]}x{card.size[0]}, not --imgsz {' '.join(map(str, sides))}. "
            "Leave that out, or export again with that --imgsz or with --dynamic."
        )
    canvas = card.size
    if not canvas and (settings.square or len(set(settings.imgsz)) > 1):
        canvas = sides[-1], sides[0]

    imgsz = max(sides)
    tile = tile_side(settings.tile, imgsz) if settings.tile else card.tile
    overlap = settings.tile_overlap or card.settings.get("tile_overlap") or Framing(0).overlap
    _warn_of_inner_nms(nms, card)
    framing = Framing.of(imgsz, tile, overlap, card.input_spec)._replace(detail=predictor.detail)
    return PredictOptions(framing, nms, canvas, settings.augment)


def detection_nms(settings: DetectorSettings, card: ModelCard) -> Nms:
    classes = tuple(find_class(word, card.names, "--classes") for word in settings.classes)
    thresholds = conf_thresholds(settings.conf_thres, card)
    max_det = settings.max_det or card.max_det(DETECT_MAX_DET)
    return Nms(thresholds, settings.iou_thres, max_det, agnostic=settings.agnostic_nms, classes=classes)


def find_class(word: str, names: Sequence[str], flag: str) -> int:
    """The id of the class that a word stands for. A name wins over an id, since classes may be named 1 to 6."""
    if word in names:
        return names.index(word)
    number = word.removeprefix(ID_PREFIX)
    if number.isdecimal() and len(number) < 10 and int(number) < len(names):
        return int(number)
    raise InputError(f"{flag} {number}: the model's class ids are 0 to {len(names) - 1}. {suggest(word, names)}")


def conf_thresholds(given: Sequence[Threshold], card: ModelCard) -> float | Floats:
    """One threshold, or one for each class. --conf gives a number or 'auto' for all, and numbers for named classes."""
    for_all = [threshold.confidence for threshold in given if threshold.class_name is None]
    by_class = [(threshold.class_name, threshold.confidence) for threshold in given if threshold.class_name is not None]
    if len(for_all) > 1:
        typed = " ".join(threshold.text for threshold in given)
        raise InputError(f"--conf-thres {typed}: give one value for all classes, and name the rest: cat=0.3")
    general = for_all[0] if for_all else DEFAULT_CONF  # None stands for 'auto'
    if general is None:
        if not card.thresholds and not card.fingerprint:  # a run of ours has none if its val images were too few
            raise InputError(
                "--conf-thres auto: these weights hold no thresholds. val.py --thresholds f1 writes a copy that does."
            )
        if not card.thresholds:
            _say_once(f"--conf-thres auto: these weights hold no thresholds, so {DEFAULT_CONF} is used.")
        thresholds = np.array([card.thresholds.get(name, DEFAULT_CONF) for name in card.names])
    elif by_class:
        thresholds = np.full(len(card.names), general)
    else:
        return general
    for name, value in by_class:
        thresholds[find_class(name, card.names, "--conf-thres")] = value
    return thresholds


def exported_thresholds(card: ModelCard) -> float | Floats:
    """The confidence thresholds of the NMS inside an export."""
    assert card.nms
    if "class_thresholds" in card.nms:
        return np.array(card.nms["class_thresholds"])
    return card.nms["conf_thres"]


def _warn_of_inner_nms(nms: Nms, card: ModelCard) -> None:
    if not card.nms:
        return
    conf_inside, iou_inside = exported_thresholds(card), card.nms["iou_thres"]
    if np.any(nms.conf_thres < conf_inside) or nms.iou_thres > iou_inside:
        lowest, highest = np.min(conf_inside), np.max(conf_inside)
        confidence = f"{lowest:g}" if lowest == highest else f"{lowest:g} to {highest:g} by class,"
        warn(
            f"this export has NMS inside, at confidence {confidence} and IoU {iou_inside}. "
            "Looser thresholds cannot bring back the boxes that it drops."
        )
