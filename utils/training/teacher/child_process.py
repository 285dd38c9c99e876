"""Run a generator in another process, so that this one opens no context on a GPU.

multiprocessing cannot: a fork cannot use CUDA, and a spawn runs the caller's script again.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from utils.errors import InputError, LookonceError

Item = TypeVar("Item")

CHILD = "import pickle, sys; sys.path = pickle.load(sys.stdin.buffer); pickle.load(sys.stdin.buffer)()"


def in_child_process(produce: Callable[[], Iterable[Item]]) -> Generator[Item, None, None]:
    """`produce` and its items must pickle. If this process is killed, the child ends at its next item."""
    with subprocess.Popen([sys.executable, "-c", CHILD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        try:
            with child.stdin:
                for message in (sys.path, _serve, produce):
                    pickle.dump(message, child.stdin)
            while (item := pickle.load(child.stdout)) is not None:
                if isinstance(item, LookonceError):
                    raise item
                yield item
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise LookonceError(f"The teacher's process ended with code {child.wait()}. Go on with --resume.") from None
        finally:
            child.kill()


def _serve() -> None:
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints must not mix with the items

    def send(item: object) -> None:
        pickle.dump(item, pipe)
        pipe.flush()

    try:
        for item in pickle.load(sys.stdin.buffer)():
            send(item)
        send(None)
    except LookonceError as error:
        send((InputError if isinstance(error, InputError) else LookonceError)(str(error)))
    except (BrokenPipeError, KeyboardInterrupt):
        os._exit(1)
