"""Train a detector.

python train.py      a minute on generated shapes
python train.py --data path/to/data
python train.py --data path/to/data --weights auto --time 10m
python train.py --data data.yaml --device 0,1 --batch-size 32
python train.py --resume
"""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.compat.returned import TrainResult
from utils.core.credentials import remove_secrets
from utils.core.logs import log, progress_bar, quiet
from utils.core.signals import stop_requests
from utils.settings.cli import run_command
from utils.settings.conversion import plain_values
from utils.settings.parser import Parser
from utils.settings.schema import TrainSettings
from utils.settings.values import AUTO_START, REAL_TIME_START
from utils.storage.run_folders import OPTIONS
from utils.training.parallel.epoch_callback import EpochCallback, OnEpoch, Verdict
from utils.training.parallel.launch import exit_if_rank, launch_ranks, launched_at

if TYPE_CHECKING:  # what loads torch is imported inside the functions, so that --help and a bad flag answer at once
    from pathlib import Path

    import torch
    from torch import Tensor, nn

    from models.detector import DetectionModel
    from utils.datasets.labels.records import Dataset
    from utils.training.loader.feed import Batch, HostBatch
    from utils.training.parallel.placement import Placement
    from utils.training.run import Run
    from utils.training.run_data import RunData

HEALTH_CHECK_STEPS = 50
BAR_FORMAT = "{percentage:3.0f}%|{bar}| {desc}"


def run(*, on_epoch: OnEpoch | None = None, **flags: Any) -> dict[str, Any]:
    """Train with these flags, named as in configs/default.yaml. Returns what --json prints.

    `on_epoch` gets each row of results.csv. If it returns True, the run ends there.
    """
    callback = EpochCallback(on_epoch)
    launch_time = launched_at()
    has_launcher = launch_time is not None  # this process is a rank that `launch` has started
    started = launch_time or time.monotonic()
    settings, folder = read_settings(flags)  # only a resumed run has a folder yet

    from utils.training import baseline, run_data, run_writer, setup, validation
    from utils.training.plan import with_absolute_paths
    from utils.training.recipe.costs import Costs
    from utils.training.teacher.stored_labels import Journal, close_journal

    with ExitStack() as locks:  # they keep other runs out of this run's folder
        if folder and not has_launcher:
            run_writer.lock_folder(folder, locks)
        with quiet(has_launcher):  # the launcher has said all this already
            device, placement = choose_devices(settings)
            resumed = setup.load_resumed(folder)
            dataset = run_data.load_data(settings, resumed, folder)
            if folder and placement.ranks.is_first:
                remove_secrets(folder / OPTIONS)  # an older run's
            settings = choose_start(settings, flags, dataset, device, placement.is_launcher)
            dataset = run_data.add_kept_classes(dataset, settings, folder)
            model, pretrained = setup.create_model(settings, dataset, resumed)
            data = run_data.split_for_run(dataset, settings, resumed, pretrained)
            # A teacher may label for hours, so its run gets a folder as soon as there are labels to lose.
            early_settings = with_absolute_paths(settings)
            journal = Journal(folder, partial(run_writer.create_folder, early_settings, (), (), placement.ranks, locks))
            data = run_data.add_taught(data, dataset, settings, placement, journal)
            folder = journal.folder
            costs = Costs.of(settings, device, placement.is_launcher)
            settings = setup.choose_recipe(settings, model, pretrained, data, costs, is_new=not resumed)

        if placement.is_launcher:
            settings = setup.settings_for_ranks(settings, model, len(data.epoch), placement)
            folder = folder or run_writer.create_folder(settings, data.taught, model.names, placement.ranks, locks)
            close_journal(folder, settings, data.taught, model.names)
            launch(settings, folder, placement.device_count, started, callback)
            return conclude(folder, settings, data)

        with placement.training_on(device):
            precision = placement.shared_precision(settings.precision)
            settings = setup.fit_settings(settings, model, len(data.epoch), placement)
            setup.tune_process(placement)
            model.move_to(device)
            feed, cache = setup.create_feed(settings, data, model, precision, device, placement)
            updater = setup.create_updater(settings, model, pretrained, precision)
            state = setup.restore_state(resumed, updater, folder, placement.ranks)
            network = wrap_model(model, device, placement, settings.sync_bn)
            folder = folder or run_writer.create_folder(settings, data.taught, model.names, placement.ranks, locks)
            close_journal(folder, settings, data.taught, model.names)
            training = setup.create_run(
                settings, folder, data, feed, cache, updater, network, state, device, placement.ranks, started
            )
            setup.fill_feature_cache(training)
            baseline.score_start(training, pretrained.known_classes, bool(data.seen.trained_among(data.val)))
            with closing(training.writer):
                train(training, callback)
        validation.finish_report(training, data.train)
        callback.raise_its_error()
        if has_launcher or not placement.ranks.is_first:
            return {}
        return conclude(folder, settings, data)


def read_settings(flags: Mapping[str, Any]) -> tuple[TrainSettings, Path | None]:
    from utils.training.plan import plan_run

    return plan_run(translate("train", dict(flags)))


