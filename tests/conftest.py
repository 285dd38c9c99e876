import gc
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import TINY_MODEL, command_line, write
from hypothesis import settings
from pages import LOOKS
from strict_skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401

import export
import train
from utils.datasets.shapes import write_shapes
from utils.storage.run_folders import DEMO_WEIGHTS

pytest.register_assert_rewrite("gpu_cases")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

QUICK_FOLDERS = ("core", "datasets", "settings", "storage")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="SIGKILLs per run in the test of exact resuming")


def pytest_collection_modifyitems(items):
    """The quick tests come last, so that parallel processes end at about the same time."""
    items.sort(key=lambda item: item.path.parent.name in QUICK_FOLDERS)


def pytest_collection_finish():
    gc.freeze()  # otherwise every full collection walks all that has been imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_downloads():
    """Only the Hugging Face hub can be reached, so that a default start is the same on every machine."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        os.environ["https_proxy"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        os.environ["no_proxy"] = "127.0.0.1,localhost,huggingface.co,hf.co"
        yield


@pytest.fixture(scope="session", autouse=True)
def brief_timings():
    """A run and an export end by timing their model. In this process, they take their fewest passes for that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("utils.export.compare.TIMED_SECONDS", 0)
        patch.setattr("utils.export.latency.TIMING_MS", 0)
        yield


@pytest.fixture(scope="module")
def blank_figures():
    """For a file whose tests need a run's report, but not matplotlib's pictures, which take a second for each run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        yield


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The YAML of a small generated data set."""
    return write_shapes(tmp_path_factory.mktemp("shapes"), {"train": 24, "val": 9}, (128, 96))[-1]


@pytest.fixture(scope="session")
def tiny(shapes, tmp_path_factory):
    """Settings for a run that takes a moment."""
    cfg = write(tmp_path_factory.mktemp("cfg") / "tiny.yaml", TINY_MODEL)
    sizes = {"imgsz": 96, "start_size": 0.5, "batch_size": 8}
    return {"data": shapes, "cfg": cfg, **sizes, "epochs": 4, "device": "cpu", "noplots": True}


@pytest.fixture(scope="session")
def demo_onnx(tmp_path_factory, shapes):
    return Path(export.run(weights=DEMO_WEIGHTS, data=shapes, out=tmp_path_factory.mktemp("export"))[0])


@pytest.fixture
def start(tmp_path):
    """Start train.py in the background, with its messages in `process.log`. None outlives the test."""
    processes = []

    def start(*flags, **options):
        log = tmp_path / f"log{len(processes)}.txt"
        with log.open("w") as file:
            processes.append(subprocess.Popen(command_line("train", *flags), cwd=tmp_path, stderr=file, **options))
        processes[-1].log = log
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def interrupt(monkeypatch):
    """Train in this process, and end it with no warning once `when` holds for its state."""

    def interrupt(when, **flags):
        def step(run, *batch):
            if when(run.state):
                raise KeyboardInterrupt
            real_step(run, *batch)

        real_step = train.train_step
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(train, "train_step", step)
            train.run(**flags, save_every="0.001s")

    return interrupt


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def visit(browser):
    """Opens a file, in one of the `LOOKS`. Any console message, error or further request fails the test."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url[:50]))

    def visit(file, look="phone"):
        width, scheme = LOOKS[look]
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(Path(file).absolute().as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []
