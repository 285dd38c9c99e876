"""All that a new frozen encoder needs is in this one file."""

from dataclasses import dataclass
from pathlib import Path

import torch
from helpers import SAMPLE, TINY_MODEL, same_boxes, write
from torch import nn

import export
import lookonce
import train
from models.definition import ENCODERS
from models.encoder import EncoderSection, FrozenEncoder
from utils.storage.checkpoints import load_checkpoint


class Colours(FrozenEncoder):
    """A token is a fixed mix of its square's mean colour."""

    def __init__(self, patch):
        super().__init__()
        self.pool = nn.AvgPool2d(patch)
        self.mix = nn.Conv2d(3, 8, 1, bias=False)

    def forward(self, images):
        return self.mix(self.pool(images))


@dataclass(frozen=True)
class ColoursSection(EncoderSection):
    key = "colours"
    title = "Colours"
    feature_channels = 8

    def work(self, tokens):
        return tokens

    def build(self):
        return Colours(self.patch)

    def published_weights(self):
        return {"mix.weight": torch.arange(-12.0, 12).view(8, 3, 1, 1)}, {"name": "Colours", "licence": "CC0"}


def test_it_trains_from_the_cache_resumes_and_exports(tiny, interrupt, monkeypatch):
    monkeypatch.setitem(ENCODERS, "colours", ColoursSection)
    cfg = write(Path("toy.yaml"), TINY_MODEL + "colours: {patch: 16, channels: 8, add_to: [2]}")
    interrupt(lambda state: state.step == 4, **tiny | {"cfg": cfg})
    result = train.run(resume=True)

    best = load_checkpoint(Path(result.best))
    assert (result.feature_cache, best.origins) == (True, [{"name": "Colours", "licence": "CC0"}])
    assert best.weights["encoder.mix.weight"].flatten().tolist() == list(range(-12, 12))
    assert best.weights["fusion.to_layers.2.weight"].any()
    (onnx,) = export.run(weights=result.best)
    found = (lookonce.load(file, conf_thres=0, max_det=3, square=True)(SAMPLE) for file in (onnx, result.best))
    assert same_boxes(*found, pixels=0.1)
