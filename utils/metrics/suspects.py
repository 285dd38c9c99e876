"""Labels that are probably wrong: where a model that is usually right disagrees with them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from utils.metrics.error_kinds import BACKGROUND, BOTH, CLASS, HIT, LOCATION, Verdicts

LOOSE_IOU = 0.6
LOWEST_CONF = 0.05
AT_EDGE = 0.7  # of its score is left to an object that the image cuts off: those are often unlabelled on purpose


class Suspect(NamedTuple):
    score: float  # 0 to 1
    fault: str  # unlabelled, class or loose
    image: Verdicts
    row: int  # of the detection that disagrees


def find_suspects(verdicts: Sequence[Verdicts]) -> list[Suspect]:
    """The likeliest first, and one at most for each label."""
    return sorted((each for image in verdicts for each in _in_image(image)), key=lambda each: -each.score)


def _in_image(image: Verdicts) -> Iterator[Suspect]:
    found, size, seen = image.found, image.record.size, set()
    at_edge = np.minimum(found.boxes_xyxy[:, :2], size - found.boxes_xyxy[:, 2:]).min(axis=1) < 0.01 * max(size)
    doubted = (found.confidence > LOWEST_CONF) & ((image.kind != HIT) | (image.iou < LOOSE_IOU))
    for row in np.flatnonzero(doubted).tolist():
        kind, label, iou, conf = image.kind[row], image.label[row], image.iou[row], found.confidence[row]
        support = image.hit_conf[label] if label >= 0 else 0  # how well the label, as it is, has been found
        if kind == BACKGROUND or (kind in (LOCATION, BOTH) and (support > conf / 2 or iou < 0.2)):
            yield Suspect(conf * (1 - iou / 2) * (AT_EDGE if at_edge[row] else 1), "unlabelled", image, row)
        elif label in seen:
            continue
        elif kind == CLASS and support < conf:
            # The label itself shows that an object is there, so less confidence will do.
            yield Suspect(conf**0.4 * (1 - support / conf), "class", image, row)
            seen.add(label)
        elif kind in (HIT, LOCATION):
            yield Suspect(conf * (1 - iou), "loose", image, row)
            seen.add(label)
