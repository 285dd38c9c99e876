"""Find the file that another one names, although the name may be stale or come from another system."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from utils.errors import InputError
from utils.files import visible_files

IMAGE_FOLDERS = ("", "images", "JPEGImages", "Images", "img", "data")
LEVELS_UP = 2


def fold(name: str) -> str:
    """A file name without what differs between systems: letter case and how accents are stored."""
    return unicodedata.normalize("NFC", name).casefold()


def nearby_folders(annotations: Path, subfolders: Sequence[str] = ()) -> Iterator[Path]:
    """Where the images for a folder of annotations usually are, nearest first."""
    for base in (annotations, *annotations.parents[:LEVELS_UP]):
        for subfolder in (*subfolders, ""):
            yield from (path for name in IMAGE_FOLDERS if (path := base / name / subfolder).is_dir())


class FileFinder:
    """Finds files of some suffixes. Each folder is listed once."""

    def __init__(self, suffixes: Sequence[str]) -> None:
        self._suffixes = suffixes
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, name: str, folders: Sequence[Path]) -> Path | None:
        """Try the whole name under each folder, then ever shorter tails of it. A name may lack its suffix."""
        parts = PurePosixPath(name.replace("\\", "/").replace("\0", "")).parts
        for start in range(len(parts)):
            for folder in folders:
                matches = self.listing(folder.joinpath(*parts[start:-1])).get(fold(parts[-1]), [])
                matches = [path for path in matches if parts[-1] in (path.name, path.stem)] or matches
                if len(matches) > 1:
                    raise InputError(f"{matches[0]} and {matches[1].name} both answer to '{name}'. Rename one.")
                if matches:
                    return matches[0]
        return None

    def listing(self, folder: Path) -> dict[str, list[Path]]:
        """A folder's files, under their folded names and stems."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for path in visible_files(folder):
                for key in (path.name, path.stem) if path.suffix.lower() in self._suffixes else ():
                    listing.setdefault(fold(key), []).append(path)
        return self._listings[folder]

    def files(self, folder: Path) -> list[Path]:
        return sorted({path for paths in self.listing(folder).values() for path in paths})
