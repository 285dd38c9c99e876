import csv
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import train
from utils.core.instances import Instances
from utils.datasets.labels.records import Record
from utils.storage.checkpoints import load_checkpoint

ROOT = Path(__file__).resolve().parents[2]
SAMPLE = ROOT / "data" / "images" / "shapes1.jpg"
SHARED = ROOT.parent / "shared" / "datasets"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not in ../shared/datasets")
PRETRAINED = SHARED.with_name("pretrained")
needs_pretrained = pytest.mark.skipif(
    not (PRETRAINED.is_dir() and SHARED.is_dir()), reason="the published weights are not in ../shared/pretrained"
)

TINY_MODEL = """\
activation: ReLU
backbone:
  - [-1, 1, Conv, [16, 6, 4]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [32, 3, 2]]
head:
  - [[1, 2], 1, Head, []]
"""


def command_line(name, *flags):
    return [sys.executable, str(ROOT / f"{name}.py"), *map(str, flags)]


def command(name, *flags, cwd, code=0, env=None):
    """Run a command in a process of its own, as a user would."""
    done = subprocess.run(
        command_line(name, *flags), cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == code, done.stderr
    clean(done.stderr)
    return done


def clean(messages):
    """Returns them, after checking that they hold no traceback and no library's warning."""
    assert not re.search(r"Traceback|\.py:\d+: \w+Warning", messages), messages
    return messages


def flags_of(settings):
    return [f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in settings.items()]


def results(folder, without=()):
    with (Path(folder) / "results.csv").open() as file:
        return [{key: value for key, value in row.items() if key not in without} for row in csv.DictReader(file)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(path, size=(200, 100)):
    return write(path, cv2.imencode(path.suffix.lower(), np.full((size[1], size[0], 3), 90, np.uint8))[1].tobytes())


def record(boxes, classes=None, crowd=None, areas=None, size=(640, 640), image_id=1, path=Path("a.jpg")):
    boxes = np.array(boxes, float).reshape(-1, 4)
    return Record(
        path=path,
        size=size,
        labels=Instances(
            boxes_xyxy=boxes,
            classes=np.array([0] * len(boxes) if classes is None else classes, np.int64),
            crowd=np.array([False] * len(boxes) if crowd is None else crowd, bool),
            area=np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) if areas is None else np.array(areas, float),
        ),
        image_id=image_id,
    )


def last_tensors(folder):
    checkpoint = load_checkpoint(Path(folder, "weights", "last.safetensors"))
    return {**checkpoint.weights, **checkpoint.state_tensors}


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def same_boxes(found, expected, pixels=0.01):
    """Whether two results hold the same objects, and at least one."""
    gaps = np.abs(found.xyxy[:, None] - expected.xyxy).max(axis=2) + 1e6 * (found.cls[:, None] != expected.cls)
    return len(found) == len(expected) > 0 and gaps.min(axis=0).max() <= pixels


def wait_for(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)


def batch_of(run):
    """A run's first batch, on its device."""
    host_batch = run.feed.prepare(0, run.clock.schedule.phase(run.state, 0))
    return train.to_device(run, host_batch, [0.0] * 4)[0]


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def has_trained(process):
    """Whether a process from the `start` fixture has printed an epoch's line."""
    assert process.poll() is None, process.log.read_text()
    return re.search(r"^ +\d+ +\d+ +\d", process.log.read_text(), re.MULTILINE)


@contextmanager
def serving(folder, requests=None, cut_at=None, ranges=True):
    """The URL of a loopback server for `folder`. It notes each Range in `requests`, and hangs up at byte `cut_at`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            file, wanted = Path(folder, self.path.lstrip("/")), self.headers["Range"]
            if requests is not None:
                requests.append(wanted)
            if not file.is_file():
                return self.send_error(404)
            content = file.read_bytes()
            start = int(re.search(r"\d+", wanted)[0]) if wanted and ranges else 0
            if start >= len(content):
                return self.send_error(416)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start : None if wanted else cut_at])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
