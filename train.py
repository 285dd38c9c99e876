"""Train a detector.

python train.py      a minute on generated shapes
python train.py --data path/to/data --weights yolox_nano --time 5m
python train.py --data data.yaml --device 0,1 --batch-size 32
python train.py --resume
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.compat.returned import TrainResult
from utils.core.logs import log, progress_bar, quiet, warn
from utils.core.shell import shell_quote
from utils.core.signals import stop_requests
from utils.errors import InputError, LookonceError
from utils.settings.cli import run_command, typed_as
from utils.settings.conversion import plain_values
from utils.settings.parser import Parser
from utils.settings.schema import TrainSettings
from utils.storage.run_folders import BEST, LAST
from utils.training.parallel.launch import exit_if_rank, launch_ranks, launched_at

if TYPE_CHECKING:  # torch is imported inside the functions, so that --help and a bad flag answer at once
    from torch import Tensor

    from utils.training.loader.feed import Batch, HostBatch
    from utils.training.run import Run

HEALTH_CHECK_STEPS = 50
LINE_SECONDS = 5  # short epochs do not each get a line in the terminal
FEW_STEPS = 100


def run(**flags: Any) -> dict[str, Any]:
    """Train with these flags, named as in configs/default.yaml. Returns what --json prints."""
    with ExitStack() as locks:  # keeps other runs out of this run's folder
        return set_up_and_train(flags, locks)


def set_up_and_train(flags: dict[str, Any], locks: ExitStack) -> dict[str, Any]:
    launcher_started = launched_at()
    started = launcher_started or time.monotonic()
    from utils.training.plan import complete_settings, plan_run, rank_flags

    settings, folder = plan_run(translate("train", flags))

    from torch.nn.parallel import DistributedDataParallel

    from utils.datasets.load import as_one_class, load_dataset, report_dataset
    from utils.devices.cudnn import true_fp32
    from utils.devices.ranks import LOCAL_BUFFERS, Ranks
    from utils.devices.request import requested_devices
    from utils.storage.lock import locked
    from utils.torch_utils import assert_batch_size, describe_device, select_device
    from utils.training import setup
    from utils.training.baseline import score_start
    from utils.training.optimization.fine_tuning import choose_recipe
    from utils.training.optimization.learner import Learner
    from utils.training.parallel.memory import Splitter, explained_out_of_memory
    from utils.training.parallel.network import AlignedDataParallel, MixedPrecision
    from utils.training.parallel.sync_bn import synchronize_batch_norm
    from utils.training.recorder import Recorder, begin_run
    from utils.training.reporter import Reporter
    from utils.training.run import Run
    from utils.training.run_data import split_for_run, with_classes
    from utils.training.schedule import Schedule, start_zoom
    from utils.training.state import RunState
    from utils.training.validation import finish_report

    if folder and launcher_started is None and Ranks.from_environment().is_first:  # our launcher locks for its ranks
        locks.enter_context(locked(folder))

    with quiet(launcher_started is not None):  # in a rank, our launcher has said all this already
        # Devices
        ranks, devices = Ranks.from_environment(), requested_devices(settings.device)
        device_count = ranks.device_count(devices)
        is_launcher = device_count > ranks.count and not settings.data_parallel
        device = select_device(settings.device, run_kernel=not is_launcher)
        if ranks.count > 1:
            device = ranks.own_device(devices)
        assert_batch_size(settings.batch_size, device_count)
        setup.check_parallel_settings(settings, devices, ranks)

        # Data and model
        resumed = setup.load_resumed(folder)
        dataset = load_dataset(settings.data, settings.images, settings.strict, resumed.fingerprint if resumed else "")
        dataset = as_one_class(dataset) if settings.single_cls else dataset
        report_dataset(dataset, settings)
        if resumed and folder:
            setup.check_same_data(resumed, dataset, folder)
            dataset = with_classes(dataset, resumed.names)
        model, start = setup.create_model(settings, dataset.names, resumed)
        data = split_for_run(dataset, settings, resumed, start)
        train_records, val_records = splits = data.train, data.val
        settings = choose_recipe(settings, model, start, len(train_records), is_new=not resumed)

    # With several devices, this process only starts a rank for each. They join the run by resuming it.
    if is_launcher:
        with quiet(True):  # the ranks say which precision they take, but a refusal should come before they start
            setup.shared_precision(settings.precision, devices, ranks)
        batch_size = setup.choose_batch_size(settings, model, len(train_records), devices, ranks)
        settings = complete_settings(settings, model.definition.stride, batch_size)
        folder = folder or begin_run(settings, locks)
        launch_ranks([__file__, *rank_flags(settings, folder)], device_count, started)
        return conclude(folder, settings)

    with ranks.connected(devices), explained_out_of_memory(device), true_fp32(device):
        precision = setup.shared_precision(settings.precision, devices, ranks)
        batch_size = setup.choose_batch_size(settings, model, len(train_records), devices, ranks)
        settings = complete_settings(settings, model.definition.stride, batch_size)
        setup.tune_process(ranks)
        feed = setup.create_feed(settings, splits, model, device, ranks)
        model.move_to(device)
        learner, state = Learner(model, settings, precision, start.kept), RunState()
        if resumed and resumed.state:
            learner.load(resumed.weights, resumed.state_tensors)
            state = RunState(**resumed.state)
        if len(set(ranks.gather(state.step))) > 1:
            raise InputError(
                f"{folder}: differs between the machines. Copy the first one's to the others, or share it."
            )

        network: Any = MixedPrecision(model)
        if ranks.count > 1:
            if settings.sync_bn:
                synchronize_batch_norm(model, device)
            gpu = [device] if device.type == "cuda" else None
            network = DistributedDataParallel(network, device_ids=gpu, **LOCAL_BUFFERS)
        elif device_count > 1:
            network = AlignedDataParallel(network, device_ids=devices)

        folder = folder or ranks.gather(begin_run(settings, locks) if ranks.is_first else Path())[0]
        reporter, augmenter = None, feed.batches.augmenter
        if ranks.is_first and not settings.noplots:
            described = describe_device(device) + f", {ranks.count} ranks" * (ranks.count > 1)
            reporter = Reporter(folder, settings, state, train_records, augmenter.cache.framing, described)
        run = Run(
            settings=settings,
            device=device,
            ranks=ranks,
            feed=feed,
            val_records=val_records,
            network=network,
            splitter=Splitter(network, may_split=not settings.sync_bn),
            learner=learner,
            schedule=Schedule(settings, feed.batches.steps_per_epoch, start_zoom(settings, augmenter.records)),
            state=state,
            recorder=Recorder(folder, learner, state, data, ranks.is_first, reporter),
            began=started - state.seconds,
        )
        score_start(run, start.known_classes)
        train(run)
    if reporter and state.finished:
        try:
            finish_report(run, reporter, train_records)
            if settings.time:
                log(f"The report took {run.elapsed() - state.seconds:.0f} s more, which --time does not count.")
        except LookonceError as error:
            warn(f"the weights are saved, but the report is not finished: {error}")
    return conclude(folder, settings) if ranks.is_first and launcher_started is None else {}


def train(run: Run) -> None:
    """Take steps until the schedule ends, patience runs out or a stop is requested."""
    from utils.devices.cudnn import Autotuner
    from utils.training.parallel.graphs import Graphed
    from utils.training.parallel.network import MixedPrecision
    from utils.training.validation import time_a_sample

    state, schedule = run.state, run.schedule
    verify_precision(run)
    log(run.describe())
    if run.recorder.reporter:
        run.recorder.reporter.refresh()
    step: Callable[..., None] = partial(train_step, run)
    if run.settings.cuda_graphs and run.device.type == "cuda" and isinstance(run.network, MixedPrecision):
        step = Graphed(step, reset=run.network.zero_grad)
    # cuDNN keeps what it has tuned for each thread, and DataParallel starts new threads at every step.
    autotuner = Autotuner(enabled=not run.settings.data_parallel)
    batches = run.feed.stream(state.step, partial(schedule.phase, state))
    bar = progress_bar(total=1, initial=state.progress, bar_format="{percentage:3.0f}%|{bar}| {desc}", miniters=0)
    with stop_requests() as stop, closing(batches), bar:
        stopping = 0.0
        while not (state.finished or stopping):
            began = time.monotonic()
            host_batch = next(batches)
            batch, rates = to_device(run, host_batch, schedule.rates(state))
            waited = time.monotonic() - began
            with autotuner.for_step(batch.images.shape, recurs=host_batch.full_size):
                step(*batch, rates)
            seconds = time.monotonic() - began
            run.recorder.picture(batch)
            # Ranks have their own clocks and signals, but must all decide alike.
            progress = schedule.progress_after(state, seconds, run.training_seconds_left())
            progress, stopping = run.ranks.highest(progress, stop.is_set())
            run.count_step(progress, seconds, waited)

            if state.step % HEALTH_CHECK_STEPS == 0:
                run.learner.check_health()
            if state.step % schedule.steps_per_epoch == 0 or progress >= 1:
                end_epoch(run, max(batch.images.shape[1:3]))
            if run.budget and not state.finished and run.budget.sample_due(state):
                time_a_sample(run)
            if state.finished or stopping or run.recorder.save_due():
                state.seconds = run.elapsed()
                run.recorder.save_last()
            if not bar.disable:
                bar.set_description_str(f"epoch {state.epoch}, {bar.format_interval(run.seconds_left())} left", False)
                bar.update(progress - bar.n)


def to_device(run: Run, host_batch: HostBatch, rates: Sequence[float]) -> tuple[Batch, Tensor]:
    """Copy a batch and its learning rates to the device. On a GPU, the last step is still running meanwhile."""
    import torch

    device, transfers = run.device, run.feed.transfers
    on_host = [transfers.pinned(torch.tensor(rates)), *host_batch.tensors]
    with transfers.on_copy_stream():
        on_device = [tensor.to(device, non_blocking=device.type == "cuda") for tensor in on_host]
    transfers.hand_over(on_device)
    return run.feed.finish(on_device[1:], host_batch.size), on_device[0]


def train_step(run: Run, images: Tensor, true_boxes: Tensor, true_classes: Tensor, rates: Tensor) -> None:
    """One update. Nothing in it reads from the device, so it can be a CUDA graph."""

    def passes(*piece: Tensor) -> Tensor:
        sums = forward(run, run.network, run.learner.precision, *piece)
        run.learner.backward(sums)
        return sums.detach()

    sums = run.splitter(passes, (images, true_boxes, true_classes))
    run.learner.update(run.ranks.total(sums), run.ranks.count, rates)


def forward(run: Run, network: Any, precision: str, images: Tensor, true_boxes: Tensor, true_classes: Tensor) -> Tensor:
    """Only the network runs in mixed precision. Boxes and losses are fp32."""
    from utils.tasks.box_loss import detection_loss

    boxes, logits = network(images, precision)
    grids = run.learner.model.head.grids(*images.shape[1:3])
    return detection_loss(boxes, logits, grids, true_boxes, true_classes, run.settings.label_smoothing)


def verify_precision(run: Run) -> None:
    """Compare the chosen precision with fp32 on two real images, and fall back where it is broken."""
    import torch

    from utils.devices.precision import checked_precision
    from utils.training.parallel.network import MixedPrecision

    state, schedule = run.state, run.schedule
    batch, _ = to_device(run, run.feed.prepare(state.step, schedule.phase(state, state.step)), schedule.rates(state))
    piece = [tensor[:2] for tensor in batch]

    @torch.no_grad()
    def loss_in(precision: str) -> float:
        return run.ranks.total(forward(run, MixedPrecision(run.learner.model), precision, *piece)).sum().item()

    run.learner.precision = checked_precision(run.learner.precision, loss_in)


def end_epoch(run: Run, image_size: int) -> None:
    """Add the epoch's row to the results. If a validation is due, score the model and keep the best."""
    from utils.reporting.results import LOSS_COLUMNS, METRIC_COLUMNS, results_line
    from utils.training.optimization.optimizer import peak_rates
    from utils.training.validation import validate

    state, settings = run.state, run.settings
    factor = run.schedule.rates(state).factor
    filter_lr, other_lr = (rate * factor for rate in peak_rates(settings))
    row = {"epoch": state.epoch, "imgsz": image_size, "x/lr0": other_lr, "x/lr1": filter_lr}
    row |= dict(zip(LOSS_COLUMNS, run.learner.take_mean_losses(), strict=False))
    state.finished = state.progress >= 1
    validating = state.finished or run.validation_due()
    if validating:
        began = time.monotonic()
        review = validate(run)
        metrics = review.metrics
        row |= {column: metrics[key] for key, column in METRIC_COLUMNS.items()}
        # While nothing is found, the later weights are the better ones.
        if metrics["map50_95"] > state.best.get("map50_95", 0) or not state.best.get("map50_95"):
            state.best = {key: metrics[key] for key in METRIC_COLUMNS}
            state.best_epoch, state.best_progress = state.epoch, state.progress
            run.recorder.save_best(review)
        run.count_validation(time.monotonic() - began)
    row["time"] = run.elapsed()
    if validating or not state.rows or row["time"] // LINE_SECONDS > state.rows[-1]["time"] // LINE_SECONDS:
        log(results_line(row, run.seconds_left()))
    run.recorder.add_row(row)
    if validating and not state.finished and run.schedule.out_of_patience(state):
        log(f"Stopping early: mAP50-95 has not risen since epoch {state.best_epoch}. --patience 0 turns this off.")
        state.finished = True
    state.epoch += 1


