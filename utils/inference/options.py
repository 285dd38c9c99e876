"""From a command's settings to a predictor's options, checked against what the model can do."""

import numpy as np

from utils.core.logs import warn
from utils.core.tiling import Framing
from utils.errors import InputError
from utils.inference.class_settings import conf_thresholds, exported_thresholds, find_class
from utils.inference.letterbox import input_sides
from utils.inference.nms import DETECT_MAX_DET, Nms
from utils.inference.predictor import PredictOptions, Predictor
from utils.settings.schema import DetectorSettings, ModelSettings
from utils.settings.values import tile_side
from utils.storage.card import ModelCard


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
    return PredictOptions(Framing.of(imgsz, tile, overlap, card.input_spec), nms, canvas, settings.augment)


def detection_nms(settings: DetectorSettings, card: ModelCard) -> Nms:
    classes = tuple(find_class(word, card.names, "--classes") for word in settings.classes)
    thresholds = conf_thresholds(settings.conf_thres, card)
    max_det = settings.max_det or card.max_det(DETECT_MAX_DET)
    return Nms(thresholds, settings.iou_thres, max_det, agnostic=settings.agnostic_nms, classes=classes)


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
