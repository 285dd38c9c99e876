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
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.compat.returned import TrainResult
from utils.core.extras import require
from utils.core.logs import log, progress_bar, quiet
from utils.core.signals import stop_requests
from utils.settings.cli import run_command
from utils.settings.conversion import plain_values
from utils.settings.parser import Parser
from utils.settings.training import Request
from utils.training.parallel.epoch_callback import EpochCallback, OnEpoch, Verdict
from utils.training.parallel.launch import exit_if_rank, launch_ranks, launched_at
from utils.training.requests import check_pairs, rank_flags, read_request

if TYPE_CHECKING:  # what loads torch is imported inside the functions, so that --help and a bad flag answer at once
    import torch
    from torch import Tensor, nn

    from models.detector import DetectionModel
    from utils.tasks.batch import Batch
    from utils.training.loader.feed import HostBatch
    from utils.training.parallel.placement import Placement
    from utils.training.run import Run
    from utils.training.run_folder import RunFolder
    from utils.training.setup import Prepared

HEALTH_CHECK_STEPS = 50
BAR_FORMAT = "{percentage:3.0f}%|{bar}| {desc}"


def run(*, on_epoch: OnEpoch | None = None, **flags: Any) -> dict[str, Any]:
    """Train with these flags, named as in configs/default.yaml. Returns what --json prints.

    `on_epoch` gets each row of results.csv. If it returns True, the run ends there.
    """
    require("train.py", "torch")
    callback = EpochCallback(on_epoch)
    has_launcher = launched_at() is not None  # this process is a rank that `launch` has started
    started = launched_at() or time.monotonic()
    request, resumed_path = read_request(translate("train", flags))

    from utils.training.conclusion import summarize_run
    from utils.training.run_folder import RunFolder

    with quiet(has_launcher):  # the launcher has said all this already
        device, placement = choose_devices(request)
    with RunFolder(request, resumed_path, placement.ranks, has_launcher) as folder, placement.training_on(device):
        with quiet(has_launcher):
            job = prepare(request, folder, device, placement)
        if placement.is_launcher:
            launch(job, folder, placement, started, callback)
        else:
            train(job, folder, device, placement, started, callback)
    callback.raise_its_error()
    if has_launcher or not placement.ranks.is_first:
        return {}
    return TrainResult(summarize_run(folder.create(), job.plan, job.data, device), plain_values(job.plan))


def choose_devices(request: Request) -> tuple[torch.device, Placement]:
    """The device that this process trains on, and its place among all of the run's."""
    from utils.torch_utils import assert_batch_size, select_device
    from utils.training.parallel.placement import Placement

    placement = Placement.of(request.device, request.data_parallel)
    device = select_device(request.device, run_kernel=not placement.is_launcher)
    if placement.ranks.count > 1:  # each rank takes its own of the devices that were named
        device = placement.own_devices[0]
    assert_batch_size(request.batch_size, placement.device_count)
    placement.check_options(request.device, request.sync_bn, request.cuda_graphs)
    return device, placement


def prepare(request: Request, folder: RunFolder, device: torch.device, placement: Placement) -> Prepared:
    """Read the data, build the model, and make every choice that the request leaves open."""
    from models.importers.restore import restore_model
    from models.transfer import PretrainedWeights
    from utils.storage.run_folders import LAST
    from utils.training import run_data, setup
    from utils.training.costs import Costs
    from utils.training.plan import choose, choose_patch, choose_start, choose_task, choose_time, within_max_ms
    from utils.training.teacher.stored_labels import Journal

    resumed = folder.load_last()
    task = resumed.task.name if resumed else choose_task(request)
    check_pairs(request, task)
    dataset = run_data.load_data(request, task, resumed, folder.path)

    duration = choose_time(request)
    costs = Costs(device, duration.seconds if duration else None, request.precision, placement.may_measure)
    if request.max_ms:  # ranks that time for themselves might choose differently
        request = placement.ranks.gather(within_max_ms(request, dataset.records, costs))[0]
    start = choose_start(request, dataset.records, costs)
    request = replace(request, patch=choose_patch(request, start, dataset.records, costs))
    dataset = run_data.add_kept_classes(dataset, request, start, folder.path)
    if resumed:
        model, pretrained = restore_model(resumed, LAST), PretrainedWeights()
    else:
        model, pretrained = setup.create_model(request, start, task, dataset)

    data = run_data.split_for_run(dataset, request, model.task, resumed, pretrained)
    data = run_data.add_taught(data, dataset, request, placement, Journal(folder.path, folder.create))
    plan = choose(request, start, model, pretrained, data, costs, placement, is_resumed=bool(resumed))
    return setup.Prepared(plan, data, model, pretrained, resumed)


