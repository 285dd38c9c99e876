"""Play the labeller from a set's true labels, through label.py's own routes, and count the edits.

  python -m benchmarks.labelling --data path/to/chess
  python -m benchmarks.labelling --data path/to/aquarium --seconds-per-edit 1
  python -m benchmarks.labelling --data path/to/aquarium --photos 20000 --stop-after 100

An edit is a box added, deleted or renamed, or moved because its IoU is under 0.7. Accepting a picture takes no time.
Run it on an idle machine, under Linux. The feature cache starts empty. Any other flag goes to label.py.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from utils.core.files import ROOT, cache_folder
from utils.core.geometry.boxes import clip_boxes
from utils.core.instances import Instances
from utils.datasets.labels.records import Record
from utils.datasets.load import load_dataset
from utils.labelling.learning.edits import count_edits

POLL_SECONDS = 0.05
CURVE_PARTS = 5


class Server:
    def __init__(self, url: str, process_id: int) -> None:
        self._url, self._process_id = url, process_id
        self.peak_mb = 0.0

    def ask(self, method: str, route: str, body: object = None) -> Any:
        content = None if method == "GET" else json.dumps(body or {}).encode()
        request = urllib.request.Request(
            self._url + route, content, {"Content-Type": "application/json"}, method=method
        )
        with urllib.request.urlopen(request) as response:
            return json.load(response) if "json" in response.headers["Content-Type"] else response.read()

    def next_picture(self) -> Any:
        """With its image and its offer."""
        picture = self.ask("POST", "/next")["picture"]
        if picture:
            self.ask("GET", f"/pictures/{picture['id']}/image")
        while picture and picture["is_waiting"]:
            time.sleep(POLL_SECONDS)
            picture = self.ask("POST", f"/pictures/{picture['id']}/open")["picture"]
        return picture

    def watch_memory(self) -> None:
        """The resident memory of the server and of its training, added up."""
        own = Path(f"/proc/{self._process_id}")
        while own.exists():
            with suppress(OSError):
                children = [number for file in own.glob("task/*/children") for number in file.read_text().split()]
                files = [own / "statm", *(Path("/proc", number, "statm") for number in children)]
                pages = sum(int(file.read_text().split()[1]) for file in files)
                self.peak_mb = max(self.peak_mb, pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
            time.sleep(0.5)


@contextmanager
def serving(flags: Sequence[object], log_file: Path) -> Iterator[Server]:
    with log_file.open("w") as log:
        process = subprocess.Popen([sys.executable, ROOT / "label.py", "--port", "0", *map(str, flags)], stderr=log)
    try:
        while not (found := re.search(r"at (http://[\d.]+:\d+)", log_file.read_text())):
            if process.poll() is not None:
                sys.exit(log_file.read_text())
            time.sleep(POLL_SECONDS)
        server = Server(found[1], process.pid)
        threading.Thread(target=server.watch_memory, daemon=True).start()
        yield server
    finally:
        process.terminate()
        process.wait()
        print(log_file.read_text(), file=sys.stderr)


def as_photos(records: Sequence[Record], count: int, folder: Path) -> dict[str, Record]:
    """Links with no labels beside them. Images come again if there are fewer than `count`."""
    folder.mkdir()
    by_name = {}
    for number in range(count):
        record = records[number % len(records)]
        link = folder / f"{number // len(records)}-{record.path.name}"
        link.symlink_to(record.path.absolute())
        by_name[link.name] = record
    return by_name


def play(server: Server, photos: dict[str, Record], seconds_per_edit: float, most: int, began: float) -> Iterator[dict]:
    """A row for each picture. Its `opening` runs from the click that finishes the picture before."""
    for _ in range(most):
        if not (picture := server.next_picture()):
            return
        opening, record = time.monotonic() - began, photos[picture["name"]]
        true = record.labels[~record.labels.crowd]
        offered_xyxy = np.array([box["box"] for box in picture["offer"]], np.float64).reshape(-1, 4)
        edits = count_edits(
            Instances(offered_xyxy, np.array([box["class"] for box in picture["offer"]], np.int64)), true
        )
        status = server.ask("GET", "/state")["assistant"]
        time.sleep(edits.total * seconds_per_edit)
        yield {"name": record.path.name, "opening": opening, "edits": edits.total, **edits._asdict(), **status}

        rows = zip(clip_boxes(true.boxes_xyxy, record.size).tolist(), true.classes.tolist(), strict=True)
        boxes = [{"box": box, "class": class_id} for box, class_id in rows]
        began = time.monotonic()
        server.ask("PUT", f"/pictures/{picture['id']}", {"base": picture["boxes"], "boxes": boxes, "state": "finished"})


def report(rows: Sequence[dict]) -> None:
    def total(part: Sequence[dict], key: str) -> int:
        return sum(row[key] for row in part)

    def rate(part: Sequence[dict]) -> str:
        return f"{100 * total(part, 'edits') / max(total(part, 'objects'), 1):.1f} edits for 100 objects"

    kinds = ", ".join(f"{total(rows, kind):,} {kind}" for kind in ("added", "deleted", "renamed", "moved"))
    print(f"{len(rows):,} pictures, {total(rows, 'objects'):,} objects: {rate(rows)} ({kinds})")
    fifths = np.cumsum([row["objects"] for row in rows]) * CURVE_PARTS // (total(rows, "objects") + 1)
    for number in np.unique(fifths):
        part = [row for row, fifth in zip(rows, fifths, strict=True) if fifth == number]
        print(f"  part {number + 1} of the objects, {len(part)} pictures: {rate(part)}, by the {part[-1]['source']}")
    first, second, *later = (row["opening"] for row in rows)
    median, high = 1000 * np.percentile(later, [50, 95])
    print(f"The first picture opens in {first:.1f} s, and the second in {second:.1f} s.")
    print(f"Later ones take a median of {median:.0f} ms, and {high:.0f} ms at the 95th percentile.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="a labelled set; its training images are the photos")
    parser.add_argument("--seconds-per-edit", type=float, default=3)
    parser.add_argument("--photos", type=int, help="take only so many images, or repeat them up to so many")
    parser.add_argument("--stop-after", type=int, default=sys.maxsize, help="pictures")
    parser.add_argument("--warm", action="store_true", help="use the user's feature cache")
    parser.add_argument("--rows", type=Path, default=Path("runs/labelling.jsonl"), help="gets a line for each picture")
    options, label_flags = parser.parse_known_args()

    dataset = load_dataset(options.data)
    records = dataset.splits["train"]
    records = [records[index] for index in np.random.default_rng(0).permutation(len(records))]
    options.rows.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, options.rows.open("w") as rows_file:
        folder = Path(scratch)
        if not options.warm:  # downloads are no part of the time, so the weights stay
            os.environ.setdefault("HF_HOME", str(cache_folder().parent / "huggingface"))
            weights = cache_folder() / "weights"
            os.environ["XDG_CACHE_HOME"] = scratch
            cache_folder().mkdir()
            (cache_folder() / "weights").symlink_to(weights)
        photos = as_photos(records, options.photos or len(records), folder / "photos")
        flags = ["--data", folder / "photos", "--out", folder / "out", "--names", *dataset.names, *label_flags]
        began, rows = time.monotonic(), []
        with serving(flags, folder / "log.txt") as server:
            for row in play(server, photos, options.seconds_per_edit, options.stop_after, began):
                rows.append(row)
                print(json.dumps(row | {"seconds": round(time.monotonic() - began)}), file=rows_file, flush=True)
    report(rows)
    print(f"It took {time.monotonic() - began:,.0f} s, with {server.peak_mb:,.0f} MB at the peak.")


if __name__ == "__main__":
    main()
