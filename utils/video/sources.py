"""Turn --source into a list of images, videos and live sources."""

import glob
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from utils.core.extras import require
from utils.core.files import SAMPLES, read_lines, typed_path, visible_files
from utils.core.image_formats import READ_SUFFIXES, UNREAD_FORMATS, VIDEO_SUFFIXES
from utils.core.images import is_animated
from utils.core.logs import warn
from utils.datasets.labels.disk import unique_stems
from utils.errors import InputError
from utils.video.urls import is_url, shown, url_path, url_stem

LIST_SUFFIXES = (".txt", ".streams")
STREAM_SUFFIXES = (".ts", ".flv")  # over HTTP, these may be live
SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "tcp", "udp")
REFUSED_SOURCES = {
    r"screen( \d+)*$": "Stream the screen with FFmpeg or OBS, and give that URL.",
    r"https?://(\w+\.)?(youtube\.com|youtu\.be)/": "Download the video, or give the direct URL of its stream.",
}
MOST_ENDINGS = 8  # in a message
ADVICE = "Give images or videos, a folder, a glob such as 'photos/**/*.jpg', a .txt list, a URL or a camera's number."


@dataclass(frozen=True)
class Source:
    kind: Literal["image", "video", "stream", "camera"]  # a stream may turn out to have an end
    address: str = field(repr=False)
    name: str  # for messages and tables: it holds no password
    stem: str  # of its outputs
    path: Path | None = None  # if it is a file, or a folder of frames
    # Of a folder of frames.
    frame_files: tuple[Path, ...] = field(default=(), compare=False, repr=False)
    frame_rate: float = 0.0
    is_waited_for: bool = False  # if it is down at the start, even with no other source

    @property
    def is_finite(self) -> bool:
        """Whether it is known to have an end before it is opened."""
        return self.kind in ("image", "video")

    def file_of(self, frame_number: int | None) -> Path | None:
        return self.frame_files[frame_number - 1] if self.frame_files and frame_number else self.path


def list_sources(texts: Sequence[str], place: str = "--source") -> list[Source]:
    """A folder's subfolders are left out, and a source that is named twice counts once."""
    by_address = {}
    for text in texts or [str(SAMPLES)]:
        for source in _expand(text, place, Path()):
            by_address[source.address] = source
    return with_unique_stems(_readable(list(by_address.values())))


def list_files(files: Sequence[Path], flag: str, text: str) -> list[Source]:
    """The images and videos among these files, which were found for `flag text`."""
    return _readable(_usable(files, text, flag, "Give images or videos, or a folder of them."))


def _readable(sources: list[Source]) -> list[Source]:
    """Without PyAV, only the images."""
    images = [source for source in sources if source.kind == "image"]
    if len(images) == len(sources):
        return sources
    try:
        require("video", "av")
    except InputError as error:
        if not images:
            raise
        warn(f"passing over {len(sources) - len(images)} sources that are not images: {error}")
        return images
    return sources


def with_unique_stems(sources: Sequence[Source]) -> list[Source]:
    """The labels of video a's first frame are a_1.txt. If there is an image a_1.jpg too, the video becomes a-video."""
    stems = unique_stems([source.stem for source in sources])
    numbered_images = {
        re.sub(r"_\d+$", "", stem).casefold()
        for source, stem in zip(sources, stems, strict=True)
        if source.kind == "image" and re.search(r"_\d+$", stem)
    }
    for index, source in enumerate(sources):
        if source.kind != "image" and stems[index].casefold() in numbered_images:
            stems[index] += "-video"
    return [replace(source, stem=stem) for source, stem in zip(sources, unique_stems(stems), strict=True)]


def with_unique_names(sources: Sequence[Source]) -> list[Source]:
    """A name leaves out a URL's query, which may be all that tells two cameras apart. The second becomes 'name (2)'."""
    seen: Counter[str] = Counter()
    unique = []
    for source in sources:
        seen[source.name] += 1
        number = seen[source.name]
        unique.append(source if number == 1 else replace(source, name=f"{source.name} ({number})"))
    return unique


