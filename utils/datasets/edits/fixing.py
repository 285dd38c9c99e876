"""Lay a file's fixes over a data set. One that does not fit its image or its label is named, and not applied."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from utils.core.geometry.boxes import areas, clip_boxes, overlaps
from utils.core.instances import Instances
from utils.core.logs import log
from utils.datasets.edits.fixes_file import Box, Fix, image_hash, read_fixes
from utils.datasets.labels.locate import shared_tail
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import Dataset, Record, plain_name

TOLERANCE = 1.0  # pixels, since a spreadsheet may round
SAME_OBJECT_IOU = 0.7  # an added box that overlaps a label of its class so far is that label
NO_CLASS = -1


class Misfit(Exception):
    """Why a fix is not applied."""


def with_fixes(dataset: Dataset, path: Path) -> Dataset:
    """A file's rows refer to the labels as they are before it, so their order does not matter."""
    fixes = read_fixes(path)
    by_name = defaultdict(list)
    for record in dataset.records:
        by_name[_parts(str(record.path))[-1]].append(record)

    edits: dict[Record, ImageEdit] = {}
    problems = []
    for fix in sorted(fixes, key=lambda fix: fix.action == "add"):  # a box may take a deleted label's place
        try:
            old_class, new_class = (_class_id(name, dataset) for name in (fix.old_class, fix.new_class))
            class_id = new_class if old_class == NO_CLASS else old_class
            record = _record_of(fix, class_id, by_name)
            edits.setdefault(record, ImageEdit(record)).take(fix, old_class, new_class)
        except Misfit as misfit:
            problems.append(Problem("unmatched_fix", fix.place, f"{misfit}, so this fix is not applied."))
    problems.sort(key=lambda problem: problem.place.line or 0)
    log(f"{path}: {len(fixes) - len(problems):,} of its {len(fixes):,} fixes are laid over the labels.")

    results = {record: edit.result() for record, edit in edits.items()}
    changes = sorted(change for edit in edits.values() for change in edit.changes())
    fixed = replace(dataset.with_records(results), problems=[*dataset.problems, *problems])
    return fixed.edited(changes) if changes else fixed


