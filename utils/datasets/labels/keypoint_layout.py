"""What a data set's keypoints mean, from its YAML, its label files and COCO's conventions, in that order."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from utils.core.files import FileError, Place
from utils.core.geometry.keypoints import COCO_POSE, DEFAULT_SIGMA, KeypointLayout
from utils.core.instances import Instances
from utils.core.yaml_files import Node
from utils.datasets.labels.joined_points import joined_layout, point_keys, require_matchable
from utils.datasets.labels.point_flips import flip_by_names, has_unswapped_sides
from utils.datasets.labels.problems import ProblemLog

MAX_KEYPOINTS = 512


class LayoutBuilder:
    """The first list of names gives the order. The points of any other list are matched to it by name, or added."""

    def __init__(self, problems: ProblemLog, literal: bool = False) -> None:
        """If `literal`, every list is taken to be in the first one's order."""
        self.values_per_point = 3  # in a YOLO row: x, y, and perhaps a visibility
        self.count = 0  # of the first list
        self.names_by_class: dict[int, tuple[str, ...]] = {}  # where the YAML gives a class a list of its own
        self._problems = problems
        self._literal = literal
        self._counted_in = ""  # the place that gave the count
        self._keys: Mapping[str, Node] = {}
        self._declared_names: tuple[str, ...] = ()
        self._is_closed = False  # whether the YAML has named every point
        self._spellings: dict[str, str] = {}  # each point's name, by its key
        self._lists: dict[str, tuple[Sequence[str], Place | str]] = {}  # the first of each class, and its place
        self._met_names: dict[str, Place] = {}
        self._lines: dict[tuple[str, ...], None] = {}  # by the names of their ends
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
            by_class = node.value if isinstance(node.value, dict) and node.value else {"": node}
            for class_id, listed in by_class.items():
                names = [item.text() for item in listed.sequence()]
                if self.declare(names, listed.place):
                    numbered = (f"point{number + 1}" for number in range(len(names), self.count))
                    self.names_by_class[Node(class_id, listed.place).integer()] = (*names, *numbered)[: self.count]
            self._is_closed = not self.names_by_class

    def declare(
        self, names: Sequence[str], place: Place | str, skeleton: Iterable[Sequence[int]] = (), class_name: str = ""
    ) -> tuple[str, ...]:
        """For points whose order a file states. Returns their names if they must be matched by name, or else ()."""
        keys, first_keys = point_keys(names), point_keys(self._declared_names)
        is_moved = any(key in first_keys and key != own for key, own in zip(keys, first_keys, strict=False))
        is_renamed = self._is_closed and not self._lists and len(keys) == self.count and not is_moved
        self._declared_names = self._declared_names or tuple(names)
        if not first_keys or is_renamed:  # the YAML's names stand for the first file's, one for one
            self._spellings = dict(zip(keys, self._declared_names, strict=True))
        earlier = self._lists.setdefault(class_name, (names, place)) if class_name else (names, place)

        is_in_order = keys == first_keys or tuple(map(self._spellings.get, keys)) == self._declared_names
        if self._literal or is_in_order or is_renamed or not first_keys:
            self.expect(len(names), place)
            self._skeleton = self._skeleton or tuple(map(tuple, skeleton))
            return ()
        require_matchable(names, place, *earlier)
        if self._is_closed and not self._spellings.keys() >= set(keys):
            listed = self._keys["kpt_names"].place
            reason = f"its keypoints ({', '.join(names)}) are not all among those of {listed}."
            raise FileError(place, f"{reason} List the points of every class there, or remove kpt_names.")
        self._lines |= dict.fromkeys(tuple(names[end] for end in line) for line in skeleton)
        detail = f"its keypoints ({', '.join(names)}) are not listed as in {self._counted_in}, and are matched by name."
        self._problems.note("joined_points", place, detail)
        return tuple(names)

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

    def meet_names(self, names: Sequence[str], place: Place) -> list[str]:
        """For an object whose points each have a name. Returns the names as the layout spells them."""
        spelt = [name if name in self._met_names else self._spelt(name) for name in names]
        if len(set(spelt)) < len(spelt):  # such as 'A' and 'a' on one object
            spelt = list(names)
        for name in spelt:
            self._met_names.setdefault(name, place)
        return spelt

    def _spelt(self, name: str) -> str:
        if self._literal or name in self._declared_names:
            return name
        return self._spellings.setdefault(point_keys([name])[0], name)

    def finish(self) -> KeypointLayout | None:
        """None for data with no keypoints."""
        if self._met_names and not self._declared_names:
            self.declare(_in_usual_order(self._met_names), next(iter(self._met_names.values())))
        if not self.count:
            return None
        layout = self._first_layout()
        added = tuple(name for name in self._met_names if name not in layout.names)
        if self._is_closed:
            for name in added:
                detail = f"the point '{name}' is not among those of {self._counted_in}. Rename it, or add it there."
                self._problems.note("bad_label", self._met_names[name], detail)
        elif added:
            if self.count + len(added) > MAX_KEYPOINTS:
                reason = f"the classes have over {MAX_KEYPOINTS} different keypoints, which is the limit. Use fewer."
                raise FileError(self._met_names[added[-1]], reason)
            sigma = layout.sigmas[0] if len(set(layout.sigmas)) == 1 else DEFAULT_SIGMA
            layout = joined_layout(layout, KeypointLayout(_usual_sigmas(added, sigma), (), added))
        ends = ([self._spelt(name) for name in line] for line in self._lines)
        lines = [tuple(map(layout.names.index, line)) for line in ends if set(line) <= set(layout.names)]
        return replace(layout, skeleton=tuple(dict.fromkeys([*layout.skeleton, *lines])))

    def _first_layout(self) -> KeypointLayout:
        names = self._declared_names
        is_coco = self.count == COCO_POSE.count and point_keys(names) in ((), point_keys(COCO_POSE.names))
        usual = COCO_POSE if is_coco else KeypointLayout(_usual_sigmas(names or [""] * self.count, DEFAULT_SIGMA))
        stated = () if self.names_by_class else self._flip_idx()  # one list cannot serve classes with other points
        flip_idx = flip_by_names(names, stated or usual.flip_idx)
        if stated and flip_idx != stated:
            remedy = (
                f"so {list(flip_idx)} is used" if flip_idx else "and one has no partner, so images are not mirrored"
            )
            detail = f"flip_idx does not swap the points that are named left and right, {remedy}."
            self._problems.note("wrong_flip", self._keys["flip_idx"].place, detail)
        skeleton = self._stated_skeleton() or self._skeleton or usual.skeleton
        return KeypointLayout(self._sigmas() or usual.sigmas, flip_idx, names, skeleton)

    def with_safe_flip(self, layout: KeypointLayout, labels: Instances) -> KeypointLayout:
        """With no flip_idx, if the labels show that a mirror would give some the wrong side."""
        if not (layout.flip_idx and has_unswapped_sides(labels, layout.flip_idx)):
            return layout
        detail = (
            "the places of a class's points show a left and a right, but none of them swaps in a mirror, so images are "
            "not mirrored. To mirror them, give a flip_idx that swaps each left point for its right one."
        )
        node = self._keys.get("flip_idx")
        self._problems.note("wrong_flip", node.place if node else self._counted_in, detail)
        return replace(layout, flip_idx=())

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
        items = node.sequence() if node else []
        points = list(range(self.count))
        if any(isinstance(item.value, list) for item in items):  # the pairs that swap
            pairs = [[end.integer() for end in item.one_or_many()] for item in items]
            partners = {end: other for pair in pairs for end, other in zip(pair, pair[::-1], strict=True)}
            are_pairs = max(map(len, pairs)) <= 2 and partners.keys() <= set(points)
            flip_idx = tuple(partners.get(point, point) for point in points) if are_pairs else (-1,)
        else:
            flip_idx = tuple(item.integer() for item in items)
        if node and flip_idx and (sorted(flip_idx) != points or [flip_idx[point] for point in flip_idx] != points):
            raise node.error(
                f"flip_idx must give, for each of the points 0 to {self.count - 1}, the one that it swaps with in a "
                "mirror, or else itself. [0, 2, 1] swaps points 1 and 2, as does [[1, 2]]."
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


def _usual_sigmas(names: Sequence[str], default: float) -> tuple[float, ...]:
    """COCO's, where all its points are there."""
    cocos = dict(zip(point_keys(COCO_POSE.names), COCO_POSE.sigmas, strict=True))
    keys = point_keys(names)
    return tuple(cocos.get(key, default) for key in keys) if cocos.keys() <= set(keys) else (default,) * len(keys)


def _in_usual_order(names: Iterable[str]) -> list[str]:
    """COCO's order for its points. Otherwise alphabetical, with p2 before p10."""
    by_plain_name = dict(zip(point_keys(names), names, strict=True))
    if by_plain_name.keys() == set(point_keys(COCO_POSE.names)):
        return [by_plain_name[name] for name in point_keys(COCO_POSE.names)]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(9), name))
