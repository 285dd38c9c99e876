"""The images that the first release found in a data set, for resuming the runs that it stored.

Such a run must go on with the images that it had. The first release differed in three ways:
it listed fewer image formats, it skipped some label files by their names, and it took every Label Studio JSON-MIN task
as an annotated image of its own. Classes and boxes that it misread are covered by `Dataset.earlier_digest`.
"""

import os
from dataclasses import replace
from typing import Any

from utils.datasets.formats.label_studio import LABEL_STUDIO, Tasks
from utils.datasets.formats.registry import FORMATS, Formats
from utils.datasets.labels.builder import Builder
from utils.datasets.labels.disk import RARE_IMAGE_SUFFIXES, Disk, fold, stem
from utils.datasets.labels.records import SPLIT_WORDS


class FirstReleaseDisk(Disk):
    """Hides the files that the first release did not see."""

    def files(self, folder: str) -> list[str]:
        return [name for name in super().files(folder) if os.path.splitext(name)[1].lower() not in RARE_IMAGE_SUFFIXES]

    def walk(self, top: str) -> list[str]:
        # Not hidden from `files`: a label file that was looked up by its image's name was read, whatever its name.
        return [path for path in super().walk(top) if not _was_taken_for_a_note(path)]


def first_release_formats() -> Formats:
    label_studio = replace(LABEL_STUDIO, read=_read_every_task)
    return [label_studio if label_format is LABEL_STUDIO else label_format for label_format in FORMATS]


def _was_taken_for_a_note(path: str) -> bool:
    name = fold(os.path.basename(path))
    return name.endswith(".txt") and (stem(name) in SPLIT_WORDS or name.startswith(("readme", "license", "licence")))


def _read_every_task(builder: Builder, source: str, tasks_by_file: dict[str, Tasks]) -> None:
    marked = {
        path: [_as_distinct_and_annotated(task, index) for index, task in enumerate(tasks)]
        for path, tasks in tasks_by_file.items()
    }
    LABEL_STUDIO.read(builder, source, marked)


def _as_distinct_and_annotated(task: dict[str, Any], index: int) -> dict[str, Any]:
    is_full_json = "data" in task
    return task if is_full_json else task | {"id": index, "annotator": 1, "was_cancelled": False}
