"""Which stages detect.py's settings ask for, and in which order."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from utils.core.logs import warn
from utils.settings.schema import DetectSettings
from utils.video.outputs.counting import Counting
from utils.video.outputs.files import drawn_file, save_crops, save_labels
from utils.video.outputs.model_labels import ModelLabels
from utils.video.outputs.overlays import Trails, draw_counts, draw_objects
from utils.video.outputs.stage import Each, FrameStage, PerSource
from utils.video.outputs.tables import CSV_HEADER, RowFile, csv_rows, json_line, mot_rows
from utils.video.outputs.tally import Tally, Totals
from utils.video.pipeline.finders import Finder
from utils.video.ranks import with_rank_number
from utils.video.sources import Source


def writes_files(settings: DetectSettings) -> bool:
    tables = settings.save_csv, settings.save_csv_all, settings.save_jsonl, settings.save_mot, settings.is_counting
    return any((*tables, settings.save_txt, settings.save_crop, settings.save_dataset, not settings.nosave))


def build_stages(
    settings: DetectSettings, finder: Finder, sources: Sequence[Source], folder: Path, totals: Totals
) -> list[FrameStage]:
    """All that happens to a frame after the model and the tracker."""
    stages: list[FrameStage] = []
    if label_format := settings.save_dataset:  # first, since it removes the weak boxes
        stages.append(ModelLabels(with_rank_number(folder / "dataset"), label_format, finder))
    events_file, totals_file = with_rank_number(folder / "events.csv"), with_rank_number(folder / "unfinished.json")
    counting = Counting(events_file, settings, finder.names, totals.counts) if settings.is_counting else None
    if counting:
        stages.append(counting)
    stages.append(Tally(totals, sources, finder.names, totals_file if writes_files(settings) else None))
    if settings.save_format and finder.task.spec.has_shapes:
        warn("--save-format is only for upright boxes. This model's rows hold its shapes.")
    if settings.save_txt:
        stages.append(Each(save_labels, folder / "labels", settings))
    elif settings.save_conf or settings.save_format:
        warn("--save-conf and --save-format do nothing without --save-txt.")
    if settings.save_csv or settings.save_csv_all:
        header = (*CSV_HEADER, "Track") if settings.is_tracking else CSV_HEADER
        stages.append(
            RowFile(
                with_rank_number(folder / "predictions.csv"),
                partial(csv_rows, finder.names, lists_empty=settings.save_csv_all),
                header,
            )
        )
    if settings.save_jsonl:
        line_of = partial(json_line, finder.names, finder.task)
        stages.append(RowFile(with_rank_number(folder / "predictions.jsonl"), line_of))
    if settings.save_mot:
        stages.append(PerSource(lambda first: RowFile(folder / "tracks" / f"{first.source.stem}.txt", mot_rows)))
    if settings.save_crop:
        stages.append(Each(save_crops, folder / "crops", finder.names))

    if settings.view_img or not settings.nosave:
        stages.append(Each(draw_objects, finder, settings))
        if settings.is_tracking:
            stages.append(PerSource(lambda _: Trails(settings)))
        if counting:
            stages.append(Each(draw_counts, counting, settings))
    if not settings.nosave:
        stages.append(PerSource(partial(drawn_file, folder)))
    return stages
