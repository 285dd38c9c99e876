"""What a data set holds and what is wrong with it, as text for the terminal."""

from collections.abc import Sequence
from typing import Any

from utils.core.geometry.task_spec import SHAPE_TITLES
from utils.core.logs import log
from utils.datasets.findings import box_counts
from utils.datasets.image_findings import Decode, decodes
from utils.datasets.labels.problems import TITLES, Problem
from utils.datasets.labels.records import SPLITS, Dataset, all_labels
from utils.datasets.splits import has_train_and_val

LEVELS = {"error": "Error", "repaired": "Warning", "advice": "Advice"}
BRIEF_CLASSES = 20
LISTED = 10  # problems of each kind


def brief_summary(dataset: Dataset, problems: Sequence[Problem], with_classes: bool) -> str:
    """One line for each kind of problem."""
    lines = [_headline(dataset)]
    if with_classes:
        lines += [*_class_table(dataset, BRIEF_CLASSES), *_unused_shapes(dataset)]
    for kind, members in _by_kind(problems).items():
        first = members[0]
        if len(members) == 1:
            text = str(first)
        else:
            text = f"{len(members):,} x {TITLES[kind]}, such as {first.place}"
            if first.detail:
                text += f": {first.detail}"
        lines.append(f"{LEVELS[first.level]}: {text}")
    return "\n".join(lines)


def full_summary(dataset: Dataset, problems: Sequence[Problem], most: int | None = LISTED) -> str:
    """Lists up to `most` problems of each kind; None lists all."""
    lines = [_headline(dataset), *_class_table(dataset, len(dataset.names)), *_unused_shapes(dataset)]
    for kind, members in _by_kind(problems).items():
        lines += ["", f"{LEVELS[members[0].level]}: {len(members):,} x {TITLES[kind]}"]
        lines += [f"  {problem if problem.detail else problem.place}" for problem in members[:most]]
        if most and len(members) > most:
            lines.append(f"  and {len(members) - most:,} more")
    if not problems:
        lines += ["", "No problem was found."]
    return "\n".join(lines)


def log_summary(dataset: Dataset, problems: Sequence[Problem], decode: Decode) -> None:
    log(full_summary(dataset, problems) + "\n")
    if not decodes(dataset, decode):
        log("The images were not decoded. --decode all also finds near-duplicates and damage inside a file.")
    if dataset.names and not has_train_and_val(dataset):
        log("The data lacks separate train and val splits. Training will hold out a fifth, near-duplicates together.")


def _headline(dataset: Dataset) -> str:
    parts = []
    for split in SPLITS:
        records = dataset.splits.get(split)
        if not records:
            continue
        is_crowd = all_labels(records).crowd
        part = f"{split} {len(records):,} images, {(~is_crowd).sum():,} boxes"
        if is_crowd.any():
            part += f", {is_crowd.sum():,} crowds"
        parts.append(part)
    counts = "; ".join(parts)
    return f"Data: {dataset.source} ({dataset.format}, {len(dataset.names)} classes): {counts}"


def _unused_shapes(dataset: Dataset) -> list[str]:
    """One line, for data that has more than the boxes that were read."""
    if not dataset.shape_kinds or dataset.records[0].labels.has_shapes:
        return []
    choices = [f"{SHAPE_TITLES[kind]}, for --predict {kind}" for kind in dataset.shape_kinds]
    return [f"Only upright boxes are read. The labels also have {'; and '.join(choices)}."]


def _class_table(dataset: Dataset, max_classes: int) -> list[str]:
    """Boxes by class and split."""
    names, splits = dataset.names, [split for split in SPLITS if split in dataset.splits]
    if not names:
        return []
    counts = [box_counts(dataset.splits[split], len(names)) for split in splits]
    width = max(5, *map(len, names[:max_classes])) + 2
    lines = ["Class".rjust(width) + "".join(f"{split:>10}" for split in splits)]
    for index, name in enumerate(names[:max_classes]):
        lines.append(name.rjust(width) + "".join(f"{of_split[index]:10,}" for of_split in counts))
    if len(names) > max_classes:
        lines.append(f"  and {len(names) - max_classes} more classes, which the check command lists")
    return lines


def _by_kind(problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    """The most serious kind first."""
    kinds: dict[str, list[Problem]] = {kind: [] for kind in TITLES}
    for problem in problems:
        kinds[problem.kind].append(problem)
    return {kind: members for kind, members in kinds.items() if members}


def as_json(dataset: Dataset, problems: Sequence[Problem]) -> dict[str, Any]:
    splits = {}
    for split, records in dataset.splits.items():
        counts = box_counts(records, len(dataset.names)).tolist()
        classes = dict(zip(dataset.names, counts, strict=True))
        splits[split] = {"images": len(records), "boxes": sum(counts), "classes": classes}
        if crowds := int(all_labels(records).crowd.sum()):
            splits[split]["crowds"] = crowds
    return {
        "format": dataset.format,
        "names": list(dataset.names),
        "splits": splits,
        "problems": [
            {
                "kind": problem.kind,
                "level": problem.level,
                "file": problem.place.file,
                "line": problem.place.line,
                "message": f"{problem.place.item}: {problem.message}" if problem.place.item else problem.message,
            }
            for problem in problems
        ],
    }
