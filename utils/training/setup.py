"""The steps that build a run's parts."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import torch
from torch import nn

from models.definition import read_definition, with_patch
from models.detector import DetectionModel
from models.importers.restore import open_checkpoint, stored_definition
from models.transfer import PretrainedWeights, load_backbone, load_encoder, transfer_weights
from utils.core.geometry.task_spec import TaskSpec
from utils.core.input_spec import OWN_RANGE
from utils.core.logs import log
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.cutouts import check_tiled_boxes, cut_into_tiles
from utils.datasets.labels.records import Dataset
from utils.datasets.value_range import choose_input_spec
from utils.devices.cpu import keep_freed_memory
from utils.errors import InputError
from utils.inference.second_look import DETAIL
from utils.settings.training import Plan, Request
from utils.settings.values import tile_side
from utils.storage.checkpoints import Checkpoint
from utils.storage.run_folders import locate_start
from utils.tasks.loss_terms import LossTerm, TaskLoss
from utils.tasks.registry import task_for
from utils.training.clock import Clock
from utils.training.loader.augment import Augmenter
from utils.training.loader.batches import Batches
from utils.training.loader.feature_cache import FeatureCache
from utils.training.loader.feature_warp import FeatureWarp
from utils.training.loader.feed import Feed
from utils.training.loader.painter import choose_painter
from utils.training.optimization.updater import WeightUpdater
from utils.training.parallel.placement import Placement
from utils.training.run import Run
from utils.training.run_data import RunData
from utils.training.run_writer import RunWriter
from utils.training.schedule import Schedule, start_zoom
from utils.training.state import RunState
from utils.training.teacher.keeping import KeepingLoss, start_path
from utils.training.validator import Validator


class Prepared(NamedTuple):
    """A run that is ready to be launched or trained."""

    plan: Plan
    data: RunData
    model: DetectionModel
    pretrained: PretrainedWeights  # nothing for a resumed run
    resumed: Checkpoint | None


def create_model(request: Request, start: str, task: str, dataset: Dataset) -> tuple[DetectionModel, PretrainedWeights]:
    """A new run's model, and what it has taken from the weights `start`."""
    path, cfg = locate_start(start, request.cfg)
    names, spec = dataset.names, TaskSpec(task, dataset.keypoints)
    torch.manual_seed(request.seed)
    if path:
        stored = open_checkpoint(path)
        definition = read_definition(cfg) if cfg else stored_definition(stored, path)
        model = DetectionModel(with_patch(definition, request.patch), names, spec)
        pretrained = transfer_weights(model, stored, path)
        if request.keep_classes:
            model.head.raise_last_classes(len(names) - len(stored.names))
    else:
        assert cfg
        model = DetectionModel(with_patch(read_definition(cfg), request.patch), names, spec)
        pretrained = PretrainedWeights()
    model.input_spec = choose_input_spec(dataset, stored.input_spec if path else OWN_RANGE)
    of_backbone = load_backbone(model, pretrained.tensor_names)
    load_encoder(model, pretrained.tensor_names)
    for origin in model.origins:
        log(f"The new weights derive from {origin['name']}, whose licence is {origin['licence']}.")
    return model, pretrained._replace(tensor_names=pretrained.tensor_names | of_backbone)


def tune_process(placement: Placement) -> None:
    keep_freed_memory()
    torch.set_num_threads(min(torch.get_num_threads(), placement.cores_per_rank))
    cv2.setNumThreads(1)  # a mosaic's parts are too small to split, and its pool would fight torch's for the cores


def create_feed(job: Prepared, precision: str, device: torch.device, placement: Placement) -> Feed:
    plan, data, model, ranks = job.plan, job.data, job.model, placement.ranks
    framing = Framing.of(plan.imgsz, tile_side(plan.tile, plan.imgsz), plan.tile_overlap, model.input_spec)
    records = cut_into_tiles(data.epoch, framing)
    if framing.tile:
        log(f"Tiles of {framing.tile} px: {len(records):,} crops from {len(data.epoch):,} training images.")
        check_tiled_boxes(data.train, framing)
    cache = ImageCache.for_training(framing, plan.cache_gb, ranks.local_count)
    cache.by_way_of = dict.fromkeys(data.val if plan.refine else (), DETAIL)
    cache.preload([*records, *data.val])

    task, stride = task_for(model.task), model.definition.stride
    if not task.can_mirror and (plan.fliplr or plan.flipud):
        log("Images are not mirrored, as it is not known which keypoints would swap. Add flip_idx to the data's YAML.")
        plan = replace(plan, fliplr=0, flipud=0)
    batches = Batches(plan, Augmenter(plan, records, cache, model.names, task), task, stride, ranks.rank, ranks.count)
    # On a few cores, a loader thread stalls torch's threads for longer than it saves.
    cores = placement.cores_per_rank
    most_workers = cores // 8 if device.type == "cpu" else max(cores - 1, 1)
    painter = choose_painter(plan.augment_on, records, cache, device)
    features = FeatureWarp(FeatureCache(model, precision, cache), records) if plan.feature_cache else None
    return Feed(batches, cache, device, min(plan.workers, most_workers), painter, features)


def loss_terms(job: Prepared, folder: Path, device: torch.device) -> list[LossTerm]:
    plan, model = job.plan, job.model
    terms: list[LossTerm] = [TaskLoss(task_for(model.task).criterion(plan), model.head)]
    if plan.keep_classes:
        start = start_path(plan.weights, plan.cfg, folder)
        terms.append(KeepingLoss(start, model, job.data.labelled_classes or (), plan.keep_gain, device))
    return terms


def create_run(
    job: Prepared,
    folder: Path,
    feed: Feed,
    losses: Sequence[LossTerm],
    updater: WeightUpdater,
    network: nn.Module,
    placement: Placement,
    started: float,
) -> Run:
    """Add the validator, the clock and the writer to the parts that train.py has made."""
    plan, data, ranks = job.plan, job.data, placement.ranks
    state = RunState(**job.resumed.state) if job.resumed and job.resumed.state else RunState(awaits_look=plan.refine)
    if len(set(ranks.gather(state.step))) > 1:
        raise InputError(f"{folder}: differs between the machines. Copy the first one's to the others, or share it.")
    scored = tuple(sorted(data.labelled_classes or ())) if plan.keep_classes else ()
    features = feed.features.cache if feed.features else None
    rank_batch = plan.batch_size // ranks.count
    validator = Validator(updater.ema, feed.device, feed.images, plan.val, rank_batch, ranks, scored, features)
    schedule = Schedule(plan, feed.batches.steps_per_epoch, start_zoom(feed.batches.records, plan))
    clock = Clock(schedule, state, ranks, started, validator.count_inputs(data.val))
    writer = RunWriter(folder, plan, data, state, updater, feed.images.framing, ranks)
    return Run(plan, data, ranks, feed, network, losses, updater, validator, clock, writer)


def fill_feature_cache(run: Run) -> None:
    """Each of a machine's ranks computes its share. The tiles of val images are left to the first validation."""
    features, ranks = run.feed.features, run.ranks
    if features is None:
        return
    began = time.monotonic()
    records = [*run.feed.batches.records, *([] if run.feed.images.framing.tile else run.data.val)]
    features.cache.fill(records[ranks.local_rank :: ranks.local_count])
    log(f"The features of {len(records):,} images are in the cache, after {time.monotonic() - began:.0f} s.")
