"""The parts that need torch, and a step for each of the assistant's jobs."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import yaml

from utils.core.files import file_digest, write_atomic
from utils.core.instances import Instances
from utils.core.logs import progress_bar, quiet, warn
from utils.devices.cpu import return_freed_memory, usable_cores
from utils.errors import InputError, LookonceError
from utils.labelling.learning.detector import Detector
from utils.labelling.learning.features import Networks
from utils.labelling.learning.knowledge import Knowledge
from utils.labelling.learning.rounds import FEWEST_PICTURES, Rounds
from utils.labelling.learning.scout import Scout
from utils.storage.disk_cache import trim
from utils.torch_utils import select_device
from utils.training.loader.feature_cache import KIND

# The detectors of so many rounds vote on the boxes. With no new labels, the machine then rests.
VOTERS = 3
FRESH_SHARE = 0.6  # of the latest round's objects, which an earlier one must have learnt to keep its vote
# For --suggest: so many pictures are glanced at, and the best are examined. A large count takes more of each.
GLANCED, EXAMINED = 1000, 100


class Learner:
    def __init__(
        self, keys: Sequence[str], locate: Callable[[str], Path], folder: Path | None, own: Detector | None, device: str
    ) -> None:
        """`own` is the user's detector. With no `folder`, nothing is trained."""
        with quiet(own is not None):  # loading that has named the device
            chosen = select_device(device)
        self._device = str(chosen.index or 0) if chosen.type == "cuda" else chosen.type
        self._networks, self._own = Networks(chosen), own
        trim(KIND)
        # Rounds that began from other weights are kept apart.
        self.rounds = Rounds(folder / (file_digest(own.path)[:12] if own else "default")) if folder else None
        self._trained_on = -1, 0  # the version of the examples, and the count of rounds on it
        self._round_objects = 0  # that the latest round learns from
        self._voters: list[tuple[Detector, int]] = []  # with their rounds' objects; the latest is first
        if own:
            own.share_tokens(self._networks.cache)
        self.knowledge = Knowledge(self._earlier_detector() or own)
        self.scout = Scout(keys, locate, self._networks, self.knowledge)
        return_freed_memory()

    def take(self, key: str, labels: Instances | None, turn: int) -> None:
        """A picture that has been finished, or with no `labels`, taken back."""
        knowledge, shortlist = self.knowledge, self.scout.shortlist
        if labels is None:
            knowledge.forget(key)
            shortlist.queue([key])
            return
        is_new = shortlist.get(key) is not None and key not in knowledge.learnt
        if picture := self.scout.examined(key):
            if is_new:
                knowledge.score(picture, labels)
            shortlist.finish(picture)
            knowledge.learn(picture, labels, turn)

    def share_cores(self) -> None:
        """Threads that wait for each other are slow on cores that training uses too."""
        cores = usable_cores()
        torch.set_num_threads(max(cores // 2, 1) if self.rounds and self.rounds.is_running else cores)

    def train(self, names: Sequence[str], may_start: bool, has_all_pictures: bool) -> bool:
        """Take the weights of a round that has ended, and start the next. Returns whether one has ended."""
        rounds, version = self.rounds, self.knowledge.version
        assert rounds
        try:
            weights = rounds.collect()
        except LookonceError:
            self._trained_on = version, VOTERS  # it is tried again once the labels change
            raise
        ended_objects = self._round_objects
        records = [learnt.record for learnt in self.knowledge.learnt.values()]
        round_count = self._trained_on[1] if self._trained_on[0] == version else 0
        has_enough = sum(len(record.labels) > 0 for record in records) >= FEWEST_PICTURES
        if may_start and has_enough and round_count < VOTERS and not rounds.is_running:
            self._trained_on = version, round_count + 1
            self._round_objects = sum(len(record.labels) for record in records)
            rounds.start(records, names, self._start_flags(rounds, has_all_pictures), self._device)
        if weights:
            self._add_voter(self._trained_detector(weights), ended_objects)
        return weights is not None

    def suggest(self, count: int) -> list[str]:
        scout, shortlist = self.scout, self.scout.shortlist
        shortlist.length = max(GLANCED, 2 * count)
        for key in progress_bar(iter(shortlist.newcomer, None), desc="Looking at pictures", delay=1):
            scout.enlist(key)
        pictures = shortlist.pictures()
        if self.knowledge.has_doubts:
            examined_count = max(EXAMINED, 2 * count)
            pictures = shortlist.in_order(pictures, examined_count)[:examined_count]
            for picture in progress_bar(pictures, desc="Finding objects", delay=1):
                scout.prepare(picture)
        readable = [picture for picture in pictures if picture.key not in scout.unreadable]
        return [picture.key for picture in shortlist.in_order(readable, count)[:count]]

    def _add_voter(self, latest: Detector, object_count: int) -> None:
        earlier = [voter for voter in self._voters[: VOTERS - 1] if voter[1] >= FRESH_SHARE * object_count]
        self._voters = [(latest, object_count), *earlier]
        latest.vote_with([detector for detector, _ in earlier])
        self.knowledge.detector = latest

    def _start_flags(self, rounds: Rounds, has_all_pictures: bool) -> list[str]:
        """Each round starts anew, since one that goes on learns its pictures by heart.

        On 230 photos, one round leaves 58 edits for 100 objects, three in a row 60, and the vote of three new ones 56.
        """
        if rounds.weights and not has_all_pictures:  # only these weights know the other pictures
            return ["--weights", str(rounds.weights)]
        own, size = self._own, ["--imgsz", str(self.scout.imgsz)]
        if own and own.can_be_trained:  # weights from a run of the user's go on at their own size
            return ["--weights", str(own.path), *([] if own.card.fingerprint else size)]
        cfg = rounds.folder / "model.yaml"
        write_atomic(cfg, yaml.safe_dump(self._networks.definition.to_dict()), sync=False)
        return ["--weights", str(self._networks.start), "--cfg", str(cfg), *size]

    def _earlier_detector(self) -> Detector | None:
        """That of the last sitting."""
        weights = self.rounds.weights if self.rounds else None
        if weights is None:
            return None
        try:
            return self._trained_detector(weights)
        except InputError as error:
            warn(f"training begins anew. {error}")
            weights.unlink()
            return None

    def _trained_detector(self, weights: Path) -> Detector:
        with quiet(True):
            detector = Detector(str(weights), self._device, has_own_classes=False)
        detector.share_tokens(self._networks.cache)
        return_freed_memory()
        return detector
