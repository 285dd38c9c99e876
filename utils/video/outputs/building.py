"""Which stages detect.py's settings ask for, and in which order."""

from collections.abc import Sequence
from pathlib import Path

from utils.core.extras import require
from utils.core.logs import warn
from utils.settings.schema import DetectSettings
from utils.video.outputs.counting import Counting
from utils.video.outputs.drawn import Drawing, DrawnFiles
from utils.video.outputs.files import Crops, LabelFiles
from utils.video.outputs.model_labels import ModelLabels
from utils.video.outputs.overlays import CountsOverlay, Trails
from utils.video.outputs.running_totals import FILE, RunningTotals
from utils.video.outputs.stage import FrameStage
from utils.video.outputs.tables import CsvTable, JsonLines, MotFiles
from utils.video.outputs.tally import Tally
from utils.video.outputs.window import Windows
from utils.video.pipeline.finders import Finder
from utils.video.ranks import with_rank_number
from utils.video.sources import Source


def writes_files(settings: DetectSettings) -> bool:
    tables = settings.save_csv, settings.save_jsonl, settings.save_mot, settings.is_counting
    return any((*tables, settings.save_txt, settings.save_crop, settings.save_dataset, not settings.nosave))


def check_outputs(settings: DetectSettings, sources: Sequence[Source]) -> None:
    if not settings.nosave and any(source.frame_files for source in sources):
        require("without --nosave, tracking writes a video, which", "av")


def build_stages(
    settings: DetectSettings, finder: Finder, folder: Path, tally: Tally, counting: Counting | None
) -> list[FrameStage]:
    """All that happens to a frame after the model and the tracker."""
    names, task = finder.names, finder.task
    stages: list[FrameStage] = []
    if label_format := settings.save_dataset:  # first, since it removes the weak boxes
        dataset = with_rank_number(folder / "dataset")
        stages.append(ModelLabels(dataset, label_format, names, finder.thresholds, finder.path, task.spec.keypoints))
    windows = Windows() if settings.view_img else None  # it may be refused, so it is made before any table is opened
    stages.append(tally)
    if counting:
        stages.append(counting)
    stages.append(RunningTotals(tally, counting, with_rank_number(folder / FILE) if writes_files(settings) else None))
    stages += _writers(settings, finder, folder)

    if windows or not settings.nosave:
        caption_names = None if settings.hide_labels else names
        stages.append(Drawing(task, caption_names, not settings.hide_conf, settings.line_thickness))
        if settings.is_tracking:
            stages.append(Trails(settings.anchor, settings.line_thickness))
        if counting:
            stages.append(CountsOverlay(counting, settings.line_thickness))
    if not settings.nosave:
        stages.append(DrawnFiles(folder))
    if windows:
        stages.append(windows)
    return stages


def _writers(settings: DetectSettings, finder: Finder, folder: Path) -> list[FrameStage]:
    stages: list[FrameStage] = []
    if settings.save_format and finder.task.spec.has_shapes:
        warn("--save-format is only for upright boxes. This model's rows hold its shapes.")
    if settings.save_txt:
        stages.append(LabelFiles(folder / "labels", settings.save_conf, corners=settings.save_format == 1))
    elif settings.save_conf or settings.save_format:
        warn("--save-conf and --save-format do nothing without --save-txt.")
    if settings.save_csv:
        stages.append(CsvTable(with_rank_number(folder / "predictions.csv"), finder.names, settings.is_tracking))
    if settings.save_jsonl:
        stages.append(JsonLines(with_rank_number(folder / "predictions.jsonl"), finder.names, finder.task))
    if settings.save_mot:
        stages.append(MotFiles(folder / "tracks"))
    if settings.save_crop:
        stages.append(Crops(folder / "crops", finder.names))
    return stages
