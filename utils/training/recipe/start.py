"""The weights that a run starts from, where the user has not named any."""

from collections.abc import Sequence

from models.definition import read_definition
from models.dino_weights import find_published
from models.importers.restore import open_checkpoint, stored_definition
from utils.core.logs import log, warn
from utils.datasets.labels.records import Record
from utils.devices.cpu import usable_cores
from utils.errors import LookonceError
from utils.settings.resolve import BRIEF_CORE_SECONDS
from utils.settings.values import AUTO_SIZE
from utils.storage.pretrained import DINO_STARTS, SCENES, is_at_hand, published_weights
from utils.training.recipe.costs import Costs
from utils.training.recipe.image_size import SMALLEST, is_affordable

NANO, SHIPPED = "yolox_nano", "scenes_n"
OTHER_REAL_TIME_STARTS = ("yolox_tiny", "yolox_s")


def real_time_start(costs: Costs) -> str:
    """With no --weights. It says why."""
    if read_definition("n") != stored_definition(open_checkpoint(SCENES), SCENES):
        log(f"Starting from {SHIPPED}, since configs/models/n.yaml is edited. --weights {NANO} learns photos better.")
        return SHIPPED
    name = _plain_start(costs)
    if name != SHIPPED:
        log(f"Starting from {name}, which runs in real time. --weights auto may be more accurate, and slower.")
    return name


def best_start(records: Sequence[Record], imgsz: int, costs: Costs) -> str:
    """--weights auto: the most accurate that can be had here, and that there is time for. It says why."""
    name = _plain_start(costs)
    with_dino = next((start for start, detector in DINO_STARTS.items() if detector == name), None)
    if with_dino is None:
        return name
    definition = read_definition(with_dino)
    if not is_affordable(SMALLEST if imgsz == AUTO_SIZE else imgsz, records, definition, costs):
        limit = "in this --time" if costs.seconds else "in the cache"
        log(f"--weights auto is {name}, as {with_dino}'s features of {len(records):,} images do not fit {limit}.")
        return name
    try:
        assert definition.dino
        find_published(definition.dino.weights)
    except LookonceError as error:
        warn(f"--weights auto is {name}, which is less accurate than {with_dino}: {error}")
        return name
    log(f"--weights auto is {with_dino}. For an image, it takes about ten times as long as --weights {name}.")
    return with_dino


def _plain_start(costs: Costs) -> str:
    """YOLOX-Nano, or else what is at hand."""
    if costs.seconds and not costs.is_gpu and costs.seconds * usable_cores() < BRIEF_CORE_SECONDS:
        log(f"Starting from {SHIPPED}, whose quick steps learn the most in so short a --time.")
        return SHIPPED
    try:
        published_weights(NANO)
    except LookonceError as error:
        name = next(filter(is_at_hand, OTHER_REAL_TIME_STARTS), SHIPPED)
        cost = "has seen no photos, and reaches about half the mAP on them" if name == SHIPPED else "is slower"
        warn(f"starting from {name}, which {cost}. {error}")
        return name
    return NANO
