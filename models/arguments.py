"""The modules that a model YAML can name, and the arguments of each."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from utils.core.yaml_files import Node
from utils.errors import suggest

ACTIVATION_NAMES = ("ReLU", "SiLU", "Hardswish", "LeakyReLU", "Mish", "ReLU6")
HEADS = ("Head", "Detect", "YoloxHead")
JOINING = ("Concat", "Add", *HEADS)
REQUIRED = object()


def count(node: Node) -> int:
    if node.integer() < 1:
        raise node.expected("1 or more")
    return node.integer()


def positive(node: Node) -> float:
    if node.number() <= 0:
        raise node.expected("a number above 0")
    return node.number()


def _side(node: Node) -> int:
    if count(node) > 64:
        raise node.expected("a kernel, stride or factor of at most 64 (channels come first)")
    return node.integer()


def _is_none(node: Node) -> bool:
    return node.is_null or node.text().lower() == "none"


def _padding(node: Node) -> int | None:
    return None if _is_none(node) else node.integer()


def _pool_sizes(node: Node) -> list[int]:
    sizes = [_side(item) for item in node.sequence()]
    if not sizes or any(size % 2 == 0 for size in sizes) or any(a >= b for a, b in pairwise(sizes)):
        raise node.error("the pools' sizes must be odd and rising, such as [5, 9, 13].")
    return sizes


def _anchors(node: Node) -> int | list[list[float]]:
    """Widths and heights in pixels for each level, or only how many a level has."""
    if node.value == "anchors":
        raise node.error("Detect needs anchors, and the file has no such key. Add one, such as 'anchors: 3'.")
    if not isinstance(node.value, list):
        return _side(node)
    levels = [[positive(item) for item in level.sequence()] for level in node.sequence()]
    if len({len(level) for level in levels}) != 1 or not levels[0] or len(levels[0]) % 2:
        raise node.error("each level's anchors must be the same number of width, height pairs.")
    return levels


def _only(value: str) -> Callable[[Node], str]:
    return lambda node: node.choice([value])


Table = dict[str, tuple[Callable[[Node], Any], Any]]
_CHANNELS: Table = {"channels": (count, REQUIRED)}
_BOTTLENECK = {**_CHANNELS, "shortcut": (Node.boolean, True), "groups": (count, 1), "expansion": (positive, 0.5)}
# Each argument's reader and default, in the order of the YAML's list. Where YOLOv5 has the module, it is its order.
ARGUMENTS: dict[str, Table] = {
    "Conv": {
        **_CHANNELS,
        "kernel": (_side, 1),
        "stride": (_side, 1),
        "padding": (_padding, None),
        "groups": (count, 1),
        "dilation": (_side, 1),
        "activate": (Node.boolean, True),
    },
    "Focus": {**_CHANNELS, "kernel": (_side, 1)},
    "Residual": {},
    "Bottleneck": _BOTTLENECK,
    "C3": _BOTTLENECK,
    "SPP": {**_CHANNELS, "kernels": (_pool_sizes, [5, 9, 13])},
    "SPPF": {**_CHANNELS, "kernel": (_side, 5)},
    "Upsample": {"factor": (_side, 2)},
    "nn.Upsample": {"size": (_only("None"), "None"), "factor": (_side, 2), "mode": (_only("nearest"), "nearest")},
    "Concat": {"axis": (_only("1"), "1")},
    "Add": {},
    "Timm": {"name": (lambda node: node.text().removeprefix("timm/"), REQUIRED), "weights": (Node.text, "hub")},
    "Stage": {"stride": (_side, REQUIRED)},
    "Head": {},
    "Detect": {"nc": (Node.text, "nc"), "anchors": (_anchors, REQUIRED)},
    "YoloxHead": _CHANNELS,
}


def parse_arguments(module: Node, node: Node, anchors: Node | None) -> dict[str, Any]:
    """`anchors` is the file's key of that name, which the word `anchors` in a list stands for."""
    name = module.text()
    if name not in ARGUMENTS:
        raise module.error(f"unknown module '{name}'. {suggest(name, ARGUMENTS)}")
    table = ARGUMENTS[name]
    items = [anchors if anchors and item.value == "anchors" else item for item in node.sequence()]
    items = [Node("None", item.place) if item.is_null else item for item in items]
    given = dict(zip(table, items, strict=False))
    arguments = {key: read(given[key]) if key in given else default for key, (read, default) in table.items()}
    if len(items) > len(table) or REQUIRED in arguments.values():
        raise node.error(f"{name}'s arguments are [{', '.join(table)}].")

    if "kernel" in arguments:
        reach = arguments.get("dilation", 1) * (arguments["kernel"] - 1) + 1
        stride, padding = arguments.get("stride", 1), arguments.get("padding")
        if reach % 2 == 0 and stride == 1:
            raise node.error(f"a kernel of {arguments['kernel']} would change the map's size. Use an odd one.")
        if padding is not None and not max(reach - stride, 0) <= 2 * padding < reach:
            raise node.error(f"a padding of {padding} would change the map's size. Use None, which fits the kernel.")
    return arguments


def parse_activation(node: Node) -> str:
    """'SiLU', or as YOLOv5 writes it: 'nn.SiLU()', 'nn.LeakyReLU(0.1)'. It is looked up, never evaluated."""
    found = re.fullmatch(r"(?:nn\.)?(\w+)(?:\((?:(\d*\.?\d+),? *)?(?:inplace=\w+)?\))?", node.text().strip())
    name = Node(found[1] if found else node.text(), node.place).choice(ACTIVATION_NAMES)
    slope = found and found[2]
    if slope and name != "LeakyReLU":
        raise node.error(f"{name} takes no number. Write just {name}.")
    return f"{name}({float(slope)})" if slope else name
