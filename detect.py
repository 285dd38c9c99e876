"""Find objects in images, videos and live streams, and track and count them.

python detect.py --device cpu                       the newest weights on two sample images
python detect.py --weights runs/train/exp --source photos/ --save-txt --conf auto
python detect.py --weights best.onnx --source rtsp://camera/live --view-img --save-jsonl
python detect.py --weights yolox_nano --source street.mp4 --classes person --line door=320,0,320,480
python detect.py --hyp shop.yaml --exist-ok         named cameras, each with its own lines and zones
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.core.extras import require
from utils.core.logs import log, warn
from utils.core.rank import process_rank
from utils.core.signals import stop_requests
from utils.errors import InputError, LookonceError
from utils.settings.cli import run_command
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.schema import DetectSettings
from utils.storage.run_folders import create_run_folder

if TYPE_CHECKING:  # NumPy and OpenCV are imported inside the functions, so that --help answers at once
    from utils.video.outputs.stage import FrameStage
    from utils.video.outputs.tally import Totals
    from utils.video.outputs.window import Windows
    from utils.video.pipeline.finders import Finder
    from utils.video.ranks import Gather
    from utils.video.sources import Source


def run(**flags: Any) -> dict[str, Any]:
    """Detect with these flags, named as under `detect` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(DetectSettings, translate("detect", flags))
    from utils.inference.detections_file import DetectionsFile
    from utils.inference.model_finder import ModelFinder
    from utils.video.outputs.building import alone_in, build_stages, checked, writes_files
    from utils.video.outputs.tally import Totals
    from utils.video.outputs.window import Windows
    from utils.video.ranks import gathering, own_share

    settings = checked(settings)
    own = Totals()  # this rank's
    sources = find_sources(settings)
    stand_in = DetectionsFile(settings.detections, settings, sources) if settings.detections else None
    finder: Finder = stand_in or ModelFinder.load(settings)
    process = process_rank()

    with gathering() as gather, closing(Windows()) if settings.view_img else nullcontext() as windows:
        is_first = gather(process.rank)[0] == process.rank  # among the ranks that can reach each other
        folder = shared_run_folder(settings, sources, gather, is_first) if writes_files(settings) else Path()
        try:
            with alone_in(folder, settings, sources):
                stages = build_stages(settings, finder, sources, folder, own)
                got_signal = detect(finder, own_share(sources), stages, settings, windows)
        except LookonceError as error:  # such as a full disk: --json still gives what was done
            error.result = own.to_dict() if own.images and is_first else None
            raise
        totals = sum(gather(own), Totals())
        # A signal is how a live source is meant to end. For files, it leaves work undone.
        interrupted = any(gather(got_signal and own.unfinished_files > 0))

    if stand_in and is_first and not totals.unfinished_files:
        stand_in.warn_of_unused_rows()
    result: dict[str, Any] = {"weights": str(finder.path), "save_dir": str(folder) if writes_files(settings) else None}
    result |= finder.runtime() | totals.to_dict()
    if not settings.is_tracking:
        del result["tracks"], result["counts"], result["counts_by_source"]
    totals.log_counts()
    if result["save_dir"]:
        log(f"Results are in {folder}")
    if totals.failures:
        raise unread_sources_error(sources, totals, result)
    if interrupted:
        raise LookonceError("stopped before the last file. What was done is saved.")
    return result if is_first else {}


def find_sources(settings: DetectSettings) -> list[Source]:
    from utils.video.pipeline.flow import sources_of

    sources = sources_of(settings)
    has_frame_folders = any(source.frame_files for source in sources)
    if settings.frame_rate and not has_frame_folders:
        warn("--frame-rate is only for tracking in a folder of frames. A video has its own.")
    if has_frame_folders and not settings.nosave:
        require("without --nosave, tracking writes a video, which", "av")
    return sources


def detect(
    finder: Finder,
    sources: Sequence[Source],
    stages: Sequence[FrameStage],
    settings: DetectSettings,
    windows: Windows | None,
) -> bool:
    """Returns whether Ctrl-C or SIGTERM came."""
    from utils.video.outputs.running import run_sources
    from utils.video.pipeline.finders import cores_left_to

    deadline = time.monotonic() + (settings.time.seconds if settings.time else math.inf)
    with cores_left_to(finder), stop_requests() as stop:

        def should_stop() -> bool:
            return stop.is_set() or time.monotonic() > deadline or bool(windows and windows.wants_to_stop())

        run_sources(finder, sources, stages, settings, should_stop, windows.show if windows else None)
        return stop.is_set()


def shared_run_folder(settings: DetectSettings, sources: Sequence[Source], gather: Gather, is_first: bool) -> Path:
    """The first rank creates it, and tells the others."""
    created = create_run_folder(settings) if is_first else None
    folder: Path = gather(created)[0]
    source_folders = {file.parent for source in sources if (file := source.file_of(1))}
    if folder.resolve() in map(Path.resolve, source_folders):
        raise InputError(f"{folder}: holds the sources, which must not be overwritten. Use another --name.")
    return folder


def unread_sources_error(sources: Sequence[Source], totals: Totals, result: dict[str, Any]) -> InputError:
    lines = list(totals.failures)
    if len(sources) > 1:
        noun = "images" if all(source.kind == "image" for source in sources) else "sources"
        lines.insert(0, f"{len(totals.failures)} of {len(sources)} {noun} could not be read. The rest are done.")
    error = InputError("\n  ".join(lines))
    if totals.images:
        error.result = result
    return error


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(DetectSettings, __doc__, yolov5_flags("detect")), run, argv)


if __name__ == "__main__":
    sys.exit(main())
