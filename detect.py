"""Find objects in images, videos and live streams.

python detect.py --device cpu                       the newest weights on two sample pictures
python detect.py --weights runs/train/exp --source photos/ --save-txt --conf auto
python detect.py --weights best.onnx --source rtsp://camera/live --view-img --save-jsonl
"""

from __future__ import annotations

import math
import sys
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.core.files import writing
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
    from utils.inference.predictor import PredictOptions, Predictor
    from utils.streams.sources import Source
    from utils.streams.tally import Tally

UNWRITTEN = 3  # frames that may wait for the writer


def run(**flags: Any) -> dict[str, Any]:
    """Detect with these flags, named as under `detect` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(DetectSettings, translate("detect", flags))
    from utils.inference.class_settings import ambiguity_notes
    from utils.inference.loading import load_predictor
    from utils.inference.options import detection_nms, predict_options
    from utils.streams.outputs import writes_files
    from utils.streams.ranks import gathering
    from utils.streams.sources import list_sources
    from utils.streams.tally import Tally

    sources = list_sources(settings.source)
    model = load_predictor(settings.weights, settings)
    if settings.data:
        model = with_class_names(model, settings.data)
    for note in ambiguity_notes(settings.conf_thres, settings.classes, model.card.names):
        log(note)
    options = predict_options(model, settings, detection_nms(settings, model.card))
    if (settings.save_conf or settings.save_format) and not settings.save_txt:
        warn("--save-conf and --save-format do nothing without --save-txt.")

    rank, group_size = process_rank().rank, process_rank().count
    with gathering() as gather:
        folder = None
        if writes_files(settings):
            folder = gather(create_run_folder(settings) if rank == gather(rank)[0] else None)[0]
            if folder.resolve() in map(Path.resolve, {source.path.parent for source in sources if source.path}):
                raise InputError(f"{folder}: holds the sources, which must not be overwritten. Use another --name.")
        tally = Tally(sources, model.card.names)
        detect(settings, model, options, sources[rank::group_size], folder or Path(), tally)
        shares = gather(tally.totals())

    if folder:
        log(f"Results are in {folder}")
    totals = Tally.added(shares)
    interrupted = totals.pop("interrupted")
    result = {"weights": str(model.path), "save_dir": folder and str(folder), **model.runtime(), **totals}
    if failures := totals["failures"]:
        noun = "images" if all(source.kind == "image" for source in sources) else "sources"
        heading = f"{len(failures)} of {len(sources)} {noun} could not be read. The rest are done.\n  "
        error = InputError(heading * (len(sources) > 1) + "\n  ".join(failures))
        error.result = result if totals["images"] else None
        raise error
    if interrupted:
        raise LookonceError("stopped before the last file. What was done is saved.")
    return result if rank == 0 or len(shares) == 1 else {}


def detect(
    settings: DetectSettings,
    model: Predictor,
    options: PredictOptions,
    sources: Sequence[Source],
    folder: Path,
    tally: Tally,
) -> None:
    """Threads decode ahead of the model and write behind it, each by a few frames at most."""
    import cv2

    from utils.streams.frames import Ended, Frame
    from utils.streams.model_labels import LOOKS_DOWN_TO, ModelLabels
    from utils.streams.outputs import Outputs, of_rank
    from utils.streams.readers import Reader
    from utils.streams.window import Windows

    card, labels = model.card, None
    nms = options.nms
    if settings.save_dataset:
        labels = ModelLabels(of_rank(folder / "dataset"), settings.save_dataset, card.names, nms.conf_thres, model.path)
        options = replace(options, nms=replace(nms, conf_thres=nms.conf_thres * LOOKS_DOWN_TO))
    reader = Reader(options.framing, settings.vid_stride, settings.reconnect.seconds if settings.reconnect else None)
    deadline = time.monotonic() + (settings.time.seconds if settings.time else math.inf)
    pending: deque[Future[Any]] = deque()
    unfinished = set(sources)

    with ExitStack() as stack:
        if model.backend.name != "opencv":  # its pool of threads would fight the model's for the cores
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
        windows = stack.enter_context(closing(Windows())) if settings.view_img else None
        outputs = stack.enter_context(Outputs(settings, folder, card.names))
        writer = stack.enter_context(ThreadPoolExecutor(1))
        stop = stack.enter_context(stop_requests())
        queue = stack.enter_context(reader.reading(sources))
        while unfinished and not (stop.is_set() or time.monotonic() > deadline or (windows and windows.closed)):
            item = queue.get(timeout=0.1)
            if isinstance(item, Ended):
                pending.append(writer.submit(outputs.end, item.source))
                tally.end(item.source, item.failure, queue.dropped[item.source])
                unfinished.remove(item.source)
            elif isinstance(item, Frame):
                began = time.monotonic()
                (found,) = model.predict([item.scaled], [item.size], options)
                if card.centered:  # YOLOv5's own weights give the label files that they gave there
                    found = found.with_columns(boxes_xyxy=found.boxes_xyxy.round())
                if labels:
                    pending.append(writer.submit(labels.add, item, found))
                    found = labels.sure(found)
                tally.add(item, found, time.monotonic() - began)
                pending.append(writer.submit(outputs.write, item, found))
                if windows:
                    windows.show(item.live and item.source, item.source.name, pending[-1].result())
            elif windows:
                windows.update()
            while len(pending) > UNWRITTEN or (pending and pending[0].done()):
                pending.popleft().result()
        for future in pending:
            future.result()
        tally.stop([each for each in sources if each in unfinished], queue.dropped, reader.gaps, stop.is_set())
    if labels:
        with writing(of_rank(folder / "dataset")):
            labels.write()


def with_class_names(model: Predictor, data: str) -> Predictor:
    """For --data. Only a model whose classes are mere numbers takes names, as a user's YOLOX checkpoint is."""
    from utils.formats.data_yaml import read_class_names

    card = model.card
    if card.names != tuple(map(str, range(len(card.names)))):
        log(f"--data {data} is not read: the model has its own class names.")
        return model
    names = read_class_names(data)
    if len(names) != len(card.names):
        raise InputError(f"{data}: has {len(names)} classes, but the model has {len(card.names)}. Give its own data.")
    return replace(model, card=replace(card, names=tuple(names)))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(DetectSettings, __doc__, yolov5_flags("detect")), run, argv)


if __name__ == "__main__":
    sys.exit(main())
