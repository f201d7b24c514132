"""What a CycleCoT model needs in order to run. A setting's flag, its help and its row on the card follow from here."""

import math
from dataclasses import Field, field, fields
from typing import Any

from transformers import AutoConfig, PreTrainedConfig
from transformers.utils import logging

from .model.assistants import Assistant, CausalAssistant
from .model.backbones import as_dtype
from .model.drafts import DraftingAssistant
from .model.encoders import EncoderAssistant
from .model.errors import CycleCoTError
from .model.methods import DEFAULT_METHOD, METHODS, Method, Part
from .model.template import check_template_options

logger: Any = logging.get_logger(__name__)

FORMAT_VERSION = 4
ASSISTANTS: dict[str, type[Assistant]] = {
    "placeholders": CausalAssistant,
    "draft": DraftingAssistant,
    "pooled": EncoderAssistant,
}
CUSTOM_TYPE = "cyclecot_custom"  # of a subclass's checkpoint, so that the Auto classes never take ours in its place
ADAPTED = {"assistant": ("assistant",), "base": ("base",), "both": ("assistant", "base")}
# What a config, recipe or study of an earlier format means where it is silent.
FORMER_DEFAULTS: dict[str, Any] = {"projector": "residual", "initial_gain": "embedding"}
# A stored config may hold these, and only these values of them mean what this code does.
UNSUPPORTED = {"states_layer": -1, "standardise_states": False}


