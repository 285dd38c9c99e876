"""A reader's only view of the file system.

It records each question that it is asked about a path, and the answer. What was read still holds for as long as a new
Disk gives the same answers. That is how the cache of labels knows that no file has changed.

Paths are text here: 200,000 Path objects cost more than the system calls do.
"""

import hashlib
import os
import sys
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from utils.core.files import LITTER, file_digest
from utils.core.image_formats import COMMON_IMAGE_SUFFIXES
from utils.core.images import HEAD_BYTES, IMAGE_SUFFIXES, TAIL_BYTES
from utils.errors import InputError

YAML_SUFFIXES = (".yaml", ".yml")
RARE_IMAGE_SUFFIXES = frozenset(IMAGE_SUFFIXES) - frozenset(COMMON_IMAGE_SUFFIXES)
RUN_KINDS = {"train", "val", "detect", "check", "export"}
READ_AHEAD = 32  # files
SETTLED_SECONDS = 3  # file times tick as slowly as every 2 s, so a file newer than this can change and keep its times


def fold(name: str) -> str:
    """A file name without what differs between systems: letter case and how accents are stored."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def stem(path: str) -> str:
    name = path.rpartition(os.sep)[2]
    return name.rpartition(".")[0] or name


def unique_stems(stems: Sequence[str]) -> list[str]:
    """Where two stems are the same, the later becomes stem_2, so that no output is overwritten."""
    reserved = {fold(stem) for stem in stems}
    seen, unique = set(), []
    numbers: dict[str, Iterator[int]] = {}
    for stem in stems:
        if fold(stem) in seen:
            names = (f"{stem}_{number}" for number in numbers.setdefault(fold(stem), count(2)))
            stem = next(name for name in names if fold(name) not in reserved)
            reserved.add(fold(stem))
        seen.add(fold(stem))
        unique.append(stem)
    return unique


def with_suffix(paths: Iterable[str], *suffixes: str) -> list[str]:
    return [path for path in paths if path.lower().endswith(suffixes)]


def in_order(paths: Iterable[str]) -> list[str]:
    """Folder by folder, as Path objects sort."""
    return sorted(paths, key=lambda path: os.path.normcase(path).replace(os.sep, "\0"))


def file_stamp(path: Path | str) -> tuple[str, bool]:
    """Returns text that any write to the file changes, and whether the file is too new for that to be sure."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return "", False
    # A program can set the time of modification back, but not that of the change of status.
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return stamp, status.st_ctime > time.time() - SETTLED_SECONDS


