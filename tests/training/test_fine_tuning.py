import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import yaml
from foreign import YOLOV5_YAML, random_detector, save_yolov5
from helpers import (
    PRETRAINED,
    ROOT,
    SHARED,
    TINY_MODEL,
    clean,
    last_tensors,
    needs_pretrained,
    relative_error,
    same_tensors,
    write,
)

import train
import val
from models.definition import read_definition
from models.detector import DetectionModel
from models.importers.restore import stored_definition
from models.transfer import load_backbone, transfer_weights
from tools import make_scenes
from utils.errors import InputError
from utils.settings.resolve import resolve_settings
from utils.settings.training import Request
from utils.storage.checkpoints import Checkpoint, load_checkpoint
from utils.storage.pretrained import SCENES
from utils.storage.run_folders import DEMO_WEIGHTS

TIMM_MODEL = """\
backbone:
  - [-1, 1, Timm, [{}]]
  - [0, 1, Stage, [8]]
  - [0, 1, Stage, [16]]
head:
  - [[1, 2], 1, Head, []]
"""


@pytest.fixture(scope="module")
def yolov5_file(tmp_path_factory):
    model = random_detector(yaml.safe_load(YOLOV5_YAML), ["cat", "star", "dog"])
    return save_yolov5(tmp_path_factory.mktemp("start") / "theirs.pt", model)


@pytest.fixture
def tuning(tiny, yolov5_file):
    return tiny | {"cfg": None, "weights": yolov5_file, "imgsz": 128, "epochs": 2}


def changed_layers(result, start):
    weights = load_checkpoint(Path(result["weights"])).weights
    floats = [key for key, tensor in weights.items() if tensor.is_floating_point()]
    return sorted({int(key.split(".")[1]) for key in floats if not torch.equal(weights[key], start[key])})


@pytest.mark.parametrize("layout", [TINY_MODEL, YOLOV5_YAML, "base: yolox_nano"], ids=["ours", "yolov5", "yolox"])
def test_adding_a_class_keeps_the_boxes_and_the_old_classes_scores(layout):
    old = random_detector(yaml.safe_load(layout), ["cat", "dog", "Cow"])
    new = DetectionModel(old.definition, ["cow", "new", "cat", "dog"]).eval()
    transfer_weights(new, Checkpoint({}, list(old.names), 64, {}, "", {}, old.state_dict()), Path("old"))
    images = torch.rand(1, 3, 128, 128)
    before, after = old.cells(images), new.cells(images)
    torch.testing.assert_close(after.boxes_xyxy, before.boxes_xyxy)
    torch.testing.assert_close(after.scores()[..., [2, 3, 0]], before.scores())
    torch.testing.assert_close(after.logits().sigmoid(), after.scores())


@pytest.mark.parametrize(
    ("freeze", "changed"),
    [
        (0, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13]),
        (13, [13]),
        ([9, 1, 2], [0, 3, 4, 5, 6, 7, 8, 12, 13]),
        ([], [4, 5, 6, 7, 8, 9, 12, 13]),
    ],
)
def test_frozen_layers_keep_their_weights_and_statistics(tuning, freeze, changed):
    result = train.run(**tuning, freeze=freeze)
    start = random_detector(yaml.safe_load(YOLOV5_YAML), "abc").state_dict()
    start |= {key: torch.zeros(1) for key in start if key.startswith("model.13.")}
    assert changed_layers(result, start) == changed


def test_sgd_takes_a_pretrained_rate_that_is_given(tiny):
    settings = tiny | {"cfg": None, "weights": DEMO_WEIGHTS, "optimizer": "SGD", "epochs": 1, "batch_size": 24}
    name = "model.12.conv.weight"
    start = load_checkpoint(DEMO_WEIGHTS).weights[name]
    full, tenth = (
        last_tensors(train.run(**settings, **rate)["save_dir"])[f"live.{name}"] - start
        for rate in ({}, {"pretrained_rate": 0.1})
    )
    assert tenth.norm() / full.norm() == pytest.approx(0.1, rel=0.05)


