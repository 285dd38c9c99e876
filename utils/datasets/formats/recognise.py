"""Tell a data set's format from what its files hold, and hand it to that format's reader."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from utils.core.files import FileError
from utils.core.images import IMAGE_SUFFIXES
from utils.datasets.formats.data_yaml import USUAL_YAML_NAMES, describes_data, read_data_yaml
from utils.datasets.formats.format import Format, Listing, Match
from utils.datasets.formats.registry import Formats, formats_hint
from utils.datasets.formats.tables import header_hint
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.disk import YAML_SUFFIXES, with_suffix
from utils.datasets.labels.documents import label_texts, read_head
from utils.datasets.labels.image_files import refuse_mask_images
from utils.datasets.labels.locate import split_of_folder
from utils.errors import InputError

DOCUMENT_SUFFIXES = (".json", ".xml", ".csv", ".tsv")
# Signs of boxes in a file of an unknown format: a usual key or tag, or an image's name and four numbers.
SIGNS_OF_BOXES = re.compile(
    rb"""["<](annotations|b(nd)?box(es)?|bounding_?box(es)?|boxes|coordinates|objects|regions|shapes|x_?min)[">]"""
    rb"""|\.(jpe?g|png)"?([,;\t ]+[\d.]+){4}""",
    re.IGNORECASE,
)


class Recognised(NamedTuple):
    format: Format[Any]
    match: Match[Any]


class DataReader:
    """Reads a data YAML, a folder or an annotation file into a builder. `formats` are in order of preference."""

    def __init__(self, builder: Builder, formats: Formats) -> None:
        self._builder = builder
        self._disk = builder.disk
        self._problems = builder.problems
        self._formats = formats

    def read(self, source: str) -> str:
        """Returns what describes the data: the YAML that was found, or else `source`."""
        if self._disk.is_folder(source):
            yaml_path = self._yaml_at_top(source)
            if yaml_path:
                return self.read(yaml_path)
            self._read_folder(source, seek_yaml=True)
        elif source.lower().endswith(YAML_SUFFIXES):
            read_data_yaml(self._builder, source, self._read_labels)
        else:
            self._read_labels(source)
        return source

    def _yaml_at_top(self, folder: str) -> str | None:
        disk = self._disk
        while not disk.files(folder) and len(disk.folders(folder)) == 1:  # as archives are often packed
            folder = os.path.join(folder, disk.folders(folder)[0])
            if os.path.islink(folder):
                break
        paths = [os.path.join(folder, name) for name in with_suffix(disk.files(folder), *YAML_SUFFIXES)]
        paths = [path for path in paths if describes_data(disk, path)]
        if len(paths) > 1:
            first, second = map(os.path.basename, paths[:2])
            raise InputError(f"{folder}: holds both {first} and {second}. Give --data the one to use.")
        return paths[0] if paths else None

    def _read_labels(self, source: str) -> None:
        """A folder or a file of labels. No YAML is looked for."""
        if self._disk.is_folder(source):
            self._read_folder(source, seek_yaml=False)
            return
        found = next(self._recognise(Listing(self._disk, source, self._builder.shapes.task)), None)
        if found is None:
            raise InputError(
                f"{source}: is not a data set that Lookonce reads. {header_hint(source) or formats_hint()}"
            )
        self._read_match(source, found)

    def _read_folder(self, folder: str, seek_yaml: bool) -> None:
        listing = Listing(self._disk, folder, self._builder.shapes.task)
        paths = listing.paths
        matches = self._recognise(listing)
        weak_matches = []
        for found in matches:
            if found.match.is_weak:
                weak_matches.append(found)
                continue
            self._read_match(folder, found)
            with suppress(FileError):  # a fault in a format that is not being read
                self._note_unread_labels(paths, found.match, matches, weak_matches)
            return

        read_files = weak_matches[0].match.files if weak_matches else ()
        self._note_unknown_labels([path for path in paths if path not in read_files])
        yaml_paths = [path for path in paths if os.path.basename(path) in USUAL_YAML_NAMES] if seek_yaml else []
        if len(yaml_paths) > 1:
            first, second = yaml_paths[:2]
            raise InputError(f"{folder}: holds both {first} and {second}. Give --data one, or both to merge them.")
        if yaml_paths:
            read_data_yaml(self._builder, yaml_paths[0], self._read_labels)
        elif weak_matches:
            self._read_match(folder, weak_matches[0])
        else:
            self._read_unlabelled(folder, paths)

    def _recognise(self, listing: Listing) -> Iterator[Recognised]:
        """Lazily, so that a fault in a later format cannot stop an earlier one from being read."""
        for label_format in self._formats:
            if match := label_format.recognise(listing):
                yield Recognised(label_format, match)
                listing.remove([*match.files, *match.hides])

    def _read_match(self, source: str, found: Recognised) -> None:
        label_format, match = found
        label_format.read(self._builder, source, match.content)

    def _note_unread_labels(
        self, paths: Sequence[str], read: Match[Any], later: Iterator[Recognised], earlier_weak: Sequence[Recognised]
    ) -> None:
        weak_matches = [match for _, match in earlier_weak]
        known_files = set(read.files)
        for _, match in later:
            known_files.update(match.files)
            if match.is_weak:
                weak_matches.append(match)
            else:
                detail = f"is not read, but {read.files[0]} is. To read it, give it to --data."
                self._problems.note("other_labels", match.files[0], detail)
        self._note_unknown_labels([path for path in paths if path not in known_files])
        for match in weak_matches:
            self._problems.add(match.notes_if_unread)

    def _note_unknown_labels(self, paths: Sequence[str]) -> None:
        """`paths` are files that no format has recognised."""
        companions = tuple(prefix for label_format in self._formats for prefix in label_format.companion_prefixes)
        for path in with_suffix(paths, *DOCUMENT_SUFFIXES):
            if os.path.basename(path).startswith(companions):
                continue
            head = read_head(self._disk.watch(path), 65_536)
            if SIGNS_OF_BOXES.search(head) or b'"file_name"' in head:
                detail = "seems to hold labels, but is not read. Give it to --data, in a format that Lookonce reads."
                self._problems.note("other_labels", path, detail)

    def _read_unlabelled(self, folder: str, paths: Sequence[str]) -> None:
        """Images alone can still be checked for damage and copies."""
        builder = self._builder
        image_paths = with_suffix(paths, *IMAGE_SUFFIXES)
        unknown = [*with_suffix(paths, *DOCUMENT_SUFFIXES), *label_texts(self._disk, paths)]
        refuse_mask_images(paths)
        if unknown or not image_paths:
            example = f" {unknown[0]} is in no format that it knows." if unknown else ""
            fix = header_hint(unknown[0]) if unknown else ""
            raise InputError(f"{folder}: holds no data set that Lookonce reads.{example} {fix or formats_hint()}")
        builder.format_names.append("images")
        detail = "holds images but no labels. Give --data the labels, and --images this folder."
        self._problems.note("no_labels", folder, detail)
        for path in image_paths:
            if image := builder.images.open(path):
                builder.add(split_of_folder(os.path.dirname(path), folder), image, [])
