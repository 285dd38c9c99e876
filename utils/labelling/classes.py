"""The classes of a set that is being labelled. They are added and renamed, so their ids never change."""

import unicodedata
from dataclasses import dataclass, field

from utils.datasets.labels.records import plain_name
from utils.errors import InputError

MAX_CLASSES, LONGEST_NAME = 10_000, 200


@dataclass
class Classes:
    names: list[str] = field(default_factory=list)
    # The ids of names that have been changed, which --names and the sets of --data still use.
    former: dict[str, int] = field(default_factory=dict)

    def id_of(self, name: str) -> int:
        """For a name from a flag or a file. An unknown one becomes a class."""
        name = plain_name(name)
        if name not in self.names and name in self.former:
            return self.former[name]
        return self.add(name)

    def add(self, name: str) -> int:
        name = _checked(name)
        if name not in self.names:
            if len(self.names) >= MAX_CLASSES:
                raise InputError(f"A set has at most {MAX_CLASSES:,} classes. Label the others in a set of their own.")
            self.names.append(name)
        return self.names.index(name)

    def rename(self, class_id: int, name: str) -> None:
        name = _checked(name)
        if name in self.names and self.names.index(name) != class_id:
            raise InputError(f"There is a class '{name}' already. To join two classes, train with --rename old=new.")
        self.former.setdefault(self.names[class_id], class_id)
        self.names[class_id] = name


def _checked(name: str) -> str:
    name = plain_name(name)
    if not 0 < len(name) <= LONGEST_NAME or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError(f"{name[:40]!r} cannot name a class. Use 1 to {LONGEST_NAME} printable characters.")
    return name
