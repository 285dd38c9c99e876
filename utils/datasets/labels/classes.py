"""The class names that readers come across, and their final order."""

from collections.abc import Iterable, Sequence

from utils.core.files import FileError, Place
from utils.datasets.labels.problems import Problem
from utils.datasets.labels.records import plain_name


class ClassNames:
    """Each name gets a provisional id when it is first seen. The final ids follow once all files are read."""

    def __init__(self) -> None:
        self.ids: dict[str, int] = {}  # provisional ids, by the name as written
        self.category_ids: dict[str, int | str] = {}  # a format's own ids, by the name as written
        self._declared_count = 0
        self._yaml_names: set[str] = set()  # as plain names
        self._notes_if_unused: dict[str, Problem] = {}  # for names that are classes only if they have a box

    def declare(self, names: Iterable[str]) -> list[int]:
        """For classes whose order a file states. Returns their provisional ids."""
        ids = [self.ids.setdefault(name, len(self.ids)) for name in names]
        self._declared_count = len(self.ids)
        return ids

    def declare_from_yaml(self, names: Sequence[str]) -> None:
        self.declare(names)
        self._yaml_names = set(map(plain_name, names))

    def is_in_yaml(self, name: str) -> bool:
        return plain_name(name) in self._yaml_names

    def id_of(self, name: str, place: Place) -> int:
        """The provisional id for the label at `place`."""
        if name not in self.ids:
            if not plain_name(name):
                raise FileError(place, "its class name is empty. Name the class.")
            self.ids[name] = len(self.ids)
        return self.ids[name]

    def leave_out_if_unused(self, name: str, place: Place, reason: str) -> None:
        if not self.is_in_yaml(name):
            detail = f"'{name}' {reason} and has no box, so it is not a class."
            self._notes_if_unused.setdefault(name, Problem("unused_class", place, detail))

    def left_out(self, used_ids: set[int]) -> dict[str, Problem]:
        """The names that turn out not to be classes, each with a note that says why."""
        return {name: note for name, note in self._notes_if_unused.items() if self.ids[name] not in used_ids}

    def in_order(self) -> tuple[str, ...]:
        """The names as written: first the declared ones, then the others in alphabetical order."""
        names = list(self.ids)
        return (*names[: self._declared_count], *sorted(names[self._declared_count :]))

    def category_ids_of(self, plain_names: Sequence[str]) -> tuple[int | str, ...]:
        """Empty unless every one of these classes has such an id."""
        known = {plain_name(name): category_id for name, category_id in self.category_ids.items()}
        return tuple(known[name] for name in plain_names) if known.keys() >= set(plain_names) else ()
