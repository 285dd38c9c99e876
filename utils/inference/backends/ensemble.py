"""Several models as one. Their cells are pooled before NMS."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from utils.core.arrays import concatenated
from utils.core.images import Pixels
from utils.errors import InputError
from utils.inference.backends.base import Backend
from utils.tasks.task import Outputs


class Ensemble:
    def __init__(self, members: Sequence[Backend], paths: Sequence[Path]) -> None:
        first = members[0]
        for member, path in zip(members, paths, strict=True):
            if (member.card.names, member.card.size) != (first.card.names, first.card.size):
                raise InputError(
                    f"{path} and {paths[0]} differ in their classes or their fixed input size, so they cannot be an "
                    "ensemble. Give one, or to compare them, use val.py --compare."
                )
        self._members = members
        self.name, self.device = first.name, first.device
        self.card = replace(first.card, stride=max(member.card.stride for member in members), thresholds={})

    def __call__(self, images: Pixels) -> Outputs:
        outputs = [member(images) for member in self._members]
        return {name: concatenated([output[name] for output in outputs], axis=1) for name in outputs[0]}
