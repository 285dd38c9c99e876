"""What each part of the recipe is worth: mAP50-95 at equal seconds from scratch, with one part taken away.

python -m benchmarks.recipe --data path/to/bccd path/to/aquarium
"""

import argparse
import statistics

from benchmarks.whole_run import whole_run
from utils.datasets.load import load_dataset

WITHOUT = {
    "nothing": [],
    "muon": ["--optimizer", "AdamW", "--adam-lr", "0.02"],
    "small-batches": ["--batch-size", "32"],
    "growth": ["--start-size", "1"],
    "focus": ["--focus", "0"],
    "mosaic": ["--mosaic", "0"],
    "close-mosaic": ["--close-mosaic-share", "0"],
    "weight-decay": ["--filter-decay", "0"],
    "ema": ["--ema", "0"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--time", default="60s")
    parser.add_argument("--seeds", nargs="+", default=["0", "1"])
    parser.add_argument("--without", nargs="+", choices=WITHOUT, default=list(WITHOUT))
    options = parser.parse_args()
    datasets = [load_dataset(path) for path in options.data]
    for part in options.without:
        cells = []
        for dataset in datasets:
            flags = ["--weights", "", *WITHOUT[part], "--time", options.time, "--seed"]
            scores = [whole_run(dataset, options.imgsz, [*flags, seed])["map50_95"] for seed in options.seeds]
            cells.append(f"{statistics.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})")
        print(f"{part:16}" + "   ".join(cells), flush=True)


if __name__ == "__main__":
    main()
