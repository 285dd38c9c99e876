"""The boxes that may be offered for a picture, from the examples, from the detector, or from both."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from utils.core.geometry.boxes import areas, intersections
from utils.core.instances import Instances
from utils.labelling.learning.box_tensors import box_iou, clipped, survivors
from utils.labelling.learning.describing import BoxDescriber
from utils.labelling.learning.examples import Examples
from utils.labelling.learning.features import Features

Source = Literal["examples", "detector", "both"]

MOST_BOXES = 300
SAME_OBJECT_IOU, VOTING_IOU = 0.45, 0.6
NESTED_SHARE = 0.85  # of a box inside another of its class, at which the weaker is a part or a group of the stronger
DETECTORS_VOTE = 0.5  # on a box's class, where the examples have 1: they know the latest picture too


class Detected(NamedTuple):
    """One row for each object, in the pixels of the `Features`."""

    boxes_xyxy: Tensor  # (n, 4)
    scores: Tensor  # (n, classes)


def one_for_each_object(
    boxes_xyxy: Tensor, confidence: Tensor, classes: Tensor, voters: Tensor | int = 0, voter_count: int = 1
) -> Detected:
    """NMS over all classes. A box that stays becomes the mean of those around it.

    `voters` says which detector found each box. A class's score is the mean of each detector's best.
    """
    kept = survivors(boxes_xyxy, confidence, SAME_OBJECT_IOU, MOST_BOXES)
    votes = (box_iou(boxes_xyxy[kept], boxes_xyxy) > VOTING_IOU) * confidence  # (kept, all)
    scores = torch.zeros(len(kept), (max(classes.tolist(), default=0) + 1) * voter_count)
    scores.scatter_reduce_(1, (classes * voter_count + voters).expand_as(votes), votes, "amax")
    return Detected(
        functional.normalize(votes.square(), p=1) @ boxes_xyxy, scores.unflatten(1, (-1, voter_count)).mean(2)
    )


def candidates(source: Source, features: Features, examples: Examples | None, detected: Detected | None) -> Instances:
    """With weak ones, and the most confident first. The examples name the detector's boxes too."""
    describer = BoxDescriber(features.map())
    if examples and source == "examples":
        boxes, fit = examples.placed(describer, examples.proposals(features))
        boxes, scores = one_for_each_object(boxes, fit, torch.zeros(len(fit), dtype=torch.int64))
        confidence = (scores[:, 0] + examples.placed(describer, boxes)[1]) / 2
        votes = torch.zeros(len(boxes), 1)
    else:
        detected = detected or Detected(torch.zeros(0, 4), torch.zeros(0, 1))
        boxes, confidence = detected.boxes_xyxy, detected.scores.amax(1)
        votes = DETECTORS_VOTE * functional.normalize(detected.scores, p=1)
    if examples and len(boxes):
        votes = _padded_sum(votes, examples.class_scores(describer, boxes))
        if source == "both":
            moved, fit = examples.placed(describer, boxes)
            boxes, confidence = (boxes + moved) / 2, (confidence + fit) / 2
    boxes = clipped(boxes, features.size)
    found = Instances(boxes.numpy(), votes.argmax(1).numpy(), confidence=confidence.numpy())
    found = found[(found.boxes_xyxy[:, 2:] - found.boxes_xyxy[:, :2]).min(axis=1) >= 1]
    return _without_nested(found[np.argsort(-found.confidence, kind="stable")])


def _padded_sum(first: Tensor, second: Tensor) -> Tensor:
    """Of class scores. Either may not know the latest classes yet."""
    more = second.shape[1] - first.shape[1]
    return functional.pad(first, (0, max(more, 0))) + functional.pad(second, (0, max(-more, 0)))


def _without_nested(ranked: Instances) -> Instances:
    sizes = areas(ranked.boxes_xyxy)
    is_nested = intersections(ranked.boxes_xyxy, ranked.boxes_xyxy) > NESTED_SHARE * np.minimum(sizes[:, None], sizes)
    return ranked[~np.tril(is_nested & (ranked.classes[:, None] == ranked.classes), -1).any(axis=1)]
