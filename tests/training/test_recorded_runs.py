"""Short seeded runs give the losses and the detections in recorded_runs.json.

The margins allow for another CPU's rounding. After a change that is meant to move them, record them again:
python tests/training/test_recorded_runs.py, with the checkout on PYTHONPATH.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from dino_samples import dino_model
from helpers import SAMPLE, results

import lookonce
import train
from utils.datasets.shapes import write_shapes
from utils.storage.run_folders import DEMO_WEIGHTS, LAST

RECORDED = Path(__file__).with_name("recorded_runs.json")
STARTS = {
    "scratch": {"cfg": "n", "mixup": 0.5, "degrees": 10, "start_size": 0.7, "mosaic": 1},
    "checkpoint": {"weights": DEMO_WEIGHTS, "mosaic": 0.5, "scale": 0.2},
    "dino": {"mosaic": 0.5, "feature_cache": True},
    "masks": {"weights": DEMO_WEIGHTS, "predict": "masks"},
    "kept classes": {"weights": DEMO_WEIGHTS, "keep_classes": True, "rename": "star=comet"},
}


def short_run(start, folder):
    predict = STARTS[start].get("predict", "boxes")
    data = write_shapes(folder / "shapes", {"train": 8, "val": 4}, (192, 144), predict)[-1]
    settings = {"imgsz": 192, "batch_size": 8, "epochs": 5, "precision": "fp32", "device": "cpu", "noplots": True}
    if start == "dino":
        settings["cfg"] = dino_model(folder)
    result = train.run(data=data, project=folder, **settings, **STARTS[start])
    trained = Path(result["save_dir"], LAST)  # `best` may be the starting weights
    found = lookonce.load(trained, device="cpu", conf_thres=0.001, max_det=4)(SAMPLE)
    rows = results(result["save_dir"])
    return {
        "losses": [[float(value) for key, value in row.items() if key.endswith("_loss")] for row in rows],
        "boxes": found.xyxy.astype(float).round(2).tolist(),
        "confidences": found.conf.astype(float).round(5).tolist(),
        "classes": found.cls.tolist(),
    }


@pytest.mark.parametrize("start", STARTS)
def test_a_seeded_run_gives_the_recorded_losses_and_detections(start, tmp_path):
    recorded, found = json.loads(RECORDED.read_text())[start], short_run(start, tmp_path)
    if start == "kept classes":
        # The model begins on its start's very boxes, where GIoU has a kink. So rounding decides the first gradient.
        np.testing.assert_allclose(found["losses"][0], recorded["losses"][0], rtol=0.005, atol=1e-4)
        np.testing.assert_allclose(found["losses"], recorded["losses"], rtol=0.25)
        return
    np.testing.assert_allclose(found["losses"], recorded["losses"], rtol=0.005, atol=1e-4)
    np.testing.assert_allclose(found["confidences"], recorded["confidences"], rtol=0.01)
    np.testing.assert_allclose(found["boxes"], recorded["boxes"], atol=1)
    assert found["classes"] == recorded["classes"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = [f'"{start}": {json.dumps(short_run(start, Path(scratch, start)))}' for start in STARTS]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
