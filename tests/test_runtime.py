"""The small install, made by pip in a new environment, with all that it depends on."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from dataclasses import asdict, replace
from importlib.metadata import distribution
from pathlib import Path

import pytest
import torch
from helpers import ROOT, SAMPLE, wait_for
from moving import write_frames
from servers import Server
from streams import write_video

import detect
import export
import lookonce
from models.importers.restore import restore_model
from models.second_look import SecondLookNetwork
from utils.storage.card import LookCard
from utils.storage.checkpoints import load_checkpoint, save_checkpoint
from utils.storage.run_folders import DEMO_WEIGHTS

# As it is before conftest.py cuts the network off, since pip needs its index.
PIP_ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
MOST_BYTES = 450_000_000
SCRIPT = """
import sys, lookonce
from lookonce.utils.errors import InputError
print(lookonce.load(sys.argv[1])(sys.argv[2]).to_json())
from lookonce import doctor, export, train
for call in (lambda: lookonce.load("scenes_n"), doctor.run, export.run, train.run):
    try:
        call()
    except InputError as error:
        print(error, file=sys.stderr)
"""


class Environment:
    def __init__(self, folder):
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        self.folder = folder
        self.scripts = folder / ("Scripts" if os.name == "nt" else "bin")
        (self.packages,) = folder.glob("[Ll]ib/**/site-packages")

    def pip(self, *arguments):
        return self.call("python", "-m", "pip", *arguments, env=PIP_ENVIRONMENT).stdout

    def call(self, program, *arguments, code=0, env=None):
        line = [self.scripts / program, *map(str, arguments)]
        done = subprocess.run(line, env=env or os.environ | {"PYTHONPATH": ""}, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    """From a git URL, for which pip builds in a clone just as it does in a checkout."""
    folder = tmp_path_factory.mktemp("runtime")
    ignored = shutil.ignore_patterns(".*", "runs", "__pycache__", "*venv*", "shared", "tests", "docs")
    source = shutil.copytree(ROOT, folder / "source", ignore=ignored)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "test"]):
        subprocess.run([*git, *arguments], cwd=source, check=True, capture_output=True)
    environment = Environment(folder / "env")
    # Compiled whatever pip's settings are, as the bytecode counts in the size.
    environment.pip("install", "--compile", f"git+{source.as_uri()}#subdirectory=runtime")
    return environment


@pytest.fixture(scope="module")
def onnx_file(tmp_path_factory, shapes):
    """The demo's model, with a second look that has learnt nothing, and so changes every box."""
    stored, file = load_checkpoint(DEMO_WEIGHTS), tmp_path_factory.mktemp("export") / "best.safetensors"
    torch.manual_seed(0)
    network, count = SecondLookNetwork(restore_model(stored, DEMO_WEIGHTS)), len(stored.names)
    card = asdict(LookCard(list(range(count)), 64, [0.1] * count, 1e-3, {}))
    save_checkpoint(file, replace(stored, second_look=card, look_weights=network.state_dict()))
    return export.run(weights=file, data=shapes)[0]


