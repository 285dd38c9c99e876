"""A Label Studio project's labelling config: which of its tags and labels stand for the model's classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from utils.core.geometry.task_spec import TaskSpec
from utils.datasets.formats.shapes.studio_regions import POINTS, POLYGONS, RECTANGLES, Control
from utils.serving.refusals import Refusal

MAX_CONFIG_LENGTH = 1_000_000


@dataclass(frozen=True)
class LabelConfig:
    image_key: str  # in a task's data
    objects: Control | None
    points: Control | None

    @classmethod
    def parse(cls, text: object, names: Sequence[str], task: TaskSpec) -> LabelConfig:
        root = _root(text)
        images = {tag.get("name", ""): tag.get("value", "") for tag in root.iter() if tag.tag.lower() == "image"}
        tags = [tag for tag in _tags(root) if tag.image_name in images]
        kinds = (POLYGONS, RECTANGLES) if task.name == "masks" else (RECTANGLES,)
        objects, points = _best_control(tags, kinds, names), _point_control(tags, task)
        chosen = objects or points
        if not chosen:
            tag = "<PolygonLabels> or <RectangleLabels>" if task.name == "masks" else "<RectangleLabels>"
            raise Refusal(
                400,
                f"The labelling config has no {tag} on an <Image> with a class of this model, such as "
                f'"{names[0]}". Add <Label value="{names[0]}"/>, or give a label predicted_values="{names[0]}".',
            )
        return cls(images[chosen.image_name].removeprefix("$"), objects, points)


def _root(text: object) -> ElementTree.Element:
    if not isinstance(text, str) or len(text) > MAX_CONFIG_LENGTH or "<!DOCTYPE" in text:
        raise Refusal(
            400, f"The labelling config must be XML with no DOCTYPE, of up to {MAX_CONFIG_LENGTH:,} characters."
        )
    try:
        return ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError) as error:
        raise Refusal(400, f"The labelling config is not XML ({error}). Save it again in Label Studio.") from None


def _tags(root: ElementTree.Element) -> Iterator[Control]:
    """Each has its labels by every name that stands for them, in lower case."""
    for tag in root.iter():
        if tag.tag.lower() in (RECTANGLES, POLYGONS, POINTS):
            labels = {}
            for label in tag.iter():
                if label.tag.lower() == "label" and (value := label.get("value")):
                    for name in filter(None, (value, *label.get("predicted_values", "").split(","))):
                        labels[name.strip().casefold()] = label.get("alias") or value
            yield Control(tag.tag.lower(), tag.get("name", ""), tag.get("toName", ""), labels)


def _best_control(tags: Sequence[Control], kinds: Sequence[str], names: Sequence[str]) -> Control | None:
    """The first of these kinds that has a label for any of the names."""
    for kind in kinds:
        for tag in (tag for tag in tags if tag.kind == kind):
            folded = enumerate(name.strip().casefold() for name in names)
            if labels := {index: tag.labels[name] for index, name in folded if name in tag.labels}:
                return tag._replace(labels=labels)
    return None


def _point_control(tags: Sequence[Control], task: TaskSpec) -> Control | None:
    """Points go by their names. Those that have none take the labels in order."""
    if not task.keypoints:
        return None
    if task.keypoints.names:
        return _best_control(tags, [POINTS], task.keypoints.names)
    for tag in tags:
        labels = list(dict.fromkeys(tag.labels.values()))
        if tag.kind == POINTS and len(labels) == task.keypoints.count:
            return tag._replace(labels=dict(enumerate(labels)))
    return None
