"""Labels that are probably wrong: where a model that is usually right disagrees with them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from utils.metrics.error_kinds import BACKGROUND, BOTH, CLASS, HIT, LOCATION, Verdicts

LOOSE_IOU = 0.6
LOWEST_CONF = 0.05


class Suspect(NamedTuple):
    score: float  # 1 is as confident as the better hits of its class
    fault: str  # unlabelled, class or loose
    image: Verdicts
    row: int  # of the detection that disagrees


def find_suspects(verdicts: Sequence[Verdicts], class_count: int) -> list[Suspect]:
    """The likeliest first, and one at most for each label."""
    hit_conf, true_cls = (np.concatenate([getattr(each, key) for each in verdicts]) for key in ("hit_conf", "true_cls"))
    # Scores differ by class, so a detection is measured against the better hits of its own.
    hits = (hit_conf[(true_cls == class_id) & (hit_conf > 0)] for class_id in range(class_count))
    sure = np.array([np.percentile(each, 90) if len(each) else 1 for each in hits]).clip(min=0.3)
    return sorted((each for image in verdicts for each in _in_image(image, sure)), key=lambda each: -each.score)


def _in_image(image: Verdicts, sure: np.ndarray) -> list[Suspect]:
    suspects, seen = [], set()
    weights = image.found.conf / sure[image.found.cls]
    doubted = (image.found.conf > LOWEST_CONF) & ((image.kind != HIT) | (image.iou < LOOSE_IOU))
    for row in np.flatnonzero(doubted).tolist():
        kind, label, iou, conf = image.kind[row], image.label[row], image.iou[row], image.found.conf[row]
        support = image.hit_conf[label] if label >= 0 else 0  # how well the label, as it is, has been found
        if kind == BACKGROUND or (kind in (LOCATION, BOTH) and (support > conf / 2 or iou < 0.2)):
            fault, score, label = "unlabelled", weights[row] * (1 - iou / 2), -1
        elif kind == CLASS:
            fault, score = "class", weights[row] * (1 - support / conf)
        elif kind in (HIT, LOCATION):
            fault, score = "loose", weights[row] * min(1.25 - iou, 1)
        else:
            continue
        if score > 0 and label not in seen:
            suspects.append(Suspect(float(score), fault, image, row))
            seen |= {label} - {-1}
    return suspects