def lines_of(folder):
    return [json.loads(line) for line in Path(folder, "predictions.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def expected_boxes(onnx_file, tmp_path_factory):
    flags = {"weights": onnx_file, "source": SAMPLE, "save_jsonl": True, "project": tmp_path_factory.mktemp("runs")}
    (with_look,), (without,) = (lines_of(detect.run(**flags, refine=refine)["save_dir"]) for refine in (None, False))
    assert with_look["boxes"] and with_look["boxes"] != without["boxes"]
    return with_look["boxes"]


def test_it_is_small_and_consistent(runtime):
    assert sum(path.lstat().st_size for path in runtime.folder.rglob("*")) < MOST_BYTES
    runtime.pip("check")
    assert not (runtime.packages / "torch").exists()


def test_detect_and_load_give_detect_pys_boxes(runtime, onnx_file, expected_boxes):
    runtime.call("lookonce", "detect", "--weights", onnx_file, "--source", SAMPLE, "--save-jsonl", "--save-crop")
    assert lines_of("runs/detect/exp")[0]["boxes"] == expected_boxes
    done = runtime.call("python", "-c", SCRIPT, onnx_file, SAMPLE)
    assert json.loads(done.stdout) == json.loads(lookonce.load(onnx_file)(SAMPLE).to_json()) != []
    assert done.stderr.count("needs torch. Run: ") == 4


def test_the_server_gives_them_too(runtime, onnx_file, expected_boxes):
    log = Path("log.txt")
    line = [runtime.scripts / "lookonce", "serve", "--weights", onnx_file, "--port", "0"]
    with log.open("w") as file, subprocess.Popen(line, stderr=file, env=os.environ | {"PYTHONPATH": ""}) as process:
        try:
            wait_for(lambda: "Serving" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            server = Server(process, int(re.search(r" at http://[\d.]+:(\d+)", log.read_text())[1]), log)
            assert server.ask("/predict", SAMPLE.read_bytes()).json()["boxes"] == expected_boxes
            assert server.ask("/").status == 200
        finally:
            process.kill()


@pytest.mark.parametrize(
    "line", ["train", "val", "export", "doctor", "label --data . --out set", "detect", "detect --weights yolox_nano"]
)
def test_what_needs_torch_says_what_to_install(runtime, line):
    said = runtime.call("lookonce", *line.split(), code=2).stderr
    requirements = re.search(r"needs torch\. Run: .+ -m pip install -r (.+)", said)[1]
    assert Path(requirements.strip("'\"")).read_text() == (ROOT / "requirements.txt").read_text()
    assert "Download" not in said and not list(Path().iterdir())


def test_it_tracks_and_counts_and_with_pyav_reads_video(runtime, onnx_file):
    video, frames = write_video(Path("clip.mp4"), 4), write_frames(Path("frames"), 12)
    assert (
        "pip install av" in runtime.call("lookonce", "detect", "--weights", onnx_file, "--source", video, code=2).stderr
    )
    flags = ["--weights", onnx_file, "--line", "0.5,0,0.5,1", "--json"]
    found = json.loads(runtime.call("lookonce", "detect", *flags, "--source", frames, "--nosave").stdout)
    expected = detect.run(weights=onnx_file, line="0.5,0,0.5,1", source=frames, nosave=True)
    assert (found["tracks"], found["boxes"], found["counts"]) == (
        expected["tracks"],
        expected["boxes"],
        expected["counts"],
    )
    assert found["tracks"]

    borrowed = Path("borrowed").absolute()  # PyAV alone, which saves a download
    borrowed.mkdir()
    for name in {file.parts[0] for file in distribution("av").files} - {".."}:
        (borrowed / name).symlink_to(distribution("av").locate_file(name))
    done = runtime.call("lookonce", "detect", *flags, "--source", video, env=os.environ | {"PYTHONPATH": str(borrowed)})
    result = json.loads(done.stdout)
    assert result["images"] == 4 and Path(result["save_dir"], "clip.mp4").stat().st_size


def test_the_full_install_takes_its_place_with_the_same_files(runtime):
    def installed():
        (record,) = runtime.packages.glob("lookonce*.dist-info/RECORD")
        needs = re.findall(r"^Requires-Dist: ([^;\n]+)", record.with_name("METADATA").read_text(), re.MULTILINE)
        return set(re.findall(r"^lookonce/.+,sha256=.+", record.read_text(), re.MULTILINE)), set(needs)

    small_files, small_needs = installed()
    wheel_flags = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, "-m", "pip", "wheel", *wheel_flags, runtime.folder.with_name("source")], check=True)
    runtime.pip("install", "--no-deps", "--no-compile", *Path().glob("*.whl"))
    full_files, full_needs = installed()
    assert small_files == full_files != set()
    assert small_needs < full_needs  # with the same lowest versions
