"""Train a detector.

python train.py                                        a minute on generated shapes
python train.py --data path/to/data --time 5m          your data, for five minutes
python train.py --data data.yaml --device 0,1 --batch-size 32
python train.py --resume
"""

from __future__ import annotations

import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.cli import Parser, run_command, typed_as
from utils.config import flag_name, resolve_settings
from utils.errors import DeviceError, LookonceError
from utils.logs import log, progress_bar
from utils.runs import BEST, LAST
from utils.settings import TrainSettings, ValSettings

if TYPE_CHECKING:  # torch is imported inside the functions, so that --help and a bad flag answer at once
    from utils.datasets.batches import Batch
    from utils.training.setup import Run

HEALTH_CHECK_STEPS = 50


def run(**flags: Any) -> dict[str, Any]:
    """Train with these flags, named as in configs/default.yaml. Returns what --json prints."""
    started = time.monotonic()
    from utils.training.launch import launch_ranks, launched_at
    from utils.training.plan import CHANGEABLE_ON_RESUME, complete_settings, plan_run

    settings, folder = plan_run(flags)
    launcher_started = launched_at()

    from torch.nn.parallel import DataParallel, DistributedDataParallel

    from utils.datasets.augment import Augmenter
    from utils.datasets.batches import Batches
    from utils.datasets.cache import ImageCache
    from utils.datasets.load import load_dataset, report_dataset
    from utils.datasets.splits import training_splits
    from utils.devices.cpu import total_memory
    from utils.devices.precision import choose_precision
    from utils.devices.request import requested_devices
    from utils.logs import quiet
    from utils.torch_utils import assert_batch_size, select_device
    from utils.training.distributed import Ranks
    from utils.training.learner import Learner
    from utils.training.recorder import Recorder, begin_run
    from utils.training.schedule import Schedule, start_zoom
    from utils.training.setup import Run, create_model, load_resumed, tune_process
    from utils.training.state import RunState

    with quiet(launcher_started is not None):  # our launcher has said all this already
        # Devices
        ranks = Ranks.from_environment()
        device = select_device(settings.device)
        devices = requested_devices(settings.device)
        if settings.data_parallel and (device.type != "cuda" or ranks.count > 1):
            raise DeviceError("--data-parallel needs GPUs and a single process. Leave it out to use DDP.")
        device_count = ranks.count if ranks.count > 1 else len(devices)
        assert_batch_size(settings.batch_size, device_count)
        device = ranks.own_device(devices)
        precision = choose_precision(settings.precision, device)

        # Data and model
        dataset = load_dataset(settings.data)
        report_dataset(dataset)
        train_records, val_records = training_splits(dataset)
        resumed = load_resumed(folder, dataset)
        model = create_model(settings, dataset.names, resumed)
        settings = complete_settings(settings, len(train_records), model.definition.stride, device.type, device_count)
        assert settings.batch_size is not None

    # With several devices, this process only starts one rank for each. They join the run by resuming it.
    if device_count > ranks.count and not settings.data_parallel:
        folder = folder or begin_run(settings)
        changes = [
            f"{flag_name(key)}={value}"
            for key in CHANGEABLE_ON_RESUME
            if type(value := getattr(settings, key)) in (str, int, float)
        ]
        launch_ranks([__file__, "--resume", str(folder), *changes], device_count, started)
        return conclude(folder, settings)

    with ranks.connected(device, gpus_are_shared=len(set(devices)) < len(devices)):
        workers = tune_process(settings, device, ranks)
        cache_bytes = total_memory() / 4 if settings.cache_gb is None else settings.cache_gb * 1e9
        cache = ImageCache(settings.imgsz, cache_bytes / ranks.local_count)
        cache.preload([*train_records, *val_records])
        augmenter = Augmenter(settings, train_records, cache)
        batches = Batches(augmenter, settings.batch_size, model.definition.stride, ranks.rank, ranks.count)

        learner = Learner(model.to(device), settings, precision)
        state = RunState()
        if resumed and resumed.state:
            learner.load(resumed.weights, resumed.state_tensors)
            state = RunState(**resumed.state)
        network: Any = model
        if ranks.count > 1:
            gpu = [device] if device.type == "cuda" else None
            network = DistributedDataParallel(model, device_ids=gpu, broadcast_buffers=False)
        elif device_count > 1:
            network = DataParallel(model, device_ids=devices)

        folder = folder or ranks.gather(begin_run(settings) if ranks.is_first else Path())[0]
        schedule = Schedule(settings, batches.steps_per_epoch, start_zoom(settings, train_records))
        recorder = Recorder(folder, learner, state, dataset.fingerprint(), writes=ranks.is_first)
        began = (launcher_started or started) - state.seconds
        train(
            Run(settings, device, ranks, batches, val_records, network, learner, schedule, state, recorder, began),
            workers,
        )
    return conclude(folder, settings) if ranks.is_first and launcher_started is None else {}


