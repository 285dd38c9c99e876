"""Images that are copies of each other."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from utils.datasets.labels.disk import file_digest
from utils.datasets.labels.records import Record


class Groups:
    """Disjoint sets (union-find) of the numbers 0 to count - 1. Each number starts in a group of its own."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def join(self, members: Iterable[int]) -> None:
        roots = {self.first(member) for member in members}
        lowest = min(roots)
        for root in roots:
            self._parents[root] = lowest

    def join_equal(self, keys: Iterable[Hashable]) -> None:
        """Join the members whose keys are equal. Those with the key None stay as they are."""
        firsts: dict[Hashable, int] = {}
        for member, key in enumerate(keys):
            if key is None:
                continue
            first = firsts.setdefault(key, member)
            if first != member:
                self.join([first, member])

    def first(self, member: int) -> int:
        """The lowest number in its group."""
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def of(self, records: Sequence[Record]) -> list[list[Record]]:
        """Each group's records, in the order of their first members."""
        members: dict[int, list[Record]] = {}
        for index, record in enumerate(records):
            members.setdefault(self.first(index), []).append(record)
        return list(members.values())


def copy_groups(records: Sequence[Record]) -> Groups:
    """Those that need no decoding: equal files, and Roboflow's augmented copies, which it names a_jpg.rf.<hash>.jpg."""
    groups = Groups(len(records))
    groups.join_equal(record.content for record in records)
    groups.join_equal(record.path.name.rpartition(".rf.")[0] or None for record in records)
    return groups


def tell_copies_apart(lists: Iterable[list[Record]]) -> None:
    """A record's `content` hashes only the ends of its file. Where two agree in that, hash them whole."""
    firsts: dict[int, Record] = {}
    digests: dict[int, str] = {}
    for records in lists:
        for index, record in enumerate(records):
            first = firsts.setdefault(record.content, record)
            if first is record or first.path == record.path:
                continue
            if record.content not in digests:
                digests[record.content] = file_digest(first.path)
            digest = file_digest(record.path)
            if digest != digests[record.content]:
                records[index] = replace(record, content=int(digest[:16] or "0", 16))
