"""Read a model YAML into a checked list of layers. Needs no torch, so mistakes are reported at once."""

import math
from dataclasses import dataclass
from typing import Any

from utils.errors import InputError, suggest
from utils.files import ROOT, typed_path
from utils.yaml_files import Node, read_yaml

MODELS = ROOT / "configs" / "models"
FORMAT = 1
ACTIVATION_NAMES = ("ReLU", "SiLU", "Hardswish")
MAX_CHANNELS = 8192
MAX_REPEATS = 100

# Each module's arguments, with their defaults; None marks a required one.
ARGUMENTS: dict[str, dict[str, int | None]] = {
    "Conv": {"channels": None, "kernel": 1, "stride": 1},
    "Residual": {},
    "SPPF": {"channels": None, "kernel": 5},
    "Upsample": {"factor": 2},
    "Concat": {},
    "Add": {},
    "Head": {},
}
JOINING = ("Concat", "Add", "Head")


@dataclass(frozen=True)
class Layer:
    sources: tuple[int, ...]  # layer numbers; -1 is the image
    repeats: int
    module: str
    arguments: dict[str, int]
    channels: int  # of the output
    stride: int  # of the output, in image pixels


IMAGE = Layer((), 1, "image", {}, channels=3, stride=1)


@dataclass(frozen=True)
class Definition:
    layers: tuple[Layer, ...]
    activation: str

    @property
    def stride(self) -> int:
        """Image sides must be multiples of this."""
        return math.lcm(*(layer.stride for layer in self.layers))

    def inputs(self, layer: Layer) -> list[Layer]:
        return [(*self.layers, IMAGE)[source] for source in layer.sources]

    def to_dict(self) -> dict[str, Any]:
        """The model in the YAML's own form, with the multiples applied."""
        rows = [[list(each.sources), each.repeats, each.module, list(each.arguments.values())] for each in self.layers]
        return {"format": FORMAT, "activation": self.activation, "backbone": rows[:-1], "head": rows[-1:]}


def read_definition(cfg: str) -> Definition:
    """`cfg` is a path, or the name of a file in configs/models, with or without '.yaml'."""
    for path in (typed_path(cfg), MODELS / cfg, MODELS / f"{cfg}.yaml"):
        if path.is_file():
            return parse_definition(read_yaml(path))
    sizes = ", ".join(sorted(path.stem for path in MODELS.glob("*.yaml")))
    raise InputError(f"--cfg {cfg}: no such file. Give the path of a model YAML, or one of: {sizes}.")


def parse_definition(root: Node) -> Definition:
    keys = root.mapping(["format", "activation", "depth_multiple", "width_multiple", "backbone", "head"])
    if "format" in keys and keys["format"].integer() > FORMAT:
        raise keys["format"].error("this model comes from a newer Lookonce. Upgrade to read it.")
    rows = [row for part in ("backbone", "head") if part in keys for row in keys[part].sequence()]
    if not rows:
        raise root.error("has no layers. List them under 'backbone' and 'head', as configs/models/n.yaml does.")
    depth, width = _multiple(keys.get("depth_multiple")), _multiple(keys.get("width_multiple"))
    layers: list[Layer] = []
    for row in rows:
        layers.append(_parse_layer(row, layers, depth, width))
        if (layers[-1].module == "Head") != (row is rows[-1]):
            raise row.error("the last layer, and no other, must be the Head.")
    used = {source for layer in layers for source in layer.sources}
    for index, row in enumerate(rows[:-1]):
        if index not in used:
            raise row.error(f"no later layer takes layer {index}. Name it in a 'from', or remove it.")
    return Definition(tuple(layers), keys["activation"].choice(ACTIVATION_NAMES) if "activation" in keys else "SiLU")


def _multiple(node: Node | None) -> float:
    if node and node.number() <= 0:
        raise node.expected("a number above 0")
    return node.number() if node else 1.0


