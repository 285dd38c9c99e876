"""JSON, XML and numbers, with the place of whatever is wrong in them."""

import json
import math
from typing import Any
from xml.parsers import expat

from utils.core.files import FileError, OverLimit, Place, read_bytes

MAX_BOXES = 20_000  # per image
Document = dict[str, Any]


def check_box_count(count: int, place: Place) -> None:
    if count > MAX_BOXES:
        raise OverLimit(place, f"one image has over {MAX_BOXES:,} boxes, which is the limit. Cut it into parts.")


def parse_number(value: object, place: Place) -> float:
    try:
        number = float(value if type(value) in (int, float) else str(value).replace(",", "."))  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise FileError(place, f"expected a number, but found {str(value)[:40]!r}. Correct it.")
    return number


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

    def start(tag: str, attributes: dict[str, str]) -> None:
        element, parent = Element(tag.lower(), attributes, path, parser.CurrentLineNumber), stack[-1]
        parent.children.append(element)
        stack.append(element)
        if len(parent.children) > MAX_BOXES and parent.tag in ("annotation", "image"):
            check_box_count(len(parent.children) - 100, parent.place)  # a few children are not boxes

    def text(data: str) -> None:
        if not stack[-1].children:
            stack[-1].text += data

    def entity(*_declaration: object) -> None:
        raise OverLimit(Place(path, parser.CurrentLineNumber), "XML entities are not supported. Write the text out.")

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _tag: stack.pop()
    parser.CharacterDataHandler, parser.EntityDeclHandler = text, entity
    try:
        parser.Parse(read_bytes(path), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        reason = f"invalid XML ({error}). Correct it, and save it as UTF-8."
        raise FileError(Place(path, parser.CurrentLineNumber), reason) from None
    finally:
        parser.StartElementHandler = parser.EntityDeclHandler = None  # they hold the parser, and so the whole tree
    return stack[0].children.pop()
