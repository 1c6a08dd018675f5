"""One setting of one engine on one model, in a process that is frozen whenever it is not being asked.

`python -m racing.worker FD` is that process. It serves the methods of `Server`.
"""

import ctypes
import gc
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import numpy as np

from racing.engines import ENGINES, Call, Job, Tensors

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT = 180
WARM_UP = 0.01
PR_SET_PDEATHSIG = 1


class Failure(Exception):
    """An engine could not convert, load or run a model."""


def summary(error: Exception) -> str:
    """One line that keeps both ends of a long message."""
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return text if len(text) <= 500 else f"{text[:250]} ... {text[-250:]}"


class Worker:
    def __init__(self, environment: Mapping[str, str], log: Path) -> None:
        self.connection, theirs = Pipe()
        with theirs, log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                cwd=ROOT,
                env={**os.environ, **environment},
                pass_fds=[theirs.fileno()],
                stdout=output,
                stderr=output,
            )

    def ask(self, method: str, *args: Any) -> Any:
        """Calls a method of `Server`. Between calls, the worker's spinning threads get no CPU."""
        self.process.send_signal(signal.SIGCONT)
        try:
            self.connection.send((method, args))
            if not self.connection.poll(TIMEOUT):
                self.close()
                raise Failure(f"no answer in {TIMEOUT} s")
            result, error = self.connection.recv()
        except (EOFError, OSError):
            raise Failure(f"the process died (exit {self.process.wait()})") from None
        finally:
            self.process.send_signal(signal.SIGSTOP)
        if error:
            raise Failure(error)
        return result

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


class Server:
    def __init__(self) -> None:
        self.calls: dict[str, Call] = {}

    def load(self, engine: str, setting: str, job: Job) -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job.threads])
        self.prepare = ENGINES[engine].settings[setting].load(job)

    def first_answer(self, request: str, inputs: Tensors) -> Tensors:
        self.calls[request] = self.prepare(request, inputs)
        return self.answer(request)

    def answer(self, request: str) -> Tensors:
        return {key: canonical(value) for key, value in self.calls[request]().items()}

    def time(self, request: str, seconds: float) -> list[float]:
        """The latencies of calls made for `seconds`, at least one.

        Calls that end within the warm-up are left out: they pay for waking threads and refilling caches.
        """
        call, latencies = self.calls[request], []
        gc.disable()
        warm = time.perf_counter() + WARM_UP
        while True:
            start = time.perf_counter()
            call()
            end = time.perf_counter()
            if start >= warm or end - start > 5 * WARM_UP:
                latencies.append(end - start)
                if end >= warm + seconds:
                    gc.enable()
                    return latencies

    def peak_rss(self) -> int:
        """In bytes. `getrusage` will not do: it inherits the peak of the parent."""
        (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return 1024 * int(kibibytes)

    def imported(self, module: str) -> bool:
        return module in sys.modules


def canonical(value: np.ndarray) -> np.ndarray:
    """Strings as an object array of bytes, however the engine returned them."""
    array = np.asarray(value)
    if array.dtype.kind not in "OSU":
        return array
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    return np.array(items, object).reshape(array.shape)


def serve(connection: Connection) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # A frozen worker cannot leave by itself.
    server = Server()
    while True:
        method, args = connection.recv()
        try:
            connection.send((getattr(server, method)(*args), None))
        except Exception as error:  # noqa: BLE001  (each engine has errors of its own)
            connection.send((None, summary(error)))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
