"""A run's loss is a list of terms. The task's own is the first."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from models.heads import BaseHead
from utils.tasks.batch import Batch
from utils.tasks.box_loss import BoxCriterion


class LossTerm(ABC):
    """It must read nothing back from the device, so that a step can be a CUDA graph."""

    @property
    @abstractmethod
    def weights(self) -> Mapping[str, float]:
        """Each of its losses' weight in the total. results.csv has a column for each."""

    @abstractmethod
    def __call__(self, outputs: Mapping[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        """Each loss, summed over the batch."""

    def extended(self, batch: Batch) -> Batch:
        """A term may add images of its own to the end of a batch. They have no targets."""
        return batch


@dataclass(frozen=True)
class TaskLoss(LossTerm):
    criterion: BoxCriterion
    head: BaseHead

    @property
    def weights(self) -> Mapping[str, float]:
        return self.criterion.weights

    def __call__(self, outputs: Mapping[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        labelled = len(batch.targets["classes"])
        if labelled < len(batch.images):
            outputs = {name: output[:labelled] for name, output in outputs.items()}
        return self.criterion(outputs, batch.targets, self.head.grids(*batch.images.shape[1:3]))
