"""What a data YAML says about reading labels, where the label files alone leave it open."""

from collections.abc import Sequence
from dataclasses import dataclass

from utils.core.yaml_files import Node

BOX_COLUMNS = ("cx", "cy", "w", "h")
CORNER_COLUMNS = ("x1", "y1", "x2", "y2")
ANGLE_COLUMNS = ("degrees", "radians")
UNUSED_COLUMNS = ("conf", "track", "skip")


@dataclass(frozen=True)
class LabelRules:
    yaml_path: str = ""  # empty for data with no YAML
    names: Sequence[str] | None = None  # the only classes that labels may have
    columns: Sequence[str] = ()  # the meaning of each value of a YOLO row
    polygons: bool = False  # every long YOLO row is a polygon
    keypoints: bool = False  # a YOLO row's box is followed by points
    crowds: str = ""  # "objects" or "ignore"
    rename: Sequence[Node] = ()  # each is old=new

    @property
    def describes_rows(self) -> bool:
        return bool(self.columns) or self.polygons or self.keypoints

    def how_to_add(self, *lines: str) -> str:
        """The end of a message: how to put one of these lines into the YAML."""
        choice = " or ".join(f"'{line}'" for line in lines)
        if self.yaml_path:
            return f"add the line {choice} to {self.yaml_path}."
        return f"put a data.yaml with the one line {choice} in the data's folder, and give it to --data."


def parse_rules(path: str, keys: dict[str, Node], names: Sequence[str] | None) -> LabelRules:
    columns: Sequence[str] = ()
    polygons = "columns" in keys and keys["columns"].value in ("polygon", "polygons")
    if "columns" in keys and "kpt_shape" in keys:
        raise keys["columns"].error("both 'columns' and 'kpt_shape' describe the rows. Keep one.")
    if "columns" in keys and not polygons:
        columns = _parse_columns(keys["columns"])
    crowds = keys["crowds"].choice(("objects", "ignore")) if "crowds" in keys else ""
    rename = keys["rename"].items() if "rename" in keys else ()
    return LabelRules(path, names, columns, polygons, "kpt_shape" in keys, crowds, rename)


def _parse_columns(node: Node) -> list[str]:
    if not isinstance(node.value, list):
        raise node.expected("'polygon', or a list such as [class, cx, cy, w, h, conf]")
    known = ("class", *BOX_COLUMNS, *CORNER_COLUMNS, *ANGLE_COLUMNS, *UNUSED_COLUMNS)
    columns = [item.choice(known) for item in node.value]
    needed = sorted(name for name in columns if name not in (*ANGLE_COLUMNS, *UNUSED_COLUMNS))
    if needed not in (sorted(["class", *BOX_COLUMNS]), sorted(["class", *CORNER_COLUMNS])):
        raise node.error("'columns' needs class, and either cx, cy, w, h or x1, y1, x2, y2. Name each of them once.")
    return columns
