"""The pictures on which an export is calibrated and checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from utils.datasets.records import Record
from utils.errors import InputError
from utils.files import visible_files
from utils.images import Pixels, image_size, read_image
from utils.inference.card import Card
from utils.inference.predict import network_batch
from utils.inference.sources import SAMPLES
from utils.logs import log
from utils.metrics.evaluate import card_dataset
from utils.settings import ExportSettings

CALIBRATED, CHECKED = 64, 8

Item = TypeVar("Item")


class Pictures(NamedTuple):
    calibration: list[Path]
    check: list[Path]


def choose_pictures(settings: ExportSettings, card: Card, weights: Path) -> Pictures:
    """From the data set. With none at hand, the sample pictures serve for the check."""
    try:
        splits = card_dataset(card, settings, weights).splits
    except InputError as error:
        if settings.data:
            raise
        if settings.int8:
            raise InputError(f"--int8 is calibrated on your images, so it needs --data. {error}") from None
        log("The model's own data is not at hand, so the check uses the sample pictures. --data names others.")
        return Pictures([], visible_files(SAMPLES))
    first: Sequence[Record] = next(iter(splits.values()))
    check = [record.path for record in splits.get("val", first) if len(record.classes)]
    calibration = [record.path for record in splits.get("train", first)]
    return Pictures(_spread(calibration, CALIBRATED), _spread(check or calibration, CHECKED))


def read_batch(path: Path, card: Card) -> Pixels:
    """(1, H, W, 3), as the export will see it."""
    return network_batch(card, [read_image(path, image_size(path), card.imgsz)])[1]


def _spread(items: list[Item], count: int) -> list[Item]:
    return items if len(items) <= count else [items[index * len(items) // count] for index in range(count)]
