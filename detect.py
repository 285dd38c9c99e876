"""Find objects in images, videos and live streams.

python detect.py --device cpu                       the newest weights on two sample images
python detect.py --weights runs/train/exp --source photos/ --save-txt --conf auto
python detect.py --weights best.onnx --source rtsp://camera/live --view-img --save-jsonl
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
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
    from utils.core.instances import Instances
    from utils.inference.predictor import PredictOptions, Predictor
    from utils.streams.frames import Frame
    from utils.streams.ranks import Gather
    from utils.streams.readers import Reader
    from utils.streams.sources import Source
    from utils.streams.stages.stage import FrameStage
    from utils.streams.stages.tally import Tally, Totals


def run(**flags: Any) -> dict[str, Any]:
    """Detect with these flags, named as under `detect` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(DetectSettings, translate("detect", flags))
    from utils.streams.ranks import gathering, is_first_rank
    from utils.streams.readers import Reader
    from utils.streams.sources import list_sources
    from utils.streams.stages.tally import Tally, Totals

    sources = list_sources(settings.source)
    predictor, options = load_model(settings)
    reader = Reader(options.framing, settings.vid_stride, settings.reconnect.seconds if settings.reconnect else None)
    tally = Tally(sources, predictor.card.names)
    max_seconds = settings.time.seconds if settings.time else math.inf
    process = process_rank()
    own_sources = sources[process.rank :: process.count]

    with gathering() as gather:
        is_first = is_first_rank(gather)
        folder = shared_run_folder(settings, sources, gather, is_first) if writes_files(settings) else None
        stages = build_stages(settings, predictor, options, folder or Path(), tally)
        if settings.save_dataset:
            options = with_doubtful_boxes(options)
        got_signal = detect(predictor, options, reader, own_sources, stages, max_seconds)
        totals = sum(gather(replace(tally.totals, gaps=reader.gaps)), Totals())
        # A signal is how a live source is meant to end. For files, it leaves work undone.
        interrupted = any(gather(got_signal and tally.totals.unfinished_files > 0))

    if folder:
        log(f"Results are in {folder}")
    result = {"weights": str(predictor.path), "save_dir": str(folder) if folder else None}
    result |= predictor.runtime() | totals.to_dict()
    if totals.failures:
        raise unread_sources_error(sources, totals, result)
    if interrupted:
        raise LookonceError("stopped before the last file. What was done is saved.")
    return result if is_first else {}


def detect(
    predictor: Predictor,
    options: PredictOptions,
    reader: Reader,
    sources: Sequence[Source],
    stages: Sequence[FrameStage],
    max_seconds: float,
) -> bool:
    """Reading, the model and the stages run side by side. Returns whether Ctrl-C or SIGTERM came."""
    from utils.streams.frames import Frame, SourceEnd
    from utils.streams.stages.stage import running

    deadline = time.monotonic() + max_seconds
    unfinished = dict.fromkeys(sources)  # a set that keeps its order
    with (
        cores_left_to(predictor),
        running(stages) as runner,
        stop_requests() as stop,
        reader.reading(sources) as queue,
    ):
        while unfinished and not (stop.is_set() or time.monotonic() > deadline or runner.wants_to_stop()):
            item = queue.get(timeout=0.1)
            if isinstance(item, Frame):
                runner.process(item, predict_frame(predictor, options, item))
            elif isinstance(item, SourceEnd):
                runner.end_sources([item])
                del unfinished[item.source]
            runner.wait()
        runner.end_sources([reader.end_of(source, stopped_early=True) for source in unfinished])
        runner.wait(max_pending=0)
        return stop.is_set()


