"""Reading and writing settings files: default.yaml, --hyp files, and a run's request.yaml and opt.yaml."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import yaml

from utils.core.files import ROOT
from utils.core.migrations import FORMATS, migrated
from utils.core.yaml_files import Node, read_yaml
from utils.settings.conversion import plain_values
from utils.settings.declaring import Settings, declared
from utils.settings.labelling import LabelSettings
from utils.settings.runtime import SYNONYMS
from utils.settings.schema import (
    CheckSettings,
    DetectSettings,
    ExportSettings,
    RuntimeSettings,
    ServeSettings,
    ValSettings,
)
from utils.settings.training import Request

DEFAULTS = ROOT / "configs" / "default.yaml"
# Each kind's section in a file. Training's keys are at the top level.
SECTIONS: dict[type[Settings], str] = {
    RuntimeSettings: "runtime",
    DetectSettings: "detect",
    ValSettings: "val",
    ServeSettings: "serve",
    CheckSettings: "check",
    ExportSettings: "export",
    LabelSettings: "label",
}
READ_ONLY = {"rank_id": "RANK", "group_size": "WORLD_SIZE"}  # of a device's description
# Other trainers' hyperparameter files have these. They are accepted, and named in a warning.
IGNORED_KEYS = (
    *("warmup_momentum", "warmup_bias_lr", "box", "cls", "cls_pw", "obj", "obj_pw", "iou_t", "anchor_t", "anchors"),
    *("fl_gamma", "perspective", "copy_paste"),
)


def accepted_keys(kind: type[Settings]) -> list[str]:
    return [*declared(kind), *(SYNONYMS if issubclass(kind, RuntimeSettings) else ())]


def default_settings(kind: type[Settings]) -> Mapping[str, Node]:
    """As they are declared, unless default.yaml says otherwise."""
    nodes = {key: Node.of(field.metadata["default"], key) for key, field in declared(kind).items()}
    return nodes | read_settings(DEFAULTS, kind)


def read_settings(path: Path, kind: type[Settings]) -> dict[str, Node]:
    """One command's part of a settings file. The other parts are checked for misspelt keys too."""
    parts = _default_file() if path == DEFAULTS else _read_parts(path)
    own = parts[kind]
    if kind is not Request:
        # The server takes detect's section too, so that one file gives both the same answers.
        shared = parts[RuntimeSettings] | (parts[DetectSettings] if kind is ServeSettings else {})
        own = {key: node for key, node in shared.items() if key in accepted_keys(kind)} | own
    return {key: replace(node, place=f"{node.place}: {key}") for key, node in own.items()}


def settings_yaml(settings: Request, first_key: str = "data") -> str:
    """Those from `first_key` on."""
    values = list(plain_values(settings).items())
    first = [key for key, _ in values].index(first_key)
    return yaml.safe_dump({"format": FORMATS["settings"]} | dict(values[first:]), sort_keys=False, allow_unicode=True)


def check_keys(mapping: Node, known: Collection[str]) -> dict[str, Node]:
    for key, node in mapping.mapping().items():
        if key in READ_ONLY:
            raise node.error(f"{key} is read-only: the launcher, such as torchrun, sets it as {READ_ONLY[key]}.")
    return mapping.mapping(known)


@cache
def _default_file() -> dict[type[Settings], dict[str, Node]]:
    return _read_parts(DEFAULTS)


def _read_parts(path: Path) -> dict[type[Settings], dict[str, Node]]:
    nodes = dict(read_yaml(path).mapping())
    if "format" in nodes:  # a file that a user has written has none, and means what today's settings mean
        nodes = migrated("settings", nodes.pop("format").integer(), nodes, path)
    Node(nodes, str(path)).mapping([*declared(Request), *SECTIONS.values(), *IGNORED_KEYS])
    sections = {kind: check_keys(nodes.pop(name, Node({}, "")), accepted_keys(kind)) for kind, name in SECTIONS.items()}
    return {Request: nodes, **sections}
