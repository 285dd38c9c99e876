"""How far a trained second look may be believed."""

from dataclasses import replace

import numpy as np

from utils.core.crops import LookSizes
from utils.inference.second_look import MOST_TRUST, SecondLook
from utils.tasks.looks import Seen, look_for
from utils.training.second_look.crops import Crops

BATCHES = 12
# A class's score counts in full once it has so many labels, and they get this score on average. Otherwise it would
# bury a class that it has not learnt: one with 23 labels fell from mAP50-95 0.40 to 0.08.
ENOUGH_LABELS, LEARNT_SCORE = 100, 0.4
TRUST_SHARES = (1, 0.5, 0)


def with_each_trust(look: SecondLook) -> list[SecondLook]:
    """For the val images to choose from. Both networks know the training images too well to show which is the better.

    On photos, full trust adds 0.01 to the mAP50-95 of YOLOX-Nano, and takes 0.01 from that of dino_n.
    """
    trusts = [[round(share * trust, 3) for trust in look.card.trust] for share in TRUST_SHARES]
    return [replace(look, card=replace(look.card, trust=trust)) for trust in trusts]


def calibrated(look: SecondLook, crops: Crops) -> SecondLook:
    """All that goes by class is measured on training crops, so val scores stay honest."""
    sizes, sureness = LookSizes.of(look.task, look.class_count), []
    score_sums, counts = np.zeros((2, look.class_count))
    for step in range(BATCHES):
        batch = crops.batch(step)
        seen, classes = Seen.of(look.network(batch.crops), sizes), batch.targets["classes"]
        rows = np.flatnonzero(classes >= 0)
        sureness += look_for(look.task).sureness(batch.labels, seen)[rows].tolist()
        np.add.at(score_sums, classes[rows], seen.scores[rows, classes[rows]])
        np.add.at(counts, classes[rows], 1)
    learnt = np.minimum(score_sums / np.maximum(counts, 1) / LEARNT_SCORE, 1)
    trust = MOST_TRUST * (learnt * np.minimum(crops.label_counts / ENOUGH_LABELS, 1)) ** 2
    # That of the surest tenth, so that where all shapes are vague, not every confidence is lowered.
    full_sureness = float(np.quantile(sureness, 0.9))
    return replace(look, card=replace(look.card, trust=trust.round(3).tolist(), full_sureness=full_sureness))
