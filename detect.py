"""Find objects in images.

python detect.py --device cpu                       the newest weights on two sample pictures
python detect.py --weights runs/train/exp --source photos/ --save-txt --save-conf
"""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from utils.cli import Parser, run_command
from utils.config import resolve_settings
from utils.errors import InputError, suggest
from utils.files import write_atomic
from utils.logs import log, warn
from utils.runs import create_run_folder
from utils.settings import DetectSettings


def run(**flags: Any) -> dict[str, Any]:
    """Detect with these flags, named as under `detect` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(DetectSettings, flags)
    from utils.inference.sources import list_sources

    sources = list_sources(settings.source)

    from utils.images import image_size, read_image, write_image
    from utils.inference.nms import Nms
    from utils.inference.open_model import open_model
    from utils.inference.predict import predict
    from utils.inference.writers import unique_stems, yolo_text
    from utils.reporting.drawing import draw_boxes

    model = open_model(settings)
    names = model.backend.names
    classes = tuple(class_id(word, names) for word in settings.classes)
    nms = Nms(
        settings.conf_thres, settings.iou_thres, settings.max_det, agnostic=settings.agnostic_nms, classes=classes
    )
    if settings.save_conf and not settings.save_txt:
        warn("--save-conf does nothing without --save-txt.")
    folder = create_run_folder(settings) if settings.save_txt or not settings.nosave else None
    if folder and folder.resolve() in {path.parent.resolve() for path in sources}:
        raise InputError(f"{folder}: holds the source images, which must not be overwritten. Choose another --name.")

    totals: Counter[str] = Counter()
    failures = []
    for number, (path, stem) in enumerate(zip(sources, unique_stems(sources), strict=True), 1):
        began = time.monotonic()
        try:
            size = image_size(path)
            (detections,) = predict(model.backend, [read_image(path, size, model.imgsz)], [size], nms)
        except InputError as error:  # one bad file must not cost the rest of a folder
            if len(sources) == 1:
                raise
            warn(str(error))
            failures.append(path)
            continue
        if model.backend.centered:  # YOLOv5's own weights give the label files that they gave there
            detections = replace(detections, xyxy=detections.xyxy.round())
        counts = Counter(names[each] for each in detections.cls)
        totals += counts
        found = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing found"
        renamed = "" if stem == path.stem else f", saved as {stem}"
        log(f"{number}/{len(sources)} {path}: {found} ({(time.monotonic() - began) * 1000:.0f} ms{renamed})")

        if folder and settings.save_txt:
            label_file = folder / "labels" / f"{stem}.txt"
            label_file.parent.mkdir(exist_ok=True)
            if len(detections) or label_file.exists():  # with --exist-ok, old boxes must not pass for new ones
                write_atomic(label_file, yolo_text(detections, size, settings.save_conf), sync=False)
        if folder and not settings.nosave:
            captions = [f"{names[each]} {conf:.2f}" for each, conf in zip(detections.cls, detections.conf, strict=True)]
            drawn = draw_boxes(read_image(path), detections.xyxy, detections.cls.tolist(), captions)
            write_image(folder / f"{stem}{path.suffix}", drawn)

    if folder:
        log(f"Results are in {folder}")
    if failures:
        raise InputError(
            f"{len(failures)} of {len(sources)} images could not be read, as listed above. The rest are done."
        )
    return {
        "weights": str(model.path),
        "save_dir": folder and str(folder),
        "images": len(sources),
        "boxes": totals.total(),
        "classes": dict(totals),
    }


def class_id(word: str, names: Sequence[str]) -> int:
    """For --classes. A number is an id, as in YOLOv5; anything else is a name."""
    if word.isdecimal() and int(word) < len(names):
        return int(word)
    if word not in names:
        raise InputError(f"--classes {word}: the model's class ids are 0 to {len(names) - 1}. {suggest(word, names)}")
    return names.index(word)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(DetectSettings, __doc__), run, argv)


if __name__ == "__main__":
    sys.exit(main())
