"""`train.run(on_epoch=...)`. On several devices, the function stays in the launcher, and the first rank asks it."""

from __future__ import annotations

import json
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import cached_property
from multiprocessing.connection import Client, Connection, Listener

from utils.errors import InputError

ADDRESS_VARIABLE = "LOOKONCE_ON_EPOCH"  # the launcher's port, and the key that opens it

OnEpoch = Callable[[dict[str, float]], object]


class Verdict(IntEnum):
    GO_ON = 0
    FINISH = 1  # as when patience runs out
    FAILED = 2  # the run is saved for a resume, and then the function's error is raised


class EpochCallback:
    def __init__(self, function: OnEpoch | None) -> None:
        if function is not None and not callable(function):
            raise InputError(f"on_epoch: expected a function that takes a row, but found {function!r}.")
        self._function = function
        self._error: Exception | None = None

    def ask(self, row: Mapping[str, float]) -> Verdict:
        if self._launcher:
            self._launcher.send_bytes(json.dumps(row).encode())
            return Verdict(self._launcher.recv_bytes()[0])
        if not self._function:
            return Verdict.GO_ON
        import numpy as np

        try:
            answer = self._function(dict(row))
        except Exception as error:
            self._error = error
            return Verdict.FAILED
        # Not any true value: a lambda that writes the row returns the count of bytes.
        return Verdict.FINISH if answer is True or answer is np.True_ else Verdict.GO_ON

    def raise_its_error(self) -> None:
        if self._error:
            raise self._error

    @contextmanager
    def answering_ranks(self) -> Iterator[dict[str, str]]:
        """For the launcher. Gives the environment variables by which the first rank finds it."""
        if not self._function:
            yield {}
            return
        key = secrets.token_hex()
        with Listener(("127.0.0.1", 0), authkey=key.encode()) as listener:
            threading.Thread(target=self._answer, args=(listener,), daemon=True).start()
            yield {ADDRESS_VARIABLE: f"{listener.address[1]} {key}"}

    def _answer(self, listener: Listener) -> None:
        with suppress(EOFError, OSError), listener.accept() as rank:  # until the rank ends
            while True:
                rank.send_bytes(bytes([self.ask(json.loads(rank.recv_bytes()))]))

    @cached_property
    def _launcher(self) -> Connection | None:
        if ADDRESS_VARIABLE not in os.environ:
            return None
        port, key = os.environ[ADDRESS_VARIABLE].split()
        return Client(("127.0.0.1", int(port)), authkey=key.encode())
