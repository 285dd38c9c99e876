"""What has been learnt from the finished pictures, and the boxes that follow from it."""

from typing import NamedTuple

import numpy as np
import torch

from utils.core.geometry.boxes import Floats, overlaps
from utils.core.instances import Instances
from utils.datasets.choosing import doubt_per_box
from utils.datasets.labels.records import Record
from utils.labelling.learning.candidates import Source, candidates
from utils.labelling.learning.detector import Detector
from utils.labelling.learning.edits import NO_BOXES
from utils.labelling.learning.examples import Examples, Lesson, lesson_of
from utils.labelling.learning.shortlist import REMEMBERED, Picture
from utils.labelling.learning.snapping import AGREEING_IOU, clicked_object, drawn_object
from utils.labelling.learning.track_record import TrackRecord

VARIED_BATCH = 8  # the first pictures are chosen for variety alone, since the doubts mean little yet


class Learnt(NamedTuple):
    turn: int  # in which it was finished
    record: Record
    lesson: Lesson


class Knowledge:
    """One thread teaches it. Any may ask, since each part is replaced whole and never changed."""

    def __init__(self, detector: Detector | None) -> None:
        self.detector = detector
        self.learnt: dict[str, Learnt] = {}  # the latest is last
        self.examples: Examples | None = None
        self.version = 0  # of the examples
        self._track_record = TrackRecord(has_head_start=detector is not None)

    @property
    def leader(self) -> Source | None:
        sources = self._sources(has_detections=self.detector is not None)
        return self._track_record.leader(sources) if sources else None

    @property
    def has_doubts(self) -> bool:
        return bool(self.detector or (self.examples and len(self.learnt) >= VARIED_BATCH))

    def score(self, picture: Picture, labels: Instances) -> None:
        """Before it is learnt."""
        sources = self._sources(picture.detected is not None)
        if sources:
            self._track_record.add({source: self._found(picture, source) for source in sources}, labels)

    def learn(self, picture: Picture, labels: Instances, turn: int) -> None:
        """It counts from the next `fit`."""
        assert picture.features
        scaled = labels.scaled(np.divide(picture.features.size, picture.size))
        boxes, classes = torch.tensor(scaled.boxes_xyxy, dtype=torch.float32), torch.tensor(scaled.classes)
        latest = Learnt(turn, picture.record(labels), lesson_of(picture.features, boxes, classes, self.examples))
        in_turn = sorted((self.learnt | {picture.key: latest}).items(), key=lambda item: item[1].turn)
        self.learnt = dict(in_turn[-REMEMBERED:])

    def forget(self, key: str) -> None:
        self.learnt = {other: learnt for other, learnt in self.learnt.items() if other != key}

    def fit(self) -> None:
        lessons = [learnt.lesson for learnt in self.learnt.values()]
        self.examples = Examples(lessons) if any(len(lesson.classes) for lesson in lessons) else None
        self.version += 1

    def offer(self, picture: Picture) -> Instances | None:
        """None while there is nothing to go by."""
        if not (leading := self._leading(picture)):
            return None
        _, found, threshold = leading
        count = np.count_nonzero(found.confidence > threshold)
        # The first pictures are unlike each other, so even the best box of one scores low.
        return found[: max(count, 1) if self.examples and len(self.learnt) < VARIED_BATCH else count]

    def doubt(self, picture: Picture) -> float | None:
        leading = self._leading(picture) if self.has_doubts else None
        return doubt_per_box(leading[1].confidence, leading[2]) if leading else None

    def snap(self, picture: Picture, rough_xyxy: Floats) -> tuple[Floats, int | None] | None:
        """The object's box, and its class if that is known. A click is a box with no area."""
        source, found, threshold = self._leading(picture) or (None, NO_BOXES, 0)
        if (rough_xyxy[2:] <= rough_xyxy[:2]).any():
            meant = clicked_object(rough_xyxy[:2], found, picture.proposals())
            return (self._looked_at(picture, meant[0]), meant[1]) if meant else None

        # A person who draws with care is more exact than any model, so a drawn box moves only for good reason.
        box, class_id = drawn_object(rough_xyxy, found[found.confidence > threshold / 2]) or (rough_xyxy, None)
        if not (source and self._track_record.fits_tightly(source)):
            return None
        box = self._looked_at(picture, box)
        return rough_xyxy if overlaps(box[None], rough_xyxy[None]) > AGREEING_IOU else box, class_id

    def _looked_at(self, picture: Picture, box_xyxy: Floats) -> Floats:
        return self.detector.looked_at(picture.path, picture.size, box_xyxy) if self.detector else box_xyxy

    def _sources(self, has_detections: bool) -> list[Source]:
        if self.examples:
            return ["examples", "detector", "both"] if has_detections else ["examples"]
        return ["detector"] if has_detections else []

    def _leading(self, picture: Picture) -> tuple[Source, Instances, float] | None:
        """The best source, its candidates and its threshold."""
        sources = self._sources(picture.detected is not None)
        if not sources:
            return None
        source = self._track_record.leader(sources)
        return source, self._found(picture, source), self._track_record.threshold(source)

    def _found(self, picture: Picture, source: Source) -> Instances:
        """In the picture's own pixels."""
        assert picture.features
        found = candidates(source, picture.features, self.examples, picture.detected)
        return found.scaled(np.divide(picture.size, picture.features.size))
