"""The settings that refer to a model's classes: --classes, and the thresholds of --conf."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.logs import log
from utils.errors import InputError, suggest
from utils.settings.values import ID_PREFIX, Threshold
from utils.storage.card import ModelCard

DEFAULT_CONF = 0.25  # for the classes that --conf does not name

_say_once = cache(log)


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


def note_ambiguities(
    conf_thres: Sequence[Threshold], classes: Sequence[str], names: Sequence[str], say: Callable[[str], None] = log
) -> None:
    """A line for each flag that has a word which is one class's name and another's id."""
    with_threshold = [threshold.class_name for threshold in conf_thres if threshold.class_name is not None]
    for flag, words in (("--conf-thres", with_threshold), ("--classes", classes)):
        ambiguous = [word for word in words if _is_name_and_other_id(word, names)]
        if ambiguous:
            say(
                f"{flag} {', '.join(ambiguous)}: taken as the class of that name, not the one with that id. "
                f"For the id, write {ID_PREFIX}{ambiguous[0]}."
            )


def exported_thresholds(card: ModelCard) -> float | Floats:
    """The confidence thresholds of the NMS inside an export."""
    assert card.nms
    if "class_thresholds" in card.nms:
        return np.array(card.nms["class_thresholds"])
    return card.nms["conf_thres"]


def _is_name_and_other_id(word: str, names: Sequence[str]) -> bool:
    is_id = word.isdecimal() and len(word) < 10 and int(word) < len(names)
    return is_id and word in names and names.index(word) != int(word)
