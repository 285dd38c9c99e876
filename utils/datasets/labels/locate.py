"""Find the file that another one names, although the name may be stale or come from another system."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

from utils.core.files import FileError
from utils.core.images import IMAGE_SUFFIXES
from utils.datasets.labels.disk import Disk, fold, stem, with_suffix
from utils.datasets.labels.records import split_named_in
from utils.datasets.labels.split_names import DefaultSplit

IMAGE_FOLDERS = ("", "images", "JPEGImages", "img", "data")
LEVELS_UP = 2

Folders = tuple[str, ...]
Index = dict[str, list[str]]  # paths, under their folded names and stems


def parts_of(text: str) -> tuple[str, ...]:
    """A path from any system."""
    return PurePosixPath(text.replace("\\", "/").replace("\0", "")).parts


def shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((count for count, (one, other) in enumerate(pairs) if one != other), len(pairs))


def nearby_folders(disk: Disk, annotations: str, subfolders: Sequence[str] = ()) -> Folders:
    """Where the images for a folder of annotations usually are, nearest first."""
    bases = [annotations, *map(str, Path(annotations).parents[:LEVELS_UP])]
    found = (
        disk.resolve(base, os.path.join(name, subfolder))
        for base in bases
        for subfolder in (*subfolders, "")
        for name in IMAGE_FOLDERS
    )
    return tuple(dict.fromkeys(path for path in found if path and disk.is_folder(path)))


def image_names(annotation: str, named: str) -> list[str]:
    """The names to try for the one image that the file `annotation` labels, and calls `named`.

    The file's own name counts for more, since `named` is stale if both were renamed.
    """
    own = stem(annotation)
    named_file = named.replace("\\", "/").rpartition("/")[2]
    return [named, own] if stem(named_file) == own else [own, named]


@lru_cache(maxsize=64)
def split_of_folder(folder: str, source: str) -> str:
    """By the innermost folder under `source` that names one. Where `source` is a file, by its own folder."""
    path = Path(folder)
    inside = path.relative_to(source).parts if path.is_relative_to(source) else None
    return split_named_in([path.name] if inside is None else reversed(inside)) or DefaultSplit("/".join(inside or ()))


def split_of_file(path: str, source: str) -> str:
    """For a file that labels many images."""
    split = split_named_in([stem(path)]) or split_of_folder(os.path.dirname(path), source)
    return DefaultSplit(f"{split.name}/{stem(path)}".lstrip("/")) if isinstance(split, DefaultSplit) else split


def folders_for_file(disk: Disk, path: str, split: str) -> Folders:
    """Where the images of such a file usually are: instances_val2017.json has them in val2017/."""
    spellings = [stem(path).rpartition("_")[2], stem(path), split]
    if split == "val":
        spellings += ["valid", "validation"]
    return nearby_folders(disk, os.path.dirname(path), spellings)


def locate_tail(disk: Disk, text: str, bases: Sequence[str]) -> str | None:
    """For a path from another machine: its longest tail that exists under a base, and still names its split."""
    parts = parts_of(text)
    split = split_named_in(reversed(parts[-2:]))
    for start in range(len(parts)):
        tail = parts[start:]
        if split is not None and split_named_in(reversed(tail)) != split:
            continue
        for base in bases:
            if found := disk.resolve(base, os.path.join(*tail)):
                return found
    return None


class FileFinder:
    """Finds files of some suffixes. Each folder is listed once."""

    def __init__(self, disk: Disk, suffixes: Sequence[str]) -> None:
        self._disk = disk
        self._suffixes = suffixes
        self._indexes: dict[str, Index] = {}
        self._search_orders: dict[tuple[str, Folders], list[str]] = {}

    def find(self, name: str, folders: Folders) -> str | None:
        """Try the whole name under each folder, then ever shorter tails of it. A name may lack its suffix."""
        parent, slash, name = name.replace("\\", "/").rpartition("/")
        key = fold(name)
        for folder in self._search_order(parent + slash, folders):
            if matches := self.index(folder).get(key):
                return _only(matches, name)
        return None

    def index(self, folder: str) -> Index:
        if folder not in self._indexes:
            self._indexes[folder] = _indexed(self.files(folder))
        return self._indexes[folder]

    def files(self, folder: str) -> list[str]:
        prefix = os.path.join(folder, "")
        return [prefix + name for name in with_suffix(self._disk.files(folder), *self._suffixes)]

    def _search_order(self, parent: str, folders: Folders) -> list[str]:
        if (parent, folders) not in self._search_orders:
            parts = parts_of(parent)
            tails = [os.path.join("", *parts[start:]) for start in range(len(parts) + 1)]
            found = (self._disk.resolve(folder, tail) for tail in tails for folder in folders)
            self._search_orders[parent, folders] = list(dict.fromkeys(filter(None, found)))
        return self._search_orders[parent, folders]


class ImageFinder(FileFinder):
    """Also looks at any depth of `extra_folders`, as --images names them.

    With `search_first` they come before the nearby folders. Otherwise they are only for what is not found nearby.
    """

    def __init__(self, disk: Disk, extra_folders: Sequence[str], search_first: bool) -> None:
        super().__init__(disk, IMAGE_SUFFIXES)
        paths = [path for folder in extra_folders for path in with_suffix(disk.walk(folder), *IMAGE_SUFFIXES)]
        self._extra_index = _indexed(paths)
        self._search_first = search_first

    def find_any(self, names: Sequence[str], folders: Folders, split: str) -> str | None:
        """The image that the first of `names` leads to."""
        for in_extra_folders in (self._search_first, not self._search_first):
            for name in names:
                found = self._find_in_extra_folders(name, split) if in_extra_folders else self.find(name, folders)
                if found:
                    return found
        return None

    def _find_in_extra_folders(self, text: str, split: str) -> str | None:
        parts = parts_of(text) if self._extra_index else ()
        if not parts:
            return None
        name = parts[-1]
        matches = self._extra_index.get(fold(name))
        if not matches and with_suffix([name], *IMAGE_SUFFIXES):  # converted to another format since
            matches = self._extra_index.get(fold(stem(name)))
        if not matches:
            return None

        def likeness(path: str) -> tuple[int, bool]:
            """How many of its innermost folders `text` names too, and whether they name the split."""
            folders = fold(path).split(os.sep)[:-1]
            return shared_tail(folders, list(map(fold, parts[:-1]))), split_named_in(reversed(folders[-2:])) == split

        if len(matches) > 1:
            best = max(map(likeness, matches))
            matches = [path for path in matches if likeness(path) == best]
        return _only(matches, name)


def _indexed(paths: Sequence[str]) -> Index:
    index: Index = {}
    for path in dict.fromkeys(paths):
        name = fold(path.rpartition(os.sep)[2])
        index.setdefault(name, []).append(path)
        index.setdefault(stem(name), []).append(path)
    return index


def _only(matches: list[str], name: str) -> str:
    """Of several matches, the one that is spelled exactly as `name`."""
    if len(matches) > 1:
        matches = [path for path in matches if name in (os.path.basename(path), stem(path))] or matches
    if len(matches) > 1:
        raise FileError(matches[0], f"both it and {matches[1]} answer to '{name}'. Rename or move one.")
    return matches[0]
