import re

import pytest
import torch
from helpers import TINY_MODEL, write

from models.definition import parse_definition, read_definition
from models.detector import Detector
from utils.errors import InputError
from utils.yaml_files import Node


@pytest.mark.parametrize("size", "nsml")
def test_every_size_runs_forward_and_backward(size):
    model = Detector(read_definition(size), "abc")
    boxes, logits = model(torch.rand(2, 3, 64, 96))
    cells = sum(grid.rows * grid.columns for grid in model.head.grids(64, 96))
    assert (boxes.shape, logits.shape) == ((2, cells, 4), (2, cells, 3))
    (boxes.sum() + logits.sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_sizes_grow():
    counts = [sum(each.numel() for each in Detector(read_definition(size), "a").parameters()) for size in "nsml"]
    assert counts == sorted(set(counts))


def test_folding_batch_norm_keeps_the_outputs():
    torch.manual_seed(0)
    model, images = Detector(read_definition("n"), "ab"), torch.rand(4, 3, 64, 64)
    model(images)  # moves the statistics off their starting values
    torch.testing.assert_close(model.folded()(images), model.eval()(images), atol=1e-3, rtol=1e-4)


def test_a_definition_survives_being_stored():
    definition = read_definition("m")
    assert parse_definition(Node.of(definition.to_dict(), "checkpoint")) == definition


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("[-1, 1, Cnov, [32, 3, 2]]", "unknown module 'Cnov'. Did you mean 'Conv'?"),
        ("[7, 1, Conv, [32, 3, 2]]", "layer 2 cannot take its input from 7"),
        ("[-1, 1, Conv]", "a layer is [from, repeats, module, arguments]"),
        ("[-1, 1, Conv, []]", "Conv's arguments are [channels, kernel, stride]"),
        ("[-1, 1, Conv, [32, 3, 2, 1]]", "Conv's arguments are"),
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
