"""The base's own `generate`, run with thoughts in the slots. Shapes are as in `modeling_cyclecot`."""

import copy
import functools
import warnings
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList

from .backbones import context_length, device_of, embedded_inputs
from .batches import PerRow, SlottedBatch, find_slots, insert_thoughts
from .depth import added_at_layers
from .errors import CycleCoTError


def filled_cache(kwargs: dict[str, Any]) -> Any:
    """The caller's cache, if it already holds tokens."""
    cache = kwargs.get("cache", kwargs.get("past_key_values"))
    return cache if cache is not None and cache.get_seq_length() > 0 else None


def setting(name: str, kwargs: dict[str, Any], defaults: GenerationConfig) -> Any:
    """The value that `generate` will use: the argument's, else the given config's, else the model's."""
    values = (kwargs.get(name), getattr(kwargs.get("generation_config"), name, None), getattr(defaults, name, None))
    return next((value for value in values if value is not None), None)


def refuse_unsupported(kwargs: dict[str, Any], defaults: GenerationConfig) -> None:
    """These take ways through `generate` on which the thoughts would be lost."""
    for name in ("inputs_embeds", "prefill_chunk_size", "token_healing", "custom_generate"):
        if (value := setting(name, kwargs, defaults)) is not None and value is not False:
            raise CycleCoTError(f"A CycleCoT model cannot generate with {name}. Leave it out.")
    if setting("cache_implementation", kwargs, defaults) == "paged":
        raise CycleCoTError("A CycleCoT model cannot generate with a paged cache. Leave cache_implementation out.")


def count_thoughts(thoughts: Any, rows: int, wanted: int | None, width: int | None) -> list[int]:
    """The number for each row, of thoughts that a caller gives."""
    given = thoughts if isinstance(thoughts, list) or (isinstance(thoughts, Tensor) and thoughts.ndim) else []
    shapes = [tuple(getattr(row, "shape", ())) for row in given]
    if len(shapes) != rows or any(shape[1:] != (width,) or wanted not in (None, shape[0]) for shape in shapes):
        needed = f"({rows}, {'N' if wanted is None else wanted}, {width})"
        raise CycleCoTError(f"thoughts must be a tensor of the shape {needed}, as model.think gives it.")
    return [shape[0] for shape in shapes]


