"""The GPU path's code, run on the CPU: no host reads, splitting a batch, and the check of the precision."""

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from helpers import relative_error, results

import train
from models.definition import read_definition
from models.detector import DetectionModel
from utils.devices.precision import PrecisionSupport, choose_precision
from utils.devices.ranks import Ranks
from utils.errors import LookonceError
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.tasks.batch import Batch
from utils.tasks.loss_terms import TaskLoss
from utils.tasks.task import BOXES
from utils.training.bench import fixed_plan
from utils.training.optimization.updater import WeightUpdater
from utils.training.parallel.graphs import EAGER_STEPS, GraphedStep
from utils.training.parallel.memory import BatchSplitter, bytes_per_image, fitting_batch_size
from utils.training.parallel.network import MixedPrecision
from utils.training.teacher.keeping import KeepingLoss


def parts(device, keep_classes=False):
    torch.manual_seed(0)
    model = DetectionModel(read_definition("n"), "ab").to(device)
    plan = fixed_plan(keep_classes=keep_classes)
    network = MixedPrecision(model)
    losses = [TaskLoss(BOXES.criterion(plan), model.head)]
    if keep_classes:
        losses.append(KeepingLoss(DEMO_WEIGHTS, model, [0, 2, 3], 1, torch.device(device)))
    run = SimpleNamespace(
        network=network,
        losses=losses,
        updater=WeightUpdater(model, plan, losses, "fp32"),
        ranks=Ranks(),
        splitter=BatchSplitter(network, may_split=True),
    )
    corners = torch.rand(6, 8, 2) * 40
    images = torch.randint(256, (6, 64, 96, 3), dtype=torch.uint8)
    targets = {"boxes_xyxy": torch.cat([corners, corners + 20], 2), "classes": torch.randint(-1, 2, (6, 8))}
    return run, Batch(images, targets).map(lambda tensor: tensor.to(device))


def fail_above(monkeypatch, most):
    """Make the network run out of memory, for real, on more than `most` images."""
    forward = DetectionModel.forward

    def hungry(self, images, features=None):
        if len(images) > most and torch.is_grad_enabled():
            torch.empty(2**60, dtype=torch.uint8)
        return forward(self, images, features)

    monkeypatch.setattr(DetectionModel, "forward", hungry)


@pytest.mark.parametrize("keep_classes", [False, True])
def test_a_whole_step_reads_nothing_from_the_device(keep_classes):
    """Meta tensors have shapes and no values, so any read, or any shape that depends on values, raises."""
    run, batch = parts("meta", keep_classes)
    train.train_step(run, batch, torch.ones(4, device="meta"))
    with pytest.raises(RuntimeError, match="meta"):
        run.updater.check_health()


def test_network_assignment_and_loss_compile_as_one_graph():
    run, batch = parts("cpu")
    compiled = torch.compile(train.loss_sums, fullgraph=True, backend="eager")
    arguments = run, run.network, batch
    torch.testing.assert_close(train.loss_sums(*arguments), compiled(*arguments))


def test_a_graph_is_replayed_on_each_steps_own_inputs(monkeypatch):
    """With a stand-in for CUDA. test_cuda.py captures a real graph."""
    cuda = MagicMock()
    monkeypatch.setattr(torch, "cuda", cuda)
    calls = []
    step = GraphedStep(lambda *inputs: calls.append(inputs), reset=pytest.fail)
    for number in range(EAGER_STEPS + 3):
        value = torch.tensor([number])
        step(Batch(value, {"first": value + 10, "second": value + 20}, value + 25), value + 30)
    assert (len(calls), cuda.CUDAGraph().replay.call_count) == (EAGER_STEPS + 1, 3)
    captured = Batch(value, {"first": value + 10, "second": value + 20}, value + 25), value + 30
    assert calls[-1] == captured


def test_the_pieces_of_a_batch_add_up_to_its_gradient(monkeypatch):
    gradients = []
    for most, pieces in ((6, 1), (2, 4)):
        run, batch = parts("cpu")
        run.network.eval()  # batch norm would differ between pieces
        fail_above(monkeypatch, most)
        monkeypatch.setattr(
            WeightUpdater, "update", lambda self, *_: gradients.append(self.model.model[0].conv.weight.grad)
        )
        train.train_step(run, batch, torch.ones(4))
        assert run.splitter.pieces == pieces
    assert relative_error(*gradients) < 1e-4


def test_a_run_goes_on_after_running_out_of_memory(tiny, monkeypatch, capsys):
    fail_above(monkeypatch, 3)
    assert len(results(train.run(**tiny)["save_dir"])) == 4
    assert "ran out of memory. Each batch now goes through in pieces of 2" in capsys.readouterr().err
    fail_above(monkeypatch, 0)
    with pytest.raises(LookonceError, match=r"ran out of memory on 1 .*--imgsz"):
        train.run(**tiny)


def test_running_out_of_memory_outside_a_step_is_explained(tiny, monkeypatch):
    monkeypatch.setattr(DetectionModel, "folded", lambda self: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(LookonceError, match=r"cpu ran out of memory.*--resume"):
        train.run(**tiny)


def test_batch_size_minus_one_follows_the_memory(tiny):
    model = DetectionModel(read_definition("n"), "a")
    per_image = bytes_per_image(model, 640)
    assert per_image == pytest.approx(4 * bytes_per_image(model, 320))
    assert per_image > 16 * 320 * 320 * 4 * 2  # the stem alone keeps two such maps
    assert [fitting_batch_size(model, 640, images * per_image, 64) for images in (0, 9, 50, 9000)] == [1, 4, 16, 64]
    assert load_checkpoint(Path(train.run(**tiny | {"batch_size": -1})["weights"])).settings["batch_size"] == 8


def test_a_precision_that_gives_nan_falls_back(tiny, monkeypatch, capsys):
    forward = DetectionModel.forward
    monkeypatch.setattr(
        DetectionModel,
        "forward",
        lambda self, x, _: forward(self, x * (torch.nan if torch.is_autocast_enabled("cpu") else 1)),
    )
    assert results(train.run(**tiny, precision="bf16")["save_dir"])[-1]["train/box_loss"]
    assert "bf16 gives a loss of nan" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "amx", "expected"),
    [("AMD EPYC", False, "bf16"), ("Intel Xeon", False, "fp32"), ("Intel Xeon", True, "bf16")],
)
def test_a_cpu_takes_bf16_only_where_it_is_faster(monkeypatch, name, amx, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name}, raising=False)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert choose_precision("auto", [PrecisionSupport.of(torch.device("cpu"))]) == expected


def test_training_with_the_images_on_the_device(tiny):
    host, device = (results(train.run(**tiny, augment_on=where)["save_dir"]) for where in ("host", "device"))
    assert float(device[0]["train/box_loss"]) == pytest.approx(float(host[0]["train/box_loss"]), rel=0.1)
