"""The reference engine: the model's own `generate`, on padded batches. It serves every model."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from transformers import LogitsProcessorList, PreTrainedModel

from ...model.batches import pad_with_mask
from ...model.prompts import Prompt
from .arguments import GenerationArguments
from .decoding import PLAIN_DECODING, Chooser, Choosing, Completion, NextQuestion, Request, end_tokens, to_completion
from .loading import Reasoner


def generate_plain(
    reasoner: Reasoner, requests: Sequence[Request], args: GenerationArguments, done: Collection[int] = ()
) -> Iterator[tuple[int, Completion]]:
    """Yield `(index, completion)` for every request whose index is not in `done`, a batch at a time.

    The longest prompts go first, so that a lack of memory shows at once. The batches do not depend on `done`:
    a resumed run then rounds exactly as an unbroken one does.
    """
    order = sorted(range(len(requests)), key=lambda index: -len(requests[index].prompt))
    for start in range(0, len(order), args.batch_size):
        batch = order[start : start + args.batch_size]
        if all(index in done for index in batch):
            continue
        started = time.perf_counter()
        prompts = [requests[index].prompt for index in batch]
        choosers = [Chooser(reasoner, requests[index], args) for index in batch]
        processors = LogitsProcessorList([Choosing(choosers)])
        options: dict[str, Any] = {"max_new_tokens": args.max_new_tokens, "logits_processor": processors}
        options |= NextQuestion(reasoner, len(prompts[0])).options()
        if given := [thoughts for index in batch if (thoughts := requests[index].thoughts) is not None]:
            options["thoughts"] = given
        output = call_generate(reasoner, prompts, **options)
        rows = output[:, len(prompts[0]) :].tolist()
        seconds = (time.perf_counter() - started) / len(rows)
        for index, row, chooser in zip(batch, rows, choosers, strict=True):
            if index not in done:
                yield index, to_completion(reasoner, row, seconds, chooser.guide)


def call_generate(reasoner: Reasoner, prompts: Sequence[Prompt], **options: Any) -> Any:
    """What `generate` returns for prompts padded on the left. It is greedy unless `options` say otherwise."""
    model, pad = reasoner.model, reasoner.pad_token_id
    input_ids, attention_mask = (tensor.to(model.device) for tensor in pad_with_mask([one.ids for one in prompts], pad))
    options = PLAIN_DECODING | {"eos_token_id": end_tokens(reasoner) or None, "pad_token_id": pad} | options
    if prompts[0].messages:
        options["conversations"] = [prompt.messages for prompt in prompts]
    with evaluating(model):
        return model.generate(input_ids=input_ids, attention_mask=attention_mask, **options)


@contextmanager
def evaluating(model: PreTrainedModel) -> Iterator[None]:
    """Turn dropout off, and give each module its own mode back afterwards."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
