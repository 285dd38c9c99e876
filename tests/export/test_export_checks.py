"""Each check of an export can fail."""

import numpy as np
import pytest
import torch

import export
from utils.core.geometry.task_spec import TaskSpec
from utils.errors import LookonceError
from utils.export.compare import ExportCheck
from utils.export.graph import Graph
from utils.export.images import CheckImage
from utils.storage.card import ModelCard
from utils.storage.run_folders import DEMO_WEIGHTS

NMS = {"conf_thres": 0.25, "iou_thres": 0.45, "max_det": 10, "agnostic": False}


def test_a_model_that_finds_nothing_is_still_compared(shapes, monkeypatch):
    flags = {"weights": DEMO_WEIGHTS, "data": shapes, "out": ".", "imgsz": 96, "nms": True, "conf_thres": 1}
    (record,) = export.report(**flags)["exports"]
    assert 0 < record["score_difference"] + record["box_difference"] < 1e-3
    forward = Graph.forward
    monkeypatch.setattr(Graph, "forward", lambda graph, images: forward(graph, torch.roll(images, 9, 3)))
    with pytest.raises(LookonceError, match="the onnx export disagrees"):
        export.run(**flags)


class TwoCells:
    """A back end whose outputs `fault` may change."""

    def __init__(self, scores=(0.9, 0), fault=None, **card):
        self.card = ModelCard(("a",), 32, 64, **{"size": (64, 64)} | card)
        self._scores, self._fault = scores, fault

    def __call__(self, images):
        one = {"boxes_xyxy": [[0, 0, 20, 20], [30, 30, 60, 60]], "scores": np.reshape(self._scores, (2, 1))}
        if self.card.task.has_shapes:
            one |= {"fields": np.ones((2, 1)), "prototypes": np.ones((1, 4, 4))}
        outputs = {name: np.stack([values] * len(images)).astype(np.float32) for name, values in one.items()}
        if self._fault:
            self._fault(outputs, images)
        return outputs


def only_the_first_image(outputs, images):
    outputs["scores"][1:] = 0


def only_the_traced_size(outputs, images):
    outputs["boxes_xyxy"] *= images.shape[2] / 64


def no_number_in_a_mask(outputs, images):
    outputs["prototypes"][:] = np.nan


@pytest.mark.parametrize(
    ("scores", "card", "broken"),
    [
        ((0.9, 0), {"nms": NMS}, {"scores": (0.9, 0.8)}),
        ((0.001, 0), {"nms": NMS | {"conf_thres": 0.0}}, {"scores": (0, 0)}),
        ((0.9, 0), {}, {"fault": only_the_first_image}),
        ((0.9, 0), {"size": None}, {"fault": only_the_traced_size}),
        ((0.9, 0), {"task": TaskSpec("masks")}, {"fault": no_number_in_a_mask}),
    ],
    ids=["invents a box", "never finds one", "batch", "dynamic", "NaN"],
)
def test_a_broken_export_fails(monkeypatch, tmp_path, scores, card, broken):
    monkeypatch.setattr("utils.export.compare.TIMED_SECONDS", 0)
    sound = TwoCells(scores, **card)
    check = ExportCheck(sound, tmp_path, [CheckImage(tmp_path, np.zeros((1, 64, 64, 3), np.uint8))], batch_size=2)
    check.verify(sound, "onnx")
    with pytest.raises(LookonceError, match="disagrees"):
        check.verify(TwoCells(**{"scores": scores} | card | broken), "onnx")