class ImageEdit:
    """The fixes of one image."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._changed: dict[int, tuple[int, Box]] = {}  # by the label's row: its class and box
        self._deleted: set[int] = set()
        self._added: list[tuple[int, Box, Fix]] = []
        self._judged: list[Box] = []

    def take(self, fix: Fix, old_class: int, new_class: int) -> None:
        labels = self._record.labels
        if fix.action == "keep":
            self._judged += filter(None, [fix.old_box or fix.new_box])
            return
        if fix.new_box and fix.action != "delete":
            if not areas(clip_boxes(np.array([fix.new_box]), self._record.size))[0]:
                raise Misfit(f"the new box lies outside {self._record.path.name}")
            if "corners" in labels:
                raise Misfit("an upright box cannot stand for an oriented one")
        if fix.action == "add":
            assert fix.new_box
            self._add(new_class, fix.new_box, fix)
            return
        assert fix.old_box
        row = self._row_of(fix, old_class)
        if fix.action == "delete":
            self._deleted.add(row)
            return
        if fix.new_box and "mask" in labels and labels.mask[row]:
            raise Misfit("a box cannot stand for the label's mask")
        box = fix.new_box or tuple(labels.boxes_xyxy[row].tolist())
        self._changed[row] = old_class if new_class == NO_CLASS else new_class, box
        self._judged.append(box)

    def changes(self) -> list[str]:
        """For the fingerprint."""
        added = sorted((class_id, box) for class_id, box, _ in self._added)
        changes = sorted(self._changed.items()), sorted(self._deleted), added
        return [repr((self._record.path.name, changes))] if any(changes) else []

    def result(self) -> Record:
        labels = self._record.labels
        boxes, classes, object_areas = labels.boxes_xyxy.copy(), labels.classes.copy(), labels.area.copy()
        for row, (class_id, box) in self._changed.items():
            if box != tuple(boxes[row].tolist()):
                boxes[row] = box
                object_areas[row] = areas(boxes[[row]])[0]
            classes[row] = class_id
        labels = labels.with_columns(boxes_xyxy=boxes, classes=classes, area=object_areas)
        kept = labels[~np.isin(np.arange(len(labels)), list(self._deleted))]
        added = [_new_label(*one) for one in sorted(self._added, key=lambda one: one[:2])]
        judged = (*self._record.judged, *self._judged)
        fixed = replace(self._record, labels=Instances.concatenate([kept, *added]), judged=judged)
        count = len(self._changed) + len(self._deleted) + len(self._added)
        if not count:
            return fixed
        return replace(fixed, unfixed=self._record.unfixed or self._record, fix_count=self._record.fix_count + count)

    def _add(self, class_id: int, box: Box, fix: Fix) -> None:
        labels = self._record.labels
        is_present = (labels.classes == class_id) & ~labels.crowd
        is_present[[*self._deleted, *self._changed]] = False
        present = labels.boxes_xyxy[is_present].tolist()
        present += [other[1] for other in (*self._changed.values(), *self._added) if other[0] == class_id]
        if overlaps(np.array([box]), np.reshape(present, (-1, 4))).max(initial=0) > SAME_OBJECT_IOU:
            raise Misfit(f"{self._record.path.name} has that label already")
        self._added.append((class_id, box, fix))
        self._judged.append(box)

    def _row_of(self, fix: Fix, class_id: int) -> int:
        labels = self._record.labels
        distances = np.abs(labels.boxes_xyxy - np.array(fix.old_box)).max(axis=1, initial=0)
        rows = [row for row in np.argsort(distances).tolist() if labels.classes[row] == class_id]
        if not rows or distances[rows[0]] > TOLERANCE:
            raise Misfit(f"{self._record.path.name} no longer has a '{fix.old_class}' at that place")
        if rows[0] in self._deleted or rows[0] in self._changed:
            raise Misfit("an earlier row decides on the same label")
        return rows[0]


def _new_label(class_id: int, box: Box, fix: Fix) -> Instances:
    boxes = np.array([box], float)
    place = {"source_file": np.array([fix.place.file], object), "source_line": np.array([fix.place.line], np.int32)}
    return Instances(boxes, np.array([class_id], np.int64), crowd=np.zeros(1, np.bool_), area=areas(boxes), **place)


def _class_id(cell: str, dataset: Dataset) -> int:
    """The page puts an apostrophe before a name that a spreadsheet would change, which that may keep or remove."""
    if not cell:
        return NO_CLASS
    for name in (plain_name(cell), plain_name(cell.removeprefix("'"))):
        for candidate in (name, dataset.renamed.get(name)):
            if candidate in dataset.names:
                return dataset.names.index(candidate)
    raise Misfit(f"'{cell}' is not a class of the data")


def _record_of(fix: Fix, class_id: int, by_name: dict[str, list[Record]]) -> Record:
    """The one whose path ends most like the fix's, so that the data may move."""
    parts = _parts(fix.image)
    candidates = by_name.get(parts[-1]) or by_name.get(parts[-1].removeprefix("'"))
    if not candidates:
        raise Misfit(f"the data has no image {fix.image}")
    if fix.image_hash:
        candidates = [record for record in candidates if image_hash(record.content) == fix.image_hash]
        if not candidates:
            raise Misfit(f"{fix.image} is not the picture that it was")
    lengths = [shared_tail(parts, _parts(str(record.path))) for record in candidates]
    best = [record for record, length in zip(candidates, lengths, strict=True) if length == max(lengths)]
    if len({record.path for record in best}) > 1:
        raise Misfit(f"{fix.image} may be {best[0].path} or {best[1].path}")
    # Two merged sets may label the same file, each for its own classes.
    return next((one for one in best if one.labelled_classes and class_id in one.labelled_classes), best[0])


def _parts(path: str) -> Sequence[str]:
    """At either kind of slash."""
    return PureWindowsPath(plain_name(path)).parts or [""]
