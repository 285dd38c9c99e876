"""Fill in the settings that depend on the data's objects."""

from collections.abc import Sequence
from dataclasses import replace

from models.definition import Definition
from utils.core.logs import log
from utils.core.tiling import Framing
from utils.datasets.cutouts import cut_into_tiles
from utils.datasets.labels.records import Record
from utils.settings.resolve import is_brief
from utils.settings.schema import TrainSettings
from utils.settings.values import AUTO_SIZE, tile_side
from utils.training.recipe.augmentation import choose_crop, choose_mosaic, choose_scale
from utils.training.recipe.costs import Costs
from utils.training.recipe.feature_plan import choose_feature_cache
from utils.training.recipe.image_size import choose_imgsz
from utils.training.recipe.objects import ObjectSizes


def fit_to_data(
    settings: TrainSettings,
    definition: Definition,
    train: Sequence[Record],
    val: Sequence[Record],
    costs: Costs,
    is_fine_tuning: bool,
) -> TrainSettings:
    """What is set stays as it is, so a resumed run is not changed."""
    records = [*train, *val]
    if settings.imgsz == AUTO_SIZE:
        imgsz = choose_imgsz(records, ObjectSizes.of(train), definition, settings.tile, costs)
        settings = replace(settings, imgsz=imgsz)
    framing = Framing.of(settings.imgsz, tile_side(settings.tile, settings.imgsz), settings.tile_overlap)
    if definition.dino:
        is_cached = choose_feature_cache(settings.feature_cache, definition.dino, records, framing, costs)
        settings = replace(settings, feature_cache=is_cached)
    if None not in (settings.crop, settings.mosaic, settings.scale):
        return settings

    objects = ObjectSizes.of(cut_into_tiles(train, framing))
    crop, mosaic, scale = settings.crop, settings.mosaic, settings.scale
    if crop is None:
        # The epochs that a user asks for are passes over whole images, and on a GPU a smaller step is hardly quicker.
        crop = 0
        if (settings.time or not settings.epochs) and not costs.is_gpu:
            crop = choose_crop(objects, settings.imgsz, definition.stride, is_brief(settings.time))
    if mosaic is None:
        mosaic = choose_mosaic(objects, settings.imgsz, crop, is_fine_tuning)
    if scale is None:
        scale = choose_scale(objects, is_fine_tuning)
    log(
        f"Augmentation, fitted to the objects where it was not set: --crop {crop} --mosaic {mosaic:g} --scale {scale:g}"
    )
    return replace(settings, crop=crop, mosaic=mosaic, scale=scale)
