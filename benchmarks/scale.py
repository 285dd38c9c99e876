"""How checking and training scale with the number of images and boxes, on generated data. Linux only.

python -m benchmarks.scale check     cold and warm checks of 10,000 and 100,000 images, beside a plain read of the files
python -m benchmarks.scale train     the time to the first step, and the memory once the cache is full
python -m benchmarks.scale crowd     what one image with 5,000 boxes adds to a step
python -m benchmarks.scale limits    how fast each limit refuses, with 4 GB of address space
"""

import argparse
import json
import os
import resource
import shutil
import signal
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from utils.core.files import ROOT
from utils.core.geometry.boxes import xyxy_to_xywh
from utils.core.instances import Instances
from utils.datasets.formats.shapes.yolo_shapes import shape_rows
from utils.datasets.shapes import NAMES, draw_scene

SIZE = (640, 480)
BOXES = 7  # in each image
SCENES = 200  # the images are these, each time with a comment of its own, so no two files are equal
CAP = 4 << 30


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the resident set
    code: int
    messages: str


def labels_of(index: int, count: int = BOXES) -> Instances:
    rng = np.random.default_rng(index)
    sides = rng.uniform(20, 160, (count, 2)) if count == BOXES else rng.uniform(6, 14, (count, 2))
    corners = rng.uniform(0, SIZE - sides)
    return Instances(np.hstack([corners, corners + sides]), rng.integers(len(NAMES), size=count))


def generate(folder: Path, count: int) -> None:
    """A tenth is val. The same labels are written for YOLO, and under coco/ and voc/ for those."""
    scenes = [
        cv2.imencode(".jpg", draw_scene(np.random.default_rng(seed), SIZE)[0], [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
        for seed in range(min(SCENES, count))
    ]
    for split, members in (("train", range(count // 10, count)), ("val", range(count // 10))):
        for kind in ("images", "labels", "voc"):
            (folder / kind / split).mkdir(parents=True)
        images, annotations = [], []
        for index in members:
            content, labels = scenes[index % SCENES].tobytes(), labels_of(index)
            classes, boxes = labels.classes, labels.boxes_xyxy
            (folder / "images" / split / f"{index}.jpg").write_bytes(
                b"\xff\xd8\xff\xfe\0\x0a%08d" % index + content[2:]
            )
            (folder / "labels" / split / f"{index}.txt").write_text(shape_rows(labels, SIZE))
            objects = "".join(
                f"<object><name>{NAMES[class_id]}</name><pose>Unspecified</pose><difficult>0</difficult><bndbox>"
                "<xmin>{:.0f}</xmin><ymin>{:.0f}</ymin><xmax>{:.0f}</xmax><ymax>{:.0f}</ymax></bndbox></object>\n".format(
                    *box
                )
                for class_id, box in zip(classes, boxes, strict=True)
            )
            (folder / "voc" / split / f"{index}.xml").write_text(f"<annotation>\n{objects}</annotation>")
            images.append({"id": index, "file_name": f"{index}.jpg", "width": SIZE[0], "height": SIZE[1]})
            rows = zip(classes.tolist(), xyxy_to_xywh(boxes).round(2).tolist(), strict=True)
            annotations += [{"image_id": index, "category_id": class_id, "bbox": box} for class_id, box in rows]
        categories = [{"id": number, "name": name} for number, name in enumerate(NAMES)]
        (folder / "coco").mkdir(exist_ok=True)
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / "coco" / f"{split}.json").write_text(json.dumps(document))
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: [{', '.join(NAMES)}]\n")


def generated(home: Path, count: int) -> Path:
    folder = home / str(count)
    if not (folder / "data.yaml").exists():
        shutil.rmtree(folder, ignore_errors=True)
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
            pool.submit(generate, folder, count).result()
    return folder


def measure(
    scratch: str, script: str, *flags: object, watch: Callable[[int], None] | None = None, cap: int | None = None
) -> Cost:
    """Run a command with its cache and its runs in `scratch`."""
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (cap, cap)) if cap else None
    with tempfile.TemporaryFile("w+") as messages:
        began = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, str(ROOT / script), *map(str, flags)],
            cwd=scratch,
            env=os.environ | {"XDG_CACHE_HOME": scratch},
            stderr=messages,
            preexec_fn=limit,
        )
        if watch:
            watch(process.pid)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(status)
        messages.seek(0)
        return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, process.returncode, messages.read())


