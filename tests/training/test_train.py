import itertools
import json
import os
import re
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import (
    ROOT,
    SHARED,
    clean,
    command,
    command_line,
    flags_of,
    last_tensors,
    needs_shared,
    results,
    same_tensors,
    write,
)

import train
import val
from models.detector import DetectionModel
from utils.datasets.shapes import write_shapes
from utils.errors import LookonceError
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import BEST, LAST
from utils.tasks.box_loss import NORMALIZER, BoxCriterion
from utils.tasks.task import Task
from utils.training import setup


def weights_of(result):
    return last_tensors(result["save_dir"])


def test_with_no_data_it_learns_the_shapes_and_says_what_is_next(tmp_path):
    done = command("train", "--epochs", 5, "--imgsz", 96, "--device", "cpu", "--json", cwd=tmp_path)
    result, folder = json.loads(done.stdout), tmp_path / "runs" / "train" / "exp"
    assert result["map50"] > 0.7
    assert re.search(r"Next:\n.*detect\.py --weights .*best\.safetensors", done.stderr)
    written = {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")}
    assert written == {
        *("weights/best.safetensors", "weights/last.safetensors", "opt.yaml", "results.csv", "results.png"),
        "request.yaml",
        *("hyp.yaml", "report.html", "errors.csv", "suspects.csv", "confusion_matrix.png"),
        *("labels.jpg", "labels_correlogram.jpg", *(f"train_batch{number}.jpg" for number in range(3))),
        *(f"{kind}_curve.png" for kind in ("P", "R", "F1", "PR")),
        *(f"val_batch{number}_{kind}.jpg" for number in range(3) for kind in ("labels", "pred")),
    }
    rows = results(folder)
    assert [row["epoch"] for row in rows] == list("01234")
    assert max(float(row["metrics/mAP_0.5:0.95"] or 0) for row in rows) == pytest.approx(result["map50_95"], abs=1e-5)

    # With no flags, val and detect take this run, its data and its size.
    assert val.run(device="cpu")["map50_95"] == pytest.approx(result["map50_95"], abs=1e-4)
    assert "best.safetensors (the newest run's" in command("detect", "--device", "cpu", cwd=tmp_path).stderr


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_terminal_shows_a_bar_with_the_time_left(tiny):
    import fcntl
    import termios

    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    shown = b""
    with subprocess.Popen(command_line("train", *flags_of(tiny | {"epochs": 60})), stderr=terminal):
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert re.search(rb"\d%\|.*\| epoch \d+, \d\d:\d\d left", shown)


def test_the_seed_decides_the_run(tiny):
    first, again, other = (train.run(**tiny, seed=seed) for seed in (1, 1, 2))
    assert [Path(result["save_dir"]).name for result in (first, again, other)] == ["exp", "exp2", "exp3"]
    assert same_tensors(weights_of(first), weights_of(again))
    assert not same_tensors(weights_of(first), weights_of(other))


def test_a_hyp_file_changes_the_run_and_opt_yaml_repeats_it(tiny, tmp_path):
    plain = train.run(**tiny)
    changed = train.run(**tiny, hyp=write(tmp_path / "hyp.yaml", "mosaic: 0\ndegrees: 1e1\n"))
    options = Path(changed["save_dir"], "opt.yaml")
    assert yaml.safe_load(options.read_text())["degrees"] == 10
    assert not same_tensors(weights_of(plain), weights_of(changed))
    assert same_tensors(weights_of(train.run(hyp=options)), weights_of(changed))


def test_a_stride_4_level_is_only_a_yaml_edit(tiny, tmp_path):
    """The edit is the one that docs/models.md shows."""
    (edit,) = re.findall(r"```yaml\n(  - .*?)```", (ROOT / "docs" / "models.md").read_text("utf-8"), re.DOTALL)
    kept = (ROOT / "configs" / "models" / "n.yaml").read_text().splitlines(keepends=True)[:-1]
    result = train.run(**tiny | {"cfg": write(tmp_path / "p2.yaml", "".join(kept) + edit)})
    (tmp_path / "p2.yaml").unlink()  # the checkpoint alone is enough
    assert sum(key.startswith("model.") and "outputs" in key and "bias" in key for key in weights_of(result)) == 4
    assert val.run(weights=result["weights"], device="cpu")["images"] == 9


def test_patience_stops_a_run_that_does_not_improve(tiny, capsys):
    result = train.run(**tiny | {"epochs": 200, "start_size": 1}, patience=1)
    assert result["epochs"] < 200
    assert "Stopping early" in capsys.readouterr().err


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_each_precision_lowers_the_loss(tiny, precision):
    losses = [
        float(row["train/box_loss"])
        for row in results(train.run(**tiny | {"epochs": 8}, precision=precision)["save_dir"])
    ]
    assert losses[-1] < 0.75 * losses[0]


def test_weights_carry_over_by_class_name(tiny, shapes, tmp_path):
    start = train.run(**tiny)
    data = write(tmp_path / "data.yaml", f"path: {shapes.parent}\ntrain: images/train\nval: images/val\n")
    write(data, data.read_text() + "names: [star, new, circle, square, triangle]")
    frozen = {"muon_lr": 0, "adam_lr": 0, "filter_decay": 0}
    tuned = train.run(**tiny | {"data": data, "cfg": None}, weights=start["weights"], **frozen)
    old, new = (
        load_checkpoint(Path(result["weights"])).weights["model.3.outputs.0.weight"] for result in (start, tuned)
    )
    assert torch.equal(new[[0, 1, 2, 3, 4, 6]], old[[0, 1, 2, 3, 7, 4]])


@pytest.mark.parametrize("broken_after", [4, 6], ids=["mid-epoch", "before-a-validation"])
def test_divergence_leaves_the_last_good_weights(tiny, monkeypatch, broken_after):
    def step(run, *batch):
        real_step(run, *batch)
        if run.state.step + 1 == broken_after:
            next(run.updater.model.parameters()).data.fill_(float("inf"))
            run.updater.ema_state.fill_(float("nan"))

    real_step = train.train_step
    monkeypatch.setattr(train, "train_step", step)
    monkeypatch.setattr("utils.training.run_writer.RunWriter.save_due", lambda _: True)
    with pytest.raises(LookonceError, match="no longer finite"):
        train.run(**tiny, val_period=1)
    best, last = (load_checkpoint(Path("runs/train/exp", file)) for file in (BEST, LAST))
    assert last.state["step"] == broken_after - 1
    tensors = [*best.weights.values(), *last.weights.values(), *last.state_tensors.values()]
    assert all(tensor.isfinite().all() for tensor in tensors)


def test_a_further_output_target_and_loss_need_no_change_in_the_loop(tiny, interrupt, monkeypatch, capsys):
    class Criterion(BoxCriterion):
        @property
        def weights(self):
            return {**super().weights, "width": 0.0}

        def __call__(self, outputs, targets, grids):
            sums = super().__call__(outputs, targets, grids)
            assert len(outputs["widths"]) == len(targets["threes"])
            return sums | {"width": targets["threes"].mean() * sums[NORMALIZER].clamp(min=1)}

    class WithThrees(Task):
        def targets(self, labels, image_count):
            return {**super().targets(labels, image_count), "threes": np.full(image_count, 3, np.float32)}

        def criterion(self, settings):
            return Criterion(settings.box_gain)

    def forward(model, *inputs):
        outputs = real_forward(model, *inputs)
        return outputs | {"widths": outputs["boxes_xyxy"][..., 2] - outputs["boxes_xyxy"][..., 0]}

    plain = train.run(**tiny, name="plain")
    real_forward = DetectionModel.forward
    monkeypatch.setattr(DetectionModel, "forward", forward)
    monkeypatch.setattr(setup, "task_for", WithThrees)
    interrupt(lambda state: state.step == 4, **tiny)
    folder = train.run(resume=True)["save_dir"]
    assert [row["train/width_loss"] for row in results(folder)] == ["3"] * 4
    assert results(folder, without=["time", "train/width_loss"]) == results(plain["save_dir"], without=["time"])
    assert re.search(r"Cls loss Width loss .*\n +\d+ +\d+ +[\d.]+ +[\d.]+ +3\.000 ", capsys.readouterr().err)


def test_too_high_a_rate_stops_with_advice(tiny):
    with pytest.raises(LookonceError, match=r"no longer finite.*Lower muon_lr"):
        train.run(**tiny | {"epochs": 40}, adam_lr=1e30, muon_lr=1e30, val_period=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"device": "cpu,cpu", "batch_size": 33}, "Error: batch-size 33 not multiple of GPU count 2"),
        ({"data": "absent"}, "Error: --data 'absent': no such file"),
        ({"cfg": "xl"}, "Error: --cfg xl: no such file"),
        ({"weights": "absent.pt"}, "Error: --weights absent.pt: no such file"),
    ],
)
def test_bad_input_gets_one_message_and_no_folder(tiny, capfd, flags, message):
    assert train.main(flags_of(tiny | flags)) == 2
    assert_only_error(message, clean(capfd.readouterr().err))


