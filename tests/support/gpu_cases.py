"""What must hold on a GPU. test_fake_cuda.py runs these cases on fake tensors, and test_cuda.py on a real card.

Each of the two gives a fixture `gpus`, with `never_waiting()`: inside it, an operation that waits for the GPU raises.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from dino_samples import dino_model
from helpers import ROOT, SAMPLE, last_tensors, relative_error, results, same_boxes, write
from shape_samples import TASKS, weights_for

import lookonce
import train
import val
from utils.datasets.shapes import write_shapes
from utils.devices.precision import device_precisions
from utils.storage.run_folders import DEMO_WEIGHTS

FAMILIES = ["n", "yolox_nano", "yolov5n", "resnet18"]
# A short model of each family, with every kind of block that the family has. Fake tensors are slow.
SHORT_MODELS = {
    "ours": """
backbone: [[-1, 1, Conv, [16, 6, 4]], [-1, 1, Conv, [16, 3, 2]], [-1, 1, Residual, []], [-1, 1, Conv, [16, 3, 2]]]
head: [[-1, 1, Upsample, [2]], [[-1, 2], 1, Add, []], [[-1, 3], 1, Head, []]]
""",
    "yolox": """
separable: true
backbone: [[-1, 1, Focus, [8, 3]], [-1, 1, Conv, [16, 6, 4]], [-1, 1, SPP, [16, [5, 9]]], [-1, 1, C3, [16]]]
head: [[[3], 1, YoloxHead, [16]]]
""",
    "yolov5": """
backbone: [[-1, 1, Conv, [16, 6, 4]], [-1, 1, Conv, [16, 3, 2]], [-1, 1, C3, [16]], [-1, 1, Conv, [16, 3, 2]]]
head: [[-1, 1, SPPF, [16, 5]], [-1, 1, Upsample, [2]], [[-1, 2], 1, Concat, []], [[-1, 4], 1, Detect, [nc, 3]]]
""",
    "dino": None,  # dino_samples.py has it
    "timm": """
backbone: [[-1, 1, Timm, [test_resnet, none]], [0, 1, Stage, [8]]]
head: [[-1, 1, Conv, [16, 1]], [[2], 1, Head, []]]
""",
}


def short_model(family, folder):
    if family == "dino":
        return dino_model(folder)
    if family == "timm":
        pytest.importorskip("timm")
    return write(folder / f"short_{family}.yaml", SHORT_MODELS[family])


def model_file(family, folder):
    """The timm family's is a copy that downloads nothing."""
    if family != "resnet18":
        return family
    pytest.importorskip("timm")
    text = (ROOT / "configs" / "models" / "resnet18.yaml").read_text()
    assert "a1_in1k, hub]" in text
    return write(folder / "resnet18.yaml", text.replace("a1_in1k, hub]", "a1_in1k, none]"))


def skip_without(precision):
    if precision not in device_precisions(torch.device("cuda", 0)):
        pytest.skip("this card lacks that precision")


def first_losses(result):
    row = results(result["save_dir"])[0]
    return [float(row["train/box_loss"]), float(row["train/cls_loss"])]


