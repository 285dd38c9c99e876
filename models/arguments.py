"""The modules that a model YAML can name, and the arguments of each."""

import re
from collections.abc import Callable
from typing import Any

from utils.core.yaml_files import Node
from utils.errors import suggest

ACTIVATION_NAMES = ("ReLU", "SiLU", "Hardswish", "LeakyReLU", "Mish", "ReLU6")
HEADS = ("Head", "Detect", "YoloxHead")
JOINING = ("Concat", "Add", *HEADS)  # the modules that take a list of inputs
REQUIRED = object()  # in place of a default


def count(node: Node) -> int:
    if node.integer() < 1:
        raise node.expected("1 or more")
    return node.integer()


def positive(node: Node) -> float:
    if node.number() <= 0:
        raise node.expected("a number above 0")
    return node.number()


def _small_count(node: Node) -> int:
    """A kernel size, stride, dilation, factor or number of anchors."""
    if count(node) > 64:
        raise node.expected("a kernel, stride or factor of at most 64 (channels come first)")
    return node.integer()


def _padding(node: Node) -> int | None:
    if node.is_null or node.text().lower() == "none":
        return None
    return node.integer()


def _pool_sizes(node: Node) -> list[int]:
    sizes = [_small_count(item) for item in node.sequence()]
    if not sizes or any(size % 2 == 0 for size in sizes) or sizes != sorted(set(sizes)):
        raise node.error("the pools' sizes must be odd and rising, such as [5, 9, 13].")
    return sizes


def _anchors(node: Node) -> int | list[list[float]]:
    """Widths and heights in pixels for each level, or only how many a level has."""
    if node.value == "anchors":
        raise node.error("Detect needs anchors, and the file has no such key. Add one, such as 'anchors: 3'.")
    if not isinstance(node.value, list):
        return _small_count(node)
    levels = [[positive(item) for item in level.sequence()] for level in node.sequence()]
    if len({len(level) for level in levels}) != 1 or not levels[0] or len(levels[0]) % 2:
        raise node.error("each level's anchors must be the same number of width, height pairs.")
    return levels


def _only(value: str) -> Callable[[Node], str]:
    return lambda node: node.choice([value])


Signature = dict[str, tuple[Callable[[Node], Any], Any]]
_CHANNELS: Signature = {"channels": (count, REQUIRED)}
_BOTTLENECK = {**_CHANNELS, "shortcut": (Node.boolean, True), "groups": (count, 1), "expansion": (positive, 0.5)}
# Each argument's parser and default, in the order of the YAML's list. That is YOLOv5's order, if it has the module.
ARGUMENTS: dict[str, Signature] = {
    "Conv": {
        **_CHANNELS,
        "kernel": (_small_count, 1),
        "stride": (_small_count, 1),
        "padding": (_padding, None),
        "groups": (count, 1),
        "dilation": (_small_count, 1),
        "activate": (Node.boolean, True),
    },
    "Focus": {**_CHANNELS, "kernel": (_small_count, 1)},
    "Residual": {},
    "Bottleneck": _BOTTLENECK,
    "C3": _BOTTLENECK,
    "SPP": {**_CHANNELS, "kernels": (_pool_sizes, [5, 9, 13])},
    "SPPF": {**_CHANNELS, "kernel": (_small_count, 5)},
    "Upsample": {"factor": (_small_count, 2)},
    "nn.Upsample": {
        "size": (_only("None"), "None"),
        "factor": (_small_count, 2),
        "mode": (_only("nearest"), "nearest"),
    },
    "Concat": {"axis": (_only("1"), "1")},
    "Add": {},
    "Timm": {"name": (lambda node: node.text().removeprefix("timm/"), REQUIRED), "weights": (Node.text, "hub")},
    "Stage": {"stride": (_small_count, REQUIRED)},
    "Head": {},
    "Detect": {"nc": (Node.text, "nc"), "anchors": (_anchors, REQUIRED)},
    "YoloxHead": _CHANNELS,
}


def parse_arguments(module: Node, node: Node, anchors: Node | None) -> dict[str, Any]:
    """`anchors` is the file's key of that name, which the word `anchors` in a list stands for."""
    name = module.text()
    if name not in ARGUMENTS:
        raise module.error(f"unknown module '{name}'. {suggest(name, ARGUMENTS)}")
    signature = ARGUMENTS[name]
    items = [anchors if anchors and item.value == "anchors" else item for item in node.sequence()]
    items = [Node("None", item.place) if item.is_null else item for item in items]
    given = dict(zip(signature, items, strict=False))
    arguments = {key: parse(given[key]) if key in given else default for key, (parse, default) in signature.items()}
    if len(items) > len(signature) or REQUIRED in arguments.values():
        raise node.error(f"{name}'s arguments are [{', '.join(signature)}].")

    if "kernel" in arguments:
        _check_kernel(node, arguments)
    return arguments


def _check_kernel(node: Node, arguments: dict[str, Any]) -> None:
    """The output's side must be exactly the input's divided by the stride."""
    kernel, stride, padding = arguments["kernel"], arguments.get("stride", 1), arguments.get("padding")
    dilated_kernel = arguments.get("dilation", 1) * (kernel - 1) + 1
    if dilated_kernel % 2 == 0 and stride == 1:
        raise node.error(f"a kernel of {kernel} would change the map's size. Use an odd one.")
    if padding is not None and not max(dilated_kernel - stride, 0) <= 2 * padding < dilated_kernel:
        raise node.error(f"a padding of {padding} would change the map's size. Use None, which fits the kernel.")


def parse_activation(node: Node) -> str:
    """'SiLU', or as YOLOv5 writes it: 'nn.SiLU()', 'nn.LeakyReLU(0.1)'. It is looked up, never evaluated."""
    match = re.fullmatch(r"(?:nn\.)?(\w+)(?:\((?:(\d*\.?\d+),? *)?(?:inplace=\w+)?\))?", node.text().strip())
    written_name, slope = match.groups() if match else (node.text(), None)
    name = Node(written_name, node.place).choice(ACTIVATION_NAMES)
    if slope and name != "LeakyReLU":
        raise node.error(f"{name} takes no number. Write just {name}.")
    return f"{name}({float(slope)})" if slope else name
