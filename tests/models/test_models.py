import re

import pytest
import torch
from helpers import TINY_MODEL, write

from models.definition import parse_definition, read_definition
from models.detector import DetectionModel
from utils.core.yaml_files import Node
from utils.errors import InputError


@pytest.mark.parametrize("size", [*"nsml", "yolox_nano", "yolov5n", "resnet18"])
def test_every_size_runs_forward_and_backward(size):
    model = DetectionModel(read_definition(size), "abc")
    outputs = model(torch.rand(2, 3, 64, 96))
    boxes, logits = outputs["boxes_xyxy"], outputs["logits"]
    cells = sum(grid.rows * grid.columns for grid in model.head.grids(64, 96))
    assert (boxes.shape, logits.shape) == ((2, cells, 4), (2, cells, 3))
    (boxes.sum() + logits.sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_sizes_grow():
    models = [DetectionModel(read_definition(size), "a") for size in "nsml"]
    counts = [sum(parameter.numel() for parameter in model.parameters()) for model in models]
    assert counts == sorted(set(counts))


@pytest.mark.parametrize("name", ["n", "yolox_nano"])
def test_folding_batch_norm_keeps_the_outputs(name):
    torch.manual_seed(0)
    model, images = DetectionModel(read_definition(name), "ab"), torch.rand(4, 3, 64, 64)
    model(images)  # moves the statistics off their starting values
    torch.testing.assert_close(model.folded()(images), model.eval()(images), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("name", ["m", "yolox_nano", "yolov5m6", "resnet18"])
def test_a_definition_survives_being_stored(name):
    definition = read_definition(name)
    assert parse_definition(Node.of(definition.to_dict(), "checkpoint")) == definition


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("[-1, 1, Cnov, [32, 3, 2]]", "unknown module 'Cnov'. Did you mean 'Conv'?"),
        ("[7, 1, Conv, [32, 3, 2]]", "layer 2 cannot take its input from 7"),
        ("[-1, 1, Conv]", "a layer is [from, repeats, module, arguments]"),
        ("[-1, 1, Conv, []]", "Conv's arguments are [channels, kernel, stride, padding"),
        ("[-1, 1, Residual, [32]]", "Residual's arguments are []"),
        ("[-1, 1, Conv, [32, 3, 2, 0]]", "a padding of 0 would change the map's size"),
        ("[-1, 1, Conv, [32, 3, 2, None, 5]]", "16 and 32 channels do not divide into 5 groups"),
        ("[-1, 1, C3, [32, True, 1, 0.001]]", "0 and 32 channels"),
        ("[-1, 1, SPP, [32, [9, 5]]]", "the pools' sizes must be odd and rising"),
        ("[-1, 1, nn.Upsample, [None, 2, bilinear]]", "unknown value 'bilinear'"),
        ("[-1, 1, Detect, [nc, anchors]]", "Detect needs anchors, and the file has no such key"),
        ("[-1, 1, Detect, [nc, [[1, 2], [3, 4]]]]", "Detect has 1 inputs, but anchors for 2 levels"),
        ("[-1, 1, Conv, [32, 4]]", "a kernel of 4 would change the map's size"),
        ("[-1, 1, Conv, [wide]]", "expected a whole number, but found 'wide'"),
        ("[-1, 0, Conv, [32]]", "expected 1 to 100 repeats"),
        ("[-1, 1, Conv, [999999]]", "1000000 channels are over the limit"),
        ("[[0, 1], 1, Conv, [32]]", "Conv cannot take 2 inputs"),
        ("[[0, 1], 1, Concat, []]", "Concat needs inputs of equal stride, but layer 0 has 4, layer 1 has 8"),
        ("[-1, 1, Upsample, [3]]", "Upsample takes stride 8 outside"),
        ("[-1, 1, Head, []]", "the last layer, and no other, must be the Head"),
    ],
)
def test_a_wrong_layer_names_its_line(tmp_path, row, message):
    cfg = write(tmp_path / "model.yaml", TINY_MODEL.replace("[-1, 1, Conv, [32, 3, 2]]", row))
    with pytest.raises(InputError, match=re.escape(f"model.yaml:5: {message}")):
        read_definition(str(cfg))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("activation", "activaton", "model.yaml:1: unknown key 'activaton'. Did you mean 'activation'?"),
        ("ReLU", "os.getcwd()", "model.yaml:1: unknown value"),
        ("[[1, 2]", "[[1]", "model.yaml:5: no later layer takes layer 2"),
    ],
)
def test_other_mistakes_name_their_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_definition(str(write(tmp_path / "model.yaml", TINY_MODEL.replace(old, new))))
