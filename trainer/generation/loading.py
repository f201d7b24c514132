"""Loading a model to answer questions with: a CycleCoT checkpoint, or any causal language model."""

import copy
import hashlib
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, Literal, Self

import torch
from accelerate.utils import align_module_device
from transformers import BitsAndBytesConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import cached_file

from ...configuration_cyclecot import CUSTOM_TYPE, CycleCoTConfig
from ...model.backbones import Backbone, LoadOptions, check_fits, context_length, explained, pin
from ...model.checkpoint import digest, trained_weights
from ...model.conversations import Messages, as_messages
from ...model.errors import CycleCoTError
from ...model.methods import DEFAULT_METHOD
from ...model.prompts import Prompt, PromptFormat
from ...model.sources import CUSTOM_MODULE, for_package
from ...model.template import adapt, merged_settings, own_template
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Data, DataArguments, Example
from ..data.arguments import template_options
from ..data.own_data import BUILT_IN
from ..data.task import INSTRUCTIONS
from ..system.flags import flag
from ..system.names import short_name

logger = logging.getLogger(__name__)

DEFAULT_PAIR = {
    "base_model": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "assistant_model": "HuggingFaceTB/SmolLM2-135M-Instruct",
}


@dataclass
class BackboneArguments:
    """How the frozen models are loaded, in every command."""

    dtype: Literal["auto", "float32", "bfloat16", "float16"] = flag(
        "auto", "Precision of the frozen models. auto is bfloat16 only where the device is fast at it."
    )
    device_map: str | None = flag(None, "A device such as cpu or cuda:1, or auto. By default, a GPU if there is one.")
    attn_implementation: str | None = flag(None, "Attention of the frozen models: sdpa, eager, flash_attention_2, ...")
    trust_remote_code: bool = flag(False, "Allow a frozen model to run code of its own.")
    use_kernels: bool = flag(False, "Let transformers fetch faster kernels from the Hub for the frozen models.")
    allow_other_weights: bool = flag(
        False, "Accept a frozen model with other weights than a checkpoint was trained with."
    )
    load_in_8bit: bool = flag(False, "Quantise the base to 8 bits with bitsandbytes.")
    load_in_4bit: bool = flag(False, "Quantise the base to 4 bits (NF4) with bitsandbytes.")

    @property
    def quantization_bits(self) -> int | None:
        if self.load_in_8bit and self.load_in_4bit:
            raise CycleCoTError("Give --load_in_8bit or --load_in_4bit, not both.")
        return 8 if self.load_in_8bit else 4 if self.load_in_4bit else None

    def loading_options(self, device: torch.device | None = None) -> dict[str, Any]:
        device = device or torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        options: dict[str, Any] = {
            "dtype": self.dtype,
            "device_map": self.device_map or str(device),
            "attn_implementation": self.attn_implementation,
            "use_kernels": self.use_kernels or None,
            "allow_other_weights": self.allow_other_weights or None,
            "trust_backbone_code": self.trust_remote_code,
        }
        if bits := self.quantization_bits:
            if find_spec("bitsandbytes") is None:
                raise CycleCoTError(f"--load_in_{bits}bit needs another package: pip install bitsandbytes")
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_8bit=bits == 8,
                load_in_4bit=bits == 4,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_compute_dtype=LoadOptions.parse(options).chosen_dtype(),
            )
        return options


@dataclass
class LoadArguments(BackboneArguments):
    """How a model is loaded to answer questions."""

    revision: str | None = flag(None, "Branch, tag or commit of MODEL on the Hub.")
    num_thoughts: int | None = flag(None, "Thoughts to use, if not as many as in training. 0 is the bare base.")
    base_model: str | None = flag(None, "Another copy of the checkpoint's base.")
    assistant_model: str | None = flag(None, "Another copy of the checkpoint's assistant.")


def fingerprint(model: torch.nn.Module) -> str:
    """A short hash of the weights as they are loaded, which is the same on every device.

    Each row's bits are first summed as integers. That covers every value, at the cost of reading it once.
    """
    found = hashlib.sha256()
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    for module in model.modules():
        if next(module.parameters(recurse=False), None) is None:
            continue
        with align_module_device(module):  # fetches offloaded weights
            for weight in (one for one in module.parameters(recurse=False) if not one.is_meta):
                held = weight.to_local() if hasattr(weight, "to_local") else weight.data  # of a sharded one, its part
                bits = held.view(integers[weight.element_size()])
                found.update((bits.sum(-1, dtype=bits.dtype) if bits.ndim > 1 else bits).cpu().numpy().tobytes())
    return found.hexdigest()[:16]


def quantization_of(model: PreTrainedModel) -> str | None:
    if getattr(model, "is_loaded_in_8bit", False):
        return "8-bit"
    return "4-bit" if getattr(model, "is_loaded_in_4bit", False) else None


def _identity(role: str, name: str | None, revision: str | None, model: torch.nn.Module) -> dict[str, Any]:
    """A commit tells a model on the Hub from all others. A folder has none, and its name is not enough."""
    identity = {f"{role}_model": short_name(name), f"{role}_revision": revision}
    return identity if revision else identity | {f"{role}_fingerprint": fingerprint(model)}


