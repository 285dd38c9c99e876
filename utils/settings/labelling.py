"""The settings of label.py."""

from dataclasses import dataclass
from typing import Annotated

from utils.devices.grammar import DeviceRequest
from utils.settings.declaring import Settings, setting
from utils.settings.values import Count, Range


@dataclass(frozen=True)
class LabelSettings(Settings):
    data: tuple[str, ...] = setting([], "folders of photos, videos, or labelled sets to correct or extend")
    images: tuple[str, ...] = setting([], "folders of a labelled set's images, where they lie apart from the labels")
    out: str | None = setting(None, "the folder of the labelled set: a new one, or one to go on with")
    names: tuple[str, ...] = setting([], "classes to begin with; the page adds and renames them too")
    suggest: Count | None = setting(None, "open no page, and list this many pictures to label next")
    weights: str | None = setting(None, "a model whose boxes are offered from the first picture on")
    device: DeviceRequest = setting("", "for learning: cpu, mps or a GPU's id; empty is the first GPU, else the CPU")
    host: str = setting("127.0.0.1", "address to listen on; any that other machines can reach needs a token")
    port: Annotated[int, Range(0, 65_535)] = setting(8001, "0 takes a free one")
    token: str | None = setting(None, "what the page asks for; null takes LOOKONCE_TOKEN, if set")
