"""Resolve settings once: configs/default.yaml < --hyp files < flags, into a typed, frozen object."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Integral
from pathlib import Path
from typing import TypeVar

from utils.core.files import typed_path
from utils.core.logs import log, warn
from utils.core.yaml_files import Node
from utils.settings.cameras import merged_cameras
from utils.settings.conversion import convert
from utils.settings.data_dict import data_yaml_from_dict
from utils.settings.declaring import Settings, declared, flag_name
from utils.settings.runtime import with_synonyms_merged
from utils.settings.schema import RuntimeSettings, Scoring, ValSettings
from utils.settings.settings_files import IGNORED_KEYS, accepted_keys, check_keys, default_settings, read_settings
from utils.settings.training import Request
from utils.settings.values import ID_PREFIX

SGD_KEYS = ("lr0", "lrf", "momentum", "weight_decay", "warmup_epochs")

Kind = TypeVar("Kind", bound=Settings)


def resolve_settings(kind: type[Kind], flags: Mapping[str, object]) -> Kind:
    """`flags` holds settings by name, and under 'hyp' one settings file or several."""
    if isinstance(data := flags.get("data"), Mapping):
        flags = {**flags, "data": data_yaml_from_dict(data)}
    given = {key: Node.of(value, flag_name(key)) for key, value in _with_class_ids(flags).items()}
    check_keys(Node(given, "flags"), [*accepted_keys(kind), "hyp"])
    files = [typed_path(file.text()) for file in given.pop("hyp", Node([], "")).one_or_many() if file.text()]
    from_files = [read_settings(file, kind) for file in files]
    layers = [default_settings(kind), *from_files, given]
    nodes = {key: node for layer in layers for key, node in layer.items()}
    if "sources" in nodes:
        nodes["sources"] = merged_cameras([layer["sources"] for layer in layers if "sources" in layer])
    nodes = with_synonyms_merged(nodes)
    values = {key: convert(nodes[key], field.type) for key, field in declared(kind).items()}
    if kind is Request:
        values["val"] = _scoring(files)
        _warn_of_unused_keys(from_files, given, values["optimizer"])
    return kind(**values)


def changed_settings(settings: Kind, changes: Mapping[str, object], allowed: Collection[str]) -> Kind:
    """Checked as flags are, but with no file read."""
    types = {field.name: field.type for field in fields(settings)}
    nodes = check_keys(Node({key: Node.of(value, key) for key, value in _with_class_ids(changes).items()}, ""), allowed)
    return replace(settings, **{key: convert(node, types[key]) for key, node in nodes.items()})


def _with_class_ids(flags: Mapping[str, object]) -> Mapping[str, object]:
    """A Python int in `classes` is an id. It is marked as one before all values become text."""
    if flags.get("classes") is None:
        return flags
    classes = flags["classes"] if isinstance(flags["classes"], list | tuple) else [flags["classes"]]
    return {**flags, "classes": [f"{ID_PREFIX}{item}" if isinstance(item, Integral) else item for item in classes]}


def _scoring(files: Sequence[Path]) -> Scoring:
    """What the `val:` sections of these files mean for training."""
    values, defaults = (vars(resolve_settings(ValSettings, {"hyp": hyp})) for hyp in (files, []))
    used = [field.name for field in fields(Scoring)]
    changed = [key for key in values if values[key] != defaults[key]]
    if unused := [key for key in changed if key not in (*used, *declared(RuntimeSettings))]:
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
