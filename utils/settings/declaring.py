"""How a setting is declared. Its flag, its help and its line in configs/default.yaml all follow from that."""

from dataclasses import Field, dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Settings:
    """One command's."""


def setting(default: object, meaning: str, heading: str = "") -> Any:
    """`default` is as a user would type it. A `heading` begins a new part of default.yaml."""
    return field(metadata={"default": default, "meaning": meaning, "heading": heading})


def declared(kind: type[Settings]) -> dict[str, Field[Any]]:
    """The settings that are flags, by name."""
    return {each.name: each for each in fields(kind) if each.metadata}


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")
