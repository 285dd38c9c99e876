"""Label faults that are planted, to see whether the report's suspects find them."""

from dataclasses import replace

import numpy as np

from utils.core.geometry.boxes import overlaps
from utils.metrics.evaluate import validation_result

FAULTY_SHARE, TOP = 0.05, 50


def plant_faults(records, class_count, seed):
    """Returns the records with faults, and the true boxes of each one's faults."""
    rng = np.random.default_rng(seed)
    counts = [len(record.labels) for record in records]
    order = rng.permutation(sum(counts))
    faulty, planted = [], []
    for record, ranks in zip(records, np.split(order, np.cumsum(counts)[:-1]), strict=True):
        chosen = ranks < round(FAULTY_SHARE * len(order))
        kept = ~(chosen & (ranks % 2 == 0))  # half of the faults are a missing label, and half a wrong class
        wrong_classes = (record.labels.classes + rng.integers(1, class_count, len(ranks))) % class_count
        classes = np.where(chosen, wrong_classes, record.labels.classes)
        faulty.append(replace(record, labels=record.labels.with_columns(classes=classes)[kept]))
        planted.append(record.labels.boxes_xyxy[chosen])
    return faulty, planted


def planted_in_top(validation, seed):
    """Returns how many different faults the top suspects show, and how many were planted."""
    records, planted = plant_faults(validation.records, len(validation.names), seed)
    faults, shown = dict(zip(records, planted, strict=True)), set()
    for suspect in validation_result(validation.names, records, validation.found).suspects[:TOP]:
        record = suspect.image.record
        iou = overlaps(suspect.boxes_xyxy[-1:], faults[record])[0]
        if iou.max(initial=0) >= 0.5:
            shown.add((record, int(iou.argmax())))
    return len(shown), sum(map(len, planted))
