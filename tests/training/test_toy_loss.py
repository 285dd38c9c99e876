"""All that a new loss term needs is in this one file, but for its line in `loss_terms`."""

from helpers import results

import train
from utils.tasks.loss_terms import LossTerm
from utils.training import setup


class SmallBoxes(LossTerm):
    def __init__(self, gain):
        self.gain = gain

    @property
    def weights(self):
        return {"width": self.gain}

    def __call__(self, outputs, batch):
        boxes = outputs["boxes_xyxy"]
        return {"width": (boxes[..., 2] - boxes[..., 0]).mean(1).sum()}


def test_it_gets_a_column_and_is_learnt(tiny, monkeypatch):
    usual, widths = setup.loss_terms, []
    for gain in (0, 10):
        monkeypatch.setattr(setup, "loss_terms", lambda *parts, gain=gain: [*usual(*parts), SmallBoxes(gain)])
        rows = results(train.run(**tiny | {"epochs": 8}).save_dir)
        widths.append(float(rows[-1]["train/width_loss"]))
    assert widths[1] < widths[0] / 2
