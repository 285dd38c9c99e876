"""What a label format is: how its files are recognised, how they are read, and perhaps how they are written."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from xml.etree import ElementTree

from utils.datasets.labels.builder import Builder
from utils.datasets.labels.disk import Disk, with_suffix
from utils.datasets.labels.documents import read_head, read_json
from utils.datasets.labels.records import Dataset, Record
from utils.errors import InputError

Content = TypeVar("Content")
# Stands for a JSON file that labels one image. It may hold the image, so it is not kept in memory.
PER_IMAGE = object()


class Listing:
    """The files that a format is recognised in: all those under a folder, or the one file that was given."""

    def __init__(self, disk: Disk, source: str, task: str | None = None) -> None:
        self.disk = disk
        self.task = task  # the one kind of shape that is wanted, if there is one
        self.source = source
        self.is_folder = disk.is_folder(source)
        self.paths = disk.walk(source) if self.is_folder else [source]
        self._documents: dict[str, Any] = {}

    def with_suffix(self, *suffixes: str) -> list[str]:
        return with_suffix(self.paths, *suffixes)

    def head(self, path: str) -> bytes:
        """The first bytes of a file."""
        return read_head(self.disk.watch(path))

    def json_documents(self) -> dict[str, Any]:
        """The parsed JSON files, by path, without those that label a single image. Each is parsed only once."""
        paths = self.with_suffix(".json")
        self._documents |= {path: self._parsed(path) for path in paths if path not in self._documents}
        return {path: self._documents[path] for path in paths if self._documents[path] is not PER_IMAGE}

    def _parsed(self, path: str) -> Any:
        if b'"shapes":' in self.head(path):
            return PER_IMAGE
        document = read_json(path)
        return PER_IMAGE if isinstance(document, dict) and "shapes" in document else document


@dataclass(frozen=True)
class Match(Generic[Content]):
    """What a format has recognised."""

    files: Sequence[str]  # its label files. Messages name the first.
    content: Content  # whatever its reader needs, such as documents that are parsed already
    hides: Sequence[str] = ()  # further files that the formats after it are not to look at
    # A weak match is read only if no other format matches and no data YAML is found.
    is_weak: bool = False
    passed_over: Sequence[str] = ()  # further files of this format, which are not read


class SplitCopy(NamedTuple):
    """One split of a clean copy, whose images have been written and whose labels are still to be."""

    dataset: Dataset
    split: str
    records: Sequence[Record]  # with the copies' paths, clipped boxes, and no crowds unless the format writes them
    folder: Path  # of the whole copy
    note: str  # where the labels come from; may be empty


@dataclass(frozen=True)
class Format(Generic[Content]):
    name: str  # as --convert takes it
    title: str  # as messages list it
    suffixes: tuple[str, ...]  # of its label files, in lower case. Files that no format asks for are never listed.
    recognise: Callable[[Listing], Match[Content] | None]
    read: Callable[[Builder, str, Content], None]  # takes the listing's source and the match's content

    # Of a format that Lookonce writes.
    write: Callable[[SplitCopy], str] | None = None  # returns the split's entry in the copy's data.yaml
    image_folder: str = "images/{split}"
    writes_crowds: bool = False
    writes_shapes: bool = False


def require_xml_names(dataset: Dataset) -> None:
    for name in dataset.names:
        if re.search(r"[\x00-\x1f\ufffe\uffff]", name):
            reason = f"XML cannot hold the control character in the class {name!r}. Rename it."
            raise InputError(f"{dataset.source}: {reason}")


def add_texts(parent: ElementTree.Element, **texts: object) -> None:
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = str(text)


def xml_text(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode")
