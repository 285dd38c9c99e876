"""What the predictor needs of a runtime."""

from typing import Protocol

from utils.core.images import Pixels
from utils.devices.description import DeviceInfo
from utils.storage.card import ModelCard
from utils.tasks.task import Outputs


class Backend(Protocol):
    """Any thread may call one."""

    name: str
    card: ModelCard
    device: DeviceInfo

    def __call__(self, images: Pixels) -> Outputs:
        """For (B, H, W, 3) RGB. The outputs are NumPy arrays, but torch leaves them on its GPU, for NMS."""
