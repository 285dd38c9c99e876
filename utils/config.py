"""Resolve settings once: configs/default.yaml < --hyp files < flags, into a typed, frozen object."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, fields, replace
from itertools import dropwhile
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import yaml

from utils.files import ROOT, typed_path
from utils.logs import log, warn
from utils.pretrained import names_scenes
from utils.setting_types import Range
from utils.settings import (
    CheckSettings,
    DetectSettings,
    ExportSettings,
    RuntimeSettings,
    Scoring,
    Settings,
    TrainSettings,
    ValSettings,
)
from utils.yaml_files import Node, read_yaml
from utils.yolov5_flags import FOREIGN_KEYS, SGD_KEYS, translate

DEFAULTS = ROOT / "configs" / "default.yaml"
DEMO = ROOT / "configs" / "demo.yaml"
FINE_TUNING = ROOT / "configs" / "finetune.yaml"
FORMAT = 4  # of opt.yaml
IMPLIED_BY_FORMAT = {1: {"holdout": "names", "focus": 0}, 2: {"focus": 0}}  # what such runs did, unlike today's default
UNUSED_BY_SGD_BEFORE_FORMAT_4 = ("pretrained_rate", "fix_statistics")
SECTIONS: dict[type, str] = {
    RuntimeSettings: "runtime",
    ValSettings: "val",
    DetectSettings: "detect",
    CheckSettings: "check",
    ExportSettings: "export",
}
READ_ONLY = {"rank_id": "RANK", "group_size": "WORLD_SIZE"}  # of a device's description

Kind = TypeVar("Kind", bound=Settings)


# From the starting weights and the keys that the user has set, to defaults for other keys.
Inherit = Callable[[str, Collection[str]], Mapping[str, object]]


def resolve_settings(kind: type[Kind], flags: Mapping[str, object], inherit: Inherit | None = None) -> Kind:
    """`flags` holds settings by name, and under 'hyp' one settings file or several."""
    if isinstance(data := flags.get("data"), Mapping):
        from utils.datasets.from_dict import data_yaml_from_dict

        flags = {**flags, "data": data_yaml_from_dict(data)}
    given = {key: Node.of(value, flag_name(key)) for key, value in translate(command_of(kind), flags).items()}
    _checked(Node(given, "flags"), [*setting_names(kind), "hyp"])
    files = [typed_path(file.text()) for file in given.pop("hyp", Node([], "")).one_or_many() if file.text()]
    chosen: dict[str, Node] = {}
    for_sgd: set[str] = set()
    for part in [*(read_settings(file, kind) for file in files), given]:
        chosen |= part
        # A file that has Muon's rate too is one of ours, which lists every key.
        for_sgd |= set() if "muon_lr" in part and part is not given else set(SGD_KEYS) & set(part)

    nodes = read_settings(DEFAULTS, kind) | chosen
    start = nodes["weights"] if kind is TrainSettings else None
    if start and start.value and not start.is_null and not names_scenes(start.text()):
        nodes |= read_settings(FINE_TUNING, kind) | chosen
    if kind is TrainSettings and (nodes["data"].is_null or nodes["data"].value == []):
        demo = read_settings(DEMO, kind)
        if not (nodes["epochs"].is_null and nodes["time"].is_null):
            del demo["time"]
        nodes |= {key: node for key, node in demo.items() if key not in chosen or chosen[key].is_null}
    if inherit and start and start.value and not start.is_null:
        nodes |= {key: Node.of(value, f"{start.text()}: {key}") for key, value in inherit(start.text(), chosen).items()}
    values = _converted(nodes, kind)
    if kind is TrainSettings:
        values["val"] = _scoring(files)
    settings = kind(**values)
    if isinstance(settings, TrainSettings):
        _name_unused([key for key in chosen if key in FOREIGN_KEYS], () if settings.optimizer == "SGD" else for_sgd)
    return settings


def _converted(nodes: Mapping[str, Node], kind: type[Settings]) -> dict[str, Any]:
    types = {field.name: field.type for field in fields(kind)}
    return {key: _convert(nodes[key], types[key]) for key in setting_names(kind)}


def _scoring(files: Collection[Path]) -> Scoring:
    """What the `val:` sections of these files mean for training."""
    defaults = read_settings(DEFAULTS, ValSettings)
    nodes = dict(defaults)
    for file in files:
        nodes |= read_settings(file, ValSettings)
    values, default_values = _converted(nodes, ValSettings), _converted(defaults, ValSettings)
    used = setting_names(Scoring)
    changed = [key for key in values if values[key] != default_values[key]]
    if unused := [key for key in changed if key not in (*used, *setting_names(RuntimeSettings))]:
        log(f"Of the `val:` section, training does not use {', '.join(unused)}. Only val.py does.")
    return Scoring(**{key: values[key] for key in used})


def _name_unused(foreign: Collection[str], for_sgd: Collection[str]) -> None:
    parts = [f"{', '.join(foreign)} mean nothing to this recipe"] if foreign else []
    parts += [f"{', '.join(sorted(for_sgd))} apply only with --optimizer SGD"] if for_sgd else []
    if parts:
        warn(f"these settings are not used: {'; '.join(parts)}.")


def command_of(kind: type[Settings]) -> str:
    return SECTIONS.get(kind, "train")


def read_settings(path: Path, kind: type[Settings]) -> dict[str, Node]:
    """One command's part of a settings file. The other parts are checked for misspelt keys too."""
    top = dict(read_yaml(path).mapping([*setting_names(TrainSettings), *SECTIONS.values(), *FOREIGN_KEYS, "format"]))
    version = top.pop("format", None)
    if version and version.integer() > FORMAT:
        raise version.error(f"format {version.text()} comes from a newer Lookonce. Upgrade to read it.")
    if version:
        top = Node.of(IMPLIED_BY_FORMAT.get(version.integer(), {}), str(path)).mapping() | top
        if version.integer() < 4 and "optimizer" in top and top["optimizer"].text() == "SGD":
            top = {key: node for key, node in top.items() if key not in UNUSED_BY_SGD_BEFORE_FORMAT_4}
    parts = {other: _checked(top.pop(name, Node({}, "")), setting_names(other)) for other, name in SECTIONS.items()}
    shared = {key: node for key, node in parts[RuntimeSettings].items() if key in setting_names(kind)}
    own = shared | parts[kind] if kind in parts else top
    return {key: replace(node, place=f"{node.place}: {key}") for key, node in own.items()}


