"""Make the demo weights and the sample images in data/, all from generated shapes.

python -m tools.make_demo
"""

import tempfile
from pathlib import Path

import numpy as np

from models.definition import MODELS
from tools.shipping import ship
from train import run
from utils.core.files import SAMPLES
from utils.core.images import write_image
from utils.datasets.shapes import draw_scene
from utils.storage.run_folders import DEMO_WEIGHTS

SEED = 102  # with it, the two images show every class


def main() -> None:
    for number, size in enumerate([(640, 480), (480, 640)], 1):
        image = draw_scene(np.random.default_rng([SEED, number]), size)[0]
        write_image(SAMPLES / f"shapes{number}.jpg", image)
    with tempfile.TemporaryDirectory() as scratch:
        # Narrower than n, and in fp16, to stay under 1 MB.
        cfg = Path(scratch, "demo.yaml")
        cfg.write_text((MODELS / "n.yaml").read_text().replace("width_multiple: 0.25", "width_multiple: 0.18"))
        trained = run(cfg=cfg, epochs=30, imgsz=256, device="cpu", project=scratch)
        ship(Path(trained["weights"]), DEMO_WEIGHTS)


if __name__ == "__main__":
    main()
