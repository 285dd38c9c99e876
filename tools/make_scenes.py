"""Make the pretrained weights `scenes_n`: model n, trained on generated scenes alone.

python -m tools.make_scenes
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from tools.scenes import Species, draw_scene
from tools.shipping import ship
from train import run
from utils.core.images import write_image
from utils.core.instances import Instances
from utils.datasets.formats.shapes.yolo_shapes import shape_rows
from utils.storage.pretrained import SCENES

SPECIES, DEBRIS = 32, 100
SIZE = 256, 256
VAL_SCENES = 100


def write_scenes(folder: Path, count: int) -> None:
    """A data set in YOLO's layout."""
    rng = np.random.default_rng(0)
    species = [Species.draw(rng) for _ in range(SPECIES)]
    debris = [Species.draw(rng) for _ in range(DEBRIS)]
    for split, scenes in (("val", VAL_SCENES), ("train", count)):
        (folder / "labels" / split).mkdir(parents=True)
        for number in range(scenes):
            image, boxes_xyxy, classes = draw_scene(rng, SIZE, species, debris)
            write_image(folder / "images" / split / f"{number}.jpg", image)
            rows = shape_rows(Instances(boxes_xyxy, np.array(classes, int)), SIZE, style=".6f")
            (folder / "labels" / split / f"{number}.txt").write_text(rows)
    names = [f"generated {number}" for number in range(SPECIES)]
    (folder / "data.yaml").write_text(json.dumps({"train": "images/train", "val": "images/val", "names": names}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenes", type=int, default=4000)
    parser.add_argument("--epochs", type=int, default=25)
    parser.add_argument("--out", type=Path, default=SCENES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_scenes(Path(scratch, "scenes"), options.scenes)
        recipe = {"imgsz": SIZE[0], "start_size": 0.5, "epochs": options.epochs}
        recipe |= {"scale": 0.4, "hsv_h": 0.05, "hsv_s": 0.4, "focus": 0, "mosaic": 1}
        trained = run(data=Path(scratch, "scenes"), cfg="n", **recipe, device="cpu", noplots=True, project=scratch)
        ship(Path(trained["weights"]), options.out)


if __name__ == "__main__":
    main()