def choose_devices(settings: TrainSettings) -> tuple[torch.device, Placement]:
    """The device that this process trains on, and its place among all of the run's."""
    from utils.torch_utils import assert_batch_size, select_device
    from utils.training.parallel.placement import Placement

    placement = Placement.of(settings.device, settings.data_parallel)
    device = select_device(settings.device, run_kernel=not placement.is_launcher)
    if placement.ranks.count > 1:  # each rank takes its own of the devices that were named
        device = placement.own_devices[0]
    assert_batch_size(settings.batch_size, placement.device_count)
    placement.check_options(settings.device, settings.sync_bn, settings.cuda_graphs)
    return device, placement


def choose_start(
    settings: TrainSettings, flags: Mapping[str, Any], dataset: Dataset, device: torch.device, is_launcher: bool
) -> TrainSettings:
    """The settings as if the chosen start had been typed, since it brings its own defaults."""
    from utils.training.recipe.costs import Costs
    from utils.training.recipe.start import best_start, real_time_start

    if settings.weights == AUTO_START:
        start = best_start(dataset.records, settings.imgsz, Costs.of(settings, device, is_launcher))
    elif settings.weights == REAL_TIME_START:
        start = real_time_start(Costs.of(settings, device, is_launcher))
    else:
        return settings
    with quiet(True):
        return read_settings({**flags, "weights": start})[0]


def launch(settings: TrainSettings, folder: Path, rank_count: int, started: float, callback: EpochCallback) -> None:
    """Run this file once for each device. Those ranks join the run by resuming it."""
    from utils.training.plan import rank_flags

    with callback.answering_ranks() as variables:
        try:
            launch_ranks([__file__, *rank_flags(settings, folder)], rank_count, started, variables)
        finally:
            callback.raise_its_error()


def wrap_model(model: DetectionModel, device: torch.device, placement: Placement, sync_bn: bool) -> nn.Module:
    """The model as a step calls it: in DDP over several ranks, in DataParallel over several GPUs, or alone."""
    from torch.nn.parallel import DistributedDataParallel

    from utils.devices.ranks import LOCAL_BUFFERS
    from utils.training.parallel.network import AlignedDataParallel, MixedPrecision
    from utils.training.parallel.sync_bn import synchronize_batch_norm

    network = MixedPrecision(model)
    if placement.ranks.count > 1:
        if sync_bn:
            synchronize_batch_norm(model, device)
        device_ids = [device] if device.type == "cuda" else None
        return DistributedDataParallel(network, device_ids=device_ids, **LOCAL_BUFFERS)
    if placement.device_count > 1:
        return AlignedDataParallel(network, device_ids=list(placement.devices))
    return network


def train(run: Run, callback: EpochCallback) -> None:
    """Take steps until the schedule ends, patience runs out or a stop is requested."""
    from utils.training.baseline import keep_start_if_better
    from utils.training.validation import add_to_curve, time_a_sample

    state, schedule, writer = run.state, run.schedule, run.writer
    verify_precision(run)
    log(run.describe())
    if run.report:
        run.report.refresh()
    step = run.as_graph_if_asked(partial(train_step, run))
    batches = run.feed.stream(state.step, partial(schedule.phase, state))
    bar = progress_bar(total=1, initial=state.progress, bar_format=BAR_FORMAT, miniters=0)
    with stop_requests() as stop, closing(batches), bar:
        stopping = False
        while not (state.finished or stopping):
            began = time.monotonic()
            host_batch = next(batches)
            batch, hyperparameters = to_device(run, host_batch, schedule.hyperparameters(state))
            data_seconds = time.monotonic() - began
            with run.autotuner.for_step(batch.images.shape, recurs=host_batch.is_full_size):
                step(batch.images, batch.targets, hyperparameters)
            seconds = time.monotonic() - began
            writer.draw_batch(batch)

            # Ranks have their own clocks and signals, but must all decide alike.
            progress = schedule.progress_after(state, seconds, run.training_seconds_left())
            progress, stop_anywhere = run.ranks.highest(progress, stop.is_set())
            stopping = bool(stop_anywhere)
            run.count_step(progress, seconds, data_seconds)

            if state.step % HEALTH_CHECK_STEPS == 0:
                run.updater.check_health()
            if state.step % schedule.steps_per_epoch == 0 or progress >= 1:
                verdict = end_epoch(run, max(host_batch.size), callback)
                stopping = stopping or verdict is Verdict.FAILED
            if state.finished:
                keep_start_if_better(run)
            else:
                add_to_curve(run)
            if run.budget and not state.finished and run.budget.sample_due(state):
                time_a_sample(run)
            if state.finished or stopping or writer.save_due():
                state.seconds = run.elapsed()
                writer.save_last()
            if not bar.disable:
                bar.set_description_str(f"epoch {state.epoch}, {bar.format_interval(run.seconds_left())} left", False)
                bar.update(progress - bar.n)


