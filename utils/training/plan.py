"""Every choice that a run makes for the user, in the order in which it is made, each with its reason.

What the request sets stays as it is. So a plan that comes back as a request, on a resume or in a rank, is not changed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from models.definition import Definition, read_definition, with_patch
from models.detector import DetectionModel
from models.encoder import COARSEST_PATCH, EncoderSection
from models.importers.restore import open_checkpoint, start_definition, stored_definition
from models.second_look import fits_crops
from models.transfer import PretrainedWeights
from utils.core.crops import CROP_SIDE
from utils.core.logs import log, quiet, warn
from utils.core.tiling import Framing
from utils.datasets.cutouts import cut_into_tiles
from utils.datasets.labels.mirrored_names import safe_flips
from utils.datasets.labels.records import Record, image_sizes
from utils.devices.cpu import usable_cores
from utils.errors import InputError, LookonceError
from utils.export.latency import HEADROOM
from utils.inference.letterbox import fit_imgsz, round_up
from utils.metrics.limits import with_limits
from utils.settings.declaring import flag_name
from utils.settings.schema import Predict
from utils.settings.training import Plan, Request
from utils.settings.values import Duration, TileSize, tile_side
from utils.storage.disk_cache import MAX_BYTES
from utils.storage.pretrained import ENCODER_STARTS, SCENES, is_at_hand, is_scenes, published_weights
from utils.storage.run_folders import is_shipped, local_weights
from utils.tasks.registry import task_for
from utils.training.costs import Costs, feature_bytes
from utils.training.object_sizes import ObjectSizes
from utils.training.optimization.fine_tuning import count_early_layers, frozen_layers
from utils.training.parallel.placement import Placement
from utils.training.run_data import RunData
from utils.training.second_look.crops import BATCH_CROPS

Value = TypeVar("Value")

SMALLEST_SIZE = 320  # pixels; below it, cheaper steps gain nothing
USUAL_BATCH = 8  # at equal seconds on BCCD, it reaches mAP50-95 0.52, and batches of 32 0.46
SMALL_SET = 5000  # training images
FEWEST_TOKENS = 16  # along an image. With 20, photos score mAP50-95 0.435, against 0.402 with no encoder.
ENOUGH_TOKENS, FINEST_PATCH = 32, 12  # along an image, and pixels along a token
FEATURES_SHARE = 0.45  # of --time
LOOK_SHARE = 0.3  # of the time that is left once the steps begin, or of their work


def choose_time(request: Request) -> Duration | None:
    """The first run, on generated shapes, should be short."""
    is_demo = not (request.data or request.epochs)
    return request.time or (Duration("60s", 60) if is_demo else None)


def choose_task(request: Request) -> Predict:
    """Weights from a run of the user's go on with their own."""
    if request.predict:
        return request.predict
    path = local_weights(request.weights) if request.weights else None
    task: Predict = open_checkpoint(path).settings.get("predict", "boxes") if path else "boxes"
    if task != "boxes":
        log(f"Using --predict {task}, as {path} was trained.")
    return task


def within_max_ms(request: Request, records: Sequence[Record], costs: Costs) -> Request:
    """With the start, the size and the tokens that --max-ms has room for, where the request leaves them open."""
    is_start_open = request.weights in (None, "auto") and not request.cfg
    max_ms = request.max_ms
    if not max_ms or (isinstance(request.imgsz, int) and not is_start_open):
        return request

    def expected_ms(definition: Definition, imgsz: int) -> float:
        framing = Framing.of(imgsz, tile_side(request.tile, imgsz), request.tile_overlap or 0.2)
        return costs.inference_ms(definition, records, framing)

    plain = choose_start(replace(request, weights=None) if is_start_open else request, records, costs)
    candidates = _candidates(plain, request, records, costs)
    small_ms, allowed = expected_ms(candidates[0].definition, SMALLEST_SIZE), HEADROOM * max_ms
    # A second look takes about as long as two small images. It gains more than pixels do, once a small image fits too.
    if request.refine is not False and allowed >= 3 * small_ms:
        allowed -= 2 * small_ms
    elif request.refine is None:
        request = replace(request, refine=False)
    # The least of an encoder takes several times as long as a small detector. Timing it would take seconds.
    if is_start_open and 4 * small_ms < allowed:
        richer = _candidates(_with_encoder(plain, request, records, costs), request, records, costs)
        candidates = [candidate for candidate in richer if candidate.tokens >= FEWEST_TOKENS] + candidates
    fitting = (each for each in candidates if expected_ms(each.definition, each.imgsz) <= allowed)
    start, definition, imgsz, _ = next(fitting, candidates[-1])

    ms = expected_ms(definition, imgsz)
    if ms > max_ms:
        raise InputError(f"--max-ms {max_ms:g}: even at {imgsz} px, an image takes about {ms:.1f} ms here. Allow more.")
    patch = definition.encoder.patch if definition.encoder else None
    flags = f"--weights {start} --imgsz {imgsz}" + (f" --patch {patch}" if patch else "")
    log(f"--max-ms has room for {flags}, which takes about {ms:.0f} ms.")
    return replace(request, weights=start, imgsz=imgsz, patch=patch)


