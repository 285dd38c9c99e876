"""Score a detector on labelled images with COCO's metrics, and report where it goes wrong.

python val.py                                       the newest weights, on the data they were trained on
python val.py --weights runs/train/exp --data data.yaml --task test --save-json
python val.py --weights runs/train/exp* --compare
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.compat.returned import ValResult
from utils.core.logs import log, warn
from utils.errors import InputError
from utils.settings.cli import run_command
from utils.settings.conversion import plain_values
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ValSettings
from utils.settings.values import BEST_F1
from utils.storage.run_folders import create_run_folder

if TYPE_CHECKING:  # NumPy and OpenCV are imported inside the functions, so that --help answers at once
    from utils.datasets.labels.records import Dataset
    from utils.inference.predictor import Predictor
    from utils.metrics.scoring import ScoredModel


def run(data: Any = None, **flags: Any) -> dict[str, Any]:
    """Validate with these flags, named as under `val` in configs/default.yaml. Returns what --json prints."""
    if data is not None:
        flags["data"] = data
    settings = resolve_settings(ValSettings, translate("val", flags))
    check_settings(settings)

    from utils.inference.loading import as_one_model, load_predictor
    from utils.metrics.scored_images import choose_scored, read_histories, training_warnings
    from utils.metrics.scoring import best_first, json_result, ranking, score
    from utils.reporting.tables import ranking_table

    # Load the models. With no weights, the newest run's are taken.
    loaded = [load_predictor([file], settings) for file in settings.weights or [""]]
    models = loaded if settings.compare else [as_one_model(loaded)]
    if len({model.card.task.name for model in models}) > 1:
        raise InputError("--compare: the models predict different shapes, so their scores do not compare.")
    if models[-1].card.settings.get("single_cls"):
        settings = replace(settings, single_cls=True)

    # Choose the images.
    dataset = load_data(models[-1], settings)
    histories = read_histories(loaded, dataset)
    records, choices = choose_scored(dataset, settings.task, histories)

    # Score them, and print the results. These are of the second of two models, and of the best of more.
    scored = [score(model, dataset, records, settings) for model in models]
    if len(scored) > 2:
        scored = best_first(scored)[::-1]
    model_name = str(scored[-1].predictor.path)
    if len(loaded) > len(models):
        model_name = f"An ensemble of {len(loaded)} models ({', '.join(str(member.path) for member in loaded)})"
        log(f"{model_name} is scored as one.")
    warnings = training_warnings(records, histories)
    print_scores(scored[-1], warnings, settings.verbose)
    result = json_result(scored[-1], settings.thresholds or BEST_F1)
    result["notes"] = [*choices, *warnings, *result["notes"]]
    if models[-1].card.task.has_shapes:
        result["box_map50_95"] = scored[-1].validation.box_map
        log(f"Those scores are of the shapes. The upright boxes alone have mAP50-95 {result['box_map50_95']:.3f}.")
    if settings.compare:
        result["comparison"] = compare_models(scored)
        result["ranking"] = ranking(scored)
        log(ranking_table(result["ranking"]))

    # Save what was asked for.
    result |= save_files(scored[-1], dataset, result, settings, model_name)
    return ValResult(result)


def check_settings(settings: ValSettings) -> None:
    if settings.compare and len(settings.weights) < 2:
        raise InputError("--compare needs two weights or more: --weights A B --compare")
    if settings.conf_thres > 0.001:
        warn(f"--conf {settings.conf_thres} cuts the PR curves short, so mAP will be too low. It is meant to be 0.001.")
    if settings.save_conf and not settings.save_txt:
        warn("--save-conf does nothing without --save-txt.")


def load_data(model: Predictor, settings: ValSettings) -> Dataset:
    from utils.datasets.load import as_one_class, report_dataset
    from utils.metrics.evaluate import card_dataset

    dataset = card_dataset(model.card, settings, model.path, model.card.task.name)
    if settings.single_cls:
        dataset = as_one_class(dataset)
    report_dataset(dataset)
    return dataset


def print_scores(model: ScoredModel, warnings: Sequence[str], verbose: bool) -> None:
    from utils.reporting.tables import metrics_table

    log(metrics_table(model.validation.metrics, verbose))
    for note in model.validation.notes:
        log(note)
    for warning in warnings:
        warn(warning)
    log("Per image: {read:.1f} ms to read, {network:.1f} in the network and {nms:.1f} for NMS.".format(**model.speed))


def compare_models(models: Sequence[ScoredModel]) -> dict[str, Any]:
    """Print the comparison of the last two, and return it as --json gives it."""
    from utils.metrics.validation_result import compare
    from utils.reporting.tables import comparison_text

    first, second = models[-2:]
    paths = {"a": str(first.predictor.path), "b": str(second.predictor.path)}
    comparison = paths | compare(first.validation, second.validation, len(models))
    log(comparison_text(comparison))
    return comparison


def save_files(
    model: ScoredModel, dataset: Dataset, result: dict[str, Any], settings: ValSettings, model_name: str
) -> dict[str, str | None]:
    """Returns `save_dir` and `predictions`, as --json gives them. With nothing to save, no folder is made."""
    paths: dict[str, str | None] = {"save_dir": None, "predictions": None}
    if settings.noplots and not (settings.save_txt or settings.save_json or settings.thresholds):
        return paths

    from utils.reporting.val_files import save_coco_results, save_label_files, save_report, save_thresholds

    folder = create_run_folder(settings)
    paths["save_dir"] = str(folder)
    if settings.save_txt:
        save_label_files(folder, model.validation, settings.save_conf)
    if settings.save_json:
        file = folder / f"{model.predictor.path.stem}_predictions.json"
        save_coco_results(file, model.validation, dataset.result_ids)
        paths["predictions"] = str(file)
    if settings.thresholds:
        save_thresholds(folder, model.predictor, result["thresholds"])
    if not settings.noplots:
        status = f"{model_name} on the {settings.task} split of {dataset.source}"
        save_report(folder, model, dataset, result, status, plain_values(settings))
    return paths


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(ValSettings, __doc__, yolov5_flags("val")), run, argv)


if __name__ == "__main__":
    sys.exit(main())
