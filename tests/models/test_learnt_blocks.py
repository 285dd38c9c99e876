"""DINOv2's later blocks may learn."""

from pathlib import Path

import pytest
import torch
from dino_samples import dino_model
from helpers import SAMPLE, last_tensors, same_boxes, same_tensors

import export
import lookonce
import train
from models.definition import read_definition
from utils.errors import InputError
from utils.storage.checkpoints import load_checkpoint


@pytest.fixture
def flags(tiny, tmp_path):
    cfg = dino_model(tmp_path)
    cfg.write_text(cfg.read_text() + "  learnt_blocks: 1\n")
    return tiny | {"cfg": cfg, "epochs": 2}


def test_only_they_change_and_slowly_and_the_run_resumes_and_exports(flags, interrupt):
    whole = train.run(**flags, name="whole")
    assert not whole.feature_cache
    published, _ = read_definition(str(flags["cfg"])).encoder.published_weights()
    trained = load_checkpoint(Path(whole.best)).weights
    changes = {
        name: (trained[f"encoder.{name}"] - tensor.half().float()).abs().max() for name, tensor in published.items()
    }
    assert {name.partition(".")[0] for name, change in changes.items() if change} == {"learnt"}
    assert max(changes.values()) < 1e-3 and trained["encoder.learnt.0.mlp_in.weight"].dtype == torch.float32

    interrupt(lambda state: state.step == 4, **flags, name="cut")
    assert same_tensors(last_tensors(train.run(resume="runs/train/cut").save_dir), last_tensors(whole.save_dir))
    (onnx,) = export.run(weights=whole.best)
    found = (lookonce.load(file, conf_thres=0, max_det=3, square=True)(SAMPLE) for file in (onnx, whole.best))
    assert same_boxes(*found, pixels=0.1)


def test_their_features_cannot_be_cached(flags):
    with pytest.raises(InputError, match="its later blocks learn"):
        train.run(**flags, feature_cache=True)
