"""What a flip does to classes, as far as their names tell: which swap, and which must not be mirrored."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from utils.datasets.labels.records import plain_name
from utils.errors import InputError, suggest

# Words that name a side wherever they stand.
SIDES = (
    "left/right cw/ccw lhs/rhs eastbound/westbound gauche/droite gauche/droit izquierda/derecha izquierdo/derecho "
    "esquerda/direita esquerdo/direito sinistra/destra sinistro/destro linke/rechte linker/rechter kiri/kanan "
    "левый/правый левая/правая налево/направо влево/вправо 左/右 왼/오른"
)
# Words that do so only beside their opposite.
POSSIBLE_SIDES = (
    "l/r lh/rh lt/rt fl/fr rl/rr lf/rf east/west northeast/northwest southeast/southwest ne/nw se/sw "
    "links/rechts port/starboard"
)
UP_AND_DOWN = (
    "up/down upper/lower top/bottom upward/downward upwards/downwards above/below north/south upright/inverted "
    "northbound/southbound oben/unten haut/bas arriba/abajo 上/下"
)

DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
AROUND_A_CHARACTER = r"digit|num(ber|eral)?|letter|char(acter)?|(upper|lower)(case)?|capital|speed|limit|km?p?h|mph"
# A number, perhaps with a unit or a suit, or one sign of an alphabet. A single ideograph is a word.
CHARACTER = r"\d+[a-z]?|[^\u2e80-\U0010ffff]|[\u3040-\u30ff]"
ALIKE_WHEN_FLIPPED = "bd pq bp dq 25 69 sz jl 3e lr mw nu () [] {} <> /\\ ←→"
ALPHABET = 4  # so many classes that are characters are writing. Fewer may be grades or ids.


class Flips(NamedTuple):
    """The settings of these names, and one line that says what was changed in them. It is empty if nothing was."""

    fliplr: float
    flipud: float
    flip_pairs: tuple[str, ...]
    note: str


def safe_flips(names: Sequence[str], fliplr: float, flipud: float, flip_pairs: Sequence[str]) -> Flips:
    """The flips under which every label stays true. The user's `flip_pairs` decide for the classes that they name."""
    mirrored_classes(names, flip_pairs)  # refuses a faulty pair
    decided = {plain_name(side) for pair in flip_pairs for side in pair.split("=")}
    undecided = [name for name in names if name not in decided]
    pairs = [pair for pair in likely_pairs(undecided) if "=" not in "".join(pair)]
    paired = {name for pair in pairs for name in pair}
    unpaired = [name for name in undecided if name not in paired]
    spoilt = _writing(unpaired) or list(filter(names_a_side, unpaired))
    if spoilt and (fliplr or flipud):
        return Flips(0, 0, tuple(flip_pairs), f"Images are not mirrored, as that would change '{spoilt[0]}'.")

    notes = []
    # Upside down, a left hand is a right one, but an arrow to the left stays as it is. The names do not say which.
    if flipud and (changed := pairs or likely_pairs(undecided, UP_AND_DOWN)):
        notes.append(f"Images are not flipped upside down, as that may make '{changed[0][0]}' of '{changed[0][1]}'.")
        flipud = 0
    added = [f"{first}={second}" for first, second in pairs] if fliplr else []
    if added:
        notes.append(f"In a mirrored image, these classes swap: {', '.join(added)}.")
    return Flips(fliplr, flipud, (*flip_pairs, *added), " ".join(notes))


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


def likely_pairs(names: Sequence[str], opposites: str = f"{SIDES} {POSSIBLE_SIDES}") -> list[tuple[str, str]]:
    """Names that differ only in a word such as left or right. No name is in two pairs."""
    unpaired = {_words(name, "left|(?<!^up)right"): name for name in names}
    swaps = [{one: other, other: one} for one, other in (pair.split("/") for pair in opposites.split())]
    pairs = []
    for words in list(unpaired):
        for swap in swaps:
            swapped = tuple(swap.get(word, word) for word in words)
            # Alone, L and R are likelier letters than sides.
            if swapped != words and {words, swapped} <= unpaired.keys() and words not in (("l",), ("r",)):
                pairs.append((unpaired.pop(words), unpaired.pop(swapped)))
    return pairs


def names_a_side(name: str) -> bool:
    """'keep left' does, and 'upright' does not."""
    return not set(_words(name)).isdisjoint(re.split("[ /]", SIDES))


def _writing(names: Sequence[str]) -> list[str]:
    """The classes that are digits or letters, if a flip makes one like another or if they are an alphabet."""
    characters = {}
    for name in names:
        words = [word for word in _words(name) if not re.fullmatch(AROUND_A_CHARACTER, word)]
        text = "".join(str(DIGIT_WORDS.index(word)) if word in DIGIT_WORDS else word for word in words) or name
        if re.fullmatch(CHARACTER, text):
            characters[name] = text
    alike = "".join(pair for pair in ALIKE_WHEN_FLIPPED.split() if set(pair) <= set(characters.values()))
    confused = [name for name, text in characters.items() if text in set(alike)]
    return confused or (list(characters) if len(characters) >= ALPHABET else [])


def _words(name: str, inside_words: str = r"\d+") -> tuple[str, ...]:
    """In lower case: 'leftHand2' and 'left_hand_2' both give left, hand and 2. `inside_words` stand apart anywhere."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower()
    spaced = re.sub(r"(counter|anti)[\W_]*clockwise", " ccw ", spaced).replace("clockwise", " cw ")
    return tuple(re.findall(r"[^\W_]+", re.sub(rf"({inside_words}|[左右上下왼]|오른|\d+)", r" \1 ", spaced)))
