"""The pictures on which an export is calibrated and checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from utils.core.files import SAMPLES, visible_files
from utils.core.images import Pixels, image_size, read_image
from utils.core.logs import log
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.cutouts import cut_into_tiles
from utils.errors import InputError
from utils.inference.letterbox import network_batch
from utils.labels.records import Record
from utils.metrics.evaluate import card_dataset
from utils.settings.schema import ExportSettings
from utils.storage.card import ModelCard

CALIBRATED, CHECKED = 64, 8


class Picture(NamedTuple):
    path: Path
    batch: Pixels  # (1, H, W, 3), as the export will see it


def choose_pictures(settings: ExportSettings, card: ModelCard, weights: Path) -> tuple[list[Picture], list[Picture]]:
    """-> those to calibrate on, and those to check on. With no data at hand, the samples serve for the check."""
    is_quantized = settings.int8 or "edgetpu" in settings.include
    try:
        splits = card_dataset(card, settings, weights).splits
    except InputError as error:
        if settings.data:
            raise
        if is_quantized:
            flag = "--int8" if settings.int8 else "--include edgetpu"
            raise InputError(f"{flag} is calibrated on your images, so it needs --data. {error}") from None
        log("The model's own data is not at hand, so the check uses the sample pictures. --data names others.")
        return [], [
            _picture(path, read_image(path, image_size(path), card.imgsz), card) for path in visible_files(SAMPLES)
        ]
    first = next(iter(splits.values()))
    train, val = splits.get("train", first), [record for record in splits.get("val", first) if len(record.labels)]
    return _read(train, CALIBRATED, card) if is_quantized else [], _read(val or train, CHECKED, card)


def _read(records: Sequence[Record], count: int, card: ModelCard) -> list[Picture]:
    """A model that was trained on tiles gets tiles."""
    framing = Framing.of(card.imgsz, card.tile, Framing(0).overlap)
    chosen = _spread(cut_into_tiles(_spread(records, count), framing), count)
    images = ImageCache(framing, max_bytes=0).get_many(chosen)
    return [_picture(record.path, image, card) for record, image in zip(chosen, images, strict=True)]


def _picture(path: Path, image: Pixels, card: ModelCard) -> Picture:
    return Picture(path, network_batch([image], card.size, card.stride, card.centered)[1])


def _spread(records: Sequence[Record], count: int) -> Sequence[Record]:
    return records if len(records) <= count else [records[index * len(records) // count] for index in range(count)]
