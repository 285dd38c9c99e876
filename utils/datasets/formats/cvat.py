"""CVAT's XML: 'CVAT for images', and 'CVAT for video' where the frames were exported with it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from utils.core.csv_files import parse_number
from utils.core.files import FileError, write_atomic
from utils.core.geometry.boxes import Floats
from utils.core.geometry.keypoints import HIDDEN, VISIBLE, visibilities
from utils.core.geometry.oriented import xywhr_of
from utils.core.instances import Instances
from utils.core.logs import progress_bar
from utils.datasets.formats.format import Format, Listing, Match, SplitCopy, add_texts, require_xml_names, xml_text
from utils.datasets.formats.shapes.bitmaps import cvat_bitmap
from utils.datasets.formats.shapes.points import LoosePoint, with_points
from utils.datasets.formats.shapes.studio_regions import outline_of
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.columns import Label
from utils.datasets.labels.documents import Element, read_xml
from utils.datasets.labels.geometry import Box, ellipse_box, ellipse_outline, hull, turned_box
from utils.datasets.labels.locate import folders_for_file, split_of_file
from utils.datasets.labels.records import Dataset, split_named_in
from utils.datasets.labels.shapes import ShapeCollector

BOXED_TYPES = ("box", "ellipse", "mask", "polygon")
SKELETON_MARGIN = 0.1  # of its longer side, around its points
BOXLESS_TYPES = ("tag", "points", "polyline", "skeleton", "cuboid")


def recognise(listing: Listing) -> Match[list[Element]] | None:
    roots = (read_xml(listing.disk.watch(path)) for path in listing.with_suffix(".xml"))
    cvat_roots = [root for root in roots if root.tag == "annotations"]
    return Match([root.file for root in cvat_roots], cvat_roots) if cvat_roots else None


def read(builder: Builder, source: str, roots: list[Element]) -> None:
    builder.format_names.append("cvat")
    for root in roots:
        labels = _declared_labels(root)
        builder.classes.declare(
            label.optional("name") for label in labels if label.optional("type") not in BOXLESS_TYPES
        )
        # A skeleton's points are labels too, which have it as their parent.
        point_names = dict.fromkeys(label.optional("name") for label in labels if label.optional("parent"))
        if point_names and "keypoints" in builder.shapes.kept:
            builder.shapes.layout.declare(list(point_names), root.file)
    for root in roots:
        with builder.images.expecting_some(root.file):
            _read_file(builder, root, split_of_file(root.file, source))


def _declared_labels(root: Element) -> list[Element]:
    """From <meta>, which holds a <task>, a <job> or a <project>."""
    owners = [owner for meta in root.all("meta") for owner in meta.children]
    label_lists = [label_list for owner in owners for label_list in owner.all("labels")]
    return [label for label_list in label_lists for label in label_list.all("label") if label.optional("name")]


def _read_file(builder: Builder, root: Element, file_split: str) -> None:
    folders = {}
    for element in progress_bar([*root.all("image"), *_frames(builder, root)], desc="Reading", delay=1):
        with builder.problems.noting("bad_label"):
            place, subset = element.place, element.attributes.get("subset", "")
            split = split_named_in([subset]) or file_split
            if split not in folders:
                folders[split] = folders_for_file(builder.disk, root.file, split)
            labels = _read_shapes(builder, element.children)
            stated_size = [parse_number(element.attributes.get(side) or 0, place) for side in ("width", "height")]
            name = element.attribute("name")
            if subset:  # a project's export has a folder of images for each subset
                name = f"{subset}/{name}"
            if image := builder.find_image([name], folders[split], split, place):
                builder.add(split, image, labels, (place, stated_size), stated_split=subset)


def _read_shapes(builder: Builder, shapes: list[Element]) -> list[Label]:
    labels: list[Label] = []
    groups, points = [], []
    boxed_groups = {_group(shape) for shape in shapes if shape.tag in BOXED_TYPES}
    for shape in shapes:
        place, group = shape.place, _group(shape)
        with builder.problems.noting("bad_label"):
            if shape.attributes.get("source") == "auto":  # CVAT changes it once a person edits the shape
                builder.problems.note_model_labels(place)
            if shape.tag in ("points", "skeleton") and builder.shapes.meets("keypoints"):
                is_object = shape.tag == "skeleton" and (group is None or group not in boxed_groups)
                if is_object:
                    group = f"skeleton {len(labels)}"
                own_points = _points(shape, group)
                if is_object and own_points:
                    class_id = builder.classes.id_of(shape.attribute("label"), place)
                    labels.append(Label(place, class_id, _box_around(own_points)))
                    groups.append(group)
                points += own_points
            elif shape.tag in BOXED_TYPES:
                box, extra = _box_and_shape(builder.shapes, shape)
                labels.append(Label(place, builder.classes.id_of(shape.attribute("label"), place), box, extra=extra))
                groups.append(group)
            else:
                builder.problems.note("not_a_box", place, f"<{shape.tag}> has no box, so it is left out.")
    return with_points(labels, groups, points, builder.problems) if points else labels


def _group(shape: Element) -> str | None:
    group = shape.attributes.get("group_id")
    return None if group == "0" else group


def _frames(builder: Builder, root: Element) -> list[Element]:
    """A video's tracks, as an <image> for each frame that they pass through."""
    frames: dict[tuple[str, int], Element] = {}
    for track in root.all("track"):
        subset = track.attributes.get("subset", "")
        shared = {key: track.attributes[key] for key in ("group_id", "source") if key in track.attributes}
        for shape in _track_shapes(track):
            with builder.problems.noting("bad_label"):
                number = int(shape.numbers("frame")[0])
                attributes = {"name": f"frame_{number:06}", "subset": subset}
                frame = frames.setdefault((subset, number), Element("image", attributes, shape.file, shape.line))
                shape.attributes["label"] = track.attribute("label")
                if not builder.literal:
                    shape.attributes = shared | shape.attributes
                if shape.attributes.get("outside") != "1":
                    frame.children.append(shape)
    return [frames[key] for key in sorted(frames)]


