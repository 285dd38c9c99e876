"""Pascal VOC data sets: one XML file per image, and optional lists in ImageSets/Main."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from utils.core.files import FileError, Place, read_lines
from utils.core.images import IMAGE_SUFFIXES
from utils.core.logs import progress_bar
from utils.labels.builder import Builder, Label
from utils.labels.disk import fold, stem, with_suffix
from utils.labels.documents import Element, parse_number, read_xml
from utils.labels.geometry import UNKNOWN_ROTATION, Box, cvat_rotation, hull, turned_about_center
from utils.labels.locate import image_names, nearby_folders, split_of_folder
from utils.labels.records import SPLIT_WORDS, split_named_in

Assigned = list[tuple[str | None, str]]  # a split, or None for no split, and a file


def read_voc(builder: Builder, folder: str, files: Sequence[str]) -> None:
    _read_files(builder, folder, _assign_splits(builder, folder, files))


def voc_root(list_file: str) -> str | None:
    """The data set that a list under ImageSets belongs to."""
    return next((str(each.parent) for each in Path(list_file).parents[:2] if each.name.lower() == "imagesets"), None)


def read_voc_list(builder: Builder, list_file: str, root: str) -> None:
    """Only the images of one list."""
    folder = builder.disk.resolve(root, "Annotations") or root
    files = with_suffix(builder.disk.walk(folder), ".xml")
    split = split_named_in([stem(list_file)]) or "train"
    _read_files(builder, list_file, [(split, path) for path in _listed(builder, list_file, files)])
    builder.expect_no_labels()  # the other images belong to other lists


def _read_files(builder: Builder, source: str, assigned: Assigned) -> None:
    builder.formats.append("voc")
    folders_for = cache(lambda parent: nearby_folders(builder.disk, parent, [os.path.basename(parent)]))
    with builder.expecting_images(source):
        for split, path in progress_bar(assigned, desc="Reading", delay=1):
            with builder.noting("bad_file"):
                root = read_xml(builder.disk.watch(path))
                if root.tag != "annotation":
                    builder.note("foreign_file", path, "is not a VOC annotation, so it is left out.")
                    continue
                labels = []
                for element in root.all("object"):
                    with builder.noting("bad_label"):
                        labels.append(_read_object(builder, element))
                folders = folders_for(path.rpartition(os.sep)[0])
                if split is None:
                    builder.note("unlisted_label", path)
                    builder.set_aside(each for folder in folders for each in _namesakes(builder, folder, path))
                elif picture := builder.find(image_names(path, root.optional("filename")), folders, split, Place(path)):
                    builder.add(split, picture, labels, _stated_size(root))


def _namesakes(builder: Builder, folder: str, annotation: str) -> list[str]:
    return builder.images.index(folder).get(fold(stem(annotation)), [])


def _stated_size(root: Element) -> tuple[Place, list[float]] | None:
    for size in root.all("size"):
        return size.place, [parse_number(size.optional(side) or 0, size.place) for side in ("width", "height")]
    return None


def _read_object(builder: Builder, element: Element) -> Label:
    class_id = builder.class_id(element.required("name").text.strip(), element.place)
    if not element.all("bndbox") and element.all("polygon"):
        outline = element.required("polygon")
        return Label(outline.place, class_id, _polygon_box(outline))
    box = element.required("bndbox")
    corners = [box.required(tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    written = [parse_number(corner.text, corner.place) for corner in corners]
    for attributes in element.all("attributes"):
        for attribute in attributes.children:
            if attribute.optional("name") == "rotation" and (degrees := cvat_rotation(attribute.optional("value"))):
                return Label(box.place, class_id, turned_about_center(written, degrees), earlier_box=written)
    for child in (*element.children, *box.children):
        if child.tag in ("angle", "rotation") and child.text.strip().strip("-0."):
            builder.note("ignored_rotation", child.place, UNKNOWN_ROTATION)
    return Label(box.place, class_id, written)


def _polygon_box(outline: Element) -> Box:
    """<x1>, <y1>, <x2>... or a <pt> with <x> and <y> for each corner."""
    leaves = [leaf for child in outline.children for leaf in child.children or [child]]
    xs, ys = ([parse_number(leaf.text, leaf.place) for leaf in leaves if leaf.tag.startswith(axis)] for axis in "xy")
    if not xs or len(xs) != len(ys):
        raise FileError(outline.place, "<polygon> needs an x and a y for each corner. Correct it, or add a <bndbox>.")
    return hull(list(zip(xs, ys, strict=True)))


def _assign_splits(builder: Builder, folder: str, files: Sequence[str]) -> Assigned:
    """By the lists in ImageSets where there are any, else by the names of the folders."""
    assigned: Assigned = []
    by_folder: dict[str, list[str]] = {}
    for path in files:
        by_folder.setdefault(path.rpartition(os.sep)[0], []).append(path)
    for parent, paths in by_folder.items():
        lists = _split_lists(builder, os.path.dirname(parent))
        if not lists:
            assigned += [(split_of_folder(parent, folder), path) for path in paths]
            continue
        listed: dict[str, dict[str, None]] = {}
        for word, list_file in lists.items():
            if members := _listed(builder, list_file, paths):
                listed.setdefault(word if word == "trainval" else SPLIT_WORDS[word], {}).update(members)
        both = listed.pop("trainval", {})
        listed.setdefault("train", {path: None for path in both if path not in listed.get("val", {})})
        assigned += [(split, path) for split, members in listed.items() for path in members]
        assigned += [(None, path) for path in sorted(set(paths).difference(*listed.values()))]
    return assigned


def _listed(builder: Builder, list_file: str, annotations: Sequence[str]) -> dict[str, None]:
    by_stem = {fold(stem(path)): path for path in annotations}
    members: dict[str, None] = {}
    for number, line in read_lines(builder.disk.watch(list_file)):
        name = fold(line.strip("\"'").replace("\\", "/").rpartition("/")[2])
        if annotation := by_stem.get(stem(name) if name.endswith((*IMAGE_SUFFIXES, ".xml")) else name):
            members[annotation] = None
        else:
            builder.note(
                "unlabelled_image", Place(list_file, number), f"'{line}' has no annotation, so it is left out."
            )
    return members


def _split_lists(builder: Builder, root: str) -> dict[str, str]:
    for relative in (os.path.join("ImageSets", "Main"), "ImageSets"):
        folder = builder.disk.resolve(root, relative)
        if folder and (names := builder.disk.files(folder)):
            return {fold(stem(name)): os.path.join(folder, name) for name in names if fold(stem(name)) in SPLIT_WORDS}
    return {}
