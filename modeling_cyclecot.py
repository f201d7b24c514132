"""CycleCoT: a frozen assistant thinks, a trained projector carries its thoughts over, and a frozen base reasons.

    messages ─┬─ assistant ─ states ─ projector ─ thoughts ─┐
              └─ the base's template ─ ids with slots ──────┴─ base ─ loss or answer

Shapes: B rows, L positions, N thoughts, V vocabulary entries, and the widths d_a (assistant) and d_b (base).
Symbols: T the assistant's states, F and G the two projectors, H the base's last states at the slots.
"""

import copy
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from huggingface_hub import HfApi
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

from .configuration_cyclecot import CycleCoTConfig, check_count
from .model.adapters import Adapter
from .model.anchored import Whitening, unit_rms
from .model.assistants import Assistant
from .model.backbones import (
    ROLES,
    Backbone,
    LoadOptions,
    check_fits,
    checkpoint_layers,
    context_length,
    device_of,
    name_of,
)
from .model.batches import IGNORE, PerRow, SlottedBatch, check_ids
from .model.checkpoint import load, save
from .model.conversations import Messages, as_messages
from .model.depth import LayerThoughts
from .model.errors import CycleCoTError
from .model.generation import count_thoughts, filled_cache, generate, refuse_unsupported, setting
from .model.methods import METHODS
from .model.pairing import load_pair
from .model.passes import after_cache, check_arguments, read
from .model.private import attention_of, leave_out_of_checkpoints, set_attention, with_children
from .model.projectors import new_projectors
from .model.prompts import Prompt, PromptFormat
from .model.template import adapt
from .model.thoughts import Anchors, StaticThoughts, latent_thoughts, layer_sizes, thought_size

Source = str | os.PathLike | PreTrainedModel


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

    def with_losses(self, losses: dict[str, Any]) -> Self:
        """`loss` must come first, and a subclass's terms are no fields."""
        output = type(self)(**self, **{name: value for name, value in losses.items() if name in OUTPUT_FIELDS})
        for name, value in losses.items():
            output[name] = value
        return output


OUTPUT_FIELDS = {field.name for field in dataclasses.fields(CycleCoTOutput)}