def evict(folder: Path) -> None:
    """Out of the system's file cache, which would otherwise hold a small set and not a large one."""
    os.sync()
    for parent, _, names in os.walk(folder):
        for name in names:
            with open(os.path.join(parent, name), "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def plain_read(folder: Path) -> float:
    """The baseline: the seconds that it takes only to read each image and each YOLO label file."""
    evict(folder)
    began = time.monotonic()
    for kind in ("images", "labels"):
        for parent, _, names in os.walk(folder / kind):
            for name in names:
                with open(os.path.join(parent, name), "rb") as file:
                    file.read()
    return time.monotonic() - began


def bench_check(options: argparse.Namespace) -> None:
    for count in options.counts:
        folder = generated(options.folder, count)
        baseline = plain_read(folder)
        print(f"{count:,} images, {count * BOXES:,} boxes; a plain read takes {baseline:.1f} s")
        for form in options.formats:
            with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
                flags = "--data", folder / ("" if form == "yolo" else form), "--decode", options.decode
                evict(folder)
                for state in ("cold", "warm"):
                    cost = measure(scratch, "check.py", *flags)
                    assert cost.code == 0 and f"{count * 9 // 10 * BOXES:,} boxes" in cost.messages, cost.messages
                    print(
                        f"  {form:5}{state}{cost.seconds:7.1f} s, {cost.seconds / baseline:5.1f} plain reads,"
                        f"{cost.megabytes:6,.0f} MB"
                    )


def bench_train(options: argparse.Namespace) -> None:
    """One process holds it all: the workers are threads."""

    def watch(scratch: str, firsts: list[float], pid: int) -> None:
        began = time.monotonic()
        while not Path(scratch, "run", "train_batch0.jpg").exists():
            assert os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None, "training failed"
            time.sleep(0.05)
        firsts.append(time.monotonic() - began)
        time.sleep(options.seconds if len(firsts) == 2 else 0)
        os.kill(pid, signal.SIGKILL)

    for count in options.counts:
        flags = ["--data", generated(options.folder, count), "--imgsz", options.imgsz, "--device", "cpu"]
        firsts: list[float] = []
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            for _ in ("cold", "warm"):
                shutil.rmtree(Path(scratch, "run"), ignore_errors=True)
                more = "--weights", "scenes_n", "--crop", 0, "--start-size", 1, "--project", scratch, "--name", "run"
                cost = measure(scratch, "train.py", *flags, *more, watch=partial(watch, scratch, firsts))
        print(
            f"{count:,} images: the first step is done after {firsts[0]:.1f} s cold and {firsts[1]:.1f} s warm; "
            f"{cost.megabytes:,.0f} MB at the peak of {options.seconds} s more"
        )


def bench_crowd(options: argparse.Namespace) -> None:
    """With no mosaic, zoom or shift, so that the batch holds every one of the boxes."""
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        folder = generated(Path(scratch), 2 * options.batch_size)
        flags = ["--data", folder, "--imgsz", options.imgsz, "--batch-size", options.batch_size, "--epochs", 2]
        flags += ["--device", "cpu", "--noplots", "--start-size", 1, "--mosaic", 0, "--scale", 0, "--translate", 0]
        flags += ["--weights", "scenes_n"]
        usual = measure(scratch, "train.py", *flags)
        (folder / "labels" / "train" / f"{options.batch_size}.txt").write_text(shape_rows(labels_of(0, 5000), SIZE))
        crowded = measure(scratch, "train.py", *flags)
    assert usual.code == crowded.code == 0, crowded.messages
    print(
        f"Batch size {options.batch_size}: {usual.megabytes:,.0f} MB at the peak, and {crowded.megabytes:,.0f} MB "
        f"with one image of 5,000 boxes: {crowded.megabytes - usual.megabytes:+,.0f} MB"
    )


def beyond_limits(folder: Path) -> Iterator[tuple[str, Path]]:
    """For each limit, a small data set with one file that is far beyond it."""

    def case(name: str, content: bytes | str, whole: bool = False) -> Path:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        cv2.imwrite(str(folder / "a.png"), np.zeros((*SIZE[::-1], 3), np.uint8))
        (folder / "a.txt").write_text("0 0.5 0.5 0.1 0.1\n")
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder if whole else folder / name

    def nest(first: str, step: str) -> str:
        return first + "".join(step.replace("N", str(level + 1)).replace("M", str(level)) for level in range(9))

    yield "YAML size", case("a.yaml", f"names: [{'a, ' * 10**7}]")
    yield "YAML aliases", case("a.yaml", nest("a0: &a0 x\n", f"aN: &aN [{'*aM, ' * 10}]\n"))
    yield "YAML depth", case("a.yaml", "[" * 400_000)
    entities = nest('<!ENTITY e0 "x">', f'<!ENTITY eN "{"&eM;" * 10}">')
    yield "XML entities", case("a.xml", f"<!DOCTYPE annotation [{entities}]><annotation>&e9;</annotation>")
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    yield "pixels", case("a.png", png, whole=True)
    many = 200_000
    yield "boxes, YOLO", case("a.txt", "0 0.5 0.5 0.1 0.1\n" * many, whole=True)
    yield "boxes, VOC", case("a.xml", f"<annotation>{'<object><name>a</name></object>' * many}</annotation>")
    yield "boxes, CSV", case("a.csv", "filename,class,xmin,ymin,xmax,ymax\n" + "a.png,a,1,1,9,9\n" * many)
    boxes = ",".join(['{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}'] * many)
    lists = '"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "a"}]'
    yield "boxes, COCO", case("a.json", f'{{{lists}, "annotations": [{boxes}]}}')
    with open("/dev/zero", "rb") as zeros:
        with zipfile.ZipFile(case("a.zip", b""), "w", zipfile.ZIP_DEFLATED) as zipped, zipped.open("a", "w") as file:
            for _ in range(1000):
                file.write(zeros.read(10**6))
        yield "unpacked size, zip", folder / "a.zip"
        with tarfile.open(case("a.tgz", b""), "w:gz") as tar:
            for number in range(100):
                member = tarfile.TarInfo(str(number))
                member.size = 10**7
                tar.addfile(member, zeros)
        yield "unpacked size, tar", folder / "a.tgz"


def bench_limits(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        for name, data in beyond_limits(Path(scratch, "set")):
            cost = measure(scratch, "check.py", "--data", data, cap=CAP)
            assert cost.code == 2, cost.messages
            print(f"{name:20}{cost.seconds:5.2f} s  {cost.messages.splitlines()[-1].rpartition('/')[2][:90]}")


def main(argv: Sequence[str] | None = None) -> None:
    parts = {"check": bench_check, "train": bench_train, "crowd": bench_crowd, "limits": bench_limits}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--folder", type=Path, help="keep the data here for the next run; 100,000 images take 6 GB")
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--formats", nargs="+", choices=["yolo", "coco", "voc"], default=["yolo"])
    parser.add_argument("--decode", choices=["none", "all"], default="none")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch-size", type=int, default=16, help="for crowd")
    parser.add_argument("--seconds", type=int, default=90, help="for train: how long it goes on")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as temporary:
        options.folder = (options.folder or Path(temporary)).absolute()
        options.folder.mkdir(parents=True, exist_ok=True)
        parts[options.part](options)


if __name__ == "__main__":
    main()