def launch(job: Prepared, folder: RunFolder, placement: Placement, started: float, callback: EpochCallback) -> None:
    """Run this file once for each device. Those ranks join the run by resuming it."""
    with quiet(True):  # refuse here a precision that the ranks would refuse
        placement.shared_precision(job.plan.precision)
    path = folder.save_plan(job.plan, job.data, job.model.names)
    with callback.answering_ranks() as variables:
        try:
            launch_ranks([__file__, *rank_flags(job.plan, path)], placement.device_count, started, variables)
        finally:
            callback.raise_its_error()


def train(
    job: Prepared,
    folder: RunFolder,
    device: torch.device,
    placement: Placement,
    started: float,
    callback: EpochCallback,
) -> None:
    """Train in this process, alone or as one rank."""
    from utils.training import baseline, refining, setup, validation
    from utils.training.optimization.updater import WeightUpdater

    plan, model = job.plan, job.model
    precision = placement.shared_precision(plan.precision)
    setup.tune_process(placement)
    model.move_to(device)
    feed = setup.create_feed(job, precision, device, placement)
    path = folder.save_plan(plan, job.data, model.names)
    losses = setup.loss_terms(job, path, device)
    updater = WeightUpdater(model, plan, losses, precision, job.pretrained.tensor_names)
    if job.resumed:
        updater.load(job.resumed.weights, job.resumed.state_tensors)
    network = wrap_model(model, device, placement, plan.sync_bn)
    run = setup.create_run(job, path, feed, losses, updater, network, placement, started)

    setup.fill_feature_cache(run)
    baseline.score_start(run, job.pretrained.known_classes)
    with closing(run.writer):
        is_stopped = take_steps(run, callback)
        second_look = None if is_stopped else refining.refine(run)
    validation.finish_report(run, second_look)


def wrap_model(model: DetectionModel, device: torch.device, placement: Placement, sync_bn: bool) -> nn.Module:
    """The model as a step calls it: in DDP over several ranks, in DataParallel over several GPUs, or alone."""
    from torch.nn.parallel import DistributedDataParallel

    from utils.devices.ranks import LOCAL_BUFFERS
    from utils.training.parallel.network import AlignedDataParallel, MixedPrecision, synchronize_batch_norm

    network = MixedPrecision(model)
    if placement.ranks.count > 1:
        if sync_bn:
            synchronize_batch_norm(model, device)
        device_ids = [device] if device.type == "cuda" else None
        return DistributedDataParallel(network, device_ids=device_ids, **LOCAL_BUFFERS)
    if placement.device_count > 1:
        return AlignedDataParallel(network, device_ids=list(placement.devices))
    return network


def take_steps(run: Run, callback: EpochCallback) -> bool:
    """Until the schedule ends, patience runs out or a stop is requested. Returns whether one was."""
    from utils.devices.cudnn import Autotuner
    from utils.training.baseline import keep_start_if_better
    from utils.training.parallel.graphs import Step, as_graph
    from utils.training.validation import add_to_curve, time_a_sample

    state, clock, schedule, writer = run.state, run.clock, run.clock.schedule, run.writer
    verify_precision(run)
    log(run.describe())
    writer.begin()
    step: Step = partial(train_step, run)
    if run.plan.cuda_graphs:
        step = as_graph(step, run.network, run.feed.device)
    # cuDNN keeps what it has tuned for each thread, and DataParallel starts new threads at every step.
    autotuner = Autotuner(enabled=not run.plan.data_parallel)
    batches = run.feed.stream(state.step, partial(schedule.phase, state))
    bar = progress_bar(total=1, initial=state.progress, bar_format=BAR_FORMAT, miniters=0)
    clock.begin_steps(is_gpu=run.feed.device.type != "cpu")
    with stop_requests() as stop, closing(batches), bar:
        stopping = False
        while not (state.finished or stopping):
            began = time.monotonic()
            host_batch = next(batches)
            batch, hyperparameters = to_device(run, host_batch, schedule.hyperparameters(state))
            data_seconds = time.monotonic() - began
            with autotuner.for_step(batch.images.shape, recurs=host_batch.is_full_size):
                step(batch, hyperparameters)
            seconds = time.monotonic() - began
            writer.draw_batch(batch)
            stopping = clock.count_step(seconds, data_seconds, stop.is_set())

            if state.step % HEALTH_CHECK_STEPS == 0:
                run.updater.check_health()
            if clock.epoch_ends():
                verdict = end_epoch(run, max(host_batch.size), callback)
                stopping = stopping or verdict is Verdict.FAILED
            if state.finished:
                keep_start_if_better(run)
            else:
                add_to_curve(run)
                time_a_sample(run)
            if state.finished or stopping or writer.save_due():
                state.seconds = clock.elapsed()
                writer.save_last()
            if not bar.disable:
                bar.set_description_str(f"epoch {state.epoch}, {bar.format_interval(clock.seconds_left())} left", False)
                bar.update(state.progress - bar.n)
    return stopping or stop.is_set()


