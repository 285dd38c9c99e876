"""Find images that show the same thing: altered copies of one picture, and neighbouring frames of a video.

A coarse descriptor proposes a few pairs for each image. Each pair is aligned, and then compared part by part.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.geometry.affine import chained, inverted, move_points, scale_and_shift
from utils.core.geometry.boxes import areas, clip_boxes, overlaps, transform_boxes
from utils.core.images import Pixels
from utils.datasets.labels.records import Record
from utils.datasets.thumbnails import SIDE

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

CORNERS = np.array([(0, 0), (SIDE, 0), (0, SIDE), (SIDE, SIDE)], np.float32)

# Proposing pairs
WINDOW = 0.7  # the middle of a thumbnail is described, which is clear of padding and of a turned image's corners
FREQUENCIES = 6  # cosines a side
# The zoom, degrees and shift of the ways in which a copy is altered, beside mirrors and quarter turns.
ALTERATIONS = (
    *product((1, 0.9, 1.11), (0, -11, 11), [(0, 0)]),
    *product((0.8, 1.25), [0], [(0, 0)]),
    *product((0.9, 1.11), [0], product((-0.05, 0.05), repeat=2)),  # cropped or padded at a corner
    *product([1], [0], ((-0.05, 0), (0.05, 0), (0, -0.05), (0, 0.05))),  # or at one side
)
MIN_SCORES = (0.75, 0.87)  # the correlation of two descriptors, for an image's first proposal and for its second
RIVAL_GAP = 0.05  # in that score
BUCKET = 512  # descriptors are searched in buckets of about this many, so the time grows linearly
BUCKETS_EACH = 3  # that a descriptor is put in

# Comparing a pair. Lengths are in a thumbnail's pixels.
MARGIN = SIDE // 8  # plays no part in aligning
MIN_CORRELATION = 0.9
MAX_SLIP = SIDE / 4  # how far aligning may move a corner from where the proposal put it
STILL = 1.5  # the most that a corner moves in a pair that was taken from one place
SURELY_STILL = 0.97  # the correlation of such a pair as it is
MIN_DETAIL = 0.5  # of a moved pair: the share of it in which both have the same detail. Plain pictures fit by chance.
NOISE, MOTION = 4, 10  # differences in grey levels
MAX_NOVELTY, COPY_NOVELTY = 0.6, 0.2  # as shares of the contrast
# The largest difference over the usual one. Noise and motion are spread out, and another object is not.
COPY_PEAK, MOTION_PEAK = 2.5, 5.5
LONE_PEAK, LONE_NOVELTY = 4, 0.35  # for a copy in place whose scene no third image shows
MIN_IOU, COPY_IOU = 0.5, 0.97
NEAR_FRAMES = 10


class Proposal(NamedTuple):
    first: int
    second: int
    view: Floats  # (2, 3) of the first, in which it comes nearest to the second
    scene_recurs: bool  # whether a third image comes about as near


class Alignment(NamedTuple):
    warp: Floats  # (2, 3) from the second thumbnail to the first
    first: Floats  # (side, side) laid over the second, and with its brightness and contrast
    second: Floats
    shared: NDArray[np.bool_]  # (side, side) what both show
    has_moved: bool


def alike_pairs(
    records: Sequence[Record], thumbnails: Pixels, among: Sequence[int], sought: Sequence[int]
) -> list[tuple[int, int]]:
    """Each index of `among` that has look-alikes in `sought`, with the nearest. `sought` is in rising order.

    Both index `records` and `thumbnails`. A record whose objects are not known has empty `labelled_classes`.
    """
    pairs = []
    for index, other, view, scene_recurs in _proposals(thumbnails, np.array(among, np.intp), np.array(sought, np.intp)):
        alignment = _align(thumbnails[index], thumbnails[other], view)
        if alignment and _same_objects(records[index], records[other], alignment, scene_recurs):
            pairs.append((index, other))
    return pairs


def leaks_among(
    records: Sequence[Record], thumbnails: Pixels, among: Sequence[int], sought: Sequence[int]
) -> list[tuple[int, int]]:
    """As `alike_pairs`, and with copies of files too, however plain their pictures."""
    by_content = {records[index].content: index for index in sought}
    copies = [(index, by_content[records[index].content]) for index in among if records[index].content in by_content]
    others = [index for index in among if records[index].content not in by_content]
    return copies + alike_pairs(records, thumbnails, others, sought)


def frame_of(record: Record) -> tuple[str, int]:
    """Its file's name without the last number, and that number: 'clip_0012.jpg' is frame 12 of 'clip_'."""
    stem = record.path.stem.partition(".rf.")[0]  # Roboflow adds a hash
    found = re.fullmatch(r"(.*?)(\d+)(\D*)", stem)
    return (found[1] + found[3], int(found[2])) if found else (stem, 0)