def thinking_as_in(examples: Iterable[Example], template: str) -> dict[str, bool] | None:
    """Options that let a base think only where the data does. Else it would be trained one way and scored another."""
    if "enable_thinking" not in template:
        return None
    thinks = any("</think>" in example.target for example in examples)
    logger.info("The template's enable_thinking is %s, as in the data. --chat_template_kwargs sets it.", thinks)
    return {"enable_thinking": thinks}


class Reasoner:
    """A model with its prompt. An ordinary model gets the prompt of a CycleCoT base, without slots."""

    model: Any  # an ordinary model if there is a backbone, and else a CycleCoTForCausalLM
    completions: Any = None  # an engine of its own, where the base runs elsewhere

    def __init__(self, model: PreTrainedModel, backbone: Backbone | None = None) -> None:
        self.model, self._backbone = model, backbone
        self.config: CycleCoTConfig = self.model.config
        if backbone:
            self.config = CycleCoTConfig(num_thoughts=0, **merged_settings(model))
            self.config.base_chat_template = own_template(backbone.tokenizer, model)
            self._tokenizer = adapt(backbone.tokenizer)
            self._formats: dict[str, PromptFormat] = {}
            model.generation_config = self.prompts.stopping(model.generation_config)

    @property
    def prompts(self) -> PromptFormat:
        if self._backbone is None:
            return self.model.prompts
        config = self.config
        own, instruction = str(config.base_chat_template), config.base_instruction
        chat: dict[str, Any] = {"system": config.system_prompt, "options": config.chat_template_kwargs}
        if (key := repr((instruction, chat))) not in self._formats:
            self._formats[key] = PromptFormat(self._tokenizer, own, instruction, **chat)
        return self._formats[key]

    @property
    def base(self) -> PreTrainedModel:
        return self.model if self._backbone else self.model.base

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return self.prompts.tokenizer

    @property
    def pad_token_id(self) -> int:
        return self.tokenizer.pad_token_id

    @property
    def task_name(self) -> str | None:
        """The task that a checkpoint was trained on."""
        return self.config.task_name

    def with_settings(self, **settings: Any) -> Self:
        """Another reasoner on the same weights. This one and its model stay as they are."""
        other = copy.copy(self)
        if self._backbone:
            other.config = copy.copy(self.config)
            other.config.override(settings)
        else:
            other.model = self.model.with_settings(**settings)
            other.config = other.model.config
        return other

    @contextmanager
    def as_bare_base(self) -> Iterator[Self]:
        """One with no thoughts. An adapter is off for as long as it is used."""
        with self.model.base_adapter.disabled() if self.config.adapts("base") else nullcontext():
            yield self.with_settings(num_thoughts=0, calibration={})

    def with_prompt(self, args: DataArguments, **of_task: Any) -> Self:
        """With what the flags set of the prompt."""
        given = {name: getattr(args, name) for name in ("base_instruction", "assistant_instruction", "system_prompt")}
        given["chat_template_kwargs"] = template_options(args.chat_template_kwargs)
        return self.with_settings(**of_task | {name: value for name, value in given.items() if value is not None})

    def asked_for(self, schema: Any) -> Self:
        """With a schema, an ordinary model is told to write JSON, and not to reason as it is by default."""
        is_untold = schema is not None and self._backbone and self.task_name is None
        return self.with_settings(base_instruction=INSTRUCTIONS["verbatim"]["json"]) if is_untold else self

    def with_task(self, data: Data) -> Self:
        """With the dataset's prompt. An anchored projector's statistics hold only under its assistant's instruction."""
        task = data.task
        settings: dict[str, Any] = {
            "base_instruction": task.base_instruction,
            "system_prompt": task.system_prompt or "",
        }
        if not self.config.is_anchored:
            settings["assistant_instruction"] = task.assistant_instruction
        if self._backbone and not merged_settings(self.model) and data.args.chat_template_kwargs is None:
            settings["chat_template_kwargs"] = thinking_as_in(data.examples, str(self.config.base_chat_template))
        return self.with_prompt(data.args, **settings)

    def on_task(self, data: Data) -> Self:
        """The same, except that a checkpoint on its own task keeps the prompt that it was trained with."""
        tasks = {self.task_name, data.task.name}
        if self.task_name is not None and (len(tasks) == 1 or tasks.isdisjoint(BUILT_IN)):
            return self.with_prompt(data.args)
        return self.with_task(data)

    def encode(self, question: str, max_new_tokens: int, history: Messages | None = None) -> Prompt:
        """The prompt, once it is certain that it and the answer fit."""
        prompt = Prompt(self.prompts.encode(question, history))
        if self.config.num_thoughts:
            prompt = self.model.place(prompt.ids, [*(history or ()), *as_messages(question)], self.config.num_thoughts)
        check_fits(len(prompt), self.base, "base")
        if (limit := context_length(self.base)) and len(prompt) + max_new_tokens > limit:
            raise CycleCoTError(
                f"The prompt has {len(prompt)} tokens, and with {max_new_tokens} new ones it passes the base's "
                f"limit of {limit}. Shorten it, or lower --max_new_tokens."
            )
        if prompt.messages:
            self.model.assistant_module.prepare(prompt.messages, len(prompt.slots))
        return prompt

    def describe(self) -> dict[str, Any]:
        """All that decides this model's answers."""
        config = self.config
        shared = {
            "dtype": str(self.model.dtype).removeprefix("torch."),
            **({"quantization": method} if (method := quantization_of(self.base)) else {}),
            "num_thoughts": config.num_thoughts,
            "base_instruction": config.base_instruction,
            **{name: value for name in ("system_prompt", "chat_template_kwargs") if (value := getattr(config, name))},
        }
        if self._backbone:
            return _identity("base", self._backbone.name, self._backbone.revision, self.model) | shared
        described = _identity("base", config.base_model, config.base_revision, self.model.base)
        if config.has_assistant:
            described |= _identity("assistant", config.assistant_model, config.assistant_revision, self.model.assistant)
            shared["assistant_instruction"] = config.assistant_instruction
            if self.model.assistant.dtype != self.model.dtype:
                shared["assistant_dtype"] = str(self.model.assistant.dtype).removeprefix("torch.")
        if config.method != DEFAULT_METHOD:
            shared["method"] = config.method
        if config.is_anchored:
            shared["projector"] = config.projector
        shared |= {name: value for name in ("thought_size", "assistant_cue") if (value := getattr(config, name))}
        for name in ("states_position", "thought_layers"):
            if getattr(config, name) != getattr(CycleCoTConfig, name):
                shared[name] = getattr(config, name)
        if config.adapters and (not config.adapts("base") or self.model.base_adapter.enabled):
            shared |= {"adapters": config.adapters, "lora_alpha": config.lora_alpha}
        return described | {"projectors_sha256": digest(trained_weights(self.model))} | shared


