"""Sets that label only some classes, and --keep-classes, whose classes no set labels."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import last_tensors, results, same_tensors, write

import train
import val
from models.heads import Grid
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.cutouts import cut_into_tiles
from utils.datasets.load import Edits, load_dataset
from utils.errors import InputError
from utils.settings.resolve import resolve_settings
from utils.settings.training import Request
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.tasks.box_loss import BoxCriterion
from utils.tasks.task import BOXES
from utils.training.bench import fixed_plan
from utils.training.loader.augment import Augmenter
from utils.training.loader.batches import Batches, Phase
from utils.training.loader.repeats import repeat_factors


@pytest.fixture
def halves(shapes):
    """The same images twice: labelled for the first class, and for the other three."""
    names = load_dataset(str(shapes)).names
    text = f"path: {shapes.parent}\n{shapes.read_text()}\nrename: "
    return [
        str(write(Path(f"{index}.yaml"), text + str(dict.fromkeys(gone, ""))))
        for index, gone in enumerate((names[1:], names[:1]))
    ]


def test_a_class_that_a_set_lacks_is_no_error_in_its_images(halves, shapes, capsys):
    flags = {"weights": DEMO_WEIGHTS, "noplots": True}
    assert val.run(halves, **flags)["map50_95"] == pytest.approx(val.run(shapes, **flags)["map50_95"], abs=1e-6)
    assert "does not label" in capsys.readouterr().err
    assert val.run(halves, **flags, complete_labels=True)["map50_95"] < 0.8 * val.run(shapes, **flags)["map50_95"]


def test_two_names_for_one_thing_leave_no_set_partly_labelled(halves):
    names = load_dataset(halves).names
    joined = load_dataset(halves, edits=Edits(rename=[f"{name}=thing" for name in names]))
    assert {record.labelled_classes for record in joined.records} == {None}


@pytest.mark.parametrize("tile", [0, 64])
def test_in_a_mosaic_each_cell_learns_only_what_its_own_image_labels(halves, tile):
    dataset, framing = load_dataset(halves), Framing(96, tile)
    settings = fixed_plan(batch_size=6, imgsz=96)
    records = cut_into_tiles(dataset.splits["train"], framing)
    augmenter = Augmenter(settings, records, ImageCache(framing, max_bytes=0), dataset.names)
    plan = Batches(settings, augmenter, BOXES, 32).plan(0, Phase(1, mixing=True))

    grid = Grid(plan.size[1] // 8, plan.size[0] // 8, 8)
    centers = grid.centers_xy(torch.device("cpu"))
    logits = torch.zeros(6, len(centers), 4, requires_grad=True)
    outputs = {"logits": logits, "boxes_xyxy": torch.cat([centers - 8, centers + 8], 1).expand(6, -1, -1)}
    targets = {name: torch.from_numpy(array) for name, array in plan.targets.items()}
    BoxCriterion(classes_overlap=True)(outputs, targets, [grid])["cls"].backward()
    kinds = set()
    for sample, gradient in zip(plan.samples, logits.grad.numpy(), strict=True):
        for patch in sample.layers[0]:
            is_inside = ((centers.numpy() >= patch.window[:2]) & (centers.numpy() < patch.window[2:])).all(1)
            is_labelled = np.isin(range(4), list(patch.record.labelled_classes))
            assert (gradient[is_inside][:, is_labelled] != 0).all()
            assert (gradient[is_inside][:, ~is_labelled] <= 0).all()  # a neighbour's small object may reach over
            kinds.add(patch.record.labelled_classes)
    assert len(kinds) == 2


@pytest.mark.parametrize("keep_classes", [False, True])
def test_a_labelled_object_is_of_no_unlabelled_class_unless_classes_are_kept(keep_classes):
    grid = Grid(8, 8, 8)
    centers = grid.centers_xy(torch.device("cpu"))
    logits = torch.zeros(1, len(centers), 2, requires_grad=True)
    outputs = {"logits": logits, "boxes_xyxy": torch.cat([centers - 8, centers + 8], 1)[None]}
    targets = {
        "boxes_xyxy": torch.tensor([[[12.0, 12, 28, 28]]]),
        "classes": torch.tensor([[0]]),
        "patches_xyxy": torch.tensor([[[0.0, 0, 64, 64]]]),
        "unlabelled": torch.tensor([[[False, True]]]),
    }
    settings = resolve_settings(Request, {"weights": "yolox_nano", "keep_classes": keep_classes})
    BOXES.criterion(settings)(outputs, targets, [grid])["cls"].backward()
    taught = centers[logits.grad[0, :, 1] != 0]
    if keep_classes:
        assert len(taught) == 0
    else:
        assert [20, 20] in taught.tolist() and ((taught >= 12) & (taught <= 28)).all()


def test_an_empty_image_is_drawn_less_often_only_where_another_set_labels_more(halves):
    records = load_dataset(halves).splits["train"]
    is_empty = np.array([not len(record.labels) for record in records])
    factors = repeat_factors(records, rare_share=0)
    assert is_empty.any() and (factors[is_empty] == 0.15).all() and (factors[~is_empty] == 1).all()

    first_set = [record for record in records if record.labelled_classes == records[0].labelled_classes]
    complete = load_dataset(halves, edits=Edits(complete_labels=True)).splits["train"]
    assert repeat_factors(first_set, rare_share=0) is None and repeat_factors(complete, rare_share=0) is None


def test_a_run_from_before_partial_labels_takes_its_sets_as_complete():
    assert resolve_settings(Request, {"hyp": write(Path("opt.yaml"), "format: 5\n")}).complete_labels


@pytest.fixture
def new_class(shapes):
    """Settings that teach the demo's weights one of its shapes under a new name, with no label on the rest."""
    first, *rest = load_dataset(str(shapes)).names
    start = shutil.copy(DEMO_WEIGHTS, "start.safetensors")
    rename = [f"{first}=new", *(f"{name}=" for name in rest)]
    return {"data": shapes, "rename": rename, "weights": start, "imgsz": 128, "device": "cpu", "noplots": True}


