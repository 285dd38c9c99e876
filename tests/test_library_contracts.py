"""Places where our code must agree with what torch, MLflow and MOTChallenge do."""

import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from dino_samples import dino_model
from helpers import write
from moving import found
from torch.utils._python_dispatch import TorchDispatchMode

from models import detector, fusion
from models.definition import read_definition
from utils import torch_utils
from utils.devices.cudnn import true_fp32
from utils.reporting.loggers.mlflow_log import MlflowLog
from utils.storage.run_folders import BEST
from utils.tasks.box_assignment import MOST_CELLS, Assignment
from utils.training.parallel.memory import is_out_of_memory
from utils.video.outputs.tables import RowFile, mot_rows


@pytest.mark.parametrize("is_cached", [False, True])
def test_with_dinov2_no_batch_norm_gets_channels_last_in_the_layout_for_apples_gpu(tmp_path, monkeypatch, is_cached):
    for_apple = torch_utils.memory_format(torch.device("mps"))
    for module in (torch_utils, detector, fusion):
        monkeypatch.setattr(module, "memory_format", lambda device: for_apple)
    model = detector.DetectionModel(read_definition(str(dino_model(tmp_path))), ["a"])
    model.move_to(torch.device("cpu"))
    norms = {name: module for name, module in model.named_modules() if isinstance(module, torch.nn.BatchNorm2d)}
    contiguous = {}
    for name, norm in norms.items():
        norm.register_forward_pre_hook(lambda _, given, name=name: contiguous.update({name: given[0].is_contiguous()}))
    cached = torch.rand(2, 4, 4, model.encoder.section.feature_channels).permute(0, 3, 1, 2)
    model(torch_utils.network_input(torch.zeros(2, 64, 64, 3, dtype=torch.uint8)), cached if is_cached else None)
    assert contiguous == dict.fromkeys(norms, True)


def test_cells_by_object_need_no_index_copy_which_older_mps_lacks():
    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            assert "index_copy" not in str(operator)
            return operator(*args, **kwargs or {})

    wanted = torch.arange(MOST_CELLS)[None]
    assignment = Assignment(wanted, torch.ones(1, MOST_CELLS), torch.tensor([1]), wanted, wanted < 2)
    with Refusing():
        cells, quality = assignment.by_object(torch.zeros(1, 2))
    assert cells[0].tolist() == [[0] * MOST_CELLS, wanted[0].tolist()] and quality.sum(2).tolist() == [[0, 2]]


def test_a_buffer_too_large_for_apples_gpu_is_out_of_memory():
    assert is_out_of_memory(RuntimeError("Invalid buffer size: 18.75 GB"))


@pytest.mark.parametrize("allowed", [False, True])
def test_other_code_can_read_allow_tf32_while_it_is_off(allowed, monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "allow_tf32", allowed)
    with true_fp32(torch.device("cuda")):
        assert cudnn.allow_tf32 is False
    assert cudnn.allow_tf32 is allowed


@pytest.mark.parametrize("failing", ["log_artifact", "log_batch"])
def test_mlflows_run_is_ended_after_a_failure_whose_message_shows_no_key(failing, tmp_path, monkeypatch, capsys):
    client = MagicMock()
    client.create_run().info.run_id = "7"
    getattr(client, failing).side_effect = OSError("http://host/?sig=s3cret failed, with url: /?sig=s3cret/api")
    monkeypatch.setattr("utils.reporting.loggers.mlflow_log.require", lambda *_: None)
    monkeypatch.setitem(sys.modules, "mlflow", MagicMock(MlflowClient=lambda: client))
    monkeypatch.setitem(sys.modules, "mlflow.entities", MagicMock())
    write(tmp_path / BEST, "weights")
    MlflowLog(tmp_path, {"epochs": 1}, is_resumed=False).close(finished=True)
    client.set_terminated.assert_called_once_with("7", "FINISHED")
    said = capsys.readouterr().err
    assert said.count("without MLflow") == 1 and "s3cret" not in said


def test_motchallenges_pixels_count_from_one(tmp_path):
    stage, frame = RowFile(tmp_path / "a.txt", mot_rows), SimpleNamespace(number=1)
    stage.process(frame, found([[0, 0, 10, 20]]).with_columns(track_id=np.array([1])))
    stage.close(failed=False)
    assert (tmp_path / "a.txt").read_text().startswith("1,1,1.00,1.00,10.00,20.00,")