def load_reasoner(name: str, args: LoadArguments) -> Reasoner:
    return Reasoner(*load_parts(name, args, CycleCoTForCausalLM))


def pinned_config(name: str, revision: str | None) -> tuple[str, str | None, dict[str, Any]]:
    """What `pin` gives, and the config.json that lies there."""
    hub: dict[str, Any] = {}
    source, revision = pin(name, revision, hub)
    with explained(name):
        return source, revision, PreTrainedConfig.get_config_dict(source, revision=revision, **hub)[0]


def task_settings(model: Any, revision: str | None = None) -> dict[str, Any]:
    """What a model's config says of the task that it was trained on. No weights are read."""
    stored = pinned_config(model, revision)[2] if isinstance(model, str) else model.config.to_dict()
    return stored if str(stored.get("model_type")).startswith("cyclecot") else stored.get("cyclecot", {})


def load_parts(name: str, args: LoadArguments, kind: type[CycleCoTForCausalLM]) -> tuple[Any, Backbone | None]:
    """The model and, where it is an ordinary one, its source. Either is loaded as `kind` loads its base."""
    options = args.loading_options()
    parsed = LoadOptions.parse(options)
    source, revision, stored = pinned_config(name, args.revision)
    overrides = {key: getattr(args, key) for key in ("num_thoughts", "base_model", "assistant_model")}
    if stored.get("model_type") == CUSTOM_TYPE:
        kind = _custom_class(source, revision, stored, kind, args.trust_remote_code)
    if stored.get("model_type") in (CycleCoTConfig.model_type, CUSTOM_TYPE):
        # The precision of training, unless this device is slow at it.
        if args.dtype == "auto" and parsed.dtype_for_device() == torch.float32:
            options["dtype"] = torch.float32
        return kind.from_pretrained(source, revision=revision, **options, **overrides), None
    if given := [key for key, value in overrides.items() if value]:
        raise CycleCoTError(f"--{given[0]} needs a CycleCoT checkpoint, and {name} is an ordinary model. Leave it out.")
    backbone = kind.backbone_class(source, revision, parsed)
    return backbone.load(parsed.chosen_dtype()), backbone


def _custom_class(source: str, revision: str | None, stored: dict[str, Any], kind: type, trusted: bool) -> Any:
    """A checkpoint's own subclass, built on this package's model in place of its own copy of that."""
    name = stored["architectures"][0]
    if not trusted:
        raise CycleCoTError(
            f"This checkpoint's {name} runs code of its own. If you trust it, pass --trust_remote_code."
        )
    with explained(source):
        file = cached_file(source, f"{CUSTOM_MODULE}.py", revision=revision)
    spec: Any = spec_from_file_location(f"cyclecot.{CUSTOM_MODULE}", file)
    sys.modules[spec.name] = module = module_from_spec(spec)
    with explained(source):  # it may import a package that is not installed
        exec(compile(for_package(Path(str(file)).read_text("utf-8")), str(file), "exec"), vars(module))
    custom = getattr(module, name)
    return custom if issubclass(custom, kind) else type(name, (custom, kind), {})
