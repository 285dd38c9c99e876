"""Pascal VOC data sets: one XML file per image, and optional lists in ImageSets/Main."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from utils.core.csv_files import parse_number
from utils.core.files import FileError, OverLimit, Place, read_lines, write_atomic
from utils.core.images import IMAGE_SUFFIXES
from utils.core.logs import progress_bar
from utils.datasets.formats.format import Format, Listing, Match, SplitCopy, add_texts, require_xml_names, xml_text
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.columns import Label
from utils.datasets.labels.disk import fold, stem, with_suffix
from utils.datasets.labels.documents import Element, read_xml
from utils.datasets.labels.geometry import UNKNOWN_ROTATION, Box, Point, cvat_rotation, hull, turned_box
from utils.datasets.labels.locate import image_names, split_of_folder
from utils.datasets.labels.records import SPLIT_WORDS, split_named_in
from utils.datasets.labels.split_names import DefaultSplit

Assigned = list[tuple[str | None, str]]  # a split, or None for no split, and a file


def recognise(listing: Listing) -> Match[list[str]] | None:
    """The match holds the XML files, or none where the source is one list of ImageSets."""
    if not listing.is_folder and voc_root(listing.source):
        return Match([listing.source], [])
    xmls = listing.with_suffix(".xml")
    for path in xmls:
        if _may_be_annotation(listing, path):
            return Match([path, *xmls], xmls)
    return None


def _may_be_annotation(listing: Listing, path: str) -> bool:
    if b"<annotations" in listing.head(path):  # CVAT's, which is too large to parse twice
        return False
    try:
        return read_xml(path).tag == "annotation"
    except OverLimit:
        raise
    except FileError:  # the reader reports it, along with the faults of the other files
        return True


def voc_root(list_file: str) -> str | None:
    """The folder of the data set, if this is a list of images under its ImageSets."""
    if list_file.lower().endswith(".txt"):
        for folder in Path(list_file).parents[:2]:
            if folder.name.lower() == "imagesets":
                return str(folder.parent)
    return None


def read(builder: Builder, source: str, xmls: list[str]) -> None:
    if not xmls and (root := voc_root(source)):  # only the images of one list
        files = with_suffix(builder.disk.walk(builder.disk.resolve(root, "Annotations") or root), ".xml")
        split = split_named_in([stem(source)]) or DefaultSplit(stem(source))
        _read_files(builder, source, [(split, path) for path in _listed(builder, source, files)])
        builder.images.labelled_folders.clear()  # the other images belong to other lists
    else:
        folder = source if builder.disk.is_folder(source) else os.path.dirname(source)
        _read_files(builder, folder, _assign_splits(builder, folder, xmls))


def _read_files(builder: Builder, source: str, assigned: Assigned) -> None:
    builder.format_names.append("voc")
    with builder.images.expecting_some(source):
        for split, path in progress_bar(assigned, desc="Reading", delay=1):
            with builder.problems.noting("bad_file"):
                root = read_xml(builder.disk.watch(path))
                if root.tag != "annotation":
                    builder.problems.note("foreign_file", path, "is not a VOC annotation, so it is left out.")
                    continue
                labels = []
                for element in root.all("object"):
                    with builder.problems.noting("bad_label"):
                        labels.append(_read_object(builder, element))
                folders = builder.folders_near(path.rpartition(os.sep)[0])
                if split is None:
                    builder.problems.note("unlisted_label", path)
                    for folder in folders:
                        builder.images.accounted_for.update(builder.finder.index(folder).get(fold(stem(path)), []))
                    continue
                names = image_names(path, root.optional("filename"))
                if image := builder.find_image(names, folders, split, Place(path)):
                    stated = next(iter(root.all("size")), Element("size", {}, path, root.line))
                    sides = [parse_number(stated.optional(side) or 0, stated.place) for side in ("width", "height")]
                    fitted = builder.shapes.fitted(labels, sides if min(sides) >= 1 else image.size)
                    builder.add(split, image, fitted, (stated.place, sides))


def _read_object(builder: Builder, element: Element) -> Label:
    class_id = builder.classes.id_of(element.required("name").text.strip(), element.place)
    shapes = builder.shapes
    if not element.all("bndbox") and element.all("polygon"):
        outline = element.required("polygon")
        points = _polygon_points(outline)
        return Label(outline.place, class_id, hull(points), extra=shapes.outlined(points))
    if not element.all("bndbox") and element.all("robndbox"):
        turned = element.required("robndbox")
        upright, degrees = _upright_and_angle(turned)
        extra = shapes.turned(upright, degrees)
        return Label(turned.place, class_id, turned_box(upright, degrees), extra=extra)

    extra = {}
    if element.all("polygon") and shapes.meets("masks"):
        extra = shapes.outlined(*map(_polygon_points, element.all("polygon")))
    if element.all("robndbox") and shapes.meets("oriented"):
        extra |= shapes.turned(*_upright_and_angle(element.required("robndbox")))
    box = element.required("bndbox")
    corners = [box.required(tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    written = [parse_number(corner.text, corner.place) for corner in corners]
    if degrees := _rotation_attribute(element):
        extra |= shapes.turned(written, degrees)
        return Label(box.place, class_id, turned_box(written, degrees), extra=extra)
    for child in (*element.children, *box.children):
        if child.tag in ("angle", "rotation") and child.text.strip().strip("-0."):
            builder.problems.note("ignored_rotation", child.place, UNKNOWN_ROTATION)
    return Label(box.place, class_id, written, extra=extra)


def _rotation_attribute(element: Element) -> float:
    """In degrees, as CVAT exports it. 0 if there is none."""
    attributes = [attribute for listed in element.all("attributes") for attribute in listed.children]
    values = (attribute.optional("value") for attribute in attributes if attribute.optional("name") == "rotation")
    return cvat_rotation(next(values, 0))


def _upright_and_angle(turned: Element) -> tuple[Box, float]:
    """roLabelImg's box before its turn, and the degrees of that turn, which it writes in radians."""
    values = [turned.required(tag) for tag in ("cx", "cy", "w", "h", "angle")]
    x, y, width, height, angle = (parse_number(value.text, value.place) for value in values)
    return (x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle)