def test_an_older_sgd_run_repeats_without_the_settings_that_it_ignored(tmp_path):
    for version, rate in ((3, None), (4, 0.2)):
        file = write(tmp_path / "opt.yaml", f"format: {version}\noptimizer: SGD\npretrained_rate: 0.2")
        assert resolve_settings(Request, {"hyp": file}).pretrained_rate == rate


def test_our_weights_for_other_classes_are_free_to_change(tiny, shapes, tmp_path):
    flags = tiny | {"cfg": None, "weights": DEMO_WEIGHTS, "epochs": 1}
    other = write(tmp_path / "a.yaml", f"path: {shapes.parent}\ntrain: images/train\nnames: [a, b, c, star]")
    near, far = train.run(**flags), train.run(**flags | {"data": other})
    assert (near.freeze, near.pretrained_rate, near.fix_statistics) == ((4,), 0.2, True)
    assert (far.freeze, far.pretrained_rate, far.fix_statistics) == ((0,), 0.7, False)
    key = "model.12.bn.running_mean"
    old = load_checkpoint(DEMO_WEIGHTS).weights[key].float()
    assert [torch.equal(last_tensors(result.save_dir)[key], old) for result in (near, far)] == [True, False]


def test_the_generated_start_beats_scratch_with_the_same_recipe(tiny):
    scratch, started = (
        train.run(**tiny | {"cfg": None, "epochs": 10, "weights": weights}) for weights in ("", "scenes_n")
    )
    assert started["map50_95"] > scratch["map50_95"] + 0.05
    assert (started.mosaic, started.start_size, started.freeze) == (scratch.mosaic, scratch.start_size, (0,))
    assert load_checkpoint(Path(started["weights"])).origins == []


def test_the_generated_start_can_be_made_again_and_names_no_path(tmp_path, monkeypatch):
    made = tmp_path / "made.safetensors"
    monkeypatch.setattr("sys.argv", ["make_scenes", "--scenes", "8", "--epochs", "1", "--out", str(made)])
    monkeypatch.setattr(make_scenes, "VAL_SCENES", 4)
    make_scenes.main()
    new, shipped = load_checkpoint(made), load_checkpoint(SCENES)
    assert (stored_definition(new, made), new.names) == (stored_definition(shipped, SCENES), shipped.names)
    assert (new.settings["data"], new.settings["project"]) == ([], "runs/train")
    assert SCENES.stat().st_size < 5e6


def test_fixed_statistics_give_the_gradients_of_batch_norm():
    model, images = random_detector(yaml.safe_load(YOLOV5_YAML), "ab"), torch.rand(2, 3, 64, 64)
    expected = torch.autograd.grad(model(images)["logits"].sum(), list(model.parameters()))
    for module in model.modules():
        module.training = not isinstance(module, torch.nn.BatchNorm2d)
    found = torch.autograd.grad(model(images)["logits"].sum(), list(model.parameters()))
    assert max(map(relative_error, found, expected)) < 1e-2


def test_the_head_cannot_be_frozen(tuning):
    with pytest.raises(InputError, match="Use --freeze 13 or less"):
        train.run(**tuning, freeze=14)


def test_the_origin_is_kept_through_further_runs(tuning, capsys):
    second = train.run(**tuning | {"weights": train.run(**tuning)["weights"]})
    (origin,) = load_checkpoint(Path(second["weights"])).origins
    assert origin["name"] == "YOLOv5 (theirs.pt)"
    messages = capsys.readouterr().err
    assert messages.count(f"whose licence is {origin['licence']}") == 2
    assert "from scratch" not in messages


def test_a_fine_tune_resumes_exactly_without_its_start(tuning, yolov5_file, interrupt, tmp_path):
    whole = train.run(**tuning, name="whole")
    interrupt(lambda state: state.step == 4, **tuning | {"weights": shutil.copy(yolov5_file, tmp_path)})
    (tmp_path / yolov5_file.name).unlink()
    resumed = train.run(resume=True)
    assert same_tensors(last_tensors(resumed["save_dir"]), last_tensors(whole["save_dir"]))
    assert load_checkpoint(Path(resumed["weights"])).origins


