"""Models with a frozen DINOv2. Most tests take two blocks of random weights, so that they need no download."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from blocks_data import write_blocks
from dino_samples import DINO_SECTION, dino_model
from helpers import (
    PRETRAINED,
    ROOT,
    SAMPLE,
    TINY_MODEL,
    clean,
    last_tensors,
    needs_pretrained,
    relative_error,
    results,
    same_boxes,
    same_tensors,
    write,
)

import detect
import export
import lookonce
import train
import val
from models.definition import read_definition
from models.detector import DetectionModel
from models.dino import Dino
from models.fusion import on_feature_grid
from models.importers.restore import open_checkpoint, restore_model
from models.transfer import load_encoder, transfer_weights
from utils.core.files import cache_folder
from utils.core.tiling import Framing
from utils.datasets.cache import ImageCache
from utils.datasets.load import load_dataset
from utils.errors import InputError, LookonceError
from utils.export.outliers import even_out_channels
from utils.storage import disk_cache
from utils.storage.checkpoints import FROZEN_FILE, load_checkpoint
from utils.storage.run_folders import BEST, LAST
from utils.torch_utils import network_input
from utils.training import conclusion
from utils.training.loader import feature_cache, feature_warp
from utils.training.loader.augment import Patch, Sample
from utils.training.loader.feature_cache import FeatureCache
from utils.training.loader.feature_warp import FeatureWarp

FOLDER = Path("runs", "train", "exp")


@pytest.fixture(scope="module")
def dino(tiny, tmp_path_factory):
    return tiny | {"cfg": dino_model(tmp_path_factory.mktemp("dino")), "start_size": 1, "epochs": 2}


@pytest.fixture(scope="module")
def trained(dino, tmp_path_factory):
    return Path(train.run(**dino | {"epochs": 25}, project=tmp_path_factory.mktemp("run"))["weights"])


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return cache_folder() / "features-1"


@pytest.fixture
def passes(monkeypatch):
    """The batch size of each pass through DINOv2, but for those that time a finished model."""
    monkeypatch.setattr(conclusion, "_measure_cost", lambda *_: 0)
    sizes, forward = [], Dino.forward
    monkeypatch.setattr(Dino, "forward", lambda self, images: sizes.append(len(images)) or forward(self, images))
    return sizes


def published_or_skip(network):
    try:
        weights, origin = network.section.published_weights()
    except LookonceError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("the model hub cannot be reached")
    network.load_state_dict(weights)
    return origin


def test_the_published_weights_give_the_features_that_timm_gives(tmp_path):
    timm = pytest.importorskip("timm")
    section = read_definition(
        str(write(tmp_path / "m.yaml", "base: dino_n\ndino: {patch: 14, blocks: [2, 3]}"))
    ).encoder
    network = Dino(section)
    assert published_or_skip(network) == {"name": "DINOv2 (facebook/dinov2-small)", "licence": "Apache-2.0"}
    try:
        reference = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True).eval()
    except OSError:
        pytest.skip("timm's copy of DINOv2 cannot be downloaded")
    images = torch.nn.functional.interpolate(torch.rand(1, 3, 20, 20), (518, 518), mode="bilinear")
    with torch.no_grad():
        normalized = (images - network.mean) / network.std
        maps = reference.forward_intermediates(normalized, indices=[1, 2], intermediates_only=True, stop_early=True)
    expected = torch.cat([torch.nn.functional.layer_norm(m.permute(0, 2, 3, 1), (384,), eps=1e-6) for m in maps], 3)
    assert relative_error(network(images).permute(0, 2, 3, 1), expected) < 0.01


@needs_pretrained
def test_dino_n_by_name_starts_as_yolox_nano_and_records_both_licences(shapes, tmp_path):
    published_or_skip(Dino(read_definition("dino_n").encoder))
    shutil.copy(PRETRAINED / "yolox_nano.pth", tmp_path)
    result = train.run(data=shapes, weights="dino_n", imgsz=64, epochs=1, device="cpu", noplots=True)
    origins = load_checkpoint(Path(result["weights"])).origins
    assert [origin["name"] for origin in origins] == ["YOLOX (yolox_nano.pth)", "DINOv2 (facebook/dinov2-small)"]

    checkpoint = open_checkpoint(tmp_path / "yolox_nano.pth")
    models = [DetectionModel(read_definition(name), checkpoint.names).eval() for name in ("yolox_nano", "dino_n")]
    for model in models:
        load_encoder(model, transfer_weights(model, checkpoint, tmp_path).tensor_names)
    images = torch.rand(1, 3, 64, 96)
    torch.testing.assert_close(models[1](images), models[0](images))
    with pytest.raises(InputError, match="dino_n: is a start for training"):
        detect.run(weights="dino_n")


def test_it_learns_and_validation_from_the_cache_scores_as_val_does(trained):
    stored = load_checkpoint(trained)
    assert stored.metrics["map50"] > 0.1
    assert stored.weights["fusion.to_classes.weight"].abs().max() > 0
    assert val.run(weights=trained, device="cpu")["map50"] == pytest.approx(stored.metrics["map50"], abs=0.02)


def test_a_checkpoint_alone_runs_and_trains_on(dino, tmp_path, capsys):
    cfg = dino_model(tmp_path / "model")
    folder = Path(train.run(**dino | {"cfg": cfg, "epochs": 1})["save_dir"])
    assert not (folder / "weights" / FROZEN_FILE).exists()
    for file in (BEST, LAST):
        shutil.copy(folder / file, tmp_path)
    shutil.rmtree(cfg.parent)
    for file in (BEST, LAST):
        assert len(lookonce.load(file.name, device="cpu", conf_thres=0)(SAMPLE))
    assert len(lookonce.load(BEST.name, device="cpu", conf_thres=0, tile=256, augment=True)(SAMPLE))
    again = train.run(**dino | {"cfg": None, "epochs": 1, "noplots": False}, weights=BEST.name, single_cls=True)
    assert Path(again["save_dir"], "report.html").exists()
    assert len(load_checkpoint(Path(again["weights"])).origins) == 1


@pytest.mark.parametrize("is_cached", [True, False])
def test_frequent_saves_leave_the_frozen_part_out_and_resume_exactly(dino, interrupt, own_cache, is_cached):
    settings = dino | {"feature_cache": is_cached, "mixup": 0.5}
    interrupt(lambda state: state.step == 4, **settings)
    with safetensors.safe_open(FOLDER / LAST, "pt") as file:
        assert not [key for key in file.keys() if "encoder." in key]  # noqa: SIM118
    alone = Path(shutil.copy(FOLDER / LAST, "."))
    with pytest.raises(InputError, match=f"needs that run's {FROZEN_FILE} beside it"):
        load_checkpoint(alone)

    assert own_cache.exists() == is_cached
    shutil.rmtree(own_cache, ignore_errors=True)
    train.run(resume=True)
    whole = train.run(**settings, name="whole")
    assert same_tensors(last_tensors(FOLDER), last_tensors(whole["save_dir"]))


def test_each_image_goes_through_dino_once_and_damage_costs_only_time(dino, own_cache, passes):
    first = train.run(**dino, fliplr=0)
    entries = sorted(own_cache.iterdir())
    assert len(entries) == sum(passes) == 24 + 9

    entries[0].write_bytes(b"")
    entries[1].write_bytes(entries[1].read_bytes()[:1000])
    flipped = bytearray(entries[2].read_bytes())
    flipped[5000] ^= 1
    entries[2].write_bytes(flipped)
    passes.clear()
    second = train.run(**dino, fliplr=0)
    assert sum(passes) == 3
    assert same_tensors(last_tensors(first["save_dir"]), last_tensors(second["save_dir"]))


def test_a_cache_that_cannot_be_written_costs_only_a_warning(dino, own_cache, passes, capsys):
    write(own_cache, "a file in the folder's place")
    settings = dino | {"epochs": 1, "fliplr": 0}
    blocked = train.run(**settings)
    assert capsys.readouterr().err.count("cannot be written, or its disk is nearly full") == 1
    assert sum(passes) > 24 + 9
    own_cache.unlink()
    assert same_tensors(last_tensors(blocked["save_dir"]), last_tensors(train.run(**settings)["save_dir"]))


def test_the_cache_leaves_a_nearly_full_disk_to_the_checkpoints(dino, own_cache, monkeypatch):
    monkeypatch.setattr(feature_cache, "free_bytes", lambda: 5e8)
    assert Path(train.run(**dino | {"epochs": 1})["weights"]).exists()
    assert not own_cache.exists()


def test_the_cache_is_bounded_and_a_set_beyond_it_runs_live(dino, own_cache, monkeypatch, capsys):
    train.run(**dino | {"epochs": 1}, fliplr=0)
    one_set = sum(map(os.path.getsize, own_cache.iterdir()))
    monkeypatch.setitem(disk_cache.MAX_BYTES, "features", 1.2 * one_set)
    train.run(**dino | {"epochs": 1, "imgsz": 80}, fliplr=0)
    assert one_set < sum(map(os.path.getsize, own_cache.iterdir())) <= 1.2 * one_set

    larger = dino | {"epochs": 1, "imgsz": 160}
    assert results(train.run(**larger)["save_dir"])
    assert "DINOv2 runs in every step, as its features would take" in capsys.readouterr().err
    with pytest.raises(InputError, match="--feature-cache"):
        train.run(**larger, feature_cache=True)


def test_features_move_with_the_pixels(dino, shapes, monkeypatch):
    monkeypatch.setattr(feature_warp, "CHANNEL_DROPOUT", 0)
    model = DetectionModel(read_definition(str(dino["cfg"])), "a")
    load_encoder(model, ())
    network = model.encoder
    records = load_dataset(str(shapes)).splits["train"]
    images = ImageCache(Framing(128), 1e8)
    warp = FeatureWarp(FeatureCache(model, "fp32", images), records)
    record = records[0]
    width, height = images.size(record)

    def live(pixels):
        inputs = network_input(torch.from_numpy(pixels.copy()[None]))
        return on_feature_grid(network(inputs), inputs)

    def warped(matrix, mirrored=False):
        patch = Patch(record, np.array(matrix, float), (0, 0, width, height), mirrored)
        return warp.render([Sample([[patch]], np.eye(3))], (width, height))

    plain = live(images.get(record))
    assert relative_error(warped([[1, 0, 0], [0, 1, 0]]), plain) < 0.02
    shifted = warped([[1, 0, 32], [0, 1, -16]])
    assert relative_error(shifted[..., :-1, 2:], plain[..., 1:, :-2]) < 0.02
    assert not shifted[..., :2].any()

    mirrored = live(images.get(record)[:, ::-1])
    only_moved = relative_error(plain.flip(3), mirrored)
    assert relative_error(warped([[-1, 0, width], [0, 1, 0]], mirrored=True), mirrored) < only_moved / 2


def test_two_ranks_share_the_cache_and_train(dino, own_cache, capfd):
    train.run(**dino | {"device": "cpu,cpu"}, fliplr=0)
    clean(capfd.readouterr().err)
    assert len(list(own_cache.iterdir())) == 24 + 9
    assert load_checkpoint(FOLDER / BEST).weights["fusion.to_classes.weight"].any()


@pytest.mark.parametrize(
    "options",
    [{"include": "onnx", "dynamic": True}, {"include": "openvino"}, {"include": "torchscript"}],
    ids=lambda options: options["include"],
)
def test_exports_find_what_torch_finds(trained, options, tmp_path):
    (path,) = export.run(weights=trained, out=tmp_path, **options)
    shape = {"imgsz": 160} if options.get("dynamic") else {"square": True}
    found, expected = (lookonce.load(file, conf_thres=0.01, max_det=5, **shape)(SAMPLE) for file in (path, trained))
    assert same_boxes(found, expected, pixels=0.5)


def test_evening_out_shrinks_the_outliers_and_keeps_the_features(trained):
    network = restore_model(load_checkpoint(trained), trained).encoder
    norm = network.blocks[0].mlp_norm
    norm.weight[7] = 50
    images = np.random.default_rng(0).integers(0, 256, (1, 80, 80, 3), np.uint8)
    before = network(network_input(torch.from_numpy(images)))
    even_out_channels(network, [images])
    assert norm.weight[7] / norm.weight.median() < 10
    assert relative_error(network(network_input(torch.from_numpy(images))), before) < 1e-4


@pytest.mark.parametrize("form", ["onnx", "openvino"])
def test_int8_covers_the_transformer_too(trained, shapes, form, tmp_path):
    (path,) = export.run(weights=trained, out=tmp_path, include=form, int8=True)
    size = sum(file.stat().st_size for file in tmp_path.rglob("best_int8*") if file.is_file())
    assert size < 0.4 * 4 * sum(tensor.numel() for tensor in load_checkpoint(trained).weights.values())
    scores = [val.run(weights=file, data=shapes, square=True, noplots=True)["map50"] for file in (path, trained)]
    assert scores[0] == pytest.approx(scores[1], abs=0.05)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("blocks: [1, 2]", "blocks: [0, 2]", r"m.yaml:11: expected 1 to 12, but found '0'"),
        ("blocks: [1, 2]", "blocks: []", "m.yaml:11: the list is empty"),
        ("add_to: [1, 2]", "add_to: [3]", "m.yaml:14: expected 0 to 2"),
        ("patch: 20", "pacth: 20", "m.yaml:12: unknown key 'pacth'. Did you mean 'patch'"),
        ("  patch: 20\n", "", "m.yaml:8: dino lacks patch"),
        ("size: small", "size: base", "does not hold the weights of facebook/dinov2-base"),
        ("blocks: [1, 2]", "blocks: [3]", "is damaged, or does not hold the weights"),
        ("weights: ", "weights: ./gone", "is no folder with DINOv2's model.safetensors"),
    ],
)
def test_mistakes_in_the_dino_section_are_explained(dino, tmp_path, old, new, message):
    text = TINY_MODEL + DINO_SECTION.format(dino["cfg"].parent)
    with pytest.raises(InputError, match=message):
        train.run(**dino | {"cfg": write(tmp_path / "m.yaml", text.replace(old, new))})


def test_a_run_stored_in_format_5_opens_and_resumes(tmp_path):
    """It has DINOv2, crops and a teacher. Its frozen weights repeat, so that the archive is small."""
    write_blocks(tmp_path / "blocks")
    write_blocks(tmp_path / "more", range(20, 24))
    with zipfile.ZipFile(ROOT / "tests" / "stored" / "format5" / "run.zip") as archive:
        archive.extractall(FOLDER)
    stored = load_checkpoint(FOLDER / BEST).metrics["map50"]
    assert stored > 0.2
    assert val.run(weights=FOLDER / BEST, device="cpu", noplots=True)["map50"] == pytest.approx(stored, abs=0.02)
    resumed = train.run(resume=True)
    assert resumed["map50"] > 0.3
    assert (resumed.crop, resumed.feature_cache, len(results(FOLDER))) == (48, True, 20)


def test_classes_are_kept_from_the_cached_features(trained, shapes, passes):
    first, *rest = load_dataset(str(shapes)).names
    rename = [f"{first}=new", *(f"{name}=" for name in rest)]
    flags = {"data": shapes, "rename": rename, "weights": trained, "batch_size": 8, "device": "cpu", "noplots": True}
    train.run(**flags, keep_classes=True, epochs=1)
    passes.clear()
    result = train.run(**flags, keep_classes=True, epochs=3)
    assert float(results(result.save_dir)[-1]["train/keep_loss"]) > 0
    assert not passes