def to_device(run: Run, host_batch: HostBatch, hyperparameters: Sequence[float]) -> tuple[Batch, Tensor]:
    """Copy a batch and its step's hyperparameters to the device. On a GPU, the last step is still running meanwhile."""
    import torch

    from utils.training.loader.feed import Batch

    device, transfers = run.device, run.feed.transfers
    non_blocking = device.type == "cuda"
    host_values = transfers.pinned(torch.tensor(hyperparameters))
    with transfers.on_copy_stream():
        values = host_values.to(device, non_blocking=non_blocking)
        targets = {name: tensor.to(device, non_blocking=non_blocking) for name, tensor in host_batch.targets.items()}
        image_parts = [tensor.to(device, non_blocking=non_blocking) for tensor in host_batch.image_parts]
    transfers.hand_over([values, *targets.values(), *image_parts])
    return Batch(run.feed.images_from(image_parts, host_batch.size), targets), values


def train_step(run: Run, images: Tensor, targets: Mapping[str, Tensor], hyperparameters: Tensor) -> None:
    """One update. Nothing in it reads from the device, so it can be a CUDA graph."""

    def forward_and_backward(piece_images: Tensor, piece_targets: Mapping[str, Tensor]) -> dict[str, Tensor]:
        sums = loss_sums(run, run.network, run.updater.precision, piece_images, piece_targets)
        run.updater.backward(sums)
        return {name: total.detach() for name, total in sums.items()}

    sums = run.splitter(forward_and_backward, images, targets)  # in one piece, unless memory is short
    run.updater.update(run.sum_over_ranks(sums), run.ranks.count, hyperparameters)


def loss_sums(
    run: Run, network: nn.Module, precision: str, images: Tensor, targets: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Only the network runs in mixed precision. Its outputs and the losses are fp32."""
    from utils.training.loader.feed import FEATURES

    grids = run.model.head.grids(*images.shape[1:3])
    if run.keeper:
        outputs, keeping_losses = run.keeper.forward(network, precision, images, targets, grids)
        return run.criterion(outputs, targets, grids) | keeping_losses
    return run.criterion(network(images, precision, targets.get(FEATURES)), targets, grids)


def verify_precision(run: Run) -> None:
    """Compare the chosen precision with fp32 on two real images, and fall back where it is broken."""
    import torch

    from utils.devices.precision import checked_precision
    from utils.training.parallel.network import MixedPrecision

    state, schedule = run.state, run.schedule
    host_batch = run.feed.prepare(state.step, schedule.phase(state, state.step))
    batch, _ = to_device(run, host_batch, schedule.hyperparameters(state))
    images = batch.images[:2]
    targets = {name: tensor[:2] for name, tensor in batch.targets.items()}

    @torch.no_grad()
    def loss_in(precision: str) -> float:
        sums = run.sum_over_ranks(loss_sums(run, MixedPrecision(run.model), precision, images, targets))
        return sum(total.item() for total in sums.values())

    run.updater.precision = checked_precision(run.updater.precision, loss_in)


def end_epoch(run: Run, image_size: int, callback: EpochCallback) -> Verdict:
    """Add the epoch's row to the results, and see whether the run ends here. Returns what the callback has said."""
    state = run.state
    losses = run.updater.take_mean_losses()
    state.finished = state.progress >= 1
    metrics = validate_and_keep_best(run) if state.finished or run.validation_due() else None
    row = run.row(image_size, losses, metrics)
    (answer,) = run.ranks.highest(callback.ask(row) if run.ranks.is_first else Verdict.GO_ON)
    verdict = Verdict(int(answer))
    if verdict is Verdict.FINISH and not metrics:
        metrics = validate_and_keep_best(run)
        row = run.row(image_size, losses, metrics)
    run.record_epoch(row, is_validated=bool(metrics))

    if verdict is Verdict.FINISH and not state.finished:
        log("Stopping early, as on_epoch asks.")
        state.finished = True
    if metrics and not state.finished and run.schedule.out_of_patience(state):
        log(f"Stopping early: mAP50-95 has not risen since epoch {state.best_epoch}. --patience 0 turns this off.")
        state.finished = True
    state.epoch += 1
    return verdict


def validate_and_keep_best(run: Run) -> Mapping[str, Any]:
    """Returns the metrics."""
    from utils.training.validation import add_to_curve, validate

    began = time.monotonic()
    result = validate(run)
    add_to_curve(run, result)
    if run.state.is_best(result.metrics):
        run.writer.save_best(result)
    run.count_validation(time.monotonic() - began)
    return result.metrics


def conclude(folder: Path, settings: TrainSettings, data: RunData) -> dict[str, Any]:
    """Say how the run ended and what to type next."""
    from utils.training.conclusion import summarize_run

    summary = summarize_run(folder, settings, data.notes, data.leaks_left_out)
    return TrainResult(summary, plain_values(settings) | {"val": settings.val})


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(TrainSettings, __doc__, yolov5_flags("train"))
    parser.add_argument("--resume", nargs="?", const=True, metavar="RUN", help="go on with a run; alone, the newest")
    code = run_command(parser, run, argv)
    exit_if_rank(code)
    return code


if __name__ == "__main__":
    sys.exit(main())
