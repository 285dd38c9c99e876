"""Open the images that labels name, and keep track of those that are missing or have no labels."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from utils.core.files import FileError, Place
from utils.core.images import Header, read_header
from utils.core.tiff import was_left_out
from utils.datasets.labels.disk import RARE_IMAGE_SUFFIXES, Disk
from utils.datasets.labels.locate import Folders, ImageFinder
from utils.datasets.labels.problems import ProblemLog


class ImageFile(NamedTuple):
    path: str
    header: Header

    @property
    def size(self) -> tuple[int, int]:
        """The upright width and height."""
        return self.header.size


class ImagesNotFound(FileError):
    """Labels were found, but none of their images."""

    def __init__(self, file: str, cause: str) -> None:
        super().__init__(file, f"{cause}. Name their folder: --images")


def stray_suffixes(labelled_images: Iterable[str]) -> tuple[str, ...]:
    """The rare image formats that no labelled image has. A demo.gif among JPEGs is not a background image."""
    used = {"." + path.rpartition(".")[2].lower() for path in labelled_images}
    return tuple(RARE_IMAGE_SUFFIXES - used) if used else ()


class ImageOpener:
    def __init__(self, disk: Disk, finder: ImageFinder, problems: ProblemLog, literal: bool = False) -> None:
        self._literal = literal
        self._disk = disk
        self._finder = finder
        self._problems = problems
        self.accounted_for: set[str] = set()  # images that a label file refers to, or that were noted as left out
        self.labelled_folders: dict[str, None] = {}  # an ordered set: every image in these should have labels
        self._missing_names: list[str] = []
        self.added_count = 0  # images that are in the data set so far

    def open(self, path: str) -> ImageFile | None:
        """None, with a problem noted, if it cannot be read."""
        self.accounted_for.add(path)
        try:
            header = read_header(self._disk.watch(path))
        except FileError as error:
            self._problems.note_error("unreadable_image", error)
            return None
        if self._literal and was_left_out(path):
            return None
        if header.cut_off:
            detail = "is cut off, so its missing part is grey and has no labels. Replace it with a whole copy."
            self._problems.note("truncated_image", path, detail, path)
        return ImageFile(path, header)

    def find(self, names: Sequence[str], folders: Folders, split: str, place: Place) -> ImageFile | None:
        """Open the image that the label at `place` names. `names` are its possible spellings, the likeliest first."""
        path = self._finder.find_any(names, folders, split)
        if path is None:
            self._missing_names.append(names[0])
            self._problems.note("missing_image", place, f"its image '{names[0]}' does not exist, so it is left out.")
            return None
        self.expect_labels_beside([path])
        return self.open(path)

    @contextmanager
    def expecting_some(self, file: str) -> Iterator[None]:
        """Gives one message, in place of one for each image, if all of a file's images are somewhere else."""
        added_before, missing_before = self.added_count, len(self._missing_names)
        yield
        if self.added_count == added_before and len(self._missing_names) > missing_before:
            example = self._missing_names[missing_before]
            raise ImagesNotFound(file, f"none of its images was found, such as '{example}'")

    def expect_labels_beside(self, images: Iterable[str]) -> None:
        """The other images in their folders should have labels too."""
        for path in images:
            self.labelled_folders[path.rpartition(os.sep)[0]] = None

    def note_unlabelled(self) -> None:
        """To be called once all labels have been read."""
        strays = stray_suffixes(self.accounted_for)
        for folder in self.labelled_folders:
            for path in self._finder.files(folder):
                if path not in self.accounted_for and not path.lower().endswith(strays):
                    self._problems.note("unlabelled_image", path)
