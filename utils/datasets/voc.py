"""Pascal VOC data sets: one XML file per image, and optional lists in ImageSets/Main."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from xml.parsers import expat

from utils.datasets.locate import FileFinder, fold, nearby_folders
from utils.datasets.records import SPLIT_WORDS, Dataset, Label, Problem, checked_size, parse_number, split_named_in
from utils.errors import InputError
from utils.files import read_bytes, read_lines, visible_files
from utils.images import IMAGE_SUFFIXES, is_image


@dataclass
class Element:
    """An XML element that knows its line, which ElementTree's do not."""

    tag: str
    place: str
    text: str = ""
    children: list["Element"] = field(default_factory=list)

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def optional(self, tag: str) -> str:
        return next((child.text.strip() for child in self.all(tag)), "")

    def required(self, tag: str) -> "Element":
        found = [child for child in self.all(tag) if child.children or child.text.strip()]
        if len(found) != 1:
            raise InputError(f"{self.place}: <{self.tag}> needs one <{tag}> with a value, but has {len(found)}.")
        return found[0]


def read_xml(path: Path) -> Element:
    parser = expat.ParserCreate()
    stack = [Element("", str(path))]

    def start(tag: str, _attributes: object) -> None:
        element = Element(tag.lower(), f"{path}:{parser.CurrentLineNumber}")
        stack[-1].children.append(element)
        stack.append(element)

    def text(data: str) -> None:
        stack[-1].text += data

    def entity(*_declaration: object) -> None:
        raise InputError(f"{path}:{parser.CurrentLineNumber}: XML entities are not supported. Write the text out.")

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _tag: stack.pop()
    parser.CharacterDataHandler, parser.EntityDeclHandler = text, entity
    try:
        parser.Parse(read_bytes(path), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(
            f"{path}:{parser.CurrentLineNumber}: invalid XML ({error}). Correct it, and save it as UTF-8."
        ) from None
    return stack[0].children[0]


def read_voc(folder: Path, files: Sequence[Path]) -> Dataset:
    dataset = Dataset(folder, "voc", ())
    annotations = {}
    for path in files:
        root = read_xml(path)
        if root.tag == "annotation":
            annotations[path] = root
        else:
            dataset.problems.append(Problem("XML file that is not a VOC annotation, left out", str(path)))
    names = {each.required("name").text.strip() for root in annotations.values() for each in root.all("object")}
    dataset.names = tuple(sorted(names))
    class_ids = {name: index for index, name in enumerate(dataset.names)}

    finder = FileFinder(IMAGE_SUFFIXES)
    folders_for = cache(lambda parent: list(nearby_folders(parent, [parent.name])))
    for split, path in _assign_splits(dataset, list(annotations)):
        root = annotations[path]
        # The XML's own name comes first: <filename> is stale wherever the pair was renamed.
        names_to_try = [path.stem, root.optional("filename")]
        named = PurePosixPath(names_to_try[1].replace("\\", "/"))
        if named.stem == path.stem:
            names_to_try.reverse()
        image = next(filter(None, (finder.find(name, folders_for(path.parent)) for name in names_to_try)), None)
        if image is None:
            dataset.problems.append(Problem("annotation whose image does not exist, left out", str(path)))
            continue
        declared = [
            parse_number(size.optional(side) or 0, size.place)
            for size in root.all("size")[:1]
            for side in ("width", "height")
        ]
        labels = [_read_object(each, class_ids) for each in root.all("object")]
        dataset.add(split, image, checked_size(image, declared or [0, 0], str(path)), labels)

    used = {record.path for records in dataset.splits.values() for record in records}
    stems = {fold(path.stem) for path in annotations}
    for image_folder in sorted({path.parent for path in used}):
        bare = [path for path in finder.files(image_folder) if path not in used and fold(path.stem) not in stems]
        dataset.problems += [Problem("image with no annotation, left out", str(path)) for path in bare]
    return dataset


def _read_object(element: Element, class_ids: dict[str, int]) -> Label:
    box = element.required("bndbox")
    corners = [box.required(tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    class_id = class_ids[element.required("name").text.strip()]
    return Label(box.place, class_id, [parse_number(corner.text, corner.place) for corner in corners])


def _assign_splits(dataset: Dataset, files: Sequence[Path]) -> list[tuple[str, Path]]:
    """By the lists in ImageSets where there are any, else by the names of the folders."""
    folder = dataset.source
    assigned = []
    by_folder: dict[Path, list[Path]] = {}
    for path in files:
        by_folder.setdefault(path.parent, []).append(path)
    for parent, paths in by_folder.items():
        lists = _split_lists(parent.parent / "ImageSets")
        if not lists:
            split = split_named_in(reversed(parent.relative_to(folder).parts)) or "train"
            assigned += [(split, path) for path in paths]
            continue
        by_stem = {fold(path.stem): path for path in paths}
        listed: dict[str, dict[Path, None]] = {}
        for word, list_file in lists.items():
            for number, line in read_lines(list_file):
                name = Path(line.replace("\\", "/"))
                annotation = by_stem.get(fold(name.stem if is_image(name) or name.suffix == ".xml" else name.name))
                if annotation:
                    listed.setdefault(word if word == "trainval" else SPLIT_WORDS[word], {})[annotation] = None
                else:
                    dataset.problems.append(
                        Problem("listed image with no annotation, left out", f"{list_file}:{number}")
                    )
        both = listed.pop("trainval", {})
        listed.setdefault("train", {path: None for path in both if path not in listed.get("val", {})})
        assigned += [(split, path) for split, members in listed.items() for path in members]
        unlisted = set(paths).difference(*listed.values())
        dataset.problems += [Problem("annotation in no split's list, left out", str(path)) for path in sorted(unlisted)]
    return assigned


def _split_lists(image_sets: Path) -> dict[str, Path]:
    files = visible_files(image_sets / "Main") or visible_files(image_sets)
    return {path.stem.lower(): path for path in files if path.stem.lower() in SPLIT_WORDS}
