"""What every reader fills: it takes one image and its labels at a time, and makes the data set of them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from utils.core.files import Place
from utils.core.geometry.task_spec import SHAPE_TITLES
from utils.core.instances import Instances
from utils.datasets.labels.checks import MAX_OVERHANG, check_box, fit_to_real_size
from utils.datasets.labels.classes import ClassNames
from utils.datasets.labels.columns import WRITTEN_HASH, Label, SplitColumns, fingerprint
from utils.datasets.labels.disk import Disk, stem
from utils.datasets.labels.documents import check_box_count
from utils.datasets.labels.image_files import ImageFile, ImageOpener
from utils.datasets.labels.locate import Folders, ImageFinder, nearby_folders
from utils.datasets.labels.problems import ProblemLog
from utils.datasets.labels.records import Dataset, plain_name
from utils.datasets.labels.rules import LabelRules
from utils.datasets.labels.shapes import ShapeCollector
from utils.datasets.labels.split_names import TrainNames


class Builder:
    def __init__(
        self, disk: Disk, finder: ImageFinder, kept_shapes: Collection[str] = (), literal: bool = False
    ) -> None:
        """`kept_shapes` are values of --predict. With none, every label is only its box.

        `literal` leaves out the repairs that runs of earlier releases were trained without.
        """
        self.literal = literal
        self.disk = disk
        self.finder = finder
        self.problems = ProblemLog()
        self.images = ImageOpener(disk, finder, self.problems, literal)
        self.classes = ClassNames()
        self.shapes = ShapeCollector(kept_shapes, self.problems, literal)
        self.rules = LabelRules()
        self.format_names: list[str] = []  # each reader adds its own
        self.forced_split: str | None = None  # set while a file is read whose split the data YAML states
        self._splits: dict[str, SplitColumns] = defaultdict(SplitColumns)
        self._train_names = TrainNames()
        # Where the images may be, for a folder that has a label file for each.
        self.folders_near = cache(lambda folder: nearby_folders(disk, folder, [Path(folder).name]))

    def find_image(self, names: Sequence[str], folders: Folders, split: str, place: Place) -> ImageFile | None:
        """The image that the label at `place` names. None, with a problem noted, if it is missing or unreadable."""
        return self.images.find(names, folders, self.forced_split or split, place)

    def add(
        self,
        split: str,
        image: ImageFile,
        labels: Sequence[Label],
        stated_size: tuple[Place, Sequence[float]] | None = None,
        image_id: int | str | None = None,
        stated_split: str = "",
    ) -> None:
        """`stated_size` is where the label file says how large the image is, and that width and height.

        `stated_split` is that file's own word for the image's split, known to us or not.
        """
        check_box_count(len(labels), labels[0].place if labels else Place(image.path))
        if stated_size and min(stated_size[1]) > 0:
            labels = fit_to_real_size(labels, image, *stated_size, self.problems)
        if self.rules.crowds == "objects":
            labels = [label._replace(crowd=False) for label in labels]
        if self.shapes.kept:
            labels = [self.shapes.completed(label, image.size) for label in labels]
        if self.rules.names and len(self.classes.ids) > len(self.rules.names):
            self._note_classes_not_in_yaml(labels, len(self.rules.names))
        if image_id is None:
            name = stem(image.path)
            image_id = int(name) if name.isdecimal() else name

        usable, repeats = self._check_boxes(labels, image)
        self._splits[self.forced_split or str(split)].add(image, image_id, usable, repeats)
        if (self.forced_split or split) == "train" and not self.literal:
            label_file = usable[0].place.file if usable else image.path
            self._train_names.meet(split, stated_split, bool(self.forced_split), label_file, image.path)
        self.images.added_count += 1

    def _check_boxes(self, labels: Sequence[Label], image: ImageFile) -> tuple[list[Label], list[int]]:
        """Returns the labels that can be used, and the indices of those among them that repeat an earlier one."""
        width, height = image.size
        usable: list[Label] = []
        repeats = []
        seen = set()
        for label in labels:
            left, top, right, bottom = label.box_xyxy
            is_inside = 0 <= left < right <= width and 0 <= top < bottom <= height
            if not is_inside and not check_box(label, image, self.problems):
                continue
            shape = label.extra.get(WRITTEN_HASH) if label.extra else None  # two diagonals of a square have one box
            key = left, top, right, bottom, label.class_id, label.crowd, shape
            if key in seen:
                self.problems.note("duplicate_box", label.place)
                repeats.append(len(usable))
            seen.add(key)
            usable.append(label)
        return usable, repeats

    def _note_classes_not_in_yaml(self, labels: Sequence[Label], yaml_class_count: int) -> None:
        """The YAML's names were declared first, so they have the lowest ids."""
        suspects = [label for label in labels if label.class_id >= yaml_class_count]
        names = list(self.classes.ids) if suspects else []
        for label in suspects:
            if not self.classes.is_in_yaml(names[label.class_id]):
                detail = (
                    f"the class '{names[label.class_id]}' is not among the names in {self.rules.yaml_path}. "
                    "Correct the label, or add the class to the names."
                )
                self.problems.note("unknown_class", label.place, detail)

    def finish(self, source: Path) -> Dataset:
        self.images.note_unlabelled()
        self.problems.found += self._train_names.problems(has_test="test" in self._splits)
        tables, keypoints = self.shapes.finish({split: columns.table() for split, columns in self._splits.items()})
        left_out = self._leave_out_unused_classes(str(source), tables)
        self._check_whole_set(str(source), tables)

        written_names = tuple(name for name in self.classes.in_order() if name not in left_out)
        written_ids = {name: index for index, name in enumerate(written_names)}
        digest = fingerprint(written_names, self._splits, self._renumbered(tables, written_ids))

        # Names that differ only in ways that cannot be seen become one class.
        names = tuple(dict.fromkeys(map(plain_name, written_names)))
        final_ids = {name: index for index, name in enumerate(names)}
        tables = self._renumbered(tables, {name: final_ids[plain_name(name)] for name in written_names})
        return Dataset(
            source=source,
            format="+".join(dict.fromkeys(self.format_names)),
            names=names,
            splits={split: columns.records(tables[split]) for split, columns in self._splits.items()},
            problems=self.problems.found,
            digest=digest,
            category_ids=self.classes.category_ids_of(names),
            shape_kinds=tuple(kind for kind in SHAPE_TITLES if kind in self.shapes.found),
            keypoints=keypoints,
        )

    def _leave_out_unused_classes(self, source: str, tables: Mapping[str, Instances]) -> set[str]:
        """Returns the names that files declare, but that are not classes of this data."""
        if self.rules.names:
            for name in self.classes.ids:
                self.classes.leave_out_if_unused(name, Place(source), "is not among the names")
        used_ids = {class_id for table in tables.values() for class_id in np.unique(table.classes).tolist()}
        notes = self.classes.left_out(used_ids)
        self.problems.found += notes.values()
        return set(notes)

    def _check_whole_set(self, source: str, tables: Mapping[str, Instances]) -> None:
        total = sum(map(len, tables.values()))
        crowd_count = sum(int(table.crowd.sum()) for table in tables.values())
        if crowd_count and not self.rules.crowds:
            detail = (
                f"{crowd_count:,} of {total:,} labels are marked as crowds, or as regions to ignore, and are neither "
                "trained on nor scored. If each is one object, " + self.rules.how_to_add("crowds: objects")
            )
            self.problems.note("crowds", source, detail)

        # A stray file of one format can hide the real labels in another.
        unread = [problem.place.file for problem in self.problems.found if problem.kind == "other_labels"]
        if unread and tables and not total:
            detail = (
                f"its {self.format_names[0]} files hold no box, and other label files, such as {unread[0]}, "
                "are not read. Give --data those, in a format that Lookonce reads."
            )
            self.problems.note("bad_file", source, detail)

        for split, table in tables.items():
            if len(table) and table.boxes_xyxy.max() <= 1 + MAX_OVERHANG and min(self._splits[split].sizes) > 8:
                detail = "every box lies within its image's first pixel, so these seem to be fractions. Write pixels."
                self.problems.note("bad_box", source, detail)

    def _renumbered(self, tables: Mapping[str, Instances], ids_by_name: Mapping[str, int]) -> dict[str, Instances]:
        """`tables` have provisional class ids. `ids_by_name` must have every class that has a box."""
        new_ids = np.array([ids_by_name.get(name, -1) for name in self.classes.ids], np.int64)
        return {split: table.with_columns(classes=new_ids[table.classes]) for split, table in tables.items()}
