"""Several models as one. Their cells are pooled before NMS."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from utils.core.arrays import concatenated, on_host
from utils.core.images import Pixels
from utils.errors import InputError
from utils.inference.backends.base import Backend
from utils.tasks.task import Outputs


class Ensemble:
    def __init__(self, members: Sequence[Backend], paths: Sequence[Path]) -> None:
        first = members[0]
        for member, path in zip(members, paths, strict=True):
            card = member.card
            if (card.names, card.size, card.task) != (first.card.names, first.card.size, first.card.task):
                raise InputError(
                    f"{path} and {paths[0]} differ in their classes, their task or their fixed input size, so they "
                    "cannot be an ensemble. Give one, or to compare them, use val.py --compare."
                )
        specs = [member.card.input_spec for member in members]
        measured = {spec for spec in specs if spec.is_measured}
        if len(measured) > 1:
            raise InputError(
                f"{', '.join(map(str, paths))}: were trained on different ranges of values, so they cannot be an "
                "ensemble. Give one, or to compare them, use val.py --compare."
            )
        self._members = members
        self.name, self.device = first.name, first.device
        stride = max(member.card.stride for member in members)
        self.card = replace(first.card, stride=stride, thresholds={}, input_spec=next(iter(measured), specs[0]))

    def __call__(self, images: Pixels) -> Outputs:
        outputs = [member(images) for member in self._members]
        if "prototypes" in outputs[0]:
            outputs = _with_shared_prototypes(outputs)
        return {name: concatenated([output[name] for output in outputs], axis=1) for name in outputs[0]}


def _with_shared_prototypes(outputs: Sequence[Outputs]) -> list[Outputs]:
    """All members' prototypes will be stacked, so each cell gets coefficients of zero for those of the others."""
    if len({output["prototypes"].shape for output in outputs}) > 1:
        raise InputError("these models' masks differ in resolution, so they cannot be an ensemble. Give one.")
    count = outputs[0]["prototypes"].shape[1]
    shared: list[Outputs] = []
    for index, output in enumerate(outputs):
        zeros = (0, 0), (0, 0), (index * count, (len(outputs) - 1 - index) * count)
        on_this_host = {name: on_host(values) for name, values in output.items()}
        shared.append({**on_this_host, "fields": np.pad(on_this_host["fields"], zeros)})
    return shared
