"""How a stored model's input is prepared, as checkpoints and exports record it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from utils.core.images import PAD_VALUE
from utils.core.input_spec import InputSpec


def preprocessing(centered: bool, spec: InputSpec) -> dict[str, Any]:
    anchor = "center" if centered else "top-left"
    return {"color": "RGB", "divide_by": 255, "anchor": anchor, "pad_value": PAD_VALUE, **spec._asdict()}


def read_preprocessing(stored: Mapping[str, Any]) -> dict[str, Any]:
    """`centered` and `input_spec`. Nothing else differs between models."""
    spec = InputSpec(dtype=np.dtype(stored["dtype"]).name)
    if stored["value_range"] is not None:
        low, high = map(float, stored["value_range"])
        if not -np.inf < low < high < np.inf:
            raise ValueError("the range is empty")
        spec = spec._replace(value_range=(low, high))
    return {"centered": stored["anchor"] == "center", "input_spec": spec}
