"""Stored files of earlier formats are brought to today's when they are loaded. No other code knows those formats."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from utils.core.yaml_files import Node
from utils.errors import InputError

Kind = Literal["settings", "checkpoint", "export"]
# A settings file's nodes; a checkpoint's header, with its groups of tensors; or an export's metadata.
Content = dict[str, Any]
Change = Callable[[Content], Content]

FORMATS: dict[Kind, int] = {"settings": 7, "checkpoint": 6, "export": 3}


def _implied(**values: object) -> Change:
    """What a run did where its file has null, or lacks the key."""

    def change(nodes: Content) -> Content:
        blank = [key for key in values if key not in nodes or nodes[key].is_null]
        return nodes | {key: Node.of(values[key], key) for key in blank}

    return change


def _without_rates_for_sgd(nodes: Content) -> Content:
    """It stored them, but did not use them."""
    is_sgd = "optimizer" in nodes and nodes["optimizer"].text() == "SGD"
    return {key: node for key, node in nodes.items() if not (is_sgd and key in ("pretrained_rate", "fix_statistics"))}


def _null_weights_are_none(nodes: Content) -> Content:
    return _implied(weights="")(nodes) if "weights" in nodes else nodes


def _without_holdout(nodes: Content) -> Content:
    return {key: node for key, node in nodes.items() if key != "holdout"}


def _task_of_boxes(header: Content) -> Content:
    return {"task": {"name": "boxes", "keypoints": None}} | header


def _full_sixteen_bits(header: Content) -> Content:
    return header | {"preprocessing": header["preprocessing"] | {"dtype": "uint16", "value_range": [0, 65536]}}


def _encoder_for_dino(header: Content) -> Content:
    weights = header["weights"].items()
    return header | {"weights": {name.replace("dino.", "encoder.", 1): tensor for name, tensor in weights}}


# Each change applies to the files of that kind whose format is below the number.
MIGRATIONS: list[tuple[Kind, int, Change]] = [
    ("settings", 3, _implied(focus=0)),
    ("settings", 4, _without_rates_for_sgd),
    ("settings", 5, _implied(crop=0)),
    ("settings", 5, _null_weights_are_none),
    ("settings", 6, _implied(complete_labels=True)),
    ("settings", 7, _without_holdout),
    ("settings", 7, _implied(refine=False)),
    ("checkpoint", 5, _task_of_boxes),
    ("checkpoint", 6, _full_sixteen_bits),
    ("checkpoint", 6, _encoder_for_dino),
    ("export", 2, _task_of_boxes),
    ("export", 3, _full_sixteen_bits),
]


def migrated(kind: Kind, version: int, content: Content, path: Path) -> Content:
    if version > FORMATS[kind]:
        raise InputError(f"{path}: has format {version}, which comes from a newer Lookonce. Upgrade to open it.")
    for of_kind, first_without, change in MIGRATIONS:
        if of_kind == kind and version < first_without:
            content = change(content)
    return content
