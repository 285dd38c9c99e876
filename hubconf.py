"""For torch.hub.load(folder, 'custom', path='best.safetensors', source='local'), as with YOLOv5.

Published names are entries too: torch.hub.load(folder, 'yolox_s', source='local').
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

dependencies = ["torch", "cv2", "yaml", "safetensors"]
_FOLDER = Path(__file__).resolve().parent
_hidden_modules: dict[str, Any] = {}  # ours, while they are out of sys.modules


@contextmanager
def _own_modules() -> Iterator[None]:
    """Inside this, `utils` and `models` are ours. Outside, they are the caller's, who may have such modules too."""
    if getattr(sys.modules.get("utils"), "__file__", None) == str(_FOLDER / "utils" / "__init__.py"):
        yield  # the caller runs in this checkout
        return
    callers_modules = _pop_modules()
    sys.modules.update(_hidden_modules)
    sys.path.insert(0, str(_FOLDER))
    try:
        yield
    finally:
        sys.path.remove(str(_FOLDER))
        _hidden_modules.update(_pop_modules())
        sys.modules.update(callers_modules)


def _pop_modules() -> dict[str, Any]:
    """Take `utils`, `models` and all that is under them out of sys.modules."""
    names = [name for name in sys.modules if name.partition(".")[0] in ("utils", "models")]
    return {name: sys.modules.pop(name) for name in names}


def custom(path: str, _verbose: bool = True, device: object = None) -> Any:
    """A detector from a checkpoint (ours, YOLOv5's or YOLOX's) or an export."""
    with _own_modules():
        from utils.compat.hub_model import HubModel

        return HubModel(path, device, _verbose)


with _own_modules():
    from utils.storage.pretrained import FAMILIES as _FAMILIES

globals().update({name: partial(custom, name) for family in _FAMILIES for name in family.names})
