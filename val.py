"""Score a detector on labelled images, with COCO's metrics.

python val.py                                       the newest weights, on the data they were trained on
python val.py --weights runs/train/exp --data data.yaml --task test --save-json
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from utils.cli import Parser, run_command
from utils.config import resolve_settings
from utils.files import write_atomic
from utils.logs import log, warn
from utils.runs import create_run_folder
from utils.settings import ValSettings


def run(**flags: Any) -> dict[str, Any]:
    """Validate with these flags, named as under `val` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(ValSettings, flags)

    from utils.datasets.cache import ImageCache
    from utils.datasets.load import report_dataset
    from utils.datasets.splits import scoring_split
    from utils.inference.open_model import open_model
    from utils.inference.writers import coco_results
    from utils.metrics.average_precision import summarize
    from utils.metrics.evaluate import card_dataset, class_mapping, predict_records, validation_nms
    from utils.metrics.matching import match
    from utils.reporting.tables import metrics_table

    model = open_model(settings)
    card = model.backend.card
    dataset = card_dataset(card, settings, model.path)
    report_dataset(dataset)
    records = scoring_split(dataset, settings.task, dataset.fingerprint() == card.fingerprint, card.holdout)
    to_data_class = class_mapping(card.names, dataset)
    nms = replace(validation_nms(settings), classes=tuple((to_data_class >= 0).nonzero()[0].tolist()))
    folder = create_run_folder(settings) if settings.save_json else None

    matches, results = [], []
    cache = ImageCache(model.imgsz, max_bytes=0)  # each image is needed once
    for record, found in predict_records(model.backend, records, cache, nms, settings.batch_size):
        detections = replace(found, cls=to_data_class[found.cls])
        matches.append(match(detections, record))
        if folder:
            results += coco_results(detections, record.image_id, dataset.result_ids)

    metrics = summarize(matches, dataset.names)
    log(metrics_table(metrics))
    file = folder and folder / f"{model.path.stem}_predictions.json"
    if file:
        if len({record.image_id for record in records}) < len(records):
            warn(f"some images share a file name, and so an image_id in {file}. Rename them to score that file.")
        write_atomic(file, json.dumps(results))
        log(f"Detections are in {file}")
    return {"weights": str(model.path), "predictions": file and str(file), **model.runtime(), **metrics}


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(ValSettings, __doc__), run, argv)


if __name__ == "__main__":
    sys.exit(main())