def train(run: Run, workers: int) -> None:
    """Take steps until the schedule ends, patience runs out or a stop is requested."""
    from utils.training.launch import stop_requests

    state, schedule = run.state, run.schedule
    log(run.describe())
    stream = run.batches.stream(state.step, lambda step: schedule.phase(state, step), workers)
    bar = progress_bar(total=1, initial=state.progress, bar_format="{percentage:3.0f}%|{bar}| {desc}", miniters=0)
    with stop_requests() as stop, closing(stream), bar:
        stopping = False
        while not (state.finished or stopping):
            step_began = time.monotonic()
            batch = next(stream)
            train_step(run, batch)
            # Ranks have their own clocks and signals, but must all decide alike.
            progress = schedule.progress_after(state, time.monotonic() - step_began, run.training_seconds_left())
            progress, stop_requested = run.ranks.highest(progress, stop.is_set())
            stopping = bool(stop_requested)
            seconds = time.monotonic() - step_began
            run.recorder.picture(batch)
            run.count_step(progress, seconds)

            if state.step % HEALTH_CHECK_STEPS == 0:
                run.learner.check_health()
            if state.step % schedule.steps_per_epoch == 0 or progress >= 1:
                end_epoch(run, max(batch.images.shape[1:3]))
            if state.finished or stopping or run.recorder.save_due():
                state.seconds = run.elapsed()
                run.recorder.save_last()
            if not bar.disable:
                bar.set_description_str(f"epoch {state.epoch}, {bar.format_interval(run.seconds_left())} left", False)
                bar.update(progress - bar.n)
    run.recorder.plot()


def train_step(run: Run, batch: Batch) -> None:
    from utils.devices.precision import autocast
    from utils.torch_utils import images_to_device, to_device
    from utils.training.loss import detection_loss

    images = images_to_device(batch.images, run.device)  # (B, 3, H, W)
    true_boxes, true_classes = to_device(batch.boxes_xyxy, run.device), to_device(batch.classes, run.device)
    rates = run.schedule.rates(run.state)
    run.learner.set_batch_norm_momentum(rates.batch_norm_momentum)
    with autocast(run.device, run.learner.precision):
        boxes, logits = run.network(images)
    grids = run.learner.model.head.grids(*images.shape[2:])
    sums, quality = detection_loss(boxes, logits, grids, true_boxes, true_classes)
    # DDP averages the ranks' gradients, so this makes them those of one process on the whole batch.
    run.learner.update(sums * run.ranks.count / run.ranks.total(quality).clamp(min=1), rates)