def _parse_layer(row: Node, earlier: list[Layer], depth: float, width: float) -> Layer:
    if not isinstance(row.value, list) or len(row.value) != 4:
        raise row.error("a layer is [from, repeats, module, arguments], such as [-1, 1, Conv, [64, 3, 2]].")
    from_node, repeats_node, module_node, arguments_node = row.value
    module = module_node.text()
    if module not in ARGUMENTS:
        raise row.error(f"unknown module '{module}'. {suggest(module, ARGUMENTS)}")
    sources = _parse_sources(from_node, len(earlier))
    if not sources or (len(sources) > 1 and module not in JOINING):
        raise row.error(f"{module} cannot take {len(sources)} inputs. Only {', '.join(JOINING)} take several.")
    inputs = [(*earlier, IMAGE)[source] for source in sources]

    repeats = repeats_node.integer()
    if repeats > 1:
        repeats = max(round(repeats * depth), 1)
    if not 1 <= repeats <= MAX_REPEATS:
        raise repeats_node.expected(f"1 to {MAX_REPEATS} repeats")
    if repeats > 1 and module in JOINING:
        raise row.error(f"{module} cannot be repeated. Set its repeats to 1.")

    arguments = _parse_arguments(module, arguments_node)
    if "channels" in arguments:
        arguments["channels"] = math.ceil(arguments["channels"] * width / 8) * 8
    channels, stride = _output_shape(row, module, arguments, repeats, dict(zip(sources, inputs, strict=True)))
    if module == "Concat":
        channels = sum(each.channels for each in inputs)
    if channels > MAX_CHANNELS:
        raise row.error(f"{channels} channels are over the limit of {MAX_CHANNELS}. Use fewer.")
    return Layer(sources, repeats, module, arguments, channels, stride)


def _parse_sources(node: Node, index: int) -> tuple[int, ...]:
    sources = []
    for item in node.one_or_many():
        source = item.integer() + index if item.integer() < 0 else item.integer()
        if not (0 <= source < index or (source, index) == (-1, 0)):
            raise node.error(
                f"layer {index} cannot take its input from {item.text()}. Name an earlier layer, counted from 0, "
                "or use -1 for the one before."
            )
        sources.append(source)
    return tuple(sources)


def _parse_arguments(module: str, node: Node) -> dict[str, int]:
    defaults = ARGUMENTS[module]
    given = dict(zip(defaults, (item.integer() for item in node.sequence()), strict=False))
    arguments = {name: given.get(name, default) or 0 for name, default in defaults.items()}
    if len(node.sequence()) > len(defaults) or any(value < 1 for value in arguments.values()):
        raise node.error(f"{module}'s arguments are [{', '.join(defaults)}]{', each 1 or more' if defaults else ''}.")
    for name, value in arguments.items():
        if name != "channels" and value > 64:
            raise node.error(f"a {name} of {value} is over the limit of 64. The order is [{', '.join(defaults)}].")
        if name == "kernel" and value % 2 == 0 and arguments.get("stride", 1) == 1:
            raise node.error(f"a kernel of {value} would change the map's size. Use an odd one.")
    return arguments


def _output_shape(
    row: Node, module: str, arguments: dict[str, int], repeats: int, inputs: dict[int, Layer]
) -> tuple[int, int]:
    """The layer's (channels, stride), once its inputs are known to fit together."""
    for quantity, modules in (("stride", ("Concat", "Add")), ("channels", ("Add",))):
        found = {source: getattr(layer, quantity) for source, layer in inputs.items()}
        if module in modules and len(set(found.values())) > 1:
            listed = ", ".join(f"layer {source} has {value}" for source, value in found.items())
            raise row.error(f"{module} needs inputs of equal {quantity}, but {listed}. Check its 'from'.")
    first = next(iter(inputs.values()))
    stride, remainder = divmod(
        first.stride * arguments.get("stride", 1) ** repeats, arguments.get("factor", 1) ** repeats
    )
    if remainder or stride > 256:
        raise row.error(
            f"{module} takes stride {first.stride} outside the whole numbers 1 to 256. Check its arguments."
        )
    return arguments.get("channels", first.channels), stride