def _track_shapes(track: Element) -> list[Element]:
    """A skeleton's track may hold a track for each of its points. They are moved into each frame's <skeleton>."""
    shapes = [shape for shape in track.children if shape.tag != "track"]
    skeletons = {shape.attributes.get("frame", ""): shape for shape in track.all("skeleton")}
    for point_track in track.all("track"):
        for point in point_track.children:
            frame = point.attributes.get("frame", "")
            if frame not in skeletons:
                skeletons[frame] = Element("skeleton", {"frame": frame}, point.file, point.line)
                shapes.append(skeletons[frame])
            point.attributes.setdefault("label", point_track.attributes.get("label", ""))
            skeletons[frame].children.append(point)
    return shapes


def _box_and_shape(collector: ShapeCollector, shape: Element) -> tuple[Box, dict[str, Any]]:
    """The box, and the `extra` of its label."""
    degrees = parse_number(shape.attributes.get("rotation") or 0, shape.place)
    if shape.tag == "box":
        box = left, top, right, bottom = shape.numbers("xtl", "ytl", "xbr", "ybr")
        return turned_box(box, degrees, ((left + right) / 2, (top + bottom) / 2)), collector.turned(box, degrees)
    if shape.tag == "ellipse":
        ellipse = *shape.numbers("cx", "cy", "rx", "ry"), degrees
        return ellipse_box(*ellipse), collector.outlined(ellipse_outline(*ellipse))
    if shape.tag == "mask":
        left, top, width, height = shape.numbers("left", "top", "width", "height")
        box = [left, top, left + width, top + height]
        return box, {"mask": cvat_bitmap(shape.attribute("rle"), box, shape.place)} if collector.meets("masks") else {}
    points = _coordinates(shape)
    return hull(points), collector.outlined(points)


