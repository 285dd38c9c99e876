"""CVAT's XML: 'CVAT for images', and 'CVAT for video' where the frames were exported with it."""

from collections.abc import Iterator

from utils.core.files import FileError
from utils.core.logs import progress_bar
from utils.formats.format import Format, Listing, Match
from utils.labels.builder import Builder
from utils.labels.columns import Label
from utils.labels.documents import Element, parse_number, read_xml
from utils.labels.geometry import Box, ellipse_box, hull, turned_box
from utils.labels.locate import folders_for_file, split_of_file
from utils.labels.records import split_named_in

BOXLESS_TYPES = ("tag", "points", "polyline", "skeleton", "cuboid")


def recognise(listing: Listing) -> Match[list[Element]] | None:
    roots = (read_xml(listing.disk.watch(path)) for path in listing.with_suffix(".xml"))
    cvat_roots = [root for root in roots if root.tag == "annotations"]
    return Match([root.file for root in cvat_roots], cvat_roots) if cvat_roots else None


def read(builder: Builder, source: str, roots: list[Element]) -> None:
    builder.format_names.append("cvat")
    for root in roots:
        builder.classes.declare(_declared_names(root))
    for root in roots:
        with builder.images.expecting_some(root.file):
            _read_file(builder, root, split_of_file(root.file, source))


def _declared_names(root: Element) -> Iterator[str]:
    """From <meta>, which holds a <task>, a <job> or a <project>."""
    owners = [owner for meta in root.all("meta") for owner in meta.children]
    for owner in owners:
        for label_list in owner.all("labels"):
            for label in label_list.all("label"):
                if label.optional("name") and label.optional("type") not in BOXLESS_TYPES:
                    yield label.optional("name")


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
                builder.add(split, image, labels, (place, stated_size))


def _read_shapes(builder: Builder, shapes: list[Element]) -> list[Label]:
    labels = []
    for shape in shapes:
        place = shape.place
        with builder.problems.noting("bad_label"):
            if shape.attributes.get("source") == "auto":  # CVAT changes it once a person edits the shape
                builder.problems.note_model_labels(place)
            if box := _box(shape):
                labels.append(Label(place, builder.classes.id_of(shape.attribute("label"), place), box))
            else:
                builder.problems.note("not_a_box", place, f"<{shape.tag}> has no box, so it is left out.")
    return labels


def _frames(builder: Builder, root: Element) -> list[Element]:
    """A video's tracks, as an <image> for each frame that they pass through."""
    frames: dict[tuple[str, int], Element] = {}
    for track in root.all("track"):
        subset = track.attributes.get("subset", "")
        for shape in track.children:
            with builder.problems.noting("bad_label"):
                number = int(shape.numbers("frame")[0])
                attributes = {"name": f"frame_{number:06}", "subset": subset}
                frame = frames.setdefault((subset, number), Element("image", attributes, shape.file, shape.line))
                shape.attributes["label"] = track.attribute("label")
                if shape.attributes.get("outside") != "1":
                    frame.children.append(shape)
    return [frames[key] for key in sorted(frames)]


def _box(shape: Element) -> Box | None:
    degrees = parse_number(shape.attributes.get("rotation") or 0, shape.place)
    if shape.tag == "box":
        box = left, top, right, bottom = shape.numbers("xtl", "ytl", "xbr", "ybr")
        return turned_box(box, degrees, ((left + right) / 2, (top + bottom) / 2))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = shape.numbers("cx", "cy", "rx", "ry")
        return ellipse_box(x, y, radius_x, radius_y, degrees)
    if shape.tag == "mask":
        left, top, width, height = shape.numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.attribute("points").strip(";").split(";")]
        if any(len(point) != 2 for point in points):
            raise FileError(shape.place, "'points' must be x1,y1;x2,y2;... with decimal points. Correct it.")
        return hull([[parse_number(value, shape.place) for value in point] for point in points])
    return None


CVAT = Format("cvat", "CVAT", (".xml",), recognise, read)
