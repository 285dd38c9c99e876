"""Where the wall time of one CPU run goes, from before torch is imported until the weights are saved.

python -m benchmarks.time_shares --data path/to/aquarium --imgsz 320 --time 5m
"""

import argparse
import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any


class Stopwatch:
    """Each moment counts towards exactly one part."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.part, self._since = "start-up", time.perf_counter()

    def switch(self, part: str) -> None:
        now = time.perf_counter()
        self.seconds[self.part] += now - self._since
        self.part, self._since = part, now

    def wrap(self, owner: object, name: str, part: str) -> None:
        original: Callable[..., Any] = getattr(owner, name)

        def timed(*arguments: Any, **keywords: Any) -> Any:
            before = self.part
            self.switch(part)
            result = original(*arguments, **keywords)
            self.switch(before)
            return result

        setattr(owner, name, timed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--time", default="5m")
    parser.add_argument("--weights", default="", help="by default, from scratch")
    options = parser.parse_args()
    watch = Stopwatch()

    from torch import Tensor

    import train
    from models.detector import DetectionModel
    from utils.tasks.box_loss import BoxCriterion
    from utils.training import validation
    from utils.training.checkpoint_writer import CheckpointWriter
    from utils.training.loader.feed import Feed
    from utils.training.optimization.updater import WeightUpdater

    for owner, name, part in [
        (train, "train", "other"),
        (DetectionModel, "forward", "network, forward"),
        (BoxCriterion, "__call__", "assignment and loss"),
        (WeightUpdater, "backward", "assignment and loss"),
        (WeightUpdater, "update", "optimizer and averages"),
        (Feed, "prepare", "augmentation"),
        (validation, "validate", "validation"),
        (CheckpointWriter, "save_weights", "saving"),
        (CheckpointWriter, "save_resumable", "saving"),
    ]:
        watch.wrap(owner, name, part)
    timed_criterion = BoxCriterion.__call__

    def marked(criterion: BoxCriterion, outputs: Mapping[str, Tensor], *rest: Any) -> dict[str, Tensor]:
        # Autograd runs the newest operations first, so the loss's are done when it reaches the network's outputs.
        for output in outputs.values():
            if output.requires_grad:
                output.register_hook(lambda _: watch.switch("network, backward"))
        return timed_criterion(criterion, outputs, *rest)

    BoxCriterion.__call__ = marked  # type: ignore[assignment,method-assign]
    with tempfile.TemporaryDirectory() as scratch:
        train.run(**vars(options), device="cpu", workers=0, noplots=True, project=scratch)
    watch.switch("")
    total = sum(watch.seconds.values())
    for part, seconds in sorted(watch.seconds.items(), key=lambda item: -item[1]):
        print(f"{part:24}{seconds:7.1f} s{seconds / total:7.1%}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"Peak memory: {peak:.0f} MB")


if __name__ == "__main__":
    main()
