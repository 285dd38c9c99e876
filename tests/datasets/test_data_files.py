"""Archives, downloads, caches and limits."""

import hashlib
import io
import json
import os
import shutil
import struct
import subprocess
import tarfile
import time
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from data_samples import FILES, ROW, XML, YAML, assert_one_dog, coco_json, sample, voc, yolo
from helpers import ROOT, command_line, picture, serving, write

import check
from utils.core.images import write_image
from utils.core.yaml_files import read_yaml
from utils.datasets import load, snapshot
from utils.datasets.labels import disk
from utils.datasets.load import load_dataset, read_dataset
from utils.datasets.sources.fetch import parse_downloads
from utils.datasets.thumbnails import thumbnails_of
from utils.errors import InputError, LookonceError
from utils.storage import disk_cache as store


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "lookonce"


def packed(folder, kind="zip"):
    return Path(shutil.make_archive(str(folder), kind, folder.parent, folder.name))


def state_of(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def content_of(dataset):
    records = {
        split: [
            (
                record.path,
                record.size,
                record.labels.boxes_xyxy.tolist(),
                record.labels.classes.tolist(),
                record.content,
            )
            for record in members
        ]
        for split, members in dataset.splits.items()
    }
    return vars(dataset) | {"splits": records}


@pytest.mark.parametrize(
    ("form", "kind"), list(zip(FILES, ["zip", "tar", "gztar", "xztar", "bztar"] * 2, strict=False))
)
def test_archives(tmp_path, form, kind):
    archive = packed(sample(tmp_path / "set", form), kind)
    shutil.rmtree(tmp_path / "set")
    assert assert_one_dog(archive).source == archive
    assert list(tmp_path.iterdir()) == [archive]


def test_an_archive_is_unpacked_once_and_again_when_it_or_its_copy_changes(tmp_path, capsys):
    archive = packed(voc(tmp_path / "set"))
    assert_one_dog(archive)
    assert_one_dog(archive).records[0].path.unlink()
    assert capsys.readouterr().err.count("Unpacking") == 1
    assert_one_dog(archive)
    assert load_dataset(str(packed(voc(tmp_path / "set", XML.replace("dog", "fox"))))).names == ("fox",)


def test_a_link_in_a_tar_becomes_the_file_that_it_stands_for(tmp_path):
    image = next(voc(tmp_path / "set").rglob("a.jpg"))
    image.symlink_to(os.path.relpath(image.rename(tmp_path / "set" / "stored"), image.parent))
    assert not assert_one_dog(packed(tmp_path / "set", "gztar")).records[0].path.is_symlink()


def test_zips_from_windows_and_macos(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("set\\images\\XX.jpg", picture(tmp_path / "p.jpg").read_bytes())
        archive.writestr("set\\labels.json", coco_json("é.jpg"))
        archive.writestr("__MACOSX/set/._labels.json", "litter")
    # UTF-8, without the flag that says so
    assert_one_dog(write(tmp_path / "a.zip", (tmp_path / "a.zip").read_bytes().replace(b"XX.jpg", "é.jpg".encode())))


@pytest.mark.parametrize(
    ("name", "link"), [("../../../../out", ""), ("{outside}/out", ""), ("a\\..\\..\\out", ""), ("in", "{outside}")]
)
def test_an_archive_never_writes_outside_its_folder(tmp_path, cache, name, link):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        member = tarfile.TarInfo(name.format(outside=tmp_path))
        if link:
            member.type, member.linkname = tarfile.SYMTYPE, link.format(outside=tmp_path)
        tar.addfile(member), tar.addfile(tarfile.TarInfo("in/out"))
    with pytest.raises(InputError, match="would lie outside the folder"):
        load_dataset(str(tmp_path / "a.tar"))
    assert [*tmp_path.rglob("out"), *cache.parent.rglob("out")] == []


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_cut_off_archive_is_named(tmp_path, shapes, kind):
    archive = packed(shutil.copytree(shapes.parent, tmp_path / "set"), kind)
    write(archive, archive.read_bytes()[:50_000])
    with pytest.raises(InputError, match=r"set\..*Download or export it again"):
        load_dataset(str(archive))


def test_a_download_resumes_is_checked_and_is_kept(tmp_path, capsys):
    archive, requests = packed(yolo(tmp_path / "site" / "pets").parent), []
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    with serving(archive.parent, requests, cut_at=500) as url:
        text = f"path: ../datasets/pets\n{YAML}licence: CC0\ndownload:\n  url: {url}/pets.zip\n  sha256: {checksum}"
        data = write(tmp_path / "x" / "pets.yaml", text)
        with pytest.raises(LookonceError, match="Run the command again to go on"):
            load_dataset(str(data))
        assert assert_one_dog(data, ["train", "val"]).problems == []
    assert requests == [None, "bytes=500-"]
    assert f"(licence: CC0) from {url}/pets.zip" in capsys.readouterr().err
    assert_one_dog(data, ["train", "val"])  # with the server gone
    with serving(archive.parent) as other, pytest.raises(LookonceError, match="does not have the SHA-256"):
        load_dataset(str(write(data, text.replace(url, other).replace(checksum, "0" * 64))))


def test_a_url_as_data(tmp_path):
    with serving(packed(voc(tmp_path / "set")).parent) as url:
        assert_one_dog(f"{url}/set.zip")


@pytest.mark.parametrize("script", ["bash touch ran", "|\n  open('ran', 'w')", "file:///data.zip"])
def test_a_script_in_download_is_never_run(tmp_path, script):
    with pytest.raises(InputError, match=r"data\.yaml:4: .* A script there is never run"):
        load_dataset(str(write(tmp_path / "data.yaml", f"{YAML}download: {script}")))
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["BCCD.yaml", "VOC.yaml", "coco.yaml"])
def test_our_yamls_read_archives_that_are_laid_out_as_the_real_ones(tmp_path, monkeypatch, name):
    site = tmp_path / "site"
    if name == "BCCD.yaml":
        tops = [site / "0" / "BCCD_Dataset-d272fb1"]
        voc(tops[0] / "BCCD", XML.replace("dog", "RBC")), write(tops[0] / "test.csv", "other,things")
        for split in ("train", "val"):
            write(tops[0] / "BCCD" / "ImageSets" / "Main" / f"{split}.txt", "a")
    elif name == "VOC.yaml":
        tops = [site / str(number) / "VOCdevkit" for number in range(3)]
        for top, year, split in zip(tops, (2007, 2007, 2012), ("trainval", "test", "trainval"), strict=True):
            write(voc(top / f"VOC{year}") / "ImageSets" / "Main" / f"{split}.txt", "a")
    else:
        tops = [site / str(number) / folder for number, folder in enumerate(("annotations", "val2017", "train2017"))]
        for top in tops[1:]:
            picture(top / "a.jpg"), write(tops[0] / f"instances_{top.name}.json", coco_json())
    archives = iter(packed(top).relative_to(site) for top in tops)
    head = (ROOT / "data" / name).read_text().partition("\ndownload:")[0]
    assert len(parse_downloads(read_yaml(ROOT / "data" / name).mapping()["download"])) == len(tops)
    with serving(site) as url:
        text = f"{head}\ndownload: [{', '.join(f'{url}/{archive.as_posix()}' for archive in archives)}]"
        write(tmp_path / "product" / "data" / name, text)
        monkeypatch.setattr(load, "ROOT", tmp_path / "product")
        dataset = load_dataset(name.lower(), strict=True)
    assert {split: len(records) for split, records in dataset.splits.items()} == {
        "train": 1 + (name == "VOC.yaml"),
        "val": 1,
    }


@pytest.mark.parametrize("form", FILES)
def test_nothing_in_a_read_only_data_set_changes(tmp_path, monkeypatch, form):
    monkeypatch.setattr(snapshot, "MIN_IMAGES", 0)
    data = sample(tmp_path / "set", form)
    write(data / "images" / "a.jpg", (data / "images" / "a.jpg").read_bytes()[:-20])
    for path in (data, *data.rglob("*")):
        path.chmod(0o555)
    before = state_of(tmp_path / "set"), data.stat().st_mtime_ns
    assert check.run(data=data, convert="yolo")["splits"]["train"]["boxes"] == 1
    assert (state_of(data), data.stat().st_mtime_ns) == before
    for path in (data, *data.rglob("*")):
        path.chmod(0o755)


def rewrite(path, old, new):
    """In place, at the same size, and with its time put back."""
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


EDITS = {
    "label": ("yolo", lambda data: rewrite(data / "labels" / "a.txt", "0.35", "0.45")),
    "names": ("yolo", lambda data: rewrite(data / "data.yaml", "dog", "fox")),
    "image": ("yolo", lambda data: picture(data / "images" / "a.jpg", (100, 200))),
    "new image": ("yolo", lambda data: picture(data / "images" / "deeper" / "b.jpg")),
    "new label": ("yolo", lambda data: write(data / "labels" / "b.txt", ROW)),
    "names file": ("darknet", lambda data: rewrite(data / "obj.names", "dog", "fox")),
    "list": ("darknet", lambda data: write(data / "train.txt", "images/a.jpg\nimages/b.jpg")),
    "new list": ("voc", lambda data: write(data / "ImageSets" / "Main" / "val.txt", "a")),
    "nearer image": ("coco", lambda data: picture(data / "a.jpg")),
    **{
        f"{form} class": (form, lambda data, form=form: rewrite(data / next(iter(FILES[form])), "dog", "fox"))
        for form in ("voc", "coco", "cvat", "labelme", "label-studio", "open-images", "csv")
    },
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("clock", ["fine", "stopped"])
def test_the_cache_hides_no_edit(tmp_path, monkeypatch, cache, edit, clock):
    monkeypatch.setattr(snapshot, "MIN_IMAGES", 0)
    form, change = EDITS[edit]
    data = sample(tmp_path / "set", form)
    if clock == "stopped":  # as a file system with coarse times looks to an edit that follows at once
        monkeypatch.setattr(disk, "file_stamp", lambda path: ("the same", True))
    else:
        monkeypatch.setattr(disk, "SETTLED_SECONDS", -1)
        time.sleep(0.02)  # a tick of the kernel's clock
    first = content_of(read_dataset(str(data)))
    with monkeypatch.context() as patch:
        patch.setattr(load, "read_data", None)  # so this can only come from the cache
        assert content_of(read_dataset(str(data))) == first
    change(data)
    second = content_of(read_dataset(str(data)))
    shutil.rmtree(cache)
    assert first != second == content_of(read_dataset(str(data)))


def test_a_thumbnail_follows_its_image(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(disk, "SETTLED_SECONDS", -1)
    dataset = read_dataset(str(sample(tmp_path, "coco")))
    thumbnails_of(dataset.source, dataset.records)
    with monkeypatch.context() as patch:
        patch.setattr("utils.datasets.thumbnails.read_thumbnail", None)  # so this can only come from the cache
        assert thumbnails_of(dataset.source, dataset.records)[0].min() == 90
    write_image(tmp_path / "images" / "a.jpg", np.full((100, 200, 3), 200, np.uint8))
    assert thumbnails_of(dataset.source, dataset.records)[0].min() == 200


def test_a_cache_that_is_damaged_full_or_not_writable_costs_only_time(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(snapshot, "MIN_IMAGES", 0)
    monkeypatch.setitem(store.MAX_BYTES, "labels", 1)
    for form in ("voc", "coco"):
        assert_one_dog(sample(tmp_path / form, form))
    (file,) = cache.glob("labels-*/*")
    whole = file.read_bytes()
    for damaged in (b"", whole[:-99], whole.replace(b"dog", b"fox")):
        write(file, damaged)
        assert_one_dog(tmp_path / "coco")
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert_one_dog(tmp_path / "coco")


def test_runs_can_build_the_caches_at_once(tmp_path, cache):
    content = picture(tmp_path / "a.jpg", (16, 16)).read_bytes()
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for index in range(snapshot.MIN_IMAGES):
            archive.writestr(f"{index}.jpg", content), archive.writestr(f"{index}.txt", ROW)
    line = command_line("check", "--data", "set.zip", "--json", "--noplots")
    runs = [subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [run.communicate(timeout=120) for run in runs]
    assert outputs[0][0] == outputs[1][0]
    assert json.loads(outputs[0][0])["splits"]["train"]["boxes"] == snapshot.MIN_IMAGES
    assert sum("Unpacking" in messages for _, messages in outputs) == 1
    assert snapshot.load_snapshot(*cache.glob("labels-*/*"))


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


def stated_as_huge(kind):
    """An archive that says that it holds gigabytes."""
    if kind == "tar":
        member = tarfile.TarInfo("a.jpg")
        member.size = 10**12
        return member.tobuf(tarfile.GNU_FORMAT) + bytes(10_240)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("a.jpg", "x")
        archive.filelist[0].file_size = 10**9
    return content.getvalue()


@pytest.mark.parametrize(
    ("form", "name", "content", "message"),
    [
        ("yolo", "images/a.jpg", huge_png, "has over 178,956,970 pixels"),
        ("yolo", "labels/a.txt", lambda: f"{ROW}\n" * 20_001, "over 20,000 boxes"),
        ("voc", "Annotations/a.xml", lambda: f"<annotation>{'<object/>' * 30_000}</annotation>", "over 20,000 boxes"),
        ("csv", "labels.csv", lambda: FILES["csv"]["labels.csv"] + "a.jpg,,,dog,1,1,9,9\n" * 20_000, "over 20,000"),
        ("yolo", "a.zip", lambda: stated_as_huge("zip"), "unpacks to over 200 MB"),
        ("yolo", "a.tar", lambda: stated_as_huge("tar"), "unpacks to over 200 MB"),
    ],
)
def test_limits(tmp_path, form, name, content, message):
    sample(tmp_path, form, {name: content()})
    with pytest.raises(InputError, match=message):
        read_dataset(str(tmp_path / name if name.startswith("a.") else tmp_path))
