"""Reading and writing settings files: default.yaml, --hyp files, and a run's opt.yaml in each of its formats."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import yaml

from utils.core.yaml_files import Node, read_yaml
from utils.settings.conversion import plain_values
from utils.settings.schema import SECTIONS, Settings, TrainSettings, sections_of, setting_names

FORMAT = 7  # of opt.yaml
IMPLIED_BY_FORMAT = {1: {"focus": 0}, 2: {"focus": 0}}  # what such runs did, unlike today's default
UNUSED_BY_SGD_BEFORE_FORMAT_4 = ("pretrained_rate", "fix_statistics")
READ_ONLY = {"rank_id": "RANK", "group_size": "WORLD_SIZE"}  # of a device's description
# Other trainers' hyperparameter files have these. They are accepted, and named in a warning.
IGNORED_KEYS = (
    *("warmup_momentum", "warmup_bias_lr", "box", "cls", "cls_pw", "obj", "obj_pw", "iou_t", "anchor_t", "anchors"),
    *("fl_gamma", "perspective", "copy_paste"),
)


def read_settings(path: Path, kind: type[Settings]) -> dict[str, Node]:
    """One command's part of a settings file. The other parts are checked for misspelt keys too."""
    known = [*setting_names(TrainSettings), *SECTIONS.values(), *IGNORED_KEYS, "format", "holdout"]
    top_level = _in_present_format(dict(read_yaml(path).mapping(known)), path)
    sections = {
        section_kind: check_keys(top_level.pop(name, Node({}, "")), setting_names(section_kind))
        for section_kind, name in SECTIONS.items()
    }
    own = top_level
    if kind in sections:
        merged = {key: node for section in sections_of(kind) for key, node in sections[section].items()}
        own = {key: node for key, node in merged.items() if key in setting_names(kind)}
    return {key: replace(node, place=f"{node.place}: {key}") for key, node in own.items()}


def settings_yaml(settings: TrainSettings, first_key: str = "") -> str:
    """All of them, or those from `first_key` on."""
    values = plain_values(settings)
    values["imgsz"] = settings.imgsz or "auto"  # still open while a teacher labels
    keys = list(values)
    if first_key:
        keys = keys[keys.index(first_key) :]
    return yaml.safe_dump({"format": FORMAT} | {key: values[key] for key in keys}, sort_keys=False, allow_unicode=True)


def check_keys(mapping: Node, known: Collection[str]) -> dict[str, Node]:
    for key, node in mapping.mapping().items():
        if key in READ_ONLY:
            raise node.error(f"{key} is read-only: the launcher, such as torchrun, sets it as {READ_ONLY[key]}.")
    return mapping.mapping(known)


def _in_present_format(nodes: dict[str, Node], path: Path) -> dict[str, Node]:
    """A file that a user has written has no `format`, and means what today's settings mean."""
    version = nodes.pop("format", None)
    if version is None:
        return nodes
    if version.integer() > FORMAT:
        raise version.error(f"format {version.text()} comes from a newer Lookonce. Upgrade to read it.")
    if version.integer() < 4 and "optimizer" in nodes and nodes["optimizer"].text() == "SGD":
        nodes = {key: node for key, node in nodes.items() if key not in UNUSED_BY_SGD_BEFORE_FORMAT_4}
    if version.integer() < 6:
        nodes.setdefault("complete_labels", Node.of(True, str(path)))
    if version.integer() < 5:
        nodes.setdefault("crop", Node.of(0, str(path)))
        if "weights" in nodes and nodes["weights"].is_null:  # which meant from scratch
            nodes["weights"] = Node("", nodes["weights"].place)
    return Node.of(IMPLIED_BY_FORMAT.get(version.integer(), {}), str(path)).mapping() | nodes
