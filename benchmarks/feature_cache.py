"""How the time, the disk and the memory of DINOv2's feature cache grow with ten times the images.

python -m benchmarks.feature_cache

The images are generated. Each size has a process and an empty cache of its own. Run it on an idle Linux machine.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from models.definition import read_definition
from models.dino import Dino
from models.dino_weights import load_published
from utils.core.files import cache_folder
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.load import load_dataset
from utils.datasets.shapes import write_shapes
from utils.devices.cpu import keep_freed_memory
from utils.training.loader.feature_cache import FeatureCache


def measure(image_count: int, imgsz: int) -> tuple[float, float, float]:
    """The seconds to fill the cache, its MB on disk, and the process's peak MB once every entry has been read."""
    keep_freed_memory()
    definition = read_definition("dino_n")
    assert definition.dino
    dino = Dino(definition.dino)
    load_published(dino)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        data_yaml = write_shapes(Path(scratch, "data"), {"train": image_count}, (imgsz, imgsz * 3 // 4))[-1]
        records = load_dataset(str(data_yaml)).records
        cache = FeatureCache(dino, "fp32", ImageCache(Framing(imgsz), max_bytes=0), definition.stride)
        began = time.perf_counter()
        cache.fill(records)
        seconds = time.perf_counter() - began
        for record in records:
            cache.of_record(record)
        disk_bytes = sum(file.stat().st_size for file in cache_folder().glob("features-*/*"))
    return seconds, disk_bytes / 1e6, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=40, help="of the smaller set")
    parser.add_argument("--imgsz", type=int, default=384)
    options = parser.parse_args()
    print("  images  seconds  disk MB  peak MB")
    for count in (options.images, 10 * options.images):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, disk_mb, peak_mb = pool.submit(measure, count, options.imgsz).result()
        print(f"{count:8}{seconds:9.1f}{disk_mb:9.1f}{peak_mb:9.0f}", flush=True)


if __name__ == "__main__":
    main()
