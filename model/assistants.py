"""The assistant: from a conversation to the states that a projector turns into thoughts.

    messages ─ prepare ─ ids ─ encode ─ hidden states ─ pool ─ states

Shapes are as in `modeling_cyclecot`.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase

from .backbones import Backbone, accepted, check_fits, context_length, device_of, embeddings_of
from .batches import PerRow, pad_with_mask, stacked
from .conversations import Messages, transcript
from .errors import CycleCoTError
from .prompts import PromptFormat, shared_length
from .template import adapt, own_template, spare_token

if TYPE_CHECKING:
    from ..configuration_cyclecot import CycleCoTConfig

Encode = Callable[[Sequence[list[int]]], Sequence[Tensor]]
REFERENCE = "What is asked here?"  # an adapted assistant's states are measured from this question's


class Assistant(nn.Module):
    """One kind of assistant, with its tokenizer, prompt, limit and pooling.

    A subclass overrides [`pool`], and perhaps [`prepare`] and [`num_slots`]. A model takes it as its `assistant_class`.
    Its settings are fields of the config. Its own weights, if it has any, are trained and saved.

    Example:
        >>> class Mean(Assistant):
        ...     def pool(self, hidden, count):
        ...         return hidden.mean(0).expand(count, -1)
    """

    auto_class: ClassVar[Any] = AutoModel  # loads the frozen model. None is a causal language model.
    defaults: ClassVar[dict[str, Any]] = {"projector": "anchored"}  # for settings that are left at None
    teacher: ClassVar[str | None] = None  # "module:class" of what this kind adds to training, as in `drafts`
    is_causal = False  # a token's state depends only on those before it, so rows can share their start
    has_fixed_count = False  # of thoughts: it cannot be trained with one number, and used with another
    card: ClassVar[tuple[str, str] | None] = None  # in place of the method's title and summary
    model: PreTrainedModel

    def __init__(self, config: "CycleCoTConfig", model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__()
        self.config, self.tokenizer = config, tokenizer
        vars(self)["model"] = model  # no child, so that only this module's own weights are saved

    @classmethod
    def from_backbone(cls, config: "CycleCoTConfig", source: Backbone, model: PreTrainedModel) -> Self:
        """For a kind that also reads other files of its repository."""
        return cls(config, model, source.tokenizer)

    @classmethod
    def check(cls, config: "CycleCoTConfig") -> None:
        """Refuse the settings that this kind cannot honour."""

    @property
    def width(self) -> int:
        """Of a state."""
        return self.model.config.get_text_config().hidden_size

    @property
    def limit(self) -> int | None:
        """The most tokens that it reads."""
        return min(self.tokenizer.model_max_length, context_length(self.model) or self.tokenizer.model_max_length)

    @property
    def is_frozen(self) -> bool:
        """Whether a conversation's states stay the same during training."""
        return not self.config.adapts("assistant") and next(self.parameters(), None) is None

    def num_slots(self, messages: Messages, num_thoughts: int) -> int:
        """How many thoughts this conversation gets, where `num_thoughts` are asked for."""
        return num_thoughts

    def prepare(self, messages: Messages, count: int) -> list[int]:
        """The ids that it reads for `count` thoughts: as much of the conversation as fits, from its end."""
        self.tokenizer.truncation_side = "left"
        options: dict[str, Any] = {"truncation": True, "max_length": self.limit, "split_special_tokens": True}
        return self.tokenizer(transcript(messages), **options)["input_ids"]

    def encode(self, rows: Sequence[list[int]]) -> Sequence[Tensor]:
        """Each row's last hidden states, (its length, width)."""
        ids, mask = (tensor.to(device_of(self.model)) for tensor in pad_with_mask(rows, 0, side="right"))
        options = accepted(self.model, use_cache=False, logits_to_keep=[0])  # given a number, Gemma 4 cuts the states
        with torch.autocast(ids.device.type, enabled=False) if self.config.magnifies_states else nullcontext():
            hidden = self.model(ids, attention_mask=mask, output_hidden_states=True, **options).hidden_states[-1]
        return [states[: len(row)] for states, row in zip(hidden, rows, strict=True)]

    def pool(self, hidden: Tensor, count: int) -> Tensor:
        """One row's states, (count, width), from its hidden states."""
        raise NotImplementedError(f"{type(self).__name__} must define pool(hidden, count).")

    def forward(self, conversations: Sequence[Messages], counts: Sequence[int], encode: Encode | None = None) -> PerRow:
        """The states, (B, N, d_a). `encode` may stand in for the method of that name."""
        hidden = (encode or self.encode)([self.prepare(*row) for row in zip(conversations, counts, strict=True)])
        return stacked([self.pool(*row) for row in zip(hidden, counts, strict=True)])

    def adapt_projector(self, projector: nn.Module, base: PreTrainedModel) -> nn.Module:
        """The forward projector for this kind's states."""
        return projector

    def shown(self, messages: Messages, count: int) -> dict[str, str]:
        """What it reads, in named parts, for a dry run."""
        return {"prompt": str(self.tokenizer.decode(self.prepare(messages, count)))}