def _polygon_points(outline: Element) -> list[Point]:
    """<x1>, <y1>, <x2>... or a <pt> with <x> and <y> for each corner."""
    leaves = [leaf for child in outline.children for leaf in child.children or [child]]
    xs, ys = ([parse_number(leaf.text, leaf.place) for leaf in leaves if leaf.tag.startswith(axis)] for axis in "xy")
    if not xs or len(xs) != len(ys):
        raise FileError(outline.place, "<polygon> needs an x and a y for each corner. Correct it, or add a <bndbox>.")
    return list(zip(xs, ys, strict=True))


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
        trainval = listed.pop("trainval", {})
        listed.setdefault("train", {path: None for path in trainval if path not in listed.get("val", {})})
        assigned += [(split, path) for split, members in listed.items() for path in members]
        assigned += [(None, path) for path in sorted(set(paths).difference(*listed.values()))]
    return assigned


def _listed(builder: Builder, list_file: str, annotations: Sequence[str]) -> dict[str, None]:
    """The annotation files that a list names, as an ordered set."""
    by_stem = {fold(stem(path)): path for path in annotations}
    members: dict[str, None] = {}
    for number, line in read_lines(builder.disk.watch(list_file)):
        name = fold(line.strip("\"'").replace("\\", "/").rpartition("/")[2])
        if name.endswith((*IMAGE_SUFFIXES, ".xml")):
            name = stem(name)
        if name in by_stem:
            members[by_stem[name]] = None
        else:
            detail = f"'{line}' has no annotation, so it is left out."
            builder.problems.note("unlabelled_image", Place(list_file, number), detail)
    return members


def _split_lists(builder: Builder, root: str) -> dict[str, str]:
    for relative in (os.path.join("ImageSets", "Main"), "ImageSets"):
        folder = builder.disk.resolve(root, relative)
        if folder and builder.disk.files(folder):
            names = builder.disk.files(folder)
            return {fold(stem(name)): os.path.join(folder, name) for name in names if fold(stem(name)) in SPLIT_WORDS}
    return {}


def write(copy: SplitCopy) -> str:
    dataset = copy.dataset
    require_xml_names(dataset)
    for record in copy.records:
        root = ElementTree.Element("annotation")
        add_texts(root, folder="JPEGImages", filename=record.path.name)
        add_texts(ElementTree.SubElement(root, "size"), width=record.size[0], height=record.size[1], depth=3)
        for class_id, box in zip(record.labels.classes, record.labels.boxes_xyxy.round(4), strict=True):
            element = ElementTree.SubElement(root, "object")
            add_texts(element, name=dataset.names[class_id], pose="Unspecified", truncated=0, difficult=0)
            xmin, ymin, xmax, ymax = (f"{value:.10g}" for value in box)
            add_texts(ElementTree.SubElement(element, "bndbox"), xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
        write_atomic(copy.folder / "Annotations" / f"{record.path.stem}.xml", xml_text(root), sync=False)
    list_file = f"ImageSets/Main/{copy.split}.txt"
    write_atomic(copy.folder / list_file, "".join(f"{record.path.stem}\n" for record in copy.records))
    return list_file


VOC = Format("voc", "Pascal VOC", (".xml", ".txt"), recognise, read, write=write, image_folder="JPEGImages")