def test_kept_classes_are_still_found_and_the_new_one_is_learnt(new_class, shapes):
    result = train.run(**new_class, keep_classes=True, epochs=25)
    old_names = load_checkpoint(DEMO_WEIGHTS).names
    assert load_checkpoint(Path(result.best)).names == [*old_names, "new"]
    before, after = (
        val.run(shapes, weights=one, imgsz=128, noplots=True)["map50"] for one in (DEMO_WEIGHTS, result.best)
    )
    assert after > 0.9 * before and result["map50"] > 0.5
    assert float(results(result.save_dir)[-1]["train/keep_loss"]) > 0


def test_keeping_classes_turns_the_decay_off_unless_it_is_set(new_class):
    assert train.run(**new_class, keep_classes=True, epochs=1).filter_decay == 0
    assert train.run(**new_class, keep_classes=True, epochs=1, filter_decay=2).filter_decay == 2


def test_a_run_that_keeps_classes_resumes_exactly_when_its_start_is_gone(new_class, interrupt):
    flags = new_class | {"keep_classes": True, "epochs": 2}
    whole = train.run(**flags)
    interrupt(lambda state: state.step == 3, **flags)
    Path(flags["weights"]).unlink()
    assert same_tensors(last_tensors(train.run(resume=True).save_dir), last_tensors(whole.save_dir))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"weights": ""}, "needs weights"),
        ({"rename": []}, "none would be lost"),
        ({"single_cls": True}, "Leave one out"),
    ],
)
def test_keeping_classes_is_refused_where_it_means_nothing(new_class, flags, message):
    with pytest.raises(InputError, match=message):
        train.run(**new_class | flags, keep_classes=True)