class Candidate(NamedTuple):
    start: str
    definition: Definition
    imgsz: int
    tokens: float  # along an image; 0 with no encoder


def _candidates(start: str, request: Request, records: Sequence[Record], costs: Costs) -> list[Candidate]:
    """The most accurate first: by tokens, and among those with about as many, by pixels."""
    whole, objects = start_definition(start, request.cfg), ObjectSizes.of(records)
    coarser = range(whole.encoder.patch, COARSEST_PATCH + 1, 2) if whole.encoder and not request.patch else None
    candidates = []
    for patch in coarser or [request.patch if whole.encoder else None]:
        definition, step = with_patch(whole, patch), whole.stride
        sizes: Sequence[int] = [request.imgsz] if isinstance(request.imgsz, int) else []
        if not sizes:
            with quiet(True):
                largest = _choose_imgsz(records, objects, definition, request.tile or TileSize.of(0), costs)
            sizes = range(largest, step, -step)
        candidates += [Candidate(start, definition, imgsz, imgsz / patch if patch else 0) for imgsz in sizes]
    return sorted(candidates, key=lambda each: (round(each.tokens / 2), each.imgsz), reverse=True)


def choose_start(request: Request, records: Sequence[Record], costs: Costs) -> str:
    """A name or a path, as --weights takes it."""
    if request.weights == "auto":
        plain = _real_time_start(costs)
        start = _with_encoder(plain, request, records, costs)
        if start != plain:
            log(f"--weights auto is {start}. For an image, it takes about ten times as long as --weights {plain}.")
        return start
    if request.weights is not None or request.cfg:
        return request.weights or ""
    if not request.data:  # the demo needs no network
        return SCENES.stem
    if read_definition("n") != stored_definition(open_checkpoint(SCENES), SCENES):
        log("Starting from scenes_n, since configs/models/n.yaml is edited. --weights yolox_nano learns photos better.")
        return SCENES.stem
    return _real_time_start(costs)


def choose_patch(request: Request, start: str, records: Sequence[Record], costs: Costs) -> int | None:
    """Small images leave time for finer tokens. At 224 px, tokens of 12 px give mAP50-95 0.424, and of 20 px 0.406."""
    tile = request.tile or TileSize.of(0)
    is_open = start in ENCODER_STARTS and request.imgsz in (None, "auto") and not request.cfg and tile.pixels == 0
    if request.patch or not (is_open and request.data and costs.seconds):
        return request.patch
    whole = read_definition(start)
    if whole.encoder is None:
        return None
    with quiet(True):
        imgsz = _choose_imgsz(records, ObjectSizes.of(records), whole, tile, costs)
    for patch in range(max(math.ceil(imgsz / ENOUGH_TOKENS), FINEST_PATCH), whole.encoder.patch):
        if _is_affordable(imgsz, records, with_patch(whole, patch), costs):
            log(f"--time has room for finer tokens: --patch {patch}. With {whole.encoder.patch}, the model is faster.")
            return patch
    return None


