"""The value of `sources`: cameras by name, each with its own lines and zones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from utils.core.yaml_files import Node
from utils.settings.regions import Lines, Regions, Zones
from utils.settings.values import ParsedValue

Anchor = Literal["center", "bottom"]

MAX_CAMERAS, MAX_NAME_LENGTH = 64, 60
KEYS = ("source", "line", "zone", "anchor")
EXAMPLE = "sources: {door: {source: rtsp://camera/live, line: [0.5, 0, 0.5, 1]}}"


@dataclass(frozen=True)
class Camera:
    name: str
    address: str = field(repr=False)  # it may hold a password
    place: str  # where the address was written, for messages
    own_settings: Mapping[str, Regions | str] = field(hash=False)  # they replace those of the whole run


@dataclass(frozen=True)
class Cameras(ParsedValue):
    cameras: tuple[Camera, ...]

    @classmethod
    def parse(cls, node: Node) -> Cameras:
        entries = _entries(node)
        if len(entries) > MAX_CAMERAS:
            raise node.error(f"has {len(entries):,} sources, and the limit is {MAX_CAMERAS}. Start several runs.")
        return cls(" ".join(entries), tuple(_camera(name, entry) for name, entry in entries.items()))


def merged_cameras(nodes: Sequence[Node]) -> Node:
    """A later file adds to a camera of the same name. So one file may hold the addresses, and another the lines."""
    merged: dict[str, Node] = {}
    for node in nodes:
        for name, entry in _entries(node).items():
            earlier = merged[name].mapping() if name in merged else {}
            merged[name] = Node(earlier | entry.mapping(KEYS), entry.place)
    return Node(merged, nodes[-1].place)


def _entries(node: Node) -> dict[str, Node]:
    """Each camera's keys, by its name. No message repeats a value, which may hold a password."""
    if not node.is_null and not isinstance(node.value, dict):
        raise node.error(f"expected each source under its name, in a --hyp file's `detect` section: {EXAMPLE}")
    entries = {}
    for name, entry in node.mapping().items():
        if not (0 < len(name.strip()) <= MAX_NAME_LENGTH and name.isprintable()) or "://" in name or "@" in name:
            raise entry.error(f"a source's name has 1 to {MAX_NAME_LENGTH} characters, and is no address: {EXAMPLE}")
        if isinstance(entry.value, dict) and any("@" in key or "/" in key for key in entry.value):
            raise entry.error(
                f"'{name}' has a part of an address as a key. Write `source: `, and the address in quotes."
            )
        is_only_address = isinstance(entry.value, str) and not entry.is_null
        entries[name] = Node({"source": entry}, entry.place) if is_only_address else entry
    return entries


def _camera(name: str, entry: Node) -> Camera:
    keys = entry.mapping(KEYS)
    if "source" not in keys or keys["source"].is_null or not keys["source"].text().strip():
        raise entry.error(f"'{name}' has no source. Give it one, or check its name: {EXAMPLE}")
    own: dict[str, Regions | str] = {}
    if "line" in keys:
        own["line"] = Lines.parse(keys["line"])
    if "zone" in keys:
        own["zone"] = Zones.parse(keys["zone"])
    if "anchor" in keys:
        own["anchor"] = keys["anchor"].choice(get_args(Anchor))
    return Camera(name, keys["source"].text().strip(), f"{keys['source'].place}:", own)
