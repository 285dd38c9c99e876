"""The steps that prepare a run."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import torch
from torch import nn

from models.definition import read_definition
from models.detector import DetectionModel
from models.importers.restore import open_checkpoint, restore_model, stored_definition
from models.transfer import PretrainedWeights, load_backbone, load_dino, transfer_weights
from utils.core.geometry.task_spec import TaskSpec
from utils.core.input_spec import OWN_RANGE
from utils.core.logs import log, quiet
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.cutouts import check_tiled_boxes, cut_into_tiles
from utils.datasets.labels.mirrored_names import safe_flips
from utils.datasets.labels.records import Dataset
from utils.datasets.value_range import choose_input_spec
from utils.devices.cpu import keep_freed_memory
from utils.devices.cudnn import Autotuner
from utils.devices.ranks import Ranks
from utils.errors import InputError
from utils.metrics.evaluate import require_scored_labels
from utils.metrics.limits import with_limits
from utils.metrics.sample_curve import SampleCurve
from utils.reporting.epoch_table import EpochTable
from utils.reporting.loggers.mlflow_log import MlflowLog
from utils.settings.conversion import plain_values
from utils.settings.schema import TrainSettings
from utils.settings.subset import subset_of
from utils.settings.values import tile_side
from utils.storage.checkpoints import Checkpoint, load_checkpoint
from utils.storage.pretrained import is_scenes
from utils.storage.run_folders import BEST, LAST, locate_start
from utils.tasks.registry import task_for
from utils.tasks.task import Task
from utils.torch_utils import describe_device
from utils.training.checkpoint_writer import CheckpointWriter
from utils.training.loader.augment import Augmenter, AugmentSettings
from utils.training.loader.batches import Batches, BatchSettings
from utils.training.loader.feature_cache import FeatureCache
from utils.training.loader.feature_warp import FeatureWarp
from utils.training.loader.feed import Feed
from utils.training.loader.painter import choose_painter
from utils.training.optimization.fine_tuning import FineTuning, choose_fine_tuning, frozen_layers
from utils.training.optimization.optimizer import OptimizerSettings
from utils.training.optimization.updater import WeightUpdater
from utils.training.parallel.memory import BatchSplitter
from utils.training.parallel.placement import Placement
from utils.training.plan import complete_settings
from utils.training.recipe.choices import fit_to_data
from utils.training.recipe.costs import Costs
from utils.training.report_writer import ReportWriter
from utils.training.run import Run
from utils.training.run_data import RunData
from utils.training.run_writer import RunWriter, WriterSettings
from utils.training.schedule import Schedule, ScheduleSettings, start_zoom
from utils.training.start_score import scoring_order
from utils.training.state import RunState
from utils.training.teacher.keeping import LOSS_NAME, Keeper, raise_new_classes, start_path
from utils.training.validator import Validator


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


def create_model(
    settings: TrainSettings, dataset: Dataset, resumed: Checkpoint | None
) -> tuple[DetectionModel, PretrainedWeights]:
    """The model, and what a new run's has taken from pretrained weights."""
    if resumed:
        return restore_model(resumed, LAST), PretrainedWeights()
    path, cfg = locate_start(settings.weights, settings.cfg)
    names, task = dataset.names, TaskSpec(settings.predict, dataset.keypoints)
    torch.manual_seed(settings.seed)
    if path:
        stored = open_checkpoint(path)
        definition = read_definition(cfg) if cfg else stored_definition(stored, path)
        model = DetectionModel(definition, names, task)
        pretrained = transfer_weights(model, stored, path)
        if settings.keep_classes:
            raise_new_classes(model, len(stored.names))
    else:
        assert cfg
        model = DetectionModel(read_definition(cfg), names, task)
        pretrained = PretrainedWeights()
    model.input_spec = choose_input_spec(
        dataset, pretrained.checkpoint.input_spec if pretrained.checkpoint else OWN_RANGE
    )
    of_backbone = load_backbone(model, pretrained.tensor_names)
    load_dino(model, pretrained.tensor_names)
    for origin in model.origins:
        log(f"The new weights derive from {origin['name']}, whose licence is {origin['licence']}.")
    return model, pretrained._replace(tensor_names=pretrained.tensor_names | of_backbone)


