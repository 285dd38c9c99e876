"""The images on which an export is calibrated and checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from utils.core.files import SAMPLES, visible_files
from utils.core.images import Pixels, read_header, read_image
from utils.core.logs import log
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.cutouts import cut_into_tiles
from utils.datasets.labels.records import Record
from utils.errors import InputError
from utils.inference.letterbox import network_batch
from utils.metrics.evaluate import card_dataset
from utils.settings.schema import ExportSettings
from utils.storage.card import ModelCard

CALIBRATION_IMAGES, CHECK_IMAGES = 64, 8


class CheckImage(NamedTuple):
    path: Path
    batch: Pixels  # (1, H, W, 3), as the export will see it


def choose_images(settings: ExportSettings, card: ModelCard, weights: Path) -> tuple[list[Pixels], list[CheckImage]]:
    """A (1, H, W, 3) batch for each image to calibrate on, and the images to check on.

    With no data, the samples serve for the check.
    """
    needs_calibration = settings.int8 or "edgetpu" in settings.include
    try:
        splits = card_dataset(card, settings, weights).splits
    except InputError as error:
        if settings.data:
            raise
        if needs_calibration:
            flag = "--int8" if settings.int8 else "--include edgetpu"
            raise InputError(f"{flag} is calibrated on your images, so it needs --data. {error}") from None
        log("The model's own data is not at hand, so the check uses the sample images. --data names others.")
        samples = {path: read_image(path, read_header(path).size, card.imgsz) for path in visible_files(SAMPLES)}
        return [], [_letterboxed(path, image, card) for path, image in samples.items()]

    first_split = next(iter(splits.values()))
    train = splits.get("train", first_split)
    labelled_val = [record for record in splits.get("val", first_split) if len(record.labels)]
    calibration = _read(train, CALIBRATION_IMAGES, card) if needs_calibration else []
    return [image.batch for image in calibration], _read(labelled_val or train, CHECK_IMAGES, card)


def _read(records: Sequence[Record], count: int, card: ModelCard) -> list[CheckImage]:
    """A model that was trained on tiles gets tiles."""
    framing = Framing.of(card.imgsz, card.tile, Framing(0).overlap, card.input_spec)
    tiles = cut_into_tiles(_evenly_spaced(records, count), framing)
    chosen = _evenly_spaced(tiles, count)
    images = ImageCache(framing, max_bytes=0).get_many(chosen)
    return [_letterboxed(record.path, image, card) for record, image in zip(chosen, images, strict=True)]


def _letterboxed(path: Path, image: Pixels, card: ModelCard) -> CheckImage:
    _, batch, _ = network_batch([image], card.size, card.stride, card.centered)
    return CheckImage(path, batch)


def _evenly_spaced(records: Sequence[Record], count: int) -> Sequence[Record]:
    if len(records) <= count:
        return records
    return [records[index * len(records) // count] for index in range(count)]
