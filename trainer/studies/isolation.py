"""Each task in a process of its own, so that neither its memory nor its crash reaches the next."""

import gc
import logging
import multiprocessing
import os
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

from ...model.errors import CycleCoTError
from ..system.logs import log_to_stderr
from ..system.storage import explain_full_disk
from . import worker
from .records import Records
from .runs import Task

logger = logging.getLogger(__name__)

SECONDS_TO_SAVE = 120  # after Ctrl-C


def in_own_process(task: Task, records: Records) -> CycleCoTError | None:
    """Do the task. Returns why it failed, if it did."""
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    if sys.platform != "win32":
        context.set_forkserver_preload(
            [__name__, "cyclecot.trainer.training.methods.sft"]
        )  # imported once for all tasks
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(task, records, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        process.join()
        return CycleCoTError(
            f"Its process ended with status {process.exitcode}. The system may have run out of memory."
        )
    finally:
        try:
            process.join(SECONDS_TO_SAVE)
        finally:
            process.kill()
            ours.close()


def _child(task: Task, records: Records, pipe: Connection) -> None:
    gc.freeze()  # what was imported for all tasks
    threading.Thread(target=_end_with_parent, daemon=True).start()
    log_to_stderr()
    try:
        worker.work(task, records)
        pipe.send(None)
    except KeyboardInterrupt:
        pass
    except (CycleCoTError, OSError) as error:
        pipe.send(error if isinstance(error, CycleCoTError) else CycleCoTError(str(error)))
    except Exception as error:
        if not (full := explain_full_disk(error)):
            logger.exception("This is a fault in the program, not in its input.")
        pipe.send(CycleCoTError(full or f"{type(error).__name__}: {error}"))


def _end_with_parent() -> None:
    """A study that is killed leaves no run behind to hold its folder."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)
