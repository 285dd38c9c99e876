"""Run by the tests, alone or as a rank: train.py's own set-up and one step, keeping the gradient and the mAP.

python one_step.py OUTPUT frozen|live [flags of train.py]
"""

import sys

import torch

import train
from utils.training.optimizer import Optimizer


def one_step(run):
    output = {"map": train.validate(run)}
    run.network.train(sys.argv[2] == "live")

    def keep(self, gradient, *rates):
        output["gradient"] = gradient.clone()
        return gradient.isfinite().all()

    Optimizer.step = keep
    batch = run.feed.get(0, run.schedule.phase(run.state, 0))
    train.train_step(run, *batch, torch.ones(4, device=run.device))
    if run.ranks.is_first:
        torch.save(output, sys.argv[1])


if __name__ == "__main__":
    train.train, train.conclude = one_step, lambda *_: {}
    sys.exit(train.main(sys.argv[3:]))