def _coordinates(shape: Element) -> list[list[float]]:
    points = [point.split(",") for point in shape.attribute("points").strip(";").split(";")]
    if any(len(point) != 2 for point in points):
        raise FileError(shape.place, "'points' must be x1,y1;x2,y2;... with decimal points. Correct it.")
    return [[parse_number(value, shape.place) for value in point] for point in points]


def _points(shape: Element, group: str | None) -> list[LoosePoint]:
    """Of a <skeleton>, or of one <points>. Several points under one label are numbered."""
    if shape.tag == "skeleton":
        return [point for child in shape.all("points") for point in _points(child, group)]
    if shape.attributes.get("outside") == "1":
        return []
    name, coordinates = shape.attribute("label"), _coordinates(shape)
    visibility = HIDDEN if shape.attributes.get("occluded") == "1" else VISIBLE
    return [
        LoosePoint(shape.place, name if len(coordinates) == 1 else f"{name} {number}", x, y, group, visibility)
        for number, (x, y) in enumerate(coordinates, 1)
    ]


def _box_around(points: Sequence[LoosePoint]) -> Box:
    """For a skeleton that has no box."""
    left, top, right, bottom = hull([(point.x, point.y) for point in points])
    margin = max(SKELETON_MARGIN * max(right - left, bottom - top), 1)
    return left - margin, top - margin, right + margin, bottom + margin


def write(copy: SplitCopy) -> str:
    """'CVAT for images 1.1'. An object's points are grouped with its box."""
    dataset = copy.dataset
    require_xml_names(dataset)
    root = ElementTree.Element("annotations")
    add_texts(root, version="1.1")
    declared = ElementTree.SubElement(ElementTree.SubElement(ElementTree.SubElement(root, "meta"), "task"), "labels")
    for names, kind in ((dataset.names, "any"), (dataset.point_names, "points")):
        for name in names:
            add_texts(ElementTree.SubElement(declared, "label"), name=name, type=kind)

    for number, record in enumerate(copy.records):
        width, height = map(str, record.size)
        image = ElementTree.SubElement(root, "image", id=str(number), name=record.path.name, width=width, height=height)
        for row in range(len(record.labels)):
            common = {"source": "auto" if copy.note else "manual", "occluded": "0", "z_order": "0"}
            if dataset.keypoints:
                common["group_id"] = str(row + 1)
            for tag, attributes in _written_shapes(record.labels[[row]], record.size, dataset):
                ElementTree.SubElement(image, tag, common | attributes)
    write_atomic(copy.folder / copy.split / "annotations.xml", xml_text(root))
    return f"{copy.split}/annotations.xml"


def _written_shapes(one: Instances, size: tuple[int, int], dataset: Dataset) -> Iterator[tuple[str, dict[str, str]]]:
    label = {"label": dataset.names[one.classes[0]]}
    if "mask" in one and one.mask[0]:
        yield "polygon", label | {"points": _points_text(outline_of(one, size))}
        return
    box = one.boxes_xyxy[0].tolist()
    if "corners" in one:  # CVAT turns a box about its centre
        x, y, width, height, angle = xywhr_of(one.corners)[0].tolist()
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        label["rotation"] = f"{math.degrees(angle) % 360:.2f}"
    yield "box", label | {key: f"{value:.2f}" for key, value in zip(("xtl", "ytl", "xbr", "ybr"), box, strict=True)}
    if dataset.keypoints:
        points = one.keypoints[0]
        for name, point, visibility in zip(dataset.point_names, points, visibilities(points), strict=True):
            if visibility:
                is_hidden = "1" if visibility == HIDDEN else "0"
                yield "points", {"label": name, "points": _points_text(point[None, :2]), "occluded": is_hidden}


def _points_text(points: Floats) -> str:
    return ";".join(f"{x:.2f},{y:.2f}" for x, y in points.tolist())


CVAT = Format("cvat", "CVAT", (".xml",), recognise, read, write, image_folder="{split}/images", writes_shapes=True)
