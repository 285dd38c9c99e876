"""A Label Studio project's labelling config, and detections as the regions that it asks for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from utils.core.instances import Instances
from utils.geometry.boxes import Floats
from utils.geometry.keypoints import CONFIDENT
from utils.geometry.task_spec import TaskSpec
from utils.serving.refusals import Refusal
from utils.tasks.task import Task

MAX_CONFIG_LENGTH = 1_000_000
RECTANGLES, POLYGONS, POINTS = "rectanglelabels", "polygonlabels", "keypointlabels"
POINT_WIDTH = 0.5  # percent of the image


class Control(NamedTuple):
    """A tag with which people draw, such as <RectangleLabels>."""

    kind: str
    name: str
    image_name: str
    labels: dict[str, str]  # each label, by every name that stands for it, in lower case

    def region(self, label: str, value: dict[str, Any], score: float, size: tuple[int, int]) -> dict[str, Any]:
        return {
            "from_name": self.name,
            "to_name": self.image_name,
            "type": self.kind,
            "original_width": size[0],
            "original_height": size[1],
            "image_rotation": 0,
            "value": value | {self.kind: [label]},
            "score": round(score, 4),
        }


@dataclass(frozen=True)
class LabelConfig:
    image_key: str  # in a task's data
    objects: Control | None
    labels: dict[int, str]  # by class id
    points: Control | None
    point_labels: dict[int, str]  # by the point's number

    @classmethod
    def parse(cls, text: object, names: Sequence[str], task: TaskSpec) -> LabelConfig:
        root = _root(text)
        images = {tag.get("name", ""): tag.get("value", "") for tag in root.iter() if tag.tag.lower() == "image"}
        controls = [control for control in _controls(root) if control.image_name in images]
        kinds = (POLYGONS, RECTANGLES) if task.name == "masks" else (RECTANGLES,)
        objects, labels = _best_control(controls, kinds, names)
        points, point_labels = _point_control(controls, task)
        chosen = objects or points
        if not chosen:
            tag = "<PolygonLabels> or <RectangleLabels>" if task.name == "masks" else "<RectangleLabels>"
            raise Refusal(
                400,
                f"The labelling config has no {tag} on an <Image> with a class of this model, such as "
                f'"{names[0]}". Add <Label value="{names[0]}"/>, or give a label predicted_values="{names[0]}".',
            )
        return cls(images[chosen.image_name].removeprefix("$"), objects, labels, points, point_labels)

    def regions(self, found: Instances, size: tuple[int, int], task: Task) -> list[dict[str, Any]]:
        """Their coordinates are percent of the image."""
        percent = 100 / np.array(size)
        shapes = task.shape_values(found)
        regions = []
        for row, (class_id, score) in enumerate(zip(found.classes.tolist(), found.confidence.tolist(), strict=True)):
            parent = {}
            if self.objects and class_id in self.labels:
                if self.objects.kind == POLYGONS:
                    value = {"points": (shapes["polygon"][row] * percent).round(3).tolist(), "closed": True}
                elif "obb" in shapes:
                    value = _turned_rectangle(shapes["obb"][row], percent)
                else:
                    box = found.boxes_xyxy[row]
                    value = _rectangle(box[:2] * percent, (box[2:] - box[:2]) * percent, 0)
                regions.append({"id": f"object{row}"} | self.objects.region(self.labels[class_id], value, score, size))
                parent = {"parentID": f"object{row}"}
            for number, label in self.point_labels.items():
                x, y, confidence = (found.keypoints[row, number] * (*percent, 1)).tolist()
                if self.points and confidence >= CONFIDENT:
                    region = self.points.region(label, {"x": x, "y": y, "width": POINT_WIDTH}, confidence, size)
                    regions.append({"id": f"object{row}point{number}"} | region | parent)
        return regions


def _root(text: object) -> ElementTree.Element:
    if not isinstance(text, str) or len(text) > MAX_CONFIG_LENGTH or "<!DOCTYPE" in text:
        raise Refusal(
            400, f"The labelling config must be XML with no DOCTYPE, of up to {MAX_CONFIG_LENGTH:,} characters."
        )
    try:
        return ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError) as error:
        raise Refusal(400, f"The labelling config is not XML ({error}). Save it again in Label Studio.") from None


def _controls(root: ElementTree.Element) -> Iterator[Control]:
    for tag in root.iter():
        if tag.tag.lower() in (RECTANGLES, POLYGONS, POINTS):
            labels = {}
            for label in tag.iter():
                if label.tag.lower() == "label" and (value := label.get("value")):
                    for name in filter(None, (value, *label.get("predicted_values", "").split(","))):
                        labels[name.strip().casefold()] = label.get("alias") or value
            yield Control(tag.tag.lower(), tag.get("name", ""), tag.get("toName", ""), labels)


def _best_control(
    controls: Sequence[Control], kinds: Sequence[str], names: Sequence[str]
) -> tuple[Control | None, dict[int, str]]:
    """The first of these kinds that has a label for any of the names, and those labels by the names' indices."""
    for kind in kinds:
        for control in (control for control in controls if control.kind == kind):
            folded = enumerate(name.strip().casefold() for name in names)
            if labels := {index: control.labels[name] for index, name in folded if name in control.labels}:
                return control, labels
    return None, {}


def _point_control(controls: Sequence[Control], task: TaskSpec) -> tuple[Control | None, dict[int, str]]:
    """Points go by their names. Those that have none take the labels in order."""
    if not task.keypoints:
        return None, {}
    if task.keypoints.names:
        return _best_control(controls, [POINTS], task.keypoints.names)
    for control in controls:
        labels = list(dict.fromkeys(control.labels.values()))
        if control.kind == POINTS and len(labels) == task.keypoints.count:
            return control, dict(enumerate(labels))
    return None, {}


def _turned_rectangle(obb: Floats, percent: Floats) -> dict[str, Any]:
    """Label Studio turns a rectangle clockwise about its top left corner."""
    center, sides, angle = obb[:2], obb[2:4], float(obb[4])
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    return _rectangle((center - turn @ sides / 2) * percent, sides * percent, math.degrees(angle) % 360)


def _rectangle(corner: Floats, sides: Floats, degrees: float) -> dict[str, Any]:
    values = (*corner.tolist(), *sides.tolist(), degrees)
    return {key: round(value, 4) for key, value in zip(("x", "y", "width", "height", "rotation"), values, strict=True)}
