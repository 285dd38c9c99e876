"""Fused blocks give what the plain operators give."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from models.blocks import Conv
from models.cpu_inference import ACTIVATIONS, fuse_for_cpu
from models.definition import read_definition
from models.detector import DetectionModel
from utils.export.graph import tracing

GEOMETRIES = [{}, {"stride": 2}, {"groups": 2}, {"kernel": 3, "groups": 8}, {"kernel": 3, "dilation": 2}]
LAYOUTS = [torch.channels_last, torch.contiguous_format]


def folded_block(geometry, act=nn.SiLU):
    torch.manual_seed(0)
    block = Conv(8, 16, **geometry, act=act)
    for tensor in (block.bn.weight, block.bn.bias, block.bn.running_mean, block.bn.running_var):
        nn.init.uniform_(tensor, 0.5, 3)
    block.eval().fold()
    return block.requires_grad_(False)


def test_a_fused_block_follows_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert fuse_for_cpu(nn.Sequential(folded_block({})))(torch.randn(1, 8, 128, 160)).dtype == torch.bfloat16


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("act", [*ACTIVATIONS, nn.LeakyReLU])
def test_a_fused_block_gives_the_plain_outputs(geometry, act):
    block = folded_block(geometry, act)
    fused = fuse_for_cpu(nn.Sequential(block))
    for count in (0, 1, 3):
        for layout in LAYOUTS:
            x = torch.randn(count, 8, 128, 160).contiguous(memory_format=layout)
            torch.testing.assert_close(fused(x), block(x), rtol=1e-4, atol=1e-4)


def test_a_fused_model_serves_several_threads_and_sizes():
    model = DetectionModel(read_definition("yolox_nano"), ["a"])
    plain, fused = model.folded(), fuse_for_cpu(model.folded())
    batches = [torch.rand(1, 3, height, 384) for height in (64, 128, 192, 128)]
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(fused, batches)), list(map(plain, batches)))


def test_a_trace_of_a_fused_block_holds_plain_operators():
    block = folded_block({})
    with tracing():
        traced = torch.jit.trace(fuse_for_cpu(nn.Sequential(block)), torch.randn(1, 8, 128, 160))
    assert "mkldnn" not in str(traced.inlined_graph)
