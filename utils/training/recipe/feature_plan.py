"""Whether DINOv2's features are cached, or computed in every step."""

from collections.abc import Sequence

from models.dino_section import DinoSection
from utils.core.logs import log
from utils.core.tiling import Framing
from utils.datasets.labels.records import Record
from utils.errors import InputError
from utils.storage.disk_cache import MAX_BYTES
from utils.training.recipe.costs import Costs, feature_bytes

LARGEST_TIME_SHARE = 0.7  # of --time, for filling the cache
LIVE_EPOCHS = 20  # about the fewest that a fine-tune needs


def size_obstacle(dino: DinoSection, records: Sequence[Record], framing: Framing) -> str | None:
    needed, bound = feature_bytes(dino, records, framing), MAX_BYTES["features"]
    if needed <= bound:
        return None
    return f"its features would take {needed / 1e9:,.0f} GB, and the cache holds {bound / 1e9:.0f}"


def runs_live(dino: DinoSection, records: Sequence[Record], framing: Framing, costs: Costs) -> bool:
    """A GPU that has the time runs DINOv2 in every step, which is sooner than the host reads and warps a cache."""
    if costs.seconds is None or not costs.is_gpu:
        return costs.device.type == "cuda"
    return costs.fits(LIVE_EPOCHS * costs.dino_seconds(dino, records, framing), LARGEST_TIME_SHARE)


def choose_feature_cache(
    requested: bool | None, dino: DinoSection, records: Sequence[Record], framing: Framing, costs: Costs
) -> bool:
    """`requested` is the setting, and `records` are the training and the val images."""
    obstacle = size_obstacle(dino, records, framing)
    if requested and obstacle:
        raise InputError(f"--feature-cache: DINOv2 cannot use it, as {obstacle}. Lower --imgsz, or leave the flag out.")
    if requested is not None:
        return requested
    if runs_live(dino, records, framing, costs):
        return False
    if costs.seconds and not obstacle:
        seconds = costs.dino_seconds(dino, records, framing)
        if not costs.fits(seconds, LARGEST_TIME_SHARE):
            obstacle = f"caching its features would take about {seconds:,.0f} s, which is too much of --time"
    if obstacle:
        log(
            f"DINOv2 runs in every step, as {obstacle}. That is slow: --imgsz auto or "
            "--weights auto may give a better model."
        )
    return obstacle is None
