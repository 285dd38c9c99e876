"""Build hooks. The wheel puts everything under `lookonce`, so that it lives beside a user's own utils and models."""

import re
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

ROOT = Path(__file__).resolve().parents[1]  # also when runtime/ is built, whose wheel has the same files
COMMANDS = ("train", "val", "detect", "serve", "export", "check", "doctor", "label")
PACKAGES = ("models", "utils")
# Not all of data/: users keep their own data sets there.
ASSETS = (
    *("configs/**/*.yaml", "data/demo.safetensors", "data/scenes_n.safetensors", "data/images/shapes*.jpg"),
    *("data/BCCD.yaml", "data/VOC.yaml", "data/coco.yaml", "requirements.txt", "LICENSE"),
    *(f"utils/**/*.{suffix}" for suffix in ("html", "css", "js", "mjs")),
)
OWN_IMPORT = re.compile(rf"^( *from )((?:{'|'.join(COMMANDS + PACKAGES)})[. ])", re.MULTILINE)


class Requirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        lines = (ROOT / "requirements.txt").read_text().splitlines()
        metadata["dependencies"] = [line for line in lines if line and not line.startswith("#")]


class PrefixImports(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("Lookonce has no editable install. In a checkout, run `python train.py` as it is.")
        self._staging = tempfile.TemporaryDirectory()
        modules = {"__init__.py": ROOT / "lookonce.py", "__main__.py": ROOT / "lookonce.py"}
        for pattern in [f"{name}.py" for name in COMMANDS] + [f"{name}/**/*.py" for name in PACKAGES]:
            modules |= {path.relative_to(ROOT).as_posix(): path for path in ROOT.glob(pattern)}
        for name, source in modules.items():
            staged = Path(self._staging.name, name)
            staged.parent.mkdir(parents=True, exist_ok=True)
            staged.write_text(OWN_IMPORT.sub(r"\1lookonce.\2", source.read_text("utf-8")), "utf-8")
            build_data["force_include"][str(staged)] = f"lookonce/{name}"
        for path in (path for pattern in ASSETS for path in ROOT.glob(pattern)):
            build_data["force_include"][str(path)] = f"lookonce/{path.relative_to(ROOT).as_posix()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._staging.cleanup()
