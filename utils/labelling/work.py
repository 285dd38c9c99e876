"""What a person has done to one picture. Its file keeps what no data set may hold: drafts, and a model's boxes."""

import json
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from utils.core.files import FileError, write_atomic
from utils.datasets.labels.documents import read_json
from utils.labelling.boxes import Box, Boxes
from utils.labelling.labelled_set import FORMAT, Origin

State = Literal["open", "finished", "skipped"]
STATES: tuple[State, ...] = get_args(State)


class Work(NamedTuple):
    origin: Origin
    state: State
    boxes: Boxes
    offer: Boxes  # the boxes that it opened with
    is_scored: bool = False  # whether those were the assistant's, and not a data set's
    turn: int = 0  # counts the changes of state, in all pictures


def save_work(folder: Path, picture_id: str, work: Work) -> None:
    write_atomic(folder / f"{picture_id}.json", json.dumps({"format": FORMAT, **work._asdict()}))


def load_work(folder: Path) -> dict[str, Work]:
    """By the picture's id, in the order of the turns."""
    found = {path.stem: _read(path) for path in folder.glob("[!.]*.json")}
    return dict(sorted(found.items(), key=lambda item: item[1].turn))


def _read(path: Path) -> Work:
    stored = read_json(str(path))
    try:
        if stored["format"] > FORMAT:
            raise FileError(path, f"has format {stored['format']}, which comes from a newer Lookonce. Upgrade.")
        boxes, offer = (tuple(Box(tuple(xyxy), *rest) for xyxy, *rest in stored[key]) for key in ("boxes", "offer"))
        state = STATES[STATES.index(stored["state"])]
        return Work(Origin(*stored["origin"]), state, boxes, offer, stored["is_scored"], int(stored["turn"]))
    except (LookupError, TypeError, ValueError):
        raise FileError(path, "is damaged. Delete it: a finished picture's labels do not depend on it.") from None
