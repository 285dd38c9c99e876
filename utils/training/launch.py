"""Start one process per device, as torchrun would, and see that none outlives the run."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from utils.devices.cpu import usable_cores
from utils.errors import InputError, LookonceError
from utils.signals import stop_requests

STARTED_VARIABLE = "LOOKONCE_LAUNCHED_AT"  # set only by this launcher; --time counts from it
GRACE_SECONDS = 0.5  # a rank that lost contact with a dying one may be the first to end


def launch_ranks(command: Sequence[str], count: int, started: float) -> None:
    """Run `command` as `count` ranks, until all have ended or one has failed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        "OMP_NUM_THREADS": str(max(usable_cores() // count, 1)),
        # Inside a torchrun of one process, its variables would send the ranks to look for its store.
        **{name: value for name, value in os.environ.items() if not name.startswith("TORCHELASTIC_")},
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        STARTED_VARIABLE: repr(started),
    }
    ranks: list[subprocess.Popen[bytes]] = []
    with stop_requests() as stop:
        try:
            for rank in range(count):
                environment = {**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)}
                # In a session of its own, a rank hears of Ctrl-C once, from here, and not also from the terminal.
                ranks.append(
                    subprocess.Popen(
                        [sys.executable, *command], env=environment, stdin=subprocess.PIPE, start_new_session=True
                    )
                )
            _wait(ranks, stop)
        finally:
            for process in ranks:
                process.kill()
                process.communicate()


def _wait(ranks: Sequence["subprocess.Popen[bytes]"], stop: threading.Event) -> None:
    forwarded = False
    while True:
        codes = [process.poll() for process in ranks]
        if any(codes) and not forwarded:
            if InputError.exit_code not in codes:
                time.sleep(GRACE_SECONDS)
            raise _failure([process.poll() for process in ranks])
        if None not in codes or any(codes):
            return
        if stop.is_set() and not forwarded:
            forwarded = True
            for process in ranks:
                process.terminate()
        time.sleep(0.05)


def _failure(codes: Sequence[int | None]) -> LookonceError:
    """Names the likely cause, and not the ranks that only lost contact with it."""
    if InputError.exit_code in codes:
        return InputError(f"rank {codes.index(InputError.exit_code)} failed, as it says above.")
    failed = {rank: code for rank, code in enumerate(codes) if code}
    if killed := [f"rank {rank} was killed by signal {-code}" for rank, code in failed.items() if code < 0]:
        return LookonceError(f"{', '.join(killed)}.")
    return LookonceError(f"{', '.join(f'rank {rank}' for rank in failed)} failed, as it says above.")


def launched_at() -> float | None:
    """In a rank that `launch_ranks` started: when the launcher began. The rank then dies with its launcher."""
    if STARTED_VARIABLE not in os.environ:
        return None

    def watch() -> None:
        os.read(0, 1)  # the launcher never writes, so this returns only when it is gone
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    return float(os.environ[STARTED_VARIABLE])


def exit_if_rank(code: int) -> None:
    """End one of several ranks without Python's shutdown.

    A gloo thread may still be releasing a tensor. If it asks for the GIL during shutdown, the process aborts, and
    a run that has finished looks as if it had crashed.
    """
    if "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