def _are_near_frames(first: Record, second: Record) -> bool:
    (series, number), (other_series, other_number) = frame_of(first), frame_of(second)
    return series == other_series and abs(number - other_number) <= NEAR_FRAMES


def may_follow(first: Record, second: Record, thumbnails: Pixels) -> bool:
    """Whether they may be a video's next frames, even too far apart to be alike. `thumbnails` are those of the two."""
    if (first.path.parent, frame_of(first)[0]) != (second.path.parent, frame_of(second)[0]):
        return False
    (descriptor,), (other_descriptor,) = _descriptors(thumbnails, view_count=1)
    same_background = np.median(cv2.absdiff(*thumbnails)) <= NOISE
    ious = _best_ious(first, second, _views()[0])
    objects_stay = ious.any() or not (len(first.labels) and len(second.labels))
    return bool(objects_stay and (same_background or descriptor @ other_descriptor >= MIN_SCORES[0]))


@cache
def _views() -> Floats:
    """(V, 2, 3) affine maps about a thumbnail's centre, of the ways in which a copy is altered. The first is none."""
    views = []
    center = np.full(2, (SIDE - 1) / 2)
    for (zoom, degrees, shift), quarter_turns, mirror in product(ALTERATIONS, range(4), (1, -1)):
        linear = cv2.getRotationMatrix2D((0, 0), degrees + 90 * quarter_turns, zoom)[:, :2] * (mirror, 1)
        views.append(np.column_stack([linear, center - linear @ center + np.multiply(shift, SIDE)]))
    return np.array(views, np.float32)


@cache
def _filters() -> Floats:
    """(V, D, P), as `_halved`: for each view, the lowest cosines of the window.

    Each is weighted by its frequency. Otherwise a bright sky over dark ground would be all that counts.
    """
    positions = (np.arange(SIDE) - (SIDE - 1) / 2) / (SIDE * WINDOW) + 0.5
    cosines = np.cos(np.pi * np.arange(FREQUENCIES)[:, None] * positions) * (np.abs(positions - 0.5) < 0.5)
    terms = list(product(range(FREQUENCIES), repeat=2))[1:]
    upright = np.stack([np.outer(cosines[row], cosines[column]) * np.hypot(row, column) for row, column in terms])
    window = np.outer(cosines[0], cosines[0])
    filters = []
    for view in _views():
        moved = np.array([cv2.warpAffine(plane, view, (SIDE, SIDE)).ravel() for plane in (window, *upright)])
        centered = moved[1:] - moved[1:].sum(1, keepdims=True) * moved[0] / moved[0].sum()  # blind to brightness
        filters.append(_halved(centered.astype(np.float32)))
    return np.array(filters)


