"""Training for `states_position="draft"`: the assistant learns to write the early steps, and the base to read them."""

import logging
from collections import Counter

import torch
from torch import Tensor

from ....model.backbones import device_of, embeddings_of
from ....model.batches import IGNORE
from ....model.drafts import DraftingAssistant, draft_loss, longest_draft
from ....model.errors import CycleCoTError
from ....modeling_cyclecot import CycleCoTForCausalLM
from ..arguments import CycleCoTTrainingArguments
from ..encoding import Batch, Row, Rows
from ..teachers import Teacher
from .fast_drafts import Drafter, choose_drafter
from .steps import early_steps

logger = logging.getLogger(__name__)

MOST_TOKENS_FITTED = 8192  # of the targets, and as many of the whole vocabulary
VOCABULARY_WEIGHT = 0.01  # the targets' tokens have 1
LEAST_SHARED = 0.95
MOST_CUT = 0.1  # of the rows, without a warning


class DraftTeacher(Teacher):
    def __init__(self, model: CycleCoTForCausalLM, args: CycleCoTTrainingArguments) -> None:
        super().__init__(model, args)
        assert isinstance(model.assistant_module, DraftingAssistant)
        self.assistant, self.is_taught = model.assistant_module, model.config.adapts("assistant")
        self.drafter: Drafter | None = None
        if model.config.num_thoughts < 1:
            raise CycleCoTError("With no thoughts there is nothing to train. Set num_thoughts to 1 or more.")
        if args.shard_base and model.assistant is model.base:  # the processes would fall out of step
            raise CycleCoTError("A sharded base cannot write its own drafts. Take another assistant_model.")

    def check(self, rows: Rows) -> None:
        if not self.is_taught:
            logger.warning("The assistant's drafts stay untrained. To teach it, add --adapters assistant.")
            return
        lengths = [len(self.assistant.prompts.tokenize(self._steps(row.labels))) for row in rows]
        empty, room = lengths.count(0), longest_draft(self.model.config.num_thoughts)
        if empty == len(rows):
            raise CycleCoTError(
                "No training row has a step before its last for the assistant to draft. Give rationales with two "
                "lines, two sentences or an equation, add --rationales self, or set --states_position placeholders."
            )
        if empty:
            logger.warning("%d of %d rows have no step before their last, and teach an empty draft.", empty, len(rows))
        if (cut := sum(length > room for length in lengths)) > MOST_CUT * len(rows):
            logger.warning(
                "A draft holds %d tokens, and the early steps of %d of %d rows are longer, so it carries only "
                "their start. Raise --num_thoughts, or train without a draft.",
                *(room, cut, len(rows)),
            )

    def prepare(self, rows: Rows) -> None:
        if not self.model.forward_projector.translation.any():
            fit_translation(self.model, self.assistant, rows)

    def take_fast_path(self, longest: int) -> None:
        self.drafter = choose_drafter(self.assistant, longest) if self.is_taught else None

    def teach(self, batch: Batch) -> tuple[Tensor | None, dict[str, Tensor]]:
        teaches = self.is_taught and self.model.training
        if self.drafter is None and not teaches:
            return None, {}
        steps = [self._steps(row) for row in batch["labels"].tolist()]
        taught = list(map(self.assistant.taught_ids, batch["conversations"], steps))
        states, nll = self.drafter(taught) if self.drafter else (None, draft_loss(self.assistant.model, taught))
        return states, {"draft_loss": nll} if teaches else {}

    def shown(self, row: Row) -> dict[str, str]:
        taught = self.assistant.taught_ids(row.messages, self._steps(row.labels))[1]
        return {"labels": str(self.assistant.tokenizer.decode(taught))} if self.is_taught else {}

    def _steps(self, labels: list[int]) -> str:
        return early_steps(self.model.prompts.decode_target([label for label in labels if label != IGNORE]))


@torch.no_grad()
def fit_translation(model: CycleCoTForCausalLM, assistant: DraftingAssistant, rows: Rows) -> None:
    """On tokens that both vocabularies have: the targets' by their frequency, and a little on a sample of all."""
    counts = Counter(token for row in rows for token in row.ids[row.prompt_length :].tolist())
    ours, theirs = assistant.tokenizer.get_vocab(), model.tokenizer.get_vocab()
    sizes = [len(embeddings_of(backbone).weight) for backbone in (assistant.model, model.base)]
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
        for backbone, tokens in zip((assistant.model, model.base), ids, strict=True)
    )
    model.forward_projector.fit(*embeddings)
