"""Between a setting's text and its typed value, in both directions."""

from dataclasses import fields
from typing import Annotated, Any, Literal, get_args, get_origin

from utils.core.credentials import without_secrets
from utils.core.yaml_files import Node
from utils.devices.grammar import DeviceRequest, parse_device
from utils.settings.declaring import Settings
from utils.settings.schema import Scoring
from utils.settings.values import ParsedValue, TileSize


def convert(node: Node, kind: Any) -> Any:
    """The value of a setting whose declared type is `kind`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if Literal["auto"] in arguments and node.text().lower() == "auto":
        return "auto"
    if type(None) in arguments:
        return None if node.is_null else convert(node, arguments[0])
    if origin is Annotated:
        value, rule = convert(node, arguments[0]), arguments[1]
        rule.check(value, node)
        return value
    if origin is Literal:
        return node.choice(arguments)
    if origin is tuple:
        return tuple(convert(item, arguments[0]) for item in node.items())
    if kind is DeviceRequest:  # `device: [0, 1]` is a natural way to write 0,1
        return parse_device(",".join(item.text() for item in node.one_or_many()))
    if issubclass(kind, ParsedValue):
        return kind.parse(node)
    return {bool: node.boolean, int: node.integer, float: node.number, str: node.text}[kind]()


def plain_values(settings: Settings) -> dict[str, Any]:
    """The settings as a file holds them: text, numbers and tuples of those."""
    return without_secrets({field.name: _plain(getattr(settings, field.name)) for field in fields(settings)})


def _plain(value: object) -> object:
    if isinstance(value, Scoring):
        return dict(vars(value))
    if isinstance(value, TileSize) and value.pixels is not None:
        return value.pixels
    if isinstance(value, ParsedValue | DeviceRequest):
        return value.text
    if isinstance(value, tuple):
        return tuple(_plain(item) for item in value)
    return value