def test_a_fine_tune_runs_on_two_ranks(tuning, capfd):
    train.run(**tuning | {"device": "cpu,cpu", "epochs": 1}, sync_bn=True)
    assert "DDP over 2 ranks" in clean(capfd.readouterr().err)


def test_a_yolov5_yaml_trains_from_scratch_with_a_word_of_advice(tiny, tmp_path, capsys):
    cfg = write(tmp_path / "v5.yaml", re.sub(r"anchors:\n(  - .*\n)+", "anchors: 2\n", YOLOV5_YAML))
    result = train.run(**tiny | {"cfg": cfg, "imgsz": 128, "epochs": 2})
    assert val.run(weights=result["weights"], device="cpu")["images"] == 9
    assert len(re.findall("from scratch on 24 images.* --weights auto", capsys.readouterr().err)) == 1


@needs_pretrained
@pytest.mark.parametrize("file", ["yolox_nano.pth", "yolov5n.pt"])
def test_published_weights_learn_real_data_at_once(file):
    flags = {"data": SHARED / "bccd", "imgsz": 160, "epochs": 2, "device": "cpu", "noplots": True}
    assert train.run(**flags, weights=PRETRAINED / file)["map50_95"] > 0.2


def test_a_timm_backbone_comes_from_a_folder_that_is_not_needed_afterwards(tiny, tmp_path):
    source = timm.create_model("resnet10t").state_dict()
    write(tmp_path / "imagenet" / "model.safetensors", safetensors.torch.save(source))
    cfg = write(tmp_path / "timm.yaml", TIMM_MODEL.format("resnet10t, imagenet"))
    result = train.run(**tiny | {"cfg": cfg, "epochs": 1}, freeze=1)
    shutil.rmtree(tmp_path / "imagenet")
    checkpoint = load_checkpoint(Path(result["weights"]))
    assert torch.equal(checkpoint.weights["model.0.network.layer3.0.conv1.weight"], source["layer3.0.conv1.weight"])
    assert "resnet10t" in checkpoint.origins[0]["name"]
    assert val.run(weights=result["weights"], device="cpu")["images"] == 9
    assert train.run(**tiny | {"cfg": None, "epochs": 1}, weights=result["weights"])["epochs"] == 1
    with pytest.raises(InputError, match=r"imagenet: is no folder with resnet10t's model\.safetensors"):
        train.run(**tiny | {"cfg": cfg})


def test_a_timm_backbone_comes_from_the_hub():
    model = DetectionModel(read_definition(str(ROOT / "configs" / "models" / "resnet18.yaml")), "a")
    try:
        load_backbone(model, set())
    except Exception as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("the model hub cannot be reached")
    assert model.origins == [{"name": "timm/resnet18.a1_in1k", "licence": "apache-2.0"}]
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True).eval()
    images = torch.rand(1, 3, 64, 64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    torch.testing.assert_close(
        model.eval().model[0](images)[32], reference((images - mean) / std)[-1], atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TIMM_MODEL.format("resnt18"), "timm.yaml:2: timm has no model 'resnt18'. Did you mean 'resnet18'?"),
        (TIMM_MODEL.format("vit_tiny_patch16_224"), "timm.yaml:2: vit_tiny_patch16_224 cannot be a backbone"),
        (TIMM_MODEL.format("resnet10t").replace("[16]", "[12]"), "timm.yaml:4: the backbone has no stage at stride 12"),
        (TIMM_MODEL.format("resnet10t").replace("Stage, [16]", "Conv, [16]"), "timm.yaml:4: Timm must be layer 0"),
    ],
)
def test_a_wrong_backbone_names_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_definition(str(write(tmp_path / "timm.yaml", text)))
