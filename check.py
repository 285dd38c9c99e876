"""Say what a data set holds and what is wrong with it, and write a clean copy if asked.

python check.py --data path/to/data
python check.py --data labels.json --images photos --imgsz 320
python check.py --data export.zip --convert yolo
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.core.csv_files import csv_bytes
from utils.core.files import write_atomic
from utils.core.logs import log
from utils.core.shell import shell_quote
from utils.errors import InputError
from utils.settings.cli import run_command, typed_as
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.schema import CheckSettings
from utils.storage.run_folders import create_run_folder

if TYPE_CHECKING:  # NumPy and OpenCV are imported inside the functions, so that --help answers at once
    from utils.datasets.labels.problems import Problem
    from utils.datasets.labels.records import Dataset

SHEET, REPORT, COPY, DROPPED = "labels.jpg", "report.txt", "data", "dropped.csv"


def run(**flags: Any) -> dict[str, Any]:
    """Check with these flags, named as under `check` in configs/default.yaml. Returns what --json prints."""
    settings = resolve_settings(CheckSettings, translate("check", flags))
    if settings.drop and not settings.convert:
        raise InputError("--drop leaves images out of a copy, and never deletes yours. Add --convert yolo.")

    from utils.datasets.findings import find_advice
    from utils.datasets.load import refusal, require_shapes
    from utils.datasets.summary import as_json, log_summary

    dataset = read_data(settings)
    problems = [*dataset.problems, *find_advice(dataset, settings.imgsz, settings.decode)]
    log_summary(dataset, problems, settings.decode)

    folder = None
    if settings.convert or not settings.noplots:
        folder = create_run_folder(settings)
        refuse_to_overwrite(folder, will_copy=bool(settings.convert), exist_ok=settings.exist_ok)
        write_report(dataset, problems, folder, with_sheet=not settings.noplots)

    result = as_json(dataset, problems) | {"save_dir": folder and str(folder), "converted": None}
    if error := refusal(problems, settings.strict):
        error.result = result
        raise error
    if not settings.masks_from:
        require_shapes(dataset, settings.predict or "boxes")
    if folder and settings.convert:
        write_clean_copy(dataset, settings, folder / COPY)
        result["converted"] = str(folder / COPY)
    return result


def read_data(settings: CheckSettings) -> Dataset:
    """With the shapes that --predict names. A copy in COCO's format keeps every kind, if all can be read."""
    from utils.core.geometry.task_spec import SHAPE_TITLES
    from utils.datasets.load import Edits, read_dataset, refusal, shapes_for

    if settings.masks_from and (settings.convert != "coco" or settings.predict not in (None, "masks")):
        raise InputError("--masks-from writes masks into a copy of the data. Use it with --convert coco alone.")
    every_kind, edits = tuple(SHAPE_TITLES), Edits.of(settings)
    if settings.masks_from:
        return read_dataset(settings.data, settings.images, every_kind, edits)
    dataset = read_dataset(settings.data, settings.images, shapes_for(settings.predict or "boxes"), edits)
    if settings.convert != "coco" or settings.predict or not dataset.shape_kinds:
        return dataset
    try:
        with_shapes = read_dataset(settings.data, settings.images, every_kind, edits)
    except InputError:  # the copy says what it leaves out, and --predict then names the fault
        return dataset
    return dataset if refusal(with_shapes.problems, settings.strict) else with_shapes


def write_report(dataset: Dataset, problems: Sequence[Problem], folder: Path, with_sheet: bool) -> None:
    from utils.core.images import write_image
    from utils.datasets.summary import full_summary
    from utils.reporting.contact_sheet import contact_sheet

    text = full_summary(dataset, problems, most=None) + "\n"
    write_atomic(folder / REPORT, text.encode(errors="replace"))
    log(f"Every problem is listed in {folder / REPORT}")
    if with_sheet:
        write_image(folder / SHEET, contact_sheet(dataset, problems))
        log(f"See the labels drawn in {folder / SHEET}")


def write_clean_copy(dataset: Dataset, settings: CheckSettings, folder: Path) -> None:
    from utils.datasets.formats.convert import convert
    from utils.datasets.image_findings import without_repeats

    assert settings.convert
    note, predict = "", settings.predict
    if settings.drop:
        dataset, dropped = without_repeats(dataset, settings.drop, settings.decode)
        write_atomic(folder.parent / DROPPED, csv_bytes([("image", "split", "kind", "repeats"), *dropped]))
        log(f"{len(dropped):,} images are left out of the copy. {folder.parent / DROPPED} lists them.")
    if settings.masks_from:
        from utils.tasks.masks_from_boxes import NOTE, Outliner

        dataset = Outliner(dataset, settings.masks_from, settings.device).outlined()
        note, predict = NOTE, "masks"
    convert(dataset, settings.convert, folder, note)
    log(f"The clean copy is in {folder}")
    log(f"\nNext:\n  {typed_as('train')} --data {shell_quote(folder)}" + (f" --predict {predict}" if predict else ""))


def refuse_to_overwrite(folder: Path, will_copy: bool, exist_ok: bool) -> None:
    """With --exist-ok, the output folder may be any."""
    if will_copy and (folder / COPY).exists():
        raise InputError(f"{folder / COPY}: exists, and a copy is never mixed with other files. Choose another --name.")
    if exist_ok and (folder / SHEET).exists() and not (folder / REPORT).exists():
        raise InputError(
            f"{folder / SHEET}: is not from an earlier check, and must not be lost. Choose another --name."
        )


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(CheckSettings, __doc__, yolov5_flags("check")), run, argv)


if __name__ == "__main__":
    sys.exit(main())
