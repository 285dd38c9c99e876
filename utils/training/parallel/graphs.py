"""Replay a whole step as a CUDA graph: one launch in place of about a thousand."""

from collections import Counter
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from utils.core.logs import warn

EAGER_STEPS = 3  # per shape, so that cuDNN has chosen its kernels before the capture

Shapes = tuple[torch.Size, ...]
Step = Callable[[Tensor, Mapping[str, Tensor], Tensor], None]  # of images, targets and hyperparameters


class GraphedStep:
    """Wraps a step that returns nothing, and keeps all of its results in tensors made beforehand."""

    def __init__(self, step: Step, reset: Callable[[], None]) -> None:
        """`reset` clears what a capture that fails half-way leaves behind."""
        self._step = step
        self._reset = reset
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()  # shared: nothing in it outlives one replay
        self._seen: Counter[Shapes] = Counter()
        self.graphs: dict[Shapes, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self._enabled = True

    def __call__(self, images: Tensor, targets: Mapping[str, Tensor], hyperparameters: Tensor) -> None:
        inputs = [images, *targets.values(), hyperparameters]
        shapes = tuple(tensor.shape for tensor in inputs)
        self._seen[shapes] += 1
        if self._enabled and shapes not in self.graphs and self._seen[shapes] > EAGER_STEPS:
            copied_targets = {name: tensor.clone() for name, tensor in targets.items()}
            self._capture(shapes, images.clone(), copied_targets, hyperparameters.clone())
        if shapes in self.graphs:
            graph, static_inputs = self.graphs[shapes]
            for static, tensor in zip(static_inputs, inputs, strict=True):
                static.copy_(tensor)
            graph.replay()
            return
        # Eager steps use the stream of the capture, because autograd remembers which stream each weight was on.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(images, targets, hyperparameters)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, shapes: Shapes, images: Tensor, targets: Mapping[str, Tensor], hyperparameters: Tensor) -> None:
        """Each replay reads its inputs from these very tensors."""
        graph = torch.cuda.CUDAGraph()
        try:
            # thread_local, because loader threads go on copying meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                self._step(images, targets, hyperparameters)
        except RuntimeError as error:
            warn(f"the step could not be captured as a CUDA graph ({str(error).splitlines()[0]}). Going on without.")
            self._enabled = False
            self._reset()
        else:
            self.graphs[shapes] = graph, [images, *targets.values(), hyperparameters]
