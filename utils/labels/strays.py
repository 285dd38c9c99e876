"""Pictures in a rarer format that lie in a data set without being part of it."""

import os
from collections.abc import Iterable, Sequence

from utils.core.image_formats import FIRST_RELEASE_IMAGE_SUFFIXES
from utils.core.images import IMAGE_SUFFIXES

RARER_SUFFIXES = frozenset(IMAGE_SUFFIXES) - frozenset(FIRST_RELEASE_IMAGE_SUFFIXES)


def without_originals(names: Sequence[str]) -> list[str]:
    """A folder's names, without such as a.heic where a.jpg is there too: the labels are for the converted copy."""
    parts = [os.path.splitext(name.lower()) for name in names]
    common_stems = {stem for stem, suffix in parts if suffix in FIRST_RELEASE_IMAGE_SUFFIXES}
    return [
        name
        for name, (stem, suffix) in zip(names, parts, strict=True)
        if suffix not in RARER_SUFFIXES or stem not in common_stems
    ]


def stray_suffixes(labelled_images: Iterable[str]) -> tuple[str, ...]:
    """The rarer formats that no labelled image has. A demo.gif among JPEGs is not a background."""
    used = {os.path.splitext(path)[1].lower() for path in labelled_images}
    return tuple(RARER_SUFFIXES - used) if used else ()
