"""Telling when memory has run out, or is about to."""

import re
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from accelerate.utils.memory import should_reduce_batch_size

CGROUP = Path("/sys/fs/cgroup")


def is_out_of_memory(error: Exception) -> bool:
    """The allocators of a CPU and of MPS raise a plain RuntimeError, in words that differ between the platforms."""
    is_worded = isinstance(error, RuntimeError) and bool(re.search("not enough memory|out of memory", str(error)))
    return is_worded or isinstance(error, torch.OutOfMemoryError | MemoryError) or should_reduce_batch_size(error)


def free_cpu_memory() -> int:
    """Bytes that can still be taken. A GPU refuses a request that is too large, but Linux grants it and kills later."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):  # a container's limit, where there is one
        used = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int((CGROUP / "memory.max").read_text()) - int(used["anon"]))
    return free