def choose(
    request: Request,
    start: str,
    model: DetectionModel,
    pretrained: PretrainedWeights,
    data: RunData,
    costs: Costs,
    placement: Placement,
    is_resumed: bool,
) -> Plan:
    """All that depends on the data, the starting weights or the device."""
    definition, stride = model.definition, model.definition.stride
    train = [*data.train, *data.taught]
    everything = [*train, *data.val]
    # scenes_n has seen no photos, so it has as much to learn as a new model.
    is_fine_tuning = pretrained.path is not None and not is_scenes(pretrained.path)
    is_brief = _is_brief(costs)

    # How long.
    time = choose_time(request)
    epochs = request.epochs or (None if time else 100)

    # The size of the images. Weights from a run of the user's go on at their own scale.
    inherited = _inherited(request, pretrained)
    tile = request.tile or TileSize.of(int(inherited.get("tile", 0)))
    tile_overlap = request.tile_overlap or inherited.get("tile_overlap", 0.2)
    size = request.imgsz or inherited.get("imgsz") or ("auto" if request.data else 192)
    if size == "auto":
        size = _choose_imgsz(everything, ObjectSizes.of(train), definition, tile, costs)
    imgsz = fit_imgsz(size, stride)
    framing = Framing.of(imgsz, tile_side(tile, imgsz), tile_overlap)
    # A new model learns as much from small images, which are cheaper. A fine-tune would lose what it knows.
    # On BCCD at 640 px, growing gives mAP50-95 0.555 against 0.517.
    start_size = request.start_size or (1.0 if is_fine_tuning else min(max(0.5, SMALLEST_SIZE / imgsz), 1.0))

    # Augmentation. Steps on crops are quicker on a CPU, but the epochs that a user asks for are of whole images.
    crop, mosaic, scale = request.crop, request.mosaic, request.scale
    if crop is None or mosaic is None or scale is None:
        objects = ObjectSizes.of(cut_into_tiles(train, framing))
        may_crop = not costs.is_gpu and (time or not request.epochs)
        crop = _given_or(crop, _choose_crop(objects, imgsz, stride, is_brief) if may_crop else 0)
        mosaic = _given_or(mosaic, _choose_mosaic(objects, imgsz, crop, is_fine_tuning))
        scale = _given_or(scale, _choose_scale(objects, is_fine_tuning))
        log(f"Augmentation, fitted to the objects where not set: --crop {crop} --mosaic {mosaic:g} --scale {scale:g}")
    flips = safe_flips(model.names, _given_or(request.fliplr, 0.5), request.flipud, request.flip_pairs)
    if flips.note and not is_resumed and (request.fliplr is None or flips.fliplr):
        log(flips.note)

    # What learns, and how fast. Weights from an unlike task must be free to change much.
    freeze = request.freeze or _choose_freeze(model, pretrained, len(data.train))
    if not (is_resumed or pretrained.tensor_names):
        _advise_on_scratch(request, model, len(data.train))
    if layers := frozen_layers(freeze, model):
        log(f"Frozen: layers {', '.join(map(str, layers))}. --freeze 0 trains them all.")
    if request.optimizer == "SGD" or not pretrained.tensor_names:  # as in YOLOv5, lr0 is the rate of all weights
        pretrained_rate, fix_statistics = 1.0, False
    elif pretrained.is_near:
        pretrained_rate, fix_statistics = 0.2, True
    else:
        pretrained_rate, fix_statistics = 0.7, False
    adam_lr = 0.025 if is_brief else 0.01  # the output layers must then learn the classes in a few dozen steps
    filter_decay = 1.0 if is_fine_tuning else 6.0  # from scratch on BCCD, none gives mAP50-95 0.48 against 0.52
    if request.keep_classes:  # decay wears away what the data does not use, which is what the kept classes need
        filter_decay = 0.0

    # What the devices can hold.
    encoder = definition.encoder
    feature_cache = encoder is not None and _choose_feature_cache(request, encoder, everything, framing, costs)
    per_device = USUAL_BATCH if costs.is_gpu else _crops_in_a_step(min(crop, imgsz))
    batch_size = placement.choose_batch_size(request.batch_size, model, imgsz, len(data.epoch), per_device)

    choices: dict[str, Any] = {
        "refine": False,
        "weights": start,
        "predict": model.task.name,
        "time": time,
        "epochs": epochs,
        "imgsz": imgsz,
        "tile": TileSize.of(framing.tile),
        "tile_overlap": tile_overlap,
        "start_size": start_size,
        "crop": round_up(crop, stride),
        "mosaic": mosaic,
        "scale": scale,
        "fliplr": _given_or(request.fliplr, flips.fliplr),
        "freeze": freeze,
        "pretrained_rate": _given_or(request.pretrained_rate, pretrained_rate),
        "fix_statistics": _given_or(request.fix_statistics, fix_statistics),
        "adam_lr": _given_or(request.adam_lr, adam_lr),
        "filter_decay": _given_or(request.filter_decay, filter_decay),
        "feature_cache": feature_cache,
        "batch_size": batch_size,
    }
    if not is_resumed:  # an older run goes on with the labels and the scores that it had
        choices["flip_pairs"] = flips.flip_pairs
        choices["val"] = with_limits(request.val, data.train, data.val, task_for(model.task))
    plan = Plan(**vars(request) | choices)
    return replace(plan, refine=_choose_refine(request, plan, model, data, costs))


