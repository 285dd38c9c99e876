"""Turn --source into a list of image files."""

import glob
from collections.abc import Sequence
from pathlib import Path

from utils.errors import InputError
from utils.files import ROOT, typed_path, visible_files
from utils.images import IMAGE_SUFFIXES, is_image
from utils.logs import warn

SAMPLES = ROOT / "data" / "images"
KINDS = f"Give image files ({' '.join(IMAGE_SUFFIXES)}), a folder of them, or a glob such as 'photos/**/*.jpg'."


def list_sources(sources: Sequence[str]) -> list[Path]:
    """Files, folders (not their subfolders) and globs. An image named twice counts once."""
    images: dict[Path, None] = {}
    for source in sources or [str(SAMPLES)]:
        path = typed_path(source)
        # A path that exists is taken literally, even with brackets in its name.
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        if not matches:
            raise InputError(f"--source {source}: no such file or folder. {KINDS}")
        files = dict.fromkeys(file for each in matches for file in (visible_files(each) if each.is_dir() else [each]))
        others = [file for file in files if not is_image(file)]
        if len(others) == len(files):
            raise InputError(f"--source {source}: {'holds no' if path.is_dir() else 'is not an'} image. {KINDS}")
        if others:
            warn(f"{source}: passing over {len(others)} files that are not images, such as {others[0].name}.")
        images |= dict.fromkeys(filter(is_image, files))
    return list(images)