class GpuCases:
    @pytest.fixture
    def one_step(self, tmp_path_factory):
        """Settings for a run of one step and one validation."""
        data = write_shapes(tmp_path_factory.mktemp("few"), {"train": 4, "val": 2}, (128, 96))[-1]
        return {"data": data, "imgsz": 96, "batch_size": 4, "epochs": 1, "noplots": True, "augment_on": "host"}

    @pytest.fixture
    def steps_never_wait(self, gpus, monkeypatch):
        def guarded(function):
            def call(*arguments):
                with gpus.never_waiting():
                    return function(*arguments)

            return call

        for name in ("to_device", "train_step"):
            monkeypatch.setattr(train, name, guarded(getattr(train, name)))

    @pytest.mark.parametrize("family", SHORT_MODELS)
    def test_each_family_trains_validates_and_detects_in_each_precision(
        self, family, one_step, steps_never_wait, tmp_path, capsys
    ):
        settings = one_step | {"cfg": short_model(family, tmp_path)}
        on_cpu = train.run(**settings, device="cpu", precision="fp32")
        for precision in device_precisions(torch.device("cuda", 0)):
            on_gpu = train.run(**settings, device="0", precision=precision)
            assert f"batch 4, {precision}\n" in capsys.readouterr().err  # no fall-back
            assert first_losses(on_gpu) == pytest.approx(first_losses(on_cpu), rel=1e-3 if precision == "fp32" else 0.2)

        options = {"conf_thres": 0.0001, "max_det": 5}
        expected = lookonce.load(on_cpu["weights"], device="cpu", **options)(SAMPLE)
        for half in (False, True):
            found = lookonce.load(on_cpu["weights"], device="0", enable_fp16=half, **options)(SAMPLE)
            assert found.conf.tolist() == pytest.approx(expected.conf.tolist(), rel=0.1 if half else 1e-3)

    @pytest.mark.parametrize(
        "recipe",
        [
            {"optimizer": "Muon", "weights": DEMO_WEIGHTS, "cfg": None},
            {"optimizer": "SGD"},
            {"optimizer": "AdamW", "label_smoothing": 0.1},
            {"augment_on": "device", "mixup": 1},
        ],
        ids=lambda recipe: " ".join(recipe),
    )
    def test_each_recipe_gives_the_gradient_of_the_cpu(self, recipe, tiny, one_step, steps_never_wait):
        settings = one_step | {"cfg": tiny["cfg"], "precision": "fp32"} | recipe
        on_cpu, on_gpu = (last_tensors(train.run(**settings, device=device)["save_dir"]) for device in ("cpu", "0"))
        momentum = "velocity" if recipe.get("optimizer") == "SGD" else "adam_mean"
        assert relative_error(on_gpu[momentum], on_cpu[momentum]) < 0.02

    @pytest.mark.parametrize("predict", TASKS)
    def test_each_task_gives_the_gradient_and_the_shapes_of_the_cpu(self, predict, tiny, one_step, steps_never_wait):
        data = write_shapes(Path("set"), {"train": 4, "val": 2}, (128, 96), predict)[-1]
        settings = one_step | {"data": data, "cfg": tiny["cfg"], "predict": predict, "precision": "fp32"}
        settings |= {"augment_on": "device", "degrees": 30}
        on_cpu, on_gpu = (last_tensors(train.run(**settings, device=device)["save_dir"]) for device in ("cpu", "0"))
        assert relative_error(on_gpu["adam_mean"], on_cpu["adam_mean"]) < 0.02

        flags = {"weights": weights_for(predict), "augment": True, "noplots": True}
        expected, found = (val.run(data, **flags, device=device)["map50_95"] for device in ("cpu", "0"))
        assert found == pytest.approx(expected, abs=0.01) and expected > 0

    @pytest.mark.parametrize(("first", "second"), [("0", "cpu"), ("cpu", "0")])
    def test_a_run_resumes_on_another_device(self, gpus, tiny, interrupt, first, second):
        settings = tiny | {"epochs": 2, "precision": "fp32", "augment_on": "host"}
        whole = train.run(**settings, name="whole")
        interrupt(lambda state: state.step == 4, **settings | {"device": first})
        resumed = train.run(resume="runs/train/exp", device=second)
        expected, found = (last_tensors(run["save_dir"])["muon_momentum"] for run in (whole, resumed))
        assert relative_error(found, expected) < 0.05

    def test_validation_gives_the_scores_of_the_cpu(self, gpus, shapes):
        on_cpu, on_gpu = (val.run(shapes, weights=DEMO_WEIGHTS, device=name, noplots=True) for name in ("cpu", "0"))
        assert on_cpu["map50_95"] > 0.3
        assert on_gpu["map50_95"] == pytest.approx(on_cpu["map50_95"], abs=1e-3)

    @pytest.mark.parametrize(
        "options",
        [
            {},
            {"augment": True},
            {"tile": 400},
            {"conf_thres": ["0.01", "star=0.9"], "classes": ["star", "circle"]},
            {"conf_thres": 0.01, "agnostic_nms": True, "max_det": 7},
        ],
        ids=str,
    )
    def test_detection_gives_the_boxes_of_the_cpu(self, gpus, options):
        on_cpu, on_gpu = (lookonce.load(DEMO_WEIGHTS, device=device, **options)(SAMPLE) for device in ("cpu", "0"))
        assert isinstance(on_gpu.xyxy, np.ndarray)
        assert same_boxes(on_gpu, on_cpu, pixels=0.05)

    def test_the_detect_command_runs_an_ensemble(self, gpus):
        from detect import run

        on_cpu, on_gpu = (run(weights=[DEMO_WEIGHTS] * 2, device=device, save_csv=True) for device in ("cpu", "0"))
        assert on_gpu["device"]["device_type"] == "gpu"
        assert on_gpu["classes"] == on_cpu["classes"] != {}
        assert Path(on_gpu["save_dir"], "predictions.csv").is_file()

    @pytest.mark.parametrize(("family", "precision"), [("timm", "bf16"), ("yolov5", "fp16"), ("ours", "fp32")])
    def test_data_parallel_trains_in_the_precision_asked_for(self, gpus, family, precision, one_step, tmp_path):
        if torch.cuda.device_count() < 2:
            pytest.skip("needs two GPUs")
        skip_without(precision)
        seen = set()

        def note(module, _inputs, output):
            if isinstance(module, torch.nn.Conv2d) and output.requires_grad:
                seen.add((output.device.index, output.dtype, torch.backends.cudnn.benchmark))

        cfg = short_model(family, tmp_path)
        with torch.nn.modules.module.register_module_forward_hook(note):
            train.run(**one_step, cfg=cfg, device="0,1", data_parallel=True, precision=precision)
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}[precision]
        assert seen == {(0, dtype, False), (1, dtype, False)}
