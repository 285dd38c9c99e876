"""One dog, in an image of 200 x 100, in every format."""

import json
from pathlib import Path

import numpy as np
from helpers import picture, write

from utils.datasets.load import load_dataset
from utils.datasets.splits import choose_split, stored_splits

BOX = [20, 10, 120, 60]
ROW = "1 0.35 0.35 0.5 0.5"
YAML = "train: images/train\nval: images/val\nnames: [cat, dog]\n"
XML = """<annotation><filename>a.jpg</filename>
<size><width>200</width><height>100</height></size>
<object><name>dog</name>
<bndbox><xmin>20</xmin><ymin>10</ymin><xmax>120</xmax><ymax>60</ymax></bndbox>
<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>
</object></annotation>"""


def yolo(folder, row=ROW, yaml=YAML):
    for split in ("train", "val"):
        picture(folder / "images" / split / "a.jpg")
        write(folder / "labels" / split / "a.txt", row)
    return write(folder / "data.yaml", yaml)


def voc(folder, xml=XML):
    picture(folder / "JPEGImages" / "a.jpg")
    write(folder / "Annotations" / "a.xml", xml)
    return folder


def coco_json(file_name="a.jpg", categories=((3, "cat"), (17, "dog")), **annotation):
    dog = next(number for number, name in categories if name == "dog")
    return json.dumps(
        {
            "images": [{"id": 5, "file_name": file_name, "width": 200, "height": 100}],
            "categories": [{"id": number, "name": name} for number, name in categories],
            "annotations": [{"image_id": 5, "category_id": dog, "bbox": [20, 10, 100, 50], **annotation}],
        }
    )


def assert_one_dog(path, splits=("train",), images=(), box=BOX):
    dataset = load_dataset(str(path), [str(folder) for folder in images])
    assert sorted(dataset.splits) == list(splits)
    for (record,) in dataset.splits.values():
        assert [dataset.names[class_id] for class_id in record.labels.classes] == ["dog"]
        np.testing.assert_allclose(record.labels.boxes_xyxy, [box], atol=1e-6)
    return dataset


def problems_of(dataset):
    return [(problem.kind, Path(problem.place.file).name, problem.place.line) for problem in dataset.problems]


def cvat_xml(shapes='<box label="dog" xtl="20.00" ytl="10" xbr="120" ybr="60"/>', name="a.jpg"):
    return f"""<annotations><version>1.1</version>
<meta><job><labels><label><name>dog</name></label><label><name>cat</name></label></labels></job></meta>
<image id="0" name="{name}" width="200" height="100">
{shapes}
</image></annotations>"""


def labelme_json(*shapes, **top):
    shapes = [
        {"label": "dog", **shape} for shape in shapes or [{"points": [BOX[2:], BOX[:2]], "shape_type": "rectangle"}]
    ]
    return json.dumps({"shapes": shapes, "imagePath": "..\\old\\a.jpg", "imageWidth": 200, "imageHeight": 100, **top})


STUDIO_BOX = {"x": 10, "y": 10, "width": 50, "height": 50}


def studio_task(*results, image="/data/upload/3/5f1c9a2e-a.jpg"):
    results = results or [{"type": "rectanglelabels", "value": STUDIO_BOX | {"rectanglelabels": ["dog"]}}]
    return {"data": {"image": image}, "annotations": [{"result": list(results)}]}


CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,dog,20,10,120,60\n"
OPEN_IMAGES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\na,xclick,dog,1,0.1,0.6,0.1,0.6,0\n"
FILES = {
    "yolo": {"data.yaml": "train: images\nnames: [cat, dog]\n", "labels/a.txt": f"{ROW}\n"},
    "darknet": {
        "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n",
        "obj.names": "cat\ndog\n",
        "train.txt": "data/images/a.jpg\n",
        "labels/a.txt": f"{ROW}\n",
    },
    "voc": {"Annotations/a.xml": XML, "ImageSets/Main/train.txt": "a\n"},
    "coco": {"labels.json": coco_json()},
    "cvat": {"annotations.xml": cvat_xml()},
    "labelme": {"labels/a.json": labelme_json()},
    "label-studio": {"project-1.json": json.dumps([studio_task()])},
    "open-images": {"bbox.csv": OPEN_IMAGES},
    "csv": {"labels.csv": CSV},
}


def sample(folder, form, replaced=None, images="images"):
    picture(folder / images / "a.jpg")
    for name, content in (FILES[form] | (replaced or {})).items():
        write(folder / name, content)
    return folder


def training_splits(dataset):
    """The images that a run from scratch trains on and validates on."""
    return stored_splits(dataset, choose_split(dataset))
