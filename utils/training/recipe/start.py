"""--weights auto: the start that is likely to end as the most accurate model."""

from collections.abc import Sequence

from models.definition import read_definition
from models.dino_weights import find_published
from utils.core.logs import log, warn
from utils.errors import LookonceError
from utils.labels.records import Record
from utils.settings.values import AUTO_SIZE
from utils.storage.pretrained import DINO_STARTS, published_weights
from utils.training.recipe.costs import Costs
from utils.training.recipe.image_size import SMALLEST, is_affordable

FEWEST_COCO_FLOPS = 6e12  # of a whole run, which is 40 s on two cores; a shorter one needs model n's quicker steps
# What each start costs at inference. docs/models.md has the figures.
INFERENCE = {
    "dino_s": "It is slow to run, as it holds DINOv2. --weights yolox_s gives a faster model",
    "dino_n": "It takes about ten times as long for an image as --weights yolox_nano",
    "yolox_s": "--weights yolox_nano gives a model that is several times as fast on a CPU",
    "yolox_nano": "It takes about twice as long for an image as --weights scenes_n",
    "scenes_n": "No other start gives a faster model",
}


def best_start(records: Sequence[Record], imgsz: int, costs: Costs) -> str:
    """The best that can be had here. It says why."""
    candidates, reason = _ranked_starts(records, SMALLEST if imgsz == AUTO_SIZE else imgsz, costs)
    for name in candidates:
        try:
            _fetch(name)
        except LookonceError as error:
            warn(f"--weights auto passes over {name}: {error}")
            reason = "the more accurate starts cannot be had"
        else:
            break
    log(f"--weights auto is {name}, as {reason}. {INFERENCE[name]}.")
    return name


def _ranked_starts(records: Sequence[Record], imgsz: int, costs: Costs) -> tuple[list[str], str]:
    """The best first, and why that one is. The last needs no download."""
    if costs.is_gpu:
        return ["dino_s", "yolox_s", "scenes_n"], "it is the most accurate on a GPU"
    if costs.seconds and costs.seconds * costs.flops < FEWEST_COCO_FLOPS:
        return ["scenes_n"], "it learns the most in so short a --time"
    if is_affordable(imgsz, records, read_definition("dino_n"), costs):
        return ["dino_n", "yolox_nano", "scenes_n"], "it is the most accurate on a CPU"
    limit = "in this --time" if costs.seconds else "in the cache"
    return ["yolox_nano", "scenes_n"], f"dino_n's features of {len(records):,} images do not fit {limit}"


def _fetch(name: str) -> None:
    published_weights(DINO_STARTS.get(name, name))
    if name in DINO_STARTS:
        dino = read_definition(name).dino
        assert dino
        find_published(dino.weights)
