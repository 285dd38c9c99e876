"""From flags to the settings of a run: a new one's, with its open choices made, or an old one's, to resume."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from utils.config import flag_name, resolve_settings
from utils.errors import InputError
from utils.inference.letterbox import fit_imgsz
from utils.runs import LAST, OPTIONS, RUNS, newest
from utils.settings import TrainSettings

DEFAULT_EPOCHS = 100
# These say where and on what a run happens, not what it learns.
CHANGEABLE_ON_RESUME = ("device", "data", "data_parallel", "precision", "workers", "cache_gb", "noplots")


def plan_run(flags: Mapping[str, Any]) -> tuple[TrainSettings, Path | None]:
    """-> the settings, and the run's folder if it is being resumed."""
    flags = dict(flags)
    resume = flags.pop("resume", None)
    if not resume:
        return resolve_settings(TrainSettings, flags), None

    folder = _locate_run(resume, flags)
    saved = resolve_settings(TrainSettings, {"hyp": folder / OPTIONS})
    settings = resolve_settings(TrainSettings, {**flags, "hyp": [folder / OPTIONS, *_as_list(flags.get("hyp"))]})
    for key, value in vars(settings).items():
        # The command that began the run may be typed again with --resume added.
        if key not in (*CHANGEABLE_ON_RESUME, "project", "name", "exist_ok", "cfg", "weights") and value != getattr(
            saved, key
        ):
            raise InputError(
                f"{flag_name(key)} is {getattr(saved, key)} in {folder}, and cannot change on --resume. Leave it out, "
                f"or start a new run from --weights {folder / LAST}."
            )
    for key in ("cfg", "weights"):
        if _absolute(getattr(settings, key)) != getattr(saved, key):
            raise InputError(f"{flag_name(key)} cannot change on --resume. Leave it out, or start a new run.")
    return settings, folder


def complete_settings(
    settings: TrainSettings, images: int, stride: int, device_type: str, device_count: int
) -> TrainSettings:
    """Make the choices that were left open, so that opt.yaml holds what the run really used."""
    # Small batches give a short run the many steps that it needs. A GPU takes more where there is data for it.
    per_device = 8
    while device_type == "cuda" and per_device < 32 and images >= 64 * per_device * device_count:
        per_device *= 2
    return replace(
        settings,
        data=_absolute(settings.data),
        cfg=_absolute(settings.cfg),
        weights=_absolute(settings.weights),
        imgsz=fit_imgsz(settings.imgsz, stride),
        epochs=settings.epochs or (None if settings.time else DEFAULT_EPOCHS),
        batch_size=settings.batch_size or per_device * device_count,
    )


def _locate_run(resume: object, flags: Mapping[str, Any]) -> Path:
    if resume is True:
        parent = Path(flags.get("project", RUNS)).expanduser()
        latest = newest(flags.get("name", "") / OPTIONS, parent)
        if latest is None:
            raise InputError(f"--resume: there is no such run under {parent}. Name one: --resume runs/train/exp")
        return latest.parent
    path = Path(str(resume)).expanduser()
    for folder in (path, path.parent.parent) if path.stem in ("last", "best") else (path,):
        if (folder / OPTIONS).is_file():
            return folder
    raise InputError(f"--resume {resume}: is not a run's folder, since it has no {OPTIONS}. Name one: runs/train/exp")


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _absolute(path: str | None) -> str | None:
    """So that a run resumes from any folder. A bare name, such as a model's size, stays as it is."""
    if not path:
        return None
    full = Path(path).expanduser()
    return os.path.abspath(full) if full.exists() and path not in ("n", "s", "m", "l") else path
