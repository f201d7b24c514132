"""Choosing the fast path, and keeping kernels from the Hub, only where a trial gives the plain logits and gradient."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ....model.batches import IGNORE
from ....model.widening import is_widened
from ....modeling_cyclecot import CycleCoTForCausalLM
from ...generation.fast_layers import fused_norms, replaced
from ...generation.prepacking import prepacked_linears
from ...generation.probe import (
    UnsupportedModelError,
    check_agreement,
    check_gradient,
    check_structure,
    note_replaced_attention,
    precision_of,
    probing,
)
from ..arguments import CycleCoTTrainingArguments
from ..encoding import Batch, collate, encode, size_of
from .path import FastPath

logger = logging.getLogger(__name__)

PROBE = [("What is 12 + 30?", "12 + 30 = 42"), ("Is a whale, which lives in the sea, a fish?", "No.")]


def wants_fast_path(adapts_base: bool, args: CycleCoTTrainingArguments) -> bool:
    """A pass that stops at the last layer's keys cannot be recomputed, as an adapted base's prompt would have to be."""
    return args.fast_path and not (adapts_base and args.activation_checkpointing)


def wants_prepacking(model: CycleCoTForCausalLM, args: CycleCoTTrainingArguments) -> bool:
    """At training's many rows, packed weights are worth their memory only where they also save the widening."""
    # Checkpointing's second pass would not see them, and a sharded base has no whole weights.
    return is_widened(args.device, model.dtype) and not (args.activation_checkpointing or args.shard_base)


def choose_fast_path(model: CycleCoTForCausalLM, args: CycleCoTTrainingArguments, longest: int) -> FastPath | None:
    check_kernels(model)
    if not wants_fast_path(model.config.adapts("base"), args):
        return None
    prefix_folder = args.cache_folder / "prefixes" if args.cache_folder and args.cache_prefixes else None
    layers = {} if args.activation_checkpointing else fused_norms(model.base)
    if wants_prepacking(model, args):
        layers |= prepacked_linears(model.base, for_training=True)
    settings = args.prefix_cache_gb * 1e9, args.cache_folder, prefix_folder, layers
    try:
        path = _tried(model, longest, *settings)
    except UnsupportedModelError as reason:
        logger.warning("This base takes the plain, slower path. The fast one cannot serve it: %s.", reason)
        return None
    note_replaced_attention(model.base, "The fast path", " --fast_path false keeps it.")
    return path


def why_not_fast(model: CycleCoTForCausalLM, longest: int) -> str | None:
    """What keeps the fast path from serving this model on rows of up to `longest` tokens, if anything does."""
    try:
        _tried(model, longest)
    except UnsupportedModelError as reason:
        return str(reason)
    return None


def _tried(model: CycleCoTForCausalLM, longest: int, *settings: Any) -> FastPath:
    """Logits are compared in place of `lm`, which rounding alone moves by several percent on so few tokens."""
    check_structure(model.base, longest)
    plain, plain_gradient = _trial(model, _plain)
    with probing():
        path = FastPath(model, *settings)
        fast, gradient = _trial(model, functools.partial(_fast, path))
    for what, name in (("prediction", "logits"), ("align_loss", "align_loss")):
        check_agreement(what, fast[name], plain[name], precision_of(model.base))
    check_gradient(gradient, plain_gradient, _is_rough(model))
    return path


def _plain(model: CycleCoTForCausalLM, batch: Batch) -> dict[str, Tensor]:
    output = model(**batch)
    return {**output, "logits": output.logits[:, :-1][batch["labels"][:, 1:] != IGNORE]}


def _fast(path: FastPath, model: CycleCoTForCausalLM, batch: Batch) -> dict[str, Tensor]:
    with torch.no_grad(), replaced(path.layers):
        logits = path.logits(**batch)
    return {**model.named_losses(*path(**batch), size_of([batch])), "logits": logits}


def check_kernels(model: CycleCoTForCausalLM) -> None:
    """Both paths run the same kernels, so these are compared with the layers that they replace."""
    backbones: list[Any] = [one for one in {model.base, model.assistant} if getattr(one, "use_kernels", False)]
    if not backbones:
        return
    gradient = _trial(model, _plain)[1]
    modes = [one.kernels_mode for one in backbones]
    for one in backbones:
        one.use_kernels = False
    try:
        check_gradient(gradient, _trial(model, _plain)[1], _is_rough(model))
    except UnsupportedModelError:
        logger.warning("The kernels from the Hub gave a wrong gradient in a trial, so they are turned off.")
        return
    for one, mode in zip(backbones, modes, strict=True):
        one.set_use_kernels(True, mode=mode)


def _is_rough(model: CycleCoTForCausalLM) -> bool:
    return precision_of(model.base).itemsize < 4


def _trial(
    model: CycleCoTForCausalLM, losses_of: Callable[[CycleCoTForCausalLM, Batch], Mapping[str, Tensor]]
) -> tuple[dict[str, Tensor], Tensor]:
    """The labels' logits, `align`, and the gradient of `lm` for all that is trained. No weight's `grad` changes."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    with _as_in_training(model):
        losses = losses_of(model, collate([encode(model.prompts, *example) for example in PROBE]))
        lm = losses["lm_loss"]
        found = torch.autograd.grad(lm, trained, allow_unused=True) if lm.requires_grad else [None] * len(trained)
    parts = [
        torch.zeros(w.numel()) if g is None else g.flatten().float().cpu() for w, g in zip(trained, found, strict=True)
    ]
    return {name: losses[name].detach() for name in ("logits", "align_loss")}, torch.cat([torch.zeros(0), *parts])


@contextmanager
def _as_in_training(model: CycleCoTForCausalLM) -> Iterator[None]:
    """The backbones take the kernels that training will, and nothing drops out."""
    was_training, backbones = model.training, list(filter(None, (model.base, model.assistant)))
    model.eval()
    for backbone in backbones:
        torch.nn.Module.train(backbone.train(), False)
    try:
        with torch.enable_grad():
            yield
    finally:
        model.train(was_training)
