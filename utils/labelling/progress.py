"""When to stop: how much correcting the offered boxes needed, before they were learnt."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

WINDOW = 10  # pictures that are judged together
FEWEST_PICTURES, ENOUGH_PICTURES, FEWEST_OBJECTS = 5, 4 * WINDOW, 30
NEARLY_RIGHT = 10  # edits for 100 objects
STILL_FALLING = 0.85  # the work, as a share of that in the pictures before
FEW_BOXES, NAMED_CLASSES = 10, 5
CURVE_POINTS = 200


class Score(NamedTuple):
    objects: int
    edits: int


def edit_rate(scores: Sequence[Score]) -> float:
    """Edits for 100 objects. Drawing every box takes 100."""
    return 100 * sum(score.edits for score in scores) / max(sum(score.objects for score in scores), 1)


def curve(scores: Sequence[Score]) -> list[tuple[int, float]]:
    """Pictures finished, and the rate of the last few of them."""
    counts = range(len(scores), 0, -max(len(scores) // CURVE_POINTS, 1))
    windows = [(count, scores[max(count - min(WINDOW, (count + 1) // 2), 0) : count]) for count in reversed(counts)]
    return [(count, round(edit_rate(window), 1)) for count, window in windows if any(one.objects for one in window)]


def advice(scores: Sequence[Score], box_counts: Mapping[str, int]) -> str:
    if len(scores) < FEWEST_PICTURES:
        return f"After {FEWEST_PICTURES} pictures, this tells how much work the offered boxes leave you."
    count = min(WINDOW, (len(scores) + 1) // 2)
    recent, earlier = scores[-count:], scores[-3 * count : -count]
    objects, edits = sum(score.objects for score in recent), sum(score.edits for score in recent)
    measured = f"Your last {count} pictures had {_counted(objects, 'object')} and took {_counted(edits, 'edit')}."
    rare = [name for name, boxes in box_counts.items() if 0 < boxes < FEW_BOXES]
    if len(scores) < 2 * WINDOW or sum(score.objects for score in scores[-2 * WINDOW :]) < FEWEST_OBJECTS:
        return f"{measured} Go on: it is too early to tell."
    if objects and edit_rate(recent) <= NEARLY_RIGHT:
        verdict = "The offered boxes are nearly right, so this is a good time to stop and train."
    elif edit_rate(recent) < STILL_FALLING * edit_rate(earlier):
        verdict = "The work is still falling, so go on."
    elif len(scores) < ENOUGH_PICTURES:
        verdict = "Go on: it is too early to tell."
    else:
        verdict = "The work has not fallen lately. Train now, and let the report say whether more pictures would help."
    if rare:
        more = " and others" if len(rare) > NAMED_CLASSES else ""
        verdict += f" There are still under {FEW_BOXES} boxes of {', '.join(rare[:NAMED_CLASSES])}{more}."
    return f"{measured} {verdict}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
