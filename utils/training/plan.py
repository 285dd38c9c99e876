"""From flags to the settings of a run: a new one's, with its open choices made, or an old one's, to resume."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from utils.core.credentials import without_secrets
from utils.core.files import typed_path
from utils.core.logs import log
from utils.core.tiling import Framing
from utils.errors import InputError
from utils.inference.letterbox import fit_imgsz, round_up
from utils.settings.resolve import WeightsDefaults, flag_name, resolve_settings
from utils.settings.schema import TrainSettings
from utils.settings.values import AUTO_SIZE, AUTO_START, REAL_TIME_START, TileSize, tile_side
from utils.storage.pretrained import is_scenes, shipped_weights
from utils.storage.run_folders import LAST, OPTIONS, RUNS, is_shipped, local_weights, locate_start, newest

DEFAULT_EPOCHS = 100
CHOSEN_IF_EMPTY = (
    "freeze",
    "pretrained_rate",
    "fix_statistics",
    "mosaic",
    "scale",
    "feature_cache",
    "fliplr",
    "flip_pairs",
)
# These say where and on what a run happens, not what it learns.
CHANGEABLE_ON_RESUME = (
    *("device", "data", "images", "strict", "precision", "data_parallel", "sync_bn", "cuda_graphs"),
    *("augment_on", "workers", "cache_gb", "noplots", "save_every", "save_period", "unlabelled"),
    *("tensorboard", "mlflow", "fixes"),
)


def plan_run(flags: Mapping[str, Any]) -> tuple[TrainSettings, Path | None]:
    """The settings, and the run's folder if it is being resumed."""
    flags = dict(flags)
    resume = flags.pop("resume", None)
    if not resume:
        settings = resolve_settings(TrainSettings, flags, _defaults_of_weights)
        _check_pairs(settings)
        return settings, None

    folder = _locate_run(resume, flags)
    saved = resolve_settings(TrainSettings, {"hyp": folder / OPTIONS})
    settings = resolve_settings(TrainSettings, {**flags, "hyp": [folder / OPTIONS, *_as_list(flags.get("hyp"))]})
    _refuse_changes(settings, saved, folder)
    return replace(saved, **{key: getattr(settings, key) for key in CHANGEABLE_ON_RESUME}), folder


def _check_pairs(settings: TrainSettings) -> None:
    if settings.teacher and not settings.unlabelled:
        raise InputError("--teacher needs images to label. Add --unlabelled path/to/images")
    if settings.unlabelled and not settings.teacher:
        raise InputError("--unlabelled needs a model to label the images. Add --teacher runs/train/exp")
    if settings.teacher and settings.predict != "boxes":
        raise InputError("--teacher teaches only upright boxes. Leave it out, or use --predict boxes.")
    if settings.keep_classes and (settings.predict != "boxes" or settings.single_cls or settings.teacher):
        raise InputError("--keep-classes is for upright boxes, with no --single-cls and no --teacher. Leave one out.")
    if settings.weights == AUTO_START and settings.cfg:
        raise InputError("--weights auto chooses the model too. Leave out --cfg, or name the weights for it.")


def _refuse_changes(settings: TrainSettings, saved: TrainSettings, folder: Path) -> None:
    """The command that began the run may be typed again with --resume added, so what it left open is no change."""
    given = {
        **vars(settings),
        "cfg": _absolute(settings.cfg) if settings.cfg else None,
        "weights": _absolute(settings.weights),
        "teacher": _absolute(settings.teacher) if settings.teacher else None,
        "tile": TileSize.of(tile_side(settings.tile, saved.imgsz)),
    }
    for key, value in given.items():
        old = getattr(saved, key)
        if key in (*CHANGEABLE_ON_RESUME, "project", "name", "exist_ok") or value == old:
            continue
        if _was_left_open(key, value, saved, folder):
            continue
        if key == "val":
            raise InputError(
                f"the `val:` section differs from that in {folder / OPTIONS}, and cannot change on --resume, "
                "since the epochs' scores must be comparable. Leave it out."
            )
        raise InputError(
            f"{flag_name(key)} is {old} in {folder}, and cannot change on --resume. Leave it out, "
            f"or start a new run from --weights {folder / LAST}."
        )


def rank_flags(settings: TrainSettings, folder: Path) -> list[str]:
    """The flags with which a rank joins the run in `folder`."""
    flags = [f"--resume={folder}"]
    for key in CHANGEABLE_ON_RESUME:
        value = without_secrets(getattr(settings, key))  # ranks read the cache, so no key shows in `ps`
        if value in (None, ()):
            continue
        if isinstance(value, tuple):
            flags += [flag_name(key), *value]
        else:
            flags.append(f"{flag_name(key)}={value}")
    return flags


