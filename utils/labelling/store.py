"""All the pictures, and the state of each. Every change is on the disk before it is answered."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from utils.core.files import typed_path, writing
from utils.core.images import read_header
from utils.core.logs import progress_bar
from utils.devices.cpu import collector_paused
from utils.errors import InputError
from utils.labelling.boxes import Boxes, merged
from utils.labelling.labelled_set import LabelledSet
from utils.labelling.pictures import with_stored_ids
from utils.labelling.pool import gather
from utils.labelling.work import State, Work, load_work, save_work
from utils.settings.labelling import LabelSettings
from utils.storage.run_folders import locked

OWN_FOLDER = ".labelling"  # hidden, so that no reader of data sets looks into it


@contextmanager
def sole_use(out: Path) -> Iterator[None]:
    """Two programs would write over each other's pictures."""
    if not (out / OWN_FOLDER).is_dir():
        LabelledSet(out)  # refuses a folder of the user's, before anything is made in it
    is_new = not out.exists()
    with writing(out):
        (out / OWN_FOLDER).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(out / OWN_FOLDER))
        except InputError:
            raise InputError(f"--out {out}: another label command has it open. Use its page, or stop it.") from None
        try:
            yield
        finally:
            if is_new and os.listdir(out) == [OWN_FOLDER]:  # it could not start, and leaves nothing behind
                shutil.rmtree(out, ignore_errors=True)


class Store:
    """Making one writes nothing. One thread at a time may change it."""

    @collector_paused()
    def __init__(self, settings: LabelSettings) -> None:
        out = typed_path(settings.out) if settings.out else None
        self.labelled = LabelledSet(out)
        self._work_folder = self.labelled.folder / OWN_FOLDER / "pictures"
        self._head_on_disk = self._head()
        self._sizes: dict[str, tuple[int, int]] = {}

        # The set says which pictures are finished. A kill may have come between a picture's file and the set's.
        entries, stored = self.labelled.entries, load_work(self._work_folder) if out else {}
        self.work = {key: Work(one.origin, "finished", one.boxes, one.boxes) for key, one in entries.items()}
        for key, work in stored.items():
            if work.turn:
                self.work.pop(key, None)  # to keep the order
            if key in entries:
                self.work[key] = work._replace(state="finished", boxes=entries[key].boxes)
            else:
                self.work[key] = work._replace(state="skipped" if work.state == "skipped" else "open")
        self._turn = max((work.turn for work in stored.values()), default=0)

        found = gather(settings.data, settings.images, self.labelled, out)
        self.pictures = with_stored_ids(found, {key: work.origin for key, work in self.work.items()})
        self.work = {key: work for key, work in self.work.items() if key in self.pictures or key in entries}
        for name in settings.names:
            self.labelled.classes.id_of(name)
        if not self.pictures and not self.work:
            raise InputError("there is no picture to label. Give --data a folder of photos, a video or a labelled set.")

    def ids(self) -> list[str]:
        return list(dict.fromkeys([*self.pictures, *self.work]))

    def locate(self, picture_id: str) -> Path:
        entry = self.labelled.entries.get(picture_id)
        return self.labelled.path_of(entry) if entry else self.pictures[picture_id].locate()

    def size(self, picture_id: str) -> tuple[int, int]:
        if picture_id not in self._sizes:
            entry = self.labelled.entries.get(picture_id)
            self._sizes[picture_id] = entry.size if entry else read_header(self.locate(picture_id)).size
        return self._sizes[picture_id]

    def given_labels(self) -> dict[str, Boxes]:
        """Of the pictures that came labelled, and are not in the set yet."""
        pictures = (one for one in self.pictures.values() if one.is_labelled and one.id not in self.work)
        return {picture.id: picture.given or () for picture in pictures}

    @collector_paused()
    def begin(self) -> None:
        """Write the set, with a copy of each picture that came labelled."""
        given = self.given_labels()
        if not self.labelled.is_saved or self._head() != self._head_on_disk:
            self.labelled.save()  # first, since it marks the folder as ours
        self.labelled.write_yaml()  # a kill may have left an older one
        for key, boxes in progress_bar(given.items(), desc="Copying", delay=1):
            picture = self.pictures[key]
            entry = self.labelled.copy_in(picture.locate(), picture.origin(), picture.split, boxes)
            self.labelled.entries[key] = entry
            self.work[key] = Work(entry.origin, "finished", boxes, boxes)
        if given:
            self.labelled.save()

    def save(self, picture_id: str, before: Boxes, after: Boxes, state: State | None) -> Work:
        """An edit, and perhaps a new state. The `before` of a picture's first edit is what it was offered."""
        old = self.work.get(picture_id)
        if old is None:
            picture = self.pictures[picture_id]
            old = Work(picture.origin(), "open", before, before, is_scored=picture.given is None)
        work = old._replace(boxes=merged(before, after, old.boxes))
        if state == "finished" and Counter(work.boxes) != Counter(after):
            state = None  # nobody has seen these boxes together
        if state and state != old.state:
            self._turn += 1
            work = work._replace(state=state, turn=self._turn)

        entry = self.labelled.entries.get(picture_id)
        if entry and work.state != "finished" and picture_id not in self.pictures:
            raise InputError(f"{work.origin.name}: its only copy is in the set. To take it out, give --data its photo.")
        save_work(self._work_folder, picture_id, work)
        if work.state == "finished":
            self._finish(picture_id, work)
        elif entry:
            self.labelled.put(picture_id, None)
        if work.state != old.state:
            self.work.pop(picture_id, None)  # so that it comes last
        self.work[picture_id] = work
        return work

    def _finish(self, picture_id: str, work: Work) -> None:
        if entry := self.labelled.entries.get(picture_id):
            self.labelled.put(picture_id, replace(entry, boxes=work.boxes))
            return
        picture = self.pictures[picture_id]
        if picture.origin().sha256 != work.origin.sha256:
            raise InputError(f"{picture.name}: has changed since its boxes were drawn. Put it back, or skip it.")
        self.labelled.put(picture_id, self.labelled.copy_in(picture.locate(), work.origin, picture.split, work.boxes))

    def _head(self) -> Sequence[object]:
        """What --data and --names may change in the set's files."""
        return [*self.labelled.classes.names], {**self.labelled.yaml_keys}, self.labelled.description
