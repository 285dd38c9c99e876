"""The pretrained weights that --weights takes by name: published COCO weights, and our own from generated scenes."""

import filecmp
import zipfile
from pathlib import Path
from typing import NamedTuple

from utils.core.extras import require
from utils.core.files import ROOT, cache_folder

SCENES = ROOT / "data" / "scenes_n.safetensors"  # made by tools/make_scenes.py


class Family(NamedTuple):
    title: str
    licence: str
    url: str
    suffix: str
    names: tuple[str, ...]

    def origin(self, path: Path) -> dict[str, str]:
        return {"name": f"{self.title} ({path.name})", "licence": self.licence}


YOLOX = Family(
    "YOLOX",
    "Apache-2.0",
    "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0",
    ".pth",
    tuple(f"yolox_{size}" for size in ("nano", "tiny", "s", "m", "l", "x")),
)
YOLOV5 = Family(
    "YOLOv5",
    "AGPL-3.0, or GPL-3.0 up to v7.0",
    "https://github.com/ultralytics/yolov5/releases/download/v7.0",
    ".pt",
    tuple(f"yolov5{size}{levels}" for levels in ("", "6") for size in "nsmlx"),
)
FAMILIES = [YOLOX, YOLOV5]
# Each of these starts is the model YAML of its name, with these published weights in its detector.
ENCODER_STARTS = {"dino_n": "yolox_nano", "dino_s": "yolox_s"}


def plain_start_name(name: str) -> str:
    return name.lower().replace("-", "_")


def is_scenes(path: Path) -> bool:
    """Whether this file is scenes_n, or a copy of it under any name."""
    return filecmp.cmp(path, SCENES, shallow=False)


def published_weights(name: str) -> Path | None:
    """The file for a bare name such as 'yolox_nano' or 'yolov5s.pt': in the working folder, else in the cache."""
    family, path = _locate(name)
    if family:  # before any download
        require(f"{name} is a checkpoint, not an export. It", "torch")
    if family and path and path.parent != Path() and not _opens(path):
        from utils.storage.downloads import download

        what = f"{family.title}'s COCO weights"
        download(f"{family.url}/{path.name}", path, what, family.licence, opens=_opens, brief=True)
    return path


def is_at_hand(name: str) -> bool:
    """Whether these published or shipped weights can be had with no network. Of an ENCODER_START, its detector's."""
    family, path = _locate(ENCODER_STARTS.get(plain_start_name(name), name))
    return path is not None and (family is None or _opens(path))


def _locate(name: str) -> tuple[Family | None, Path | None]:
    for family in FAMILIES:
        stem = plain_start_name(name).removesuffix(family.suffix)
        if stem in family.names:
            file = Path(stem + family.suffix)
            return family, file if file.is_file() else cache_folder() / "weights" / file
    return None, SCENES if plain_start_name(name) in (SCENES.stem, SCENES.name) else None


def _opens(path: Path) -> bool:
    """Whether it is a whole file from torch.save, which is a zip with a checksum for each member."""
    try:
        with zipfile.ZipFile(path) as zipped:
            return any(name.endswith("data.pkl") for name in zipped.namelist()) and zipped.testzip() is None
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
        return False
