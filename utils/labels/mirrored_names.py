"""Classes that a left-right flip turns into each other."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from utils.errors import InputError, suggest
from utils.labels.records import plain_name

OPPOSITES = (
    ("left", "right"),
    ("l", "r"),
    ("lh", "rh"),
    ("east", "west"),
    ("cw", "ccw"),
    ("clockwise", "counterclockwise"),
    ("clockwise", "anticlockwise"),
    ("links", "rechts"),
    ("gauche", "droite"),
    ("izquierda", "derecha"),
    ("左", "右"),
)


def mirrored_classes(names: Sequence[str], pairs: Sequence[str]) -> NDArray[np.int64]:
    """For each class, what it is in a mirror. `pairs` is the setting, with items such as 'left_hand=right_hand'."""
    mirrored = np.arange(len(names))
    for pair in pairs:
        sides = [plain_name(side) for side in pair.split("=")]
        if len(sides) != 2:
            raise InputError(f"--flip-pairs {pair}: write two class names with = between them: left_hand=right_hand")
        for side in sides:
            if side not in names:
                raise InputError(f"--flip-pairs {pair}: the data has no class '{side}'. {suggest(side, names)}")
        first, second = map(names.index, sides)
        if mirrored[first] not in (first, second) or mirrored[second] not in (first, second):
            raise InputError(f"--flip-pairs {pair}: one of these classes is in another pair too. Keep one.")
        mirrored[[first, second]] = second, first
    return mirrored


def likely_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Names that differ only in a word such as left or right."""
    by_words = {_words(name): name for name in names}
    pairs = {}
    for words, name in by_words.items():
        for one, other in OPPOSITES:
            opposite = {one: other, other: one}
            swapped = tuple(opposite.get(word, word) for word in words)
            # Alone, L and R are likelier letters than sides.
            if swapped != words and swapped in by_words and words not in (("l",), ("r",)):
                pairs[frozenset((name, by_words[swapped]))] = by_words[swapped], name
    return list(pairs.values())


def _words(name: str) -> tuple[str, ...]:
    """In lower case: 'leftHand2' and 'left_hand_2' both give left, hand and 2."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(left|right|左|右|\d+)", r" \1 ", spaced)))
