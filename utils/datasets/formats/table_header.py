"""What the columns of a CSV of boxes mean, from its header or else from its first row."""

import re
from typing import NamedTuple

from utils.core.csv_files import Table, plain_title
from utils.core.files import FileError, Place
from utils.core.images import IMAGE_SUFFIXES

# As plain titles. Earlier ones win.
TITLES = {
    "image": ("filename", "imageid", "imagename", "imagepath", "image", "file", "filepath", "path"),
    "class": ("class", "classname", "labelname", "label", "category", "name", "categoryname", "classid", "categoryid"),
    "xmin": ("xmin", "x1", "left", "bboxleft"),
    "ymin": ("ymin", "y1", "top", "bboxtop"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "x": ("x", "bboxx", "boxx"),
    "y": ("y", "bboxy", "boxy"),
    "cx": ("cx", "xc", "xcenter", "centerx", "xcentre", "centrex"),
    "cy": ("cy", "yc", "ycenter", "centery", "ycentre", "centrey"),
    "w": ("bboxwidth", "boxwidth", "bboxw", "boxw", "w"),
    "h": ("bboxheight", "boxheight", "bboxh", "boxh", "h"),
    "bbox": ("bbox", "box", "boundingbox"),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "split": ("split", "subset", "set"),
    "crowd": ("isgroupof", "iscrowd"),
    "angle": ("rotation", "angle"),
}
NO_CLASSES = ("", "id", "index", "source", "area")  # titles of other columns that cannot be the class
CORNERS = ("xmin", "ymin", "xmax", "ymax")
USUAL_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"

XYXY, XYWH, CXCYWH = "xmin,ymin,xmax,ymax", "xmin,ymin,w,h", "cx,cy,w,h"
# The columns that can hold a box, and what its numbers may then be, the likeliest first.
BOXES = {
    CORNERS: (XYXY,),
    ("xmin", "ymin", "w", "h"): (XYWH,),
    ("cx", "cy", "w", "h"): (CXCYWH,),
    ("x", "y", "w", "h"): (XYWH, CXCYWH),
    ("bbox",): (XYWH, XYXY),
}


class TableHeader(NamedTuple):
    line: int  # 0 where there is none
    titles: list[str]
    columns: dict[str, int]
    box_keys: tuple[str, ...] = ()  # none in Label Studio's CSV
    layouts: tuple[str, ...] = ()

    @property
    def is_open_images(self) -> bool:
        return {"imageid", "labelname"} <= set(self.titles) and self.box_keys == CORNERS


def find_header(table: Table) -> TableHeader | None:
    """None for a table of something else. One that comes close is refused, with what it lacks."""
    for place, cells in table.head():
        if header := _header(place, list(map(plain_title, cells))):
            return header
    return _header_for_row(next((cells for _, cells in table.head() if any(cells[1:])), []))


def _header(place: Place, titles: list[str]) -> TableHeader | None:
    assert place.line
    if {"annotationid", "annotator"} <= set(titles) and not {"xmin", "x1", "x", "bbox"} & set(titles):
        return TableHeader(place.line, titles, {})
    found = {key: next((name for name in names if name in titles), "") for key, names in TITLES.items()}
    if not (found["xmax"] or found["w"] or found["bbox"]) and found["width"] == "width":  # it is the box's
        found |= {"w": "width", "h": found["height"], "width": "", "height": ""}
    columns = {key: titles.index(name) for key, name in found.items() if name}
    box_keys = next((keys for keys in BOXES if set(keys) <= set(columns)), CORNERS)
    missing = [key for key in ("image", "class", *box_keys) if key not in columns]
    if missing == ["class"] and set(titles) <= {*found.values(), *NO_CLASSES}:
        missing = []
    if not missing:
        if repeated := [name for name in found.values() if name and titles.count(name) > 1]:
            raise FileError(place, f"has two columns named '{repeated[0]}'. Remove one.")
        return TableHeader(place.line, titles, columns, box_keys, BOXES[box_keys])
    if len(missing) <= (2 if box_keys == CORNERS else 1):
        lacking = " or ".join(f"'{TITLES[key][0]}'" for key in missing)
        raise FileError(place, f"has no column {lacking}. The usual header is {USUAL_HEADER}")
    return None


def _header_for_row(cells: list[str]) -> TableHeader | None:
    """For a table with no header: an image, and then four numbers with a class name before or after them."""
    kinds = "".join("n" if re.fullmatch(r"-?[\d.,]+", cell) else "t" for cell in cells)
    titles = {"tnnnnt": ["image", *CORNERS, "class"], "ttnnnn": ["image", "class", *CORNERS]}.get(kinds)
    if not titles or not cells[0].lower().endswith(IMAGE_SUFFIXES):
        return None
    return TableHeader(0, titles, {key: index for index, key in enumerate(titles)}, CORNERS, (XYXY, XYWH))
