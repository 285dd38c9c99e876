"""Assignment, loss, optimizer and schedule."""

import math
from dataclasses import replace

import pytest
import torch
from helpers import record
from hypothesis import given
from hypothesis import strategies as st

from models.definition import read_definition
from models.detector import DetectionModel
from models.heads import Grid
from utils.tasks.box_assignment import assign
from utils.tasks.box_loss import NORMALIZER, BoxCriterion
from utils.tasks.loss_terms import TaskLoss
from utils.tasks.task import BOXES
from utils.training.bench import fixed_plan
from utils.training.optimization.optimizer import orthogonalize
from utils.training.optimization.updater import WeightUpdater
from utils.training.schedule import Schedule, start_zoom
from utils.training.state import RunState

GRIDS = [Grid(8, 12, 8), Grid(4, 6, 16)]
CENTERS = torch.cat([grid.centers_xy(torch.device("cpu")) for grid in GRIDS])
GUESSES = torch.cat([CENTERS - 10, CENTERS + 10], 1)[None]
LOGITS = torch.full((1, len(CENTERS), 2), -4.0)
SETTINGS = fixed_plan()


def box_sums(boxes, logits, grids, true_boxes, true_classes):
    outputs = {"boxes_xyxy": boxes, "logits": logits}
    return BoxCriterion()(outputs, {"boxes_xyxy": true_boxes, "classes": true_classes}, grids)


@given(x=st.floats(0, 95), y=st.floats(0, 63), width=st.floats(0.5, 96), height=st.floats(0.5, 64))
def test_any_object_gets_a_cell_near_it(x, y, width, height):
    box = torch.tensor([x, y, min(x + width, 96), min(y + height, 64)])
    truth = torch.stack([torch.zeros(4), box])[None]
    objects, quality, *_ = assign(GUESSES, LOGITS, GRIDS, truth, torch.tensor([[-1, 1]]))
    chosen = quality[0] > 0
    assert chosen.any()
    assert (objects[0, chosen] == 1).all()
    assert ((CENTERS[chosen] >= box[:2] - 6) & (CENTERS[chosen] <= box[2:] + 6)).all()


def test_a_contested_cell_goes_to_the_better_fit():
    truth = torch.tensor([[[24.0, 24, 48, 48], [26, 26, 46, 46]]])
    objects, quality, *_ = assign(GUESSES, -LOGITS, GRIDS, truth, torch.tensor([[0, 1]]))
    cell = 4 * 12 + 4  # centred on (36, 36)
    assert (objects[0, cell], quality[0, cell]) == (1, pytest.approx(1))


def test_loss_by_hand():
    # Only one cell is near the object, and it covers half of it: IoU and GIoU are 0.5.
    boxes = torch.tensor([[[0.0, 0, 8, 4]] * 25])
    logits = torch.full((1, 25, 1), -50.0)
    logits[0, 0] = torch.tensor(0.75).logit()
    sums = box_sums(boxes, logits, [Grid(5, 5, 8)], torch.tensor([[[0.0, 0, 8, 8]]]), torch.tensor([[0]]))
    entropy = -(0.5 * math.log(0.75) + 0.5 * math.log(0.25))
    expected = {"box": 0.5 * 0.5, "cls": entropy * 0.25**2, NORMALIZER: 0.5}
    assert {name: total.item() for name, total in sums.items()} == pytest.approx(expected, rel=1e-5)


def test_a_batch_with_no_objects_only_lowers_the_scores():
    boxes, logits = GUESSES.clone().requires_grad_(), LOGITS.clone().requires_grad_()
    sums = box_sums(boxes, logits, GRIDS, torch.zeros(1, 8, 4), torch.full((1, 8), -1))
    sum(sums.values()).backward()
    assert sums[NORMALIZER] == 0
    assert (boxes.grad == 0).all()
    assert (logits.grad > 0).all()


@pytest.mark.parametrize("shape", [(32, 288), (96, 32)])
@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_orthogonalize_keeps_directions_and_levels_sizes(shape, scale):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    (result,) = orthogonalize([left * torch.logspace(0, -1.5, 32) * scale @ right])
    inner = left.T @ result @ right.T
    assert ((inner.diag() > 0.6) & (inner.diag() < 1.3)).all()
    assert (inner - inner.diag().diag()).abs().max() < 0.02


