"""The report: how many planted label faults it finds, and how long it takes on 5,000 images.

  python -m benchmarks.report --weights runs/train/exp

A twentieth of the val labels are removed or given a wrong class. The large set repeats the val images.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from utils.core.geometry.boxes import overlaps
from utils.core.tiling import Framing
from utils.datasets.labels.records import Record
from utils.datasets.splits import training_splits
from utils.inference.loading import load_predictor
from utils.metrics.evaluate import card_dataset, validation_result
from utils.metrics.scoring import score
from utils.metrics.validation_result import ValidationResult
from utils.reporting.advice import RunFacts
from utils.reporting.commands import Commands
from utils.reporting.figures import write_val_figures
from utils.reporting.report import write_findings, write_report
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ValSettings

FAULTY_SHARE, TOP, LARGE = 0.05, 50, 5000


def plant_faults(records: Sequence[Record], class_count: int, seed: int) -> tuple[list[Record], list[np.ndarray]]:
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


def planted_in_top(validation: ValidationResult, seed: int) -> tuple[int, int]:
    """Returns how many different faults the top suspects show, and how many were planted."""
    records, planted = plant_faults(validation.records, len(validation.names), seed)
    faults, shown = dict(zip(records, planted, strict=True)), set()
    for suspect in validation_result(validation.names, records, validation.found).suspects[:TOP]:
        record = suspect.image.record
        iou = overlaps(suspect.boxes_xyxy[-1:], faults[record])[0]
        if iou.max(initial=0) >= 0.5:
            shown.add((record, int(iou.argmax())))
    return len(shown), sum(map(len, planted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--data", help="left out, what the weights were trained on")
    settings = resolve_settings(ValSettings, vars(parser.parse_args()))
    model = load_predictor(settings.weights, settings)
    dataset = card_dataset(model.card, settings, model.path)
    validation = score(model, dataset, training_splits(dataset)[1], settings).validation

    found, planted = zip(*(planted_in_top(validation, seed) for seed in range(9)), strict=True)
    median = statistics.median(found)
    print(f"Of the top {TOP} suspects, {median} ({min(found)} to {max(found)}) are among the {planted[0]} planted.")
    facts = RunFacts(Framing(model.card.imgsz, model.card.tile), Commands(model.path, {}))
    for count in (len(validation.records), LARGE):
        indices = [index % len(validation.records) for index in range(count)]
        repeated = ValidationResult(
            validation.names,
            [validation.records[index] for index in indices],
            [validation.found[index] for index in indices],
            [validation.matches[index] for index in indices],
        )
        with tempfile.TemporaryDirectory() as scratch:
            began = time.monotonic()
            write_val_figures(Path(scratch), repeated)
            file = write_report(Path(scratch), write_findings(Path(scratch), repeated, facts))
            print(f"{count:,} images: {time.monotonic() - began:.1f} s, {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
