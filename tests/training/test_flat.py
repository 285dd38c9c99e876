"""The flat buffer: every tensor is aligned for cuDNN, and what a checkpoint holds does not depend on the layout."""

import pytest
import torch
from gpu_cases import model_file
from helpers import ROOT, last_tensors, relative_error
from hypothesis import given, strategies

import train
from models import detector
from models.definition import read_definition
from models.detector import DetectionModel
from utils import torch_utils
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.training.optimization import updater
from utils.training.optimization.flat import FlatModel, Layout

MODELS = sorted(path.stem for path in (ROOT / "configs" / "models").glob("*.yaml"))


@pytest.mark.parametrize("model_name", MODELS)
def test_every_tensor_is_aligned(model_name, tmp_path):
    definition = read_definition(str(model_file(model_name, tmp_path)))
    for class_count in (1, 2, 3, 7, 80):
        with torch.device("meta"):  # offsets need no values
            model = DetectionModel(definition, [str(number) for number in range(class_count)])
        flat = FlatModel(model, torch.channels_last)
        tensors = [*flat.parameters, *(buffer for name, buffer in model.named_buffers() if "running_" in name)]
        assert len({tensor.storage_offset() for tensor in tensors}) == len(tensors)
        assert [tensor.shape for tensor in tensors if tensor.storage_offset() * 4 % 64] == []


shapes = strategies.one_of(*(strategies.tuples(*[strategies.integers(1, 5)] * rank) for rank in (0, 1, 2, 4)))


@given(strategies.lists(shapes, max_size=5), strategies.sampled_from([torch.channels_last, torch.contiguous_format]))
def test_the_stored_form_has_no_gaps_and_is_channels_last(tensor_shapes, memory_format):
    tensors = [torch.rand(shape) for shape in tensor_shapes]
    layout = Layout(tensors, memory_format)
    flat = layout.flatten(tensors, torch.device("cpu"))
    in_stored_order = [tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor for tensor in tensors]
    assert layout.to_stored(flat).tolist() == [
        value for tensor in in_stored_order for value in tensor.flatten().tolist()
    ]
    assert torch.equal(layout.from_stored(layout.to_stored(flat)), flat)
    assert all(torch.equal(view, tensor) for view, tensor in zip(layout.views(flat), tensors, strict=True))


def test_the_layout_for_apples_gpu_never_gives_batch_norm_channels_last(tiny, interrupt, monkeypatch):
    """A run begins channels-last and resumes in that layout, with frozen layers, and ends as if it had not changed."""
    settings = tiny | {"cfg": None, "weights": DEMO_WEIGHTS, "fix_statistics": False, "epochs": 1, "precision": "fp32"}
    whole = train.run(**settings, name="whole")
    interrupt(lambda state: state.step == 1, **settings)

    for_apple = torch_utils.memory_format(torch.device("mps"))
    for module in (torch_utils, detector, updater):
        monkeypatch.setattr(module, "memory_format", lambda device: for_apple)
    contiguous = []

    def note(module, inputs):
        if isinstance(module, torch.nn.BatchNorm2d):
            contiguous.append(inputs[0].is_contiguous())

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        resumed = train.run(resume="runs/train/exp")
    assert set(contiguous) == {True}
    expected, found = (last_tensors(run["save_dir"])["muon_momentum"] for run in (whole, resumed))
    assert relative_error(found, expected) < 1e-2
