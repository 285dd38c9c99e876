"""Whether suggested images give a better model than random ones, at an equal count of labelled boxes.

  python -m benchmarks.suggesting --data path/to/aquarium --boxes 200 --seeds 0 1 2

Suggestions come in batches, each from the true labels of those before. Each seed has its own four fifths of the
training images to choose from. Both models take the same steps, and are scored on the set's val split.
"""

import argparse
import math
import statistics
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

import train
from utils.core.logs import quiet
from utils.datasets.formats.convert import convert
from utils.datasets.labels.records import Dataset, Record
from utils.datasets.load import load_dataset
from utils.labelling.learning.assistant import Assistant

BATCH, BATCH_SIZE = 15, 8  # of suggestions, and of training


def suggested(records: Sequence[Record]) -> Iterator[Record]:
    by_name = {record.path.name: record for record in records}
    with closing(Assistant(list(by_name), lambda name: by_name[name].path, None)) as assistant:
        while names := assistant.suggest(BATCH):
            for name in names:
                yield by_name[name]
                assistant.learn(name, by_name[name].labels)


def within(records: Iterable[Record], boxes: int) -> list[Record]:
    """The first ones, up to the count that comes nearest to so many boxes."""
    taken = []
    for record in records:
        if len(record.labels) > 2 * boxes:
            break
        taken.append(record)
        boxes -= len(record.labels)
    return taken


def score(dataset: Dataset, records: list[Record], options: argparse.Namespace, seed: int) -> float:
    epochs = round(options.steps / math.ceil(len(records) / BATCH_SIZE))
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        convert(replace(dataset, splits={"train": records, "val": dataset.splits["val"]}), "coco", data)
        recipe = {"weights": options.weights, "imgsz": options.imgsz, "crop": options.crop, "batch_size": BATCH_SIZE}
        only_the_end = {"val_period": epochs, "patience": 0, "refine": False, "noplots": True}
        result = train.run(data=data, project=scratch, epochs=epochs, seed=seed, **recipe, **only_the_end)
    return float(result["map50_95"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--boxes", type=int, default=200)
    parser.add_argument("--photos", type=int, help="take only so many of the training images")
    parser.add_argument("--weights", default="yolox_nano")
    parser.add_argument("--imgsz", type=int, default=416)
    parser.add_argument("--crop", type=int, default=256)
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()

    dataset = load_dataset(options.data)
    everything = dataset.splits["train"]
    photos = np.random.default_rng(0).permutation(len(everything))[: options.photos]
    scores: dict[str, list[float]] = {"suggested": [], "random": []}
    for seed in options.seeds:
        pool = [everything[index] for index in np.random.default_rng(seed).permutation(photos)[: len(photos) * 4 // 5]]
        for way, order in (("suggested", suggested(pool)), ("random", iter(pool))):
            with quiet(True):
                records = within(order, options.boxes)
                scores[way].append(score(dataset, records, options, seed))
            counts = f"{len(records)} images, {sum(len(record.labels) for record in records)} boxes"
            print(f"seed {seed}, {way}: {counts}, mAP50-95 {scores[way][-1]:.3f}", flush=True)
    print(", ".join(f"{way} {statistics.mean(own):.3f}" for way, own in scores.items()))


if __name__ == "__main__":
    main()