def test_absent_gpus_get_one_message_and_no_folder(tiny, tmp_path):
    flags = flags_of(tiny | {"device": "0,1", "batch_size": 32})
    done = command("train", *flags, cwd=tmp_path, code=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert_only_error("Error: CUDA unavailable, invalid device 0,1 requested: ", done.stderr)


def assert_only_error(expected, messages):
    assert expected in messages
    assert messages.count("Error:") == 1
    assert not Path("runs").exists()


@needs_shared
def test_it_learns_real_data():
    assert train.run(data=SHARED / "bccd", imgsz=160, epochs=5, device="cpu", noplots=True)["map50_95"] > 0.3


@pytest.mark.parametrize(("images", "classes"), [(10, 4), (24, 1), (24, 80)])
def test_the_defaults_stay_stable_on_few_images_and_on_any_number_of_classes(tmp_path, images, classes):
    data = write_shapes(tmp_path / "data", {"train": images, "val": 2}, (64, 64))[-1]
    numbers = itertools.count()
    for file in sorted(data.parent.glob("labels/*/*.txt")):
        write(file, re.sub(r"(?m)^\d+", lambda _: str(next(numbers) % classes), file.read_text()))
    write(data, f"train: images/train\nval: images/val\nnames: {[f'c{number}' for number in range(classes)]}")
    result = train.run(data=data, imgsz=64, epochs=30, device="cpu", noplots=True)
    losses = [float(row["train/box_loss"]) for row in results(result.save_dir)]
    assert len(losses) == 30
    assert sum(losses[-5:]) < 0.8 * sum(losses[:5])
    assert all(tensor.isfinite().all() for tensor in last_tensors(result.save_dir).values())
