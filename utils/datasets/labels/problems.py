"""Every kind of thing that can be wrong with a data set, and how much it matters."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from utils.core.files import FileError, OverLimit, Place
from utils.core.logs import redacted

Level = Literal["error", "repaired", "advice"]

# Faults that need a decision. They stop a run.
ERRORS = {
    "bad_file": "file that cannot be read",
    "bad_label": "label that cannot be read",
    "ambiguous_label": "label that can be read in two ways",
    "unknown_class": "class that is not among the names",
    "bad_box": "box that cannot be right",
    "damaged_image": "image that fails to decode",
}
# Faults that are worked around in memory. --strict refuses them.
REPAIRS = {
    "unreadable_image": "file that is not a readable image, left out",
    "truncated_image": "JPEG that is cut off, used without its missing part",
    "missing_image": "image that is named but does not exist, left out",
    "missing_label": "image with no label file, taken as background",
    "no_label_file": "image with no label file, left out as unlabelled",
    "unknown_split": "image of a split with an unknown name, left out",
    "held_out_split": "image of a held-out split, taken as test",
    "crowds_as_objects": "class with nothing but crowds, taken as objects",
    "joined_names": "class that another set spells otherwise, taken as one",
    "box_columns": "table whose columns do not say what a box's numbers are",
    "orphan_label": "label file with no image, left out",
    "unlabelled_image": "image with no annotation, left out",
    "unlisted_label": "annotation in no split's list, left out",
    "missing_split": "split that does not exist, left out",
    "stale_path": "path that does not exist, found nearby",
    "foreign_file": "file that is not an annotation, left out",
    "size_mismatch": "stated image size that is not the real one",
    "empty_box": "box with no area inside its image, left out",
    "box_outside": "box that sticks out of its image, clipped for training",
    "duplicate_box": "box that is listed twice, kept once",
    "extra_column": "label file with a sixth column, ignored as a confidence",
    "ignored_rotation": "box with an angle of unknown meaning, taken as upright",
    "not_a_box": "shape that has no box, left out",
    "missing_shape": "object that has only a box",
    "empty_shape": "mask with no area, left out",
    "shape_mismatch": "mask or points that disagree with their box or image",
    "wrong_flip": "flip_idx that would mirror points with the wrong label, not followed",
    "stray_point": "point that belongs to no one object, left out",
    "point_outside": "point far outside its image, taken as unlabelled",
    "several_annotations": "image that was annotated more than once",
    "no_names": "classes with no names, called by their ids",
    "unmatched_fix": "fix that does not match the data, not applied",
    "val_is_train": "val list that is the train list, left out",
}
# Nothing is changed for these: only the user can judge them.
ADVICE = {
    "no_labels": "data with no labels",
    "other_labels": "second set of labels, not read",
    "model_labelled": "set of labels that a model made",
    "partly_labelled": "set that labels only some of the classes",
    "crowds": "set with crowd regions, which are not trained on",
    "crossed_outline": "outline that crosses itself",
    "joined_points": "list of points that differs from the first, matched by name",
    "unused_class": "category that is no class, left out",
    "numbered_names": "list of classes with numbered lines",
    "unused_setting": "training setting in a data YAML, not used",
    "leak": "image that is also in another split",
    "duplicate_image": "image that is a copy of another",
    "near_leak": "image that looks like one in another split",
    "near_duplicate": "image that looks like another",
    "rare_class": "rare class",
    "unscored_class": "class with no box in val",
    "similar_names": "class names that differ only in case or separators",
    "small_objects": "objects too small for the image size",
}
TITLES = ERRORS | REPAIRS | ADVICE


class Problem(NamedTuple):
    kind: str
    place: Place
    detail: str = ""
    image: str = ""  # the image to show in the contact sheet, where looking at one helps

    @property
    def level(self) -> Level:
        if self.kind in ERRORS:
            return "error"
        return "repaired" if self.kind in REPAIRS else "advice"

    @property
    def message(self) -> str:
        return self.detail or f"{TITLES[self.kind]}."

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class ProblemLog:
    """Readers note a problem and go on, so that one check lists them all."""

    def __init__(self) -> None:
        self.found: list[Problem] = []
        self._has_model_labels = False

    def note(self, kind: str, place: Place | str, detail: str = "", image: str = "") -> None:
        self.found.append(Problem(kind, Place(place) if isinstance(place, str) else place, redacted(detail), image))

    def note_error(self, kind: str, error: FileError) -> None:
        """An input beyond a limit is raised again, since the next file may cost as much."""
        if isinstance(error, OverLimit):
            raise error
        self.note(kind, error.place, error.reason)

    @contextmanager
    def noting(self, kind: str) -> Iterator[None]:
        """A FileError ends the block, and is noted as a problem of this kind."""
        try:
            yield
        except FileError as error:
            self.note_error(kind, error)

    def note_origin(self, statement: str, place: Place) -> None:
        """`statement` is what a file says about where its labels come from."""
        if re.search("model[- ]labell?ed", statement, re.IGNORECASE):
            self.note_model_labels(place)

    def note_model_labels(self, place: Place) -> None:
        """Only the first mark is reported."""
        if not self._has_model_labels:
            detail = (
                "marks labels as model-labelled. Training copies that model's mistakes, and scores measure agreement "
                "with it. Correct the labels, and then remove this mark."
            )
            self.note("model_labelled", place, detail)
        self._has_model_labels = True
