"""What stays with each label: where it is written, and any further column that its reader gives it."""

import json
import pickle
from random import Random

import numpy as np
import pytest
from data_samples import FILES, ROW, coco_json, sample, yolo
from helpers import picture, record, write
from test_batches import create_augmenter
from test_layout import IMPORTS

from utils.core.files import Place, read_lines
from utils.core.instances import Instances
from utils.datasets import load, snapshot
from utils.datasets.formats.convert import convert
from utils.datasets.formats.format import Format, Match
from utils.datasets.formats.registry import FORMATS
from utils.datasets.labels.columns import Label
from utils.datasets.labels.records import all_labels, label_place
from utils.datasets.load import as_one_class, load_dataset
from utils.errors import InputError

PLACES = {
    "yolo": ("labels/a.txt", 1, ""),
    "darknet": ("labels/a.txt", 1, ""),
    "voc": ("Annotations/a.xml", 4, ""),
    "coco": ("labels.json", None, "annotations[0]"),
    "cvat": ("annotations.xml", 4, ""),
    "labelme": ("labels/a.json", None, "shapes[0]"),
    "label-studio": ("project-1.json", None, "[0].annotations[0].result[0]"),
    "open-images": ("bbox.csv", 2, ""),
    "csv": ("labels.csv", 2, ""),
}


@pytest.fixture(params=["read", "cached"])
def open_data(request, tmp_path_factory, monkeypatch):
    """`load_dataset`, either straight from the files or from a snapshot of them."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(snapshot, "MIN_IMAGES", 0)

    def open_paths(*paths):
        dataset = load_dataset(list(map(str, paths)))
        if request.param == "read":
            return dataset
        with monkeypatch.context() as patch:
            patch.setattr(load, "read_data", None)  # so this can only come from the cache
            return load_dataset(list(map(str, paths)))

    return open_paths


def places_of(labels):
    return [label_place(labels, row) for row in range(len(labels))]


@pytest.mark.parametrize("form", FILES)
def test_a_label_knows_where_it_is_written(tmp_path, open_data, form):
    file, line, item = PLACES[form]
    (only,) = open_data(sample(tmp_path, form)).records
    assert places_of(only.labels) == [Place(str(tmp_path / file), line, item)]


def test_places_stay_with_their_labels(tmp_path, open_data):
    rows = ["0 0.5 0.5 0.2 0.2", "", "0 0.5 0.5 0.2 0.2", "0 0.5 0.5 0 0", ROW]  # with a repeat and an empty box
    first = yolo(tmp_path / "one", "\n".join(rows))
    picture(tmp_path / "one" / "images" / "train" / "b.jpg")
    second = sample(tmp_path / "two", "coco", {"labels.json": coco_json(categories=((1, "dog"),))})
    train = as_one_class(open_data(first, second)).splits["train"]

    text_file, json_file = str(tmp_path / "one" / "labels" / "train" / "a.txt"), str(second / "labels.json")
    expected = [Place(text_file, 1), Place(text_file, 5), Place(json_file, None, "annotations[0]")]
    assert [places_of(image.labels) for image in train] == [expected[:2], [], expected[2:]]

    made_by_code = record([[1, 1, 5, 5]]).labels
    joined = Instances.concatenate([all_labels(train), made_by_code])
    sent = pickle.loads(pickle.dumps(joined[[3, 2, 0]].shifted([1, 1])))
    assert places_of(sent) == [None, expected[2], expected[0]]
    assert places_of(made_by_code) == [None]


@pytest.mark.parametrize(
    "order", [[0, 1, 2, 3], [1, 2], [2, 3], [0, 3], [2, 0], [2, 2], [1], [2, 3, 4], [0, 5, 1, 2], [5, 5]]
)
def test_parts_of_tables_join_in_any_order(order):
    rows = [[0, 1], [], [2], [3, 4]]
    parts = Instances(np.zeros((5, 4)), np.arange(5)).split(list(map(len, rows)))
    parts.append(Instances(np.zeros((6, 4)), np.arange(10, 16)).split([5, 1])[1])  # it starts where part 3 ends
    parts.append(Instances(np.zeros((1, 4)), np.array([20])))
    rows += [[15], [20]]
    joined = Instances.concatenate([parts[index] for index in order])
    expected = [row for index in order for row in rows[index]]
    assert (joined.classes.tolist(), len(joined)) == (expected, len(expected))


def test_a_split_with_no_labels_is_cached(tmp_path, open_data):
    data = yolo(tmp_path)
    write(tmp_path / "labels" / "val" / "a.txt", "")
    assert [len(image.labels) for image in open_data(data).records] == [1, 0]


def recognise_pets(listing):
    files = listing.with_suffix(".pets")
    return Match(files, files) if files else None


def read_pets(builder, source, files):
    """Each line is an image's name, and its objects as [class, box, further columns]."""
    builder.format_names.append("pets")
    for file in files:
        for number, line in read_lines(builder.disk.watch(file)):
            name, objects = json.loads(line)
            labels = []
            for index, (class_name, box, extra) in enumerate(objects):
                place = Place(file, number, f"bêtes[{index}]")
                labels.append(Label(place, builder.classes.id_of(class_name, place), box, extra=extra))
            if image := builder.find_image([name], (source,), "train", Place(file, number)):
                builder.add("train", image, labels)


