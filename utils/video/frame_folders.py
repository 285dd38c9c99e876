"""For tracking, the images of a folder are the frames of one video."""

import configparser
import re
from collections.abc import Sequence
from pathlib import Path

from utils.core.files import FileError, read_text, typed_path
from utils.core.logs import log
from utils.video.sources import Source, list_sources, with_unique_stems

SEQUENCE_FILE = "seqinfo.ini"  # MOTChallenge's, which lies beside the folder of frames
DEFAULT_RATE = 30.0


def list_videos(texts: Sequence[str], frame_rate: float | None, place: str = "--source") -> list[Source]:
    """As `list_sources`. A MOTChallenge sequence's folder stands for its frames, and gives them its name."""
    sequences = {}  # by their folder of frames
    for folder in map(typed_path, texts):
        if folder.is_dir() and (name := _sequence_facts(folder).get("imdir")):
            sequences[folder / name] = folder
    frame_folders = {folder: frames for frames, folder in sequences.items()}

    videos = []
    images: dict[Path, list[Path]] = {}
    for source in list_sources([str(frame_folders.get(typed_path(text), text)) for text in texts], place):
        if source.kind == "image" and source.path:
            images.setdefault(source.path.parent, []).append(source.path)
        else:
            videos.append(source)
    for folder, files in images.items():
        path = sequences.get(folder, folder)
        frames = tuple(sorted(files, key=_in_order_of_numbers))
        rate = frame_rate or _stated_rate(folder)
        whole_path = path.resolve()
        videos.append(Source("video", str(whole_path), str(path), whole_path.name, whole_path, frames, rate))
    return with_unique_stems(videos)


def _in_order_of_numbers(file: Path) -> list[tuple[str, int]]:
    """So that frame9.jpg comes before frame10.jpg."""
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", file.stem.casefold())]


def _stated_rate(folder: Path) -> float:
    for place in (folder, folder.resolve().parent):
        if text := _sequence_facts(place).get("framerate"):
            if not re.fullmatch(r"\d{1,4}(\.\d{1,9})?", text) or not float(text):
                raise FileError(place / SEQUENCE_FILE, f"frameRate is '{text}'. Write a number such as 29.97.")
            return float(text)
    log(f"{folder}: is taken as a video of {DEFAULT_RATE:g} frames a second. If it is not, give --frame-rate.")
    return DEFAULT_RATE


def _sequence_facts(folder: Path) -> dict[str, str]:
    """The keys are in lower case. A folder that is no sequence has none."""
    file = folder / SEQUENCE_FILE
    if not file.is_file():
        return {}
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string("\n".join(line.strip() for line in read_text(file, limit=1_000_000).splitlines()))
    except configparser.Error:
        raise FileError(file, "cannot be read. Write [Sequence], then one line each such as frameRate=25.") from None
    return {key: value for section in parser.sections() for key, value in parser[section].items()}