def with_thoughts(
    base: PreTrainedModel, defaults: GenerationConfig, thoughts: PerRow, deep: Tensor | None, slots: Tensor
) -> Any:
    """A view of the base for one call. It shares the weights and holds the call's state, so threads do not meet."""
    view: Any = copy.copy(base)
    prepare = view.prepare_inputs_for_generation
    pending: list[tuple[Tensor, Tensor]] = []  # what the next pass adds at every layer
    slots_end = max(slots.nonzero()[:, 1].tolist(), default=-1) + 1

    @functools.wraps(prepare)
    def prepare_with_thoughts(input_ids: Tensor, *args: Any, **kwargs: Any) -> dict[str, Any]:
        inputs = prepare(input_ids, *args, **kwargs)
        start = input_ids.shape[1] - inputs["input_ids"].shape[1]  # what the cache already holds
        if start < slots_end:
            embeddings = insert_thoughts(base.get_input_embeddings()(inputs["input_ids"]), thoughts, slots, start)
            inputs |= embedded_inputs(base, inputs["input_ids"], embeddings) | {"input_ids": None}
            if deep is not None:
                places, numbers = find_slots(slots, embeddings.shape, start)
                pending.append((places, deep[numbers]))
        return inputs

    @functools.wraps(base.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        with added_at_layers(base, *pending.pop()) if pending else nullcontext():
            return base.forward(*args, **kwargs)

    view.forward, view.generation_config = base.forward if deep is None else forward, defaults
    view.prepare_inputs_for_generation = prepare_with_thoughts
    return view


class CallerIds:
    """Shows the caller's own prompt, wherever ids leave a `generate` whose prompt was rewritten."""

    def __init__(self, given: Tensor, batch: SlottedBatch) -> None:
        self.given, self.length = given, batch.input_ids.shape[1]

    def restore(self, ids: Tensor) -> Tensor:
        given = self.given.to(ids.device).repeat_interleave(len(ids) // len(self.given), dim=0)
        return torch.cat([given, ids[:, self.length :]], dim=1)

    def adapt(self, kwargs: dict[str, Any], defaults: GenerationConfig) -> dict[str, Any]:
        """The arguments again, with callbacks that see the caller's ids and lengths that count them."""
        kwargs = dict(kwargs)
        for name, container in (("logits_processor", LogitsProcessorList), ("stopping_criteria", StoppingCriteriaList)):
            if kwargs.get(name):
                kwargs[name] = container([self._seeing_caller_ids(callback) for callback in kwargs[name]])
        if allowed := kwargs.get("prefix_allowed_tokens_fn"):
            kwargs["prefix_allowed_tokens_fn"] = lambda row, ids: allowed(
                row, torch.cat([self.given[row].to(ids.device), ids[self.length :]])
            )
        if kwargs.get("streamer") is not None:
            kwargs["streamer"] = _Streamer(kwargs["streamer"], self)
        for total, new in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
            if (length := setting(total, kwargs, defaults)) and setting(new, kwargs, defaults) is None:
                kwargs[total] = length + self.length - self.given.shape[1]
        return kwargs

    def _seeing_caller_ids(self, callback: Any) -> Any:
        return lambda ids, scores, **_: callback(self.restore(ids), scores)


class _Streamer:
    def __init__(self, streamer: Any, caller: CallerIds) -> None:
        self.streamer, self.caller, self.at_prompt = streamer, caller, True

    def put(self, ids: Tensor) -> None:
        self.streamer.put(self.caller.restore(ids) if self.at_prompt else ids)
        self.at_prompt = False

    def end(self) -> None:
        self.streamer.end()


def within_context(kwargs: dict[str, Any], defaults: GenerationConfig, length: int, most: int | None) -> dict[str, Any]:
    """The arguments again, for a prompt of `length` tokens that may grow to `most`."""
    new, total = (setting(name, kwargs, defaults) for name in ("max_new_tokens", "max_length"))
    if most is None or ((total or 0) if new is None else length + new) <= most:
        return kwargs
    return {**kwargs, "max_length": most} if new is None else {**kwargs, "max_new_tokens": most - length}


def generate(
    base: PreTrainedModel,
    defaults: GenerationConfig,
    given: Tensor,
    batch: SlottedBatch,
    thoughts: PerRow,
    deep: Tensor | None,
    kwargs: dict[str, Any],
) -> Any:
    """Continue the batch, and return the `given` ids followed by the new ones."""
    batch.refuse_if_rewritten(
        cache=filled_cache(kwargs), position_ids=kwargs.get("position_ids"), token_type_ids=kwargs.get("token_type_ids")
    )
    caller = CallerIds(given, batch)
    asked = caller.adapt(kwargs, defaults) if batch.rewritten else kwargs
    limit = context_length(base)
    most = limit and caller.length + limit + 1 - batch.longest  # the last token is written but never read
    kwargs = within_context(asked, defaults, caller.length, most)
    view = with_thoughts(base, defaults, thoughts, deep, batch.slots)
    try:
        output = view.generate(
            input_ids=batch.input_ids.to(device_of(base)),
            attention_mask=batch.attention_mask.to(device_of(base)),
            **kwargs,
        )
    finally:
        del view.prepare_inputs_for_generation  # it refers back to the view, which would keep a static cache alive
    sequences = output if isinstance(output, Tensor) else output.sequences
    if kwargs is not asked and sequences.shape[1] == most:
        warnings.warn(f"Generation stopped early: the base reads at most {limit} tokens.", stacklevel=2)
    if isinstance(output, Tensor):
        return caller.restore(output)
    output.sequences = caller.restore(sequences)
    return output
