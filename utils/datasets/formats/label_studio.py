"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with coordinates in percent of the image."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote
from xml.etree import ElementTree

from utils.core.csv_files import parse_number
from utils.core.files import FileError, Place, write_atomic
from utils.core.images import IMAGE_SUFFIXES
from utils.core.logs import progress_bar
from utils.datasets.formats.format import Format, Listing, Match, SplitCopy, require_xml_names, xml_text
from utils.datasets.formats.shapes.bitmaps import brush_bitmap
from utils.datasets.formats.shapes.points import LoosePoint, point_list, with_points
from utils.datasets.formats.shapes.studio_regions import POINTS, POLYGONS, RECTANGLES, Control, regions_of
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.columns import Label
from utils.datasets.labels.documents import Document, check_box_count, member
from utils.datasets.labels.geometry import Box, ellipse_box, ellipse_outline, hull, turned_box
from utils.datasets.labels.locate import folders_for_file, split_of_file
from utils.datasets.labels.shapes import ShapeCollector

CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
OWN_ID, PARENT = "id", "parentID"  # a point that was put under a region has that region's id
SHAPE_KEYS = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points")
CONFIG_FILE = "label_config.xml"
TAGS = {RECTANGLES: "RectangleLabels", POLYGONS: "PolygonLabels", POINTS: "KeyPointLabels"}
Placed = tuple[Place, Document]  # a task, an annotation, or the values of one drawn shape
Tasks = list[Document]


def recognise(listing: Listing) -> Match[dict[str, Tasks]] | None:
    tasks_by_file = {}
    for path, document in listing.json_documents().items():
        tasks = document if isinstance(document, list) else [document]
        if all(isinstance(task, dict) for task in tasks) and any(map(_is_task, tasks)):
            tasks_by_file[path] = tasks
    return Match(list(tasks_by_file), tasks_by_file) if tasks_by_file else None


def _is_task(task: Document) -> bool:
    is_full_json = isinstance(task.get("data"), dict) and ("annotations" in task or "completions" in task)
    return is_full_json or bool(_json_min_shapes(task))


def read(builder: Builder, source: str, tasks_by_file: dict[str, Tasks]) -> None:
    builder.format_names.append("label-studio")
    for path, tasks in tasks_by_file.items():
        split = split_of_file(path, source)
        folders = folders_for_file(builder.disk, path, split)
        with builder.images.expecting_some(path):
            for repeats in progress_bar(_by_task(builder, path, tasks), desc="Reading", delay=1):
                place, task = repeats[0]
                with builder.problems.noting("bad_label"):
                    chosen = _choose_annotation(builder, _annotations(repeats), place)
                    image = builder.find_image(_image_names(task, place), folders, split, place)
                    if image is None:
                        continue
                    if chosen is None:
                        detail = "was skipped or not annotated yet, so it is left out."
                        builder.problems.note("unlabelled_image", place, detail)
                    else:
                        regions = _regions(*chosen, is_json_min="data" not in task)
                        builder.add(split, image, _labels(builder, regions, image.size))


def _by_task(builder: Builder, path: str, tasks: Sequence[Document]) -> list[list[Placed]]:
    """JSON-MIN repeats a task for each of its annotations."""
    repeats: dict[object, list[Placed]] = {}
    for index, task in enumerate(tasks):
        place = Place(path, None, f"[{index}]")
        with builder.problems.noting("bad_label"):
            key = index if "data" in task else (str(task.get("id")), _image_names(task, place)[0])
            repeats.setdefault(key, []).append((place, task))
    return list(repeats.values())


def _annotations(repeats: Sequence[Placed]) -> Iterator[Placed]:
    """Of one task. A model's predictions are not labels."""
    for place, task in repeats:
        if "data" in task:
            key = "annotations" if "annotations" in task else "completions"
            for index, annotation in enumerate(member(task, key, list, place, [])):
                member(annotation, "result", list, place, [])  # raises unless it is well formed
                yield place._replace(item=f"{place.item}.{key}[{index}]"), annotation
        elif task.get("annotation_id") or task.get("annotator") or _json_min_shapes(task):
            yield place, task


def _choose_annotation(builder: Builder, annotations: Iterator[Placed], place: Place) -> Placed | None:
    done = [(where, one) for where, one in annotations if not one.get("was_cancelled")]
    marked = [(where, one) for where, one in done if one.get("ground_truth")]
    if len(done) > 1:
        which = "the one marked as ground truth" if marked else "the last"
        builder.problems.note("several_annotations", place, f"has {len(done)} annotations, of which {which} is used.")
    if marked:
        return marked[0]
    return done[-1] if done else None


def _image_names(task: Document, place: Place) -> list[str]:
    """From a URL such as /data/upload/3/5f1c9a2e-a.jpg or /data/local-files/?d=photos/a%20b.jpg."""
    values = member(task, "data", dict, place, task)
    for key, value in sorted(values.items(), key=lambda item: item[0] != "image"):
        if isinstance(value, str):
            url = re.split(r"[?&](?:d|filepath)=", value)[-1].partition("?")[0]
            if key == "image" or url.lower().endswith(IMAGE_SUFFIXES):
                name = re.sub(r"^\w+://", "", unquote(url))
                # An upload gets a random prefix, and underscores for its spaces.
                folder, slash, file = name.rpartition("/")
                original = re.sub("^[0-9a-f]{8}-", "", file)
                return list(
                    dict.fromkeys([name, folder + slash + original, folder + slash + original.replace("_", " "), url])
                )
    raise FileError(place, "names no image. Export the tasks again as JSON.")


