"""Images in rarer formats that lie in a data set."""

import pytest
from helpers import picture, write
from PIL import Image

from utils.datasets.load import load_dataset

BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>50</xmax><ymax>50</ymax></bndbox>"


@pytest.mark.parametrize("form", ["yolo", "voc"])
def test_strays_and_originals_change_nothing(tmp_path, form):
    picture(tmp_path / "images" / "a.jpg")
    if form == "yolo":
        write(tmp_path / "labels" / "a.txt", "0 0.5 0.5 0.2 0.2")
        write(tmp_path / "classes.txt", "cat")
    else:
        write(tmp_path / "labels" / "a.xml", f"<annotation><object><name>cat</name>{BOX}</object></annotation>")
    before = load_dataset(str(tmp_path), strict=True)
    for name in ("images/a.HEIC", "images/b.heic", "test/c.dng"):
        write(tmp_path / name, b"\0\0\0\x18ftypheic")
    for name in ("demo.gif", "images/a.gif", "images/d.gif"):
        Image.new("RGB", (20, 20)).save(tmp_path / name)
    after = load_dataset(str(tmp_path), strict=True)
    assert (after.digest, after.problems) == (before.digest, before.problems)


def test_a_set_in_a_rarer_format_keeps_its_backgrounds(tmp_path):
    write(tmp_path / "a.txt", "0 0.5 0.5 0.2 0.2")
    for name in ("a.gif", "b.gif"):
        Image.new("RGB", (20, 20)).save(tmp_path / name)
    assert [len(record.labels) for record in load_dataset(str(tmp_path)).records] == [1, 0]
