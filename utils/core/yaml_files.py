"""YAML as a tree of values that remember their line.

Scalars stay as typed until the reader asks for a type. So `1e-3` is a number where a number is wanted, a class
named `no` or `007` keeps its name, and nothing is ever evaluated.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import yaml

from utils.core.files import read_text
from utils.errors import InputError, suggest

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000  # counted after aliases are expanded
MAX_BRACKETS = 50
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Node:
    value: str | list[Node] | dict[str, Node]
    place: str  # starts every message about this value: "hyp.yaml:3", or a flag's name
    is_null: bool = False

    @classmethod
    def of(cls, value: object, place: str) -> Node:
        """Wrap a flag's value, so that it is checked exactly as a file's is."""
        if isinstance(value, list | tuple):
            return cls([cls.of(item, place) for item in value], place)
        if isinstance(value, dict):
            return cls({str(key): cls.of(item, place) for key, item in value.items()}, place)
        return cls("" if value is None else str(value), place, value is None)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    def expected(self, what: str) -> InputError:
        if isinstance(self.value, str):
            return self.error(f"expected {what}, but found {repr(self.value) if self.value else 'nothing'}.")
        return self.error(f"expected {what}, but found a {'list' if isinstance(self.value, list) else 'mapping'}.")

    def mapping(self, known: Collection[str] | None = None) -> dict[str, Node]:
        if self.is_null:
            return {}
        if not isinstance(self.value, dict):
            raise self.expected("lines of 'key: value', with a space after the colon")
        for key, node in self.value.items():
            if known is not None and key not in known:
                raise node.error(f"unknown key {key!r}. {suggest(key, known)}")
        return self.value

    def sequence(self) -> list[Node]:
        if not isinstance(self.value, list):
            raise self.expected("a list")
        return self.value

    def one_or_many(self) -> list[Node]:
        return self.value if isinstance(self.value, list) else [self]

    def items(self) -> list[Node]:
        """Of a setting that takes several values. {cat: 0.3} is a natural way to write cat=0.3."""
        if isinstance(self.value, dict):
            return [
                Node(f"{key}={'' if item.is_null else item.text()}", item.place) for key, item in self.value.items()
            ]
        if isinstance(self.value, list):
            return [item for node in self.value for item in (node.items() if isinstance(node.value, dict) else [node])]
        return [] if self.is_null else [self]

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.expected("one value")
        return self.value

    def number(self) -> float:
        try:
            number = float(self.text())
        except ValueError:
            raise self.expected("a number such as 0.5") from None
        if not math.isfinite(number):
            raise self.expected("a finite number")
        return number

    def integer(self) -> int:
        base = 16 if self.text().lower().startswith("0x") else 10  # as an address is written
        try:
            return int(self.text().removesuffix(".0"), base)
        except ValueError:
            raise self.expected("a whole number") from None

    def boolean(self) -> bool:
        if self.text().lower() not in BOOLEANS:
            raise self.expected("true or false")
        return BOOLEANS[self.text().lower()]

    def choice(self, choices: Collection[str]) -> str:
        for choice in choices:
            if choice.lower() == self.text().lower():
                return choice
        raise self.error(f"unknown value '{self.text()}'. {suggest(self.text(), choices)}")


class _Loader(yaml.SafeLoader):
    def fetch_flow_collection_start(self, kind: type) -> None:
        if self.flow_level > MAX_BRACKETS:  # the scanner's time grows with the square of the depth
            raise RecursionError
        super().fetch_flow_collection_start(kind)


def read_yaml(path: Path) -> Node:
    try:
        root = yaml.compose(read_text(path, MAX_BYTES), Loader=_Loader)
        return _Converter(path).convert(root, 1) if root else Node.of(None, str(path))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        raise InputError(
            f"{path}:{line}: invalid YAML: {error.problem}{context}. "
            "Check brackets and quotes, and use plain spaces (not tabs or no-break spaces) to indent and after colons."
        ) from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path}: is not UTF-8 text (at position {error.position}). Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply, or an alias contains itself. Flatten it.") from None


class _Converter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0

    def convert(self, node: yaml.Node, line: int) -> Node:
        place = f"{self.path}:{line}"
        self.count += 1
        if self.count > MAX_VALUES:
            raise InputError(f"{self.path}: expands to over {MAX_VALUES:,} values. Remove the nested aliases.")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise InputError(f"{place}: the tag {node.tag} is not supported. Write a plain value.")
        if isinstance(node, yaml.SequenceNode):
            return Node([self.convert(item, item.start_mark.line + 1) for item in node.value], place)
        if isinstance(node, yaml.MappingNode):
            return Node(self._entries(node), place)
        return Node(node.value, place, node.tag.endswith(":null"))

    def _entries(self, node: yaml.MappingNode) -> dict[str, Node]:
        """A mapping's own keys win over those that `<<` merges in, and of those the earlier win."""
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key_node, value_node in node.value:
            key_line = key_node.start_mark.line + 1
            key, value = self.convert(key_node, key_line), self.convert(value_node, key_line)
            if key_node.tag.endswith(":merge"):
                for source in value.one_or_many():
                    if not isinstance(source.value, dict):
                        raise key.error("'<<' merges mappings only. Give it the alias of one, as in: <<: *defaults")
                    for name, item in source.value.items():
                        merged.setdefault(name, item)
            elif key.text() in own:
                raise key.error(f"'{key.text()}' is already set at {own[key.text()].place}. Keep one.")
            else:
                own[key.text()] = value
        return merged | own
