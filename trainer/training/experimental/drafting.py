"""Training for `states_position="draft"`: the assistant learns to write the early steps, and the base to read them."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ....model.backbones import accepted, device_of, embeddings_of
from ....model.batches import IGNORE, SlottedBatch, pad, pad_with_mask
from ....model.drafts import longest_draft
from ....model.errors import CycleCoTError
from ....modeling_cyclecot import CycleCoTForCausalLM
from ...data.statements import stated_answer
from ..encoding import Batch, Row, Rows

logger = logging.getLogger(__name__)

MOST_TOKENS_FITTED = 8192  # of the targets, and as many of the whole vocabulary
VOCABULARY_WEIGHT = 0.01  # the targets' tokens have 1
LEAST_SHARED = 0.95
MOST_CUT = 0.1  # of the rows, without a warning

# The first branch passes over the stops that end no sentence: of a list's number, a title, an initial or "a.m.".
_STOP = re.compile(r"(?:^\W*(?:[Ss]tep )?\d+|\b(?:Mrs?|Ms|Dr|Prof|St|vs|[A-Z]|[a-z]\.[a-z]))\.\s+|([.!?])\s+")


def early_steps(target: str) -> str:
    """A target without its answer and its last step: a line, or an only line's last sentence, or its result."""
    lines = [line for line in target.splitlines() if line.strip()]
    if (answer := stated_answer(target)) is not None:
        first = next((place for place, line in enumerate(lines) if stated_answer(line) == answer), -1)
        lines[first:] = filter(None, [_before_last_sentence(lines[first])])
    if len(lines) > 1:
        return "\n".join(lines[:-1])
    return _before_last_sentence(only := "".join(lines)) or only.rpartition("=")[0].strip()


def _before_last_sentence(line: str) -> str:
    line = line.strip()
    return line[: max((stop.end(1) for stop in _STOP.finditer(line) if stop[1]), default=0)]


def taught_draft(model: CycleCoTForCausalLM, row: Row) -> str:
    return early_steps(model.prompts.decode_target(row.ids[row.prompt_length :].tolist()))


def check_drafts(model: CycleCoTForCausalLM, rows: Rows) -> None:
    if not model.config.adapts("assistant"):
        logger.warning("The assistant's drafts stay untrained. To teach it, add --adapters assistant.")
        return
    lengths = [len(model.assistant_prompts.tokenize(taught_draft(model, row))) for row in rows]
    empty, room = lengths.count(0), longest_draft(model.config.num_thoughts)
    if empty == len(rows):
        raise CycleCoTError(
            "No training row has a step before its last for the assistant to draft. Give rationales with two lines, "
            "two sentences or an equation, add --rationales self, or set --states_position placeholders."
        )
    if empty:
        logger.warning("%d of %d rows have no step before their last, and teach an empty draft.", empty, len(rows))
    if (cut := sum(length > room for length in lengths)) > MOST_CUT * len(rows):
        logger.warning(
            "A draft holds %d tokens, and the early steps of %d of %d rows are longer, so it carries only their start. "
            "Raise --num_thoughts, or train without a draft.",
            *(room, cut, len(rows)),
        )


def questions_and_steps(model: CycleCoTForCausalLM, batch: Batch) -> tuple[list[str], list[str]]:
    rows = batch["input_ids"], batch["attention_mask"], batch["labels"]
    questions = SlottedBatch(model.prompts, model.config.num_thoughts, *rows).questions
    targets = (model.prompts.decode_target(row[row != IGNORE].tolist()) for row in batch["labels"])
    return questions, list(map(early_steps, targets))


def taught_ids(
    model: CycleCoTForCausalLM, questions: Sequence[str], steps: Sequence[str]
) -> list[tuple[list[int], list[int]]]:
    """The assistant's prompts, each with its steps and the end of the turn, as far as a draft goes."""
    pairs = (model.assistant_prompts.encode_target(*pair) for pair in zip(questions, steps, strict=True))
    return [(prompt, reply[: longest_draft(model.config.num_thoughts)]) for prompt, reply in pairs]


def draft_loss(model: CycleCoTForCausalLM, questions: Sequence[str], steps: Sequence[str]) -> Tensor:
    """The assistant's negative log-likelihood of the taught ids, summed over the rows."""
    pairs = taught_ids(model, questions, steps)
    inputs = pad_with_mask([(prompt + reply)[:-1] for prompt, reply in pairs], 0)
    ids, mask = (tensor.to(device_of(model.assistant)) for tensor in inputs)
    labels = pad([reply for _, reply in pairs], IGNORE)
    options = accepted(model.assistant, position_ids=(mask.cumsum(-1) - 1).clamp(min=0), logits_to_keep=labels.shape[1])
    logits = model.assistant(ids, attention_mask=mask, use_cache=False, **options).logits
    logits = logits[:, logits.shape[1] - labels.shape[1] :].flatten(0, 1).float()
    return functional.cross_entropy(logits, labels.flatten().to(logits.device), reduction="sum")


@torch.no_grad()
def fit_translation(model: CycleCoTForCausalLM, rows: Rows) -> None:
    """On tokens that both vocabularies have: the targets' by their frequency, and a little on a sample of all."""
    counts = Counter(token for row in rows for token in row.ids[row.prompt_length :].tolist())
    ours, theirs = model.assistant_tokenizer.get_vocab(), model.tokenizer.get_vocab()
    sizes = [len(embeddings_of(backbone).weight) for backbone in (model.assistant, model.base)]
    twins = {
        token: ours[name] for name, token in theirs.items() if ours.get(name, sizes[0]) < sizes[0] and token < sizes[1]
    }
    shared = sum(count for token, count in counts.items() if token in twins) / counts.total()
    if shared < LEAST_SHARED:
        message = f"The assistant has {shared:.0%} of the targets' tokens. For a draft, take one of the base's family."
        if not shared:
            raise CycleCoTError(message)
        logger.warning(message)

    weighted = [(token, count / counts.total()) for token, count in counts.most_common(MOST_TOKENS_FITTED)]
    sample = sorted(twins)[:: max(1, len(twins) // MOST_TOKENS_FITTED)]
    weighted += [(token, VOCABULARY_WEIGHT / len(sample)) for token in sample]
    *ids, weights = map(
        torch.tensor, zip(*((twins[token], token, weight) for token, weight in weighted if token in twins), strict=True)
    )
    embeddings = (
        embeddings_of(backbone)(tokens.to(device_of(backbone))).cpu() * weights[:, None].sqrt()
        for backbone, tokens in zip((model.assistant, model.base), ids, strict=True)
    )
    model.forward_projector.fit(*embeddings)
