"""A page with its scripts and styles inside it, so that it needs no further request."""

import re
from pathlib import Path

PAGE_FOLDER = Path(__file__).with_name("page")


def inlined(page: Path) -> str:
    """/*name.js*/ and /*name.css*/ stand for the file of that name: beside the page, or else the report's."""

    def content(mark: re.Match[str]) -> str:
        own = page.with_name(mark[1])
        return (own if own.exists() else PAGE_FOLDER / mark[1]).read_text("utf-8")

    return re.sub(r"/\*(\w+\.(?:js|css))\*/", content, page.read_text("utf-8"))
