"""Which stages detect.py's settings ask for, and in which order."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from utils.core.logs import log, warn
from utils.core.rank import process_rank
from utils.errors import InputError
from utils.settings.schema import DetectSettings
from utils.storage.run_folders import locked
from utils.video.counting.scene import no_counts
from utils.video.frames import Frame
from utils.video.outputs.counting import Counting
from utils.video.outputs.files import drawn_file, path_for, save_crops, save_labels
from utils.video.outputs.model_labels import ModelLabels
from utils.video.outputs.overlays import Trails, draw_counts, draw_objects
from utils.video.outputs.stage import Each, FrameStage, PerSource
from utils.video.outputs.tables import CSV_HEADER, RowFile, csv_rows, json_line, mot_rows
from utils.video.outputs.tally import UNFINISHED, Tally, Totals
from utils.video.pipeline.finders import Finder
from utils.video.ranks import own_share, with_rank_number
from utils.video.sources import Source


def checked(settings: DetectSettings) -> DetectSettings:
    """With what the settings imply for each other. A fault in the regions is refused before a model is loaded."""
    is_line: dict[str, bool] = {}
    for own in (settings, *(settings.of_camera(camera.name) for camera in settings.sources.cameras)):
        for name, totals in no_counts(own).items():
            if is_line.setdefault(name, totals.is_line) != totals.is_line:
                raise InputError(f"sources: '{name}' names a line in one and a zone in another. Rename one of them.")
    if settings.save_live and settings.nosave:
        raise InputError("--save-live asks for a video, and --nosave for none. Leave one out.")
    return replace(settings, track=settings.is_tracking, look_ahead=settings.look_ahead and not settings.view_img)


def alone_in(folder: Path, settings: DetectSettings, sources: Sequence[Source]) -> AbstractContextManager[None]:
    """Two runs that count the same cameras into one folder would write each event twice."""
    counts_live = settings.is_counting and not all(source.is_finite for source in sources)
    return locked(folder, "counting") if counts_live and process_rank().rank == 0 else nullcontext()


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
    counting = Counting(folder, settings, finder.names, own_share(sources), totals) if settings.is_counting else None
    if counting:
        stages.append(counting)
    totals_file = with_rank_number(folder / UNFINISHED) if writes_files(settings) else None
    stages.append(Tally(totals, sources, finder.names, totals_file))
    goes_on = not all(source.is_finite for source in sources)  # a live source's rows cannot be made again
    if settings.save_format and finder.task.spec.has_shapes:
        warn("--save-format is only for upright boxes. This model's rows hold its shapes.")
    if settings.save_txt:
        stages.append(Each(save_labels, folder / "labels", settings))
    elif settings.save_conf or settings.save_format:
        warn("--save-conf and --save-format do nothing without --save-txt.")
    if settings.save_csv or settings.save_csv_all:
        header = (*CSV_HEADER, "Track") if settings.is_tracking else CSV_HEADER
        rows_of = partial(csv_rows, finder.names, lists_empty=settings.save_csv_all)
        stages.append(RowFile(with_rank_number(folder / "predictions.csv"), rows_of, header, goes_on))
    if settings.save_jsonl:
        line_of = partial(json_line, finder.names, finder.task)
        stages.append(RowFile(with_rank_number(folder / "predictions.jsonl"), line_of, goes_on=goes_on))
    if settings.save_mot:
        tracks = folder / "tracks"
        stages.append(PerSource(lambda first: RowFile(path_for(first, tracks / f"{first.source.stem}.txt"), mot_rows)))
    if settings.save_crop:
        stages.append(Each(save_crops, folder / "crops", finder.names))

    return stages + _drawing_stages(settings, finder, counting, folder)


def _drawing_stages(
    settings: DetectSettings, finder: Finder, counting: Counting | None, folder: Path
) -> list[FrameStage]:
    def is_saved(first: Frame) -> bool:
        """A camera's video would fill the disk, so it must be asked for."""
        return not settings.nosave and (settings.save_live or not first.live)

    def where_seen(make: Callable[[Frame], FrameStage]) -> FrameStage:
        return PerSource(lambda first: make(first) if settings.view_img or is_saved(first) else None)

    def saving(first: Frame) -> FrameStage | None:
        if not is_saved(first) and not settings.nosave:
            log(f"{first.source.name}: is live, so its video is not saved. --save-live saves it.")
        return drawn_file(folder, first) if is_saved(first) else None

    stages = [where_seen(lambda _: Each(draw_objects, finder, settings))]
    if settings.is_tracking:
        stages.append(where_seen(lambda first: Trails(settings.of_camera(first.source.name))))
    if counting:
        stages.append(where_seen(lambda _: Each(draw_counts, counting)))
    return [*stages, PerSource(saving)]