class CausalAssistant(Assistant):
    """A causal language model, read at placeholders after the question, or after the first words of its reply."""

    auto_class = None
    is_causal = True

    def __init__(self, config: "CycleCoTConfig", model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        config.assistant_chat_template = template = config.assistant_chat_template or own_template(tokenizer, model)
        size = len(embeddings_of(model).weight)
        if config.placeholder_token_id is None:
            unknown = tokenizer.unk_token_id
            usable = unknown is not None and unknown < size
            config.placeholder_token_id = unknown if usable else spare_token(tokenizer, template, size)
        if config.placeholder_token_id >= size:
            raise CycleCoTError(f"placeholder_token_id must be below {size}, the size of the assistant's vocabulary.")
        super().__init__(config, model, adapt(tokenizer))
        self._formats: dict[tuple[str, str], PromptFormat] = {}

    @property
    def prompts(self) -> PromptFormat:
        key = str(self.config.assistant_chat_template), self.config.assistant_instruction
        if key not in self._formats:
            self._formats[key] = PromptFormat(self.tokenizer, *key)
        return self._formats[key]

    @property
    def width(self) -> int:
        return self.model.get_output_embeddings().in_features

    @property
    def limit(self) -> int | None:
        return context_length(self.model)

    def prepare(self, messages: Messages, count: int) -> list[int]:
        ids = self.prompt_for(transcript(messages), count)
        excess = len(ids) - (self.limit or len(ids))
        if excess > 0 and self.config.assistant_reads != "question":
            least = self.prompt_for("?", count)
            if len(least) <= len(ids) - excess:
                start = shared_length(least, self.prompt_for("1", count))  # the instruction stays
                ids = ids[:start] + ids[start + excess :]
        check_fits(len(ids), self.model, "assistant")
        return ids

    def prompt_for(self, question: str, count: int) -> list[int]:
        """[instruction, question, N placeholders], or the whole prompt and then the cue."""
        if self.config.assistant_cue:
            return self.prompts.encode_opening(question, self.config.assistant_cue)
        return self.prompts.encode_question(question) + self.placeholders(count)

    def placeholders(self, count: int) -> list[int]:
        assert self.config.placeholder_token_id is not None
        return [self.config.placeholder_token_id] * count

    def pool(self, hidden: Tensor, count: int) -> Tensor:
        return hidden[-1].expand(count, -1) if self.config.assistant_cue else hidden[-count:]

    def forward(self, conversations: Sequence[Messages], counts: Sequence[int], encode: Encode | None = None) -> PerRow:
        if not (self.config.is_anchored and self.config.adapts("assistant")):
            return super().forward(conversations, counts, encode)
        # An adapter moves all questions' states alike, far from the mean that was fitted. A difference stays put.
        reference = [{"role": "user", "content": REFERENCE}]
        *states, origin = super().forward([*conversations, reference], [*counts, max(counts)], encode)
        return stacked([row - origin[: len(row)] for row in states])

    def shown(self, messages: Messages, count: int) -> dict[str, str]:
        ids, cue = self.prepare(messages, count), self.config.assistant_cue
        end = -len(self.prompt_for("?", count)[len(self.prompts.encode("?")) :]) if cue else -count
        last = "cue" if cue else f"{count} placeholders"
        return {"prompt": str(self.tokenizer.decode(ids[:end])), last: str(self.tokenizer.decode(ids[end:]))}
