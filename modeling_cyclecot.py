"""CycleCoT: a frozen assistant thinks, a trained projector carries its thoughts over, and a frozen base reasons.

Shapes: B rows, L positions, N thoughts, V vocabulary entries, and the widths d_a (assistant) and d_b (base).
Symbols: T the assistant's states, F and G the two projectors, H the base's last states at the slots.
"""

import dataclasses
import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    GenerationConfig,
    GenerationMixin,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.utils import logging

from .configuration_cyclecot import CycleCoTConfig, check_count
from .model.adapters import Adapter
from .model.anchored import REFERENCE, Whitening, unit_rms
from .model.backbones import (
    Backbone,
    LoadOptions,
    accepted,
    as_dtype,
    check_fits,
    checkpoint_layers,
    context_length,
    device_of,
    embedded_inputs,
)
from .model.batches import IGNORE, SlottedBatch, check_ids, insert_thoughts, pad_with_mask, refuse_packed, take
from .model.checkpoint import load, save
from .model.drafts import draft_states
from .model.errors import CycleCoTError
from .model.generation import count_thoughts, filled_cache, generate, refuse_unsupported, setting
from .model.methods import METHODS
from .model.pairing import find_backbone, record_assistant, record_base
from .model.private import attention_of, leave_out_of_checkpoints, set_attention
from .model.projectors import new_projectors
from .model.prompts import PromptFormat
from .model.template import adapt
from .model.thoughts import Anchors, StaticThoughts, latent_thoughts, thought_size

logger: Any = logging.get_logger(__name__)


class Counts(NamedTuple):
    """What the loss's sums are divided by."""

    tokens: int  # target tokens
    rows: int


@dataclasses.dataclass
class CycleCoTOutput(CausalLMOutputWithPast):
    """A causal model's output, and the terms of `loss` before they are weighted. A subclass may add keys."""

    lm_loss: Tensor | None = None
    align_loss: Tensor | None = None
    cycle_loss: Tensor | None = None


