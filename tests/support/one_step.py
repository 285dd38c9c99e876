"""train.py's own set-up and one step, keeping the gradient and the mAP. Ranks run this file:

python one_step.py OUTPUT live|frozen|frozen-and-short [flags of train.py]

The mode says what batch norm does, and whether the second rank is short of memory.
"""

import os
import sys
import time

import pytest
import torch
from helpers import ROOT, batch_of, flags_of

import train
from utils.training import conclusion
from utils.training.optimization.optimizer import Optimizer
from utils.training.parallel.launch import launch_ranks
from utils.training.validation import validate


def step_here(mode, settings):
    assert _train_one_step("here.pt", mode, flags_of(settings)) == 0
    return torch.load("here.pt", map_location="cpu")


def step_on_ranks(mode, settings, count=2):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]))
        launch_ranks([__file__, "ranks.pt", mode, *flags_of(settings)], count, time.monotonic())
    return torch.load("ranks.pt", map_location="cpu")


def _train_one_step(file, mode, flags):
    """Returns train.py's exit code."""
    output = {}

    def keep(self, gradient, *_):
        output["gradient"] = gradient.clone()
        return gradient.isfinite().all()

    def exhaust(module, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    def one_step(run, _callback):
        output["map"] = validate(run).metrics
        run.network.train(mode == "live")
        if mode == "frozen-and-short" and run.ranks.rank == 1:
            run.updater.model.register_forward_pre_hook(exhaust)
        train.train_step(run, batch_of(run), torch.ones(4, device=run.feed.device))
        output["pieces"] = run.ranks.gather(run.splitter.pieces)
        if run.ranks.is_first:
            torch.save(output, file)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Optimizer, "step", keep)
        patch.setattr(train, "take_steps", one_step)
        patch.setattr(conclusion, "summarize_run", lambda *_: {"weights": ""})
        return train.main(flags)


if __name__ == "__main__":
    sys.exit(_train_one_step(sys.argv[1], sys.argv[2], sys.argv[3:]))
