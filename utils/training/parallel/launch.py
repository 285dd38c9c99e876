"""Start one process per device, as torchrun would, and see that none outlives the run."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from utils.core.rank import process_rank
from utils.core.signals import stop_requests
from utils.devices.cpu import usable_cores
from utils.errors import InputError, LookonceError

STARTED_VARIABLE = "LOOKONCE_LAUNCHED_AT"  # set only by this launcher; --time counts from it
PORT_VARIABLE = "LOOKONCE_LAUNCHER_PORT"
GRACE_SECONDS = 0.5  # a rank that lost contact with a dying one may be the first to end


def launch_ranks(
    command: Sequence[str], count: int, started: float, variables: Mapping[str, str] | None = None
) -> None:
    """Run `command` as `count` ranks, until all have ended or one has failed.

    Each makes a loopback connection, which carries the request to stop, and breaks when the launcher dies. Windows
    rules the usual ways out: SIGTERM kills at once there, and NumPy cannot load while a thread reads stdin.
    """
    ranks: list[subprocess.Popen[bytes]] = []
    with stop_requests() as stop, socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as links:
        server.setblocking(False)
        port = server.getsockname()[1]
        shared = _shared_environment(count) | {STARTED_VARIABLE: repr(started), PORT_VARIABLE: str(port)}
        try:
            for rank in range(count):
                environment = {**shared, **(variables or {}), "RANK": str(rank), "LOCAL_RANK": str(rank)}
                process = subprocess.Popen(
                    [sys.executable, *command], env=environment, stdin=subprocess.DEVNULL, **_own_process_group()
                )
                ranks.append(process)
            _wait(ranks, stop, server, links)
        finally:
            for process in ranks:
                process.kill()
                process.wait()


def _shared_environment(count: int) -> dict[str, str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    defaults = {"OMP_NUM_THREADS": str(max(usable_cores() // count, 1))}
    if sys.platform == "win32":
        defaults["USE_LIBUV"] = "0"  # torch's builds for Windows lack it, and some ask for it all the same
    return {
        **defaults,
        # Inside a torchrun of one process, its variables would send the ranks to look for its store.
        **{name: value for name, value in os.environ.items() if not name.startswith("TORCHELASTIC_")},
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
    }


def _own_process_group() -> dict[str, Any]:
    """Popen's options with which a rank hears of Ctrl-C once, from the launcher, and not also from the terminal."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def _wait(
    ranks: Sequence[subprocess.Popen[bytes]], stop: threading.Event, server: socket.socket, links: ExitStack
) -> None:
    stopping = False
    while True:
        codes = [process.poll() for process in ranks]
        if any(codes) and not stopping:
            if InputError.exit_code not in codes:
                time.sleep(GRACE_SECONDS)
            raise _failure([process.poll() for process in ranks])
        if None not in codes or any(codes):
            return
        stopping = stop.is_set()
        with suppress(OSError):  # no further rank has connected, or that one has ended
            while stopping:
                links.enter_context(server.accept()[0]).send(b"s")
        time.sleep(0.05)


def _failure(codes: Sequence[int | None]) -> LookonceError:
    """Names the likely cause, and not the ranks that only lost contact with it."""
    if InputError.exit_code in codes:
        return InputError(f"rank {codes.index(InputError.exit_code)} failed, as it says above.")
    failed = {rank: code for rank, code in enumerate(codes) if code}
    killed = [f"rank {rank} was killed by signal {-code}" for rank, code in failed.items() if code < 0]
    if killed:
        return LookonceError(f"{', '.join(killed)}.")
    return LookonceError(f"{', '.join(f'rank {rank}' for rank in failed)} failed, as it says above.")


def launched_at() -> float | None:
    """In a rank that `launch_ranks` started: when the launcher began. The rank then dies with its launcher."""
    if STARTED_VARIABLE not in os.environ:
        return None

    threading.Thread(target=_obey_launcher, args=(int(os.environ[PORT_VARIABLE]),), daemon=True).start()
    return float(os.environ[STARTED_VARIABLE])


def _obey_launcher(port: int) -> None:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as link:
        while link.recv(1):
            signal.raise_signal(signal.SIGTERM)  # raised from inside, it reaches our handler under Windows too
    os._exit(1)


def exit_if_rank(code: int) -> None:
    """End one of several ranks without Python's shutdown.

    A gloo thread may still be releasing a tensor. If it asks for the GIL during shutdown, the process aborts, and
    a run that has finished looks as if it had crashed.
    """
    if process_rank().is_in_group:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
