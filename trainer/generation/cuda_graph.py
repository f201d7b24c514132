"""Recording a function's CUDA kernels once, and running them again without Python."""

import logging
import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..system.memory import is_out_of_memory
from .probe import UnsupportedModelError, check_agreement

logger = logging.getLogger(__name__)


def is_on_one_gpu(model: PreTrainedModel) -> bool:
    return model.device.type == "cuda" and all(weight.device == model.device for weight in model.parameters())


def captured(function: Callable[..., Tensor], *inputs: Tensor) -> Callable[..., Tensor] | None:
    """The function, for inputs of these shapes. Its result holds until the next call.

    None if it asks the GPU for a value on its way, as a mixture of experts does, since a replay would follow the old
    one. Also None if it cannot be recorded, or if a replay gives another result than a call.
    """
    graph, mode = torch.cuda.CUDAGraph(), torch.cuda.get_sync_debug_mode()
    try:
        with torch.cuda.device(inputs[0].device), warnings.catch_warnings(action="ignore"):  # the check is a prototype
            try:
                torch.cuda.set_sync_debug_mode("error")
                expected = function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                output = function(*inputs)
        graph.replay()
        check_agreement("replay", output, expected, expected.dtype)
    except (RuntimeError, UnsupportedModelError) as error:
        if is_out_of_memory(error):
            raise
        logger.info("Decoding runs without a CUDA graph: %s", error)
        return None

    def replay(*given: Tensor) -> Tensor:
        for held, new in zip(inputs, given, strict=True):
            held.copy_(new)
        graph.replay()
        return output

    return replay
