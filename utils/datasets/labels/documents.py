"""JSON, XML, text files and numbers, with the place of whatever is wrong in them."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any
from xml.parsers import expat

from utils.core.csv_files import parse_number
from utils.core.files import FileError, OverLimit, Place, read_bytes, read_text
from utils.datasets.labels.disk import Disk, fold, stem
from utils.datasets.labels.records import SPLIT_WORDS

MAX_BOXES = 20_000  # per image
CLASS_LIST_NAMES = ("classes.txt", "labels.txt", "label_list.txt", "class_names.txt", "predefined_classes.txt")
NOTE_NAMES = ("readme", "license", "licence")

Document = dict[str, Any]


def check_box_count(count: int, place: Place) -> None:
    if count > MAX_BOXES:
        raise OverLimit(place, f"one image has over {MAX_BOXES:,} boxes, which is the limit. Cut it into parts.")


def read_head(path: str, length: int = 512) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(length)
    except OSError:
        return read_bytes(path)  # which raises, with the reason


def starts_with_numbers(path: str) -> bool:
    """Whether the first row of a text file, after any comments, is five or more numbers."""
    try:
        lines = [line.strip() for line in read_text(path)[:2000].splitlines()]
    except FileError:
        return False
    first_row = next((line for line in lines if line and not line.startswith("#")), "")
    return bool(re.match(r"\d[\d.]*([\s,;]+[\d.e-]+){4}", first_row))


def is_label_text(disk: Disk, path: str) -> bool:
    """Whether this is a .txt file of labels. If its name suggests a list or a note, its content decides."""
    name = fold(os.path.basename(path))
    if not name.endswith(".txt") or name in CLASS_LIST_NAMES:
        return False
    if stem(name) in SPLIT_WORDS or stem(name) in NOTE_NAMES:
        return starts_with_numbers(disk.watch(path))
    if name.startswith(NOTE_NAMES):  # such as license_plate_7.txt, which is empty for a background image
        return starts_with_numbers(disk.watch(path)) or (os.path.isfile(path) and os.path.getsize(path) == 0)
    return True


def label_texts(disk: Disk, paths: Sequence[str]) -> list[str]:
    return [path for path in paths if is_label_text(disk, path)]


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except json.JSONDecodeError as error:
        reason = f"invalid JSON ({error.msg}). Correct it, or export it again."
        raise FileError(Place(path, error.lineno), reason) from None
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"cannot be read as JSON ({error}). Save it as UTF-8, or export it again.") from None


def member(entry: object, key: str, kind: Any, place: Place, default: Any = None) -> Any:
    """A value of a JSON object, which must be of this type. With a `default`, it may be absent or null."""
    value = entry.get(key) if isinstance(entry, dict) else None
    if value is None and isinstance(entry, dict):
        value = default
    if not isinstance(value, kind):
        raise FileError(place, f"has no valid '{key}'. Add it, or remove the entry.")
    return value


class Element:
    """An XML element that knows its line, which ElementTree's do not."""

    __slots__ = ("attributes", "children", "file", "line", "tag", "text")

    def __init__(self, tag: str, attributes: dict[str, str], file: str, line: int) -> None:
        self.tag, self.attributes, self.file, self.line = tag, attributes, file, line
        self.text = ""
        self.children: list[Element] = []

    @property
    def place(self) -> Place:
        return Place(self.file, self.line)

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def optional(self, tag: str) -> str:
        return next((child.text.strip() for child in self.all(tag)), "")

    def required(self, tag: str) -> "Element":
        found = [child for child in self.children if child.tag == tag and (child.children or child.text.strip())]
        if len(found) != 1:
            raise FileError(self.place, f"<{self.tag}> needs one <{tag}> with a value, but has {len(found)}.")
        return found[0]

    def attribute(self, name: str) -> str:
        if not self.attributes.get(name, "").strip():
            raise FileError(self.place, f"<{self.tag}> has no '{name}'. Add it, or export the file again.")
        return self.attributes[name].strip()

    def numbers(self, *names: str) -> list[float]:
        return [parse_number(self.attribute(name), self.place) for name in names]


def read_xml(path: str) -> Element:
    parser = expat.ParserCreate()
    parser.buffer_text = True
    stack = [Element("", {}, path, 0)]

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        element = Element(tag.lower(), attributes, path, parser.CurrentLineNumber)
        parent = stack[-1]
        parent.children.append(element)
        stack.append(element)
        if len(parent.children) > MAX_BOXES and parent.tag in ("annotation", "image"):
            check_box_count(len(parent.children) - 100, parent.place)  # a few children are not boxes

    def add_text(data: str) -> None:
        if not stack[-1].children:
            stack[-1].text += data

    def refuse_entity(*_declaration: object) -> None:
        raise OverLimit(Place(path, parser.CurrentLineNumber), "XML entities are not supported. Write the text out.")

    parser.StartElementHandler = start_element
    parser.EndElementHandler = lambda _tag: stack.pop()
    parser.CharacterDataHandler = add_text
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(read_bytes(path), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        reason = f"invalid XML ({error}). Correct it, and save it as UTF-8."
        raise FileError(Place(path, parser.CurrentLineNumber), reason) from None
    finally:
        parser.StartElementHandler = parser.EntityDeclHandler = None  # they hold the parser, and so the whole tree
    return stack[0].children.pop()
