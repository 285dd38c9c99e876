"""The model card inside an ONNX or MindIR file. Both are protobuf messages.

It is read without the onnx package, which a deployment with only OpenCV or OpenVINO does not have.
"""

from collections.abc import Iterator
from pathlib import Path

from utils.core.files import read_bytes
from utils.storage.card import METADATA_KEY, ModelCard

# Protobuf's field numbers.
ONNX_METADATA_FIELD = 14
KEY_FIELD, VALUE_FIELD = 1, 2  # of an entry of that metadata
MINDIR_CARD_FIELD = 2047  # MindIR has no metadata, so the card is a field that its reader passes over
# Protobuf's wire types.
VARINT, LENGTH_DELIMITED = 0, 2


def onnx_card(path: Path) -> ModelCard:
    entries = [dict(_fields(content)) for number, content in _fields(read_bytes(path)) if number == ONNX_METADATA_FIELD]
    metadata = {entry.get(KEY_FIELD): entry.get(VALUE_FIELD) for entry in entries}
    return ModelCard.read(metadata.get(METADATA_KEY.encode()), path)


def mindir_card(path: Path) -> ModelCard:
    return ModelCard.read(dict(_fields(read_bytes(path))).get(MINDIR_CARD_FIELD), path)


def mindir_card_field(card: ModelCard) -> bytes:
    """To be appended to a MindIR file."""
    content = card.metadata()[METADATA_KEY].encode()
    return _varint_bytes(MINDIR_CARD_FIELD << 3 | LENGTH_DELIMITED) + _varint_bytes(len(content)) + content


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the content of each length-delimited field, up to the first damage."""
    position = 0
    while position < len(message):
        tag, position = _read_varint(message, position)
        value, position = _read_varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == LENGTH_DELIMITED:
            yield number, message[position : position + value]
            position += value
        elif wire_type != VARINT:
            return


def _read_varint(message: bytes, position: int) -> tuple[int, int]:
    """The number at this position, and the position after it."""
    value = 0
    for index, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        position += 1
        if byte < 0x80:
            break
    return value, position


def _varint_bytes(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint_bytes(value >> 7)
