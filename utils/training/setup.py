"""The steps that prepare a run."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import torch

from models.definition import read_definition
from models.detector import DetectionModel
from models.importers.restore import open_checkpoint, restore_model, stored_definition
from models.transfer import Start, load_backbone, transfer_weights
from utils.core.logs import log, warn
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.cutouts import check_tiled_boxes, cut_into_tiles
from utils.datasets.seen_images import was_trained_on
from utils.devices.cpu import keep_freed_memory, usable_cores
from utils.devices.precision import PrecisionSupport, choose_precision
from utils.devices.ranks import Ranks, gpus_are_shared
from utils.errors import DeviceError, InputError
from utils.labels.records import Dataset, Record
from utils.settings.schema import TrainSettings
from utils.settings.values import tile_side
from utils.storage.checkpoints import Checkpoint, load_checkpoint
from utils.storage.run_folders import BEST, LAST, locate_weights
from utils.training.loader.augment import Augmenter
from utils.training.loader.batches import Batches
from utils.training.loader.feed import Feed
from utils.training.parallel.memory import fitting_batch_size, free_memory


def load_resumed(folder: Path | None) -> Checkpoint | None:
    """The checkpoint to go on from. A run that ended before its first save has none, and starts again."""
    if folder is None or not (folder / LAST).exists():
        return None
    checkpoint = load_checkpoint(folder / LAST)
    if checkpoint.state is None:
        raise InputError(f"{folder / LAST}: holds no training state. Start a new run from it with --weights.")
    if checkpoint.state["finished"]:
        raise InputError(
            f"{folder}: this run has finished. To train further, start a new one: --weights {folder / BEST}"
        )
    return checkpoint


def check_same_data(checkpoint: Checkpoint, dataset: Dataset, folder: Path) -> None:
    if not was_trained_on(checkpoint.fingerprint, dataset):
        raise InputError(
            f"{dataset.source}: its images, labels or classes have changed since {folder} began. Restore them, "
            f"or start a new run on them: --weights {folder / LAST}"
        )


def create_model(
    settings: TrainSettings, names: Sequence[str], resumed: Checkpoint | None
) -> tuple[DetectionModel, Start]:
    """-> the model, and which of its weights a new run takes from trained ones."""
    if resumed:
        return restore_model(resumed, LAST), Start(set())
    path = locate_weights(settings.weights) if settings.weights else None
    torch.manual_seed(settings.seed)
    if path:
        stored = open_checkpoint(path)
        model = DetectionModel(
            read_definition(settings.cfg) if settings.cfg else stored_definition(stored, path), names
        )
        start = transfer_weights(model, stored, path)
    else:
        model, start = DetectionModel(read_definition(settings.cfg or "n"), names), Start(set())
    start.kept.update(load_backbone(model, start.kept))
    for origin in model.origins:
        log(f"The new weights derive from {origin['name']}, whose licence is {origin['licence']}.")
    return model, start


def check_parallel_settings(settings: TrainSettings, devices: Sequence[torch.device], ranks: Ranks) -> None:
    device, count = devices[0], ranks.device_count(devices)
    shared = gpus_are_shared(devices)
    if settings.data_parallel and (device.type != "cuda" or shared or ranks.count > 1):
        raise DeviceError("--data-parallel needs different GPUs in one process. For DDP, use --data-parallel false.")
    if shared:
        warn(f"--device {settings.device} puts several ranks on one GPU. That tests DDP, but is slower than one rank.")
    if settings.sync_bn and (count == 1 or settings.data_parallel):
        warn("--sync-bn does nothing without DDP over several devices.")
    if settings.cuda_graphs and (count > 1 or device.type != "cuda"):
        warn("--cuda-graphs does nothing except on a single GPU.")


def shared_precision(requested: str, devices: Sequence[torch.device], ranks: Ranks) -> str:
    """One precision for all the devices of all ranks."""
    own = [ranks.own_device(devices)] if ranks.count > 1 else devices
    answers = ranks.gather((requested, [PrecisionSupport.of(device) for device in own]))
    if len({asked for asked, _ in answers}) > 1:
        raise InputError("--precision differs between the machines. Give each the same, or leave it out on all.")
    return choose_precision(requested, [support for _, supports in answers for support in supports])


def choose_batch_size(
    settings: TrainSettings, model: DetectionModel, images: int, devices: Sequence[torch.device], ranks: Ranks
) -> int:
    """The batch size over all devices. One that is left open fits in the memory of each."""
    if settings.batch_size and settings.batch_size > 0:
        return settings.batch_size
    count = ranks.device_count(devices)
    own = [ranks.own_device(devices)] if ranks.count > 1 else devices
    # Small batches give a run the many steps that it needs, so only a GPU takes more, and only with enough data.
    most, limit = 8, 128 if settings.batch_size == -1 else 32
    while own[0].type == "cuda" and most < limit and images >= 64 * most * count:
        most *= 2
    free = min(
        free_memory(each) / max(devices.count(each), ranks.local_count if each.type == "cpu" else 1) for each in own
    )
    return min(ranks.gather(fitting_batch_size(model, settings.imgsz, free, most))) * count


def create_feed(
    settings: TrainSettings,
    splits: tuple[list[Record], list[Record]],
    model: DetectionModel,
    device: torch.device,
    ranks: Ranks,
) -> Feed:
    assert settings.batch_size is not None
    framing = Framing.of(settings.imgsz, tile_side(settings.tile, settings.imgsz), settings.tile_overlap)
    records = cut_into_tiles(splits[0], framing)
    if framing.tile:
        log(f"Tiles of {framing.tile} px: {len(records):,} pictures from {len(splits[0]):,} training images.")
        check_tiled_boxes(splits[0], framing)
    cache = ImageCache.for_training(framing, settings.cache_gb, ranks.local_count)
    cache.preload([*records, *splits[1]])
    augmenter = Augmenter(settings, records, cache, model.names)
    batches = Batches(augmenter, settings.batch_size, model.definition.stride, ranks.rank, ranks.count)
    # On a few cores, a loader thread stalls torch's threads for longer than it saves.
    cores = _cores_per_rank(ranks)
    return Feed(
        batches, device, workers=min(settings.workers, cores // 8 if device.type == "cpu" else max(cores - 1, 1))
    )


def tune_process(ranks: Ranks) -> None:
    keep_freed_memory()
    torch.set_num_threads(min(torch.get_num_threads(), _cores_per_rank(ranks)))
    cv2.setNumThreads(1)  # tiles are too small to split, and its pool would fight torch's for the cores


def _cores_per_rank(ranks: Ranks) -> int:
    return max(usable_cores() // ranks.local_count, 1)
