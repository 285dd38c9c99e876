"""Run by the tests, alone or as a rank: train.py's own set-up and one step, keeping the gradient and the mAP.

python one_step.py OUTPUT live|frozen|frozen-and-short [flags of train.py]

The mode says what batch norm does, and whether the second rank is short of memory.
"""

import sys

import torch
from helpers import batch_of

import train
from utils.training import conclusion
from utils.training.optimization.optimizer import Optimizer
from utils.training.validation import validate


def one_step(run, _callback):
    output = {"map": validate(run).metrics}
    run.network.train(sys.argv[2] == "live")

    def keep(self, gradient, *_):
        output["gradient"] = gradient.clone()
        return gradient.isfinite().all()

    def exhaust(module, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    Optimizer.step = keep
    if sys.argv[2] == "frozen-and-short" and run.ranks.rank == 1:
        run.updater.model.register_forward_pre_hook(exhaust)
    batch = batch_of(run)
    train.train_step(run, batch, torch.ones(4, device=run.feed.device))
    output["pieces"] = run.ranks.gather(run.splitter.pieces)
    if run.ranks.is_first:
        torch.save(output, sys.argv[1])


if __name__ == "__main__":
    train.take_steps, conclusion.summarize_run = one_step, lambda *_: {"weights": ""}
    sys.exit(train.main(sys.argv[3:]))
