"""An experimental kind of assistant, whose states are the first tokens that it writes in reply to a question."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from .assistants import CausalAssistant, Encode
from .backbones import accepted, accepts, device_of
from .batches import IGNORE, pad, pad_with_mask
from .conversations import Messages
from .errors import CycleCoTError
from .thoughts import StaticThoughts

if TYPE_CHECKING:
    from ..configuration_cyclecot import CycleCoTConfig

Taught = tuple[list[int], list[int]]
RIDGE = 1e-6  # as a share of the mean square
CORRECTION = 0.02  # at a learning rate that suits the learned vectors, a full-sized one would make a draft unreadable


class DraftingAssistant(CausalAssistant):
    """Its states are the embeddings of its draft's tokens, and then zeros."""

    defaults: ClassVar[dict[str, Any]] = {}
    teacher = "cyclecot.trainer.training.experimental.drafting:DraftTeacher"
    is_causal = False  # it decodes, and reads no hidden states
    has_fixed_count = True
    card = (
        "CycleCoT with drafts",
        "An assistant, {assistant}, reads a question and drafts the first steps of an answer. Their tokens become "
        "input embeddings for the base, {base}, which then writes the answer. This is experimental, and not the "
        "paper's method.",
    )

    @classmethod
    def check(cls, config: "CycleCoTConfig") -> None:
        if not config.has_assistant:
            raise CycleCoTError(f"The method {config.method} has no assistant to draft. Leave states_position out.")
        if config.is_anchored or config.initial_gain == "hidden" or config.assistant_cue:
            raise CycleCoTError(
                "A draft is read as tokens, so it takes no anchored projector, initial_gain hidden or assistant_cue. "
                "Leave those out."
            )
        if (slots := config.num_static_thoughts) and config.num_thoughts not in (0, slots):
            raise CycleCoTError(f"This model's draft takes {slots} thoughts. Leave num_thoughts out.")

    def prompt_for(self, question: str, count: int) -> list[int]:
        """The placeholders keep room for the draft."""
        return self.prompts.encode(question) + self.placeholders(count)

    def forward(self, conversations: Sequence[Messages], counts: Sequence[int], encode: Encode | None = None) -> Tensor:
        slots = max(counts)
        prompts = [self.prepare(messages, slots)[:-slots] for messages in conversations]
        return embed_drafts(
            self.model, write_drafts(self.model, prompts, longest_draft(slots), self.prompts.end_id), slots
        )

    def taught_ids(self, messages: Messages, steps: str) -> Taught:
        """Its prompt, and the steps with the end of the turn, as far as a draft goes."""
        slots, reply = self.config.num_thoughts, self.prompts.encode_target("?", steps)[1]
        return self.prepare(messages, slots)[:-slots], reply[: longest_draft(slots)]

    def adapt_projector(self, projector: nn.Module, base: PreTrainedModel) -> nn.Module:
        return DraftProjector(projector, StaticThoughts(self.config, base), self.width)

    def shown(self, messages: Messages, count: int) -> dict[str, str]:
        return {"prompt": super().shown(messages, count)["prompt"]}


class DraftProjector(nn.Module):
    """Projects a draft's embeddings, (..., N, d_a), to the base's own for the same tokens, with a small correction.

    A slot that the draft leaves empty, where the state is zero, gets a learned vector. Those teach the base to use it.
    """

    translation: Tensor

    def __init__(self, network: nn.Module, shared: StaticThoughts, d_a: int) -> None:
        super().__init__()
        self.network, self.shared = network, shared
        self.register_buffer("translation", torch.zeros(d_a, shared.weight.shape[1]))

    def fit(self, ours: Tensor, theirs: Tensor) -> None:
        """Least squares, from the assistant's embeddings of some tokens, (K, d_a), to the base's, (K, d_b)."""
        ours, theirs = ours.cpu().double(), theirs.cpu().double()
        gram = ours.T @ ours
        gram += RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
        self.translation = torch.linalg.solve(gram, ours.T @ theirs).to(self.translation).contiguous()

    def forward(self, states: Tensor) -> Tensor:
        count, states = states.shape[-2], states.to(self.translation)
        if count not in (0, slots := len(self.shared.weight)):
            raise CycleCoTError(f"This model's draft takes {slots} thoughts. Ask for those or for 0, not {count}.")
        written = states @ self.translation + CORRECTION * self.network(functional.normalize(states, p=1, dim=-1))
        return torch.where(states.any(-1, keepdim=True), written, self.shared.weight[:count])


def longest_draft(slots: int) -> int:
    """A quarter of the slots, rounded down, is left for learned vectors."""
    return slots - slots // 4


def embed_drafts(assistant: PreTrainedModel, drafts: Tensor, slots: int) -> Tensor:
    drafts = functional.pad(drafts, (0, slots - drafts.shape[1]), value=IGNORE)
    return assistant.get_input_embeddings()(drafts.clamp(min=0)) * (drafts != IGNORE)[..., None]


@torch.no_grad()
def write_drafts(assistant: PreTrainedModel, prompts: Sequence[list[int]], count: int, end_id: int | None) -> Tensor:
    """(B, count) ids, with IGNORE from the end of the turn on. Greedy, whatever the assistant's own settings are."""
    ids, mask = (tensor.to(device_of(assistant)) for tensor in pad_with_mask(prompts, 0))
    cache_name = "cache" if accepts(assistant, "cache") else "past_key_values"
    drafts, ended, cache = ids.new_full((len(ids), count), IGNORE), torch.zeros_like(mask[:, 0], dtype=torch.bool), None
    for place in range(count):
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        options = {cache_name: cache, **accepted(assistant, position_ids=positions, logits_to_keep=1)}
        output = assistant(ids, attention_mask=mask, use_cache=True, **options)
        new = output.logits[:, -1:].argmax(-1).to(ids)
        if end_id is not None and (ended := ended | (new[:, 0] == end_id)).all():
            break
        drafts[:, place] = new[:, 0].masked_fill(ended, IGNORE)
        cache, mask = output.get(cache_name), torch.cat([mask, torch.ones_like(new)], dim=1)
        ids = torch.cat([ids, new], dim=1) if cache is None else new
    return drafts


def draft_loss(assistant: PreTrainedModel, taught: Sequence[Taught]) -> Tensor:
    """The negative log-likelihood of the taught ids, summed over the rows."""
    inputs = pad_with_mask([(prompt + reply)[:-1] for prompt, reply in taught], 0)
    ids, mask = (tensor.to(device_of(assistant)) for tensor in inputs)
    labels = pad([reply for _, reply in taught], IGNORE)
    options = accepted(assistant, position_ids=(mask.cumsum(-1) - 1).clamp(min=0), logits_to_keep=labels.shape[1])
    logits = assistant(ids, attention_mask=mask, use_cache=False, **options).logits
    logits = logits[:, logits.shape[1] - labels.shape[1] :].flatten(0, 1).float()
    return functional.cross_entropy(logits, labels.flatten().to(logits.device), reduction="sum")
