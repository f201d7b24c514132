"""Training for `states_position="draft"`: the assistant learns to write the early steps, and the base to read them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..backbones_cyclecot import accepted, device_of
from ..batches_cyclecot import IGNORE, SlottedBatch, pad, pad_with_mask
from ..drafts_cyclecot import longest_draft
from ..errors_cyclecot import CycleCoTError
from .data.statements import stated_answer
from .encoding import Batch, Rows

MOST_TOKENS_FITTED = 8192


def early_steps(target: str) -> str:
    """A target without what gives its answer away: the last line of its steps, or the result of an only one."""
    lines = [line for line in target.splitlines() if line.strip()]
    steps = lines[:-1] if stated_answer(target) is not None else lines
    return "\n".join(steps[:-1]) if len(steps) > 1 else "".join(steps).rpartition("=")[0].strip()


def draft_term(model: Any, batch: Batch, size: tuple[int, int]) -> Tensor:
    """The batch's share of `draft`. Like `lm`, it is divided by the target tokens or the rows of a whole update."""
    rows = batch["input_ids"], batch["attention_mask"], batch["labels"]
    questions = SlottedBatch(model.prompts, model.config.num_thoughts, *rows).questions
    targets = (model.tokenizer.decode(row[row != IGNORE], skip_special_tokens=True) for row in batch["labels"])
    return draft_loss(model, questions, list(map(early_steps, targets))) / size[model.config.lm_reduction == "sum"]


def draft_loss(model: Any, questions: Sequence[str], steps: Sequence[str]) -> Tensor:
    """The assistant's negative log-likelihood of each row's steps and the end of its turn, as far as a draft goes."""
    pairs = [model.assistant_prompts.encode_target(*pair) for pair in zip(questions, steps, strict=True)]
    pairs = [(prompt, reply[: longest_draft(model.config.num_thoughts)]) for prompt, reply in pairs]
    inputs = pad_with_mask([(prompt + reply)[:-1] for prompt, reply in pairs], 0)
    ids, mask = (tensor.to(device_of(model.assistant)) for tensor in inputs)
    labels = pad([reply for _, reply in pairs], IGNORE)
    options = accepted(model.assistant, position_ids=(mask.cumsum(-1) - 1).clamp(min=0), logits_to_keep=labels.shape[1])
    logits = model.assistant(ids, attention_mask=mask, use_cache=False, **options).logits
    logits = logits[:, logits.shape[1] - labels.shape[1] :].flatten(0, 1).float()
    return functional.cross_entropy(logits, labels.flatten().to(logits.device), reduction="sum")


@torch.no_grad()
def fit_translation(model: Any, rows: Rows) -> None:
    """On the tokens of the training targets that both vocabularies have. Frequent ones weigh more."""
    counts = Counter(token for row in rows for token in row.ids[row.prompt_length :].tolist())
    vocabulary, name_of = model.assistant_tokenizer.get_vocab(), model.tokenizer.convert_ids_to_tokens
    common = [
        (vocabulary[name_of(token)], token, count)
        for token, count in counts.most_common(MOST_TOKENS_FITTED)
        if name_of(token) in vocabulary
    ]
    if not common:
        raise CycleCoTError(
            "The assistant has none of the targets' tokens. For a draft, take one of the base's family."
        )
    *ids, weights = torch.tensor(common).T
    embeddings = (
        backbone.get_input_embeddings()(tokens.to(device_of(backbone))).cpu() * weights[:, None].sqrt()
        for backbone, tokens in zip((model.assistant, model.base), ids, strict=True)
    )
    model.forward_projector.fit(*embeddings)
