"""The order in which images are worth labelling: for label.py, and for detect.py's --save-dataset."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.boxes import Floats

COMPARED = 1000  # the most doubtful images are compared with each other. The rest follow by their doubt alone.
LEAST_DOUBT = 0.02  # of an image: a model may be sure and wrong, or miss an object altogether


def doubt_per_box(confidence: Floats, thresholds: Floats | float) -> float:
    """What labelling an image would teach, for each box of work. `confidence` has the weak boxes too.

    A box's doubt is 1 at its threshold, and falls to 0 at a confidence of 0 and of 1.
    The root is there because doubts within one image teach much the same.
    """
    below = confidence / np.maximum(thresholds, 1e-6)
    above = (1 - confidence) / np.maximum(1 - thresholds, 1e-6)
    doubt = np.square(np.minimum(below, above)).sum()
    boxes = np.square(np.minimum(below, 1)).sum()
    return float(np.sqrt(LEAST_DOUBT + doubt) / max(boxes, 1))


def labelling_order(
    doubts: Floats,
    looks: Floats,
    groups: Sequence[int],
    labelled_looks: Floats,
    labelled_groups: Sequence[int] = (),
    count: int = COMPARED,
) -> list[int]:
    """Indices of the images. Each next one is doubtful, and like many that nothing labelled or chosen is like.

    `looks` (N, D) describe the images. Those of one group are near-repeats: all but the first go to the end.
    Only the first `count` are chosen for variety.
    """
    by_doubt = np.argsort(-doubts, kind="stable")
    is_repeat = _repeats(by_doubt, groups, labelled_groups)
    firsts, repeats = by_doubt[~is_repeat], by_doubt[is_repeat]
    best = firsts[:COMPARED]
    chosen = best[_covering_order(doubts[best], looks[best], labelled_looks, count)] if len(best) else best
    return [*chosen.tolist(), *firsts[~np.isin(firsts, chosen)].tolist(), *repeats.tolist()]


def _repeats(order: NDArray[np.intp], groups: Sequence[int], labelled_groups: Sequence[int]) -> NDArray[np.bool_]:
    is_repeat, met = np.zeros(len(order), np.bool_), set(labelled_groups)
    for place, index in enumerate(order):
        is_repeat[place] = groups[index] in met
        met.add(groups[index])
    return is_repeat


def _covering_order(doubts: Floats, looks: Floats, labelled_looks: Floats, most: int) -> list[int]:
    """Greedy coverage (Bae et al., arXiv 2407.12212), weighted by doubt."""
    count = len(looks)
    everything = np.concatenate([looks, labelled_looks]).astype(np.float32)
    everything -= everything.mean(axis=0)
    squares = np.square(everything).sum(axis=1)
    distances = (squares[:, None] + squares[:count] - 2 * everything @ everything[:count].T).clip(min=0)
    likeness = np.exp(-4 * distances / max(np.median(distances), 1e-9))  # (all, N): a usual pair has 0.02
    covered = likeness[count:].max(axis=0, initial=0)
    gains = np.maximum(likeness[:count] - covered, 0)  # (N, N): how much better each would cover each other
    totals = gains.sum(axis=1)
    order: list[int] = []
    for _ in range(min(count, most)):
        worth = doubts * np.sqrt(totals.clip(min=0) + 1e-3)
        worth[order] = -1
        order.append(int(worth.argmax()))
        changed = np.flatnonzero(gains[order[-1]])
        lost = np.minimum(gains[:, changed], gains[order[-1], changed])
        gains[:, changed] -= lost
        totals -= lost.sum(axis=1)
    return order
