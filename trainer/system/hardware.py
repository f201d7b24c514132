"""The name and the speed of the device that a measurement is made on."""

import functools
import platform
import time

import torch

from ...model.widening import is_widened


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


@functools.cache
def operations_per_second(device: torch.device, dtype: torch.dtype, size: int | None = None) -> float:
    """At the best of a few products of two square matrices."""
    if is_widened(device, dtype):
        dtype = torch.float32
    size = size or (768 if device.type == "cpu" else 4096)
    matrix, times = torch.rand(size, size, device=device, dtype=dtype), []
    for _ in range(6):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)
