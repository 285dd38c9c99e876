"""Replay a whole step as a CUDA graph: one launch in place of about a thousand."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn

from utils.core.logs import warn
from utils.tasks.batch import Batch
from utils.training.parallel.network import MixedPrecision

EAGER_STEPS = 3  # per shape, so that cuDNN has chosen its kernels before the capture

Shapes = tuple[torch.Size, ...]
Step = Callable[[Batch, Tensor], None]  # of a batch and its hyperparameters


def as_graph(step: Step, network: nn.Module, device: torch.device) -> Step:
    """Only a single GPU's step can be one."""
    is_alone = device.type == "cuda" and isinstance(network, MixedPrecision)
    return GraphedStep(step, reset=network.zero_grad) if is_alone else step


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

    def __call__(self, batch: Batch, hyperparameters: Tensor) -> None:
        inputs = [*batch.tensors(), hyperparameters]
        shapes = tuple(tensor.shape for tensor in inputs)
        self._seen[shapes] += 1
        if self._enabled and shapes not in self.graphs and self._seen[shapes] > EAGER_STEPS:
            self._capture(shapes, batch.map(torch.clone), hyperparameters.clone())
        if shapes in self.graphs:
            graph, static_inputs = self.graphs[shapes]
            for static, tensor in zip(static_inputs, inputs, strict=True):
                static.copy_(tensor)
            graph.replay()
            return
        # Eager steps use the stream of the capture, because autograd remembers which stream each weight was on.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(batch, hyperparameters)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, shapes: Shapes, batch: Batch, hyperparameters: Tensor) -> None:
        """Each replay reads its inputs from these very tensors."""
        graph = torch.cuda.CUDAGraph()
        try:
            # thread_local, because loader threads go on copying meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                self._step(batch, hyperparameters)
        except RuntimeError as error:
            warn(f"the step could not be captured as a CUDA graph ({str(error).splitlines()[0]}). Going on without.")
            self._enabled = False
            self._reset()
        else:
            self.graphs[shapes] = graph, [*batch.tensors(), hyperparameters]