def to_device(run: Run, host_batch: HostBatch, hyperparameters: Sequence[float]) -> tuple[Batch, Tensor]:
    """Copy a batch and its step's hyperparameters to the device. On a GPU, the last step is still running meanwhile."""
    import torch

    from utils.tasks.batch import Batch

    device, transfers = run.feed.device, run.feed.transfers
    non_blocking = device.type == "cuda"
    host_values = transfers.pinned(torch.tensor(hyperparameters))
    with transfers.on_copy_stream():
        values = host_values.to(device, non_blocking=non_blocking)
        targets = {name: tensor.to(device, non_blocking=non_blocking) for name, tensor in host_batch.targets.items()}
        image_parts = [tensor.to(device, non_blocking=non_blocking) for tensor in host_batch.image_parts]
        features = [tensor.to(device, non_blocking=non_blocking) for tensor in host_batch.features]
    transfers.hand_over([values, *targets.values(), *image_parts, *features])
    images = run.feed.images_from(image_parts, host_batch.size)
    return Batch(images, targets, features[0] if features else None, run.updater.precision), values


def train_step(run: Run, batch: Batch, hyperparameters: Tensor) -> None:
    """One update. Nothing in it reads from the device, so it can be a CUDA graph."""

    def forward_and_backward(piece: Batch) -> dict[str, Tensor]:
        sums = loss_sums(run, run.network, piece)
        run.updater.backward(sums)
        return {name: total.detach() for name, total in sums.items()}

    sums = run.splitter(forward_and_backward, batch)  # in one piece, unless memory is short
    run.updater.update(run.ranks.totals(sums), run.ranks.count, hyperparameters)


def loss_sums(run: Run, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    """Only the network runs in mixed precision. Its outputs and the losses are fp32."""
    for term in run.losses:
        batch = term.extended(batch)
    outputs = network(batch.images, batch.precision, batch.features)
    return {name: total for term in run.losses for name, total in term(outputs, batch).items()}


def verify_precision(run: Run) -> None:
    """Compare the chosen precision with fp32 on two real images, and fall back where it is broken."""
    import torch

    from utils.devices.precision import checked_precision
    from utils.training.parallel.network import MixedPrecision

    state, schedule = run.state, run.clock.schedule
    host_batch = run.feed.prepare(state.step, schedule.phase(state, state.step))
    batch = to_device(run, host_batch, schedule.hyperparameters(state))[0].part(0, 2)

    @torch.no_grad()
    def loss_in(precision: str) -> float:
        sums = loss_sums(run, MixedPrecision(run.updater.model), batch._replace(precision=precision))
        return sum(total.item() for total in run.ranks.totals(sums).values())

    run.updater.precision = checked_precision(run.updater.precision, loss_in)


def end_epoch(run: Run, image_size: int, callback: EpochCallback) -> Verdict:
    """Add the epoch's row to the results, and see whether the run ends here. Returns what the callback has said."""
    state = run.state
    losses = run.updater.take_mean_losses()
    state.finished = state.progress >= 1
    is_due = state.finished or run.clock.validation_due(run.feed.device.type)
    metrics = validate_and_keep_best(run) if is_due else None
    row = run.row(image_size, losses, metrics)
    (answer,) = run.ranks.highest(callback.ask(row) if run.ranks.is_first else Verdict.GO_ON)
    verdict = Verdict(int(answer))
    if verdict is Verdict.FINISH and not metrics:
        metrics = validate_and_keep_best(run)
        row = run.row(image_size, losses, metrics)
    run.writer.add_row(row, run.clock.seconds_left(), is_validated=bool(metrics))

    if verdict is Verdict.FINISH and not state.finished:
        log("Stopping early, as on_epoch asks.")
        state.finished, state.awaits_look = True, False
    if metrics and not state.finished and run.clock.schedule.out_of_patience(state):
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
    run.clock.count_validation(time.monotonic() - began)
    return result.metrics


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(Request, __doc__, yolov5_flags("train"))
    parser.add_argument("--resume", nargs="?", const=True, metavar="RUN", help="go on with a run; alone, the newest")
    code = run_command(parser, run, argv)
    exit_if_rank(code)
    return code


if __name__ == "__main__":
    sys.exit(main())