def conclude(folder: Path, settings: TrainSettings) -> dict[str, Any]:
    """Say how the run ended and what to type next."""
    from utils.storage.checkpoints import load_checkpoint
    from utils.training.start_score import loss_warning
    from utils.training.state import RunState
    from utils.training.time_budget import overrun_message

    state = load_checkpoint(folder / LAST).state if (folder / LAST).exists() else None
    if not (state and state["finished"]):
        raise LookonceError(f"the run was stopped. To go on: {typed_as('train')} --resume {shell_quote(folder)}")
    if settings.time and (overrun := overrun_message(RunState(**state), settings.time.seconds, bool(settings.tile))):
        warn(overrun)
    elif state["step"] < FEW_STEPS and not settings.weights:
        warn(f"the run took only {state['step']} steps, too few to learn from scratch. Raise --time or --epochs.")
    if loss := loss_warning(state["start"]):
        warn(loss)
    best, weights = state["best"], shell_quote(folder / BEST)
    share = state["total_validation_seconds"] / state["seconds"]
    log(
        f"\nDone in {state['seconds']:.0f} s, {share:.0%} of it validation. "
        f"Best: mAP50 {best['map50']:.3f}, mAP50-95 {best['map50_95']:.3f}, at epoch {state['best_epoch']}. "
        f"Results are in {folder}{'' if settings.noplots else ': start with report.html'}\n\nNext:\n"
        f"  {typed_as('detect')} --weights {weights}{' --source path/to/images' if settings.data else ''}\n"
        f"  {typed_as('val')} --weights {weights}"
    )
    if not settings.data:
        log(f"  {typed_as('train')} --data path/to/your/data --weights yolox_nano --imgsz 320 --time 5m")
    result = {
        "save_dir": str(folder),
        "weights": str(folder / BEST),
        "epochs": state["epoch"],
        "time": state["seconds"],
        "validation_time": state["total_validation_seconds"],
        **best,
    }
    return TrainResult(result, plain_values(settings))


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(TrainSettings, __doc__, yolov5_flags("train"))
    parser.add_argument("--resume", nargs="?", const=True, metavar="RUN", help="go on with a run; alone, the newest")
    code = run_command(parser, run, argv)
    exit_if_rank(code)
    return code


if __name__ == "__main__":
    sys.exit(main())
