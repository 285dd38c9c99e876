"""Score a detector on labelled images with COCO's metrics, and report where it goes wrong.

python val.py                                       the newest weights, on the data they were trained on
python val.py --weights runs/train/exp --data data.yaml --task test --save-json
python val.py --weights runs/train/exp* --compare
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from utils.compat.flags import translate, yolov5_flags
from utils.compat.returned import ValResult
from utils.core.extras import require
from utils.core.logs import log, warn
from utils.errors import InputError
from utils.settings.cli import run_command
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ValSettings
from utils.settings.values import BEST_F1


def run(data: Any = None, **flags: Any) -> dict[str, Any]:
    """Validate with these flags, named as under `val` in configs/default.yaml. Returns what --json prints."""
    if data is not None:
        flags["data"] = data
    settings = resolve_settings(ValSettings, translate("val", flags))
    check_settings(settings)

    # NumPy and OpenCV are imported only now, so that --help answers at once.
    from utils.datasets.load import as_one_class
    from utils.datasets.summary import brief_summary
    from utils.inference.loading import as_one_model, load_predictor
    from utils.metrics.evaluate import card_dataset
    from utils.metrics.scored_images import choose_scored, read_histories, training_warnings
    from utils.metrics.scoring import best_first, json_result, ranking, score
    from utils.reporting.tables import compare_models, print_scores, ranking_table
    from utils.reporting.val_files import save_files

    # Load the models. With no weights, the newest run's are taken.
    loaded = [load_predictor([file], settings) for file in settings.weights or [""]]
    models = loaded if settings.compare else [as_one_model(loaded)]
    if not settings.noplots:
        require("without --noplots, val.py", "matplotlib")
    if len({model.card.task.name for model in models}) > 1:
        raise InputError("--compare: the models predict different shapes, so their scores do not compare.")
    if models[-1].card.settings.get("single_cls"):
        settings = replace(settings, single_cls=True)

    # Choose the images.
    dataset = card_dataset(models[-1].card, settings, models[-1].path, models[-1].card.task.name)
    if settings.single_cls:
        dataset = as_one_class(dataset)
    log(brief_summary(dataset, dataset.problems, with_classes=False))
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


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(ValSettings, __doc__, yolov5_flags("val")), run, argv)


if __name__ == "__main__":
    sys.exit(main())
