"""Hand a part only the settings that it uses."""

from dataclasses import fields
from typing import Any, TypeVar

from utils.settings.schema import Settings

Subset = TypeVar("Subset")


def subset_of(settings: Settings, kind: type[Subset]) -> Subset:
    """An instance of the dataclass `kind`, in which each field holds the setting of the same name."""
    dataclass: Any = kind
    return kind(**{field.name: getattr(settings, field.name) for field in fields(dataclass)})
