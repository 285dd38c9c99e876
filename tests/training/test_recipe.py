"""The choices that a run makes from its data, its device and its time."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml
from helpers import PRETRAINED, needs_pretrained, record, results, write
from hypothesis import given, strategies

import train
from models.definition import read_definition
from models.dino import DinoSection
from utils.core.tiling import Framing
from utils.errors import InputError
from utils.settings.resolve import resolve_settings
from utils.settings.training import Plan, Request
from utils.settings.values import TileSize
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.training import plan
from utils.training.costs import Costs
from utils.training.object_sizes import ObjectSizes
from utils.training.plan import _choose_crop as choose_crop
from utils.training.plan import _choose_imgsz as choose_imgsz
from utils.training.plan import _choose_mosaic as choose_mosaic
from utils.training.plan import _choose_scale as choose_scale

NANO, DINO = read_definition("yolox_nano"), read_definition("dino_n")
GPU = Costs(torch.device("cuda"), seconds=None, may_measure=False)


class Known(Costs):
    nominal_speed = 1.1e11  # two cores, or a slow GPU


def cpu(seconds=None):
    return Known(torch.device("cpu"), seconds, may_measure=False)


def apple(seconds=None):
    return Known(torch.device("mps"), seconds, may_measure=False)


def request(**flags):
    return resolve_settings(Request, flags)


def images(side, count=500, size=(2000, 1500)):
    """Each has one square object of that side."""
    return [record([0, 0, side, side], size=size)] * count


def stored_settings(result):
    return yaml.safe_load(Path(result["save_dir"], "opt.yaml").read_text())


@pytest.mark.parametrize(
    ("records", "definition", "costs", "imgsz", "reason"),
    [
        (images(900), NANO, cpu(), 320, "under 144 px.\n"),
        (images(100), NANO, cpu(), 640, "under 32 px.\n"),
        (images(150), DINO, cpu(), 640, "under 48 px.\n"),
        (images(20), NANO, cpu(), 1024, "a CPU is slow beyond it"),
        (images(10), NANO, GPU, 1280, "try --tile"),
        (images(10, size=(500, 400)), NANO, cpu(), 512, "the images have no more pixels"),
        (images(10, size=(100, 80)), NANO, cpu(), 128, "the images have no more pixels"),
        (images(20), NANO, cpu(20), 320, "--time is too short for more"),
        (images(20), DINO, cpu(300), 544, "--time is too short for more"),
        (images(20), DINO, apple(300), 544, "--time is too short for more"),
        (images(20, count=100_000), DINO, cpu(), 352, "the feature cache holds no more"),
    ],
)
def test_the_image_size_follows_the_objects_within_its_limits(records, definition, costs, imgsz, reason, capsys):
    assert choose_imgsz(records, ObjectSizes.of(records), definition, TileSize.of(0), costs) == imgsz
    assert reason in capsys.readouterr().err


def test_tiles_keep_the_scale_of_their_images():
    records = images(10)
    assert choose_imgsz(records, ObjectSizes.of(records), NANO, TileSize.of(400), cpu()) == 416


def test_a_rare_class_weighs_as_much_as_a_common_one():
    objects = ObjectSizes.of([*images(800, count=99), record([0, 0, 40, 40], [1], size=(2000, 1500))])
    assert (objects.small_side(), objects.share_longer_than(0.1)) == pytest.approx((0.02, 0.5))


def test_large_objects_get_neither_crops_nor_mosaics():
    small, large = ObjectSizes.of(images(100)), ObjectSizes.of(images(1950))
    assert [choose_crop(*case, 32, False) for case in ((small, 640), (small, 320), (large, 640))] == [320, 0, 0]
    assert (choose_mosaic(small, 320, 0, False), choose_mosaic(large, 320, 0, False)) == (1, 0)


def test_a_crop_grows_with_the_size_for_a_few_large_objects_but_not_to_the_whole_image():
    def crop(large_side, imgsz):
        return choose_crop(ObjectSizes.of([*images(100, count=93), *images(large_side, count=7)]), imgsz, 32, False)

    assert [crop(900, 768), crop(900, 1024), crop(1400, 960)] == [448, 576, 576]


@pytest.mark.parametrize(("crop", "batch_size"), [(0, 8), (160, 8), (384, 6), (448, 4), (960, 4)])
def test_a_step_takes_fewer_crops_where_they_are_large(crop, batch_size):
    assert plan._crops_in_a_step(crop) == batch_size


def test_a_fine_tune_zooms_more_where_one_class_has_many_sizes():
    varied = ObjectSizes.of([*images(50), *images(500)])
    by_class = ObjectSizes.of([record([0, 0, 50, 50], [0]), record([0, 0, 500, 500], [2])])
    assert (choose_scale(varied, True), choose_scale(varied, False), choose_scale(by_class, True)) == (0.35, 0.2, 0.2)


@given(strategies.integers(1, 1500), strategies.integers(1, 40))
def test_a_chosen_crop_holds_the_objects(side, cells):
    imgsz = 32 * cells
    crop = choose_crop(ObjectSizes.of(images(side, count=1)), imgsz, 32, False)
    assert crop % 32 == 0 and crop < imgsz
    assert not crop or crop >= side / 2000 * imgsz - 0.5


def test_features_are_cached_on_a_cpu_that_has_the_time():
    def is_cached(costs):
        return plan._choose_feature_cache(request(), DINO.encoder, images(100), Framing(640), costs)

    assert [is_cached(costs) for costs in (cpu(), cpu(600), cpu(60), GPU)] == [True, True, False, False]
    assert [is_cached(costs) for costs in (apple(), apple(600), apple(6000))] == [True, True, False]


@pytest.mark.parametrize(
    ("count", "costs", "name"),
    [
        (500, GPU, "dino_n"),
        (500, apple(60), "yolox_nano"),
        (500, cpu(), "dino_n"),
        (500, cpu(600), "dino_n"),
        (500, cpu(60), "yolox_nano"),
        (20_000, cpu(600), "yolox_nano"),
        (500, cpu(15), "scenes_n"),
    ],
)
def test_the_start_follows_the_device_and_the_time(count, costs, name, monkeypatch, capsys):
    monkeypatch.setattr(plan, "published_weights", lambda name: None)
    monkeypatch.setattr(DinoSection, "published_weights", lambda self: None)
    monkeypatch.setattr(plan, "usable_cores", lambda: 2)
    assert plan.choose_start(request(weights="auto"), images(100, count), costs) == name
    assert name in capsys.readouterr().err


def test_offline_the_start_is_the_best_that_is_at_hand(monkeypatch):
    monkeypatch.setattr(plan, "is_at_hand", lambda name: name == "yolox_s")
    assert plan.choose_start(request(data="a"), images(100), GPU) == "yolox_s"


def test_auto_goes_on_offline_and_resumes_by_the_same_command(tiny, interrupt, capsys):
    flags = tiny | {"cfg": None, "weights": "auto", "imgsz": "auto", "epochs": 1}
    interrupt(lambda state: state.step == 2, **flags)
    assert "starting from scenes_n, which has seen no photos" in capsys.readouterr().err
    stored = stored_settings(train.run(**flags, resume=True))
    assert (stored["weights"], stored["imgsz"], stored["filter_decay"]) == ("scenes_n", 128, 6)


@needs_pretrained
def test_auto_brings_the_defaults_of_the_start_that_it_chooses(tiny, tmp_path, monkeypatch):
    shutil.copy(PRETRAINED / "yolox_nano.pth", tmp_path)
    monkeypatch.setattr(plan, "_is_affordable", lambda *_: False)
    stored = stored_settings(train.run(**tiny | {"cfg": None, "weights": "auto", "epochs": 1}))
    assert (Path(stored["weights"]).stem, stored["filter_decay"]) == ("yolox_nano", 1)


def test_the_demos_start_is_scenes_n_unless_a_model_is_named(tmp_path):
    def weights(**flags):
        return plan.choose_start(request(**flags), [], cpu())

    assert (weights(), weights(weights=None), weights(weights=""), weights(cfg="s")) == ("scenes_n", "scenes_n", "", "")
    assert weights(hyp=write(tmp_path / "old.yaml", "format: 4\nweights: null")) == ""
    with pytest.raises(InputError, match="--weights auto chooses the model too"):
        train.run(weights="auto", cfg="s")


@pytest.mark.parametrize(
    ("side", "seconds", "flags", "patch"),
    [
        (224, 600, {}, 12),
        (224, 100, {}, 16),
        (480, 6000, {}, 15),
        (2000, 6000, {}, None),
        (224, None, {}, None),
        (224, 600, {"imgsz": 224}, None),
        (224, 600, {"patch": 28}, 28),
    ],
)
def test_spare_time_gives_small_images_finer_tokens(side, seconds, flags, patch):
    asked, records = request(data="any", **flags), images(side / 20, size=(side, side))
    assert plan.choose_patch(asked, "dino_n", records, cpu(seconds)) == patch
    assert plan.choose_patch(request(data="any"), "yolox_nano", records, cpu(seconds)) is None


def test_a_run_on_crops_trains_on_small_images_and_stores_the_full_size(tiny):
    result = train.run(**tiny | {"imgsz": 128, "start_size": 1, "epochs": 1}, crop=50)
    assert results(result["save_dir"])[0]["imgsz"] == "64"
    assert (stored_settings(result)["imgsz"], stored_settings(result)["crop"]) == (128, 64)


@pytest.mark.parametrize(("cores", "adam_lr", "crop"), [(2, 0.025, 160), (64, 0.01, 0)])
def test_a_brief_run_takes_quicker_steps(tiny, monkeypatch, cores, adam_lr, crop):
    monkeypatch.setattr(plan, "usable_cores", lambda: cores)
    stored = stored_settings(train.run(**tiny | {"imgsz": 256, "epochs": 1}, time="15s"))
    assert (stored["adam_lr"], stored["crop"]) == (adam_lr, crop)


def test_the_demo_is_short_unless_told_otherwise():
    assert plan.choose_time(request()).seconds <= 90
    assert plan.choose_time(request(epochs=3)) is plan.choose_time(request(data="a")) is None


def test_a_plan_has_no_blank_and_the_request_is_kept_beside_it(tiny):
    flags = tiny | {"cfg": None, "weights": DEMO_WEIGHTS, "imgsz": "auto", "start_size": None, "epochs": 1}
    result = train.run(**flags)
    stored, asked = (yaml.safe_load(Path(result.save_dir, name).read_text()) for name in ("opt.yaml", "request.yaml"))
    assert [key for key in Plan.__annotations__ if stored[key] in (None, "auto")] == []
    assert (stored["imgsz"], stored["start_size"], asked["imgsz"], asked["start_size"]) == (128, 1, "auto", None)


@pytest.mark.parametrize("definition", [NANO, DINO], ids=["detector", "encoder"])
def test_a_measured_forecast_grows_with_the_images(definition):
    costs = Costs(torch.device("cpu"), 60)

    def seconds(count):
        if definition.encoder:
            return costs.encoder_seconds(definition.encoder, images(100, count), Framing(640))
        return costs.network_seconds(definition, images(100, count), 640)

    assert seconds(20) == pytest.approx(2 * seconds(10)) != 0


@pytest.mark.parametrize(("imgsz", "first_size"), [(256, 256), (512, 320), (1280, 640)])
def test_a_new_models_images_grow_from_half_their_size_but_not_from_tiny(tiny, interrupt, imgsz, first_size):
    interrupt(lambda state: True, **tiny | {"imgsz": imgsz, "start_size": None, "batch_size": 1})
    assert stored_settings({"save_dir": "runs/train/exp"})["start_size"] * imgsz == first_size
