"""Images that fall to train only because the name of their split is not known."""

import re
from collections.abc import Iterator

from utils.core.files import Place
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import split_named_in

HELD_OUT = re.compile(r"(?<![a-z])(h[eo]ld[ _-]?out|eval(uation)?|unseen)(?![a-z])", re.IGNORECASE)


class DefaultSplit(str):
    """Equals 'train'. `name` is the file or folder that names no split."""

    name: str

    def __new__(cls, name: str) -> "DefaultSplit":
        split = super().__new__(cls, "train")
        split.name = name
        return split


class TrainNames:
    """What the data calls the split of each image that is read as train."""

    def __init__(self) -> None:
        self._has_named_train = False
        self._stated: set[str] = set()
        self._others: list[tuple[str, str, str]] = []  # the name, the label file and the image

    def meet(self, split: str, stated: str, is_in_yaml: bool, label_file: str, image: str) -> None:
        """`split` is the reader's. `stated` is what a cell or an attribute calls it, if anything does."""
        if stated.lower() == "default":  # CVAT's word for none
            stated = ""
        if stated and split_named_in([stated]) != "train":
            self._others.append((stated, label_file, image))
            if not is_in_yaml:
                self._stated.add(stated.lower())
        elif isinstance(split, DefaultSplit) and not is_in_yaml:
            self._others.append((split.name, label_file, image))
        else:
            self._has_named_train = True

    def problems(self, has_test: bool) -> Iterator[Problem]:
        """Folders such as batch1 and batch2 are no splits, unless one beside them is called train."""
        for name, label_file, image in self._others:
            is_held_out = HELD_OUT.search(name)
            if is_held_out and not has_test:
                yield Problem("held_out_split", Place(label_file), f"its split '{name}' is taken as test.", image)
            elif is_held_out or self._has_named_train or len(self._stated) > 1:
                detail = (
                    f"its split '{name}' is not train, so it is left out. "
                    "To use it, call it train, val or test, or list it under one of those in a data YAML."
                )
                yield Problem("unknown_split", Place(label_file), detail, image)
