"""Whether a model can run on packed tokens, in training or in generation: by its structure, and by a short trial."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from ...model.backbones import accepts, has_per_layer_embeddings
from ...model.private import attention_of
from ..system.memory import is_out_of_memory

logger = logging.getLogger(__name__)


class UnsupportedModelError(Exception):
    """A fast path cannot give this model's own results. The message says why."""


def check_structure(model: PreTrainedModel, longest: int) -> None:
    """Refuse what no short trial would show, for texts of up to `longest` tokens."""
    config = model.config.get_text_config()
    if kinds := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        raise UnsupportedModelError(f"it has layers of the type {min(kinds)}")
    if getattr(config, "attention_chunk_size", None):
        raise UnsupportedModelError("it has chunked layers")
    if has_per_layer_embeddings(model):
        raise UnsupportedModelError("it has per-layer embeddings")
    if not accepts(model, "position_ids"):
        raise UnsupportedModelError("it takes no position_ids")
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and longest > rope.get("original_max_position_embeddings", 0):
        raise UnsupportedModelError("its position encoding changes with the length of the text")


def precision_of(base: PreTrainedModel) -> torch.dtype:
    """How coarsely it rounds. An 8-bit base also quantises its activations, in a way that depends on the batch."""
    return torch.bfloat16 if getattr(base, "is_loaded_in_8bit", False) else base.dtype


def check_agreement(what: str, ours: Tensor, plain: Tensor, dtype: torch.dtype) -> None:
    """Refuse a difference that rounding in `dtype` does not explain: of a loss, or of rows of logits or thoughts."""
    if plain.ndim:
        share, size = 1e-3 if dtype.itemsize >= 4 else 0.15, plain - plain.mean(dim=-1, keepdim=True)
    else:  # a GPU may use TF32, and bfloat16 moves a loss of so few tokens by some percent on either path
        share, size = 0.15 if dtype.itemsize < 4 else 1e-4 if plain.is_cpu else 5e-3, plain
    if ours.shape != plain.shape or not (ours.to(plain) - plain).float().norm() <= share * size.float().norm():
        raise UnsupportedModelError(f"a probe gave another {what} than the plain path")


def check_gradient(ours: Tensor, plain: Tensor, is_rough: bool) -> None:
    """A layer without a backward pass leaves the loss as it is. `is_rough`: weights are narrow or quantised."""
    if plain.isfinite().all() and not (ours - plain).norm() <= (0.3 if is_rough else 0.02) * plain.norm():
        raise UnsupportedModelError("a probe gave another gradient than the plain path")


def without_cudnn(device: torch.device) -> AbstractContextManager:
    """cuDNN's attention builds a plan for each new shape, and packed rows seldom have the same one twice."""
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(others) if device.type == "cuda" else nullcontext()


def note_replaced_attention(model: PreTrainedModel, what: str, way_out: str = "") -> None:
    if (asked := attention_of(model.config.get_text_config())) not in (None, "sdpa", "eager"):
        logger.warning(
            "%s attends over packed rows with PyTorch's own kernels, in place of %s.%s", what, asked, way_out
        )


@contextmanager
def probing() -> Iterator[None]:
    """An architecture can depart from the usual in any way, and each failure means that the plain path serves it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UnsupportedModelError) or is_out_of_memory(error):
            raise
        logger.debug("A probe failed.", exc_info=True)
        raise UnsupportedModelError(f"a probe failed with {error!r:.200}") from error