def end_epoch(run: Run, image_size: int) -> None:
    """Add the epoch's row to the results. If a validation is due, score the model and keep the best."""
    from utils.reporting.results import LOSS_COLUMNS, METRIC_COLUMNS, results_line

    state, settings = run.state, run.settings
    *loss_sums, steps = run.ranks.total(run.learner.take_loss_sums()).tolist()
    factor = run.schedule.rates(state).factor
    row = {
        "epoch": state.epoch,
        "imgsz": image_size,
        "x/lr0": settings.adam_lr * factor,
        "x/lr1": settings.muon_lr * factor,
    }
    row |= {column: total / steps for column, total in zip(LOSS_COLUMNS, loss_sums, strict=True) if steps}
    state.finished = state.progress >= 1
    validating = state.finished or run.schedule.validation_due(state, len(run.val_records), run.device.type)
    if validating:
        began = time.monotonic()
        metrics = validate(run)
        row |= {column: metrics[key] for key, column in METRIC_COLUMNS.items()}
        # While nothing is found, the later weights are the better ones.
        if metrics["map50_95"] > state.best.get("map50_95", 0) or not state.best.get("map50_95"):
            state.best = {key: metrics[key] for key in METRIC_COLUMNS}
            state.best_epoch, state.best_progress = state.epoch, state.progress
            run.recorder.save_best()
        state.count_validation(time.monotonic() - began)
    row["time"] = run.elapsed()
    state.rows.append(row)
    if validating or run.recorder.save_due() or len(state.rows) <= 3:
        log(results_line(row, run.seconds_left()))
    if validating and not state.finished and run.schedule.out_of_patience(state):
        log(f"Stopping early: mAP50-95 has not risen since epoch {state.best_epoch}. --patience 0 turns this off.")
        state.finished = True
    state.epoch += 1


def validate(run: Run) -> dict[str, Any]:
    """Score the averaged weights as val.py would. Each rank takes its share of the images."""
    from utils.inference.torch_backend import TorchBackend
    from utils.metrics.average_precision import summarize
    from utils.metrics.evaluate import predict_records, validation_nms
    from utils.metrics.matching import match

    run.learner.check_health()
    run.ranks.copy_from_first(run.learner.ema_state)  # batch-norm statistics differ between ranks
    backend = TorchBackend(run.learner.ema, run.device)
    records = run.val_records[run.ranks.rank :: run.ranks.count]
    nms = validation_nms(resolve_settings(ValSettings, {}))
    found = predict_records(
        backend, records, run.batches.augmenter.cache, nms, run.batches.batch_size // run.ranks.count
    )
    shares = run.ranks.gather([match(detections, record) for record, detections in found])
    return summarize([matches for share in shares for matches in share], backend.names)


def conclude(folder: Path, settings: TrainSettings) -> dict[str, Any]:
    """Say how the run ended and what to type next."""
    from utils.checkpoints import load_checkpoint

    state = load_checkpoint(folder / LAST).state if (folder / LAST).exists() else None
    if not (state and state["finished"]):
        raise LookonceError(f"the run was stopped. To go on: {typed_as('train')} --resume {shlex.quote(str(folder))}")
    best, weights = state["best"], shlex.quote(str(folder / BEST))
    log(
        f"\nDone in {state['seconds']:.0f} s, {state['total_validation_seconds'] / state['seconds']:.0%} of it validation. "
        f"Best: mAP50 {best['map50']:.3f}, mAP50-95 {best['map50_95']:.3f}, at epoch {state['best_epoch']}. "
        f"Results are in {folder}\n\nNext:\n"
        f"  {typed_as('detect')} --weights {weights}{' --source path/to/images' if settings.data else ''}\n"
        f"  {typed_as('val')} --weights {weights}"
    )
    if not settings.data:
        log(f"  {typed_as('train')} --data path/to/your/data --imgsz 320 --time 5m")
    return {
        "save_dir": str(folder),
        "weights": str(folder / BEST),
        "epochs": state["epoch"],
        "time": state["seconds"],
        "validation_time": state["total_validation_seconds"],
        **best,
    }


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(TrainSettings, __doc__)
    parser.add_argument("--resume", nargs="?", const=True, metavar="RUN", help="go on with a run; alone, the newest")
    return run_command(parser, run, argv)


if __name__ == "__main__":
    sys.exit(main())
