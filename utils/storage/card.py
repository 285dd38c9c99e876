"""What must be known about a model to run it. An export carries this in its metadata; docs/formats.md describes it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from utils.core.geometry.task_spec import ONLY_BOXES, TaskSpec
from utils.core.input_spec import OWN_RANGE, InputSpec
from utils.core.migrations import FORMATS, migrated
from utils.errors import InputError
from utils.storage.preprocessing import preprocessing, read_preprocessing

OTHERS_TASK_NAMES = {"boxes": "detect", "masks": "segment", "oriented": "obb", "keypoints": "pose"}
METADATA_KEY = "lookonce"
EXPORTED_SETTINGS = (
    "split_digest",
    "val_is_unseen",
    "single_cls",
    "tile",
    "tile_overlap",
    "val",
    "seen_images",
)


@dataclass(frozen=True)
class LookCard:
    """Describes a model's second look."""

    classes: list[int]  # those that it has learnt
    most_crops: int  # of an image, which bounds its cost
    trust: list[float]  # for each class: the weight of its score, in a geometric mean with the detector's
    full_sureness: float  # a shape that it is less sure of lowers its detection's confidence
    thresholds_without: dict[str, float]  # the model's thresholds where it is left out
    network: str = field(default="", repr=False)  # in an export: a second exported file, in base64


@dataclass(frozen=True)
class ModelCard:
    names: tuple[str, ...]
    stride: int
    imgsz: int
    centered: bool = False
    origins: list[dict[str, str]] = field(default_factory=list)
    fingerprint: str = ""  # of the data that it was trained on
    settings: dict[str, Any] = field(default_factory=dict)  # of that run
    thresholds: dict[str, float] = field(default_factory=dict)  # by class name
    size: tuple[int, int] | None = None  # the input's width and height, where they are fixed
    task: TaskSpec = ONLY_BOXES
    input_spec: InputSpec = OWN_RANGE
    second_look: LookCard | None = None
    # The rest describe an export.
    batch_size: int | None = None
    precision: str = "fp32"
    layout: str = "yolov5"
    nms: dict[str, Any] | None = None  # the settings of the NMS inside it

    @property
    def tile(self) -> int:
        """The side of the tiles that it was trained on; 0 for none."""
        return int(self.settings.get("tile") or 0)

    def max_det(self, ordinary: int) -> int:
        """The most boxes to keep in an image: more than the `ordinary` limit if its run's images needed that."""
        return max(ordinary, self.settings.get("val", {}).get("max_det") or 0)

    def without_look(self) -> ModelCard:
        return (
            replace(self, second_look=None, thresholds=self.second_look.thresholds_without)
            if self.second_look
            else self
        )

    def metadata(self) -> dict[str, str]:
        """Beside ours, the keys that programs written for YOLOv5 and YOLOv8 read."""
        own = vars(self) | {"format": FORMATS["export"], "task": self.task.to_dict()}
        own["preprocessing"] = preprocessing(self.centered, self.input_spec)
        own["second_look"] = self.second_look and vars(self.second_look)
        del own["centered"], own["input_spec"]
        # An export is handed on, so it does not tell where the data lay.
        own["settings"] = {key: self.settings[key] for key in EXPORTED_SETTINGS if key in self.settings}
        return {
            METADATA_KEY: json.dumps(own),
            "names": repr(dict(enumerate(self.names))),
            "stride": str(self.stride),
            "imgsz": str(list(reversed(self.size or (self.imgsz, self.imgsz)))),
            "batch": str(self.batch_size or 1),
            "task": OTHERS_TASK_NAMES[self.task.name],
            **({"kpt_shape": str([self.task.keypoints.count, 3])} if self.task.keypoints else {}),
        }

    @classmethod
    def read(cls, text: str | bytes | None, path: Path) -> ModelCard:
        advice = "Make it again with export.py, which takes YOLOv5's and YOLOX's checkpoints too."
        if not text:
            raise InputError(f"{path}: is cut off, or was not exported by Lookonce: it has no metadata. {advice}")
        try:
            stored = json.loads(text)
            stored = migrated("export", stored.pop("format"), stored, path)
            stored |= read_preprocessing(stored.pop("preprocessing"))
            stored["task"] = TaskSpec.from_dict(stored["task"])
            stored["names"], stored["size"] = tuple(stored["names"]), stored["size"] and tuple(stored["size"])
            stored["second_look"] = stored.get("second_look") and LookCard(**stored["second_look"])
            return cls(**stored)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path}: its metadata is damaged. {advice}") from None
