"""A run that the first release stored resumes on the images that it had. That release computed these fingerprints."""

import json

import pytest
from data_samples import ROW, STUDIO_BOX, XML, coco_json, sample
from helpers import picture, write
from PIL import Image

from utils.datasets.load import load_dataset
from utils.errors import InputError


def rare_image(path, image_format):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100)).save(path, image_format)


def yolo_with_rare_images(folder):
    sample(folder, "yolo", {"labels/b.txt": ROW, "labels/c.txt": ROW})
    rare_image(folder / "images" / "b.jfif", "JPEG")
    rare_image(folder / "images" / "c.gif", "GIF")
    return [folder], []


def voc_with_a_rare_image(folder):
    sample(folder, "voc", {"Annotations/b.xml": XML.replace("a.jpg", "b.gif"), "ImageSets/Main/train.txt": "a\nb\n"})
    rare_image(folder / "images" / "b.gif", "GIF")
    return [folder], []


def labels_named_like_notes(folder):
    for name in ("a", "license_plate_0"):
        picture(folder / "photos" / f"{name}.jpg")
        write(folder / "set" / "labels" / f"{name}.txt", ROW)
    write(folder / "set" / "classes.txt", "cat\ndog")
    return [folder / "set"], [folder / "photos"]


def json_min_with_repeated_and_open_tasks(folder):
    shape = STUDIO_BOX | {"rectanglelabels": ["dog"], "original_width": 200}
    tasks = [
        {"id": 1, "image": "a.jpg", "annotator": 1, "label": [shape]},
        {"id": 1, "image": "a.jpg", "annotator": 2, "label": [shape | {"x": 20}]},
        {"id": 2, "image": "b.jpg"},
        {"id": 3, "image": "c.jpg", "annotator": 1, "was_cancelled": True},
    ]
    for name in "abc":
        picture(folder / "images" / f"{name}.jpg")
    write(folder / "tasks.json", json.dumps(tasks))
    return [folder], []


def merged_with_a_misread_box(folder):
    turned = sample(folder / "two", "coco", {"labels.json": coco_json(attributes={"rotation": 10})})
    return [*yolo_with_rare_images(folder / "one")[0], turned], []


# How the data is made, its fingerprint, and the stems of its images in that release and today.
CASES = [
    (yolo_with_rare_images, "9877757e4988887e", "a", "a b c"),
    (voc_with_a_rare_image, "f5678ef11161f16f", "a", "a b"),
    (labels_named_like_notes, "9877757e4988887e", "a", "a license_plate_0"),
    (json_min_with_repeated_and_open_tasks, "5b76d84fde6f88eb", "a a b c", "a"),
    (merged_with_a_misread_box, "13de3288e8b602f3", "a a", "a b c a"),
]


def stems(dataset):
    return " ".join(record.path.stem for record in dataset.records)


@pytest.mark.parametrize(("make", "digest", "then", "today"), CASES)
def test_only_a_run_of_that_release_gets_its_images(tmp_path, capsys, make, digest, then, today):
    data, images = (list(map(str, paths)) for paths in make(tmp_path))
    current = load_dataset(data, images)
    for other_digest in (current.digest, "0" * 16):
        assert stems(load_dataset(data, images, resumed_digest=other_digest)) == stems(current) == today
    assert "earlier release" not in capsys.readouterr().err

    resumed = load_dataset(data, images, resumed_digest=digest)
    assert stems(resumed) == then
    assert capsys.readouterr().err.count("earlier release") == 1
    # The resumed run stores this fingerprint, and may be interrupted again.
    assert stems(load_dataset(data, images, resumed_digest=resumed.fingerprint())) == then


def test_a_fault_in_files_that_the_release_did_not_see_does_not_stop_its_run(tmp_path):
    sample(tmp_path, "coco")
    digest = load_dataset(str(tmp_path)).digest
    document = json.loads(coco_json())
    document["images"].append({"id": 6, "file_name": "b.gif"})
    document["annotations"].append({"image_id": 6, "category_id": 3, "bbox": [900, 900, 50, 50]})
    write(tmp_path / "labels.json", json.dumps(document))
    rare_image(tmp_path / "images" / "b.gif", "GIF")
    with pytest.raises(InputError, match="far outside"):
        load_dataset(str(tmp_path))
    assert stems(load_dataset(str(tmp_path), resumed_digest=digest)) == "a"
