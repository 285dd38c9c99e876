"""Weights from the Hugging Face hub, which keeps its own cache."""

import re
from pathlib import Path

from utils.core.extras import require
from utils.core.logs import log
from utils.errors import LookonceError

WEIGHTS_FILE = "model.safetensors"


def is_hub_name(text: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) is not None


def hub_weights(repository: str, what: str, licence: str, fix: str) -> Path:
    """The network is touched only if the file is not in the cache. `fix` says where to put one fetched by hand."""
    require(f"Downloading {what}", "huggingface_hub")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, WEIGHTS_FILE)
    if isinstance(cached, str):
        return Path(cached)
    url = f"https://huggingface.co/{repository}"
    log(f"Downloading {what} (licence: {licence}) from {url}")
    try:
        return Path(hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # the hub's client raises many kinds
        raise LookonceError(
            f"{repository} could not be downloaded ({type(error).__name__}). Fetch {WEIGHTS_FILE} from {url} and {fix}"
        ) from None
