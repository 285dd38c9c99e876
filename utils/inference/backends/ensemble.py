"""Several models as one. Their cells are pooled before NMS."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from utils.errors import InputError
from utils.images import Pixels
from utils.inference.arrays import Array, concatenated
from utils.inference.predict import Backend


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
        self.card = replace(first.card, stride=max(each.card.stride for each in members), thresholds={})

    def __call__(self, images: Pixels) -> tuple[Array, Array]:
        boxes, scores = zip(*(member(images) for member in self._members), strict=True)
        return concatenated(boxes, axis=1), concatenated(scores, axis=1)