def changed_settings(settings: Kind, changes: Mapping[str, object], allowed: Collection[str]) -> Kind:
    """Checked as flags are, but with no file read."""
    types = {field.name: field.type for field in fields(settings)}
    nodes = _checked(Node({key: Node.of(value, key) for key, value in changes.items()}, ""), allowed)
    return replace(settings, **{key: _convert(node, types[key]) for key, node in nodes.items()})


def settings_yaml(settings: TrainSettings, first_key: str = "") -> str:
    """All of them, or those from `first_key` on."""
    values = dict(dropwhile(lambda item: first_key not in ("", item[0]), asdict(settings).items()))
    return yaml.safe_dump({"format": FORMAT, **values}, sort_keys=False, allow_unicode=True)


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def _checked(mapping: Node, known: Collection[str]) -> dict[str, Node]:
    for key, node in mapping.mapping().items():
        if key in READ_ONLY:
            raise node.error(f"{key} is read-only: the launcher, such as torchrun, sets it as {READ_ONLY[key]}.")
    return mapping.mapping(known)


def setting_names(kind: type[Settings]) -> list[str]:
    return [field.name for field in fields(kind) if field.type is not Scoring]


def _convert(node: Node, kind: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if type(None) in arguments:
        return None if node.is_null else _convert(node, arguments[0])
    if origin is Annotated:
        value, rule = _convert(node, arguments[0]), arguments[1]
        if isinstance(rule, Range):
            rule.check(value, node)
        else:
            rule(node)
        return value
    if origin is Literal:
        return node.choice(arguments)
    if origin is tuple and isinstance(node.value, dict):  # {cat: 0.3} is a natural way to write cat=0.3
        node = Node([Node(f"{key}={item.text()}", item.place) for key, item in node.value.items()], node.place)
    if origin is tuple:
        return () if node.is_null else tuple(_convert(item, arguments[0]) for item in node.one_or_many())
    if kind is str and node.place.endswith("device"):  # `device: [0, 1]` is a natural way to write 0,1
        return ",".join(item.text() for item in node.one_or_many())
    return {bool: node.boolean, int: node.integer, float: node.number, str: node.text}[kind]()
