"""The end of a run: what to warn of, how it went, and what to type next."""

import statistics
from pathlib import Path
from typing import Any

import torch

from utils.core.logs import log, warn
from utils.core.shell import shell_quote
from utils.core.tiling import Framing
from utils.devices.cpu import return_freed_memory
from utils.devices.description import DeviceInfo
from utils.errors import LookonceError
from utils.export.latency import fastest_predictor, image_ms, timed_images
from utils.inference.backends.torch_backend import TorchBackend, described
from utils.inference.loading import as_predictor
from utils.settings.cli import typed_as
from utils.settings.training import Plan
from utils.settings.values import tile_side
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import BEST, LAST
from utils.training.run_data import RunData
from utils.training.start_score import start_note
from utils.training.state import RunState
from utils.training.time_budget import overrun_message

FEW_STEPS = 100


def summarize_run(folder: Path, plan: Plan, data: RunData, device: torch.device) -> dict[str, Any]:
    """Returns what --json prints. It reads the run's folder, since a launcher has trained nothing itself."""
    return_freed_memory()  # that of the steps, or loading the weights again would be the peak of the run
    state = _finished_state(folder)
    _warn_of_problems(state, plan)
    best = state.best
    validation_share = state.total_validation_seconds / state.seconds
    notes = list(filter(None, [*data.notes, *state.notes, start_note(state)]))
    when = f"at epoch {state.best_epoch}" if state.best_epoch >= 0 else "by the starting weights"
    where = folder if plan.noplots else f"{folder}: start with report.html"
    log(
        f"\nDone in {state.seconds:.0f} s, {validation_share:.0%} of it validation. "
        f"Best: mAP50 {best['map50']:.3f}, mAP50-95 {best['map50_95']:.3f}, {when}. "
        f"Results are in {where}"
    )
    ms = _measure_cost(folder / BEST, plan, data, device)
    for note in notes:
        log(note)
    log("\nNext:")
    for command in _next_commands(folder / BEST, has_own_data=bool(plan.data)):
        log(f"  {command}")
    return {
        "save_dir": str(folder),
        "weights": str(folder / BEST),
        "epochs": state.epoch,
        "time": state.seconds,
        "validation_time": state.total_validation_seconds,
        **best,
        "ms": ms,
        "second_look": state.look,
        "best_is_start": state.best_epoch < 0,
        "leaks_left_out": data.leaks_left_out,
        "without_fixes": state.without_fixes,
        "notes": notes,
    }


def _finished_state(folder: Path) -> RunState:
    stored = load_checkpoint(folder / LAST).state if (folder / LAST).exists() else None
    if not (stored and RunState(**stored).is_complete):
        raise LookonceError(f"the run was stopped. To go on: {typed_as('train')} --resume {shell_quote(folder)}")
    return RunState(**stored)


def _measure_cost(weights: Path, plan: Plan, data: RunData, device: torch.device) -> float:
    """Say what the model takes for an image. With --max-ms, that is on the fastest runtime at hand."""
    backend = TorchBackend.of_file(weights, described(device, DeviceInfo()))
    predictor = (
        fastest_predictor(backend.model, backend.card, device)
        if plan.max_ms
        else as_predictor(backend, weights, None, None)
    )
    framing = Framing.of(plan.imgsz, tile_side(plan.tile, plan.imgsz), plan.tile_overlap, backend.card.input_spec)
    images = timed_images(data.val, framing)
    # One timing can be half as long again on a shared machine, which must not decide whether a limit was kept.
    ms = statistics.median(image_ms(predictor, images, framing) for _ in range(5 if plan.max_ms else 1))
    runtime = "torch" if predictor.backend.name == "torch" else "ONNX Runtime, from export.py --dynamic"
    log(f"An image takes {ms:.1f} ms here, from pixels to detections, in {runtime}.")
    if plan.max_ms and ms > plan.max_ms:
        warn(f"that is over --max-ms {plan.max_ms:g}. Unless the machine is busy, use a smaller --imgsz.")
    return ms


def _warn_of_problems(state: RunState, plan: Plan) -> None:
    overrun = overrun_message(state, plan.time.seconds, bool(plan.tile.pixels)) if plan.time else None
    if overrun:
        warn(overrun)
    elif state.step < FEW_STEPS and not plan.weights:
        warn(f"the run took only {state.step} steps, too few to learn from scratch. Raise --time or --epochs.")


def _next_commands(weights: Path, has_own_data: bool) -> list[str]:
    detect = f"{typed_as('detect')} --weights {shell_quote(weights)}"
    val = f"{typed_as('val')} --weights {shell_quote(weights)}"
    if has_own_data:
        return [f"{detect} --source path/to/images", val]
    return [detect, val, f"{typed_as('train')} --data path/to/your/data --time 10m"]