def look_seconds(plan: Plan, seconds_left: float, is_gpu: bool) -> float:
    """What the detector's steps leave to the second look. It has learnt what it can after a few thousand steps."""
    return min(LOOK_SHARE * max(seconds_left, 0), 120 if is_gpu else 900) if plan.refine else 0


def look_steps(plan: Plan, detector_steps: float) -> int:
    """For --epochs. Work goes by the count of pixels."""
    pixels = detector_steps * plan.batch_size * (plan.crop or plan.imgsz) ** 2
    return min(max(round(LOOK_SHARE * pixels / (BATCH_CROPS * CROP_SIDE**2)), 10), 4000)


def _choose_refine(request: Request, plan: Plan, model: DetectionModel, data: RunData, costs: Costs) -> bool:
    """A second look pays from about 250 steps, which take one core 45 s. One that the start has is never dropped."""
    if request.refine is not False and not fits_crops(model.definition):
        if request.refine:
            raise InputError(
                f"--refine needs the strides of the model's first layers to divide {CROP_SIDE}. Leave it out."
            )
        return False
    if request.refine is not None or model.look_weights:
        return request.refine is not False
    has_steps = not plan.epochs or look_steps(plan, plan.epochs * len(data.epoch) / plan.batch_size) >= 250
    share = LOOK_SHARE * (1 - FEATURES_SHARE if plan.feature_cache else 1)
    speed = min(usable_cores(), 4) ** 0.5  # its steps are small, so two cores are far from twice as fast
    return has_steps and (not plan.time or share * plan.time.seconds * speed >= 45)


def _given_or(given: Value | None, chosen: Value) -> Value:
    return chosen if given is None else given


def _is_brief(costs: Costs) -> bool:
    """Whether a run has time for only a few dozen ordinary steps: under 20 s on two cores."""
    return costs.seconds is not None and costs.seconds * usable_cores() < 40


def _real_time_start(costs: Costs) -> str:
    """YOLOX-Nano, or else what is at hand."""
    if _is_brief(costs) and not costs.is_gpu:
        log("Starting from scenes_n, whose quick steps learn the most in so short a --time.")
        return SCENES.stem
    try:
        published_weights("yolox_nano")
    except LookonceError as error:
        name = next(filter(is_at_hand, ("yolox_tiny", "yolox_s")), SCENES.stem)
        cost = "has seen no photos, and reaches about half the mAP on them" if name == SCENES.stem else "is slower"
        warn(f"starting from {name}, which {cost}. {error}")
        return name
    return "yolox_nano"


def _with_encoder(plain: str, request: Request, records: Sequence[Record], costs: Costs) -> str:
    """A real-time start with a frozen encoder added, if there is time for that and it can be had."""
    name = next((name for name, detector in ENCODER_STARTS.items() if detector == plain), None)
    definition = read_definition(name or "n")
    if not (name and definition.encoder):
        return plain
    smallest = min(SMALLEST_SIZE, _own_size(records, definition.stride))
    imgsz = request.imgsz if isinstance(request.imgsz, int) else smallest
    if not _is_affordable(imgsz, records, definition, costs):
        limit = "in this --time" if costs.seconds else "in the cache"
        log(f"--weights auto is {plain}, as {name}'s features of {len(records):,} images do not fit {limit}.")
        return plain
    try:
        definition.encoder.published_weights()
    except LookonceError as error:
        warn(f"--weights auto is {plain}, which is less accurate than {name}: {error}")
        return plain
    return name


