"""What is drawn on `frame.drawn`: the detections, their trails, and lines and zones with their totals."""

from collections import deque

import cv2
import numpy as np

from utils.core.geometry.boxes import Floats
from utils.core.images import Pixels
from utils.core.instances import Instances
from utils.settings.schema import DetectSettings
from utils.tasks.drawing import class_color, line_width, put_caption
from utils.video.counting.counters import anchor_points
from utils.video.frames import Frame
from utils.video.outputs.counting import Counting
from utils.video.outputs.stage import FrameStage
from utils.video.pipeline.finders import Finder

TRAIL_SECONDS, TRAIL_FRAMES = 1.5, 3  # the longer counts
REGION_COLOR = (255, 230, 60)
ARROW_LENGTH = 14  # times the line's width


def draw_objects(frame: Frame, found: Instances, finder: Finder, settings: DetectSettings) -> None:
    """On a copy of the pixels, so it comes before all other drawing."""
    names = None if settings.hide_labels else finder.names
    frame.drawn = finder.task.draw_detections(
        frame.pixels, found, names, not settings.hide_conf, settings.line_thickness
    )


class Trails(FrameStage):
    """Of one source."""

    def __init__(self, settings: DetectSettings) -> None:
        self._settings = settings
        # For each recent frame: its time, and each id's point.
        self._recent: deque[tuple[float, dict[int, list[int]]]] = deque()

    def process(self, frame: Frame, found: Instances) -> Instances:
        recent = self._recent
        points = anchor_points(found.boxes_xyxy, self._settings.anchor).round().astype(int).tolist()
        recent.append((frame.seconds, dict(zip(found.track_id.tolist(), points, strict=True))))
        while len(recent) > TRAIL_FRAMES and frame.seconds - recent[0][0] > TRAIL_SECONDS:
            recent.popleft()
        thickness = line_width(frame.drawn, self._settings.line_thickness)
        for track_id in found.track_id.tolist():
            trail = np.array([earlier[track_id] for _, earlier in recent if track_id in earlier], np.int32)
            cv2.polylines(frame.drawn, [trail], False, class_color(track_id), thickness)
        return found


def draw_counts(frame: Frame, _found: Instances, counting: Counting) -> None:
    counter, image = counting.counters[frame.source], frame.drawn
    settings, scene = counter.settings, counter.scene
    assert scene  # it has just seen this frame
    thickness = line_width(image, settings.line_thickness)
    for region in (*settings.line.regions, *settings.zone.regions):
        points = np.array(scene.points_of(region))
        cv2.polylines(image, [points.round().astype(np.int32)], True, REGION_COLOR, thickness, cv2.LINE_AA)
        if region in settings.line.regions:
            _draw_arrow(image, points, thickness)
        x, y = points.mean(0).round().astype(int).tolist()
        put_caption(image, region.name, (x + 2 * thickness, y - 2 * thickness), REGION_COLOR, thickness)

    height = bottom = 0
    for name, totals in counter.counts.items():
        for text in totals.lines(name):
            height = put_caption(image, text, (0, bottom + height), REGION_COLOR, thickness)
            bottom += height


def _draw_arrow(image: Pixels, line: Floats, thickness: int) -> None:
    """From the line's middle, the way that counts as "in"."""
    run, rise = (line[1] - line[0]) / np.linalg.norm(line[1] - line[0])
    middle = line.mean(0)
    tip = middle + ARROW_LENGTH * thickness * np.array([-rise, run])
    start, end = (tuple(point.round().astype(int).tolist()) for point in (middle, tip))
    cv2.arrowedLine(image, start, end, REGION_COLOR, thickness, cv2.LINE_AA, tipLength=0.35)
