"""How a stored model's input is prepared, as checkpoints and exports record it."""

from collections.abc import Mapping
from typing import Any

from utils.core.images import PAD_VALUE, SIXTEEN_BIT_RULE


def preprocessing(centered: bool) -> dict[str, Any]:
    anchor = "center" if centered else "top-left"
    return {"color": "RGB", "divide_by": 255, "anchor": anchor, "pad_value": PAD_VALUE, "sixteen_bit": SIXTEEN_BIT_RULE}


def is_centered(stored: Mapping[str, Any]) -> bool:
    """Nothing else differs between models."""
    return stored["anchor"] == "center"
