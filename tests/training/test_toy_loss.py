"""All that a new loss term needs is in this one file, but for its line in `loss_terms`."""

from helpers import results

import train
from utils.tasks.loss_terms import LossTerm
from utils.training import setup


class SmallBoxes(LossTerm):
    def __init__(self, gain):
        self.gain = gain
        self.last_width = None

    @property
    def weights(self):
        return {"width": self.gain}

    def __call__(self, outputs, batch):
        boxes = outputs["boxes_xyxy"]
        widths = (boxes[..., 2] - boxes[..., 0]).mean(1)
        self.last_width = widths.mean().item()
        return {"width": widths.sum()}


def test_it_gets_a_column_and_is_learnt(tiny, monkeypatch):
    usual, idle, strong = setup.loss_terms, SmallBoxes(0), SmallBoxes(10)
    for term in (idle, strong):
        monkeypatch.setattr(setup, "loss_terms", lambda *parts, term=term: [*usual(*parts), term])
        rows = results(train.run(**tiny | {"epochs": 8}).save_dir)
        assert float(rows[-1]["train/width_loss"]) > 0
    assert strong.last_width < 0.7 * idle.last_width
