"""From flags to a request: a new run's, or that of a stored run, to resume it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from utils.core.credentials import without_secrets
from utils.core.files import typed_path
from utils.errors import InputError
from utils.settings.declaring import flag_name
from utils.settings.resolve import resolve_settings
from utils.settings.training import Request
from utils.storage.run_folders import LAST, OPTIONS, REQUEST, RUNS, newest

# These say where and on what a run happens, not what it learns.
CHANGEABLE_ON_RESUME = (
    *("device", "data", "images", "strict", "precision", "data_parallel", "sync_bn", "cuda_graphs"),
    *("augment_on", "workers", "cache_gb", "noplots", "save_every", "save_period", "unlabelled"),
    *("tensorboard", "mlflow", "fixes"),
)
BLANKS = (None, (), "auto", -1)  # they ask for no one value


def read_request(flags: Mapping[str, Any]) -> tuple[Request, Path | None]:
    """The request, and the run's folder if it is being resumed. A resumed run's request is its plan."""
    flags = dict(flags)
    resume = flags.pop("resume", None)
    if not resume:
        return _resolved(flags), None

    folder = _locate_run(resume, flags)
    plan = _resolved({"hyp": folder / OPTIONS})
    hyp = flags.get("hyp")
    files = hyp if isinstance(hyp, list | tuple) else [hyp]
    given = _resolved({**flags, "hyp": [folder / OPTIONS, *files]})
    first = _resolved({"hyp": folder / REQUEST}) if (folder / REQUEST).exists() else plan
    # The command that began the run may be typed again, with --resume added.
    for key, value in vars(given).items():
        if key in (*CHANGEABLE_ON_RESUME, "project", "name", "exist_ok"):
            continue
        if value not in (getattr(first, key), getattr(plan, key), *BLANKS):
            what = "the `val:` section is set" if key == "val" else f"{flag_name(key)} is {getattr(plan, key)}"
            raise InputError(
                f"{what} in {folder}, and cannot change on --resume. Leave it out, "
                f"or start a new run from --weights {folder / LAST}."
            )
    return replace(plan, **{key: getattr(given, key) for key in CHANGEABLE_ON_RESUME}), folder


def rank_flags(request: Request, folder: Path) -> list[str]:
    """The flags with which a rank joins the run in `folder`."""
    flags = [f"--resume={folder}"]
    for key in CHANGEABLE_ON_RESUME:
        value = without_secrets(getattr(request, key))  # ranks read the cache, so no key shows in `ps`
        if value in (None, ()):
            continue
        if isinstance(value, tuple):
            flags += [flag_name(key), *value]
        else:
            flags.append(f"{flag_name(key)}={value}")
    return flags


def check_pairs(request: Request, task: str) -> None:
    if request.teacher and not request.unlabelled:
        raise InputError("--teacher needs images to label. Add --unlabelled path/to/images")
    if request.unlabelled and not request.teacher:
        raise InputError("--unlabelled needs a model to label the images. Add --teacher runs/train/exp")
    if request.teacher and task != "boxes":
        raise InputError("--teacher teaches only upright boxes. Leave it out, or use --predict boxes.")
    if request.keep_classes and (task != "boxes" or request.single_cls or request.teacher):
        raise InputError("--keep-classes is for upright boxes, with no --single-cls and no --teacher. Leave one out.")
    if request.weights == "auto" and request.cfg:
        raise InputError("--weights auto chooses the model too. Leave out --cfg, or name the weights for it.")


def _resolved(flags: Mapping[str, Any]) -> Request:
    """With absolute paths, so that a run resumes from any folder."""
    request = resolve_settings(Request, flags)
    return replace(
        request,
        data=tuple(map(_absolute, request.data)),
        images=tuple(map(_absolute, request.images)),
        fixes=tuple(map(_absolute, request.fixes)),
        unlabelled=tuple(map(_absolute, request.unlabelled)),
        cfg=_absolute(request.cfg) if request.cfg else None,
        weights=request.weights and _absolute(request.weights),
        teacher=_absolute(request.teacher) if request.teacher else None,
        name=Path(request.cfg).stem if request.name == "cfg" and request.cfg else request.name,
    )


def _absolute(path: str) -> str:
    """A bare name, such as a model's size, stays as it is."""
    full = typed_path(path)
    return os.path.abspath(full) if path not in ("", "auto", "n", "s", "m", "l") and os.path.exists(full) else path


def _locate_run(resume: object, flags: Mapping[str, Any]) -> Path:
    if resume is True:
        parent = typed_path(flags.get("project", RUNS))
        latest = newest(flags.get("name", "") / OPTIONS, parent)
        if latest is None:
            raise InputError(f"--resume: there is no such run under {parent}. Name one: --resume runs/train/exp")
        return latest.parent
    path = typed_path(str(resume))
    candidates = [path]
    if path.stem in ("last", "best"):  # as in YOLOv5, the weights may stand for their run
        candidates.append(path.parent.parent)
    for folder in candidates:
        if (folder / OPTIONS).is_file():
            return folder
    raise InputError(f"--resume {resume}: is not a run's folder, since it has no {OPTIONS}. Name one: runs/train/exp")
