"""What makes an INT8 file fast in ONNX Runtime: its maps stay integers from one convolution to the next."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from models.blocks import C3, Bottleneck, Conv
from utils.core.extras import import_onnxruntime
from utils.export.graph import tracing
from utils.export.int8 import quantize
from utils.inference.backends.exported import network_floats
from utils.storage.card import ModelCard


@pytest.mark.parametrize("act", [nn.SiLU, nn.LeakyReLU])
def test_maps_stay_integers_through_activations_sums_and_joins(act, tmp_path):
    torch.manual_seed(0)
    bottleneck = Bottleneck(16, 16, True, 1, 1.0, act=act, separable=True)
    network = nn.Sequential(Conv(3, 16, 3, act=act), C3(16, 16, 16, [bottleneck], act=act), nn.Conv2d(16, 4, 1))
    batches = list(np.random.default_rng(0).integers(256, size=(4, 1, 32, 32, 3), dtype=np.uint8))
    images = network_floats(batches[0])
    with tracing():
        for _ in range(50):  # batch norm learns its statistics
            network(torch.from_numpy(images))
        expected = network.eval()(torch.from_numpy(images)).numpy()
        torch.onnx.export(network, torch.from_numpy(images), tmp_path / "a.onnx", input_names=["images"], dynamo=False)
    model = onnx.load(tmp_path / "a.onnx")
    quantize(model, ModelCard(("a",), 32, 32), batches, quantize_outputs=True)

    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as_run.onnx")
    runner = runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    (found,) = runner.run(None, {"images": images})
    assert (found - expected).std() < 0.1 * expected.std()
    counts = Counter(node.op_type for node in onnx.load(tmp_path / "as_run.onnx").graph.node)
    assert (counts["QLinearConv"], counts["QuantizeLinear"]) == (7, 1)
