"""Weights from the Hugging Face hub, which keeps its own cache."""

import re
from pathlib import Path

import safetensors

from utils.core.extras import require
from utils.core.logs import log
from utils.errors import LookonceError

WEIGHTS_FILE = "model.safetensors"
# The commits of the repositories that we name ourselves, so that their owners' later edits never reach a run.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    "facebook/sam-vit-base": "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


def is_hub_name(text: str) -> bool:
    """owner/name, or owner/name@revision."""
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*)?", text) is not None


def hub_weights(name: str, what: str, licence: str, fix: str) -> Path:
    """The network is touched only if the file is not in the cache. `fix` says where to put one fetched by hand."""
    require(f"Downloading {what}", "huggingface_hub")
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    from utils.storage.downloads import is_reachable

    repository, _, revision = name.partition("@")
    revision = revision or REVISIONS.get(repository, "main")
    cached = try_to_load_from_cache(repository, WEIGHTS_FILE, revision=revision)
    if isinstance(cached, str) and _opens(cached):
        return Path(cached)
    url = f"{constants.ENDPOINT}/{repository}/tree/{revision}"

    def failure(reason: str) -> LookonceError:
        return LookonceError(
            f"{repository} could not be downloaded ({reason}). Fetch {WEIGHTS_FILE} from {url} and {fix}"
        )

    if constants.HF_HUB_OFFLINE or not is_reachable(url):  # the hub's client would try for minutes
        raise failure("the hub cannot be reached")
    log(f"Downloading {what} (licence: {licence}) from {url}")
    try:
        file = Path(hf_hub_download(repository, WEIGHTS_FILE, revision=revision, force_download=True))
    except Exception as error:  # the hub's client raises many kinds
        raise failure(type(error).__name__) from None
    if not _opens(file):
        file.resolve().unlink()
        raise failure("what came does not open")
    return file


def _opens(path: Path | str) -> bool:
    try:
        with safetensors.safe_open(path, "np"):
            return True
    except (OSError, safetensors.SafetensorError):
        return False
