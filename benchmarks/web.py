"""The web export in Chromium: its mAP beside the checkpoint's, and its time from a file to boxes beside a peer's.

  python -m benchmarks.web --data path/to/aquarium --weights runs/train/exp --peer yolo11n.onnx

mAP is at confidence 0.001, by pycocotools. Times are medians at 0.25, on one thread, as on a plain static host. The
peer is an ONNX file of free size in YOLOv8's layout. It runs in our module, so only the network differs. It is
timed on our input, and on the square that its default export takes.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Page, sync_playwright

import export
import lookonce
from benchmarks.scoring import coco_stats, training_splits
from utils.core.instances import Instances
from utils.datasets.labels.records import Record
from utils.datasets.load import load_dataset
from utils.video.writers import coco_results

TIMED_IMAGES = 20
# The folders take turns on each file, so that a busy moment slows them alike.
DETECT = """async ([folders, options]) => {
  const load = (name) => (globalThis[name] ??= import(`/${name}/lookonce.js`).then((module) => module.load()));
  const detectors = await Promise.all(folders.map(load));
  const results = folders.map(() => []);
  for (const file of document.querySelector("input").files) {
    for (const [index, detector] of detectors.entries()) {
      const began = performance.now();
      const found = await detector.detect(file, options);
      results[index].push({ found, ms: performance.now() - began });
    }
  }
  return JSON.stringify(results);
}"""


@contextmanager
def static_host(folder: Path, headers: Sequence[tuple[str, str]] = ()) -> Iterator[str]:
    """The URL of Python's own file server, on loopback."""

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self) -> None:
            for header in headers:
                self.send_header(*header)
            super().end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def detect_files(page: Page, folders: Sequence[str], paths: Sequence[Path], **options: Any) -> list[list[Any]]:
    """For each of the host's folders, and each file: what was `found`, and the `ms` that it took."""
    page.evaluate("document.body.innerHTML = '<input type=file multiple>'")
    page.set_input_files("input", paths)
    results: list[list[Any]] = json.loads(page.evaluate(DETECT, [folders, options]))
    return results


def as_instances(found: Sequence[dict[str, Any]]) -> Instances:
    boxes, classes, confidence = ([row[key] for row in found] for key in ("xyxy", "classId", "confidence"))
    return Instances(np.reshape(boxes, (-1, 4)), np.array(classes, np.int64), confidence=np.array(confidence))


def print_scores(page: Page, folder: Path, weights: str, val: Sequence[Record], names: Sequence[str]) -> None:
    paths = [record.path for record in val]
    for refine in (False, True):
        detector = lookonce.load(weights, device="cpu", refine=refine, conf_thres=0.001, iou_thres=0.6, max_det=300)
        in_torch = [Instances(found.xyxy, found.cls, confidence=found.conf) for found in map(detector, paths)]
        (results,) = detect_files(page, [folder.name], paths, refine=refine, conf=0.001, iou=0.6, maxDet=300)
        category_ids = [names.index(name) + 1 for name in detector.names]
        for runtime, each in {"torch": in_torch, "Chromium": [as_instances(one["found"]) for one in results]}.items():
            rows = []
            for image_id, (record, found) in enumerate(zip(val, each, strict=True), 1):
                rows += coco_results(found, record.size, image_id, category_ids)
            print(f"{runtime:10}--refine {refine!s:7}mAP50-95 {coco_stats(val, len(names), rows)[0]:.4f}", flush=True)


def print_times(page: Page, folder: Path, peer: Path | None, val: Sequence[Record]) -> None:
    paths = [record.path for record in val[:: max(len(val) // TIMED_IMAGES, 1)]]
    folders = [folder.name]
    if peer:
        card = json.loads((folder / "model.json").read_text()) | {"look": None}
        for name, sizes in {"peer_on_our_input": {}, "peer_at_640x640": {"imgsz": 640, "stride": 640}}.items():
            copy = shutil.copytree(folder, folder.with_name(name))
            shutil.copyfile(peer, copy / "model.onnx")
            (copy / "model.json").write_text(json.dumps(card | sizes))
            folders.append(name)
    results = detect_files(page, folders, paths, refine=False) + detect_files(page, folders[:1], paths)
    for name, each in zip([*folders, "with its second look"], results, strict=True):
        print(f"{name:40}{statistics.median(one['ms'] for one in each):8.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", required=True, help="trained on that data")
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--measure", nargs="+", choices=("times", "scores"), default=("times", "scores"))
    options = parser.parse_args()

    dataset = load_dataset(options.data)
    val = training_splits(dataset)[1]
    with tempfile.TemporaryDirectory() as scratch, static_host(Path(scratch)) as url, sync_playwright() as playwright:
        folder = Path(export.run(weights=options.weights, data=options.data, include="web", out=scratch)[0])
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        if "times" in options.measure:
            print_times(page, folder, options.peer, val)
        if "scores" in options.measure:
            print_scores(page, folder, options.weights, val, dataset.names)


if __name__ == "__main__":
    main()