def _inherited(request: Request, pretrained: PretrainedWeights) -> Mapping[str, Any]:
    """The size and tiles of the run that made the starting weights, where the request has none."""
    if not (pretrained.checkpoint and pretrained.path) or is_shipped(pretrained.path) or is_scenes(pretrained.path):
        return {}
    earlier = pretrained.checkpoint.settings
    keys = ["imgsz", "tile", "tile_overlap"] if earlier.get("tile") and not request.tile else ["imgsz"]
    inherited = {key: earlier[key] for key in keys if key in earlier and getattr(request, key) is None}
    if inherited:
        flags = " ".join(f"{flag_name(key)} {value}" for key, value in inherited.items())
        tiles = " --tile 0 turns tiles off." if "tile" in inherited else ""
        log(f"Using {flags}, as {pretrained.path} was trained.{tiles}")
    if earlier.get("single_cls") and not request.single_cls:
        log(f"{pretrained.path} was trained with --single-cls. Without it, this run learns the data's own classes.")
    return inherited


def _choose_imgsz(
    records: Sequence[Record], objects: ObjectSizes, definition: Definition, tile: TileSize, costs: Costs
) -> int:
    """Large enough for the small objects, as far as the images, the device and the time allow."""
    step = definition.stride
    largest = 1280 if costs.device.type == "cuda" else 1024
    if tile.pixels != 0:
        imgsz = round_up(min(tile.pixels or 640, largest), step)
        log(f"--imgsz auto is {imgsz}, for tiles at the scale of the images themselves.")
        return imgsz

    small_side = objects.small_side()
    # On photos, YOLOX-Nano gains nothing once they have four cells of its finest grid. An encoder's tokens are coarser.
    small_pixels = 48 if definition.encoder else 32
    wanted = round_up(round(max(small_pixels / small_side, SMALLEST_SIZE)), step)
    sizes = range(round_up(SMALLEST_SIZE, step), largest + 1, step)
    affordable = max((size for size in sizes if _is_affordable(size, records, definition, costs)), default=sizes[0])
    limits = {
        "the images have no more pixels": _own_size(records, step),
        f"a {'GPU' if costs.is_gpu else 'CPU'} is slow beyond it": largest,
        "--time is too short for more" if costs.seconds else "the feature cache holds no more": affordable,
    }
    cause, limit = min(limits.items(), key=lambda item: item[1])
    imgsz = max(min(wanted, limit), 2 * step)

    message = f"--imgsz auto is {imgsz}, at which a quarter of the objects are under {small_side * imgsz:.0f} px."
    if imgsz < wanted:
        message += f" Larger would show them better, but {cause}."
    if small_side * imgsz < 8:  # under one cell
        message += " If the images are much larger than that, try --tile."
    log(message)
    return imgsz


def _own_size(records: Sequence[Record], stride: int) -> int:
    """That of a typical image."""
    long_sides = sorted(image_sizes(records).max(axis=1).tolist())
    return round_up(long_sides[len(long_sides) // 2], stride)


def _is_affordable(imgsz: int, records: Sequence[Record], definition: Definition, costs: Costs) -> bool:
    encoder, framing = definition.encoder, Framing(imgsz)
    if encoder is None:  # steps on crops take no longer, but an epoch of them sees less of each image
        return costs.seconds is None or costs.fits(costs.network_seconds(definition, records, imgsz), 0.15)
    if encoder.learnt_blocks or _runs_live(encoder, records, framing, costs):
        return True
    if feature_bytes(encoder, records, framing) > MAX_BYTES["features"]:
        return False
    # Finer features gain more than further steps do, so they get nearly half of the time.
    return costs.seconds is None or costs.fits(costs.encoder_seconds(encoder, records, framing), FEATURES_SHARE)


def _choose_crop(objects: ObjectSizes, imgsz: int, stride: int, is_brief: bool) -> int:
    """A little more than the large objects need. 0 where that is the whole image.

    On small objects at 640 px, 40 s give mAP50-95 0.142 with crops and 0.105 without. On photos at 768 px, equal work
    gives 0.472 with crops of 320, 0.498 with 448, and 0.478 with 576.
    """
    smallest = SMALLEST_SIZE // 2 if is_brief else SMALLEST_SIZE
    # It always holds nine objects in ten. For the next few it grows only as far as steps stay quick.
    side = max(1.2 * objects.large_side(0.1), min(1.25 * objects.large_side(0.05), 0.6))
    crop = round_up(round(max(side * imgsz, smallest)), stride)
    return crop if crop < imgsz else 0


def _crops_in_a_step(crop: int) -> int:
    """Fewer where they are larger, so that a run on a CPU keeps its count of steps."""
    side = max(crop, SMALLEST_SIZE)
    return max(round(USUAL_BATCH * (SMALLEST_SIZE / side) ** 2), USUAL_BATCH // 2)


def _choose_mosaic(objects: ObjectSizes, imgsz: int, crop: int, is_fine_tuning: bool) -> float:
    """A mosaic's parts are half as long as its canvas, on average, and cut longer objects apart.

    On large objects, fewer mosaics gave mAP50-95 0.176 against 0.117. On BCCD, none gave 0.49 against 0.52.
    """
    few_cut, many_cut = 0.35, 0.6  # shares of the objects, between which mosaics stop paying
    canvas = min(crop or imgsz, imgsz)
    cut_share = objects.share_longer_than(canvas / 2 / imgsz)
    usefulness = min(max((many_cut - cut_share) / (many_cut - few_cut), 0), 1)
    return round(usefulness * (0.5 if is_fine_tuning else 1.0), 2)


def _choose_scale(objects: ObjectSizes, is_fine_tuning: bool) -> float:
    """Short runs gain from a mild zoom. A fine-tune soon knows its images, so it takes more where sizes vary."""
    return round(min(max(objects.spread() / 2, 0.2), 0.35), 2) if is_fine_tuning else 0.2


def _choose_freeze(model: DetectionModel, pretrained: PretrainedWeights, image_count: int) -> tuple[int]:
    """The first layers cost the most time and need the least change: frozen, an epoch takes two thirds as long."""
    is_frozen = pretrained.is_near and image_count < SMALL_SET
    return (count_early_layers(model, pretrained.tensor_names) if is_frozen else 0,)


def _advise_on_scratch(request: Request, model: DetectionModel, image_count: int) -> None:
    if frozen_layers(request.freeze, model):
        warn("--freeze without --weights keeps those layers random. Add --weights, or leave --freeze out.")
    if request.data and image_count < SMALL_SET:
        log(f"Training from scratch on {image_count:,} images. --weights auto is far more accurate on photos.")


def _choose_feature_cache(
    request: Request, encoder: EncoderSection, records: Sequence[Record], framing: Framing, costs: Costs
) -> bool:
    """Cached, unless the device is fast enough without, or the cache does not fit the disk or the time."""
    needed, bound = feature_bytes(encoder, records, framing), MAX_BYTES["features"]
    obstacle = None
    if needed > bound:
        obstacle = f"its features would take {needed / 1e9:,.0f} GB, and the cache holds {bound / 1e9:.0f}"
    if encoder.learnt_blocks:
        obstacle = "its later blocks learn"
    if request.feature_cache and obstacle:
        raise InputError(f"--feature-cache: {encoder.title} cannot use it, as {obstacle}. Leave it out.")
    if request.feature_cache is not None:
        return request.feature_cache
    if _runs_live(encoder, records, framing, costs):
        return False
    if costs.seconds and not obstacle:
        seconds = costs.encoder_seconds(encoder, records, framing)
        if not costs.fits(seconds, 0.7):
            obstacle = f"caching its features would take about {seconds:,.0f} s, which is too much of --time"
        else:
            log(f"{encoder.title}'s features will take about {seconds:,.0f} s, unless they are in the cache.")
    if obstacle:
        log(f"{encoder.title} runs in every step, as {obstacle}. That is slow: --imgsz auto may give a better model.")
    return obstacle is None


def _runs_live(encoder: EncoderSection, records: Sequence[Record], framing: Framing, costs: Costs) -> bool:
    """A GPU runs the encoder sooner than the host reads and warps a cache, if it has time for twenty epochs so."""
    if costs.seconds is None or not costs.is_gpu:
        return costs.device.type == "cuda"
    return costs.fits(20 * costs.encoder_seconds(encoder, records, framing), 0.7)
