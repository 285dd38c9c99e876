"""Where the wall time of one CPU run goes, from before torch is imported until the weights are saved.

python -m benchmarks.time_shares --data path/to/aquarium --imgsz 320 --time 5m
"""

import argparse
import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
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
    parser.add_argument("--weights")
    options = parser.parse_args()
    watch = Stopwatch()

    from torch import Tensor

    import train
    from models.detector import DetectionModel
    from utils.tasks import box_loss as loss
    from utils.training import recorder, validation
    from utils.training.loader import feed
    from utils.training.optimization import learner

    for owner, name, part in [
        (train, "train", "other"),
        (DetectionModel, "forward", "network, forward"),
        (loss, "detection_loss", "assignment and loss"),
        (learner.Learner, "backward", "assignment and loss"),
        (learner.Learner, "update", "optimizer and averages"),
        (feed.Feed, "get", "augmentation"),
        (validation, "validate", "validation"),
        (recorder.Recorder, "_save", "saving"),
    ]:
        watch.wrap(owner, name, part)

    def marked(boxes: Tensor, logits: Tensor, *rest: Any) -> Tensor:
        # Autograd runs the newest operations first, so the loss's are done when it reaches the network's outputs.
        for output in (boxes, logits) if boxes.requires_grad else ():
            output.register_hook(lambda _: watch.switch("network, backward"))
        return timed_loss(boxes, logits, *rest)

    timed_loss, loss.detection_loss = loss.detection_loss, marked  # type: ignore[assignment]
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
