"""Write a clean copy of a data set: repairs made, boxes clipped, images upright, and every file name its own."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import yaml

from utils.core.boxes import Floats, areas, clip_boxes, xyxy_to_xywh, yolo_rows
from utils.core.files import read_bytes, write_atomic
from utils.core.images import read_header, read_image, write_image
from utils.core.logs import progress_bar, warn
from utils.errors import InputError
from utils.labels.disk import fold
from utils.labels.records import SPLITS, Dataset, Record


class Copy(NamedTuple):
    record: Record
    image: Path
    boxes_xyxy: Floats  # clipped


def convert(dataset: Dataset, form: str, folder: Path, note: str = "", numbered: bool = False) -> None:
    """`form` is yolo, coco or voc. The data.yaml is written last, so a copy that has one is whole.

    `note` says where the labels come from. `numbered` starts each file's name with its place in the split.
    """
    if not note and any(problem.kind == "model_labelled" for problem in dataset.problems):
        note = "Model-labelled, in whole or in part."
    crowds = sum(int(record.labels.crowd.sum()) for record in dataset.records)
    if crowds and form != "coco":
        warn(f"{crowds:,} crowd regions are left out of the copy, as only COCO's format can mark them.")
    description: dict[str, Any] = {}
    taken: set[str] = set()
    for split in [split for split in SPLITS if split in dataset.splits]:
        images = folder / "JPEGImages" if form == "voc" else folder / "images" / split
        copies = list(_copy_images(dataset.splits[split], images, taken if form == "voc" else set(), numbered))
        writers: dict[str, Callable[..., str]] = {
            "yolo": _write_yolo,
            "coco": partial(_write_coco, note=note),
            "voc": _write_voc,
        }
        description[split] = writers[form](dataset, copies, folder, split)
    description |= {"names": list(dataset.names)} | ({"labels": note} if note else {})
    write_atomic(folder / "data.yaml", yaml.safe_dump(description, sort_keys=False, allow_unicode=True))


def _copy_images(records: Sequence[Record], folder: Path, taken: set[str], numbered: bool) -> Iterator[Copy]:
    for place, record in enumerate(progress_bar(records, desc="Copying", delay=1), 1):
        # What a list of names or an XML file cannot hold.
        stem = re.sub(r"[\x00-\x1f\\\x85\u2028\u2029\ud800-\udfff]|^[\s\"']|[\s\"']$", "_", record.path.stem)
        stem = f"{place:0{len(str(len(records)))}}_{stem}" if numbered else stem
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        stem = next(name for name in names if fold(name) not in taken and fold(name) != "classes")
        taken.add(fold(stem))
        image = folder / f"{stem}{record.path.suffix.lower()}"
        header = read_header(record.path)
        if header.orientation != 1 or header.cut_off:  # other tools ignore the one, or stop at the other
            write_image(image, read_image(record.path))
        else:
            write_atomic(image, read_bytes(record.path), sync=False)
        yield Copy(record, image, clip_boxes(record.labels.boxes_xyxy, record.size))


def _write_yolo(dataset: Dataset, copies: Sequence[Copy], folder: Path, split: str) -> str:
    for record, image, boxes in copies:
        rows = yolo_rows(
            record.labels.classes[~record.labels.crowd], boxes[~record.labels.crowd], record.size, style=".7f"
        )
        write_atomic(folder / "labels" / split / f"{image.stem}.txt", rows, sync=False)
    return f"images/{split}"


def _write_coco(dataset: Dataset, copies: Sequence[Copy], folder: Path, split: str, note: str) -> str:
    category_ids = _own_or_counted(dataset.category_ids, len(dataset.names))
    image_ids = _own_or_counted([copy.record.image_id for copy in copies], len(copies))
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, (record, image, boxes) in zip(image_ids, copies, strict=True):
        images.append({"id": image_id, "file_name": image.name, "width": record.size[0], "height": record.size[1]})
        sizes = record.labels.area.clip(max=areas(boxes)).round(4).tolist()
        rows = zip(
            record.labels.classes, xyxy_to_xywh(boxes).round(4).tolist(), sizes, record.labels.crowd, strict=True
        )
        for class_id, box, area, crowd in rows:
            label = {"category_id": category_ids[class_id], "bbox": box, "area": area, "iscrowd": int(crowd)}
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **label})
    categories = [{"id": number, "name": name} for number, name in zip(category_ids, dataset.names, strict=True)]
    file = f"annotations/instances_{split}.json"
    document = {"info": {"description": note}, "images": images, "annotations": annotations, "categories": categories}
    write_atomic(folder / file, json.dumps(document))
    return file


def _own_or_counted(ids: Sequence[int | str], length: int) -> Sequence[int | str]:
    """COCO's tools need whole numbers that differ."""
    return ids if len(set(ids)) == length and all(isinstance(each, int) for each in ids) else range(1, length + 1)


def _write_voc(dataset: Dataset, copies: Sequence[Copy], folder: Path, split: str) -> str:
    if odd := [name for name in dataset.names if re.search(r"[\x00-\x1f\ufffe\uffff]", name)]:
        raise InputError(f"{dataset.source}: XML cannot hold the control character in the class {odd[0]!r}. Rename it.")

    def add(parent: ElementTree.Element, **texts: object) -> None:
        for tag, text in texts.items():
            ElementTree.SubElement(parent, tag).text = str(text)

    for record, image, boxes in copies:
        root = ElementTree.Element("annotation")
        add(root, folder="JPEGImages", filename=image.name)
        add(ElementTree.SubElement(root, "size"), width=record.size[0], height=record.size[1], depth=3)
        for class_id, box in zip(
            record.labels.classes[~record.labels.crowd], boxes[~record.labels.crowd].round(4), strict=True
        ):
            element = ElementTree.SubElement(root, "object")
            add(element, name=dataset.names[class_id], pose="Unspecified", truncated=0, difficult=0)
            corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
            add(ElementTree.SubElement(element, "bndbox"), **{tag: f"{value:.10g}" for tag, value in corners})
        ElementTree.indent(root)
        write_atomic(folder / "Annotations" / f"{image.stem}.xml", ElementTree.tostring(root, "unicode"), sync=False)
    file = f"ImageSets/Main/{split}.txt"
    write_atomic(folder / file, "".join(f"{copy.image.stem}\n" for copy in copies))
    return file
