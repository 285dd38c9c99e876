"""A run's second stage: train a second look for `best`, and store it there if the val images gain.

The first rank does it alone. It depends only on `best` and the plan, so a resume does it again from its start.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from utils.core.logs import log, progress_bar
from utils.core.signals import stop_requests
from utils.devices.cpu import return_freed_memory
from utils.export.latency import affordable_crops, timed_images
from utils.inference.backends.torch_backend import TorchLook
from utils.inference.second_look import LOWEST_CONFIDENCE, MOST_CROPS, SecondLook
from utils.metrics.validation_result import ValidationResult
from utils.storage.card import LookCard
from utils.storage.run_folders import BEST
from utils.tasks.registry import task_for
from utils.training.plan import look_steps
from utils.training.run import Run
from utils.training.second_look.calibration import calibrated, with_each_trust
from utils.training.second_look.crops import Crops
from utils.training.second_look.learning import Learner
from utils.training.time_budget import SAFETY_FACTOR, SAVING_SECONDS
from utils.training.validation import detailed_images, shuffled, validator_of

# The detector's own boxes come from so many training images, or from as many as fit in this share of the time.
DETECTED_IMAGES, DETECTING_SHARE = 256, 0.12
TIMED_IMAGES = 6
SMALLEST_GAIN = 0.002  # of mAP50-95


def refine(run: Run) -> SecondLook | None:
    """Returns the second look, if it is kept."""
    state, plan = run.state, run.plan
    if not (state.finished and state.awaits_look and run.ranks.is_first):
        return None
    return_freed_memory()  # each stage has arrays of other sizes, which would pile up
    validator = validator_of(run, run.writer.folder / BEST)
    detector, device, images = validator.model, validator.device, detailed_images(run)
    detector.look_weights = run.updater.model.look_weights  # the start's, and never that of an interrupted try
    before = run.writer.best or validator.score(run.data.val)
    deadline = plan.time.seconds - SAVING_SECONDS if plan.time else math.inf

    most_crops = MOST_CROPS
    if plan.max_ms:
        most_crops = affordable_crops(
            detector, timed_images(run.data.val, images.framing), images.framing, plan.max_ms, device
        )
    records = shuffled([*run.data.train, *run.data.taught])
    confident = replace(validator, scoring=replace(validator.scoring, conf_thres=LOWEST_CONFIDENCE))
    detected = confident.score(records[:DETECTED_IMAGES], DETECTING_SHARE * (deadline - run.clock.elapsed()))
    return_freed_memory()
    crops = Crops(plan, records, detected.found, images, task_for(detector.task), detector.names)
    learner = Learner(detector, plan, device, run.updater.precision)
    card = LookCard(
        np.flatnonzero(crops.label_counts).tolist(), most_crops, [0] * len(detector.names), 1, state.thresholds
    )
    look = SecondLook(TorchLook(learner.network, device), card, detector.task, len(detector.names))

    after = before
    if most_crops and card.classes:
        if plan.time:
            deadline -= _scoring_seconds(
                partial(validator.looked_at, looks=with_each_trust(look), images=images), before
            )
        steps = look_steps(plan, run.clock.schedule.total_steps) if plan.epochs else math.inf
        if not _take_steps(learner, crops, steps, deadline - run.clock.elapsed()):
            return None
        return_freed_memory()
        looks = with_each_trust(calibrated(replace(look, network=TorchLook(learner.network, device)), crops))
        tried = zip(looks, validator.looked_at(before, looks, images), strict=True)
        look, after = max(tried, key=lambda pair: pair[1].metrics["map50_95"])

    without, score = before.metrics["map50_95"], after.metrics["map50_95"]
    is_kept = _gains(without, score)
    if is_kept:
        run.writer.save_look(look.card, learner.network.state_dict(), after)
        log(f"The second look raises mAP50-95 from {without:.3f} to {score:.3f}. --refine false leaves it out.")
    elif not most_crops:
        log("The second look is left out, as --max-ms has no room for it.")
    else:
        log(f"The second look is left out, as it scores mAP50-95 {score:.3f}, and the detector alone {without:.3f}.")
    state.look = {"kept": is_kept, "map50_95": score, "map50_95_without": without}
    state.awaits_look, state.seconds = False, run.clock.elapsed()
    run.writer.save_last()
    return look if is_kept else None


def _gains(without: float, score: float) -> bool:
    """By enough to be worth its time in every image."""
    return score > without + SMALLEST_GAIN


def _scoring_seconds(score: Callable[[ValidationResult], object], result: ValidationResult) -> float:
    """What the val images will take, from a few of them."""
    began, count = time.monotonic(), min(TIMED_IMAGES, len(result.records))
    score(replace(result, records=result.records[:count]))
    return SAFETY_FACTOR * (time.monotonic() - began) * len(result.records) / count


def _take_steps(learner: Learner, crops: Crops, steps: float, seconds: float) -> bool:
    """Until the steps or the seconds are used up. False if a stop was requested."""
    began, step, progress = time.monotonic(), 0, 0.0
    with stop_requests() as stop, progress_bar(total=1, desc="The second look", bar_format="{l_bar}{bar}|") as bar:
        while progress < 1 and not stop.is_set():
            learner.step(crops.batch(step), step, progress)
            step += 1
            progress = max(step / steps, (time.monotonic() - began) / max(seconds, 1e-9))
            bar.update(min(progress, 1) - bar.n)
    return progress >= 1
