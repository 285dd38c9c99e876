"""Find objects in images, videos and live streams, and track and count them.

python detect.py --device cpu                       the newest weights on two sample images
python detect.py --weights runs/train/exp --source photos/ --save-txt --conf auto
python detect.py --weights best.onnx --source rtsp://camera/live --view-img --save-jsonl
python detect.py --weights yolox_nano --source street.mp4 --classes person --line door=320,0,320,480
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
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
    from utils.video.counting.totals import Counts
    from utils.video.outputs.stage import FrameStage
    from utils.video.outputs.tally import Totals
    from utils.video.pipeline.finders import Finder
    from utils.video.ranks import Gather
    from utils.video.readers import Reader
    from utils.video.sources import Source


def run(**flags: Any) -> dict[str, Any]:
    """Detect with these flags, named as under `detect` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(DetectSettings, translate("detect", flags))
    from utils.inference.detections_file import DetectionsFile
    from utils.inference.model_finder import ModelFinder
    from utils.video.counting.scene import CountingPlan
    from utils.video.counting.totals import summed
    from utils.video.outputs.building import build_stages, writes_files
    from utils.video.outputs.counting import Counting
    from utils.video.outputs.running_totals import totals_so_far
    from utils.video.outputs.tally import Tally, Totals
    from utils.video.ranks import gathering, is_first_rank, with_rank_number
    from utils.video.readers import Reader

    plan = CountingPlan(settings.line.regions, settings.zone.regions, settings.anchor)
    sources = find_sources(settings)
    stand_in = DetectionsFile(settings.detections, settings, sources) if settings.detections else None
    finder: Finder = stand_in or ModelFinder.load(settings)
    reader = Reader.of(finder.framing, settings)
    tally = Tally(sources, finder.names)
    process = process_rank()

    with gathering() as gather:
        is_first = is_first_rank(gather)
        folder = shared_run_folder(settings, sources, gather, is_first) if writes_files(settings) else Path()
        events_file = with_rank_number(folder / "events.csv")
        counting = Counting(plan, finder.names, events_file) if settings.is_counting else None
        stages = build_stages(settings, finder, folder, tally, counting)
        try:
            got_signal = detect(finder, reader, sources[process.rank :: process.count], stages, settings)
        except LookonceError as error:  # such as a full disk: --json still gives what was done
            error.result = totals_so_far(tally, counting) if tally.totals.images and is_first else None
            raise
        totals = sum(gather(replace(tally.totals, gaps=reader.gaps)), Totals())
        counts = summed(gather(counting.counts)) if counting else {}
        # A signal is how a live source is meant to end. For files, it leaves work undone.
        interrupted = any(gather(got_signal and tally.totals.unfinished_files > 0))

    if stand_in and is_first and not totals.unfinished_files:
        stand_in.warn_of_unused_rows()
    result: dict[str, Any] = {"weights": str(finder.path), "save_dir": str(folder) if writes_files(settings) else None}
    result |= finder.runtime() | totals.to_dict()
    if settings.is_tracking:
        result |= {"tracks": totals.tracks, "counts": reported_counts(counts)}
    if result["save_dir"]:
        log(f"Results are in {folder}")
    if totals.failures:
        raise unread_sources_error(sources, totals, result)
    if interrupted:
        raise LookonceError("stopped before the last file. What was done is saved.")
    return result if is_first else {}


def find_sources(settings: DetectSettings) -> list[Source]:
    from utils.video.frame_folders import list_videos
    from utils.video.outputs.building import check_outputs
    from utils.video.sources import list_sources

    if settings.is_tracking:
        sources = list_videos(settings.source, settings.frame_rate)
    else:
        sources = list_sources(settings.source)
    if settings.frame_rate and not any(source.frame_files for source in sources):
        warn("--frame-rate is only for tracking in a folder of frames. A video has its own.")
    check_outputs(settings, sources)
    return sources


def detect(
    finder: Finder, reader: Reader, sources: Sequence[Source], stages: Sequence[FrameStage], settings: DetectSettings
) -> bool:
    """Reading, the model and the stages run side by side. Returns whether Ctrl-C or SIGTERM came."""
    from utils.video.outputs.stage import running
    from utils.video.pipeline.finders import cores_left_to
    from utils.video.pipeline.flow import Ended, detected

    deadline = time.monotonic() + (settings.time.seconds if settings.time else math.inf)
    with cores_left_to(finder), running(stages) as runner, stop_requests() as stop:

        def should_stop() -> bool:
            runner.wait()  # which raises a stage's error, also while no frame comes
            return stop.is_set() or time.monotonic() > deadline or runner.wants_to_stop()

        flow = detected(finder, reader, sources, settings.is_tracking or bool(settings.save_dataset), should_stop)
        if settings.is_tracking:
            from utils.video.pipeline.tracked import tracked  # it imports SciPy

            flow = tracked(flow, finder.thresholds, look_ahead=settings.look_ahead and not settings.view_img)
        with closing(flow):
            for item in flow:
                if isinstance(item, Ended):
                    runner.end_sources(item.ends)
                else:
                    runner.process(item.frame, item.found)
                runner.wait()
        runner.wait(max_pending=0)
        return stop.is_set()


def reported_counts(counts: Counts) -> dict[str, Any]:
    for name, totals in counts.items():
        log("\n".join(totals.lines(name)))
    return {name: totals.to_dict() for name, totals in counts.items()}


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
