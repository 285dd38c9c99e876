"""The label formats that Lookonce knows. A new format is one file, and one line in this list."""

from typing import Any

from utils.datasets.formats.coco import COCO
from utils.datasets.formats.cvat import CVAT
from utils.datasets.formats.darknet import DARKNET
from utils.datasets.formats.dota import DOTA
from utils.datasets.formats.format import Format
from utils.datasets.formats.label_studio import LABEL_STUDIO
from utils.datasets.formats.labelme import LABELME
from utils.datasets.formats.tables import TABLES
from utils.datasets.formats.voc import VOC
from utils.datasets.formats.yolo import YOLO

# In order of preference: of several formats in one folder, the first is read.
FORMATS: list[Format[Any]] = [
    COCO,
    VOC,
    CVAT,
    DARKNET,
    YOLO,
    DOTA,
    LABELME,
    LABEL_STUDIO,
    TABLES,
]


def label_suffixes() -> tuple[str, ...]:
    return tuple(dict.fromkeys(suffix for label_format in FORMATS for suffix in label_format.suffixes))


def formats_hint() -> str:
    """The end of a message about data that cannot be read."""
    titles = ", ".join(label_format.title for label_format in FORMATS)
    return f"Give a YAML, a folder, an annotation file or an archive, in one of these formats: {titles}."
