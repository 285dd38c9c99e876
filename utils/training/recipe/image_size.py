"""--imgsz auto: large enough for the small objects, as far as the images, the device and the time allow."""

from collections.abc import Sequence

import numpy as np

from models.definition import Definition
from utils.core.logs import log
from utils.core.tiling import Framing
from utils.datasets.labels.records import Record, image_sizes
from utils.inference.letterbox import round_up
from utils.settings.values import TileSize
from utils.training.recipe.costs import Costs
from utils.training.recipe.feature_plan import runs_live, size_obstacle
from utils.training.recipe.objects import ObjectSizes

SMALLEST, LARGEST_ON_CPU, LARGEST_ON_GPU = 320, 1024, 1280
TILE = 640  # the size for --tile with no side
WANTED_PIXELS = 48  # for the side of the small objects: six cells of the finest grid
TINY_PIXELS = 8
DINO_TIME_SHARE = 0.55  # of --time, for caching its features: finer ones gain more than further steps do
PASS_TIME_SHARE = 0.05  # of --time, for one forward pass over all images


def choose_imgsz(
    records: Sequence[Record], objects: ObjectSizes, definition: Definition, tile: TileSize | None, costs: Costs
) -> int:
    """`records` are the training and the val images. It says why."""
    step = definition.stride
    largest = LARGEST_ON_GPU if costs.device.type == "cuda" else LARGEST_ON_CPU
    if tile and tile.pixels != 0:
        imgsz = round_up(min(tile.pixels or TILE, largest), step)
        log(f"--imgsz auto is {imgsz}, for tiles at the scale of the images themselves.")
        return imgsz

    small_side = objects.small_side()
    wanted = round_up(round(max(WANTED_PIXELS / small_side, SMALLEST)), step)
    limits = {
        "the images have no more pixels": round_up(int(np.median(image_sizes(records).max(axis=1))), step),
        f"a {'GPU' if costs.is_gpu else 'CPU'} is slow beyond it": largest,
    }
    sizes = range(round_up(SMALLEST, step), largest + 1, step)
    affordable = [size for size in sizes if is_affordable(size, records, definition, costs)]
    cause = "--time is too short for more" if costs.seconds else "the feature cache holds no more"
    limits[cause] = max(affordable, default=sizes[0])
    cause, limit = min(limits.items(), key=lambda item: item[1])
    imgsz = max(min(wanted, limit), 2 * step)

    message = f"--imgsz auto is {imgsz}, at which a quarter of the objects are under {small_side * imgsz:.0f} px."
    if imgsz < wanted:
        message += f" Larger would show them better, but {cause}."
    if small_side * imgsz < TINY_PIXELS:
        message += " If the images are much larger than that, try --tile."
    log(message)
    return imgsz


def is_affordable(imgsz: int, records: Sequence[Record], definition: Definition, costs: Costs) -> bool:
    dino, framing = definition.dino, Framing(imgsz)
    if dino and runs_live(dino, records, framing, costs):
        return True
    if dino and size_obstacle(dino, records, framing):
        return False
    if costs.seconds is None:
        return True
    if dino:
        return costs.fits(costs.dino_seconds(dino, records, framing), DINO_TIME_SHARE)
    return costs.fits(costs.network_seconds(definition, records, imgsz), PASS_TIME_SHARE)
