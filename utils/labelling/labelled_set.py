"""The folder of --out: a COCO data set of the finished pictures, and of no others.

A picture is in it or not by one rename of its split's file, so a kill leaves a whole set.
"""

import json
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from utils.core.files import FileError, write_atomic, writing
from utils.core.images import read_header
from utils.datasets.formats.convert import UNSAFE_IN_NAMES, copy_upright
from utils.datasets.labels.disk import fold
from utils.datasets.labels.documents import Document, read_json
from utils.datasets.labels.records import SPLITS
from utils.errors import InputError, LookonceError
from utils.labelling.boxes import Box, Boxes
from utils.labelling.classes import Classes

FORMAT = 1
OWN_KEY = "lookonce"  # what COCO's format has no place for is under this key
ANNOTATIONS = "annotations/instances_{}.json"
DESCRIPTION = "Finished in Lookonce's labelling page."
YAML_COMMENT = "# The label command writes this file again, so add and rename classes in its page.\n"
LONGEST_STEM = 180  # bytes, which leaves room for the name of a temporary file


class Origin(NamedTuple):
    """The file that a picture came from, by which it is known again after a move."""

    name: str
    file_bytes: int
    sha256: str


@dataclass
class Entry:
    origin: Origin
    split: str
    image: Document  # as COCO lists it
    boxes: Boxes
    # The image and its annotations as JSON. They are kept, so that saving a large set only joins texts.
    texts: tuple[str, str] = field(default=("", ""), init=False)

    @property
    def size(self) -> tuple[int, int]:
        return self.image["width"], self.image["height"]


