"""Read a model YAML into a checked list of layers. Needs no torch, so mistakes are reported at once."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from models.arguments import HEADS, JOINING, count, parse_activation, parse_arguments, positive
from utils.core.files import ROOT, typed_path
from utils.core.yaml_files import Node, read_yaml
from utils.errors import InputError

MODELS = ROOT / "configs" / "models"
FORMAT = 2
MAX_CHANNELS = 8192
MAX_REPEATS = 100
KEYS = (
    *("format", "base", "activation", "separable", "depth_multiple", "width_multiple", "channel_multiple"),
    *("backbone", "head", "anchors", "nc", "ch", "inplace"),
)


@dataclass(frozen=True)
class Layer:
    sources: tuple[int, ...]  # layer numbers; -1 is the image
    repeats: int
    module: str
    arguments: dict[str, Any]
    channels: int  # of the output
    stride: int  # of the output, in image pixels


IMAGE = Layer((), 1, "image", {}, channels=3, stride=1)


@dataclass(frozen=True)
class Definition:
    layers: tuple[Layer, ...]
    activation: str
    separable: bool  # whether 3x3 convolutions are split into a depthwise and a pointwise one

    @property
    def stride(self) -> int:
        """Image sides must be multiples of this."""
        return math.lcm(*(layer.stride for layer in self.layers))

    def inputs(self, layer: Layer) -> list[Layer]:
        return [(*self.layers, IMAGE)[source] for source in layer.sources]

    def to_dict(self) -> dict[str, Any]:
        """The model in the YAML's own form, with the multiples applied."""
        rows = [[list(each.sources), each.repeats, each.module, list(each.arguments.values())] for each in self.layers]
        style = {"activation": self.activation, "separable": self.separable, "channel_multiple": 1}
        return {"format": FORMAT, **style, "backbone": rows[:-1], "head": rows[-1:]}


class Scaling(NamedTuple):
    depth: float
    width: float
    multiple: int
    unscaled: int | None  # YOLOv5 leaves a channel count alone if it equals that of its head's output

    def channels(self, written: int) -> int:
        return written if written == self.unscaled else math.ceil(written * self.width / self.multiple) * self.multiple


def read_definition(cfg: str) -> Definition:
    """`cfg` is a path, or the name of a file in configs/models, with or without '.yaml'."""
    # YOLOv5 keeps its own in models/, and its users type that.
    own = MODELS / Path(cfg).name if Path(cfg).parent.name in ("", "models", "hub") else MODELS / cfg
    for path in (typed_path(cfg), own, Path(f"{own}.yaml")):
        if path.is_file():
            return parse_definition(read_yaml(path))
    raise InputError(f"--cfg {cfg}: no such file. Give the path of a model YAML, or one of: {', '.join(_models())}.")


def parse_definition(root: Node) -> Definition:
    keys = root.mapping(KEYS)
    if "format" in keys and keys["format"].integer() > FORMAT:
        raise keys["format"].error("this model comes from a newer Lookonce. Upgrade to read it.")
    while "base" in keys:
        keys = read_yaml(MODELS / f"{keys['base'].choice(_models())}.yaml").mapping() | {
            key: node for key, node in keys.items() if key != "base"
        }
    if "ch" in keys and keys["ch"].integer() != 3:
        raise keys["ch"].expected("3: every image is read as RGB")
    rows = [row for part in ("backbone", "head") if part in keys for row in keys[part].sequence()]
    if not rows:
        raise root.error("has no layers. List them under 'backbone' and 'head', as configs/models/n.yaml does.")

    scaling = _parse_scaling(keys)
    layers: list[Layer] = []
    for row in rows:
        layers.append(_parse_layer(row, layers, scaling, keys.get("anchors")))
        if (layers[-1].module in HEADS) != (row is rows[-1]):
            raise row.error("the last layer, and no other, must be the Head, or else Detect or YoloxHead.")
    used = {source for layer in layers for source in layer.sources}
    for index, row in enumerate(rows[:-1]):
        if index not in used:
            raise row.error(f"no later layer takes layer {index}. Name it in a 'from', or remove it.")
    activation = parse_activation(keys["activation"]) if "activation" in keys else "SiLU"
    return Definition(tuple(layers), activation, "separable" in keys and keys["separable"].boolean())


def _models() -> list[str]:
    return sorted(path.stem for path in MODELS.glob("*.yaml"))