def choose_recipe(
    settings: TrainSettings,
    model: DetectionModel,
    pretrained: PretrainedWeights,
    data: RunData,
    costs: Costs,
    is_new: bool,
) -> TrainSettings:
    """Choose what was left open, from the starting weights and from the data."""
    task = task_for(model.task)
    require_scored_labels(data.val, task)
    if is_new:
        settings = replace(settings, val=with_limits(settings.val, data.train, data.val, task))
    settings = choose_fine_tuning(settings, model, pretrained, len(data.train), is_new)
    if settings.fliplr is None or is_new:
        settings = _with_safe_flips(settings, model.names)
    is_fine_tuning = pretrained.path is not None and not is_scenes(pretrained.path)
    return fit_to_data(settings, model.definition, [*data.train, *data.taught], data.val, costs, is_fine_tuning)


def _with_safe_flips(settings: TrainSettings, names: Sequence[str]) -> TrainSettings:
    """A probability that the user has set stays."""
    fliplr = 0.5 if settings.fliplr is None else settings.fliplr
    safe = safe_flips(names, fliplr, settings.flipud, settings.flip_pairs)
    if safe.note and (settings.fliplr is None or safe.fliplr):
        log(safe.note)
    return replace(settings, fliplr=safe.fliplr if settings.fliplr is None else fliplr, flip_pairs=safe.flip_pairs)


def fit_settings(
    settings: TrainSettings, model: DetectionModel, image_count: int, placement: Placement
) -> TrainSettings:
    """Make the last open choices, which depend on the model and the devices."""
    batch_size = placement.choose_batch_size(settings.batch_size, model, settings.imgsz, image_count)
    return complete_settings(settings, model.definition.stride, batch_size)


def settings_for_ranks(
    settings: TrainSettings, model: DetectionModel, image_count: int, placement: Placement
) -> TrainSettings:
    """`fit_settings` for a launcher. It also refuses a precision that the ranks would refuse, before they start."""
    with quiet(True):  # the ranks say which precision they take
        placement.shared_precision(settings.precision)
    return fit_settings(settings, model, image_count, placement)


def tune_process(placement: Placement) -> None:
    keep_freed_memory()
    torch.set_num_threads(min(torch.get_num_threads(), placement.cores_per_rank))
    cv2.setNumThreads(1)  # a mosaic's parts are too small to split, and its pool would fight torch's for the cores


def create_feed(
    settings: TrainSettings,
    data: RunData,
    model: DetectionModel,
    precision: str,
    device: torch.device,
    placement: Placement,
) -> tuple[Feed, ImageCache]:
    """The feed of training batches, and the cache of decoded images, which validation uses too."""
    ranks = placement.ranks
    framing = Framing.of(
        settings.imgsz, tile_side(settings.tile, settings.imgsz), settings.tile_overlap, model.input_spec
    )
    records = cut_into_tiles(data.epoch, framing)
    if framing.tile:
        log(f"Tiles of {framing.tile} px: {len(records):,} crops from {len(data.epoch):,} training images.")
        check_tiled_boxes(data.train, framing)
    cache = ImageCache.for_training(framing, settings.cache_gb, ranks.local_count)
    cache.preload([*records, *data.val])

    task = task_for(model.task)
    augmenter = Augmenter(_augment_settings(settings, task), records, cache, model.names, task)
    stride = model.definition.stride
    batches = Batches(subset_of(settings, BatchSettings), augmenter, task, stride, ranks.rank, ranks.count)
    # On a few cores, a loader thread stalls torch's threads for longer than it saves.
    cores = placement.cores_per_rank
    most_workers = cores // 8 if device.type == "cpu" else max(cores - 1, 1)
    painter = choose_painter(settings.augment_on, records, cache, device)
    features = None
    if model.dino and settings.feature_cache:
        features = FeatureWarp(FeatureCache(model.dino, precision, cache, stride), records)
    return Feed(batches, device, min(settings.workers, most_workers), painter, features), cache


def _augment_settings(settings: TrainSettings, task: Task) -> AugmentSettings:
    chosen = subset_of(settings, AugmentSettings)
    if task.can_mirror or not (chosen.fliplr or chosen.flipud):
        return chosen
    log("Images are not mirrored, as it is not known which keypoints would swap. Add flip_idx to the data's YAML.")
    return replace(chosen, fliplr=0, flipud=0)


def fill_feature_cache(run: Run) -> None:
    """Each of a machine's ranks computes its share. The tiles of val images are left to the first validation."""
    features, ranks = run.feed.features, run.ranks
    if features is None:
        return
    began = time.monotonic()
    records = [*run.feed.batches.records, *([] if run.validator.cache.framing.tile else run.val_records)]
    features.cache.fill(records[ranks.local_rank :: ranks.local_count])
    log(f"DINOv2's features of {len(records):,} images are in the cache, after {time.monotonic() - began:.0f} s.")


