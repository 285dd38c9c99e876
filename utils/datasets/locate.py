"""Find the image that an annotation names, although the name may be stale or come from another system."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from utils.errors import InputError
from utils.files import visible_files
from utils.images import is_image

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


class ImageFinder:
    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, name: str, folders: Sequence[Path]) -> Path | None:
        """Try the whole name under each folder, then ever shorter tails of it. A name may lack its suffix."""
        parts = PurePosixPath(name.replace("\\", "/")).parts
        for start in range(len(parts)):
            for folder in folders:
                listing = self.listing(folder.joinpath(*parts[start:-1]))
                matches = listing.get(fold(parts[-1]), [])
                matches = [path for path in matches if parts[-1] in (path.name, path.stem)] or matches
                if len(matches) > 1:
                    raise InputError(f"{matches[0]} and {matches[1].name} both answer to '{name}'. Rename one.")
                if matches:
                    return matches[0]
        return None

    def listing(self, folder: Path) -> dict[str, list[Path]]:
        """A folder's images, under their folded names and stems."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for path in filter(is_image, visible_files(folder)):
                for key in (path.name, path.stem):
                    listing.setdefault(fold(key), []).append(path)
        return self._listings[folder]
