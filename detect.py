"""Find objects in images.

python detect.py --device cpu                       the newest weights on two sample pictures
python detect.py --weights runs/train/exp --source photos/ --save-txt --save-conf
python detect.py --weights best.onnx --dnn --source photos/
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.cli import Parser, run_command
from utils.config import resolve_settings
from utils.devices.description import launcher_rank
from utils.errors import InputError
from utils.files import FileError, write_atomic
from utils.logs import log, warn
from utils.runs import create_run_folder
from utils.settings import DetectSettings

if TYPE_CHECKING:
    from utils.inference.detections import Detections
    from utils.inference.nms import Nms
    from utils.inference.open_model import OpenModel


def run(**flags: Any) -> dict[str, Any]:
    """Detect with these flags, named as under `detect` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(DetectSettings, flags)
    from utils.inference.open_model import detection_nms, open_model
    from utils.inference.ranks import gathering
    from utils.inference.sources import list_sources
    from utils.inference.writers import unique_stems

    sources = list_sources(settings.source)
    model = open_model(settings)
    names = model.backend.card.names
    nms = detection_nms(settings, names)
    if settings.save_conf and not settings.save_txt:
        warn("--save-conf does nothing without --save-txt.")

    rank, group_size = launcher_rank()
    own = list(enumerate(zip(sources, unique_stems(sources), strict=True), 1))[rank::group_size]
    totals: Counter[str] = Counter()
    failures = []
    with gathering() as gather:
        folder = None
        if settings.save_txt or not settings.nosave:
            folder = gather(create_run_folder(settings) if rank == gather(rank)[0] else None)[0]
            if folder.resolve() in {path.parent.resolve() for path in sources}:
                raise InputError(
                    f"{folder}: holds the source images, which must not be overwritten. Use another --name."
                )
        for number, (path, stem) in own:
            began = time.monotonic()
            try:
                size, detections = detect_file(model, path, nms)
            except FileError as error:  # one bad file must not cost the rest of a folder
                if len(sources) == 1:
                    raise
                failures.append(str(error))
                continue
            counts = Counter(names[each] for each in detections.cls)
            totals += counts
            found = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing found"
            renamed = "" if stem == path.stem else f", saved as {stem}"
            log(f"{number}/{len(sources)} {path}: {found} ({(time.monotonic() - began) * 1000:.0f} ms{renamed})")
            if folder:
                save(settings, folder, path, stem, size, detections, names)
        shares = gather((len(own), totals, failures))

    images, totals = sum(share[0] for share in shares), sum((share[1] for share in shares), Counter())
    if folder:
        log(f"Results are in {folder}")
    if failures := [failure for share in shares for failure in share[2]]:
        listed = "".join(f"\n  {failure}" for failure in failures)
        raise InputError(f"{len(failures)} of {images} images could not be read. The rest are done.{listed}")
    if rank != 0 and len(shares) > 1:
        return {}
    return {
        "weights": str(model.path),
        "save_dir": folder and str(folder),
        **model.runtime(),
        "images": images,
        "boxes": totals.total(),
        "classes": dict(totals),
    }


def detect_file(model: OpenModel, path: Path, nms: Nms) -> tuple[tuple[int, int], Detections]:
    from utils.images import image_size, read_image
    from utils.inference.predict import predict

    size = image_size(path)
    (detections,) = predict(model.backend, [read_image(path, size, model.imgsz)], [size], nms)
    if model.backend.card.centered:  # YOLOv5's own weights give the label files that they gave there
        detections = replace(detections, xyxy=detections.xyxy.round())
    return size, detections


def save(
    settings: DetectSettings,
    folder: Path,
    path: Path,
    stem: str,
    size: tuple[int, int],
    detections: Detections,
    names: Sequence[str],
) -> None:
    from utils.images import read_image, write_image
    from utils.inference.writers import yolo_text
    from utils.reporting.drawing import draw_detections

    if settings.save_txt:
        label_file = folder / "labels" / f"{stem}.txt"
        label_file.parent.mkdir(exist_ok=True)
        if len(detections) or label_file.exists():  # with --exist-ok, old boxes must not pass for new ones
            write_atomic(label_file, yolo_text(detections, size, settings.save_conf), sync=False)
    if not settings.nosave:
        write_image(folder / f"{stem}{path.suffix}", draw_detections(read_image(path), detections, names))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(DetectSettings, __doc__), run, argv)


if __name__ == "__main__":
    sys.exit(main())
