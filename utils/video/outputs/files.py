"""The stages that write small files for each frame: label files and crops."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from utils.core.images import write_image
from utils.core.instances import Instances
from utils.video.frames import Frame
from utils.video.outputs.stage import FrameStage
from utils.video.writers import crop_box, folder_name, free_name, write_labels


@dataclass
class LabelFiles(FrameStage):
    folder: Path
    with_conf: bool
    corners: bool  # in place of the centre and the size

    def process(self, frame: Frame, found: Instances) -> Instances:
        write_labels(self.folder / f"{frame.stem}.txt", found, frame.size, self.with_conf, self.corners)
        return found


@dataclass
class Crops(FrameStage):
    folder: Path
    names: Sequence[str]

    def process(self, frame: Frame, found: Instances) -> Instances:
        for row, (box, class_id) in enumerate(zip(found.boxes_xyxy, found.classes, strict=True)):
            stem = f"{frame.stem}_id{found.track_id[row]}" if "track_id" in found else frame.stem
            path = self.folder / folder_name(self.names[class_id]) / f"{stem}.jpg"
            write_image(free_name(path), crop_box(frame.pixels, box))
        return found
