"""Telling when memory has run out, or is about to."""

from contextlib import suppress
from pathlib import Path

import torch
from accelerate.utils import get_max_memory
from accelerate.utils.memory import should_reduce_batch_size

CGROUP = Path("/sys/fs/cgroup")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or should_reduce_batch_size(error)


def free_cpu_memory() -> int:
    """Bytes that can still be taken. A GPU refuses a request that is too large, but Linux grants it and kills later."""
    free = int(get_max_memory()["cpu"])
    with suppress(OSError, ValueError, KeyError):  # a container's limit, where there is one
        used = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int((CGROUP / "memory.max").read_text()) - int(used["anon"]))
    return free
