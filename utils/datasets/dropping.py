"""--drop: leave leaks and copies out of a clean copy."""

from collections.abc import Collection
from dataclasses import replace

from utils.datasets.image_findings import Decode, repeats_of, split_of_records
from utils.datasets.labels.records import SPLITS, Dataset, Record
from utils.errors import InputError


def without_repeats(dataset: Dataset, kinds: Collection[str], decode: Decode) -> tuple[Dataset, list[tuple[str, ...]]]:
    """Returns the rest, and for each dropped image: its path, its split, the kind, and the image that stays for it.

    A leak goes from the earlier split, so that scores stay comparable. Of copies, the one with the most labels stays.
    """
    records, splits = dataset.records, split_of_records(dataset)
    copies, pairs, _ = repeats_of(dataset, decode)
    last_copies = {copies.first(index): index for index in range(len(records))}  # records run from train to test
    last_alikes = {min(pair): max(pair) for pair in sorted(pairs, key=max)}

    def copy_key(index: int) -> object:
        return copies.first(index), splits[index], records[index].labelled_classes

    by_labels = sorted(range(len(records)), key=lambda index: (len(records[index].labels), -index))
    best_copies = {copy_key(index): index for index in by_labels}
    kept: dict[str, list[Record]] = {split: [] for split in SPLITS if split in dataset.splits}
    dropped: list[tuple[str, ...]] = []
    for index, record in enumerate(records):
        last = max(last_copies[copies.first(index)], last_alikes.get(index, index))
        best = best_copies[copy_key(index)]
        if "leaks" in kinds and splits[last] != splits[index]:
            dropped.append((str(record.path), splits[index], "leak", str(records[last].path)))
        elif "copies" in kinds and best != index:
            dropped.append((str(record.path), splits[index], "copy", str(records[best].path)))
        else:
            kept[splits[index]].append(record)
    if emptied := [split for split, rest in kept.items() if not rest]:
        raise InputError(
            f"--drop leaks: every image of {emptied[0]} repeats one in a later split. Split the data anew."
        )
    return replace(dataset, splits=kept), dropped