class CycleCoTForCausalLM(PreTrainedModel, GenerationMixin):
    """A causal language model whose prompt holds slots, filled with soft thoughts about its last question.

    Make one with [`from_backbones`] or [`from_pretrained`]. Its parts are `base`, `assistant`, `forward_projector`,
    `reverse_projector` and `tokenizer`. A subclass may override [`new_projectors`] and [`loss_terms`], or set
    `assistant_class`. Its own weights and source are saved with it.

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
    is_for_upload = False  # it is then saved without the paths of this machine
    backbone_class = Backbone
    assistant_class: type[Assistant] | None = None  # in place of the kind that the config names
    base: PreTrainedModel
    # Each of these is None where the method has no such part.
    assistant_module: Assistant | None  # turns messages into states, with the frozen model `assistant`
    assistant: PreTrainedModel | None
    forward_projector: Any
    reverse_projector: Any
    static_thoughts: Any
    layer_thoughts: Any
    base_adapter: Any
    assistant_adapter: Any

    def __init__(self, config: CycleCoTConfig, **loading: Any) -> None:
        config.check()
        if not config.base_model or (config.has_assistant and not config.assistant_model):
            raise CycleCoTError("Name both backbones: CycleCoTForCausalLM.from_backbones(base, assistant).")
        if type(self).assistant_states is not CycleCoTForCausalLM.assistant_states:
            raise CycleCoTError("An override of assistant_states would have no effect. Set assistant_class instead.")
        options = LoadOptions.parse({"attn_implementation": attention_of(config), **loading})
        set_attention(config, "eager")  # the backbones attend; this wrapper does not
        super().__init__(config)
        self.post_init()  # before the backbones are attached, so that it cannot touch their weights
        set_attention(config, options.model.get("attn_implementation"))

        source, self.base, module = load_pair(config, options, self.backbone_class, self.assistant_class)
        self.assistant_module, self.assistant = module, module.model if module else None
        self.hub_options, self._tokenizer = source.options.hub, adapt(source.tokenizer)
        self._format: tuple[tuple, PromptFormat] | None = None
        self._start_trained_parts(torch.promote_types(self.dtype, torch.float32))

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
        deep = None
        if config.thought_layers == "all":
            config.num_static_thoughts = slots = config.num_static_thoughts or config.num_thoughts or 1
            deep = LayerThoughts(slots, int(config.base_width or 0), layer_sizes(self.base, self._tokenizer)[1:])
        parts = (part and part.to(self.device, dtype) for part in (*projectors, static, deep, self.assistant_module))
        self.forward_projector, self.reverse_projector, self.static_thoughts, self.layer_thoughts, _ = parts
        self.base_adapter, self.assistant_adapter = (
            Adapter(getattr(self, role), config.lora_rank, config.lora_alpha, dtype) if config.adapts(role) else None
            for role in ROLES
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
        assert self.assistant_module is not None
        forward, reverse = new_projectors(self.config, self.base)
        return self.assistant_module.adapt_projector(forward, self.base), reverse

    # Loading and saving.

    @classmethod
    def from_backbones(cls, base: Source, assistant: Source | None = None, **kwargs: Any) -> Self:
        """An untrained model.

        Args:
            base: The model that reasons: a Hub id, a folder, or a loaded model, which is then frozen.
            assistant: The model that reads the question first, where the method has one.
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
        for role, given in zip(ROLES, (base, assistant), strict=True):
            settings[f"{role}_model"] = name_of(given)
            if isinstance(given, PreTrainedModel):
                kwargs[role] = given.requires_grad_(False)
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
                `base=` and `assistant=` take loaded models, which several checkpoints can share.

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

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **kwargs: Any) -> Any:  # type: ignore[override]
        """As for any model, but to a private repository unless `private` is False: it holds its task's labels.

        Example:
            >>> url = model.push_to_hub("me/cyclecot-model")  # doctest: +SKIP
        """
        hub = HfApi(token=kwargs.get("token"))
        repo_id = hub.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
        if private is not False and not hub.model_info(repo_id).private:
            raise CycleCoTError(f"{repo_id} is public. Name another repository, or pass private=False.")
        view = with_children(self)
        view.is_for_upload = True
        return PreTrainedModel.push_to_hub(view, repo_id, private=private, **kwargs)

    # The prompts.

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        """The base's tokenizer, with the chat template that adds the instruction and the slots."""
        return self.prompts.tokenizer

    @property
    def prompts(self) -> PromptFormat:
        """The base's, which follows the config when that is changed."""
        config = self.config
        slots = (config.slot_token_id, check_count("num_thoughts", config.num_thoughts), config.slot_position)
        options = dict(config.chat_template_kwargs or {})
        settings: Any = (config.base_chat_template, config.base_instruction, *slots, config.system_prompt, options)
        if self._format is None or self._format[0] != settings:
            self._format = settings, PromptFormat(self._tokenizer, *settings)
            self._tokenizer.chat_template = self._format[1].template
        return self._format[1]

    def with_settings(self, **settings: Any) -> Self:
        """A view that shares all weights, and has a config of its own. This model stays as it is."""
        module = copy.copy(self.assistant_module)
        view = with_children(self, **({"assistant_module": module} if module else {}))
        view.config = copy.copy(self.config)
        view.config.override(settings)
        vars(view).update(_tokenizer=copy.copy(self._tokenizer), _format=None)
        if module:
            module.config = view.config
        return view

    def place(
        self, ids: list[int], messages: Messages | None, num_thoughts: int, prompt_length: int | None = None
    ) -> Prompt:
        """One row with its slots, and with what the assistant reads. Without `messages`, the ids must tell that."""
        prompts, assistant = self.prompts, self.assistant_module
        if assistant is None or not num_thoughts:
            return prompts.place(ids, num_thoughts, prompt_length)
        if self.config.assistant_reads == "question":  # as the base's tokenizer gave it back in training
            messages = as_messages(prompts.last_question(ids[:prompt_length]))
        elif messages is None:
            messages = prompts.conversation(ids[:prompt_length])
        else:
            messages = prompts.without_usual_system(as_messages(messages))
        messages = messages[-1:] if self.config.assistant_reads == "last_message" else messages
        placed = prompts.place(ids, assistant.num_slots(messages, num_thoughts), prompt_length)
        return dataclasses.replace(placed, messages=messages)

    def slot(
        self,
        input_ids: Tensor | None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        conversations: Sequence[Messages] | None = None,
        num_thoughts: int | None = None,
        thoughts: PerRow | None = None,
        pad_left: bool = False,
    ) -> SlottedBatch:
        """A caller's batch with its slots. The arguments are those of [`forward`]."""
        input_ids = check_ids(input_ids, len(self.get_input_embeddings().weight))
        count = self.config.num_thoughts if num_thoughts is None else check_count("num_thoughts", num_thoughts)
        given = (
            None if thoughts is None else count_thoughts(thoughts, len(input_ids), num_thoughts, self.config.base_width)
        )
        if conversations is not None and len(conversations) != len(input_ids):
            raise CycleCoTError("conversations must hold one list of messages for each row of input_ids.")

        def place(row: int, ids: list[int], length: int | None) -> Prompt:
            if given is not None:
                return self.prompts.place(ids, given[row], length)
            prompt = self.place(ids, conversations[row] if conversations else None, count, length)
            if len(prompt) > (context_length(self.base) or len(prompt)) and len(set(ids)) == 1:
                # Harnesses find their batch size with one token over the whole context, which asks nothing.
                return self.prompts.place(ids, 0, length)
            return prompt

        batch = SlottedBatch(self.prompts, place, input_ids, attention_mask, labels, pad_left)
        check_fits(batch.longest, self.base, "base")
        return batch

    # The method.

    def assistant_states(self, questions: Sequence[str | Messages], num_thoughts: int) -> PerRow:
        """The assistant's states, (batch, thoughts, its width), for questions or for whole conversations."""
        if (assistant := self.assistant_module) is None:
            raise CycleCoTError(f"The method {self.config.method} has no assistant, and so no states.")
        if num_thoughts == 0:
            return torch.empty(len(questions), 0, assistant.width)
        conversations = list(map(as_messages, questions))
        return assistant(conversations, [assistant.num_slots(messages, num_thoughts) for messages in conversations])

    def project(self, states: PerRow) -> PerRow:
        """The thoughts. A projector never sees padding."""
        if isinstance(states, Tensor):
            return self.forward_projector(states)
        return [self.forward_projector(row[None])[0] for row in states]

    def states_and_thoughts(self, batch: SlottedBatch) -> tuple[PerRow, PerRow]:
        """The assistant's states, and the thoughts for the slots. Without an assistant, the states have no width."""
        rows, count = len(batch.counts), max(batch.counts)
        if count == 0:
            thoughts = torch.empty(rows, 0, self.config.base_width or 0, device=self.device)
        elif self.assistant_module is not None:
            states = self.assistant_module(batch.conversations, batch.counts)
            return states, self.project(states)
        elif self.static_thoughts is not None:
            thoughts = self.static_thoughts(rows, count)
        elif self.config.traits.thoughts == "latent":
            thoughts = latent_thoughts(self.base, batch)
        else:
            raise CycleCoTError(f"The method {self.config.method} has no thoughts. Leave num_thoughts out.")
        return thoughts[..., :0], thoughts.to(torch.promote_types(self.dtype, torch.float32))

    def deep_thoughts(self, counts: Sequence[int]) -> Tensor | None:
        """What `thought_layers="all"` adds before the later layers, (slots, layers, d_b), for rows of these counts."""
        return None if self.layer_thoughts is None else self.layer_thoughts(counts)

    def think(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        num_thoughts: int | None = None,
        conversations: Sequence[Messages] | None = None,
    ) -> PerRow:
        """The projected thoughts, (batch, thoughts, the base's width), or a list where their number differs by row.

        Args:
            input_ids, attention_mask, num_thoughts, conversations: As for [`generate`].

        Example:
            >>> thoughts = model.think(**model.tokenizer(["What is 12 + 30?"], return_tensors="pt"))
        """
        return self.states_and_thoughts(self.slot(input_ids, attention_mask, None, conversations, num_thoughts))[1]

    def fit_projector(self, states: PerRow) -> None:
        """Give an anchored projector its statistics. `CycleCoTTrainer` does so, and another training loop must.

        Args:
            states: The assistant's, for distinct training questions.

        Example:
            >>> model.fit_projector(model.assistant_states(["What is 1 + 2?", "What is 9 - 4?"], 4))
        """
        for whitening in self._whitenings():
            # After a cue, the directions in which states vary most are what the assistant is about to say.
            # An encoder's are what it was trained to tell apart.
            whitening.fit(states, decorrelate=not (self.config.assistant_cue or self.config.encoder_steps))

    def fit_classifier(self, states: PerRow, labels: Sequence[str]) -> Tensor:
        """After `fit_projector`, with `projector="classifier"`. Returns the probability of each row's own label."""
        whiten, classifier = self._whitenings()[0], self.forward_projector.classifier
        fitted = classifier.fit(torch.stack([whiten(row).mean(0, keepdim=True) for row in states]), labels)
        self.config.num_classes = len(classifier.codes)
        return fitted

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
        if thoughts.shape[1] == 0 or self.reverse_projector is None:
            return {name: thoughts.new_zeros(len(thoughts)) for name in ("align", "cycle")}

        def dist(x: Tensor, y: Tensor) -> Tensor:
            squares = (x - y).square()
            return (squares.mean(-1) if self.config.distance == "mean" else squares.sum(-1)).mean(-1)

        states, thoughts, slot_states = self.as_compared(states, thoughts, slot_states)
        if self.config.detach_align_target:
            slot_states = slot_states.detach()
        returned = self.reverse_projector(thoughts)
        align = (dist(thoughts, slot_states) + dist(self.reverse_projector(slot_states), states)) / 2
        cycle = dist(returned, states) + 1 - functional.cosine_similarity(returned, states, dim=-1).mean(-1)
        return {"align": align, "cycle": cycle}

    def terms_of(self, states: Any, thoughts: Any, slot_states: Any) -> dict[str, Tensor]:
        """`loss_terms`, also for rows with different numbers of thoughts, and for given thoughts, which have none."""
        if states is None:
            return {}
        if isinstance(states, Tensor):
            return self.loss_terms(states, thoughts, slot_states)
        rows = [self.loss_terms(*(x[None] for x in row)) for row in zip(states, thoughts, slot_states, strict=True)]
        return {name: torch.cat([row[name] for row in rows]) for name in rows[0]}

    def named_losses(self, nll: Tensor, terms: dict[str, Tensor], counts: Counts) -> dict[str, Tensor]:
        """`loss` and each `<name>_loss`, from the summed `nll` and the rows' terms."""
        lm = nll / (max(counts.tokens, 1) if self.config.lm_reduction == "mean" else counts.rows)
        losses = {"loss": lm, "lm_loss": lm, "align_loss": lm.new_zeros(()), "cycle_loss": lm.new_zeros(())}
        for name, values in terms.items():
            name = name.removesuffix("_loss")
            losses[f"{name}_loss"] = term = values.sum().to(lm.device) / counts.rows
            losses["loss"] = losses["loss"] + getattr(self.config, f"lambda_{name}", 1.0) * term
        return losses

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        position_ids: Tensor | None = None,
        num_thoughts: int | None = None,
        logits_to_keep: int | Tensor = 0,
        return_dict: bool | None = None,
        thoughts: PerRow | None = None,
        conversations: Sequence[Messages] | None = None,
        counts: Counts | None = None,
        **kwargs: Any,
    ) -> Any:
        """One row of logits for each input position and, with `labels`, the loss and its terms.

        Args:
            input_ids, attention_mask, labels, position_ids, logits_to_keep: As for any causal language model.
            num_thoughts: In place of the config's. With 0, the base runs alone.
            thoughts: In place of the model's own, shaped as [`think`] gives them. The loss is then `lm` alone.
            conversations: Each row's messages, for the assistant. Without them, they are recovered from the ids.
            counts: Of the larger batch that this is a part of, so that the parts' losses add up.

        Example:
            >>> inputs = model.tokenizer(["What is 12 + 30?"], return_tensors="pt")
            >>> loss = model(**inputs, labels=inputs["input_ids"]).loss
        """
        window = kwargs.pop("num_items_in_batch", None)
        options = {"position_ids": position_ids, "logits_to_keep": logits_to_keep, **kwargs}
        check_arguments(labels is not None, options)
        if filled_cache(options) is not None:
            output = after_cache(self.base, self.prompts, input_ids, attention_mask, options)
            return output.to_tuple() if return_dict is False else output

        batch = self.slot(input_ids, attention_mask, labels, conversations, num_thoughts, thoughts)
        states, thoughts = self.states_and_thoughts(batch) if thoughts is None else (None, thoughts)
        fields, at_slots = read(self.base, batch, thoughts, self.deep_thoughts(batch.counts), options)
        output = CycleCoTOutput(**{name: fields[name] for name in OUTPUT_FIELDS if name in fields})
        if labels is not None:
            losses = self._losses(fields["logits"], batch, self.terms_of(states, thoughts, at_slots), counts)
            # A Trainer that passes the labels' count in an accumulation window adds up its batches' losses.
            share = int((labels[:, 1:] != IGNORE).sum()) / int(window) if window else 1
            output = output.with_losses({name: share * value for name, value in losses.items()})
        return output.to_tuple() if return_dict is False else output

    def _losses(
        self, logits: Tensor, batch: SlottedBatch, terms: dict[str, Tensor], counts: Counts | None
    ) -> dict[str, Tensor]:
        assert batch.targets is not None
        targets, dtype = batch.targets[:, 1:], torch.promote_types(self.dtype, torch.float32)
        logits = logits[:, :-1].flatten(0, 1).to(dtype)  # (B · (L - 1), V)
        nll = functional.cross_entropy(logits, targets.flatten().to(logits.device), reduction="sum")
        return self.named_losses(nll, terms, counts or Counts(int((targets != IGNORE).sum()), len(targets)))

    @torch.no_grad()
    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *,
        num_thoughts: int | None = None,
        thoughts: PerRow | None = None,
        conversations: Sequence[Messages] | None = None,
        **kwargs: Any,
    ) -> Any:
        """The prompt's ids, then the new ones. The assistant runs once for each prompt.

        Args:
            inputs, generation_config, **kwargs: As for the base's own `generate`.
            num_thoughts: In place of the config's. With 0, the base runs alone.
            thoughts: In place of the model's own, shaped as [`think`] gives them.
            conversations: Each row's messages, for the assistant. Without them, they are recovered from the ids.

        Example:
            >>> output = model.generate(**model.tokenizer(["What is 12 + 30?"], return_tensors="pt"), max_new_tokens=8)
        """
        kwargs["generation_config"] = generation_config
        refuse_unsupported(kwargs, self.generation_config)
        given = check_ids(kwargs.pop("input_ids", inputs), len(self.get_input_embeddings().weight))
        if num_thoughts is None and thoughts is None:
            num_thoughts = setting("num_thoughts", kwargs, self.generation_config)
        if (mask := kwargs.pop("attention_mask", None)) is None:  # padding is told from text only by its own id
            padding = setting("pad_token_id", kwargs, self.generation_config)
            shared = (self.tokenizer.eos_token_id, self.prompts.end_id, self.config.slot_token_id)
            mask = None if padding in (None, *shared) else (given != padding).long()
        if setting("stop_strings", kwargs, self.generation_config) and kwargs.get("tokenizer") is None:
            kwargs["tokenizer"] = self.tokenizer
        batch = self.slot(given, mask, None, conversations, num_thoughts, thoughts, pad_left=True)
        if thoughts is None:
            thoughts = self.states_and_thoughts(batch)[1]
        return generate(
            self.base, self.generation_config, given, batch, thoughts, self.deep_thoughts(batch.counts), kwargs
        )

    def init_continuous_batching(self, *args: Any, **kwargs: Any) -> Any:
        raise CycleCoTError("transformers' continuous batching would not compute the thoughts. Use generate.")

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