def _parse_scaling(keys: dict[str, Node]) -> Scaling:
    depth, width = (positive(keys[key]) if key in keys else 1.0 for key in ("depth_multiple", "width_multiple"))
    unscaled = None
    if "nc" in keys and "anchors" in keys:
        levels = keys["anchors"].value
        per_level = len(levels[0].sequence()) // 2 if levels and isinstance(levels, list) else count(keys["anchors"])
        unscaled = per_level * (count(keys["nc"]) + 5)
    return Scaling(depth, width, count(keys["channel_multiple"]) if "channel_multiple" in keys else 8, unscaled)


def _parse_layer(row: Node, earlier: list[Layer], scaling: Scaling, anchors: Node | None) -> Layer:
    if not isinstance(row.value, list) or len(row.value) != 4:
        raise row.error("a layer is [from, repeats, module, arguments], such as [-1, 1, Conv, [64, 3, 2]].")
    from_node, repeats_node, module_node, arguments_node = row.value
    module, arguments = module_node.text(), parse_arguments(module_node, arguments_node, anchors)
    if module == "nn.Upsample":
        module, arguments = "Upsample", {"factor": arguments["factor"]}
    sources = _parse_sources(from_node, len(earlier))
    if not sources or (len(sources) > 1 and module not in JOINING):
        raise row.error(f"{module} cannot take {len(sources)} inputs. Only {', '.join(JOINING)} take several.")
    inputs = [(*earlier, IMAGE)[source] for source in sources]
    if (module == "Timm" and earlier) or any((each.module == "Timm") != (module == "Stage") for each in inputs):
        raise row.error("Timm must be layer 0, and only Stage layers, such as [0, 1, Stage, [16]], take from it.")

    repeats = repeats_node.integer()
    if repeats > 1:
        repeats = max(round(repeats * scaling.depth), 1)
    if not 1 <= repeats <= MAX_REPEATS:
        raise repeats_node.expected(f"1 to {MAX_REPEATS} repeats")
    if repeats > 1 and module in (*JOINING, "Timm", "Stage"):
        raise row.error(f"{module} cannot be repeated. Set its repeats to 1.")

    if "channels" in arguments:
        arguments["channels"] = scaling.channels(arguments["channels"])
    channels, stride = _output_shape(row, module, arguments, repeats, dict(zip(sources, inputs, strict=True)))
    if module == "Concat":
        channels = sum(each.channels for each in inputs)
    _check_widths(row, arguments, inputs[0].channels, channels)
    if isinstance(arguments.get("anchors"), list) and len(arguments["anchors"]) != len(inputs):
        raise row.error(f"Detect has {len(inputs)} inputs, but anchors for {len(arguments['anchors'])} levels.")
    return Layer(sources, repeats, module, arguments, channels, stride)


def _check_widths(row: Node, arguments: dict[str, Any], inputs: int, channels: int) -> None:
    hidden = int(channels * arguments.get("expansion", 1))
    if max(channels, hidden) > MAX_CHANNELS:
        raise row.error(f"{max(channels, hidden)} channels are over the limit of {MAX_CHANNELS}. Use fewer.")
    grouped = (hidden if "expansion" in arguments else inputs, channels)
    if not hidden or any(width % arguments.get("groups", 1) for width in grouped):
        raise row.error(f"{grouped[0]} and {grouped[1]} channels do not divide into {arguments['groups']} groups.")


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


def _output_shape(
    row: Node, module: str, arguments: dict[str, Any], repeats: int, inputs: dict[int, Layer]
) -> tuple[int, int]:
    """The layer's (channels, stride), once its inputs are known to fit together."""
    for quantity, modules in (("stride", ("Concat", "Add")), ("channels", ("Add",))):
        found = {source: getattr(layer, quantity) for source, layer in inputs.items()}
        if module in modules and len(set(found.values())) > 1:
            listed = ", ".join(f"layer {source} has {value}" for source, value in found.items())
            raise row.error(f"{module} needs inputs of equal {quantity}, but {listed}. Check its 'from'.")
    first = next(iter(inputs.values()))
    if module in ("Timm", "Stage"):
        from models.timm_backbone import timm_stages  # needs torch

        stages = timm_stages((arguments if module == "Timm" else first.arguments)["name"], row.place)
        stride = arguments.get("stride", min(stages))
        if stride not in stages:
            raise row.error(f"the backbone has no stage at stride {stride}. It has {', '.join(map(str, stages))}.")
        return stages[stride], stride
    step = 2 if module == "Focus" else arguments.get("stride", 1)
    stride, remainder = divmod(first.stride * step**repeats, arguments.get("factor", 1) ** repeats)
    if remainder or stride > 256:
        raise row.error(
            f"{module} takes stride {first.stride} outside the whole numbers 1 to 256. Check its arguments."
        )
    return arguments.get("channels", first.channels), stride
