"""The base's forward pass, with thoughts in the slots. Shapes are as in `modeling_cyclecot`."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .backbones import accepted, device_of, embedded_inputs
from .batches import PerRow, SlottedBatch, insert_thoughts, take
from .depth import added_at_layers
from .errors import CycleCoTError
from .generation import filled_cache
from .prompts import PromptFormat

TIED_TO_POSITIONS = ("position_ids", "use_cache", "cache", "past_key_values", "output_attentions", "token_type_ids")


def check_arguments(has_labels: bool, options: dict[str, Any]) -> None:
    """Refuse the options of a causal model's `forward` that cannot be honoured."""
    keep, is_cached = options["logits_to_keep"], filled_cache(options) is not None
    if options.pop("shift_labels", None) is not None:
        raise CycleCoTError("A CycleCoT model cannot take shift_labels. Pass labels, which it shifts itself.")
    if has_labels and is_cached:
        raise CycleCoTError("The loss needs the whole prompt. Pass labels or a filled cache, not both.")
    if not is_cached and options.pop("inputs_embeds", None) is not None:
        raise CycleCoTError("The assistant cannot read a question from inputs_embeds. Pass input_ids.")
    if has_labels and not (isinstance(keep, int) and keep == 0):
        raise CycleCoTError("The loss needs every position's logits. Pass labels or logits_to_keep, not both.")


def read(
    base: PreTrainedModel, batch: SlottedBatch, thoughts: PerRow, deep: Tensor | None, options: dict[str, Any]
) -> tuple[dict[str, Any], PerRow | None]:
    """The base's output at the caller's positions and, for a batch with labels, its last states at the slots."""
    batch.refuse_if_rewritten(**{name: options.get(name) for name in TIED_TO_POSITIONS})
    positions, keep = options.pop("position_ids"), options.pop("logits_to_keep")
    shows_states, has_labels = options.pop("output_hidden_states", False), batch.targets is not None
    if options.get("use_cache") is None and (batch.rewritten or has_labels):
        options["use_cache"] = False
    ids, mask = batch.input_ids.to(device_of(base)), batch.attention_mask.to(device_of(base), torch.long)
    _refuse_packed(positions, mask)
    positions = _positions(mask) if positions is None else positions
    options |= accepted(base, position_ids=positions, logits_to_keep=0 if batch.rewritten else keep)
    options |= embedded_inputs(base, ids, insert_thoughts(base.get_input_embeddings()(ids), thoughts, batch.slots))
    with added_at_layers(base, batch.slots.flatten().nonzero()[:, 0], deep):
        output = dict(base(attention_mask=mask, output_hidden_states=bool(shows_states) or has_labels, **options))

    layers = output.pop("hidden_states", ())
    if batch.rewritten:
        kept = slice(-keep, None) if isinstance(keep, int) else keep.cpu()
        output["logits"] = take(output["logits"], batch.sources[:, kept])
    if shows_states:
        output["hidden_states"] = tuple(take(x, batch.sources) for x in layers) if batch.rewritten else layers
    return output, batch.at_slots(layers[-1]) if has_labels else None


def after_cache(
    base: PreTrainedModel, prompts: PromptFormat, ids: Tensor | None, mask: Tensor | None, options: dict[str, Any]
) -> Any:
    """The base alone, since the prompt and its thoughts are in the cache."""
    positions, keep = options.pop("position_ids"), options.pop("logits_to_keep")
    real = mask[:, -ids.shape[1] :] if ids is not None and mask is not None and mask.ndim == 2 else None
    if ids is not None and ids.shape[1] > 1:
        rows = ids if real is None else (row[kept.bool()] for row, kept in zip(ids, real, strict=True))
        if any(prompts.has_slots(row.tolist()) for row in rows):
            raise CycleCoTError("Slots after a filled cache would get no thoughts. Pass the whole prompt at once.")
    if positions is None and real is not None and mask is not None:
        positions = _positions(mask.long())[:, -real.shape[1] :]
    return base(ids, attention_mask=mask, **accepted(base, position_ids=positions, logits_to_keep=keep), **options)


def _positions(mask: Tensor) -> Tensor:
    return (mask.cumsum(-1) - 1).clamp(min=0)


def _refuse_packed(positions: Tensor | None, mask: Tensor) -> None:
    if positions is not None:
        real = mask.to(positions.device).bool()
        if ((positions.diff() < 0) & real[:, 1:] & real[:, :-1]).any():
            raise CycleCoTError("A row has one set of slots, and these position_ids start again. Turn packing off.")
