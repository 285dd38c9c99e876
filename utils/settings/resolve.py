"""Resolve settings once: configs/default.yaml < --hyp files < flags, into a typed, frozen object."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from utils.core.files import ROOT, typed_path
from utils.core.logs import log, warn
from utils.core.yaml_files import Node
from utils.devices.cpu import usable_cores
from utils.settings.conversion import convert, convert_all
from utils.settings.data_dict import data_yaml_from_dict
from utils.settings.schema import RuntimeSettings, Scoring, Settings, TrainSettings, ValSettings, setting_names
from utils.settings.settings_files import IGNORED_KEYS, check_keys, read_settings
from utils.settings.values import ID_PREFIX, REAL_TIME_START, Duration

DEFAULTS = ROOT / "configs" / "default.yaml"
DEMO = ROOT / "configs" / "demo.yaml"
FINE_TUNING = ROOT / "configs" / "finetune.yaml"
BRIEF = ROOT / "configs" / "brief.yaml"
KEEPING = ROOT / "configs" / "keep.yaml"
BRIEF_CORE_SECONDS = 40  # of --time, times the cores
DEFAULT_START = "scenes_n"
SGD_KEYS = ("lr0", "lrf", "momentum", "weight_decay", "warmup_epochs")

Kind = TypeVar("Kind", bound=Settings)


class WeightsDefaults(NamedTuple):
    """What the weights that a run starts from mean for the settings that the user has not set."""

    fine_tuning: bool = True  # whether configs/finetune.yaml applies
    inherited: Mapping[str, object] = {}


# From the starting weights, and the keys that the user has set.
DefaultsOfWeights = Callable[[str, Collection[str]], WeightsDefaults]


def resolve_settings(
    kind: type[Kind], flags: Mapping[str, object], defaults_of_weights: DefaultsOfWeights | None = None
) -> Kind:
    """`flags` holds settings by name, and under 'hyp' one settings file or several."""
    if isinstance(data := flags.get("data"), Mapping):
        flags = {**flags, "data": data_yaml_from_dict(data)}
    given = {key: Node.of(value, flag_name(key)) for key, value in _with_class_ids(flags).items()}
    check_keys(Node(given, "flags"), [*setting_names(kind), "hyp"])
    files = [typed_path(file.text()) for file in given.pop("hyp", Node([], "")).one_or_many() if file.text()]
    from_files = [read_settings(file, kind) for file in files]
    chosen = {key: node for source in [*from_files, given] for key, node in source.items()}
    nodes = read_settings(DEFAULTS, kind) | chosen
    if kind is not TrainSettings:
        return kind(**convert_all(nodes, kind))

    nodes = _with_training_defaults(nodes, defaults_of_weights)
    if "start_size" in chosen:  # a stored run's null stays
        nodes["start_size"] = chosen["start_size"]
    values = convert_all(nodes, kind)
    settings = kind(**values, val=_scoring(files))  # type: ignore[call-arg]
    _warn_of_unused_keys(from_files, given, values["optimizer"])
    return settings


def changed_settings(settings: Kind, changes: Mapping[str, object], allowed: Collection[str]) -> Kind:
    """Checked as flags are, but with no file read."""
    types = {field.name: field.type for field in fields(settings)}
    nodes = check_keys(Node({key: Node.of(value, key) for key, value in _with_class_ids(changes).items()}, ""), allowed)
    return replace(settings, **{key: convert(node, types[key]) for key, node in nodes.items()})


def is_brief(time: Duration | None) -> bool:
    """Whether a run has time for only a few dozen ordinary steps."""
    return time is not None and time.seconds * usable_cores() < BRIEF_CORE_SECONDS


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def _with_class_ids(flags: Mapping[str, object]) -> Mapping[str, object]:
    """A Python int in `classes` is an id. It is marked as one before all values become text."""
    if flags.get("classes") is None:
        return flags
    classes = flags["classes"] if isinstance(flags["classes"], list | tuple) else [flags["classes"]]
    return {**flags, "classes": [f"{ID_PREFIX}{item}" if isinstance(item, Integral) else item for item in classes]}


def _with_training_defaults(
    nodes: Mapping[str, Node], defaults_of_weights: DefaultsOfWeights | None
) -> dict[str, Node]:
    """Fill in what is null: from the starting weights, then from the defaults for each kind of run."""
    chosen = {key: node for key, node in nodes.items() if not node.is_null}
    has_data = "data" in chosen and chosen["data"].value != []
    has_cfg = "cfg" in chosen and bool(chosen["cfg"].value)
    default_start = REAL_TIME_START if has_data else DEFAULT_START
    weights = chosen.get("weights", Node("" if has_cfg else default_start, "--weights"))
    of_weights = WeightsDefaults(fine_tuning=bool(weights.value) and weights.value != DEFAULT_START)
    if weights.value and defaults_of_weights:
        of_weights = defaults_of_weights(weights.text(), chosen)

    usual = {"predict": "boxes", "imgsz": "auto", "tile_overlap": 0.2, "adam_lr": 0.01, "filter_decay": 6.0}
    defaults = Node.of(usual, "").mapping() | {"weights": weights}
    if of_weights.fine_tuning:
        defaults |= read_settings(FINE_TUNING, TrainSettings)
    if not has_data:
        defaults |= read_settings(DEMO, TrainSettings)
        if "epochs" in chosen:
            del defaults["time"]
    defaults |= {key: Node.of(value, f"{weights.text()}: {key}") for key, value in of_weights.inherited.items()}
    if is_brief(convert(nodes["time"], Duration | None)):
        defaults |= read_settings(BRIEF, TrainSettings)
    if convert(nodes["keep_classes"], bool):
        defaults |= read_settings(KEEPING, TrainSettings)
    return {**nodes, **defaults, **chosen}


def _scoring(files: Collection[Path]) -> Scoring:
    """What the `val:` sections of these files mean for training."""
    defaults = read_settings(DEFAULTS, ValSettings)
    nodes = dict(defaults)
    for file in files:
        nodes |= read_settings(file, ValSettings)
    values: dict[str, Any] = convert_all(nodes, ValSettings)
    default_values = convert_all(defaults, ValSettings)
    used = setting_names(Scoring)
    changed = [key for key in values if values[key] != default_values[key]]
    if unused := [key for key in changed if key not in (*used, *setting_names(RuntimeSettings))]:
        log(f"Of the `val:` section, training does not use {', '.join(unused)}. Only val.py does.")
    return Scoring(**{key: values[key] for key in used})


def _warn_of_unused_keys(from_files: Sequence[Collection[str]], flags: Collection[str], optimizer: str) -> None:
    reasons = []
    if ignored := dict.fromkeys(key for keys in from_files for key in keys if key in IGNORED_KEYS):
        reasons.append(f"{', '.join(ignored)} mean nothing to this recipe")
    # A file that has Muon's learning rate too is one of ours, which lists every key.
    typed_by_user = [flags, *(keys for keys in from_files if "muon_lr" not in keys)]
    for_sgd = sorted(key for key in SGD_KEYS if any(key in keys for keys in typed_by_user))
    if for_sgd and optimizer != "SGD":
        reasons.append(f"{', '.join(for_sgd)} apply only with --optimizer SGD")
    if reasons:
        warn(f"these settings are not used: {'; '.join(reasons)}.")