def test_a_step_that_is_not_finite_changes_nothing():
    model = DetectionModel(read_definition("n"), "a")
    updater = WeightUpdater(model, SETTINGS, [TaskLoss(BOXES.criterion(SETTINGS), model.head)], "fp16")

    def step(images):
        before = {key: tensor.clone() for key, tensor in updater.state_tensors().items()}
        sums = dict.fromkeys(["box", "cls", NORMALIZER], updater.model(images)["logits"].mean())
        updater.backward(sums)
        updater.update(sums, 1, torch.tensor([1, 0.01, 0.5, 0.5]))
        return {key for key, tensor in updater.state_tensors().items() if not torch.equal(tensor, before[key])}

    assert set(updater.state_tensors()) - step(torch.rand(2, 3, 64, 64)) == {"skipped_in_a_row"}
    assert step(torch.full((2, 3, 64, 64), torch.nan)) == {"skipped_in_a_row", "loss_scale"}
    assert updater.ema_state.isfinite().all()
    assert "live.model.0.conv.weight" in step(torch.rand(2, 3, 64, 64))


def test_the_recipe_scales_with_the_length_of_the_run():
    def at(progress, steps):
        schedule = Schedule(replace(SETTINGS, epochs=steps // 100, close_mosaic_share=0.05), 100, 0.5)
        state = RunState(step=int(progress * steps), progress=progress)
        return schedule.hyperparameters(state), schedule.phase(state, state.step)

    for progress in (0.01, 0.5, 0.95):
        (short, short_phase), (long, long_phase) = at(progress, 2000), at(progress, 200_000)
        assert short_phase == long_phase
        assert short.lr_multiplier == pytest.approx(long.lr_multiplier, rel=0.05)
        assert short.ema_weight == pytest.approx(100 * long.ema_weight, rel=0.05)
        assert short.weight_decay == pytest.approx(100 * long.weight_decay, rel=0.05)
        assert short.batch_norm_momentum > long.batch_norm_momentum
    assert (at(0.01, 2000)[1], at(0.95, 2000)[1]) == ((0.5, True), (1, False))


@pytest.mark.parametrize(
    ("imgsz", "start_size", "object_side", "first_size"),
    [
        (256, 0.5, 100, 128),
        (1280, 0.5, 6, 1000),
        (640, 0.5, 2, 640),
    ],
)
def test_where_images_start_to_grow(imgsz, start_size, object_side, first_size):
    records = [record([[0, 0, object_side, object_side]], size=(1000, 800))]
    assert start_zoom(records, fixed_plan(imgsz=imgsz, start_size=start_size)) * imgsz == pytest.approx(first_size)


def test_the_clock_fits_the_schedule_into_the_time():
    schedule, state, left = Schedule(SETTINGS, 100, 0.5), RunState(), 60.0
    while state.progress < 1:
        seconds = 0.05 + 0.15 * state.progress  # steps slow down
        left -= seconds + (2 if state.step % 100 == 50 else 0)  # and validations interrupt them
        previous, state.progress = state.progress, schedule.progress_after(state, seconds, left)
        state.step += 1
    assert 0 <= left < 0.2
    assert previous > 0.99


def crowded_batch():
    torch.manual_seed(0)
    model = DetectionModel(read_definition("n"), "ab")
    corners = torch.rand(2, 50, 2) * 100
    truth = torch.cat([corners, corners + 25], 2), torch.randint(-1, 2, (2, 50))
    outputs = model(torch.rand(2, 3, 128, 128))
    return outputs["boxes_xyxy"], outputs["logits"], model.head.grids(128, 128), *truth


def test_a_gpu_that_computes_the_padding_too_gets_the_same_gradients(monkeypatch):
    arguments = crowded_batch()

    def gradients():
        return torch.autograd.grad(sum(box_sums(*arguments).values()), arguments[:2])

    sparse = gradients()
    for module in ("box_assignment", "box_loss"):
        monkeypatch.setattr(f"utils.tasks.{module}.worth_computing", lambda mask: slice(None))
    torch.testing.assert_close(gradients(), sparse)
    assert sparse[0].any()


def test_objects_are_assigned_in_parts_as_they_would_be_at_once(monkeypatch):
    arguments = crowded_batch()
    at_once = assign(*arguments)
    monkeypatch.setattr("utils.tasks.box_assignment.OBJECTS_AT_ONCE", 14)
    torch.testing.assert_close(assign(*arguments), at_once)