def create_updater(
    settings: TrainSettings, model: DetectionModel, pretrained: PretrainedWeights, precision: str
) -> WeightUpdater:
    fine_tuning = FineTuning(
        frozen_layers=frozen_layers(settings.freeze, model),
        fold_frozen=not settings.data_parallel,
        pretrained_tensors=pretrained.tensor_names,
        pretrained_rate=settings.pretrained_rate,
        fix_statistics=bool(settings.fix_statistics),
    )
    loss_weights = _loss_weights(settings, task_for(model.task))
    return WeightUpdater(model, subset_of(settings, OptimizerSettings), loss_weights, precision, fine_tuning)


def _loss_weights(settings: TrainSettings, task: Task) -> dict[str, float]:
    return {**task.criterion(settings).weights, **({LOSS_NAME: settings.keep_gain} if settings.keep_classes else {})}


def restore_state(resumed: Checkpoint | None, updater: WeightUpdater, folder: Path | None, ranks: Ranks) -> RunState:
    """Where the run stands. For a resumed run, this also loads the updater's tensors."""
    state = RunState()
    if resumed and resumed.state:
        updater.load(resumed.weights, resumed.state_tensors)
        state = RunState(**resumed.state)
    if len(set(ranks.gather(state.step))) > 1:
        raise InputError(f"{folder}: differs between the machines. Copy the first one's to the others, or share it.")
    return state


def create_run(
    settings: TrainSettings,
    folder: Path,
    data: RunData,
    feed: Feed,
    cache: ImageCache,
    updater: WeightUpdater,
    network: nn.Module,
    state: RunState,
    device: torch.device,
    ranks: Ranks,
    started: float,
) -> Run:
    """Add the criterion, the schedule and the writers to the parts that train.py has made."""
    model, batches = updater.model, feed.batches
    task = task_for(model.task)
    keeper = None
    scored_classes: tuple[int, ...] = ()
    if settings.keep_classes:
        scored_classes = tuple(sorted(data.labelled_classes or ()))
        kept = [class_id for class_id in range(len(model.names)) if class_id not in scored_classes]
        keeper = Keeper(start_path(settings, folder), model, kept, device)
    first_zoom = start_zoom(batches.records, settings.imgsz, settings.start_size)

    checkpoints, report, mlflow = None, None, None
    if ranks.is_first:
        stored_settings = plain_values(settings)
        checkpoints = CheckpointWriter(updater, settings.imgsz, stored_settings, data.fingerprint, data.seen)
        if settings.mlflow:
            mlflow = MlflowLog(folder, stored_settings, is_resumed=state.step > 0)
        if not settings.noplots:
            hardware = describe_device(device)
            if ranks.count > 1:
                hardware += f", {ranks.count} ranks"
            curve = SampleCurve(model.names, scoring_order(len(data.val)))
            report = ReportWriter(
                folder,
                stored_settings,
                state,
                data.train,
                cache.framing,
                hardware,
                data.fingerprint,
                curve,
                data.notes,
            )
    table = EpochTable(list(_loss_weights(settings, task)))
    draw_targets = partial(task.draw_targets, names=model.names)
    writer_settings = subset_of(settings, WriterSettings)
    writer = RunWriter(folder, writer_settings, state, table, draw_targets, checkpoints, report, mlflow)
    writer.prepare_folder(held_out=data.val if data.is_held_out else [])

    assert settings.batch_size
    features = feed.features.cache if feed.features else None
    rank_batch = settings.batch_size // ranks.count
    return Run(
        settings=settings,
        folder=folder,
        device=device,
        ranks=ranks,
        feed=feed,
        val_records=data.val,
        model=model,
        network=network,
        criterion=task.criterion(settings),
        keeper=keeper,
        validator=Validator(updater.ema, device, cache, settings.val, rank_batch, ranks, scored_classes, features),
        splitter=BatchSplitter(network, may_split=not settings.sync_bn),
        # cuDNN keeps what it has tuned for each thread, and DataParallel starts new threads at every step.
        autotuner=Autotuner(enabled=not settings.data_parallel),
        updater=updater,
        schedule=Schedule(subset_of(settings, ScheduleSettings), batches.steps_per_epoch, first_zoom),
        state=state,
        table=table,
        writer=writer,
        report=report,
        began=started - state.seconds,
    )
