"""Run folders: making a new one, locking it, and finding the weights in an old one."""

import errno
import glob
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from utils.core.files import ROOT, typed_path
from utils.core.logs import log, redacted, warn
from utils.errors import InputError, LookonceError
from utils.settings.schema import FolderSettings
from utils.storage.pretrained import ENCODER_STARTS, SCENES, YOLOX, plain_start_name, published_weights

RUNS = Path("runs")
BEST = Path("weights", "best.safetensors")
LAST = Path("weights", "last.safetensors")
PREVIOUS = LAST.with_stem("previous")
RIVAL = BEST.with_stem("rival")  # the starting weights, while they compete for `best`
REQUEST = Path("request.yaml")
OPTIONS = Path("opt.yaml")  # the plan
START = Path("weights", "start.safetensors")  # with --keep-classes
HELD_OUT = Path("held_out.txt")
TEACHER_LABELS = Path("teacher_labels.json")
LOCK = Path("LOCK")
DEMO_WEIGHTS = ROOT / "data" / "demo.safetensors"


def create_run_folder(settings: FolderSettings) -> Path:
    """exp, exp2, exp3... Creating the folder claims its name, so two jobs started at once never share one."""
    first = typed_path(settings.project) / settings.name
    try:
        first.parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            folder = first if number == 1 else Path(f"{first}{number}")
            try:
                folder.mkdir(exist_ok=settings.exist_ok)
                break
            except FileExistsError:
                continue
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise LookonceError(f"{first}: cannot be created ({error.strerror}). Free some space.") from None
        raise InputError(
            f"{first}: cannot be created ({error.strerror}). Choose another --project or --name."
        ) from None
    return folder


@contextmanager
def locked(folder: Path, doing: str = "training") -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens. The file itself means nothing."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{folder}: another run is {doing} in this folder. Wait for it, stop it, or use another --name."
        ) from None
    except (NotImplementedError, OSError) as error:  # some network file systems have no locks
        warn(f"{folder} cannot be locked ({error}). Take care not to start a second run in it.")
    try:
        yield
    finally:
        lock.release()


def newest(file: Path, parent: Path = RUNS) -> Path | None:
    """The most recently written `file` of any run under `parent`."""
    return max(parent.glob(f"**/{glob.escape(file.as_posix())}"), key=lambda path: path.stat().st_mtime, default=None)


def is_shipped(weights: Path) -> bool:
    """Whether these weights come with Lookonce, and so from no run of the user's."""
    return weights.resolve() in (DEMO_WEIGHTS.resolve(), SCENES.resolve())


def local_weights(weights: str) -> Path | None:
    """A file or a run's folder. A missing best.pt means the .safetensors beside it."""
    path = typed_path(weights)
    exports = sorted([*path.glob("*.xml"), *path.glob("*.ncnn.param")])  # OpenVINO's and ncnn's are folders
    candidates = [path, path / BEST, path / BEST.name, *exports]
    if path.suffix == ".pt":
        candidates.append(path.with_suffix(".safetensors"))
    return next(filter(Path.is_file, candidates), None)


def locate_weights(weights: str, flag: str = "--weights") -> Path:
    """A file, a run's folder or a published name."""
    if found := local_weights(weights) or published_weights(weights):
        return found
    if (typed_path(weights) / "lookonce.js").is_file():
        raise InputError(f"{flag} {weights}: is an export for browsers. Give the checkpoint, or another export.")
    if plain_start_name(weights) in ENCODER_STARTS:
        raise InputError(f"{flag} {weights}: is a start for training, not a trained model. Train it, and give its run.")
    raise InputError(
        f"{flag} {redacted(weights)}: no such file. Give a run's folder, a checkpoint, or a name: yolox_nano"
    )


def locate_start(weights: str, cfg: str | None) -> tuple[Path | None, str | None]:
    """The weights that a run starts from, if any, and its model's YAML, if that is not the weights' own."""
    name = plain_start_name(weights)
    if name in (*ENCODER_STARTS, *YOLOX.names, SCENES.stem) and not local_weights(weights):
        # A start's model is its YAML, so that an edit to that takes effect.
        return locate_weights(ENCODER_STARTS.get(name, name)), cfg or name.removeprefix("scenes_")
    return (locate_weights(weights), cfg) if weights else (None, cfg or "n")


def choose_weights(weights: str | None) -> Path:
    """The weights named, else the newest run's, else the demo's. It says which."""
    if weights:
        path, which = locate_weights(weights), ""
    elif latest := newest(BEST):
        path, which = latest, " (the newest run's; --weights chooses others)"
    else:
        path, which = DEMO_WEIGHTS, f" (demo weights that know only generated shapes: {RUNS}/ holds no run yet)"
    log(f"Weights: {path}{which}")
    return path
