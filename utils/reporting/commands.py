"""Whole commands for the report to offer, which go on from the run or the weights that it is about."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from utils.core.shell import relative_to_working_folder, shell_join
from utils.core.yaml_files import Node
from utils.inference.loading import BACKENDS
from utils.settings.cli import typed_as
from utils.settings.declaring import flag_name
from utils.settings.values import Duration
from utils.storage.run_folders import REQUEST

DATA_KEYS = ("data", "images", "rename", "fixes", "complete_labels", "single_cls")
FIRST_TIME = "10m"  # for weights that have no run to go by
NEW_IMAGES = "path/to/new/images"


@dataclass(frozen=True)
class Commands:
    weights: Path
    settings: Mapping[str, Any]  # the run's plain values, with the keys of the data as the report has used them
    options_file: Path | None = None  # the run's opt.yaml, if it holds those settings
    framing: Mapping[str, Any] = field(default_factory=dict)  # val.py's own size and tiles, which its scores rest on

    def train(self, **changes: object) -> str:
        """The run again, with these changes. What its request left open is chosen anew, to suit them."""
        settings = self.settings
        new_folder = {"exist_ok": "false"} if settings.get("exist_ok") else {}
        if self.options_file and (request := self.options_file.parent / REQUEST).is_file():
            own_model = {"cfg": [""]} if "weights" in changes and settings.get("cfg") else {}  # of the new start
            return _command("train", {"hyp": request, **new_folder, **own_model, **changes})
        if self.options_file and "weights" not in changes:  # an older run has only its choices, which suit its start
            return _command("train", {"hyp": self.options_file, **new_folder, **changes})
        flags = {key: settings.get(key) for key in (*DATA_KEYS, "imgsz", "tile", "keep_classes")}
        is_export = self.weights.suffix.lower() in BACKENDS  # which cannot be trained on
        flags |= {"weights": "auto" if is_export else self.weights, "time": FIRST_TIME}
        if self.options_file:
            flags |= {key: settings.get(key) for key in ("time", "epochs", "device")}
        if settings.get("predict", "boxes") != "boxes":
            flags["predict"] = settings["predict"]
        return _command("train", flags | changes)

    def time(self, factor: float = 1, least_seconds: float = 0) -> dict[str, str]:
        """The change to --time for this many times the work. A run by --epochs takes what it needs."""
        time = self.settings.get("time") if self.options_file else FIRST_TIME
        if not time:
            return {}
        seconds = math.ceil(max(factor * Duration.parse(Node(time, "time")).seconds, least_seconds))
        return {"time": f"{seconds}s" if seconds < 600 and seconds % 60 else f"{math.ceil(seconds / 60)}m"}

    def longer(self, factor: int) -> str:
        return self.train(epochs=factor * (self.settings.get("epochs") or 0), **self.time(factor))

    def val(self, **changes: object) -> str:
        return _command(
            "val",
            {"weights": self.weights, **{key: self.settings.get(key) for key in DATA_KEYS}, **self.framing, **changes},
        )

    def detect(self, **changes: object) -> str:
        return _command("detect", {"weights": self.weights, "source": NEW_IMAGES, **self.framing, **changes})

    def label_more(self) -> str:
        if self.settings.get("predict", "boxes") != "boxes":  # label.py draws no other shapes
            return self.detect(save_dataset="label-studio")
        return _command("label", {"weights": self.weights, "data": NEW_IMAGES, "out": "labelled"})

    def with_fixes(self, file: Path) -> str:
        return self.train(fixes=[*filter(None, self.settings.get("fixes", ())), file])

    def with_merged(self, old: str, new: str) -> str:
        """--rename's pairs all apply at once, so a class that they lead to stays, where it can."""
        pairs = self.settings.get("rename", ())
        if any(pair.endswith(f"={old}") for pair in pairs):
            old, new = new, old
        return self.train(rename=[*pairs, f"{old}={new}"])


def _command(name: str, flags: Mapping[str, object]) -> str:
    words = []
    for key, value in flags.items():
        if value is True:
            words.append(flag_name(key))
        elif value:
            values = value if isinstance(value, list | tuple) else [value]
            words += [flag_name(key), *map(_short, values)]
    return f"{typed_as(name)} {shell_join(words)}"


def _short(value: object) -> str:
    is_path = isinstance(value, Path) or (isinstance(value, str) and Path(value).is_absolute())
    return str(relative_to_working_folder(Path(str(value)))) if is_path else str(value)
