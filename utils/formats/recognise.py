"""Tell a data set's format from what its files hold, and hand it to that format's reader."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from utils.core.files import FileError, OverLimit, read_bytes
from utils.core.images import IMAGE_SUFFIXES
from utils.errors import InputError
from utils.formats.coco import is_coco, read_coco
from utils.formats.cvat import read_cvat
from utils.formats.darknet import names_files, read_darknet, read_yolo_folder
from utils.formats.data_yaml import USUAL_YAMLS, describes_data, read_description
from utils.formats.label_studio import is_label_studio, read_label_studio
from utils.formats.labelme import is_labelme, read_labelme
from utils.formats.tables import find_header, read_tables
from utils.formats.voc import read_voc, read_voc_list, voc_root
from utils.formats.yolo import holds_rows, is_label_file, label_files
from utils.labels.builder import Builder
from utils.labels.disk import fold, stem, with_suffix
from utils.labels.documents import Element, read_json, read_xml
from utils.labels.locate import split_of_folder

YAML_SUFFIXES = (".yaml", ".yml")
FORMATS = (
    "Give a YAML, a folder, an annotation file or an archive, in one of these formats: "
    "YOLO, darknet, Pascal VOC, COCO, CVAT, LabelMe, Label Studio, Open Images or a CSV of boxes."
)
# What COCO's own download has beside the boxes.
COCO_EXTRAS = ("captions", "person_keypoints", "image_info", "panoptic", "stuff")
# Signs of boxes in a file of an unknown format: a usual key or tag, or an image's name and four numbers.
SIGNS_OF_BOXES = re.compile(
    rb"""["<](annotations|b(nd)?box(es)?|bounding_?box(es)?|boxes|coordinates|objects|regions|shapes|x_?min)[">]"""
    rb"""|\.(jpe?g|png)"?([,;\t ]+[\d.]+){4}""",
    re.IGNORECASE,
)

Candidate = tuple[str, Callable[[], None]]  # a file of some format, and how all of that format is read


def read_source(builder: Builder, source: str) -> str:
    """Returns what describes the data: the YAML that was found, or else `source`."""
    disk = builder.disk
    if not disk.is_folder(source):
        if source.lower().endswith(YAML_SUFFIXES):
            read_description(builder, source, read_by_content)
        else:
            read_by_content(builder, source)
        return source
    folder = source
    while not disk.files(folder) and len(disk.folders(folder)) == 1:  # as archives are often packed
        folder = os.path.join(folder, disk.folders(folder)[0])
        if os.path.islink(folder):
            break
    yamls = [os.path.join(folder, name) for name in with_suffix(disk.files(folder), *YAML_SUFFIXES)]
    yamls = [path for path in yamls if describes_data(builder, path)]
    if len(yamls) > 1:
        first, second = map(os.path.basename, yamls[:2])
        raise InputError(f"{folder}: holds both {first} and {second}. Give --data the one to use.")
    if yamls:
        return read_source(builder, yamls[0])
    _read_folder(builder, source, nested_yamls=True)
    return source


def read_by_content(builder: Builder, source: str) -> None:
    """Any format but a YAML."""
    if builder.disk.is_folder(source):
        return _read_folder(builder, source, nested_yamls=False)
    if root := source.lower().endswith(".txt") and voc_root(source):
        return read_voc_list(builder, source, root)
    if names_files([source]):
        folder = os.path.dirname(source)
        return read_yolo_folder(builder, folder, builder.disk.walk(folder), [source])
    if not (candidate := next(_candidates(builder, source, [source]), None)):
        raise InputError(f"{source}: is not a data set that Lookonce reads. {FORMATS}")
    candidate[1]()


def _read_folder(builder: Builder, folder: str, nested_yamls: bool) -> None:
    files = builder.disk.walk(folder)
    candidates = _candidates(builder, folder, files)
    if first := next(candidates, None):
        first[1]()
        try:
            for file, _ in candidates:
                builder.note("other_labels", file, f"is not read, but {first[0]} is. To read it, give it to --data.")
        except FileError:  # in a format that is not being read
            pass
        return

    nested = [path for path in files if os.path.basename(path) in USUAL_YAMLS] if nested_yamls else []
    if len(nested) > 1:
        raise InputError(f"{folder}: holds both {nested[0]} and {nested[1]}. Give --data one, or both to merge them.")
    if nested:
        read_description(builder, nested[0], read_by_content)
    elif _has_yolo_rows(builder, files):
        read_yolo_folder(builder, folder, files, [])
    else:
        _read_unlabelled(builder, folder, files)


