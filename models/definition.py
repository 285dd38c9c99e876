"""Read a model YAML into a checked list of layers."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from models.arguments import HEADS, count, parse_activation, positive
from models.dino import DinoSection
from models.encoder import EncoderSection
from models.layers import Layer, Scaling, layers_at, parse_layer
from utils.core.files import ROOT, typed_path
from utils.core.yaml_files import Node, read_yaml
from utils.errors import InputError

MODELS = ROOT / "configs" / "models"
FORMAT = 4
ENCODERS: dict[str, type[EncoderSection]] = {DinoSection.key: DinoSection}
KEYS = (
    *("format", "base", "activation", "separable", "depth_multiple", "width_multiple", "channel_multiple"),
    *("backbone", "head", "anchors", "nc", "ch", "inplace"),
)


@dataclass(frozen=True)
class Definition:
    layers: tuple[Layer, ...]
    activation: str
    separable: bool  # whether 3x3 convolutions are split into a depthwise and a pointwise one
    encoder: EncoderSection | None = None

    @property
    def stride(self) -> int:
        """Image sides must be multiples of this."""
        return math.lcm(*(layer.stride for layer in self.layers))

    def inputs(self, layer: Layer) -> list[Layer]:
        return layers_at(layer.sources, self.layers)

    def to_dict(self) -> dict[str, Any]:
        """The model in the YAML's own form, with the multiples applied."""
        rows = [
            [list(layer.sources), layer.repeats, layer.module, list(layer.arguments.values())] for layer in self.layers
        ]
        style = {"activation": self.activation, "separable": self.separable, "channel_multiple": 1}
        encoder = {self.encoder.key: self.encoder.to_dict()} if self.encoder else {}
        return {"format": FORMAT, **style, "backbone": rows[:-1], "head": rows[-1:], **encoder}


def read_definition(cfg: str) -> Definition:
    """`cfg` is a path, or the name of a file in configs/models, with or without '.yaml'."""
    shipped = MODELS / cfg
    if Path(cfg).parent.name in ("", "models", "hub"):  # YOLOv5's users type its folders, as in models/yolov5s.yaml
        shipped = MODELS / Path(cfg).name
    for path in (typed_path(cfg), shipped, Path(f"{shipped}.yaml")):
        if path.is_file():
            return parse_definition(read_yaml(path))
    names = ", ".join(_shipped_names())
    raise InputError(f"--cfg {cfg}: no such file. Give the path of a model YAML, or one of: {names}.")


def parse_definition(root: Node) -> Definition:
    keys = root.mapping([*KEYS, *ENCODERS])
    if "format" in keys and keys["format"].integer() > FORMAT:
        raise keys["format"].error("this model comes from a newer Lookonce. Upgrade to read it.")
    keys = _with_base(keys)
    if "ch" in keys and keys["ch"].integer() != 3:
        raise keys["ch"].expected("3: every image is read as RGB")
    rows = [row for part in ("backbone", "head") if part in keys for row in keys[part].sequence()]
    if not rows:
        raise root.error("has no layers. List them under 'backbone' and 'head', as configs/models/n.yaml does.")

    layers = _parse_layers(rows, _parse_scaling(keys), keys.get("anchors"))
    activation = parse_activation(keys["activation"]) if "activation" in keys else "SiLU"
    separable = keys["separable"].boolean() if "separable" in keys else False
    encoders = (
        kind.parse(keys[key], layers) for key, kind in ENCODERS.items() if key in keys and not keys[key].is_null
    )
    return Definition(tuple(layers), activation, separable, next(encoders, None))


def with_patch(definition: Definition, patch: int | None) -> Definition:
    """For --patch. None leaves the model's own."""
    if patch and not definition.encoder:
        raise InputError("--patch is for a model with a frozen encoder. Leave it out, or use --weights dino_n.")
    return (
        replace(definition, encoder=replace(definition.encoder, patch=patch))
        if patch and definition.encoder
        else definition
    )


def _shipped_names() -> list[str]:
    return sorted(path.stem for path in MODELS.glob("*.yaml"))


def _with_base(keys: dict[str, Node]) -> dict[str, Node]:
    """The keys that a file lacks come from the shipped model that its `base` names, an encoder's too."""
    if "base" not in keys:
        return keys
    base = read_yaml(MODELS / f"{keys['base'].choice(_shipped_names())}.yaml").mapping()
    own = {key: node for key, node in keys.items() if key != "base"}
    for key in ENCODERS.keys() & base.keys() & own.keys():
        if not own[key].is_null:
            own[key] = Node(base[key].mapping() | own[key].mapping(), own[key].place)
    return _with_base(base | own)


def _parse_scaling(keys: dict[str, Node]) -> Scaling:
    depth = positive(keys["depth_multiple"]) if "depth_multiple" in keys else 1.0
    width = positive(keys["width_multiple"]) if "width_multiple" in keys else 1.0
    head_channels = None
    if "nc" in keys and "anchors" in keys:
        levels = keys["anchors"].value
        if levels and isinstance(levels, list):
            anchors_per_level = len(levels[0].sequence()) // 2
        else:
            anchors_per_level = count(keys["anchors"])
        head_channels = anchors_per_level * (count(keys["nc"]) + 5)  # the classes, a box and its objectness
    channel_multiple = count(keys["channel_multiple"]) if "channel_multiple" in keys else 8
    return Scaling(depth, width, channel_multiple, head_channels)


def _parse_layers(rows: list[Node], scaling: Scaling, anchors: Node | None) -> list[Layer]:
    layers: list[Layer] = []
    for row in rows:
        layer = parse_layer(row, layers, scaling, anchors)
        is_head, is_last = layer.module in HEADS, row is rows[-1]
        if is_head != is_last:
            raise row.error("the last layer, and no other, must be the Head, or else Detect or YoloxHead.")
        layers.append(layer)
    used = {source for layer in layers for source in layer.sources}
    for index, row in enumerate(rows[:-1]):
        if index not in used:
            raise row.error(f"no later layer takes layer {index}. Name it in a 'from', or remove it.")
    return layers