def complete_settings(settings: TrainSettings, stride: int, batch_size: int) -> TrainSettings:
    """Make the choices that were left open, so that opt.yaml holds what the run really used."""
    imgsz = fit_imgsz(settings.imgsz, stride)
    framing = Framing.of(imgsz, tile_side(settings.tile, imgsz), settings.tile_overlap)
    epochs = settings.epochs
    if not (epochs or settings.time):
        epochs = DEFAULT_EPOCHS
    return replace(
        with_absolute_paths(settings),
        crop=round_up(settings.crop or 0, stride),
        imgsz=imgsz,
        epochs=epochs,
        tile=TileSize.of(framing.tile),
        batch_size=batch_size,
    )


def with_absolute_paths(settings: TrainSettings) -> TrainSettings:
    """So that a run resumes from any folder."""
    return replace(
        settings,
        data=tuple(map(_absolute, settings.data)),
        images=tuple(map(_absolute, settings.images)),
        fixes=tuple(map(_absolute, settings.fixes)),
        cfg=_absolute(settings.cfg) if settings.cfg else None,
        weights=_absolute(settings.weights),
        teacher=_absolute(settings.teacher) if settings.teacher else None,
        unlabelled=tuple(map(_absolute, settings.unlabelled)),
        name=Path(settings.cfg).stem if settings.name == "cfg" and settings.cfg else settings.name,
    )


def _defaults_of_weights(weights: str, chosen: Collection[str]) -> WeightsDefaults:
    path = local_weights(weights) or shipped_weights(weights)
    if path is None:
        return WeightsDefaults()
    if is_scenes(path):  # it has seen no photos, so it learns as much as a new model
        return WeightsDefaults(fine_tuning=False)
    return WeightsDefaults(inherited={} if is_shipped(path) else _inherited_settings(path, chosen))


def _inherited_settings(path: Path, chosen: Collection[str]) -> dict[str, object]:
    """Weights from a run of the user's go on with their own scale and task, unless others are chosen."""
    from utils.storage.checkpoints import load_checkpoint

    try:
        earlier = load_checkpoint(path).settings
    except InputError:  # others' weights, or a damaged file, which building the model reports
        return {}
    keys = ["imgsz"] if earlier.get("predict", "boxes") == "boxes" else ["imgsz", "predict"]
    if earlier.get("tile") and "tile" not in chosen:
        keys += ["tile", "tile_overlap"]
    inherited = {key: earlier[key] for key in keys if key in earlier and key not in chosen}
    if inherited:
        flags = " ".join(f"{flag_name(key)} {value}" for key, value in inherited.items())
        message = f"Using {flags}, as {path} was trained."
        if "tile" in inherited:
            message += " --tile 0 turns tiles off."
        log(message)
    if earlier.get("single_cls"):
        log(f"{path} was trained with --single-cls. Without that flag, this run learns the data's own classes.")
    return inherited


def _was_left_open(key: str, value: Any, saved: TrainSettings, folder: Path) -> bool:
    """Whether a new run would have turned this value into the saved one."""
    if key == "imgsz":
        return value == AUTO_SIZE or round_up(value, _model_stride(saved, folder)) == saved.imgsz
    if key == "val":
        max_det, max_scored = value.max_det or saved.val.max_det, value.max_scored or saved.val.max_scored
        return bool(replace(value, max_det=max_det, max_scored=max_scored) == saved.val)
    if key == "crop":
        return value is None or round_up(value, _model_stride(saved, folder)) == saved.crop
    if key == "weights":
        return value in (AUTO_START, REAL_TIME_START)
    if key == "epochs":
        return value is None and saved.epochs == DEFAULT_EPOCHS and not saved.time
    if key == "batch_size":
        return value in (None, -1)
    return key in CHOSEN_IF_EMPTY and value in (None, ())


def _model_stride(saved: TrainSettings, folder: Path) -> int:
    from models.definition import read_definition
    from models.importers.restore import open_checkpoint, stored_definition

    path, cfg = (folder / LAST, None) if (folder / LAST).exists() else locate_start(saved.weights, saved.cfg)
    if cfg:
        return read_definition(cfg).stride
    assert path
    return stored_definition(open_checkpoint(path), path).stride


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


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _absolute(path: str) -> str:
    """So that a run resumes from any folder. A bare name, such as a model's size, stays as it is."""
    full = typed_path(path)
    return os.path.abspath(full) if full.exists() and path not in ("", "n", "s", "m", "l") else path
