"""What a data set's keypoints mean, from its YAML, its label files and COCO's conventions, in that order."""

import re
from collections.abc import Iterable, Mapping, Sequence

from utils.core.files import FileError, Place
from utils.core.yaml_files import Node
from utils.geometry.keypoints import COCO_POSE, DEFAULT_SIGMA, KeypointLayout
from utils.labels.mirrored_names import likely_pairs
from utils.labels.problems import ProblemLog

MAX_KEYPOINTS = 512


class LayoutBuilder:
    def __init__(self) -> None:
        self.values_per_point = 3  # in a YOLO row: x, y, and perhaps a visibility
        self.count = 0
        self._counted_in = ""  # the place that gave the count
        self._keys: Mapping[str, Node] = {}
        self._declared_names: tuple[str, ...] = ()
        self._met_names: dict[str, Place] = {}
        self._skeleton: tuple[tuple[int, ...], ...] = ()

    def follow(self, keys: Mapping[str, Node]) -> None:
        """The keys of the data's YAML."""
        self._keys = keys
        if "kpt_shape" in keys:
            node = keys["kpt_shape"]
            shape = [item.integer() for item in node.one_or_many()]
            if len(shape) != 2 or not 1 <= shape[0] <= MAX_KEYPOINTS or shape[1] not in (2, 3):
                raise node.error(f"kpt_shape is [points, 2 or 3], with at most {MAX_KEYPOINTS} points: [17, 3].")
            (self.count, self.values_per_point), self._counted_in = shape, node.place
        if "kpt_names" in keys:
            node = keys["kpt_names"]
            if isinstance(node.value, dict) and node.value:  # by class; all classes have the same points here
                node = next(iter(node.value.values()))
            self.declare([item.text() for item in node.sequence()], node.place)

    def declare(self, names: Sequence[str], place: Place | str, skeleton: Iterable[Sequence[int]] = ()) -> None:
        """For points whose order a file states."""
        self.expect(len(names), place)
        self._declared_names = self._declared_names or tuple(names)
        self._skeleton = self._skeleton or tuple(map(tuple, skeleton))

    def expect(self, count: int, place: Place | str) -> None:
        if count > MAX_KEYPOINTS:
            raise FileError(place, f"has {count:,} keypoints, and the limit is {MAX_KEYPOINTS}. Use fewer.")
        if not self.count:
            self.count, self._counted_in = count, str(place)
        if count != self.count:
            raise FileError(
                place,
                f"has {count} keypoints, but {self._counted_in} has {self.count}. "
                "Give every object the same points, with 0 0 0 for one that is missing.",
            )

    def meet_names(self, names: Iterable[str], place: Place) -> None:
        """For an object whose points each have a name."""
        for name in names:
            self._met_names.setdefault(name, place)

    def finish(self, problems: ProblemLog) -> KeypointLayout | None:
        """None for data with no keypoints."""
        if self._met_names and not self._declared_names:
            self.declare(_in_usual_order(self._met_names), next(iter(self._met_names.values())))
        names = self._declared_names
        for name, place in self._met_names.items():
            if name not in names:
                detail = f"the point '{name}' is not among those of {self._counted_in}. Rename it, or add it there."
                problems.note("bad_label", place, detail)
        if not self.count:
            return None

        is_coco = self.count == COCO_POSE.count and _plain(names) in ((), _plain(COCO_POSE.names))
        usual = COCO_POSE if is_coco else KeypointLayout((DEFAULT_SIGMA,) * self.count, _flip_by_names(names))
        return KeypointLayout(
            sigmas=self._sigmas() or usual.sigmas,
            flip_idx=self._flip_idx() or usual.flip_idx,
            names=names,
            skeleton=self._stated_skeleton() or self._skeleton or usual.skeleton,
        )

    def _sigmas(self) -> tuple[float, ...]:
        node = self._keys.get("sigmas") or self._keys.get("kpt_oks_sigmas")
        if node is None:
            return ()
        sigmas = tuple(item.number() for item in node.one_or_many())
        if len(sigmas) not in (1, self.count) or min(sigmas) <= 0:
            raise node.error(f"sigmas is one number above 0, or one for each of the {self.count} points.")
        return sigmas if len(sigmas) == self.count else sigmas * self.count

    def _flip_idx(self) -> tuple[int, ...]:
        node = self._keys.get("flip_idx")
        flip_idx = tuple(item.integer() for item in node.sequence()) if node else ()
        points = list(range(self.count))
        if node and flip_idx and (sorted(flip_idx) != points or [flip_idx[point] for point in flip_idx] != points):
            raise node.error(
                f"flip_idx must give, for each of the points 0 to {self.count - 1}, the one that it swaps with in a "
                "mirror, or else itself. [0, 2, 1] swaps points 1 and 2."
            )
        return flip_idx

    def _stated_skeleton(self) -> tuple[tuple[int, ...], ...]:
        pairs = []
        for node in self._keys["kpt_lines"].sequence() if "kpt_lines" in self._keys else ():
            pair = tuple(item.integer() for item in node.sequence())
            if len(pair) != 2 or not all(0 <= point < self.count for point in pair):
                raise node.error(f"each of kpt_lines is two of the points 0 to {self.count - 1}, such as [0, 1].")
            pairs.append(pair)
        return tuple(pairs)


def _plain(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(re.sub(r"[\W_]", "", name.lower()) for name in names)


def _in_usual_order(names: Iterable[str]) -> list[str]:
    """COCO's order for its points. Otherwise alphabetical, with p2 before p10."""
    by_plain_name = dict(zip(_plain(names), names, strict=True))
    if by_plain_name.keys() == set(_plain(COCO_POSE.names)):
        return [by_plain_name[name] for name in _plain(COCO_POSE.names)]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(9), name))


def _flip_by_names(names: Sequence[str]) -> tuple[int, ...]:
    """Empty unless some names have a left and a right. Points such as 'corner 1' may swap too, but do not say so."""
    pairs = likely_pairs(names)
    flip_idx = list(range(len(names)))
    for first, second in pairs:
        flip_idx[names.index(first)], flip_idx[names.index(second)] = names.index(second), names.index(first)
    return tuple(flip_idx) if pairs else ()