def _expand(text: str, place: str, base: Path) -> Iterator[Source]:
    """`place` is where `text` was given, for messages. `base` is the folder of the list that it is in."""
    path = typed_path(text)
    if not is_url(text) and not path.exists():
        relative = text.replace("\\", "/")
        path = next((candidate for candidate in (Path(relative), base / relative) if candidate.exists()), path)
    for pattern, fix in REFUSED_SOURCES.items():
        if re.match(pattern, text, re.IGNORECASE) and (is_url(text) or not path.exists()):
            raise InputError(f"{place} {shown(text)}: is not supported. {fix}")
    if re.match(r"[^/\\]*:.*@", text) and not is_url(text) and not re.match(r"\w:", text) and not path.exists():
        raise InputError(f"{place} has a login, but is no URL. Begin it with rtsp:// or http://.")
    if is_url(text):
        yield _from_url(text, place)
    elif re.fullmatch(r"\d+|/dev/video\d+|video=.+", text) and not (path.is_dir() or path.is_file()):
        yield Source("camera", text, f"camera {text}", re.sub(r"\W+", "_", Path(text).name))
    elif path.suffix.lower() in LIST_SUFFIXES and path.is_file():
        yield from _from_list(path, text, place)
    else:
        yield from _from_files(path, text, place)


def _from_list(path: Path, text: str, place: str) -> Iterator[Source]:
    if place != "--source":
        raise InputError(f"{place} {text}: is a list, which only --source takes. Give it there.")
    lines = [(number, line.strip("\"'")) for number, line in read_lines(path) if not line.startswith("#")]
    if not lines:
        raise InputError(f"--source {text}: is empty. Put one source on each line.")
    for number, line in lines:
        yield from _expand(line, f"{path}:{number}:", path.parent)


def _from_url(url: str, place: str) -> Source:
    scheme, suffix = url.partition(":")[0].lower(), url_path(url).suffix.lower()
    if scheme not in SCHEMES:
        raise InputError(f"{place} {shown(url)}: '{scheme}' is not supported. Use one of: {', '.join(SCHEMES)}.")
    may_be_live = not scheme.startswith("http") or suffix in STREAM_SUFFIXES
    kind = None if may_be_live else _kind(suffix)
    return Source(kind or "stream", url, shown(url), url_stem(url))


def _from_files(path: Path, text: str, place: str) -> list[Source]:
    # A path that exists is taken literally, even with brackets in its name.
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    if not matches and place != "--source" and _kind(path.suffix):
        matches = [path]  # it is reported as unreadable, and the rest of its list is done
    if not matches:
        raise InputError(f"{place} {text}: no such file or folder. {ADVICE}")
    if path.suffix.lower() in UNREAD_FORMATS and path.is_file():
        return [_file_source(path)]  # the decoder names its format, and the rest is done
    files: list[Path] = []
    for match in matches:
        files += visible_files(match) if match.is_dir() else [match]
    return _usable(list(dict.fromkeys(files)), text, place, ADVICE)


def _usable(files: Sequence[Path], text: str, place: str, advice: str) -> list[Source]:
    """A warning if some of the files cannot be used, and an error if none can."""
    others = [file for file in files if not _kind(file.suffix)]
    endings = ", ".join(sorted({file.suffix.lower() or file.name for file in others})[:MOST_ENDINGS])
    if len(others) == len(files):
        fault = "is not an" if typed_path(text).is_file() else "holds no"
        found = f" that Lookonce reads (found: {endings})" if others else ""
        raise InputError(f"{place} {text}: {fault} image or video{found}. {advice}")
    if others:
        warn(f"{text}: passing over {len(others)} files that are no images or videos that Lookonce reads: {endings}")
    return [_file_source(file) for file in files if _kind(file.suffix)]


def _file_source(file: Path) -> Source:
    is_video = is_animated(file) if file.suffix.lower() == ".gif" else _kind(file.suffix) == "video"
    return Source("video" if is_video else "image", str(file.absolute()), str(file), file.stem, file)


def _kind(suffix: str) -> Literal["image", "video"] | None:
    if suffix.lower() in (*VIDEO_SUFFIXES, ".gif"):
        return "video"
    return "image" if suffix.lower() in READ_SUFFIXES else None