def _halved(planes: Floats) -> Floats:
    """(..., side * side) -> (..., side * side / 4) sums of 2x2 pixels, which are enough for low frequencies."""
    rows = planes.reshape(*planes.shape[:-1], SIDE // 2, 2, SIDE).sum(axis=-2)
    return np.asarray(rows[..., ::2] + rows[..., 1::2]).reshape(*planes.shape[:-1], -1)


def _descriptors(thumbnails: Pixels, view_count: int) -> Floats:
    """(N, V, D) of length 1, or about 0 for a blank image."""
    filters = _filters()[:view_count]
    terms = (
        _halved(thumbnails.reshape(len(thumbnails), -1).astype(np.float32)) @ filters.reshape(-1, filters.shape[2]).T
    )
    terms = terms.reshape(len(thumbnails), view_count, -1)
    return np.asarray(terms / np.maximum(np.linalg.norm(terms, axis=2, keepdims=True), 40), np.float32)


def _proposals(thumbnails: Pixels, among: Indices, sought: Indices) -> Iterator[Proposal]:
    if not (len(among) and len(sought)):
        return
    known = np.concatenate([_descriptors(thumbnails[part], 1)[:, 0] for part in _parts(sought)])  # (M, D)
    centers = np.unique(known[:: BUCKET // BUCKETS_EACH], axis=0) if len(known) > BUCKET else known[:1]
    homes = np.concatenate([np.argsort(-part @ centers.T)[:, :BUCKETS_EACH] for part in _parts(known)])
    members = [(homes == number).any(axis=1) for number in range(len(centers))]
    buckets = [(sought[is_member], known[is_member]) for is_member in members]
    for part in _parts(among):
        queries = _descriptors(thumbnails[part], len(_views()))  # (n, V, D)
        nearest_centers = (queries @ centers.T).argmax(axis=2)  # (n, V)
        scores, others = np.zeros(queries.shape[:2], np.float32), np.zeros(queries.shape[:2], np.intp)
        for number, (indices, descriptors) in enumerate(buckets):
            rows, views = np.nonzero(nearest_centers == number)
            if len(rows) and len(indices):
                products = queries[rows, views] @ descriptors.T
                places = np.searchsorted(indices, part[rows]).clip(max=len(indices) - 1)
                is_itself = indices[places] == part[rows]
                products[is_itself, places[is_itself]] = 0
                best = products.argmax(axis=1)
                scores[rows, views], others[rows, views] = products[np.arange(len(rows)), best], indices[best]

        for row, min_score in product(range(len(part)), MIN_SCORES):
            view = scores[row].argmax()
            if scores[row, view] >= min_score:
                indices, descriptors = buckets[nearest_centers[row, view]]
                is_near = (descriptors @ queries[row, view] >= scores[row, view] - RIVAL_GAP) & (indices != part[row])
                yield Proposal(int(part[row]), int(others[row, view]), _views()[view], bool(is_near.sum() > 1))
            scores[row, others[row] == others[row, view]] = 0


def _parts(array: np.ndarray) -> list[np.ndarray]:
    return np.array_split(array, len(array) // 256 + 1)


def _align(first_pixels: Pixels, second_pixels: Pixels, view: Floats) -> Alignment | None:
    """None unless they show one scene."""
    first, second = first_pixels.astype(np.float32), second_pixels.astype(np.float32)
    middle = second[MARGIN:-MARGIN, MARGIN:-MARGIN].copy()
    start = chained(scale_and_shift(1, (MARGIN, MARGIN)), view).astype(np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 1e-3)
    everywhere = np.ones_like(first_pixels)
    try:
        correlation, found = cv2.findTransformECC(middle, first, start, cv2.MOTION_AFFINE, criteria, everywhere, 3)
    except cv2.error:  # they do not converge
        return None
    if not correlation >= MIN_CORRELATION:
        return None
    warp = chained(scale_and_shift(1, (-MARGIN, -MARGIN)), np.asarray(found, np.float32))
    if _largest_move(warp - view) > MAX_SLIP:
        return None

    has_moved = _largest_move(warp - _views()[0]) > STILL
    if not has_moved and cv2.computeECC(second, first) >= SURELY_STILL:
        warp = _views()[0]  # aligning is less exact than that
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    covered = cv2.warpAffine(np.ones_like(first), warp, (SIDE, SIDE), flags=flags)
    shared = cv2.erode(covered, np.ones((5, 5)), borderValue=0) > 0.99 if has_moved else covered > 0.5
    aligned = cv2.warpAffine(first, warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    first = np.asarray(aligned, np.float32)
    if has_moved:  # resampling has blurred only one of them
        first, second = (np.asarray(cv2.GaussianBlur(image, (3, 3), 0), np.float32) for image in (first, second))
    gain = second[shared].std() / max(first[shared].std(), 1e-3)
    first = (first - first[shared].mean()) * gain + second[shared].mean()
    if has_moved and _shared_detail(first, second, shared) < MIN_DETAIL:
        return None
    return Alignment(warp, first, second, shared, has_moved)


def _largest_move(change: Floats) -> float:
    return float(np.abs(move_points(CORNERS, change)).max())


def _shared_detail(first: Floats, second: Floats, shared: NDArray[np.bool_]) -> float:
    """The share of the patches that have the same edges in both, or that are smooth and shaded alike."""
    first_edges, second_edges = (image - cv2.blur(image, (5, 5)) for image in (first, second))
    energy = cv2.blur(first_edges**2 + second_edges**2, (3, 3))
    is_smooth = shared & (energy <= 0.5)
    agrees = shared & ~is_smooth & (cv2.blur((first_edges - second_edges) ** 2, (3, 3)) < 0.2 * energy)
    edges_agree = agrees.sum() > (shared & ~is_smooth).sum() / 2
    if edges_agree and is_smooth.any():
        shading = np.median(np.abs(second[is_smooth] - np.median(second[is_smooth])))
        if shading > 0.5 + 3 * np.median(np.abs(first - second)[is_smooth]):
            agrees |= is_smooth
    return float(agrees.sum() / shared.sum())


def _same_objects(first: Record, second: Record, alignment: Alignment, scene_recurs: bool) -> bool:
    """A thumbnail hardly shows that a pawn has become a rook. So where a camera may be fixed, labels must agree."""
    differences = np.abs(alignment.first - alignment.second)[alignment.shared]
    if differences.max() <= NOISE and not alignment.has_moved:
        return True
    novelty = _novelty(alignment)
    if novelty > MAX_NOVELTY:
        return False
    worst_iou = _worst_iou(first, second, alignment.warp)
    labels_agree = worst_iou is not None and worst_iou >= MIN_IOU
    if alignment.has_moved and (labels_agree or not scene_recurs):
        return labels_agree or novelty <= COPY_NOVELTY  # a copy may have been labelled anew
    usual = np.percentile(differences, 98)
    peak = differences.max() / (usual + 1)
    if not scene_recurs and peak <= LONE_PEAK and novelty <= LONE_NOVELTY:
        return True
    if worst_iou is not None and not labels_agree:
        return False

    # The same things in the same places may still be another photo. It takes a sign of a copy or of a video.
    is_copy = peak <= COPY_PEAK and novelty <= COPY_NOVELTY if worst_iou is None else worst_iou >= COPY_IOU
    shows_motion = usual >= MOTION and peak <= MOTION_PEAK
    is_next_frame = _are_near_frames(first, second) and (labels_agree or peak <= MOTION_PEAK)
    return bool(is_copy or shows_motion or is_next_frame)


def _novelty(alignment: Alignment) -> float:
    """The most by which a patch of either image lies outside the range of the other's pixels around it."""
    _, first, second, shared, _ = alignment
    around = np.ones((3, 3))
    beyond = sum(
        np.abs(image - image.clip(cv2.erode(other, around), cv2.dilate(other, around)))
        for image, other in ((first, second), (second, first))
    )
    return float(cv2.blur(beyond * shared, (3, 3)).max() / max(second[shared].std(), NOISE))


def _worst_iou(first: Record, second: Record, warp: Floats) -> float | None:
    """Over the objects that both should show, of each with its best box in the other. None if there are none."""
    ious = np.concatenate([_best_ious(first, second, inverted(warp)), _best_ious(second, first, warp)])
    return float(ious.min()) if len(ious) else None


def _best_ious(record: Record, other: Record, warp: Floats) -> Floats:
    """For the record's labels that `warp` moves into the other image, and whose class that one labels."""
    labels = other.scored(record.labels)
    moved = transform_boxes(_in_thumbnail(labels.boxes_xyxy, record), warp)
    is_shown = areas(clip_boxes(moved, (SIDE, SIDE))) > 0.7 * areas(moved)
    slack = np.array([-1, -1, 1, 1])  # for small boxes, and for what aligning leaves
    ious = overlaps(moved + slack, _in_thumbnail(other.labels.boxes_xyxy, other) + slack)
    return np.asarray((ious * (labels.classes[:, None] == other.labels.classes)).max(axis=1, initial=0)[is_shown])


def _in_thumbnail(boxes_xyxy: Floats, record: Record) -> Floats:
    return boxes_xyxy * SIDE / np.tile(record.size, 2) - 0.5
