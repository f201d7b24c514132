"""Loading a model to answer questions with: a CycleCoT checkpoint, or any causal language model."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from typing import Any, Literal

import torch
from accelerate.utils import align_module_device
from transformers import BitsAndBytesConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import cached_file

from ...backbones_cyclecot import Backbone, LoadOptions, check_fits, context_length, explained, pin
from ...checkpoint_cyclecot import digest, trained_weights
from ...configuration_cyclecot import CUSTOM_TYPE, FORMER_DEFAULTS, CycleCoTConfig
from ...errors_cyclecot import CycleCoTError
from ...methods_cyclecot import DEFAULT_METHOD
from ...modeling_cyclecot import CycleCoTForCausalLM
from ...prompts_cyclecot import PromptFormat
from ...sources_cyclecot import CUSTOM_MODULE
from ...template_cyclecot import adapt, own_template
from ..data import Data
from ..data.own_data import BUILT_IN
from ..system.flags import flag
from ..system.names import short_name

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


class Reasoner:
    """A model with its prompt. An ordinary model gets the prompt of a CycleCoT base, without slots."""

    model: Any  # an ordinary model if there is a backbone, and else a CycleCoTForCausalLM
    completions: Any = None  # an engine of its own, where the base runs elsewhere

    def __init__(self, model: PreTrainedModel, backbone: Backbone | None = None) -> None:
        self.model, self._backbone = model, backbone
        self.config: CycleCoTConfig = (
            CycleCoTConfig(num_thoughts=0, **FORMER_DEFAULTS) if backbone else self.model.config
        )
        if backbone:
            self._template, self._tokenizer = own_template(backbone.tokenizer), adapt(backbone.tokenizer)
            self._formats: dict[str, PromptFormat] = {}
            model.generation_config = self.prompts.stopping(model.generation_config)

    @property
    def prompts(self) -> PromptFormat:
        if self._backbone is None:
            return self.model.prompts
        instruction = self.config.base_instruction
        if instruction not in self._formats:
            self._formats[instruction] = PromptFormat(self._tokenizer, self._template, instruction)
        return self._formats[instruction]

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

    @contextmanager
    def with_settings(self, **settings: Any) -> Iterator[None]:
        before = {name: getattr(self.config, name) for name in settings}
        self.config.override(settings)
        try:
            yield
        finally:
            self.config.update(before)

    @contextmanager
    def as_bare_base(self) -> Iterator[None]:
        """No thoughts and no adapter, for a while."""
        adapter = self.model.base_adapter if self.config.adapts("base") else None
        with self.with_settings(num_thoughts=0), adapter.disabled() if adapter else nullcontext():
            yield

    def with_instructions(self, base: str | None, assistant: str | None) -> AbstractContextManager:
        """Use these instructions for a while. None keeps the present one."""
        return self.with_settings(base_instruction=base, assistant_instruction=assistant)

    def instructions_of(self, data: Data) -> tuple[str, str | None]:
        """The task's. An anchored projector's statistics hold only under the assistant's instruction of training."""
        assistant = (data.args if self.config.is_anchored else data.task).assistant_instruction
        return data.task.base_instruction, assistant

    def on_task(self, data: Data) -> AbstractContextManager:
        """Use the dataset's instructions, except that a checkpoint on its own task keeps those that no flag sets."""
        tasks = {self.task_name, data.task.name}
        if self.task_name is not None and (len(tasks) == 1 or tasks.isdisjoint(BUILT_IN)):
            return self.with_instructions(data.args.base_instruction, data.args.assistant_instruction)
        return self.with_instructions(*self.instructions_of(data))

    def encode(self, question: str, max_new_tokens: int) -> list[int]:
        """The prompt's ids, once it is certain that the prompt and the answer fit."""
        ids = self.prompts.encode(question)
        check_fits(len(ids), self.base, "base")
        if (limit := context_length(self.base)) and len(ids) + max_new_tokens > limit:
            raise CycleCoTError(
                f"The prompt has {len(ids)} tokens, and with {max_new_tokens} new ones it passes the base's limit of "
                f"{limit}. Shorten it, or lower --max_new_tokens."
            )
        if self.config.num_thoughts and self.config.has_assistant:
            assistant_ids = self.model.assistant_ids(question, self.config.num_thoughts)
            check_fits(len(assistant_ids), self.model.assistant, "assistant")
        return ids

    def describe(self) -> dict[str, Any]:
        """All that decides this model's answers."""
        config = self.config
        shared = {
            "dtype": str(self.model.dtype).removeprefix("torch."),
            **({"quantization": method} if (method := quantization_of(self.base)) else {}),
            "num_thoughts": config.num_thoughts,
            "base_instruction": config.base_instruction,
        }
        if self._backbone:
            return _identity("base", self._backbone.name, self._backbone.revision, self.model) | shared
        described = _identity("base", config.base_model, config.base_revision, self.model.base)
        if config.has_assistant:
            described |= _identity("assistant", config.assistant_model, config.assistant_revision, self.model.assistant)
            shared["assistant_instruction"] = config.assistant_instruction
        if config.method != DEFAULT_METHOD:
            shared["method"] = config.method
        if config.is_anchored:
            shared["projector"] = config.projector
        shared |= {name: value for name in ("thought_size", "assistant_cue") if (value := getattr(config, name))}
        if config.has_draft:
            shared["states_position"] = config.states_position
        if config.adapters and (not config.adapts("base") or self.model.base_adapter.enabled):
            shared |= {"adapters": config.adapters, "lora_alpha": config.lora_alpha}
        return described | {"projectors_sha256": digest(trained_weights(self.model))} | shared


def load_reasoner(name: str, args: LoadArguments) -> Reasoner:
    return Reasoner(*load_parts(name, args, CycleCoTForCausalLM))


def load_parts(name: str, args: LoadArguments, kind: type[CycleCoTForCausalLM]) -> tuple[Any, Backbone | None]:
    """The model and, where it is an ordinary one, its source. Either is loaded as `kind` loads its base."""
    options = args.loading_options()
    parsed = LoadOptions.parse(options)
    source, revision = pin(name, args.revision, {})
    with explained(name):
        stored = PreTrainedConfig.get_config_dict(source, revision=revision)[0]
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
        spec.loader.exec_module(module)
    custom = getattr(module, name)
    return custom if issubclass(custom, kind) else type(name, (custom, kind), {})
