"""Whether a model can run on packed tokens, in training or in generation: by its structure, and by a short trial."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...backbones_cyclecot import accepts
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
    if not accepts(model, "position_ids"):
        raise UnsupportedModelError("it takes no position_ids")
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope" and longest > rope.get("original_max_position_embeddings", 0):
        raise UnsupportedModelError("its position encoding changes with the length of the text")


def check_agreement(what: str, ours: Tensor, plain: Tensor, dtype: torch.dtype) -> None:
    """Refuse a difference that rounding in `dtype` does not explain: of a loss, or of rows of logits or thoughts."""
    if plain.ndim:
        share, size = 1e-3 if dtype.itemsize >= 4 else 0.15, plain - plain.mean(dim=-1, keepdim=True)
    else:  # a GPU may use TF32
        share, size = 5e-2 if dtype.itemsize < 4 else 1e-4 if plain.is_cpu else 5e-3, plain
    if ours.shape != plain.shape or not (ours.to(plain) - plain).float().norm() <= share * size.float().norm():
        raise UnsupportedModelError(f"a probe gave another {what} than the plain path")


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