def _json_min_shapes(task: Document) -> list[Document]:
    """JSON-MIN has each tool's values in a list under that tool's name."""
    values = (item for value in task.values() if isinstance(value, list) for item in value)
    regions = [value for value in values if isinstance(value, dict) and "original_width" in value]

    def has_class(region: Document) -> bool:
        return any(region.get(key) for key in CLASS_KEYS)

    def shape_of(region: Document) -> str:
        return repr([region.get(key) for key in SHAPE_KEYS])

    if all(map(has_class, regions)):
        return regions
    # Where one tool draws a shape and another gives its class, both list the shape, with no id to join them by.
    classed_shapes = {shape_of(region) for region in regions if has_class(region)}
    return [region for region in regions if has_class(region) or shape_of(region) not in classed_shapes]


def _regions(place: Place, annotation: Document, is_json_min: bool) -> list[Placed]:
    if is_json_min:
        return [(place, shape) for shape in _json_min_shapes(annotation)]
    # A shape and its class may be two results with one id.
    regions: dict[str, Placed] = {}
    for number, result in enumerate(annotation.get("result") or []):
        where = place._replace(item=f"{place.item}.result[{number}]")
        value = member(result, "value", dict, where, {})
        if result.get("type") != "relation":
            _, values = regions.setdefault(str(result.get("id") or where), (where, {}))
            values.update(value)
            values |= {key: str(result[key]) for key in (OWN_ID, PARENT) if result.get(key)}
    return list(regions.values())


def _labels(builder: Builder, regions: Sequence[Placed], size: tuple[int, int]) -> list[Label]:
    labels, groups, points = [], [], []
    for place, value in regions:
        check_box_count(len(regions), place)
        with builder.problems.noting("bad_label"):
            if value.get("keypointlabels") and builder.shapes.meets("keypoints"):
                x, y = _pixels([value.get("x"), value.get("y")], size, place)
                name = str(member(value, "keypointlabels", list, place)[0]).strip()
                points.append(LoosePoint(place, name, x, y, value.get(PARENT)))
                continue
            box, extra = _box_and_shape(builder.shapes, value, size, place)
            if box is None:
                builder.problems.note("not_a_box", place, "is not a rectangle, polygon or ellipse, so it is left out.")
                continue
            names = next(
                (member(value, key, list, place) for key in (*CLASS_KEYS, "brushlabels") if value.get(key)), None
            )
            if names is None:
                raise FileError(place, "the shape has no class. Give it a label, and export again.")
            for name in names:
                labels.append(Label(place, builder.classes.id_of(str(name).strip(), place), box, extra=extra))
                groups.append(value.get(OWN_ID))
    return with_points(labels, groups, points, builder.problems)


def _box_and_shape(
    collector: ShapeCollector, value: Document, size: tuple[int, int], place: Place
) -> tuple[Box | None, dict[str, Any]]:
    """The box, and the `extra` of its label."""

    def pixels(*keys: str) -> list[float]:
        return _pixels([value.get(key) for key in keys], size, place)

    degrees = parse_number(value.get("rotation") or 0, place)
    if "points" in value:
        outline = [_pixels(point, size, place) for point in point_list(value, 1, place)]
        return hull(outline), collector.outlined(outline)
    if "radiusX" in value:
        ellipse = *pixels("x", "y", "radiusX", "radiusY"), degrees
        return ellipse_box(*ellipse), collector.outlined(ellipse_outline(*ellipse))
    if "height" in value or "rectanglelabels" in value:  # a key point has a width alone
        left, top, width, height = pixels("x", "y", "width", "height")
        box: Box = left, top, left + width, top + height
        if not degrees:  # a rectangle that was drawn upwards or leftwards has a negative side
            box = hull([box[:2], box[2:]])
        return turned_box(box, degrees, (left, top)), collector.turned(box, degrees, (left, top))
    if "rle" in value and collector.meets("masks"):
        mask = brush_bitmap(member(value, "rle", list, place), size, place)
        return mask.decoded().box_xyxy if mask.area() else (0, 0, 0, 0), {"mask": mask}
    return None, {}


def _pixels(percents: Sequence[object], size: tuple[int, int], place: Place) -> list[float]:
    """x and y in turn."""
    return [parse_number(percent, place) * size[index % 2] / 100 for index, percent in enumerate(percents)]


def write(copy: SplitCopy) -> str:
    """Tasks whose images are Label Studio's local files, under the copy's folder. A model's labels are predictions."""
    dataset = copy.dataset
    require_xml_names(dataset)
    has_masks = any("mask" in record.labels for record in dataset.records[:1])
    shapes = Control(POLYGONS if has_masks else RECTANGLES, "label", "image", dict(enumerate(dataset.names)))
    points = Control(POINTS, "point", "image", dict(enumerate(dataset.point_names))) if dataset.keypoints else None
    tasks = []
    for record in copy.records:
        url = f"/data/local-files/?d={quote(record.path.relative_to(copy.folder).as_posix())}"
        result = {"result": regions_of(record.labels, record.size, shapes, points)}
        labels = (
            {"predictions": [result | {"model_version": "model-labelled"}]} if copy.note else {"annotations": [result]}
        )
        tasks.append({"data": {"image": url}, "annotations": [], **labels})
    write_atomic(copy.folder / f"{copy.split}.json", json.dumps(tasks))

    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoomControl="true")
    for control in filter(None, (shapes, points)):
        tag = ElementTree.SubElement(view, TAGS[control.kind], name=control.name, toName=control.image_name)
        for label in control.labels.values():
            ElementTree.SubElement(tag, "Label", value=label)
    write_atomic(copy.folder / CONFIG_FILE, xml_text(view))
    return f"{copy.split}.json"


LABEL_STUDIO = Format("label-studio", "Label Studio", (".json",), recognise, read, write, writes_shapes=True)
