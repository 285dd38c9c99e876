"""--max-ms chooses by what the machine takes. Here that is a formula, so that nothing is timed."""

from pathlib import Path

import pytest
import torch
from helpers import record

import train
from models.dino import DinoSection
from utils.errors import InputError
from utils.storage.checkpoints import load_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.training import plan, refining
from utils.training.costs import Costs
from utils.training.requests import read_request

RECORDS = [record([[0, 0, 40, 40]], size=(1024, 768))] * 20


def formula(_costs, definition, _records, framing):
    """20 ms at 640 px, and 200 more for DINOv2's usual tokens."""
    tokens = (framing.imgsz / definition.encoder.patch / 32) ** 2 if definition.encoder else 0
    return 20 * (framing.imgsz / 640) ** 2 + 200 * tokens


@pytest.fixture
def fitted(monkeypatch):
    monkeypatch.setattr(Costs, "inference_ms", formula)
    monkeypatch.setattr(plan, "_real_time_start", lambda _: "yolox_nano")
    monkeypatch.setattr(plan, "_with_encoder", lambda *_: "dino_n")
    monkeypatch.setattr(plan, "start_definition", lambda start, cfg: plan.read_definition(start))

    def fitted(**flags):
        request = plan.within_max_ms(
            read_request({"data": "any", **flags})[0], RECORDS, Costs(torch.device("cpu"), None)
        )
        return request.weights, request.imgsz, request.patch

    return fitted


def test_more_time_gives_more_pixels_and_then_more_tokens(fitted):
    choices = {max_ms: fitted(max_ms=max_ms) for max_ms in (5, 20, 50, 200, 400, 5000)}
    assert [start for start, _, _ in choices.values()] == ["yolox_nano"] * 3 + ["dino_n"] * 3
    assert choices[5][1] < choices[20][1] < choices[50][1]
    tokens = [imgsz / patch for _, imgsz, patch in list(choices.values())[3:]]
    assert tokens[0] < tokens[1] < tokens[2] and choices[5000][1:] == (1024, 20)
    for max_ms, (_, imgsz, patch) in choices.items():
        assert 20 * (imgsz / 640) ** 2 + (200 * (imgsz / patch / 32) ** 2 if patch else 0) < 0.9 * max_ms


def test_what_is_given_stays(fitted):
    assert fitted(max_ms=5000, weights="yolox_nano")[0] == "yolox_nano"
    assert fitted(max_ms=200, imgsz=640) == ("dino_n", 640, 24)
    assert fitted(max_ms=20, refine=False)[1] > fitted(max_ms=20)[1]


def test_too_little_is_refused(fitted):
    with pytest.raises(InputError, match=r"--max-ms 0.1: even at 64 px, an image takes about 0.2 ms"):
        fitted(max_ms=0.1)


def test_a_run_ends_by_measuring_its_export(shapes, capsys, monkeypatch):
    monkeypatch.setattr(refining, "_gains", lambda *_: True)
    result = train.run(
        data=shapes, weights=DEMO_WEIGHTS, max_ms=60_000, refine=True, epochs=1, device="cpu", noplots=True
    )
    assert f"An image takes {result['ms']:.1f} ms here, from pixels to detections, in ONNX" in capsys.readouterr().err
    assert load_checkpoint(Path(result.best)).second_look["most_crops"] == refining.MOST_CROPS


def test_a_detector_that_leaves_no_time_gets_no_second_look(tiny, capsys):
    result = train.run(**tiny, weights="", max_ms=0.1, refine=True)
    assert not result["second_look"]["kept"]
    assert "that is over --max-ms 0.1" in capsys.readouterr().err


def test_patch_needs_an_encoder(tiny):
    with pytest.raises(InputError, match="--patch is for a model with a frozen encoder"):
        train.run(**tiny, patch=32)


def test_an_encoder_is_costed_at_the_size_that_small_images_will_have(monkeypatch):
    monkeypatch.setattr(plan, "_real_time_start", lambda _: "yolox_nano")
    monkeypatch.setattr(DinoSection, "published_weights", lambda _: None)
    monkeypatch.setattr(Costs, "encoder_seconds", lambda _costs, _encoder, _records, framing: framing.imgsz)
    request = read_request({"data": "any", "weights": "auto"})[0]
    costs = Costs(torch.device("cpu"), 250 / plan.FEATURES_SHARE)  # room for 224 px, and none for 320
    assert plan.choose_start(request, [record([[0, 0, 40, 40]], size=(200, 200))], costs) == "dino_n"
    assert plan.choose_start(request, RECORDS, costs) == "yolox_nano"
