"""A page with its scripts and styles inside it, so that it needs no further request, and the headers that guard it."""

import re
from pathlib import Path

PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src blob: data:; connect-src 'self'"
)
# Nothing is kept in a cache, and another site's page cannot show a picture with an <img>, which sends no Origin.
PRIVATE = {"Cache-Control": "no-store", "Cross-Origin-Resource-Policy": "same-origin"}
REPORT_FOLDER = Path(__file__).parents[1] / "reporting" / "page"


def inlined(page: Path) -> str:
    """/*name.js*/ and /*name.css*/ stand for the file of that name: beside the page, or else the report's."""

    def content(mark: re.Match[str]) -> str:
        own = page.with_name(mark[1])
        return (own if own.exists() else REPORT_FOLDER / mark[1]).read_text("utf-8")

    return re.sub(r"/\*(\w+\.(?:js|css))\*/", content, page.read_text("utf-8"))
