"""Print and store the confidence thresholds that `val.py --thresholds` chose."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from utils.core.logs import log
from utils.core.shell import shell_join
from utils.inference.predictor import Predictor
from utils.metrics.scoring import is_checkpoint


def save_thresholds(folder: Path, predictor: Predictor, thresholds: Mapping[str, float]) -> None:
    """They go into a copy of the checkpoint, since the user's weights are never changed."""
    if not thresholds:
        log("No thresholds are stored: they need more labelled images.")
        return
    known = {name: threshold for name, threshold in thresholds.items() if name in predictor.card.names}
    log(f"Thresholds: --conf {shell_join(f'{name}={threshold}' for name, threshold in known.items())}")
    if not is_checkpoint(predictor):
        log("To store them for --conf auto, give one checkpoint, and export the copy that is written.")
        return

    from models.importers.restore import open_checkpoint
    from utils.storage.checkpoints import save_checkpoint

    file = folder / f"{predictor.path.stem}_thresholds.safetensors"
    save_checkpoint(file, replace(open_checkpoint(predictor.path), thresholds=known, state=None, state_tensors={}))
    log(f"{file} is a copy of the weights that holds them, for --conf auto and for exports.")
