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

from utils.cli import Parser, run_command
from utils.config import resolve_settings
from utils.devices.description import launcher_rank
from utils.errors import InputError, LookonceError
from utils.files import writing
from utils.logs import log, warn
from utils.runs import create_run_folder
from utils.setting_types import seconds_in
from utils.settings import DetectSettings
from utils.signals import stop_requests

if TYPE_CHECKING:  # NumPy and OpenCV are imported inside the functions, so that --help answers at once
    from utils.inference.open_model import OpenModel
    from utils.inference.sources import Source
    from utils.inference.tally import Tally

UNWRITTEN = 3  # frames that may wait for the writer


def run(**flags: Any) -> dict[str, Any]:
    """Detect with these flags, named as under `detect` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(DetectSettings, flags)
    from utils.inference.open_model import detection_nms, open_model
    from utils.inference.outputs import writes_files
    from utils.inference.ranks import gathering
    from utils.inference.sources import list_sources
    from utils.inference.tally import Tally

    sources = list_sources(settings.source)
    model = open_model(settings)
    if settings.data:
        name_classes(model, settings.data)
    detection_nms(settings, replace(model.backend.card, nms=None))  # a wrong class is refused before a folder is made
    if (settings.save_conf or settings.save_format) and not settings.save_txt:
        warn("--save-conf and --save-format do nothing without --save-txt.")

    rank, group_size = launcher_rank()
    with gathering() as gather:
        folder = None
        if writes_files(settings):
            folder = gather(create_run_folder(settings) if rank == gather(rank)[0] else None)[0]
            if folder.resolve() in map(Path.resolve, {source.path.parent for source in sources if source.path}):
                raise InputError(f"{folder}: holds the sources, which must not be overwritten. Use another --name.")
        tally = Tally(sources, model.backend.card.names)
        detect(settings, model, sources[rank::group_size], folder or Path(), tally)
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


def detect(settings: DetectSettings, model: OpenModel, sources: Sequence[Source], folder: Path, tally: Tally) -> None:
    """Threads decode ahead of the model and write behind it, each by a few frames at most."""
    import cv2

    from utils.inference.frames import Ended, Frame
    from utils.inference.model_labels import LOOKS_DOWN_TO, ModelLabels
    from utils.inference.open_model import detection_nms
    from utils.inference.outputs import Outputs, of_rank
    from utils.inference.readers import Reader
    from utils.inference.window import Windows

    card, labels = model.backend.card, None
    nms = detection_nms(settings, card)
    if settings.save_dataset:
        labels = ModelLabels(of_rank(folder / "dataset"), settings.save_dataset, card.names, nms.conf_thres, model.path)
        nms = replace(nms, conf_thres=nms.conf_thres * LOOKS_DOWN_TO)
    reader = Reader(model.framing, settings.vid_stride, seconds_in(settings.reconnect))
    deadline = time.monotonic() + (seconds_in(settings.time) or math.inf)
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
                (found,) = model.detect([item.scaled], [item.size], nms)
                if card.centered:  # YOLOv5's own weights give the label files that they gave there
                    found = replace(found, xyxy=found.xyxy.round())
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


def name_classes(model: OpenModel, data: str) -> None:
    """For --data. Only a model whose classes are mere numbers takes names, as a user's YOLOX checkpoint is."""
    from utils.datasets.description import read_class_names

    card = model.backend.card
    if card.names != tuple(map(str, range(len(card.names)))):
        return log(f"--data {data} is not read: the model has its own class names.")
    names = read_class_names(data)
    if len(names) != len(card.names):
        raise InputError(f"{data}: has {len(names)} classes, but the model has {len(card.names)}. Give its own data.")
    model.backend.card = replace(card, names=tuple(names))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(DetectSettings, __doc__), run, argv)


if __name__ == "__main__":
    sys.exit(main())
