"""Tell a data set's format from what its files hold, and hand it to that format's reader."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from utils.core.files import FileError
from utils.core.images import IMAGE_SUFFIXES
from utils.datasets.formats.data_yaml import USUAL_YAML_NAMES, describes_data, read_data_yaml
from utils.datasets.formats.format import Format, Listing, Match
from utils.datasets.formats.registry import FORMATS, formats_hint
from utils.datasets.formats.tables import header_hint
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.disk import YAML_SUFFIXES, Disk, with_suffix
from utils.datasets.labels.documents import label_texts
from utils.datasets.labels.locate import split_of_folder
from utils.errors import InputError

DOCUMENT_SUFFIXES = (".json", ".xml", ".csv", ".tsv")
HOW_TO_READ = "To read it, give it to --data. YOLO's labels need a YAML with 'train' and 'names'."


def read_data(builder: Builder, source: str) -> str:
    """Read a data YAML, a folder or an annotation file. Returns the YAML that was found, or else `source`."""
    is_folder = builder.disk.is_folder(source)
    if is_folder and (yaml_path := _yaml_at_top(builder.disk, source)):
        return read_data(builder, yaml_path)
    if not is_folder and source.lower().endswith(YAML_SUFFIXES):
        read_data_yaml(builder, source, partial(_read_labels, builder))
    else:
        _read_labels(builder, source, seek_yaml=True)
    return source


def holds_labels(listing: Listing) -> bool:
    """Whether a folder is a data set, and not only pictures. No image is opened."""
    if _yaml_at_top(listing.disk, listing.source) or _yaml_among(listing.paths, listing.source):
        return True
    return any(match.files for _, match in _recognise(listing))


def _yaml_at_top(disk: Disk, folder: str) -> str | None:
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


def _read_labels(builder: Builder, source: str, seek_yaml: bool = False) -> None:
    """A folder or a file. With `seek_yaml`, a data YAML at any depth outranks a weak match."""
    listing = Listing(builder.disk, source, builder.shapes.task)
    paths = listing.paths
    found = _recognise(listing)
    if seek_yaml and all(match.is_weak for _, match in found) and (yaml_path := _yaml_among(paths, source)):
        read_data(builder, yaml_path)
    elif found:
        (label_format, chosen), *others = found
        label_format.read(builder, source, chosen.content)
        for path in [*chosen.passed_over, *(match.files[0] for _, match in others if match.files)]:
            detail = f"is not read, but {chosen.files[0] if chosen.files else source} is. {HOW_TO_READ}"
            builder.problems.note("other_labels", path, detail)
    elif listing.is_folder:
        _read_unlabelled(builder, source, paths)
    else:
        raise InputError(f"{source}: is not a data set that Lookonce reads. {header_hint(source) or formats_hint()}")


def _recognise(listing: Listing) -> list[tuple[Format[Any], Match[Any]]]:
    """In order of preference."""
    found: list[tuple[Format[Any], Match[Any]]] = []
    try:
        for label_format in FORMATS:
            if match := label_format.recognise(listing):
                found.append((label_format, match))
                taken = {*match.files, *match.hides}
                listing.paths = [path for path in listing.paths if path not in taken]
    except FileError:
        if all(match.is_weak for _, match in found):  # otherwise the fault is in a format that is not read
            raise
    return sorted(found, key=lambda pair: pair[1].is_weak)


def _yaml_among(paths: Sequence[str], folder: str) -> str | None:
    found = [path for path in paths if os.path.basename(path) in USUAL_YAML_NAMES]
    if len(found) > 1:
        raise InputError(f"{folder}: holds both {found[0]} and {found[1]}. Give --data one, or both to merge them.")
    return found[0] if found else None


def _read_unlabelled(builder: Builder, folder: str, paths: Sequence[str]) -> None:
    """Images alone can still be checked for damage and copies."""
    image_paths = with_suffix(paths, *IMAGE_SUFFIXES)
    unknown = [*with_suffix(paths, *DOCUMENT_SUFFIXES), *label_texts(builder.disk, paths)]
    if unknown or not image_paths:
        example = f" {unknown[0]} is in no format that it knows." if unknown else ""
        fix = header_hint(unknown[0]) if unknown else ""
        raise InputError(f"{folder}: holds no data set that Lookonce reads.{example} {fix or formats_hint()}")
    builder.format_names.append("images")
    detail = "holds images but no labels. Give --data the labels, and --images this folder."
    builder.problems.note("no_labels", folder, detail)
    for path in image_paths:
        if image := builder.images.open(path):
            builder.add(split_of_folder(os.path.dirname(path), folder), image, [])
