"""Write a detector for other runtimes. Each export is loaded again and compared with its source.

python export.py --weights runs/train/exp --include onnx openvino ncnn web
python export.py --weights runs/train/exp --include tflite --int8
python export.py --weights runs/train/exp --dynamic --nms --conf auto
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from utils.compat.flags import translate, yolov5_flags
from utils.core.extras import require
from utils.core.files import typed_path
from utils.core.logs import log
from utils.core.shell import shell_join
from utils.errors import InputError
from utils.settings.cli import run_command, typed_as
from utils.settings.parser import Parser
from utils.settings.resolve import resolve_settings
from utils.settings.schema import ExportSettings, RuntimeSettings
from utils.storage.run_folders import choose_weights

if TYPE_CHECKING:
    from utils.devices.description import DeviceInfo
    from utils.export.compare import ExportCheck
    from utils.export.writer import ExportWriter
    from utils.storage.card import ModelCard


def run(**flags: Any) -> list[str]:
    """Export with these flags, named as under `export` in configs/default.yaml. Returns the paths written."""
    return [record["path"] for record in report(**flags)["exports"]]


def report(**flags: Any) -> dict[str, Any]:
    """Export, and return what --json prints."""
    require("export.py", "torch")
    from utils.export.plan import plan_formats

    settings = resolve_settings(ExportSettings, translate("export", flags))
    formats = plan_formats(settings)
    paths = [choose_weights(text) for text in settings.weights or [""]]
    if settings.out and len({path.stem for path in paths}) < len(paths):
        raise InputError("--out: several of the weights have one name, so their exports would too. Leave --out out.")

    all_records, all_commands = [], []
    for weights in paths:
        records, commands = export(settings, formats, weights)
        all_records += records
        all_commands += commands
    return {"exports": all_records, "commands": all_commands}


def export(settings: ExportSettings, formats: Sequence[str], weights: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """Export one model. Returns a record of each file written, and the converters' commands for other formats."""
    from utils.devices.description import DeviceInfo
    from utils.export.compare import ExportCheck
    from utils.export.converters import prepare_converters
    from utils.export.graph import Graph
    from utils.export.images import choose_images
    from utils.export.outliers import even_out_channels
    from utils.export.plan import export_card
    from utils.export.web import export_web, next_command
    from utils.export.writer import ExportWriter
    from utils.inference.backends.torch_backend import TorchBackend
    from utils.settings.runtime import describe_device

    device = describe_device(resolve_settings(RuntimeSettings, {"device": settings.device}))
    source = TorchBackend.open(weights, DeviceInfo())
    card = export_card(source.card, settings)
    calibration, check_images = choose_images(settings, card, weights)
    check = ExportCheck(source, weights, check_images, card.batch_size or 1)
    folder = typed_path(settings.out) if settings.out else weights.parent
    stem = f"{weights.stem}_int8" if settings.int8 else weights.stem

    records = []
    with tempfile.TemporaryDirectory() as scratch:
        graph = Graph(source.model, card)
        if settings.int8 and graph.model.encoder:
            even_out_channels(graph.model.encoder, calibration)
        plain = ExportWriter(graph, Path(scratch), stem, settings.opset, calibration, settings.mindspore_python)
        for format_name in formats:
            if format_name == "web":
                path, figures = export_web(plain, check, settings, folder)
            else:
                path, figures = export_file(plain, check, format_name, device, folder)
            records.append({"weights": str(weights), "format": format_name, "path": str(path), **figures})

    commands = prepare_converters(settings, folder / f"{stem}.onnx", card, calibration)
    if formats[-1] == "web":
        log(next_command(path))
    else:
        suggest_next_command(path, card, [threshold.text for threshold in settings.conf_thres])
    return records, commands


def export_file(
    plain: ExportWriter, check: ExportCheck, format_name: str, device: DeviceInfo, folder: Path
) -> tuple[Path, dict[str, float]]:
    """Write a format that our back ends run. Returns its path, and the figures of its check."""
    from utils.inference.loading import as_predictor, open_backend

    writer, python = plain.with_look_inside(format_name), plain.mindspore_python
    staged = writer.stage(format_name)
    backend = open_backend(staged, "auto", device, python)
    difference = check.verify(backend, format_name)
    check.verify_look(as_predictor(backend, staged, None, python), format_name)
    if not check.expects_boxes(backend.card):
        log("The model finds nothing at this confidence, so a copy that keeps any score is compared too.")
        copy = writer.without_threshold().stage(format_name)
        difference = check.verify(open_backend(copy, "auto", device, python), format_name)
    path = writer.publish(format_name, folder)  # only now, so that a failure leaves an earlier export whole
    return path, check.report(backend, path, difference)


def suggest_next_command(path: Path, card: ModelCard, conf_thres: Sequence[str]) -> None:
    flags = ["--weights", str(path), "--source", "path/to/images"]
    if card.nms and "class_thresholds" in card.nms:
        flags += ["--conf", *conf_thres]
    log(f"Next: {typed_as('detect')} {shell_join(flags)}")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(Parser(ExportSettings, __doc__, yolov5_flags("export")), report, argv)


if __name__ == "__main__":
    sys.exit(main())
