"""Examples find their like: boxes and names from the finished pictures' frozen features, with no training run."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.encoder import FEATURE_STRIDE
from utils.labelling.learning.box_tensors import box_iou, clipped, sides_of
from utils.labelling.learning.describing import BoxDescriber, KernelRidge
from utils.labelling.learning.features import Features

# A fit takes about 0.1 s on one core with so many samples.
PLACING_SAMPLES, NAMING_SAMPLES, SOUGHT_OBJECTS = 1200, 900, 200
MOST_OBJECTS = 40  # that are learnt from one picture
LIKE_BOXES = 40  # are proposed where the features are most like an example's
MISTAKES, OTHERS = 16, 6  # of a picture's proposals that are no object: the best-scored, and some at random
JITTER = 0.17  # of a box's sides, for samples of boxes that are a little off
NEAR_IOU, BAD_IOU, GOOD_IOU = 0.35, 0.3, 0.8


class Lesson(NamedTuple):
    """What one finished picture teaches. Features are fp16, since a thousand lessons are kept."""

    samples: Tensor  # (S, D) boxes with their surroundings
    targets: Tensor  # (S, 6): how well it fits an object, whether one is near, and the moves of its sides to that
    contents: Tensor  # (n, D) of the objects
    middles: Tensor  # (n, C)
    sides: Tensor  # (n, 2)
    classes: Tensor  # (n,)


class Examples:
    """It never changes: each finished picture gives a new one. Boxes are in the pixels of the `Features`."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        """The latest lesson is last. At least one has an object."""
        samples, targets = _recent([lesson[:2] for lesson in lessons], PLACING_SAMPLES)
        self._placer = KernelRidge(samples, targets, sharpness=1, penalty=0.1)

        classes = torch.cat([lesson.classes for lesson in lessons])
        rows = _balanced(classes)[:NAMING_SAMPLES]
        contents = torch.cat([lesson.contents for lesson in lessons])[rows].float()
        self._namer = KernelRidge(contents, functional.one_hot(classes[rows]).float(), sharpness=0.2, penalty=0.005)
        self._middles = torch.cat([lesson.middles for lesson in lessons])[rows[:SOUGHT_OBJECTS]].float()
        self._sides = torch.cat([lesson.sides for lesson in lessons])[rows[:SOUGHT_OBJECTS]]

    def proposals(self, features: Features) -> Tensor:
        """The COCO detector's, and boxes of an example's size where the picture is most like that example."""
        cells = features.map()
        background = cells.mean((1, 2))
        likeness = (
            functional.normalize(cells.flatten(1).T - background) @ functional.normalize(self._middles - background).T
        )
        best, example = likeness.max(1)
        around = functional.max_pool2d(best.view(1, *cells.shape[1:]), 3, 1, 1).flatten()
        peaks = (best * (best >= around - 0.03)).argsort(descending=True)[:LIKE_BOXES]
        centers = (torch.stack([peaks % cells.shape[2], peaks // cells.shape[2]], 1) + 0.5) * FEATURE_STRIDE
        halves = self._sides[example[peaks]] / 2
        alike = clipped(torch.cat([centers - halves, centers + halves], 1), features.size)
        return torch.cat([features.proposals_xyxy, alike])

    def placed(self, describer: BoxDescriber, boxes_xyxy: Tensor) -> tuple[Tensor, Tensor]:
        """Each box moved towards its object, and from 0 to 1, how well it fitted one."""
        fit, is_near, moves = self._placer(describer.with_surroundings(boxes_xyxy)).split([1, 1, 4], 1)
        return _moved(boxes_xyxy, (moves / is_near.clamp(min=0.5)).clamp(-0.45, 0.45)), fit[:, 0].clamp(0, 1)

    def class_scores(self, describer: BoxDescriber, boxes_xyxy: Tensor) -> Tensor:
        """(n, up to the highest class that has an example). A row sums to about 1."""
        return self._namer(describer.contents(boxes_xyxy))


def lesson_of(features: Features, boxes_xyxy: Tensor, classes: Tensor, examples: Examples | None) -> Lesson:
    """`examples` are those before this picture. Their mistakes in it teach the most."""
    random, describer = torch.Generator().manual_seed(len(classes)), BoxDescriber(features.map())
    proposals, scores = features.proposals_xyxy, features.objectness
    if examples:
        proposals = examples.proposals(features)
        scores = examples.placed(describer, proposals)[1]
    nowhere = torch.tensor([[-2.0, -2, -1, -1]])  # so that a picture with no objects has a nearest one too
    objects = torch.cat([boxes_xyxy, nowhere])
    ious = box_iou(proposals, objects).amax(1)
    shuffled = torch.randperm(len(proposals), generator=random)
    mistakes = torch.where(ious > 0.5, -1, scores).argsort(descending=True)[:MISTAKES]
    hits = shuffled[ious[shuffled] > 0.4][: min(2 * len(classes) + 2, MOST_OBJECTS)]

    rows = _balanced(classes)[:MOST_OBJECTS]
    true = boxes_xyxy[rows]
    repeated = true.repeat(1 if len(true) > 3 else 3, 1)
    jittered = _moved(repeated, JITTER * torch.randn(repeated.shape, generator=random))
    boxes = torch.cat([true, jittered, proposals[torch.cat([mistakes, hits, shuffled[:OTHERS]]).unique()]])
    boxes = boxes[torch.randperm(len(boxes), generator=random)]

    iou, nearest = box_iou(boxes, objects).max(1, keepdim=True)
    fit, is_near = ((iou - BAD_IOU) / (GOOD_IOU - BAD_IOU)).clamp(0, 1), (iou > NEAR_IOU).float()
    moves = is_near * (objects[nearest[:, 0]] - boxes) / sides_of(boxes).repeat(1, 2)
    samples, targets = describer.with_surroundings(boxes).half(), torch.cat([fit, is_near, moves], 1)
    contents, middles = describer.contents(true).half(), describer.middles(true).half()
    return Lesson(samples, targets, contents, middles, sides_of(true), classes[rows])


def _moved(boxes_xyxy: Tensor, moves: Tensor) -> Tensor:
    """`moves` are shares of each box's sides."""
    return boxes_xyxy + moves * sides_of(boxes_xyxy).repeat(1, 2)


def _recent(tables: Sequence[tuple[Tensor, ...]], count: int) -> list[Tensor]:
    """About so many rows of each column. Every table gives its first rows, and a later table gives more."""
    lengths = torch.tensor([len(table[0]) for table in tables])
    weights = torch.arange(len(tables) + 4, 4, -1) ** -1.0
    places = torch.cat([(torch.arange(length) + 0.5) / length for length in lengths.tolist()])
    owners = torch.repeat_interleave(lengths)
    taken = torch.bincount(owners[(places / weights[owners]).argsort()[:count]], minlength=len(tables)).tolist()
    columns = zip(*tables, strict=True)
    return [torch.cat([part[:rows] for part, rows in zip(parts, taken, strict=True)]).float() for parts in columns]


def _balanced(classes: Tensor) -> Tensor:
    """The rows, taking each class in turn, and the latest of each first."""
    turns = torch.empty_like(classes)
    for class_id in classes.unique():
        rows = (classes == class_id).nonzero()[:, 0]
        turns[rows] = torch.arange(len(rows) - 1, -1, -1)
    return turns.argsort(stable=True)
