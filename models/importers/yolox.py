"""YOLOX's checkpoints. They hold only tensors, so the size is read from their shapes."""

import re
from typing import Any
from zlib import crc32

from models.definition import MODELS, parse_definition
from models.importers.torch_file import TorchFile
from utils.core.yaml_files import Node, read_yaml
from utils.errors import InputError
from utils.storage.checkpoints import Checkpoint
from utils.storage.pretrained import YOLOX

STEM = "backbone.backbone.stem.conv.conv.weight"
LAYOUT = MODELS / "yolox_s.yaml"
LAYOUT_CHECKSUM = 0xFDE02060  # of its layers
# YOLOX's name for each layer of that file that has weights.
LAYERS = {
    **{f"backbone.backbone.dark{2 + index // 2}.{index % 2}.": 1 + index for index in range(8)},
    "backbone.backbone.stem.": 0,
    "backbone.backbone.dark5.2.": 9,
    "backbone.lateral_conv0.": 10,
    "backbone.C3_p4.": 13,
    "backbone.reduce_conv1.": 14,
    "backbone.C3_p3.": 17,
    "backbone.bu_conv2.": 18,
    "backbone.C3_n3.": 20,
    "backbone.bu_conv1.": 21,
    "backbone.C3_n4.": 23,
    "head.": 24,
}
# In the order of their ids.
COCO_NAMES = (
    *("person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light"),
    *("fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow"),
    *("elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee"),
    *("skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard"),
    *("tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple"),
    *("sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch"),
    *("potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone"),
    *("microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors", "teddy bear"),
    *("hair drier", "toothbrush"),
)


def import_yolox(file: TorchFile, state: dict[str, Any]) -> Checkpoint:
    weights = {_our_key(key): file.tensor(record) for key, record in state.items()}
    # YOLOX takes BGR from 0 to 255, and our models RGB from 0 to 1. The stem's input is four groups of three colours.
    stem = weights[_our_key(STEM)]
    weights[_our_key(STEM)] = stem.unflatten(1, (4, 3)).flip(2).flatten(1, 2) * 255

    # At multiples of 1, layer 2 has 3 bottlenecks and the stem 64 channels.
    bottlenecks = sum(1 for key in weights if re.fullmatch(r"model\.2\.m\.\d+\.cv1\.conv\.weight", key))
    multiples = {"depth_multiple": bottlenecks / 3, "width_multiple": len(stem) / 64}
    style = Node.of({"separable": "model.1.dconv.conv.weight" in weights, **multiples}, str(file.path))
    definition = parse_definition(Node(_published_layers() | style.mapping(), style.place))

    class_count = len(weights["model.24.cls_preds.0.bias"])
    names = COCO_NAMES if class_count == len(COCO_NAMES) else [str(index) for index in range(class_count)]
    imgsz = 416 if multiples["width_multiple"] < 0.5 else 640
    return Checkpoint(definition.to_dict(), list(names), imgsz, {}, "", {}, weights, [YOLOX.origin(file.path)])


def _published_layers() -> dict[str, Node]:
    """No other key of the file is taken. The weights would fit many an edited layer too, and then give wrong boxes."""
    layers = {key: rows for key, rows in read_yaml(LAYOUT).mapping().items() if key in ("backbone", "head")}
    if crc32(_text(Node(list(layers.values()), "")).encode()) != LAYOUT_CHECKSUM:
        raise InputError(
            f"{LAYOUT}: its layers are edited, but YOLOX's weights need them as published. "
            "Keep your changes in a copy for --cfg, and restore this file."
        )
    return layers


def _text(node: Node) -> str:
    """Without the file's comments and spacing."""
    return f"[{','.join(map(_text, node.value))}]" if isinstance(node.value, list) else str(node.value)


def _our_key(key: str) -> str:
    (prefix,) = [prefix for prefix in LAYERS if key.startswith(prefix)]
    return f"model.{LAYERS[prefix]}." + re.sub(r"\bconv(\d)\.", r"cv\1.", key.removeprefix(prefix))