class Disk:
    """Of a folder's files it lists only images, YAMLs, and those with one of `label_suffixes`."""

    def __init__(self, label_suffixes: Sequence[str] = ()) -> None:
        self.label_suffixes = tuple(label_suffixes)
        self._listed_suffixes = (*IMAGE_SUFFIXES, *YAML_SUFFIXES, *label_suffixes)
        self._answers: dict[str, dict[str, str]] = defaultdict(dict)  # by question, then by path
        self._listings: dict[str, tuple[list[str], list[str]]] = {}
        self._upcoming: dict[str, Iterator[str]] = {}  # by folder
        self._questions = {
            "files": lambda folder: "/".join(self._list(folder)[0]),
            "folders": lambda folder: "/".join(self._list(folder)[1]),
            "spelling": self._spell,
            "kind": _kind_of,
            "cwd": lambda _: os.getcwd(),
            "stamp": lambda path: file_stamp(path)[0],
            "digest": file_digest,
        }

    def watch(self, path: str) -> str:
        """To be called before a file is read. Returns the path."""
        stamps = self._answers["stamp"]
        if path not in stamps:
            self._read_ahead(path.rpartition(os.sep)[0])
            stamps[path], is_new = file_stamp(path)
            if is_new:
                self._ask("digest", path)
        return path

    def cwd(self) -> str:
        return self._ask("cwd", "")

    def is_folder(self, path: str) -> bool:
        return self._ask("kind", path) == "folder"

    def files(self, folder: str) -> list[str]:
        """The names of a folder's images and label files, sorted. Empty if it does not exist."""
        self._ask("files", folder)
        return self._list(folder)[0]

    def folders(self, folder: str) -> list[str]:
        self._ask("folders", folder)
        return self._list(folder)[1]

    def walk(self, top: str) -> list[str]:
        """The paths of the images and label files at any depth."""
        found: list[str] = []

        def visit(folder: str, visited: set[str]) -> None:
            if not os.access(folder, os.R_OK | os.X_OK):
                raise InputError(f"{folder}: cannot be listed. Check its permissions.")
            visited.add(os.path.realpath(folder))
            prefix = os.path.join(folder, "")
            found.extend(prefix + name for name in self.files(folder))
            below = [prefix + name for name in self.folders(folder)]
            unvisited = [path for path in below if os.path.realpath(path) not in visited]  # a link may lead back up
            for path in unvisited:
                visit(path, visited)

        visit(top, set())
        return in_order(found)

    def resolve(self, base: str, relative: str) -> str | None:
        """The file or folder at `relative`, which may be absolute, or in another letter case."""
        path = os.path.join(base, relative)
        if self._ask("kind", path):
            return os.path.abspath(path)
        parent, name = os.path.split(os.path.normpath(relative))
        folder = self.resolve(base, parent) if parent and name else base
        if not folder or not name:
            return None
        return self._ask("spelling", os.path.join(folder, name)) or None

    def evidence(self) -> dict[str, tuple[list[str], str]]:
        """For each question, the paths that it was asked of and a hash of the answers."""
        return {question: (list(answers), _hash(answers.values())) for question, answers in self._answers.items()}

    def confirms(self, evidence: dict[str, tuple[list[str], str]]) -> bool:
        return all(_hash(map(self._questions[key], paths)) == answers for key, (paths, answers) in evidence.items())

    def _read_ahead(self, folder: str) -> None:
        """A large folder is mostly read in order. Have the system fetch the ends of a later file meanwhile."""
        if folder not in self._upcoming:
            names = self._listings.get(folder, ([], []))[0]
            is_worth_it = len(names) > 1000 and sys.platform == "linux"
            self._upcoming[folder] = iter(names[READ_AHEAD:] if is_worth_it else ())
        if name := next(self._upcoming[folder], None):
            _prefetch_ends(f"{folder}/{name}")

    def _ask(self, question: str, path: str) -> str:
        answers = self._answers[question]
        if path not in answers:
            answers[path] = self._questions[question](path)
        return answers[path]

    def _spell(self, path: str) -> str:
        """The path with its last part spelled as it is on disk. Empty if nothing has that name."""
        folder, name = os.path.split(path)
        files, folders = self._list(folder)
        for candidate in (*files, *folders):
            if fold(candidate) == fold(name):
                return os.path.abspath(os.path.join(folder, candidate))
        return ""

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        if folder not in self._listings:
            files, folders = [], []
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if entry.name.startswith(LITTER):
                            continue
                        if entry.is_dir():
                            if not _holds_runs(entry):
                                folders.append(entry.name)
                        elif entry.name.lower().endswith(self._listed_suffixes):
                            files.append(entry.name)
            except (OSError, ValueError):  # this may be only a look at where a file could be
                pass
            self._listings[folder] = _without_originals(sorted(files)), sorted(folders)
        return self._listings[folder]


def _kind_of(path: str) -> str:
    if os.path.isdir(path):
        return "folder"
    return "file" if os.path.isfile(path) else ""


def _prefetch_ends(path: str) -> None:
    with suppress(OSError):
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.posix_fadvise(file, 0, HEAD_BYTES, os.POSIX_FADV_WILLNEED)
            length = os.fstat(file).st_size
            if length > HEAD_BYTES:
                os.posix_fadvise(file, length - TAIL_BYTES, TAIL_BYTES, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(file)


def _without_originals(names: list[str]) -> list[str]:
    """Leaves out a.heic where a.jpg is there too: the labels are for the converted copy."""
    if not with_suffix(names, *RARE_IMAGE_SUFFIXES):
        return names
    parts = [os.path.splitext(name.lower()) for name in names]
    common_stems = {base for base, suffix in parts if suffix in COMMON_IMAGE_SUFFIXES}
    return [
        name
        for name, (base, suffix) in zip(names, parts, strict=True)
        if suffix not in RARE_IMAGE_SUFFIXES or base not in common_stems
    ]


def _holds_runs(folder: os.DirEntry[str]) -> bool:
    """Commands that were started inside a data set leave images and labels there that are no part of it."""
    return folder.name == "runs" and not RUN_KINDS.isdisjoint(os.listdir(folder))


def _hash(answers: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(answers))).hexdigest()
