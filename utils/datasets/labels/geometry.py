"""From the shapes that labelling tools draw to upright boxes, in the frame of the real image."""

import math
from collections.abc import Sequence

from utils.core.images import Header

Box = Sequence[float]  # xyxy
Point = Sequence[float]
Matrix = Sequence[Sequence[float]]  # an affine map
# For the EXIF orientations that swap x and y: whether x, and y, is then mirrored.
SIDEWAYS_ORIENTATIONS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
ELLIPSE_POINTS = 48
UNKNOWN_ROTATION = (
    "has an angle, whose unit and pivot this format does not state, so the box is taken as written. "
    "If the angle turns the box, export the labels as polygons."
)


def hull(points: Sequence[Point]) -> Box:
    xs, ys = [point[0] for point in points], [point[1] for point in points]
    return min(xs), min(ys), max(xs), max(ys)


def turned_box(box: Box, degrees: float, pivot: Point | None = None) -> Box:
    """The hull of a box that is turned clockwise about `pivot`, or else about its centre."""
    if pivot is None and (box[2] < box[0] or box[3] < box[1]):
        return box  # a negative size is an error, which its hull would hide
    return hull(turned_corners(box, degrees, pivot)) if degrees else box


def turned_corners(box: Box, degrees: float, pivot: Point | None = None) -> list[Point]:
    """In order around the box. With no `pivot`, it turns about its centre."""
    left, top, right, bottom = box
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return _turned(corners, degrees, pivot or ((left + right) / 2, (top + bottom) / 2))


def _turned(points: Sequence[Point], degrees: float, pivot: Point) -> list[Point]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot[0], y - pivot[1]) for x, y in points]
    return [(pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos) for x, y in offsets]


def ellipse_outline(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[Point]:
    angles = [math.tau * step / ELLIPSE_POINTS for step in range(ELLIPSE_POINTS)]
    return _turned([(x + radius_x * math.cos(a), y + radius_y * math.sin(a)) for a in angles], degrees, (x, y))


def cvat_rotation(attribute: object) -> float:
    """CVAT exports a turned box to other formats as it was before the turn, with its degrees as an attribute.

    0 for an attribute of that name that holds something else, such as 'left'.
    """
    try:
        degrees = float(str(attribute))
    except ValueError:
        return 0
    return degrees % 360 if math.isfinite(degrees) else 0


def ellipse_box(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width, half_height = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height


def refit(boxes: Sequence[Box], stated: Sequence[float], header: Header) -> tuple[Sequence[Box], Matrix | None, str]:
    """For labels whose `stated` size is not the image's. Returns the real boxes, the map that moved them, and why."""
    width, height = header.size

    def boxes_fit(size: Sequence[float]) -> bool:
        return all(box[2] <= size[0] * 1.02 + 1 and box[3] <= size[1] * 1.02 + 1 for box in boxes)

    swapped = abs(stated[0] - height) <= 1 and abs(stated[1] - width) <= 1
    if boxes_fit(stated) and swapped and header.orientation in SIDEWAYS_ORIENTATIONS:
        mirror_x, mirror_y = SIDEWAYS_ORIENTATIONS[header.orientation]
        corners = [[(box[1], box[0]), (box[3], box[2])] for box in boxes]
        moved = [[(width - x if mirror_x else x, height - y if mirror_y else y) for x, y in pair] for pair in corners]
        matrix = [(0, -1, width) if mirror_x else (0, 1, 0), (-1, 0, height) if mirror_y else (1, 0, 0)]
        reason = "It was labelled without its EXIF rotation, so the boxes are turned with it"
        return list(map(hull, moved)), matrix, reason
    scales = width / stated[0], height / stated[1]
    in_proportion = abs(scales[0] / scales[1] - 1) < 0.02
    if boxes_fit(stated) and not swapped and (in_proportion or not boxes_fit(header.size)):
        scaled = [[value * scale for value, scale in zip(box, scales * 2, strict=True)] for box in boxes]
        reason = "It seems to have been resized after labelling, so the boxes are scaled with it"
        return scaled, [(scales[0], 0, 0), (0, scales[1], 0)], reason
    return boxes, None, "The stated size seems to be what is wrong, so the boxes are taken as written"
