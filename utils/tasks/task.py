"""What the rest of Lookonce may ask of a kind of shape. Nothing outside this package asks which task it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from utils.core.arrays import Array, on_host
from utils.core.geometry.boxes import Floats, areas, intersections
from utils.core.geometry.task_spec import ONLY_BOXES, TaskSpec
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.tasks.drawing import SHEET_CELL, SHEET_IMAGES, draw_boxes, grid_of, put_captions

if TYPE_CHECKING:
    from utils.settings.training import Plan
    from utils.tasks.box_loss import BoxCriterion

# What a head gives, by name. Each is (B, N, ...) for B images and N cells. Every head gives `boxes_xyxy` (B, N, 4),
# in the input's pixels, and `scores` (B, N, classes), from 0 to 1. A shape head adds `fields` (B, N, F), and one for
# masks also `prototypes` (B, C, rows, columns).
Outputs = Mapping[str, Array]
# What a batch's images should give, by name. Each is (B, ...), and padded so that few shapes occur.
Targets = dict[str, NDArray[Any]]

BOX_OUTPUTS = ("boxes_xyxy", "scores")
FEWEST_SLOTS = 32  # for the objects of one image


class View(NamedTuple):
    """How one image was shown to the network."""

    input_size: tuple[int, int]  # width and height, with the padding
    to_image: Floats  # (2, 3) from the input's pixels to the original image's


class Task:
    """Upright boxes. The other tasks build on it, since every object has a box. Only its losses need torch."""

    max_scored = 100  # how many detections of a class COCO scores in an image
    same_object_iou = 0.5  # from this IoU of their upright boxes, two shapes are of one object, however badly they fit

    def __init__(self, spec: TaskSpec = ONLY_BOXES) -> None:
        self.spec = spec

    @property
    def can_mirror(self) -> bool:
        """Whether it is known what its shapes become in a mirror."""
        return True

    def with_sides_swapped(self, instances: Instances, is_mirrored: NDArray[np.bool_]) -> Instances:
        """For objects that have been moved already: in a mirror, a left hand is a right one."""
        return instances

    def completed(self, outputs: Outputs) -> Outputs:
        """A back end's outputs, with all that NMS needs: upright boxes, and `corners` if it is to compare those."""
        return outputs

    def decode(self, outputs: Outputs, cells: Array, classes: Array, view: View) -> Instances:
        """The objects that NMS has kept, from one image's outputs, and each object's cell and class.

        The boxes and corners among `outputs` are in the original image's pixels already.
        Each further output of the head becomes a column of the same name.
        """
        further = {name: on_host(values[cells]) for name, values in outputs.items() if name not in BOX_OUTPUTS}
        found = self._boxes(outputs, cells, classes)
        return found.with_columns(**further) if further else found

    def _boxes(self, outputs: Outputs, cells: Array, classes: Array) -> Instances:
        confidence = on_host(outputs["scores"][cells, classes])
        return Instances(on_host(outputs["boxes_xyxy"][cells]), on_host(classes), confidence=confidence)

    def joined(self, parts: Instances, box_xyxy: Floats) -> Instances:
        """One object with this box, from its parts in several tiles, of which the most confident comes first."""
        return parts[:1].with_columns(boxes_xyxy=box_xyxy[None])

    def unscored(self, labels: Instances) -> NDArray[np.bool_]:
        """The crowds, and the labels that lack the shape. A detection on one is neither right nor wrong."""
        return labels.crowd

    def similarity(self, found: Instances, labels: Instances) -> Floats:
        """(found, labels): from 0 to 1, how well each detection fits each label, whatever their classes.

        For boxes it is IoU. Against a crowd, as in COCO, it is the share of the detection that lies inside.
        """
        boxes = found.boxes_xyxy.astype(np.float64)
        shared, found_areas = intersections(boxes, labels.boxes_xyxy), areas(boxes)[:, None]
        union = found_areas + areas(labels.boxes_xyxy) - shared
        if "crowd" in labels:
            union = np.where(labels.crowd, found_areas, union)
        return shared / np.maximum(union, 1e-300)

    def draw(self, image: Pixels, instances: Instances, captions: Sequence[str], thickness: int | None) -> Pixels:
        """A copy of the image with the objects on it. Earlier ones lie on top."""
        boxes, classes = instances.boxes_xyxy, instances.classes.tolist()
        return put_captions(draw_boxes(image, boxes, classes, thickness), boxes[:, :2], classes, captions, thickness)

    def draw_detections(
        self,
        image: Pixels,
        found: Instances,
        names: Sequence[str] | Mapping[int, str] | None,
        with_conf: bool = True,
        thickness: int | None = None,
    ) -> Pixels:
        """With no `names`, the boxes have no captions. A tracked object's colour goes by its id."""
        captions = [names[class_id] if names else "" for class_id in found.classes.tolist()]
        if names and with_conf:
            captions = [f"{name} {conf:.2f}" for name, conf in zip(captions, found.confidence, strict=True)]
        if "track_id" in found:
            captions = [text and f"#{id_} {text}" for id_, text in zip(found.track_id, captions, strict=True)]
            found = found.with_columns(classes=found.track_id)
        return self.draw(image, found, captions, thickness)

    def sketches(self, instances: Instances) -> list[list[Floats]]:
        """For the report: each object as a few (P, 2) lines, where none means its box.

        Keypoints follow in their order, each (1, 3): x, y, and whether it is seen.
        """
        return [[] for _ in range(len(instances))]

    def shape_values(self, found: Instances) -> dict[str, list[Any]]:
        """The shapes as users get them: an array for each object, under its key in JSON."""
        return {}

    def targets(self, labels: Instances, image_count: int) -> Targets:
        """`boxes_xyxy`, `classes` and the shape's own, each (B, slots, ...). If there are crowds, also `ignored_xyxy`.

        The labels' column `image`, which must be sorted, says which image each is on.
        """
        objects, crowds = labels[~labels.crowd], labels[labels.crowd]
        targets = {name: padded(values, objects.image, image_count) for name, values in self._learnt(objects).items()}
        targets["classes"] = padded(objects.classes.astype(np.int64), objects.image, image_count, padding=-1)
        if len(crowds):
            targets["ignored_xyxy"] = padded(crowds.boxes_xyxy.astype(np.float32), crowds.image, image_count)
        return targets

    def _learnt(self, objects: Instances) -> Targets:
        """The targets with a row for each object."""
        return {"boxes_xyxy": objects.boxes_xyxy.astype(np.float32)}

    def draw_targets(self, images: Pixels, targets: Targets, names: Sequence[str]) -> Pixels:
        """A contact sheet of a training batch, (B, H, W, 3), with its targets."""
        zoom = SHEET_CELL / max(images.shape[1:3])
        cells = []
        for index, image in enumerate(images[:SHEET_IMAGES]):
            labels = self._labels_in({name: values[index] for name, values in targets.items()}).scaled((zoom, zoom))
            resized = np.asarray(cv2.resize(image, None, fx=zoom, fy=zoom), np.uint8)
            cells.append(self.draw(resized, labels, [names[class_id] for class_id in labels.classes], None))
        return grid_of(cells)

    def _labels_in(self, targets: Targets) -> Instances:
        """From one image's targets."""
        is_label = targets["classes"] >= 0
        return Instances(targets["boxes_xyxy"][is_label], targets["classes"][is_label])

    def criterion(self, plan: Plan) -> BoxCriterion:
        from utils.tasks.box_loss import BoxCriterion  # these load torch
        from utils.tasks.shape_losses import SHAPE_LOSSES

        classes_overlap = plan.keep_classes  # a new class, such as penguin, is often a kind of a kept one, such as bird
        shape = SHAPE_LOSSES.get(self.spec.name)
        return BoxCriterion(plan.box_gain, plan.label_smoothing, classes_overlap, shape, plan.shape_gain)


def slots_of(images: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each object's place among those of its image."""
    return np.arange(len(images)) - np.searchsorted(images, images)


def padded(values: NDArray[Any], images: NDArray[np.int64], image_count: int, padding: int = 0) -> NDArray[Any]:
    """(n, ...) values of objects -> (B, slots, ...). `images`, which is sorted, has each object's image."""
    needed = max(int(np.bincount(images).max(initial=0)), FEWEST_SLOTS)
    slot_count = 2 ** (needed - 1).bit_length()  # the next power of two
    batch = np.full((image_count, slot_count, *values.shape[1:]), padding, values.dtype)
    batch[images, slots_of(images)] = values
    return batch


BOXES = Task()
