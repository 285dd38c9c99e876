"""Files in the layouts of YOLOv5 and YOLOX, written by torch.save from random weights."""

import re
import sys
import types
from copy import deepcopy

import pytest
import torch
import yaml
from torch import nn

from models.definition import parse_definition
from models.detector import DetectionModel
from utils.core.yaml_files import Node

# As YOLOv5's users write one. It has the stem and the pools of v5.0, and the four levels of a P6 model.
YOLOV5_YAML = """\
nc: 3  # number of classes
depth_multiple: 0.5
width_multiple: 0.25
activation: nn.LeakyReLU(0.1)
anchors:
  - [10,13, 16,30]
  - [30,61, 62,45]
  - [116,90, 156,198]
  - [300,200, 200,300]
backbone:
  [[-1, 1, Focus, [32, 3]],
   [-1, 1, Conv, [64, 6, 2, 2]],
   [-1, 1, Conv, [64, 3, 2, None, 2]],
   [-1, 5, C3, [64]],
   [-1, 1, Conv, [96, 3, 2]],
   [-1, 4, Bottleneck, [96]],
   [-1, 1, Conv, [96, 3, 2]],
   [-1, 1, SPP, [96, [3, 5, 7]]],
   [-1, 1, Conv, [96, 3, 2]],
   [-1, 1, SPPF, [96, 5]],
  ]
head:
  [[-1, 1, nn.Upsample, [None, 2, 'nearest']],
   [[-1, 7], 1, Concat, [1]],
   [-1, 1, C3, [96, False]],
   [[3, 5, 12, 9], 1, Detect, [nc, anchors]],
  ]
"""


def random_detector(layout, names):
    """With batch-norm statistics that fit its weights, and outputs that depend on the image."""
    torch.manual_seed(0)
    model = DetectionModel(parse_definition(Node.of(layout, "test")), names)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        if isinstance(module, nn.Conv2d) and module.bias is not None:
            nn.init.normal_(module.weight, std=0.1)
    with torch.no_grad():
        model(torch.rand(8, 3, 128, 128))
    return model.eval()


def save_with_classes(content, path, classes):
    """torch.save looks each class up by its module and name."""
    with pytest.MonkeyPatch.context() as patch:
        for kind in classes:
            parts = kind.__module__.split(".")
            for name in (".".join(parts[: end + 1]) for end in range(len(parts))):
                if name not in sys.modules:
                    patch.setitem(sys.modules, name, types.ModuleType(name))
            setattr(sys.modules[kind.__module__], kind.__name__, kind)
        torch.save(content, path)
    return path


def foreign_class(full_name):
    module, _, name = full_name.rpartition(".")
    return type(name, (nn.Module,), {"__module__": module})


def save_yolov5(path, model, top="DetectionModel", unfinished=None, **attributes):
    """`model` has the layout YOLOV5_YAML. Given `unfinished`, the other keys of such a file, it is the EMA."""
    classes = {}
    copy = deepcopy(model)
    head = copy.head
    head.register_buffer("anchors", head.anchors / torch.tensor(head.strides).view(-1, 1, 1))
    head.register_buffer("anchor_grid", torch.zeros(4, 1, 2, 1, 1, 2))
    vars(head)["nc"] = len(model.names)
    for key in ("definition", "_last_use", "_folded_layers", "origins", "input_spec", "task", "shape_head"):
        delattr(copy, key)
    vars(copy).update(yaml=yaml.safe_load(YOLOV5_YAML), stride=torch.tensor(head.strides).float(), **attributes)
    for module in copy.modules():
        if type(module).__module__.startswith("models."):
            name = top if module is copy else type(module).__name__
            full_name = f"models.{'yolo' if module in (copy, head) else 'common'}.{name}"
            module.__class__ = classes.setdefault(full_name, foreign_class(full_name))
    content = {"model": copy, "ema": None, "epoch": -1}
    if unfinished:
        content = {"model": deepcopy(copy).half(), "ema": copy, **unfinished}
        next(content["model"].parameters()).data.zero_()
    return save_with_classes(content, path, classes.values())


def save_yolox(path, model):
    stages = [f"backbone.dark{stage}.{part}" for stage in (2, 3, 4, 5) for part in (0, 1)]
    neck = "lateral_conv0 - - C3_p4 reduce_conv1 - - C3_p3 bu_conv2 - C3_n3 bu_conv1 - C3_n4".split()  # noqa: SIM905
    prefixes = [f"backbone.{name}" for name in ("backbone.stem", *stages, "backbone.dark5.2", *neck)] + ["head"]
    state = {}
    for key, tensor in model.state_dict().items():
        _, layer, rest = key.split(".", 2)
        state[prefixes[int(layer)] + "." + re.sub(r"cv(\d)", r"conv\1", rest)] = tensor
    stem = "backbone.backbone.stem.conv.conv.weight"
    state[stem] = state[stem][:, [2, 1, 0, 5, 4, 3, 8, 7, 6, 11, 10, 9]] / 255
    torch.save({"start_epoch": 300, "model": state, "optimizer": {"state": {0: {"buffer": torch.ones(2)}}}}, path)
    return path
