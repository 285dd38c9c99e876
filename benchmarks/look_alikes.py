"""How many of a data set's images are called alike, how many altered copies are found, and in what time.

python -m benchmarks.look_alikes --data path/to/data
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from utils.core.images import Pixels, read_image, write_image
from utils.datasets.labels.records import Record
from utils.datasets.load import load_dataset
from utils.datasets.look_alikes import alike_pairs
from utils.datasets.thumbnails import thumbnails_of


def turned(image: Pixels, degrees: float) -> Pixels:
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    return np.asarray(cv2.warpAffine(image, matrix, (width, height)), np.uint8)


def framed(image: Pixels, before: float, after: float, value: int = 0) -> Pixels:
    """Padded by these shares of each side, at its start and at its end. Negative shares crop."""
    height, width = image.shape[:2]
    shift = np.array([[1, 0, round(before * width)], [0, 1, round(before * height)]], np.float32)
    size = round(width * (1 + before + after)), round(height * (1 + before + after))
    return np.asarray(cv2.warpAffine(image, shift, size, borderValue=(value,) * 3), np.uint8)


ALTERATIONS: dict[str, Callable[[Pixels], Pixels]] = {
    "mirrored": np.fliplr,
    "upside down": np.flipud,
    "a quarter turn": np.rot90,
    "turned by 5 degrees": partial(turned, degrees=5),
    "turned by -15 degrees": partial(turned, degrees=-15),
    "padded by 5% a side": partial(framed, before=0.05, after=0.05),
    "padded by 10% a side, white": partial(framed, before=0.1, after=0.1, value=255),
    "padded by 10% on two sides": partial(framed, before=0, after=0.1, value=114),
    "cropped by 5% a side": partial(framed, before=-0.05, after=-0.05),
    "cropped by 10% a side": partial(framed, before=-0.1, after=-0.1),
    "cropped by 10% on two sides": partial(framed, before=-0.1, after=0),
    "mirrored, turned, cropped and darker": lambda image: framed(turned(np.fliplr(image) // 4 * 3, 7), -0.03, -0.05),
}


def altered_copy(record: Record, alter: Callable[[Pixels], Pixels], path: Path) -> Record:
    """With no labels, so that only its pixels can give it away."""
    image = np.ascontiguousarray(alter(read_image(record.path, record.size, 400)))
    write_image(path, image)
    size = image.shape[1], image.shape[0]
    return replace(record, path=path, size=size, labels=record.labels[:0], labelled_classes=frozenset())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    dataset = load_dataset(parser.parse_args().data)
    records, val = dataset.records, dataset.splits.get("val", dataset.records)
    pixels, everything = thumbnails_of(dataset.source, records)[0], range(len(records))
    began = time.process_time()
    alike = {index for pair in alike_pairs(records, pixels, everything, everything) for index in pair}
    print(f"{len(alike)} of {len(records)} images have a look-alike. {time.process_time() - began:.2f} s of CPU time.")

    for name, alter in ALTERATIONS.items():
        with TemporaryDirectory() as folder:
            copies = [altered_copy(record, alter, Path(folder, f"{index}.jpg")) for index, record in enumerate(val)]
            both = [*val, *copies]
            pixels = thumbnails_of(dataset.source, both)[0]
        found = {index for index, _ in alike_pairs(both, pixels, range(len(val), len(both)), range(len(val)))}
        print(f"{name}: {len(found)} of {len(val)} val images are found.")


if __name__ == "__main__":
    main()
