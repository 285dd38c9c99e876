"""Run a back end over labelled images."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from utils.datasets.cache import ImageCache
from utils.datasets.records import Record
from utils.devices.cpu import usable_cores
from utils.inference.detections import Detections
from utils.inference.letterbox import padded_size
from utils.inference.nms import Nms
from utils.inference.predict import Backend, predict
from utils.logs import progress_bar
from utils.settings import ValSettings


def validation_nms(settings: ValSettings) -> Nms:
    return Nms(settings.conf_thres, settings.iou_thres, settings.max_det, multi_label=True)


def predict_records(
    backend: Backend, records: Sequence[Record], cache: ImageCache, nms: Nms, batch_size: int
) -> Iterator[tuple[Record, Detections]]:
    """Only images of one padded size share a batch, so an image's result does not depend on its neighbours."""
    groups: dict[tuple[int, int], list[Record]] = {}
    for record in records:
        groups.setdefault(padded_size(cache.size(record), backend.stride), []).append(record)
    batches = [group[start : start + batch_size] for group in groups.values() for start in range(0, len(group), batch_size)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        for batch in progress_bar(batches, desc="Validating"):
            images = list(pool.map(cache.get, batch))
            yield from zip(batch, predict(backend, images, [record.size for record in batch], nms), strict=True)
