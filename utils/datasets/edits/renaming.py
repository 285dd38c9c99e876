"""--rename, and `rename` in a data YAML: merge classes, and drop them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from utils.core.yaml_files import Node
from utils.datasets.labels.records import Dataset, plain_name, with_class_map
from utils.errors import InputError, suggest

DROPPED = ""


def new_names(pairs: Sequence[Node], names: Sequence[str]) -> dict[str, str]:
    """From texts such as 'old=new' and 'junk=', each old name's new one. All happen at once, so two may swap."""
    renamed: dict[str, str] = {}
    for pair in pairs:
        text = pair.text()
        if "=" not in text:
            raise pair.expected("old=new to rename a class, or old= to drop it")
        # A name may hold an equals sign too.
        readings = [(plain_name(text[:at]), plain_name(text[at + 1 :])) for at, sign in enumerate(text) if sign == "="]
        old, new = next((reading for reading in readings if reading[0] in names), readings[0])
        if old not in names and old not in renamed.values():
            raise pair.error(f"'{old}' is not a class of the data. {suggest(old, names)}")
        if old not in names:  # a name that an earlier pair has made
            renamed = {source: new if target == old else target for source, target in renamed.items()}
        elif renamed.setdefault(old, new) != new:
            raise pair.error(f"'{old}' is renamed twice. Keep one.")
    return renamed


def with_new_names(dataset: Dataset, renamed: Mapping[str, str]) -> Dataset:
    """A merged class stands where the first of its parts did. The objects of a dropped class become background."""
    targets = [renamed.get(name, name) for name in dataset.names]
    if tuple(targets) == dataset.names:
        return dataset
    names = tuple(name for name in dict.fromkeys(targets) if name != DROPPED)
    if not names:
        raise InputError(f"{dataset.source}: every one of its classes is dropped. Keep one, or leave this data out.")
    new_ids = np.array([-1 if name == DROPPED else names.index(name) for name in targets], np.int64)
    earlier = {old: renamed.get(new, new) for old, new in dataset.renamed.items()}
    return replace(
        dataset.edited(targets),
        names=names,
        splits={split: with_class_map(records, new_ids) for split, records in dataset.splits.items()},
        category_ids=tuple(dataset.category_ids[targets.index(name)] for name in names) if dataset.category_ids else (),
        renamed={old: new for old, new in renamed.items() if old in dataset.names} | earlier,
    )