def check_count(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise CycleCoTError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return value


def setting(default: Any, help: str, part: Part | None = None, choices: str = "", card: bool = True) -> Any:
    """A field that a user chooses. `part` is what a method must have for it to matter."""
    listed = {"choices": tuple(choices.split())} if choices else {}
    return field(default=default, metadata={"help": help, "part": part, "card": card, **listed})


class CycleCoTConfig(PreTrainedConfig):
    """The settings of a [`CycleCoTForCausalLM`]. Those left at None follow from the method or from the backbones.

    Args:
        method: "cyclecot", or the baseline "softcot", "static_prompt", "coconut" or "lora".
        base_model, assistant_model: Hub ids or folders of the frozen models.
        num_thoughts: How many embeddings the assistant hands to the base.
        projector: "anchored", "classifier" for a task with labels, the paper's "residual", or "linear".
        thought_layers: "input", or "all" for thoughts at every layer of the base.
        base_instruction, assistant_instruction: What each model reads before the question.
        system_prompt: The base's, in a chat that has none.
        chat_template_kwargs: Options of the base's chat template, such as `{"enable_thinking": False}`.
        lambda_align, lambda_cycle: The weights of the auxiliary losses.
        **others: `cyclecot train --help-all` describes each under "the model".

    Example:
        >>> config = CycleCoTConfig(num_thoughts=8, projector="residual")
    """

    model_type = "cyclecot"

    method: str = DEFAULT_METHOD

    # The backbones: a Hub id with the commit that was loaded, or a folder.
    base_model: str | None = setting(None, "The model that reasons: a Hub id or a folder.", card=False)
    assistant_model: str | None = setting(None, "The model that reads the question first.", "assistant", card=False)
    base_revision: str | None = setting(None, "A branch, tag or commit of the base.", card=False)
    assistant_revision: str | None = setting(None, "The same, of the assistant.", "assistant", card=False)
    assistant_dtype: str | None = setting(
        None,
        "By default the base's precision, or float32 where the anchored projector reads another model without a cue.",
        "assistant",
        "float32 bfloat16 float16",
    )
    base_license: str | None = None
    assistant_license: str | None = None
    base_signature: str | None = None  # a few values of its weights, which tell it from other models of its shape
    assistant_signature: str | None = None
    base_config: dict[str, Any] | None = None
    bundled: dict[str, str] | None = None  # in an export's file: each role's subfolder, a copy of the model above

    # The prompts.
    task_name: str | None = None  # what it was trained on, for which the instructions were written
    answer_kind: str | None = None  # how that task's answers are read
    answer_labels: list[str] | None = None  # for the kinds label and multi_label
    task_columns: dict[str, str] | None = None  # by role: the columns that its rows were read from
    target_format: str | None = None  # "verbatim", where it learned the replies as written
    bare_answers: bool | None = None  # whether each reply that it learned was the answer alone
    json_schema: dict[str, Any] | None = None  # that its answers keep to
    json_key_orders: list[list[str]] | None = None  # of the schema's objects, since a config is saved with sorted keys
    calibration: dict[str, float] | None = None  # from an answer's probability to its confidence
    system_prompt: str | None = None  # for a chat that has no system message
    chat_template_kwargs: dict[str, Any] | None = None  # options of the base's template, such as enable_thinking
    num_thoughts: int = setting(4, "How many embeddings the assistant hands to the base.", "thoughts")
    base_instruction: str = 'Reason step by step, and end with "The answer is ...".'
    assistant_instruction: str = "Think about how to solve this."
    assistant_cue: str | None = setting(
        None, "Opening words of the assistant's reply, after which it is read. '' turns a task's own off.", "assistant"
    )
    assistant_reads: str = "conversation"  # or its "last_message". Before format 4, the last "question" in the ids.
    slot_position: str = setting("question", "Slots end the question, or begin the answer.", "slots", "question answer")
    thought_layers: str = setting(
        "input", "Give the slots thoughts at the base's input alone, or at every layer.", "slots", "input all"
    )
    slot_token_id: int | None = setting(None, "The base's token that marks a slot.", card=False)
    slot_token: str | None = None
    placeholder_token_id: int | None = setting(None, "The assistant's token for a thought.", "assistant", card=False)
    base_chat_template: str | None = None
    assistant_chat_template: str | None = None
    encoder_steps: dict[str, Any] | None = None  # its prompt, limit and pooling, as its repository gave them

    # The projectors.
    states_position: str = setting(
        "placeholders",
        "Read the assistant at placeholders, or read its draft. An encoder is always pooled.",
        "assistant",
        " ".join(ASSISTANTS),
    )
    projector: str | None = setting(
        None,
        "By default anchored, or classifier for labels and JSON with a category. residual is the paper's.",
        "projector",
        "anchored classifier residual linear",
    )
    bottleneck_size: int = setting(1024, "The inner width of a projector.", "projector")
    initial_gain: str | None = setting(
        None,
        "Thoughts are as large as the base's hidden states, as its embeddings, or of RMS 1. By default hidden for the "
        "anchored projector and a static prompt, and else embedding.",
        "size",
        "hidden embedding one",
    )
    thought_size: float | None = setting(None, "Their RMS as a number, in place of --initial_gain.", "size")
    inference_only: bool = False  # there is no reverse projector
    base_width: int | None = None  # d_b
    assistant_width: int | None = None  # d_a
    num_static_thoughts: int | None = None  # how many vectors a static prompt, or the anchored projector, holds
    num_classes: int | None = None  # how many labels the classifier was fitted on
    category_field: str | None = None  # of JSON answers: the one whose values are those labels

    # The loss.
    lambda_align: float = setting(0.15, "The weight of the alignment loss.", "reverse")
    lambda_cycle: float = setting(0.08, "The weight of the cycle loss.", "reverse")
    distance: str = setting("mean", "Average a squared distance over the width, or sum it.", "reverse", "mean sum")
    lm_reduction: str = setting("mean", "Average lm over the target's tokens, or sum it.", choices="mean sum")
    detach_align_target: bool = setting(True, "Hold the base's states fixed in the alignment.", "reverse")

    # LoRA on the linear layers of a backbone.
    adapters: str | None = setting(None, "Also train LoRA on these backbones.", choices=" ".join(ADAPTED))
    lora_rank: int = setting(16, "The rank of every adapter.", "adapter")
    lora_alpha: float = setting(32.0, "An adapter's output is scaled by this, over its rank.", "adapter")

    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        as_dtype(self.dtype or kwargs.get("torch_dtype"))
        super().__post_init__(**kwargs)
        defaults = self.assistant_kind.defaults if self.traits.has("projector") else self.traits.defaults
        self.projector = self.projector or defaults.get("projector", "residual")
        self.initial_gain = self.initial_gain or defaults.get(
            "initial_gain", "hidden" if self.is_anchored else "embedding"
        )
        self.check()

    @classmethod
    def settings(cls) -> dict[str, Field]:
        """Our fields and a subclass's, without those of every transformers config."""
        inherited = {item.name for item in fields(PreTrainedConfig)}
        return {item.name: item for item in fields(cls) if item.name not in inherited}

    def check(self) -> None:
        """Refuse settings that have no meaning."""
        if check_count("format_version", self.format_version, 1) > FORMAT_VERSION:
            raise CycleCoTError(
                f"This checkpoint has format_version {self.format_version}, and this code reads up to "
                f"{FORMAT_VERSION}. Upgrade the cyclecot package."
            )
        for name, only in UNSUPPORTED.items():
            if getattr(self, name, only) != only:
                raise CycleCoTError(
                    f"This code has no {name}, and would give this checkpoint other thoughts. "
                    "Load it through AutoModel, which runs the code in its folder."
                )
        for name, item in CycleCoTConfig.settings().items():
            value, choices = getattr(self, name), item.metadata.get("choices")
            if value is None and item.default is None:
                continue
            if choices and value not in choices:
                raise CycleCoTError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
            if item.type in (int, int | None):
                check_count(name, value, int(name in ("bottleneck_size", "lora_rank")))
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if item.type in (float, float | None) and not (is_number and 0 <= value < math.inf):
                raise CycleCoTError(f"{name} must be a number, 0 or more, not {value!r}.")
            if name.endswith(("_instruction", "_cue", "_prompt")) and not isinstance(value, str):
                raise CycleCoTError(f"{name} must be a string. Pass '' for none.")
        check_template_options(self.chat_template_kwargs or {})
        if not isinstance(self.detach_align_target, bool):
            raise CycleCoTError(f"detach_align_target must be True or False, not {self.detach_align_target!r}.")
        if self.thought_size is not None and not 0 < self.thought_size < 1e4:
            raise CycleCoTError(f"thought_size must be above 0 and below 10,000, not {self.thought_size!r}.")
        if self.bundled not in (
            None,
            {"base": "base"},
            *({"base": "base", "assistant": f} for f in ("base", "assistant")),
        ):
            raise CycleCoTError(
                "bundled names the subfolders of an export, and is not to be set. Export the model again."
            )
        if self.assistant_reads not in ("conversation", "last_message", "question"):
            raise CycleCoTError(f"assistant_reads must be conversation or last_message, not {self.assistant_reads!r}.")
        self.assistant_kind.check(self)
        if self.adapts("assistant") and not self.has_assistant:
            raise CycleCoTError(f"The method {self.method} has no assistant to adapt. Leave adapters out.")
        for name, value in self.traits.settings.items():
            if getattr(self, name) != value:
                has = f"no {name}" if value is None else f"{name} {value!r}"
                raise CycleCoTError(f"The method {self.method} has {has}, not {getattr(self, name)!r}. Leave it out.")

    @property
    def traits(self) -> Method:
        """What its method has and does."""
        if not isinstance(self.method, str) or self.method not in METHODS:
            raise CycleCoTError(f"method must be one of {', '.join(METHODS)}, not {self.method!r}.")
        return METHODS[self.method]

    @property
    def has_assistant(self) -> bool:
        return self.traits.has("assistant")

    @property
    def assistant_kind(self) -> type[Assistant]:
        return ASSISTANTS.get(str(self.states_position), CausalAssistant)  # `check` refuses any other name

    @property
    def is_anchored(self) -> bool:
        return self.has_assistant and self.projector in ("anchored", "classifier")

    @property
    def has_papers_projector(self) -> bool:
        return self.traits.has("projector") and not self.is_anchored

    @property
    def magnifies_states(self) -> bool:
        """At placeholders, questions differ by a few percent of the states, which the anchored projector scales up."""
        return self.is_anchored and not self.assistant_cue

    def adapts(self, role: str) -> bool:
        return role in ADAPTED.get(self.adapters or "", ())

    def override(self, settings: dict[str, Any]) -> None:
        """Apply a caller's settings. Another copy of a backbone does not inherit the pinned revision."""
        for role in ("base", "assistant"):
            if settings.get(f"{role}_model") is not None:
                copy = str(settings[f"{role}_model"])
                if copy != getattr(self, f"{role}_model"):
                    setattr(self, f"{role}_revision", None)
                settings = {**settings, f"{role}_model": copy}
        for name in ("assistant_instruction", "assistant_cue") if self.is_anchored and self.assistant_width else ():
            if settings.get(name) not in (None, getattr(self, name) or ""):
                logger.warning(
                    "The projector's statistics hold only for the %s of its training. With another, its thoughts "
                    "lose most of the question. Leave it out, or train a new model with it.",
                    name,
                )
        self.update({name: value for name, value in settings.items() if value is not None})
        self.check()

    @classmethod
    def take_settings(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Move our own settings out of a call's keyword arguments."""
        return {name: kwargs.pop(name) for name in cls.settings() if name in kwargs}

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        if config_dict.get("model_type", cls.model_type) not in (cls.model_type, CUSTOM_TYPE):
            raise CycleCoTError(
                f"This is a {config_dict['model_type']} model, not a CycleCoT checkpoint. "
                "To start from it, use CycleCoTForCausalLM.from_backbones."
            )
        # These can name a kernel on the Hub, which is code: only the caller chooses them.
        stored = {name: value for name, value in config_dict.items() if "_implementation" not in name}
        if stored.get("format_version") in (1, 2):
            stored = FORMER_DEFAULTS | stored
        if stored.get("format_version") in (1, 2, 3):
            stored = {"assistant_reads": "question"} | stored
        stored.pop("model_type", None)
        settings = cls.take_settings(kwargs)
        # An Auto class passes the unused arguments on to the model, which honours or refuses each. None may be lost
        # here just because the stored config has an attribute of its name.
        hand_back = kwargs.pop("return_unused_kwargs", False)
        config: Any = super().from_dict(stored, **({} if hand_back else kwargs))
        config.override(settings)
        return (config, kwargs) if hand_back else config

    def get_text_config(self, *args: Any, **kwargs: Any) -> PreTrainedConfig:
        """The base's config, from which caches and evaluation harnesses take their sizes."""
        if self.base_config is None:
            return self
        try:
            return AutoConfig.for_model(**self.base_config).get_text_config(*args, **kwargs)
        except ValueError:  # a base with code of its own, which is not run here
            return PreTrainedConfig(**self.base_config)

    @property
    def vocab_size(self) -> int | None:
        return self._of_base("vocab_size")

    @property
    def max_position_embeddings(self) -> int | None:
        return self._of_base("max_position_embeddings")

    def _of_base(self, name: str) -> int | None:
        return getattr(self.get_text_config(), name, None) if self.base_config else None
