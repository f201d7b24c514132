"""math-verify, in a process of its own.

Its own time-outs use signals, which only the main thread gets and which cannot break into a long calculation in C.
A process can always be ended, and it keeps sympy out of the caller's.
"""

import atexit
import json
import logging
import os
import subprocess
import sys
import threading
from functools import lru_cache
from pathlib import Path

from ...model.errors import CycleCoTError

logger = logging.getLogger(__name__)

MAX_SECONDS = 5.0  # for one comparison

_lock = threading.Lock()
_workers: dict[int, subprocess.Popen[bytes]] = {}  # by the id of the process that started it: a fork needs its own


@lru_cache(maxsize=2**16)
def equivalent(prediction: str, gold: str) -> bool:
    with _lock:
        try:
            worker = _worker()
            assert worker.stdin and worker.stdout
            worker.stdin.write(json.dumps([prediction, gold, MAX_SECONDS]).encode() + b"\n")
            worker.stdin.flush()
            verdict = worker.stdout.readline()
        except BaseException:  # or its late reply would be taken for the next one
            _stop()
            raise
        if not verdict:
            _stop()
            logger.warning(
                "%.60r counts as wrong: comparing it with %.60r took over %g s.", prediction, gold, MAX_SECONDS
            )
        return verdict.strip() == b"True"


def _worker() -> subprocess.Popen[bytes]:
    if (worker := _workers.get(os.getpid())) and worker.poll() is None:
        return worker
    _stop()
    command = [sys.executable, "-P", str(Path(__file__).with_name("symbolic_worker.py"))]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    _workers[os.getpid()] = worker
    if not (worker.stdout and worker.stdout.readline()):
        raise CycleCoTError("math-verify does not start. Install it again: pip install 'math-verify[antlr4_13_2]'")
    return worker


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        worker.kill()
        worker.communicate()