class CycleCoTForCausalLM(PreTrainedModel, GenerationMixin):
    """A causal language model whose prompt holds slots, filled with soft thoughts about its last question.

    Make one with [`from_backbones`] or [`from_pretrained`]. Its parts are `base`, `assistant`, `forward_projector`,
    `reverse_projector` and `tokenizer`. A subclass may override [`new_projectors`] and [`loss_terms`], and its own
    weights and source are saved with it.

    Args:
        config: A [`CycleCoTConfig`] that names the backbones.
        **loading: `dtype`, `device_map`, `quantization_config`, `token` and the like, for the backbones.

    Example:
        >>> model = CycleCoTForCausalLM.from_pretrained("cyclecot-model")
        >>> inputs = model.tokenizer(["What is 12 + 30?"], return_tensors="pt")
        >>> output = model.generate(**inputs, max_new_tokens=8)
    """

    config_class = CycleCoTConfig
    config: CycleCoTConfig
    checkpoint_revision: str | None = None  # the commit that `from_pretrained` read
    base_origin: str | None = None  # of an export: the model that its folder `base` is a copy of
    backbone_class = Backbone
    base: PreTrainedModel
    # Each of these is None where the method has no such part.
    assistant: Any
    assistant_tokenizer: Any
    forward_projector: Any
    reverse_projector: Any
    static_thoughts: Any
    base_adapter: Any
    assistant_adapter: Any

    def __init__(self, config: CycleCoTConfig, **loading: Any) -> None:
        config.check()
        if not config.base_model or (config.has_assistant and not config.assistant_model):
            raise CycleCoTError("Name both backbones: CycleCoTForCausalLM.from_backbones(base, assistant).")
        options = LoadOptions.parse({"attn_implementation": attention_of(config), **loading})
        set_attention(config, "eager")  # the backbones attend; this wrapper does not
        super().__init__(config)
        self.post_init()  # before the backbones are attached, so that it cannot touch their weights
        set_attention(config, options.model.get("attn_implementation"))

        base = find_backbone(config, "base", options, self.backbone_class)
        assistant = find_backbone(config, "assistant", options, self.backbone_class) if config.has_assistant else None
        self.hub_options = base.options.hub
        config.dtype = dtype = options.dtype or as_dtype(config.dtype) or options.dtype_for_device()
        self.base = base.load(dtype)
        record_base(config, base, self.base)
        self.assistant = self.assistant_tokenizer = None
        if assistant:
            same = (assistant.name, assistant.revision) == (base.name, base.revision)
            wide = config.magnifies_states and not same  # 16 bits would round much of those differences away
            own = as_dtype(config.assistant_dtype) or (torch.promote_types(dtype, torch.float32) if wide else dtype)
            shared = same and own == dtype and base.loads_whole_base and not config.adapters
            self.assistant = self.base if shared else assistant.load(own, is_base=False)
            record_assistant(config, assistant, self.assistant)
            self.assistant_tokenizer = adapt(assistant.tokenizer)
        self._tokenizer = adapt(base.tokenizer)
        self._formats: tuple[tuple, PromptFormat, Any] | None = None
        self._start_trained_parts(torch.promote_types(dtype, torch.float32))
        config.format_version = max(config.format_version, config.oldest_format)

        self.generation_config = self.prompts.stopping(self.base.generation_config)
        leave_out_of_checkpoints(self, {key for key in self.state_dict() if key.startswith(("base.", "assistant."))})
        if (places := getattr(self.base, "hf_device_map", None)) is not None:
            self.hf_device_map = {f"base.{name}".rstrip("."): place for name, place in places.items()}
        self.eval()

    def _start_trained_parts(self, dtype: torch.dtype) -> None:
        config = self.config
        if config.thought_size is None and (config.is_anchored or config.initial_gain == "hidden"):
            config.thought_size = thought_size(config, self.base, self._tokenizer)
        kind = Anchors if config.thought_size else StaticThoughts
        static = kind(config, self.base) if config.traits.thoughts == "static" else None
        projectors = self.new_projectors() if config.has_assistant else (None, None)
        parts = (part and part.to(self.device, dtype) for part in (*projectors, static))
        self.forward_projector, self.reverse_projector, self.static_thoughts = parts
        self.base_adapter, self.assistant_adapter = (
            Adapter(getattr(self, role), config.lora_rank, config.lora_alpha, dtype) if config.adapts(role) else None
            for role in ("base", "assistant")
        )

    def new_projectors(self) -> tuple[nn.Module | None, nn.Module | None]:
        """The untrained forward and reverse projectors. Override this to bring your own.

        The forward one maps (batch, thoughts, `config.assistant_width`) to (batch, thoughts, `config.base_width`), and
        the reverse one maps back. Without a reverse projector, `align` and `cycle` are zero.

        Example:
            >>> class OneWay(CycleCoTForCausalLM):
            ...     def new_projectors(self):
            ...         return super().new_projectors()[0], None
        """
        return new_projectors(self.config, self.base)

    # Loading and saving.

    @classmethod
    def from_backbones(cls, base: str | os.PathLike, assistant: str | os.PathLike | None = None, **kwargs: Any) -> Self:
        """An untrained model.

        Args:
            base: The Hub id or folder of the model that reasons.
            assistant: That of the model that reads the question first, where the method has one.
            **kwargs: Settings of [`CycleCoTConfig`], and loading options such as `dtype` and `device_map`.

        Example:
            >>> small = "HuggingFaceTB/SmolLM2-135M-Instruct"
            >>> model = CycleCoTForCausalLM.from_backbones("HuggingFaceTB/SmolLM2-360M-Instruct", small)
        """
        kwargs.setdefault("trust_backbone_code", kwargs.pop("trust_remote_code", None))  # here it can mean only that
        if "base_model" in kwargs or "assistant_model" in kwargs:
            raise CycleCoTError("Name each backbone once: from_backbones(base, assistant).")
        method = METHODS.get(str(kwargs.get("method")))
        settings = (method.settings if method else {}) | cls.config_class.take_settings(kwargs)
        settings |= {"base_model": str(base), "assistant_model": assistant and str(assistant)}
        return cls(cls.config_class(**settings), **kwargs)

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls, pretrained_model_name_or_path: str | os.PathLike, *, config: CycleCoTConfig | None = None, **kwargs: Any
    ) -> Self:
        """A trained model, with the backbones that it names. None of the checkpoint's code is run.

        Args:
            pretrained_model_name_or_path: A Hub id or a folder.
            config: In place of the stored one.
            **kwargs: Loading options, and settings to override. `base_model=` names another copy of the base.

        Example:
            >>> model = CycleCoTForCausalLM.from_pretrained("cyclecot-model", dtype="float32")
        """
        return load(cls, os.fspath(pretrained_model_name_or_path), config, kwargs)

    def save_pretrained(  # type: ignore[override]
        self,
        save_directory: str | os.PathLike,
        is_main_process: bool = True,
        state_dict: dict[str, Tensor] | None = None,
        max_shard_size: int | str | None = None,  # one small file is always enough
        safe_serialization: bool = True,
        **kwargs: Any,
    ) -> None:
        """Write the trained weights, the config, the tokenizer and the code. The backbones are only named.

        Args:
            save_directory: The folder. If saving fails, it keeps what it held.
            is_main_process: False writes nothing.

        Example:
            >>> model.save_pretrained("copy")
        """
        if state_dict is not None or not safe_serialization:
            raise CycleCoTError("A CycleCoT model saves its own projectors, as safetensors. Pass only a folder.")
        if kwargs.pop("push_to_hub", False):
            raise CycleCoTError("save_pretrained only writes a folder. To upload, call model.push_to_hub(repo_id).")
        if given := [name for name, value in kwargs.items() if value is not None]:
            raise CycleCoTError(f"A CycleCoT model is saved without the option {given[0]!r}. Remove it.")
        if is_main_process:
            save(self, Path(save_directory))

    # The prompts.

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        """The base's tokenizer, with the chat template that adds the instruction and the slots."""
        return self.prompts.tokenizer

    @property
    def prompts(self) -> PromptFormat:
        return self._current_formats()[0]

    @property
    def assistant_prompts(self) -> PromptFormat:
        return self._current_formats()[1]

    def _current_formats(self) -> tuple[PromptFormat, PromptFormat]:
        """The base's and the assistant's, which follow the config when it is changed."""
        config = self.config
        slots = (config.slot_token_id, check_count("num_thoughts", config.num_thoughts), config.slot_position)
        options = dict(config.chat_template_kwargs or {})
        base = (config.base_chat_template, config.base_instruction, *slots, config.system_prompt, options)
        assistant = (config.assistant_chat_template, config.assistant_instruction)
        if self._formats is None or self._formats[0] != (base, assistant):
            formats: list[Any] = [
                args[0] and PromptFormat(*args)
                for args in ((self._tokenizer, *base), (self.assistant_tokenizer, *assistant))
            ]
            self._tokenizer.chat_template = formats[0].template
            self._formats = (base, assistant), formats[0], formats[1]
        return self._formats[1:]

    def assistant_ids(self, question: str, num_thoughts: int) -> list[int]:
        """[assistant instruction, question, N placeholders], or the whole prompt and then the cue."""
        assert self.config.placeholder_token_id is not None
        prompts = self.assistant_prompts
        if self.config.assistant_cue:
            return prompts.encode_opening(question, self.config.assistant_cue)
        ids = prompts.encode(question) if self.config.has_draft else prompts.encode_question(question)
        return ids + [self.config.placeholder_token_id] * num_thoughts

    def read_positions(self, num_thoughts: int) -> list[int]:
        """Where each slot's state is read, counted from the end of `assistant_ids`."""
        return [-1] * num_thoughts if self.config.assistant_cue else list(range(-num_thoughts, 0))

    def _slot(self, num_thoughts: int | None, input_ids: Tensor | None, *args: Any, **kwargs: Any) -> SlottedBatch:
        input_ids = check_ids(input_ids, len(self.get_input_embeddings().weight))
        count = self.config.num_thoughts if num_thoughts is None else check_count("num_thoughts", num_thoughts)
        batch = SlottedBatch(self.prompts, count, input_ids, *args, **kwargs)
        if batch.longest > (context_length(self.base) or batch.longest) and len(input_ids.unique()) == 1:
            # Harnesses find their batch size with one token over the whole context. It asks nothing to think about.
            batch = SlottedBatch(self.prompts, 0, input_ids, *args, **kwargs)
        check_fits(batch.longest, self.base, "base")
        return batch

    # The method.

    def assistant_states(self, questions: list[str], num_thoughts: int) -> Tensor:
        """The assistant's states, (B, N, d_a): by default, its last hidden states at its placeholders."""
        if num_thoughts == 0:
            return torch.empty(len(questions), 0, self.config.assistant_width or 0)
        relative = self.config.has_relative_states
        rows = [self.assistant_ids(question, num_thoughts) for question in [*questions, *[REFERENCE] * relative]]
        check_fits(max(map(len, rows)), self.assistant, "assistant")
        if self.config.has_draft:  # it takes the placeholders' places
            prompts = [row[:-num_thoughts] for row in rows]
            return draft_states(self.assistant, prompts, num_thoughts, self.assistant_prompts.end_id)
        ids, mask = (tensor.to(device_of(self.assistant)) for tensor in pad_with_mask(rows, 0, side="right"))
        options = accepted(self.assistant, logits_to_keep=[0])  # given a number, Gemma 4 keeps only as many states
        with torch.autocast(ids.device.type, enabled=False) if self.config.magnifies_states else nullcontext():
            output = self.assistant(ids, attention_mask=mask, output_hidden_states=True, use_cache=False, **options)
        last = mask.sum(dim=1, keepdim=True) + mask.new_tensor(self.read_positions(num_thoughts))
        states = take(output.hidden_states[-1], last)
        return states[:-1] - states[-1] if relative else states

    def states_and_thoughts(self, batch: SlottedBatch) -> tuple[Tensor, Tensor]:
        """The assistant's states, and the thoughts for the slots. Without an assistant, the states have no width."""
        rows, count = batch.slots.shape
        if self.assistant is not None:
            states = self.assistant_states(batch.questions, count)
            return states, self.forward_projector(states)
        if self.static_thoughts is not None:
            thoughts = self.static_thoughts(rows, count)
        elif count:
            if self.config.traits.thoughts != "latent":
                raise CycleCoTError(f"The method {self.config.method} has no thoughts. Leave num_thoughts out.")
            thoughts = latent_thoughts(self.base, batch)
        else:
            thoughts = torch.empty(rows, 0, self.config.base_width or 0, device=self.device)
        return thoughts[..., :0], thoughts.to(torch.promote_types(self.dtype, torch.float32))

    def think(self, input_ids: Tensor, attention_mask: Tensor | None = None, num_thoughts: int | None = None) -> Tensor:
        """The projected thoughts about each row's last question, (batch, thoughts, the base's width).

        Args:
            input_ids, attention_mask: Prompts, as for `generate`.
            num_thoughts: In place of the config's.

        Example:
            >>> thoughts = model.think(**model.tokenizer(["What is 12 + 30?"], return_tensors="pt"))
        """
        return self.states_and_thoughts(self._slot(num_thoughts, input_ids, attention_mask))[1]

    def fit_projector(self, states: Tensor) -> None:
        """Give an anchored projector its statistics. `CycleCoTTrainer` does so, and another training loop must.

        Args:
            states: The assistant's, for distinct training questions.

        Example:
            >>> model.fit_projector(model.assistant_states(["What is 1 + 2?", "What is 9 - 4?"], 4))
        """
        for whitening in self._whitenings():
            # After a cue, the directions in which states vary most are what the assistant is about to say.
            whitening.fit(states, decorrelate=not self.config.assistant_cue)

    @property
    def needs_fitting(self) -> bool:
        return any(not whitening.rows for whitening in self._whitenings())

    def _whitenings(self) -> list[Whitening]:
        """Also inside a subclass's projector."""
        parts = self.forward_projector.modules() if self.forward_projector is not None else ()
        return [part for part in parts if isinstance(part, Whitening)]

    def as_compared(self, states: Tensor, thoughts: Tensor, slot_states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The states and thoughts as `align` and `cycle` see them. The anchored projector gives all an RMS of 1."""
        states, slot_states = states.to(thoughts), slot_states.to(thoughts)
        if whitenings := self._whitenings():
            return whitenings[0](states), unit_rms(thoughts), unit_rms(slot_states)
        return states, thoughts, slot_states

    def auxiliary_losses(self, states: Tensor, thoughts: Tensor, slot_states: Tensor) -> tuple[Tensor, Tensor]:
        """`align` and `cycle` for each row. The arguments are those of [`loss_terms`]."""
        if thoughts.shape[1] == 0 or self.reverse_projector is None:
            return thoughts.new_zeros(len(thoughts)), thoughts.new_zeros(len(thoughts))

        def dist(x: Tensor, y: Tensor) -> Tensor:
            squares = (x - y).square()
            return (squares.mean(-1) if self.config.distance == "mean" else squares.sum(-1)).mean(-1)

        states, thoughts, slot_states = self.as_compared(states, thoughts, slot_states)
        if self.config.detach_align_target:
            slot_states = slot_states.detach()
        returned = self.reverse_projector(thoughts)
        align = (dist(thoughts, slot_states) + dist(self.reverse_projector(slot_states), states)) / 2
        cycle = dist(returned, states) + 1 - functional.cosine_similarity(returned, states, dim=-1).mean(-1)
        return align, cycle

    def loss_terms(self, states: Tensor, thoughts: Tensor, slot_states: Tensor) -> dict[str, Tensor]:
        """The terms beside `lm`, by name, each with one value for each row. Override this to add one.

        A term is averaged over the rows, logged, and added to the loss times `config.lambda_<name>`, or else times 1.

        Args:
            states: The assistant's, (batch, thoughts, its width).
            thoughts: The projected ones, (batch, thoughts, the base's width).
            slot_states: The base's last states at the slots, in the same shape.

        Example:
            >>> class Small(CycleCoTForCausalLM):
            ...     def loss_terms(self, states, thoughts, slot_states):
            ...         return super().loss_terms(states, thoughts, slot_states) | {"size": thoughts.abs().mean((1, 2))}
        """
        terms: Any = self.auxiliary_losses(states, thoughts, slot_states)
        if isinstance(terms, Mapping):
            return dict(terms)
        return dict(zip(["align", "cycle", *(f"term_{n + 1}" for n in range(2, len(terms)))], terms, strict=True))

    def named_losses(self, nll: Tensor, terms: dict[str, Tensor], counts: Counts) -> dict[str, Tensor]:
        """`loss` and each `<name>_loss`, from the summed `nll` and the rows' `loss_terms`."""
        sums = {name.removesuffix("_loss"): values.sum().to(nll.device) for name, values in terms.items()}
        zero = nll.new_zeros(())
        losses = self.combine_losses(nll, sums.pop("align", zero), sums.pop("cycle", zero), *counts)
        for name, total in sums.items():
            losses[f"{name}_loss"] = term = total / counts.rows
            losses["loss"] = losses["loss"] + getattr(self.config, f"lambda_{name}", 1.0) * term
        return losses

    def combine_losses(self, nll: Tensor, align: Tensor, cycle: Tensor, tokens: Any, rows: Any) -> dict[str, Tensor]:
        """`loss`, `lm_loss`, `align_loss` and `cycle_loss`. An override may add keys, which are logged.

        Args:
            nll, align, cycle: Sums over a part of a batch.
            tokens, rows: The whole batch's target tokens and rows, by which they are divided.
        """
        lm = nll / (max(tokens, 1) if self.config.lm_reduction == "mean" else rows)
        align, cycle = align.to(lm.device) / rows, cycle.to(lm.device) / rows
        loss = lm + self.config.lambda_align * align + self.config.lambda_cycle * cycle
        return {"loss": loss, "lm_loss": lm, "align_loss": align, "cycle_loss": cycle}

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        position_ids: Tensor | None = None,
        num_thoughts: int | None = None,
        logits_to_keep: int | Tensor = 0,
        return_dict: bool | None = None,
        thoughts: Tensor | None = None,
        counts: Counts | None = None,
        **kwargs: Any,
    ) -> Any:
        """One row of logits for each input position and, with `labels`, the loss and its terms.

        Args:
            input_ids, attention_mask, labels, position_ids, logits_to_keep: As for any causal language model.
            num_thoughts: In place of the config's. With 0, the base runs alone.
            thoughts: In place of the model's own, shaped as [`think`] gives them. The loss is then `lm` alone.
            counts: Of the larger batch that this is a part of, so that the parts' losses add up.

        Example:
            >>> inputs = model.tokenizer(["What is 12 + 30?"], return_tensors="pt")
            >>> loss = model(**inputs, labels=inputs["input_ids"]).loss
        """
        if kwargs.pop("shift_labels", None) is not None:
            raise CycleCoTError("A CycleCoT model cannot take shift_labels. Pass labels, which it shifts itself.")
        window = kwargs.pop("num_items_in_batch", None)
        if filled_cache(kwargs) is not None:
            if labels is not None:
                raise CycleCoTError("The loss needs the whole prompt. Pass labels or a filled cache, not both.")
            kwargs["return_dict"] = return_dict is not False
            return self._after_cache(input_ids, attention_mask, position_ids, logits_to_keep, kwargs)
        if kwargs.pop("inputs_embeds", None) is not None:
            raise CycleCoTError("The assistant cannot read a question from inputs_embeds. Pass input_ids.")
        if labels is not None and not (isinstance(logits_to_keep, int) and logits_to_keep == 0):
            raise CycleCoTError("The loss needs every position's logits. Pass labels or logits_to_keep, not both.")

        if thoughts is not None and input_ids is not None:
            num_thoughts = count_thoughts(thoughts, len(input_ids), num_thoughts, self.config.base_width)
        batch = self._slot(num_thoughts, input_ids, attention_mask, labels)
        tied = ("use_cache", "cache", "past_key_values", "output_attentions", "token_type_ids")
        batch.refuse_if_rewritten(position_ids=position_ids, **{name: kwargs.get(name) for name in tied})
        refuse_packed(position_ids, batch.attention_mask)
        if kwargs.get("use_cache") is None and (batch.rewritten or labels is not None):
            kwargs["use_cache"] = False
        show_states = kwargs.pop("output_hidden_states", False)

        states, thoughts = self.states_and_thoughts(batch) if thoughts is None else (None, thoughts)
        mask = batch.attention_mask.to(self.device, torch.long)
        ids = batch.input_ids.to(self.device)
        output = self.base(
            **embedded_inputs(self.base, ids, insert_thoughts(self.get_input_embeddings()(ids), thoughts, batch.slots)),
            attention_mask=mask,
            output_hidden_states=bool(show_states) or labels is not None,
            **accepted(
                self.base,
                position_ids=(mask.cumsum(-1) - 1).clamp(min=0) if position_ids is None else position_ids,
                logits_to_keep=0 if batch.rewritten else logits_to_keep,
            ),
            **kwargs,
        )

        names = {field.name for field in dataclasses.fields(CycleCoTOutput)} - {"hidden_states"}
        fields = {name: value for name, value in output.items() if name in names}
        if batch.rewritten:
            kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep.cpu()
            fields["logits"] = take(output.logits, batch.sources[:, kept])
        if show_states:
            layers = output.hidden_states
            fields["hidden_states"] = tuple(take(x, batch.sources) for x in layers) if batch.rewritten else layers
        if labels is not None:
            if self.training and self.needs_fitting:
                logger.warning_once(
                    "This projector has no statistics yet, so its thoughts will hardly depend on the question. "
                    "Use CycleCoTTrainer, or first call model.fit_projector(model.assistant_states(questions, N))."
                )
            logits = fields["logits"][:, :-1].flatten(0, 1)  # (B · (L - 1), V)
            targets = labels.cpu().masked_fill(~batch.can_be_labelled, IGNORE)[:, 1:].flatten().to(logits.device)
            nll = functional.cross_entropy(
                logits.to(torch.promote_types(self.dtype, torch.float32)), targets, reduction="sum"
            )
            at_slots = take(output.hidden_states[-1], batch.slots)
            terms = {} if states is None else self.loss_terms(states, thoughts, at_slots)
            losses = self.named_losses(nll, terms, counts or Counts(int((targets != IGNORE).sum()), len(labels)))
            # A Trainer that passes the labels' count in an accumulation window adds up its batches' losses.
            share = int((labels[:, 1:] != IGNORE).sum()) / int(window) if window else 1
            fields |= {name: share * value for name, value in losses.items()}
        result = CycleCoTOutput(**{name: fields.pop(name) for name in [*names, "hidden_states"] if name in fields})
        for name, value in fields.items():
            result[name] = value
        return result.to_tuple() if return_dict is False else result

    def _after_cache(
        self, ids: Tensor | None, mask: Tensor | None, positions: Tensor | None, keep: int | Tensor, kwargs: dict
    ) -> Any:
        """The base alone, since the prompt and its thoughts are in the cache."""
        if ids is not None and ids.shape[1] > 1:
            real = torch.ones_like(ids) if mask is None or mask.ndim != 2 else mask[:, -ids.shape[1] :]
            if any(self.prompts.has_slots(row[kept.bool()].tolist()) for row, kept in zip(ids, real, strict=True)):
                raise CycleCoTError("Slots after a filled cache would get no thoughts. Pass the whole prompt at once.")
        if positions is None and ids is not None and mask is not None and mask.ndim == 2:
            positions = (mask.long().cumsum(-1)[:, -ids.shape[1] :] - 1).clamp(min=0)
        options = accepted(self.base, position_ids=positions, logits_to_keep=keep)
        return self.base(ids, attention_mask=mask, **options, **kwargs)

    @torch.no_grad()
    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *,
        num_thoughts: int | None = None,
        thoughts: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        """The prompt's ids, then the new ones. The assistant runs once for each prompt.

        Args:
            inputs, generation_config, **kwargs: As for the base's own `generate`.
            num_thoughts: In place of the config's. With 0, the base runs alone.
            thoughts: In place of the model's own, shaped as [`think`] gives them.

        Example:
            >>> output = model.generate(**model.tokenizer(["What is 12 + 30?"], return_tensors="pt"), max_new_tokens=8)
        """
        kwargs["generation_config"] = generation_config
        refuse_unsupported(kwargs, self.generation_config)
        given = check_ids(kwargs.pop("input_ids", inputs), len(self.get_input_embeddings().weight))
        if thoughts is not None:
            num_thoughts = count_thoughts(thoughts, len(given), num_thoughts, self.config.base_width)
        if num_thoughts is None:
            num_thoughts = setting("num_thoughts", kwargs, self.generation_config)
        if (mask := kwargs.pop("attention_mask", None)) is None:  # padding is told from text only by its own id
            padding = setting("pad_token_id", kwargs, self.generation_config)
            shared = (self.tokenizer.eos_token_id, self.prompts.end_id, self.config.slot_token_id)
            mask = None if padding in (None, *shared) else (given != padding).long()
        if setting("stop_strings", kwargs, self.generation_config) and kwargs.get("tokenizer") is None:
            kwargs["tokenizer"] = self.tokenizer
        batch = self._slot(num_thoughts, given, mask, pad_left=True)
        if thoughts is None:
            thoughts = self.states_and_thoughts(batch)[1]
        return generate(self.base, self.generation_config, given, batch, thoughts, kwargs)

    def init_continuous_batching(self, *args: Any, **kwargs: Any) -> Any:
        raise CycleCoTError("A CycleCoT model would lose its thoughts in continuous batching. Use generate.")

    generate_batch = init_continuous_batching

    # Where a wrapper of two frozen models differs from an ordinary one.

    @property
    def device(self) -> torch.device:
        return device_of(self.base)

    @property
    def dtype(self) -> torch.dtype:
        return self.base.dtype

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for backbone in filter(None, (self.base, self.assistant)):
            nn.Module.train(backbone, False)  # its own `eval` would take kernels that have no backward pass
        return self

    def get_input_embeddings(self) -> Any:
        return self.base.get_input_embeddings()

    def get_output_embeddings(self) -> Any:
        return self.base.get_output_embeddings()

    def tie_weights(self, *args: Any, **kwargs: Any) -> None:
        """Each backbone ties its own as it is loaded."""

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> Any:
        raise CycleCoTError("A checkpoint does not store its backbones, so their vocabularies cannot change.")

    def set_attn_implementation(self, attn_implementation: Any, *args: Any, **kwargs: Any) -> None:
        for backbone in filter(None, (self.base, self.assistant)):
            backbone.set_attn_implementation(attn_implementation, *args, **kwargs)

    def activation_checkpointing_enable(
        self, activation_checkpointing_kwargs: dict | None = None, every_n_layers: int = 1, offload: bool = False
    ) -> None:
        if offload or (activation_checkpointing_kwargs or {}).get("use_reentrant"):
            raise CycleCoTError("Activation checkpointing works here without offload and use_reentrant. Turn them off.")
        checkpoint_layers(self.base, every_n_layers, **(activation_checkpointing_kwargs or {}))

    def activation_checkpointing_disable(self) -> None:
        checkpoint_layers(self.base, None)

    def gradient_checkpointing_enable(self, gradient_checkpointing_kwargs: dict | None = None, **kwargs: Any) -> None:
        self.activation_checkpointing_enable(gradient_checkpointing_kwargs, **kwargs)

    gradient_checkpointing_disable = activation_checkpointing_disable


if __package__ == "cyclecot":  # installed, not a checkpoint's copy: the Auto classes then need no remote code
    AutoConfig.register(CycleCoTConfig.model_type, CycleCoTConfig, exist_ok=True)
    AutoModel.register(CycleCoTConfig, CycleCoTForCausalLM, exist_ok=True)
    AutoModelForCausalLM.register(CycleCoTConfig, CycleCoTForCausalLM, exist_ok=True)