def build_stages(
    settings: DetectSettings, predictor: Predictor, options: PredictOptions, folder: Path, tally: Tally
) -> list[FrameStage]:
    """All that happens to a frame after the model, in order."""
    from utils.streams.ranks import with_rank_number
    from utils.streams.stages.drawn import Drawing, DrawnFiles
    from utils.streams.stages.files import Crops, LabelFiles
    from utils.streams.stages.model_labels import ModelLabels
    from utils.streams.stages.tables import CsvTable, JsonLines
    from utils.streams.stages.window import Windows

    names = predictor.card.names
    stages: list[FrameStage] = []
    if settings.save_dataset:  # first, since it removes the boxes below the thresholds
        dataset_folder = with_rank_number(folder / "dataset")
        stages.append(
            ModelLabels(
                dataset_folder,
                settings.save_dataset,
                names,
                options.nms.conf_thres,
                predictor.path,
                predictor.card.task.keypoints,
            )
        )
    windows = Windows() if settings.view_img else None  # it may be refused, so it is made before any file is opened
    stages.append(tally)
    if settings.save_format and predictor.card.task.has_shapes:
        warn("--save-format is only for upright boxes. This model's rows hold its shapes.")
    if settings.save_txt:
        stages.append(LabelFiles(folder / "labels", settings.save_conf, corners=settings.save_format == 1))
    elif settings.save_conf or settings.save_format:
        warn("--save-conf and --save-format do nothing without --save-txt.")
    if settings.save_csv:
        stages.append(CsvTable(with_rank_number(folder / "predictions.csv"), names))
    if settings.save_jsonl:
        stages.append(JsonLines(with_rank_number(folder / "predictions.jsonl"), names, predictor.task))
    if settings.save_crop:
        stages.append(Crops(folder / "crops", names))
    if windows or not settings.nosave:
        caption_names = None if settings.hide_labels else names
        stages.append(Drawing(predictor.task, caption_names, not settings.hide_conf, settings.line_thickness))
    if not settings.nosave:
        stages.append(DrawnFiles(folder))
    if windows:
        stages.append(windows)
    return stages


def predict_frame(predictor: Predictor, options: PredictOptions, frame: Frame) -> Instances:
    began = time.monotonic()
    (found,) = predictor.predict([frame.scaled], [frame.size], options)
    if predictor.card.centered:  # YOLOv5 rounds to whole pixels, and its weights must give the same label files here
        found = found.with_columns(boxes_xyxy=found.boxes_xyxy.round())
    frame.model_seconds = time.monotonic() - began
    return found


@contextmanager
def cores_left_to(predictor: Predictor) -> Iterator[None]:
    """Keep OpenCV to one thread, unless it runs the model: its pool would compete with the model's for the cores."""
    import cv2

    with ExitStack() as stack:
        if predictor.backend.name != "opencv":
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
        yield


def load_model(settings: DetectSettings) -> tuple[Predictor, PredictOptions]:
    from utils.inference.class_settings import ambiguity_notes
    from utils.inference.loading import load_predictor
    from utils.inference.options import detection_nms, predict_options

    predictor = load_predictor(settings.weights, settings)
    if settings.data:
        predictor = with_class_names(predictor, settings.data)
    for note in ambiguity_notes(settings.conf_thres, settings.classes, predictor.card.names):
        log(note)
    return predictor, predict_options(predictor, settings, detection_nms(settings, predictor.card))


def with_class_names(predictor: Predictor, data: str) -> Predictor:
    """For --data. Only a model whose classes are just numbers takes names, such as a user's YOLOX checkpoint."""
    from utils.formats.data_yaml import read_class_names

    card = predictor.card
    if card.names != tuple(map(str, range(len(card.names)))):
        log(f"--data {data} is not read: the model has its own class names.")
        return predictor
    names = read_class_names(data)
    if len(names) != len(card.names):
        raise InputError(f"{data}: has {len(names)} classes, but the model has {len(card.names)}. Give its own data.")
    return replace(predictor, card=replace(card, names=tuple(names)))


def with_doubtful_boxes(options: PredictOptions) -> PredictOptions:
    """For --save-dataset, which ranks the images by their boxes on both sides of the thresholds."""
    from utils.streams.stages.model_labels import CANDIDATE_SHARE

    return replace(options, nms=replace(options.nms, conf_thres=options.nms.conf_thres * CANDIDATE_SHARE))


def writes_files(settings: DetectSettings) -> bool:
    extras = settings.save_txt, settings.save_csv, settings.save_jsonl, settings.save_crop, settings.save_dataset
    return any(extras) or not settings.nosave


def shared_run_folder(settings: DetectSettings, sources: Sequence[Source], gather: Gather, is_first: bool) -> Path:
    """The first rank creates it, and tells the others."""
    created = create_run_folder(settings) if is_first else None
    folder: Path = gather(created)[0]
    source_folders = {source.path.parent for source in sources if source.path}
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
