"""Crops, mosaics and zoom that suit the data's objects."""

from utils.inference.letterbox import round_up
from utils.training.recipe.objects import ObjectSizes

SMALLEST_CROP, SMALLEST_BRIEF_CROP = 320, 160
CROP_MARGIN = 1.2  # times the side of the large objects
MOSAIC_FROM_SCRATCH, MOSAIC_IN_FINE_TUNING = 1.0, 0.5
# Mosaics become rarer as the share of objects that are longer than a mosaic's part rises from the first to the second.
FEW_CUT, MANY_CUT = 0.35, 0.6
MILD_ZOOM, WIDEST_ZOOM = 0.2, 0.35


def choose_crop(objects: ObjectSizes, imgsz: int, stride: int, is_brief: bool = False) -> int:
    """A step on crops is quicker, and gives a run more steps. 0 where the objects need the whole image."""
    smallest = SMALLEST_BRIEF_CROP if is_brief else SMALLEST_CROP
    crop = round_up(round(max(CROP_MARGIN * objects.large_side() * imgsz, smallest)), stride)
    return crop if crop < imgsz else 0


def choose_scale(objects: ObjectSizes, is_fine_tuning: bool) -> float:
    """A fine-tune soon knows its images, so it zooms more where objects come in many sizes."""
    return round(min(max(objects.spread() / 2, MILD_ZOOM), WIDEST_ZOOM), 2) if is_fine_tuning else MILD_ZOOM


def choose_mosaic(objects: ObjectSizes, imgsz: int, crop: int, is_fine_tuning: bool) -> float:
    """A mosaic's parts are half as long as its canvas, on average, and cut longer objects apart."""
    canvas = min(crop or imgsz, imgsz)
    cut_share = objects.share_longer_than(canvas / 2 / imgsz)
    usefulness = min(max((MANY_CUT - cut_share) / (MANY_CUT - FEW_CUT), 0), 1)
    return round(usefulness * (MOSAIC_IN_FINE_TUNING if is_fine_tuning else MOSAIC_FROM_SCRATCH), 2)
