"""Install the project as a user would, and use it in a folder whose own modules have our names."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv

import pytest
from helpers import ROOT, flags_of, write

from tools.wheel_hook import PACKAGES

PIP_FLAGS = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
LAZY_COMMANDS = """
import sys, lookonce
assert not {"lookonce.train", "torch"} & set(sys.modules)
from lookonce import detect, train
assert (detect.__name__, train.__name__, lookonce.val.__name__) == ("lookonce.detect", "lookonce.train", "lookonce.val")
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("source") / "lookonce"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "runs", "__pycache__", "*venv*", "shared"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "test"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize(("origin", "device"), [("wheel", "cpu,cpu"), ("git", "cpu")])
def test_installed_commands(repository, tiny, tmp_path, origin, device):
    target = f"git+{repository.as_uri()}"
    if origin == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", *PIP_FLAGS, "-w", tmp_path, repository], check=True)
        (target,) = tmp_path.glob("*.whl")
    # A new environment that borrows this one's torch.
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    (packages,) = (tmp_path / "env").glob("[Ll]ib/**/site-packages")
    write(packages / "borrowed.pth", "\n".join(site.getsitepackages()))
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    subprocess.run([scripts / "python", "-m", "pip", "install", *PIP_FLAGS, target], check=True)
    sources = [path.relative_to(repository) for package in PACKAGES for path in (repository / package).rglob("*.*")]
    assert [path for path in sources if not (packages / "lookonce" / path).is_file()] == []
    assert [path.name for path in packages.iterdir() if not path.suffix or path.suffix == ".py"] == ["lookonce"]

    work = tmp_path / "work"
    for name in ("utils", "models", "train"):
        write(work / f"{name}.py", "MINE = True")

    def call(*arguments):
        done = subprocess.run([scripts / arguments[0], *arguments[1:]], cwd=work, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    assert json.loads(call("lookonce", "detect", "--json").stdout)["boxes"] > 0
    trained = call(
        "lookonce", "train", *flags_of(tiny | {"device": device, "cfg": "n", "weights": "scenes_n", "epochs": 1})
    )
    assert "lookonce detect --weights" in trained.stderr
    assert ("DDP over 2 ranks" in trained.stderr) == (device == "cpu,cpu")
    checked = call("lookonce", "check", "--data", str(tiny["data"]), "--convert", "yolo", "--json")
    assert json.loads(checked.stdout)["format"] == "yolo"
    if origin == "git":
        call("lookonce", "val")
        assert "function lineChart" in (work / "runs" / "val" / "exp" / "report.html").read_text("utf-8")
        script = "import lookonce.export; assert lookonce.load(lookonce.export.run()[0]).names"
        assert "Next: lookonce detect --weights" in call("python", "-c", script).stderr
    else:
        assert "lookonce train --data" in checked.stderr
        assert call("python", "-m", "lookonce", "--version").stdout.startswith("lookonce ")
        call("python", "-c", LAZY_COMMANDS)
    script = "import utils, models; from lookonce.detect import run; print(run()['weights'], utils.MINE, models.MINE)"
    assert call("python", "-c", script).stdout.strip().endswith("best.safetensors True True")