def _candidates(builder: Builder, source: str, files: Sequence[str]) -> Iterator[Candidate]:
    """Each format among the files, in the order of preference. After the last, labels of no format are noted."""
    watch = builder.disk.watch
    per_image, documents = _sort_jsons(builder, with_suffix(files, ".json"))
    if coco := {path: document for path, document in documents.items() if is_coco(document)}:
        yield next(iter(coco)), partial(read_coco, builder, source, coco)

    xmls = with_suffix(files, ".xml")
    cvat: list[Element] = []
    if voc := next((path for path in xmls if _may_be_voc(watch(path))), None):
        yield voc, partial(read_voc, builder, source if source != voc else os.path.dirname(voc), xmls)
    elif cvat := [root for path in xmls if (root := read_xml(watch(path))).tag == "annotations"]:
        yield cvat[0].file, partial(read_cvat, builder, source, cvat)

    datas = [path for path in with_suffix(files, ".data") if b"=" in _head(watch(path))]
    if len(datas) > 1:
        raise FileError(datas[0], f"both it and {datas[1]} describe a data set. Give --data the one to use.")
    if datas:
        yield datas[0], partial(read_darknet, builder, datas[0])
    elif (lists := names_files(files)) and _has_yolo_rows(builder, files):
        yield lists[0], partial(read_yolo_folder, builder, source, files, lists)

    if per_image:
        yield per_image[0], partial(read_labelme, builder, source, per_image)
    if tasks := {path: document for path, document in documents.items() if is_label_studio(document)}:
        yield next(iter(tasks)), partial(read_label_studio, builder, source, tasks)
    if headers := {path: header for path in with_suffix(files, ".csv", ".tsv") if (header := find_header(watch(path)))}:
        yield next(iter(headers)), partial(read_tables, builder, source, headers)

    known = {*coco, *(xmls if voc else [root.file for root in cvat]), *per_image, *tasks, *headers}
    others = [path for path in with_suffix(files, ".json", ".xml", ".csv", ".tsv") if path not in known]
    _note_unknown_labels(builder, others)
    if known and not datas and not lists:
        _note_unnamed_yolo_labels(builder, files)


def _note_unknown_labels(builder: Builder, paths: Sequence[str]) -> None:
    for path in paths:
        if os.path.basename(path).startswith(COCO_EXTRAS):
            continue
        head = _head(builder.disk.watch(path), 65_536)
        if SIGNS_OF_BOXES.search(head) or b'"file_name"' in head:
            detail = "seems to hold labels, but is not read. Give it to --data, in a format that Lookonce reads."
            builder.note("other_labels", path, detail)


def _note_unnamed_yolo_labels(builder: Builder, files: Sequence[str]) -> None:
    """With no list of classes beside them, YOLO's files give way to any other format."""
    texts = label_files(builder.disk, with_suffix(files, ".txt"))
    images = {fold(stem(path)) for path in with_suffix(files, *IMAGE_SUFFIXES)} if texts else set()
    for path in texts:
        if fold(stem(path)) in images and holds_rows(builder.disk.watch(path)):
            detail = "holds YOLO labels, which are not read. To read them, give --data a YAML with 'train' and 'names'."
            builder.note("other_labels", path, detail)
            return


def _sort_jsons(builder: Builder, paths: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """-> LabelMe's files, which are parsed later, one at a time; and the others, parsed."""
    watch = builder.disk.watch
    # COCO's own download has captions and key points beside the boxes.
    instances = {path: read_json(watch(path)) for path in paths if os.path.basename(path).startswith("instances")}
    if any(map(is_coco, instances.values())):
        return [], instances
    per_image, documents = [], {}
    for path in paths:
        if b'"shapes":' in _head(watch(path)) or is_labelme(document := read_json(path)):
            per_image.append(path)
        else:
            documents[path] = document
    return per_image, documents


def _head(path: str, length: int = 512) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(length)
    except OSError:
        return read_bytes(path)  # which says why


def _may_be_voc(path: str) -> bool:
    if b"<annotations" in _head(path):  # CVAT's, which is too large to parse twice
        return False
    try:
        return read_xml(path).tag == "annotation"
    except OverLimit:
        raise
    except FileError:  # the reader lists it among the others
        return True


def _has_yolo_rows(builder: Builder, files: Sequence[str]) -> bool:
    return any(holds_rows(builder.disk.watch(path)) for path in files if is_label_file(builder.disk, path))


def _read_unlabelled(builder: Builder, folder: str, files: Sequence[str]) -> None:
    """Images alone can still be checked for damage and copies."""
    images = with_suffix(files, *IMAGE_SUFFIXES)
    unknown = [*with_suffix(files, ".json", ".xml", ".csv", ".tsv"), *label_files(builder.disk, files)]
    if unknown or not images:
        hint = f" {unknown[0]} is in no format that it knows." if unknown else ""
        raise InputError(f"{folder}: holds no data set that Lookonce reads.{hint} {FORMATS}")
    builder.formats.append("images")
    builder.note("no_labels", folder, "holds images but no labels. Give --data the labels, and --images this folder.")
    for path in images:
        if picture := builder.open(path):
            builder.add(split_of_folder(os.path.dirname(path), folder), picture, [])
