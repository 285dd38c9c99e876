"""Write a split in the forms that Label Studio and CVAT import, to be corrected there."""

import json
import math
from collections.abc import Iterator
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from utils.core.files import write_atomic
from utils.core.instances import Instances
from utils.formats.format import SplitCopy
from utils.formats.shapes.studio_regions import POINTS, POLYGONS, RECTANGLES, Control, outline_of, regions_of
from utils.formats.voc import require_xml_names
from utils.geometry.boxes import Floats, clip_boxes
from utils.geometry.keypoints import HIDDEN, visibilities
from utils.geometry.oriented import xywhr_of
from utils.labels.records import Dataset

CONFIG_FILE = "label_config.xml"
TAGS = {RECTANGLES: "RectangleLabels", POLYGONS: "PolygonLabels", POINTS: "KeyPointLabels"}


def write_label_studio(copy: SplitCopy) -> str:
    """Tasks whose images are Label Studio's local files, under the copy's folder. A model's labels are predictions."""
    dataset = copy.dataset
    require_xml_names(dataset)
    has_masks = any("mask" in record.labels for record in dataset.records[:1])
    shapes = Control(POLYGONS if has_masks else RECTANGLES, "label", "image", dict(enumerate(dataset.names)))
    points = Control(POINTS, "point", "image", dict(enumerate(_point_names(dataset)))) if dataset.keypoints else None
    tasks = []
    for record, path, _ in copy.images:
        url = f"/data/local-files/?d={quote(path.relative_to(copy.folder).as_posix())}"
        result = {"result": regions_of(record.labels[~record.labels.crowd], record.size, shapes, points)}
        labels = (
            {"predictions": [result | {"model_version": "model-labelled"}]} if copy.note else {"annotations": [result]}
        )
        tasks.append({"data": {"image": url}, "annotations": [], **labels})
    write_atomic(copy.folder / f"{copy.split}.json", json.dumps(tasks))

    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoomControl="true")
    for control in filter(None, (shapes, points)):
        tag = SubElement(view, TAGS[control.kind], name=control.name, toName=control.image_name)
        for label in control.labels.values():
            SubElement(tag, "Label", value=label)
    write_atomic(copy.folder / CONFIG_FILE, _text(view))
    return f"{copy.split}.json"


def write_cvat(copy: SplitCopy) -> str:
    """'CVAT for images 1.1'. An object's points are grouped with its box."""
    dataset = copy.dataset
    require_xml_names(dataset)
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    declared = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for names, kind in ((dataset.names, "any"), (_point_names(dataset), "points")):
        for name in names:
            label = SubElement(declared, "label")
            SubElement(label, "name").text, SubElement(label, "type").text = name, kind

    for number, (record, path, _) in enumerate(copy.images):
        width, height = record.size
        image = SubElement(root, "image", id=str(number), name=path.name, width=str(width), height=str(height))
        labels = record.labels[~record.labels.crowd]
        for row in range(len(labels)):
            common = {"source": "auto" if copy.note else "manual", "occluded": "0", "z_order": "0"}
            if dataset.keypoints:
                common["group_id"] = str(row + 1)
            for tag, attributes in _cvat_shapes(labels[[row]], record.size, dataset):
                SubElement(image, tag, common | attributes)
    write_atomic(copy.folder / copy.split / "annotations.xml", _text(root))
    return f"{copy.split}/annotations.xml"


def _cvat_shapes(one: Instances, size: tuple[int, int], dataset: Dataset) -> Iterator[tuple[str, dict[str, str]]]:
    label = {"label": dataset.names[one.classes[0]]}
    if "mask" in one and one.mask[0]:
        yield "polygon", label | {"points": _cvat_points(outline_of(one, size))}
        return
    box = clip_boxes(one.boxes_xyxy, size)[0].tolist()
    if "corners" in one:  # CVAT turns a box about its centre
        x, y, width, height, angle = xywhr_of(one.corners)[0].tolist()
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        label["rotation"] = f"{math.degrees(angle) % 360:.2f}"
    yield "box", label | {key: f"{value:.2f}" for key, value in zip(("xtl", "ytl", "xbr", "ybr"), box, strict=True)}
    if dataset.keypoints:
        points = one.keypoints[0]
        for name, point, visibility in zip(_point_names(dataset), points, visibilities(points), strict=True):
            if visibility:
                is_hidden = "1" if visibility == HIDDEN else "0"
                yield "points", {"label": name, "points": _cvat_points(point[None, :2]), "occluded": is_hidden}


def _cvat_points(points: Floats) -> str:
    return ";".join(f"{x:.2f},{y:.2f}" for x, y in points.tolist())


def _point_names(dataset: Dataset) -> list[str]:
    layout = dataset.keypoints
    return list(layout.names or (f"point{number}" for number in range(1, layout.count + 1))) if layout else []


def _text(root: Element) -> str:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
