"""Let a batch travel to a GPU while the last step still runs there."""

from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

STEPS_AHEAD = 2


class Transfers:
    """On any other device, this does nothing."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._steps: deque[torch.cuda.Event] = deque()

    def pinned(self, tensor: Tensor) -> Tensor:
        """Only a copy from pinned memory leaves the host free. Any thread may call this."""
        if self._copy_stream is None:
            return tensor
        with torch.cuda.device(self._device):  # or a new thread would open a context on GPU 0
            return tensor.pin_memory()

    def on_copy_stream(self) -> AbstractContextManager[object]:
        """Copies that are started in here do not queue behind the last step."""
        return nullcontext() if self._copy_stream is None else torch.cuda.stream(self._copy_stream)

    def hand_over(self, copies: Sequence[Tensor]) -> None:
        """Make the next step wait for these copies, on the GPU."""
        if self._copy_stream is None:
            return
        stream = torch.cuda.current_stream(self._device)
        stream.wait_stream(self._copy_stream)
        for tensor in copies:
            tensor.record_stream(stream)  # its memory must not go to the next copy while the step reads it
        # The host stays at most a few steps ahead, so that its clock tells how far the GPU has come.
        self._steps.append(stream.record_event())
        if len(self._steps) > STEPS_AHEAD:
            self._steps.popleft().synchronize()
