"""What is saved of each frame: its label file, its crops, and its drawn image or video."""

from collections.abc import Sequence
from pathlib import Path

from utils.core.image_formats import WRITTEN_SUFFIXES
from utils.core.images import write_image
from utils.core.instances import Instances
from utils.settings.schema import DetectSettings
from utils.video.frames import Frame
from utils.video.outputs.stage import Each, FrameStage
from utils.video.writers import crop_box, folder_name, free_name, write_labels


def save_labels(frame: Frame, found: Instances, folder: Path, settings: DetectSettings) -> None:
    write_labels(folder / f"{frame.stem}.txt", found, frame.size, settings.save_conf, corners=settings.save_format == 1)


def save_crops(frame: Frame, found: Instances, folder: Path, names: Sequence[str]) -> None:
    for row, (box, class_id) in enumerate(zip(found.boxes_xyxy, found.classes, strict=True)):
        stem = f"{frame.stem}_id{found.track_id[row]}" if "track_id" in found else frame.stem
        path = folder / folder_name(names[class_id]) / f"{stem}.jpg"
        write_image(free_name(path), crop_box(frame.pixels, box))


def path_for(first: Frame, path: Path) -> Path:
    """What an earlier run saved of a live source cannot be made again, so it is never overwritten."""
    return free_name(path) if first.live else path


def drawn_file(folder: Path, first: Frame) -> FrameStage:
    """For one source. A video becomes an MP4, and an image keeps its format if that can be written."""
    source = first.source
    if first.is_still:
        suffix = source.path.suffix if source.path and source.path.suffix.lower() in WRITTEN_SUFFIXES else ".jpg"
        return Each(lambda frame, _: write_image(folder / f"{source.stem}{suffix}", frame.drawn))
    from utils.video.outputs.video_file import VideoFile  # it needs PyAV, which images do not

    return VideoFile(path_for(first, folder / f"{source.stem}.mp4"), first)