class LabelledSet:
    """Making one writes nothing. With no folder, it is empty."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or Path()
        self.id = secrets.token_hex(8)
        self.classes = Classes()
        self.entries: dict[str, Entry] = {}  # by the picture's id
        self.description = DESCRIPTION
        self.point_fields: Document = {}  # of each category, where there are keypoints
        self.yaml_keys: Document = {}
        self.is_saved = False  # whether its files agree with this object
        self._splits = {"train"}  # that have a file
        self._yaml = ""
        if folder:
            self._load()
        self._stems = {fold(Path(entry.image["file_name"]).stem) for entry in self.entries.values()}
        self._image_ids = count(max((entry.image["id"] for entry in self.entries.values()), default=0) + 1)
        self._annotation_ids = count(1)

    def path_of(self, entry: Entry) -> Path:
        return self.folder / "images" / entry.split / entry.image["file_name"]

    def copy_in(self, source: Path, origin: Origin, split: str, boxes: Boxes) -> Entry:
        """The copy is not in the set until its entry is."""
        base = UNSAFE_IN_NAMES.sub("_", source.stem).encode()[:LONGEST_STEM].decode(errors="ignore")
        stems = (f"{base}_{number}" if number > 1 else base for number in count(1))
        stem = next(stem for stem in stems if fold(stem) not in self._stems)
        path = copy_upright(source, self.folder / "images" / split, stem)
        self._stems.add(fold(stem))
        width, height = read_header(path).size
        image = {"id": next(self._image_ids), "file_name": path.name, "width": width, "height": height}
        return Entry(origin, split, image, boxes)

    def put(self, picture_id: str, entry: Entry | None) -> None:
        """None takes a picture out. If the set cannot be written, it stays as it was."""
        before = self.entries
        changed = entry or before[picture_id]
        self.entries = before | {picture_id: changed}
        if not entry:
            del self.entries[picture_id]
        path = self.path_of(changed)
        try:
            if picture_id not in before:
                with writing(path), path.open("rb+") as file:
                    os.fsync(file.fileno())  # so that no power cut leaves labels with no image
            self._write_split(changed.split)
        except LookonceError:
            self.entries = before
            raise
        finally:
            if picture_id not in self.entries:
                path.unlink(missing_ok=True)
                self._stems.discard(fold(path.stem))
        self.write_yaml()

    def save(self) -> None:
        """Train's file is written first, and it is the one whose classes are read back."""
        for split in SPLITS:
            if split in self._splits or any(entry.split == split for entry in self.entries.values()):
                self._write_split(split)
        self.write_yaml()

    def write_yaml(self) -> None:
        filled = {entry.split for entry in self.entries.values()}
        listed = [split for split in SPLITS if split in filled] or ["train"]
        keys: Document = {split: ANNOTATIONS.format(split) for split in listed}
        if self.classes.names:
            keys["names"] = self.classes.names
        text = YAML_COMMENT + yaml.safe_dump(keys | self.yaml_keys, sort_keys=False, allow_unicode=True)
        if text != self._yaml:
            write_atomic(self.folder / "data.yaml", text)
            self._yaml = text

    def _write_split(self, split: str) -> None:
        texts = [self._texts(key, entry) for key, entry in self.entries.items() if entry.split == split]
        images, annotations = (",\n".join(pair[side] for pair in texts if pair[side]) for side in (0, 1))
        names = enumerate(self.classes.names, 1)
        head = {
            "info": {"description": self.description},
            "categories": [{"id": number, "name": name, **self.point_fields} for number, name in names],
            OWN_KEY: {"format": FORMAT, "id": self.id, "former_names": self.classes.former, "yaml": self.yaml_keys},
        }
        text = f'{json.dumps(head)[:-1]},\n"images": [\n{images}\n],\n"annotations": [\n{annotations}\n]}}\n'
        write_atomic(self.folder / ANNOTATIONS.format(split), text)
        self._splits.add(split)

    def _texts(self, picture_id: str, entry: Entry) -> tuple[str, str]:
        if not entry.texts[0]:
            image_id = entry.image["id"]
            rows = [{"id": next(self._annotation_ids), "image_id": image_id} | box.annotation() for box in entry.boxes]
            entry.texts = json.dumps(entry.image | {OWN_KEY: [picture_id, *entry.origin]}), json.dumps(rows)[1:-1]
        return entry.texts

    def _load(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"--out {self.folder}: is a file. Name a folder.")
        paths = {split: self.folder / ANNOTATIONS.format(split) for split in SPLITS}
        documents = {split: read_json(str(path)) for split, path in paths.items() if path.exists()}
        if not (isinstance(documents.get("train"), dict) and OWN_KEY in documents["train"]):
            if _holds_files(self.folder):
                fix = "Name a new folder. To correct a labelled set, give that to --data."
                raise InputError(f"--out {self.folder}: holds files that the label command did not write. {fix}")
            return
        for split, document in documents.items():
            try:
                if split == "train":
                    self._read_head(paths[split], document)
                self._read_pictures(split, document, [category["id"] for category in documents["train"]["categories"]])
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
                fix = "To go on with it, give this folder to --data, and name a new --out."
                raise FileError(paths[split], f"has been changed by another program. {fix}") from None
        self._splits = set(documents)
        self.is_saved = all(one.get("categories") == documents["train"]["categories"] for one in documents.values())

    def _read_head(self, path: Path, document: Document) -> None:
        own, categories = document[OWN_KEY], document["categories"]
        if own["format"] > FORMAT:
            raise FileError(path, f"has format {own['format']}, which comes from a newer Lookonce. Upgrade to open it.")
        self.id, self.yaml_keys, self.description = own["id"], dict(own["yaml"]), document["info"]["description"]
        self.classes = Classes([str(category["name"]) for category in categories], dict(own["former_names"]))
        for category in categories[:1]:
            self.point_fields = {key: category[key] for key in ("keypoints", "skeleton") if key in category}

    def _read_pictures(self, split: str, document: Document, category_ids: Sequence[Any]) -> None:
        class_ids = {category_id: index for index, category_id in enumerate(category_ids)}
        annotations: dict[int, list[Document]] = {int(image["id"]): [] for image in document["images"]}
        for annotation in document["annotations"]:
            annotations[annotation["image_id"]].append(annotation)
        for image in document["images"]:
            key, *origin = image.pop(OWN_KEY)
            size = image["width"], image["height"]
            boxes = (Box.of_annotation(one, class_ids[one["category_id"]], size) for one in annotations[image["id"]])
            self.entries[key] = Entry(Origin(*origin), split, image, tuple(boxes))


def _holds_files(folder: Path) -> bool:
    """Hidden ones apart, such as those of a first start that was killed."""
    for _, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if any(not name.startswith(".") for name in names):
            return True
    return False
