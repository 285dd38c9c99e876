"""Run a MindIR export with MindSpore Lite, in a process of its own: its wheel needs an older Python."""

import subprocess
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from utils.core.files import typed_path
from utils.core.geometry.boxes import Floats
from utils.devices.description import DeviceInfo
from utils.errors import InputError, LookonceError
from utils.inference.backends.exported import ExportedBackend
from utils.inference.backends.metadata import mindir_card

WORKER = Path(__file__).with_name("mindspore_worker.py")
NOT_INSTALLED = 3  # the worker's exit code
SETUP = (
    "MindSpore Lite's wheel needs Python 3.7. Make an environment with it, run "
    "`ENV/bin/python -m pip install mindspore-lite numpy`, and add --mindspore-python ENV/bin/python."
)


class MindSporeWorker:
    """The process that runs mindspore_worker.py. It ends when its input is closed, so also when this process ends."""

    def __init__(self, python: str | None, *arguments: object) -> None:
        if not python:
            raise InputError(SETUP)
        self._python = python
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        command = [str(typed_path(python)), "-I", str(WORKER), *map(str, arguments)]
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError as error:
            raise InputError(f"--mindspore-python {python}: cannot be run ({error.strerror}). {SETUP}") from None
        weakref.finalize(self, _end, self._process, self._log)

    def ask(self, request: bytes = b"") -> bytes:
        """Raises RuntimeError, with the worker's first error, if it has ended."""
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(request)
            self._process.stdin.flush()
        length = self._process.stdout.readline().strip()
        if length.isdigit():
            return self._process.stdout.read(int(length))
        if self._process.wait() == NOT_INSTALLED:
            raise InputError(f"--mindspore-python {self._python}: has no mindspore_lite. {SETUP}")
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines() or ["it gave no reason"]
        raise RuntimeError(next((line for line in lines if "[ERROR]" in line), lines[-1]).rpartition("] ")[2])


class MindSporeBackend(ExportedBackend):
    name = "mindspore"

    def __init__(self, path: Path, device: DeviceInfo, python: str | None) -> None:
        self.card = mindir_card(path)
        self.device = device = device.chosen("cpu") if device.device_type == "auto" else device
        if device.device_type not in ("cpu", "gpu") or (device.device_type == "cpu" and device.enable_fp16):
            raise device.refusal(self.name, "it takes --device cpu, or a GPU id with or without --half.")
        mode = "preferred_fp16" if device.enable_fp16 else "enforce_fp32"  # its Python API's names for ours
        target = device.device_type, device.device_id, mode, device.thread_count if device.threads else 0
        self._worker = MindSporeWorker(python, "serve", path.absolute(), *target)
        self._lock = threading.Lock()
        try:
            self._worker.ask()
        except RuntimeError as error:
            needs = "It needs an NVIDIA GPU, and CUDA 11, cuDNN 8, TensorRT 8, NCCL and Open MPI on LD_LIBRARY_PATH"
            raise self.unloadable(path, f"{error}.", f"{needs}. Or use --device cpu.") from None

    def run(self, batch: Floats) -> list[Floats]:
        try:
            with self._lock:
                output = np.frombuffer(self._worker.ask(batch.tobytes()), np.float32)
        except RuntimeError as error:
            raise LookonceError(f"MindSpore Lite has stopped ({error}). Load the model again.") from None
        class_count = len(self.card.names)
        if self.card.layout == "look":
            return [output.reshape(len(batch), -1)]
        if self.card.layout == "yolov8":
            return [output.reshape(len(batch), 4 + class_count, -1)]
        return [output.reshape(len(batch), -1, 5 + class_count)]


def _end(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    with suppress(BrokenPipeError), process, log:
        process.kill()
