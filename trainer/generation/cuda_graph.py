"""Recording a function's CUDA kernels once, and running them again without Python."""

import logging
import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..system.memory import is_out_of_memory

logger = logging.getLogger(__name__)


def is_on_one_gpu(model: PreTrainedModel) -> bool:
    return model.device.type == "cuda" and all(weight.device == model.device for weight in model.parameters())


def captured(function: Callable[..., Tensor], *inputs: Tensor) -> Callable[..., Tensor] | None:
    """The function, for inputs of these shapes. Its result holds until the next call.

    None if it asks the GPU for a value on its way, as a mixture of experts does: a replay would follow the old one.
    """
    graph, device = torch.cuda.CUDAGraph(), inputs[0].device
    with torch.cuda.device(device), warnings.catch_warnings(action="ignore"):  # that the check is a prototype
        mode = torch.cuda.get_sync_debug_mode()
        try:
            torch.cuda.set_sync_debug_mode("error")
            function(*inputs)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            logger.info("Decoding runs without a CUDA graph: %s", error)
            return None
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            output = function(*inputs)

    def replay(*given: Tensor) -> Tensor:
        for held, new in zip(inputs, given, strict=True):
            held.copy_(new)
        graph.replay()
        return output

    return replay