def write_pets(copy):
    names = copy.dataset.names
    lines = []
    for image in copy.records:
        columns = zip(image.labels.classes, image.labels.boxes_xyxy.tolist(), image.labels.weight.tolist(), strict=True)
        objects = [[names[class_id], box, {"weight": weight}] for class_id, box, weight in columns]
        lines.append(json.dumps([image.path.name, objects]))
    write(copy.folder / copy.split / "all.pets", "\n".join(lines))
    return copy.split


@pytest.fixture
def pets(tmp_path):
    """A data set in a format that Lookonce does not have, with that format put in the list."""
    new_format = Format("pets", "Pets", (".pets",), recognise_pets, read_pets, write=write_pets, image_folder="{split}")
    objects = {
        "a.jpg": [
            ["dog", [1, 1, 9, 9], {"weight": 0.5, "nose": [2, 3], "breed": "pug"}],
            ["dog", [1, 1, 9, 9], {"weight": 0.6}],  # a repeat
            ["dog", [5, 5, 5, 5], {"weight": 0.7}],  # empty
            ["cat", [2, 2, 8, 8], None],
        ],
        "b.jpg": [],
        "c.jpg": [["ant", [3, 3, 7, 7], {"weight": 2, "nose": [4.5, 5], "breed": "leafcutter"}]],
    }
    for name in objects:
        picture(tmp_path / "pets" / name)
    write(tmp_path / "pets" / "all.pets", "\n".join(map(json.dumps, objects.items())))
    FORMATS.append(new_format)
    yield tmp_path / "pets"
    FORMATS.remove(new_format)


def test_a_new_formats_own_columns_arrive_with_each_label(tmp_path, open_data, pets):
    dataset = open_data(sample(tmp_path / "other", "coco"), pets)
    assert dataset.format == "coco+pets"
    assert [image.labels.weight.tolist() for image in dataset.records[1:]] == [[0.5, 0], [], [2]]
    labels = all_labels(dataset.records)
    assert [dataset.names[class_id] for class_id in labels.classes] == ["dog", "dog", "cat", "ant"]
    assert labels.weight.tolist() == [0, 0.5, 0, 2]
    assert labels.breed.tolist() == ["", "pug", "", "leafcutter"]
    np.testing.assert_array_equal(labels.nose, [[0, 0], [2, 3], [0, 0], [4.5, 5]])
    assert label_place(labels, 2) == Place(str(pets / "all.pets"), 1, "bêtes[3]")


def test_a_readers_own_columns_stay_with_their_labels_through_augmentation(pets):
    dataset = load_dataset(str(pets))
    augmenter = create_augmenter(dataset.records, imgsz=64, mosaic=1, mixup=0.5, degrees=20)
    samples = [augmenter.draw(Random(seed), dataset.records[seed % 3], (64, 64), 1, mixing=True) for seed in range(20)]
    labels = augmenter.labels(samples)
    rows = zip(labels.classes, labels.weight, labels.breed, labels.nose.tolist(), strict=True)
    found = {(dataset.names[class_id], weight, breed, tuple(nose)) for class_id, weight, breed, nose in rows}
    assert found == {("dog", 0.5, "pug", (2, 3)), ("cat", 0, "", (0, 0)), ("ant", 2, "leafcutter", (4.5, 5))}
    lines = {(dataset.names[labels.classes[row]], label_place(labels, row).line) for row in range(len(labels))}
    assert lines == {("dog", 1), ("cat", 1), ("ant", 3)}


def test_a_new_format_is_written_named_in_messages_and_found_through_a_yaml(tmp_path, pets):
    convert(load_dataset(str(pets)), "pets", tmp_path / "copy")
    assert all_labels(load_dataset(str(tmp_path / "copy" / "data.yaml")).records).weight.tolist() == [0.5, 0, 2]
    with pytest.raises(InputError, match=r"one of these formats: COCO, .*, Pets\."):
        load_dataset(str(tmp_path / "absent"))


def test_the_snapshot_watches_all_code_that_the_readers_import():
    reached, to_visit = set(), ["utils.datasets.formats.recognise", "utils.datasets.duplicates"]
    while to_visit:
        module = to_visit.pop()
        to_visit += IMPORTS[module] - reached
        reached.add(module)
    assert {module.split(".")[1] for module in reached} - {"errors"} <= set(snapshot.READING_PACKAGES)
