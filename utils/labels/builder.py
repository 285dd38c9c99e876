"""What every reader fills: it takes one image's labels at a time, and makes the checks that all formats share."""

import hashlib
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from utils.core.files import FileError, OverLimit, Place
from utils.core.images import Header, read_header
from utils.core.instances import Instances
from utils.labels.disk import Disk, stem
from utils.labels.documents import check_box_count
from utils.labels.geometry import Box, refit
from utils.labels.locate import Folders, ImageFinder
from utils.labels.problems import Problem
from utils.labels.records import Dataset, Record, make_records, plain_name
from utils.labels.rules import LabelRules
from utils.labels.strays import stray_suffixes

OVERHANG = 0.25  # share of a side by which a box may stick out of its image
ROUNDING = 0.5  # pixels of overhang that are not worth a word


class Label(NamedTuple):
    """One box as a reader found it."""

    place: Place
    class_id: int
    box_xyxy: Box
    crowd: bool = False
    area: float | None = None
    earlier_box: Box | None = None  # as releases that misread this label had it, for Dataset.earlier_digest


class Picture(NamedTuple):
    path: str
    header: Header


class ImagesNotFound(FileError):
    """Labels were found, but none of their images."""


class _Split:
    """Flat arrays, because a Python object for each of 700,000 boxes would take several times the memory."""

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.image_ids: list[int | str] = []
        self.sizes, self.contents, self.counts = array("q"), array("Q"), array("q")
        self.boxes, self.classes, self.crowd, self.areas = array("d"), array("q"), array("b"), array("d")
        self.repeats: list[int] = []  # boxes that an earlier one equals
        self.earlier_boxes: dict[int, Box] = {}  # by the number of the box


