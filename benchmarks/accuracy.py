"""Accuracy for a training time on the CPU, with a cold cache and start-up included, scored by pycocotools.

  python -m benchmarks.accuracy --data path/to/aquarium --weights dino_n --minutes 10 --seeds 0 1 2
  python -m benchmarks.accuracy --data few/labelled --weights yolox_nano --minutes 10 --teacher W --unlabelled DIR

Run it on an idle machine, under Linux or macOS. --minutes are those of a reference CPU, and are scaled by how long
this one takes for a matrix product. Any other flag goes to train.py.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.whole_run import whole_run
from utils.core.files import cache_folder
from utils.datasets.load import load_dataset
from utils.storage.run_folders import locate_start

PRODUCT_SIDE, REFERENCE_SECONDS = 1536, 0.036  # the reference CPU's time for that fp32 product
PRODUCTS = 120


def product_seconds() -> float:
    """The fastest of many, since a slow one would lengthen the runs and flatter their results."""
    matrix, result = torch.randn(2, PRODUCT_SIDE, PRODUCT_SIDE)
    timings = []
    for _ in range(PRODUCTS):
        began = time.perf_counter()
        torch.mm(matrix, matrix, out=result)
        timings.append(time.perf_counter() - began)
    return min(timings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--predict", default="boxes")
    parser.add_argument("--imgsz", default="auto")
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--out", type=Path, default=Path("runs/accuracy"), help="folder for the trained weights")
    options, train_flags = parser.parse_known_args()

    product = product_seconds()
    dataset = load_dataset(options.data, predict=options.predict)
    train_flags += ["--weights", options.weights]
    downloaded, _ = locate_start("yolox_nano" if options.weights == "auto" else options.weights, None)
    seconds = round(60 * options.minutes * product / REFERENCE_SECONDS)
    print(f"The product takes {1000 * product:.1f} ms, so {options.minutes:g} minutes are {seconds} s here.")
    options.out.mkdir(parents=True, exist_ok=True)
    # Downloads are no part of the time, so the hub's cache stays where it is.
    os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")))

    scores = []
    for seed in options.seeds:
        kept = options.out / f"{Path(options.data).stem}-{Path(options.weights).stem}-{options.minutes:g}m-{seed}"
        with tempfile.TemporaryDirectory() as cold_cache:
            os.environ["XDG_CACHE_HOME"] = cold_cache
            if downloaded:
                (cache_folder() / "weights").mkdir(parents=True)
                shutil.copy(downloaded, cache_folder() / "weights")
            flags = [*train_flags, "--time", f"{seconds}s", "--seed", seed]
            run = whole_run(dataset, options.imgsz, flags, Path(f"{kept}.safetensors"), options.predict)
        scores.append(run["map50_95"])
        figures = "{seconds:.0f} s, mAP50-95 {map50_95:.3f}, mAP50 {map50:.3f}, peak {peak_mb:,.0f} MB".format(**run)
        print(f"seed {seed}: {figures}", flush=True)
    print(f"median mAP50-95 {statistics.median(scores):.3f}")


if __name__ == "__main__":
    main()