class Builder:
    def __init__(self, disk: Disk, images: ImageFinder) -> None:
        self.disk, self.images = disk, images
        self.formats: list[str] = []
        self.problems: list[Problem] = []
        self.class_ids: dict[str, int] = {}  # by name as typed
        self.category_ids: dict[str, int | str] = {}
        self.only_split: str | None = None  # where a YAML says which split a file is
        self.rules = LabelRules()
        self._declared = 0
        self._listed_names: set[str] = set()  # the YAML's, as plain names
        self._spare_classes: dict[str, Problem] = {}  # left out, with this note, unless they turn out to have a box
        self._has_model_labels = False
        self._splits: dict[str, _Split] = {}
        self._named: set[str] = set()  # images that a label file speaks of
        self._loose_folders: dict[str, None] = {}

    def follow(self, rules: LabelRules) -> None:
        """To be called before any label is read."""
        self.rules = rules
        self.declare(rules.names or ())
        self._listed_names = set(map(plain_name, rules.names or ()))

    def leave_out_if_unused(self, name: str, place: Place, reason: str) -> None:
        if plain_name(name) not in self._listed_names:
            detail = f"'{name}' {reason} and has no box, so it is not a class."
            self._spare_classes.setdefault(name, Problem("unused_class", place, detail))

    def note_origin(self, statement: str, place: Place) -> None:
        """`statement` is what a file says of where its labels come from."""
        if re.search("model[- ]labell?ed", statement, re.IGNORECASE):
            self.note_model_labels(place)

    def note_model_labels(self, place: Place) -> None:
        if not self._has_model_labels:
            detail = (
                "marks labels as model-labelled. Training copies that model's mistakes, and scores measure agreement "
                "with it. Correct the labels, and then remove this mark."
            )
            self.note("model_labelled", place, detail)
        self._has_model_labels = True

    def declare(self, names: Iterable[str]) -> list[int]:
        """Classes whose order a file states. The others follow in alphabetical order."""
        ids = [self.class_ids.setdefault(name, len(self.class_ids)) for name in names]
        self._declared = len(self.class_ids)
        return ids

    def class_id(self, name: str, place: Place) -> int:
        if name not in self.class_ids:
            if not plain_name(name):
                raise FileError(place, "its class name is empty. Name the class.")
            self.class_ids[name] = len(self.class_ids)
        return self.class_ids[name]

    def note(self, kind: str, place: Place | str, detail: str = "", image: str = "") -> None:
        self.problems.append(Problem(kind, Place(place) if isinstance(place, str) else place, detail, image))

    def fail(self, kind: str, error: FileError) -> None:
        """Note a fault and go on, so that one check lists them all."""
        if isinstance(error, OverLimit):
            raise error
        self.note(kind, error.place, error.reason)

    @contextmanager
    def noting(self, kind: str) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            self.fail(kind, error)

    @property
    def image_count(self) -> int:
        return sum(len(split.paths) for split in self._splits.values())

    def open(self, path: str) -> Picture | None:
        self._named.add(path)
        try:
            header = read_header(self.disk.watch(path))
        except FileError as error:
            self.fail("unreadable_image", error)
            return None
        if header.cut_off:
            detail = "is cut off, so its missing part is grey. Replace it with a whole copy."
            self.note("truncated_image", path, detail, path)
        return Picture(path, header)

    def find(self, names: Sequence[str], folders: Folders, split: str, place: Place) -> Picture | None:
        """The image that a label file names."""
        path = self.images.find_any(names, folders, self.only_split or split)
        if path is None:
            self.note("missing_image", place, f"its image '{names[0]}' does not exist, so it is left out.")
            return None
        self.expect_labels([path])
        return self.open(path)

    def expect_labels(self, images: Iterable[str]) -> None:
        """Images beside these that no label file names are counted at the end."""
        for path in images:
            self._loose_folders[path.rpartition(os.sep)[0]] = None

    def expect_no_labels(self) -> None:
        self._loose_folders.clear()

    @contextmanager
    def expecting_images(self, file: str) -> Iterator[None]:
        """One message, in place of one for each image, where a file's images are all somewhere else."""
        images, problems = self.image_count, len(self.problems)
        yield
        missing = [problem for problem in self.problems[problems:] if problem.kind == "missing_image"]
        if missing and images == self.image_count:
            example = missing[0].detail.partition(" does not exist")[0].removeprefix("its image ")
            raise ImagesNotFound(file, f"none of its images was found, such as {example}. Name their folder: --images")

    def set_aside(self, paths: Iterable[str]) -> None:
        """Images whose absence has been explained already."""
        self._named.update(paths)

    def add(
        self,
        split: str,
        picture: Picture,
        labels: Sequence[Label],
        stated: tuple[Place, Sequence[float]] | None = None,
        image_id: int | str | None = None,
    ) -> None:
        """`stated` is where the labels say how large their image is, and that size."""
        check_box_count(len(labels), labels[0].place if labels else Place(picture.path))
        if stated and min(stated[1]) > 0:
            labels = self._in_real_frame(labels, picture, *stated)
        if self.rules.crowds == "objects":
            labels = [label._replace(crowd=False) for label in labels]
        if self.rules.names and len(self.class_ids) > len(self.rules.names):
            self._note_unlisted_classes(labels, len(self.rules.names))
        split = self.only_split or split
        part = self._splits.get(split) or self._splits.setdefault(split, _Split())
        width, height = picture.header.size
        before, seen = len(part.classes), set()
        for label in labels:
            left, top, right, bottom = label.box_xyxy
            inside = 0 <= left < right <= width and 0 <= top < bottom <= height
            if not (inside or self._is_usable(label, picture)):
                continue
            key = left, top, right, bottom, label.class_id, label.crowd
            if key in seen:
                part.repeats.append(len(part.classes))
                self.note("duplicate_box", label.place)
            seen.add(key)
            if label.earlier_box:
                part.earlier_boxes[len(part.classes)] = label.earlier_box
            part.boxes.extend(label.box_xyxy)
            part.classes.append(label.class_id)
            part.crowd.append(label.crowd)
            part.areas.append((right - left) * (bottom - top) if label.area is None else label.area)
        if image_id is None:
            name = stem(picture.path)
            image_id = int(name) if name.isdecimal() else name
        part.paths.append(picture.path)
        part.image_ids.append(image_id)
        part.sizes.extend(picture.header.size)
        part.contents.append(picture.header.sample)
        part.counts.append(len(part.classes) - before)

    def _note_unlisted_classes(self, labels: Sequence[Label], listed_count: int) -> None:
        unlisted = [label for label in labels if label.class_id >= listed_count]  # the YAML's names were declared first
        names = list(self.class_ids) if unlisted else []
        for label in unlisted:
            if plain_name(names[label.class_id]) not in self._listed_names:
                detail = (
                    f"the class '{names[label.class_id]}' is not among the names in {self.rules.yaml_path}. "
                    "Correct the label, or add the class to the names."
                )
                self.note("unknown_class", label.place, detail)

    def _in_real_frame(
        self, labels: Sequence[Label], picture: Picture, place: Place, stated: Sequence[float]
    ) -> Sequence[Label]:
        width, height = picture.header.size
        if abs(stated[0] - width) <= 1 and abs(stated[1] - height) <= 1:
            return labels
        written = [label.box_xyxy for label in labels]
        if any(box[2] < box[0] or box[3] < box[1] for box in written):
            return labels  # an error follows, which turning them would hide
        boxes, reason = refit(written, stated, picture.header)
        detail = (
            f"says that {os.path.basename(picture.path)} is {stated[0]:g}x{stated[1]:g}, but upright it is "
            f"{width}x{height}. {reason}. Look at them in check.py's contact sheet."
        )
        self.note("size_mismatch", place, detail, picture.path)
        if boxes is written:
            return labels
        return [label._replace(box_xyxy=box, area=None) for label, box in zip(labels, boxes, strict=True)]

    def _is_usable(self, label: Label, picture: Picture) -> bool:
        left, top, right, bottom = label.box_xyxy
        width, height = picture.header.size
        if not (right >= left and bottom >= top):
            self.note("bad_box", label.place, "the box has a negative width or height. Correct its coordinates.")
        elif max(-left / width, -top / height, right / width - 1, bottom / height - 1) > OVERHANG:
            detail = (
                f"the box ({left:g}, {top:g}) to ({right:g}, {bottom:g}) lies far outside "
                f"{os.path.basename(picture.path)}, which is {width}x{height}. "
                "Correct it, or check that this is its image."
            )
            self.note("bad_box", label.place, detail)
        elif min(right, width) <= max(left, 0) or min(bottom, height) <= max(top, 0):
            self.note("empty_box", label.place)
        else:
            if max(-left, -top, right - width, bottom - height) > ROUNDING:
                self.note("box_outside", label.place, image=picture.path)
            return True
        return False

    def finish(self, source: Path) -> Dataset:
        strays = stray_suffixes(self._named)
        for folder in self._loose_folders:
            for path in self.images.files(folder):
                if path not in self._named and not path.lower().endswith(strays):
                    self.note("unlabelled_image", path)
        found = list(self.class_ids)
        every_name = (*found[: self._declared], *sorted(found[self._declared :]))
        left_out = self._unused_classes(source)
        typed = tuple(name for name in every_name if name not in left_out)
        names = tuple(dict.fromkeys(map(plain_name, typed)))
        final_ids = {name: index for index, name in enumerate(names)}
        to_final = np.array([final_ids[plain_name(name)] for name in typed], np.int64)

        splits = self._columns_by_split(typed)
        digest = self._digest(typed, splits)
        earlier_digest = ""
        if left_out or any(part.earlier_boxes for part in self._splits.values()):
            earlier_digest = self._earlier_digest(every_name)
        self._note_crowds(source, splits)
        self._refuse_wrong_set(source, splits)
        records = {}
        for split, part in self._splits.items():
            self._refuse_fractions(source, splits[split], min(part.sizes))
            records[split] = _records(part, splits[split].with_columns(classes=to_final[splits[split].classes]))
        category_ids = {plain_name(name): number for name, number in self.category_ids.items()}
        own_ids = tuple(category_ids[name] for name in names) if category_ids.keys() >= set(names) else ()
        format_name = "+".join(dict.fromkeys(self.formats))
        return Dataset(source, format_name, names, records, self.problems, digest, own_ids, earlier_digest)

    def _unused_classes(self, source: Path) -> set[str]:
        """The names that files declare, but that are no class of this data."""
        if self.rules.names:
            for name in self.class_ids:
                self.leave_out_if_unused(name, Place(str(source)), "is not among the names")
        if not self._spare_classes:
            return set()
        used_ids = {class_id for part in self._splits.values() for class_id in set(part.classes)}
        unused = [name for name in self._spare_classes if self.class_ids[name] not in used_ids]
        self.problems += [self._spare_classes[name] for name in unused]
        return set(unused)

    def _columns_by_split(self, typed_names: Sequence[str]) -> dict[str, Instances]:
        """With each class numbered by its place in `typed_names`, which has every class that has a box."""
        typed_ids = {name: index for index, name in enumerate(typed_names)}
        to_typed = np.array([typed_ids.get(name, -1) for name in self.class_ids], np.int64)
        return {split: _table(part, to_typed) for split, part in self._splits.items()}

    def _earlier_digest(self, every_name: tuple[str, ...]) -> str:
        splits = self._columns_by_split(every_name)
        for split, part in self._splits.items():
            for index, box in part.earlier_boxes.items():
                splits[split].boxes_xyxy[index] = box
        return self._digest(every_name, splits)

    def _note_crowds(self, source: Path, splits: dict[str, Instances]) -> None:
        crowds = sum(int(columns.crowd.sum()) for columns in splits.values())
        if crowds and not self.rules.crowds:
            total = sum(len(columns.crowd) for columns in splits.values())
            detail = (
                f"{crowds:,} of {total:,} labels are marked as crowds, which are neither trained on nor scored. "
                "CVAT marks every mask so. If each is one object, " + self.rules.how_to_add("crowds: objects")
            )
            self.note("crowds", str(source), detail)

    def _refuse_wrong_set(self, source: Path, splits: dict[str, Instances]) -> None:
        """A stray file of one format can hide the real labels in another."""
        unread = [problem.place.file for problem in self.problems if problem.kind == "other_labels"]
        if unread and splits and not any(len(columns.classes) for columns in splits.values()):
            detail = (
                f"its {self.formats[0]} files hold no box, and other label files, such as {unread[0]}, are not read. "
                "Give --data those, in a format that Lookonce reads."
            )
            self.note("bad_file", str(source), detail)

    def _refuse_fractions(self, source: Path, columns: Instances, shortest_side: int) -> None:
        if len(columns.classes) and columns.boxes_xyxy.max() <= 1.25 and shortest_side > 8:
            detail = "every box lies within its image's first pixel, so these seem to be fractions. Write pixels."
            self.note("bad_box", str(source), detail)

    def _digest(self, typed_names: tuple[str, ...], splits: dict[str, Instances]) -> str:
        """Checkpoints store it, so it must never change. It goes by the names and boxes as written, repeats and all."""
        digest = hashlib.sha256(repr(typed_names).encode())
        for split, columns in sorted(splits.items()):
            ends = np.cumsum(self._splits[split].counts).tolist()
            boxes, classes = columns.boxes_xyxy, columns.classes
            for path, part in zip(self._splits[split].paths, map(slice, [0, *ends], ends), strict=True):
                digest.update(ascii((split, path.rpartition(os.sep)[2])).encode())
                digest.update(boxes[part].tobytes() + classes[part].tobytes())
        return digest.hexdigest()[:16]


def _table(part: _Split, class_map: np.ndarray) -> Instances:
    return Instances(
        np.array(part.boxes, np.float64).reshape(-1, 4),
        class_map[np.array(part.classes, np.int64)],
        crowd=np.array(part.crowd, np.bool_),
        area=np.array(part.areas, np.float64),
    )


def _records(part: _Split, table: Instances) -> list[Record]:
    """Without the boxes that an earlier one equals."""
    counts = np.array(part.counts, np.int64)
    if part.repeats:
        images = np.repeat(np.arange(len(counts)), counts)
        counts = counts - np.bincount(images[part.repeats], minlength=len(counts))
        table = table[np.delete(np.arange(len(table)), part.repeats)]
    sizes, contents = np.array(part.sizes, np.int64).reshape(-1, 2), np.array(part.contents, np.uint64)
    return make_records(part.paths, sizes, table.split(counts), part.image_ids, contents)
