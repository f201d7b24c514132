"""What a CycleCoT model needs in order to run."""

import math
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from .errors_cyclecot import CycleCoTError

FORMAT_VERSION = 3  # the newest. A model is stored in the oldest format that can hold it.

# What each method is, as settings that cannot be otherwise.
_LM_ALONE = {"lambda_align": 0.0, "lambda_cycle": 0.0}
_NO_ASSISTANT = {"assistant_model": None, **_LM_ALONE}
METHODS: dict[str, dict[str, Any]] = {
    "cyclecot": {},
    "softcot": {"projector": "linear", **_LM_ALONE},
    "lora": {"adapters": "base", "num_thoughts": 0, **_NO_ASSISTANT},
    "coconut": {"adapters": "base", "slot_position": "answer", **_NO_ASSISTANT},
    "static_prompt": _NO_ASSISTANT,
}
ADAPTED = {"assistant": ("assistant",), "base": ("base",), "both": ("assistant", "base")}

CHOICES = {
    "method": tuple(METHODS),
    "projector": ("anchored", "residual", "linear"),
    "distance": ("mean", "sum"),
    "lm_reduction": ("mean", "sum"),
    "initial_gain": ("hidden", "embedding", "one"),
    "slot_position": ("question", "answer"),
    "states_position": ("placeholders", "draft"),
}
# What a config, recipe or study of an earlier format means where it is silent.
FORMER_DEFAULTS = {"projector": "residual", "initial_gain": "embedding"}
# A stored config may hold these, and only these values of them mean what this code does.
UNSUPPORTED = {"states_layer": -1, "standardise_states": False}


def check_count(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise CycleCoTError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return value


class CycleCoTConfig(PreTrainedConfig):
    """The settings of a CycleCoT model. Those that default to None follow from the method or the backbones."""

    model_type = "cyclecot"

    method: str = "cyclecot"  # or one of the baselines in METHODS

    # The backbones: a Hub id with the commit that was loaded, or a folder.
    base_model: str | None = None
    base_revision: str | None = None
    base_license: str | None = None
    base_config: dict[str, Any] | None = None
    assistant_model: str | None = None
    assistant_revision: str | None = None
    assistant_license: str | None = None
    bundled: dict[str, str] | None = None  # in an export's file: each role's subfolder, a copy of the model above

    # The prompts.
    task_name: str | None = None  # what it was trained on, for which the instructions were written
    num_thoughts: int = 4
    base_instruction: str = 'Reason step by step, and end with "The answer is ...".'
    assistant_instruction: str = "Think about how to solve this."
    assistant_cue: str | None = None  # opens the assistant's reply, whose last token is then read for every slot
    slot_position: str = "question"  # the end of the last user turn, or ("answer") the start of the reply
    slot_token_id: int | None = None
    slot_token: str | None = None
    placeholder_token_id: int | None = None
    base_chat_template: str | None = None
    assistant_chat_template: str | None = None

    # The projectors.
    states_position: str = "placeholders"  # where F reads the assistant, or ("draft") the tokens that it writes
    projector: str | None = None  # anchored, the paper's residual network, or one linear layer each way
    bottleneck_size: int = 1024
    initial_gain: str | None = None  # thoughts start at the RMS of the base's hidden states or embeddings, or at 1
    thought_size: float | None = None  # that RMS, where it is measured once and then kept
    inference_only: bool = False  # there is no G
    base_width: int | None = None  # d_b
    assistant_width: int | None = None  # d_a
    num_static_thoughts: int | None = None  # how many vectors a static prompt, or the anchored projector, holds

    # LoRA on the linear layers of a backbone.
    adapters: str | None = None  # assistant, base or both
    lora_rank: int = 16
    lora_alpha: float = 32.0

    # The loss.
    lambda_align: float = 0.15
    lambda_cycle: float = 0.08
    distance: str = "mean"  # over a vector's width
    lm_reduction: str = "mean"  # over the batch's target tokens, or ("sum") summed in each example
    detach_align_target: bool = True  # no gradient flows back through H

    format_version: int = 1

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.projector is None:
            self.projector = "anchored" if self.method == "cyclecot" and not self.has_draft else "residual"
        if self.initial_gain is None:
            self.initial_gain = "hidden" if self.is_anchored or self.method == "static_prompt" else "embedding"
        self.check()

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
        check_count("num_thoughts", self.num_thoughts)
        check_count("bottleneck_size", self.bottleneck_size, 1)
        check_count("lora_rank", self.lora_rank, 1)
        for name in ("slot_token_id", "placeholder_token_id", "num_static_thoughts"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if not isinstance(self.detach_align_target, bool):
            raise CycleCoTError(f"detach_align_target must be True or False, not {self.detach_align_target!r}.")
        for name in ("lambda_align", "lambda_cycle", "lora_alpha"):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
                raise CycleCoTError(f"{name} must be a number, 0 or more, not {value!r}.")
        for name in ("base_instruction", "assistant_instruction"):
            if not isinstance(getattr(self, name), str):
                raise CycleCoTError(f"{name} must be a string. Pass '' for none.")
        if not isinstance(self.assistant_cue, str | None):
            raise CycleCoTError("assistant_cue must be a string. Leave it out for none.")
        size = self.thought_size
        if size is not None and (isinstance(size, bool) or not isinstance(size, int | float) or not 0 < size < 1e4):
            raise CycleCoTError(f"thought_size must be a number above 0 and below 10,000, not {size!r}.")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise CycleCoTError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}.")
        if self.bundled not in (
            None,
            {"base": "base"},
            *({"base": "base", "assistant": f} for f in ("base", "assistant")),
        ):
            raise CycleCoTError(
                "bundled names the subfolders of an export, and is not to be set. Export the model again."
            )
        if self.has_draft and not self.has_assistant:
            raise CycleCoTError(f"The method {self.method} has no assistant to draft. Leave states_position out.")
        if self.has_draft and (self.is_anchored or self.initial_gain == "hidden" or self.assistant_cue):
            raise CycleCoTError(
                "A draft is read as tokens, so it takes no anchored projector, initial_gain hidden or assistant_cue. "
                "Leave those out."
            )
        if self.has_draft and self.num_static_thoughts and self.num_thoughts not in (0, self.num_static_thoughts):
            raise CycleCoTError(
                f"This model's draft takes {self.num_static_thoughts} thoughts. Leave num_thoughts out."
            )
        if self.adapters not in (None, *ADAPTED):
            raise CycleCoTError(f"adapters must be one of {', '.join(ADAPTED)}, or left out, not {self.adapters!r}.")
        if self.adapts("assistant") and not self.has_assistant:
            raise CycleCoTError(f"The method {self.method} has no assistant to adapt. Leave adapters out.")
        for name, value in METHODS[self.method].items():
            if getattr(self, name) != value:
                has = f"no {name}" if value is None else f"{name} {value!r}"
                raise CycleCoTError(f"The method {self.method} has {has}, not {getattr(self, name)!r}. Leave it out.")

    @property
    def has_assistant(self) -> bool:
        return "assistant_model" not in METHODS[self.method]

    @property
    def has_draft(self) -> bool:
        return self.states_position == "draft"

    @property
    def is_anchored(self) -> bool:
        return self.method == "cyclecot" and self.projector == "anchored"

    @property
    def oldest_format(self) -> int:
        """The first format that can hold this model."""
        if self.thought_size or self.assistant_cue:
            return 3
        return 2 if self.method != "cyclecot" or self.adapters or self.inference_only or self.has_draft else 1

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
        self.update({name: value for name, value in settings.items() if value is not None})
        self.check()

    @classmethod
    def take_settings(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Move our own settings out of a call's keyword arguments."""
        return {name: kwargs.pop(name) for name in CycleCoTConfig.__annotations__ if name in kwargs}

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        if config_dict.get("model_type", cls.model_type) != cls.model_type:
            raise CycleCoTError(
                f"This is a {config_dict['model_type']} model, not a CycleCoT checkpoint. "
                "To start from it, use CycleCoTForCausalLM.from_backbones."
            )
        # These can name a kernel on the Hub, which is code: only the caller chooses them.
        stored = {name: value for name, value in config_dict.items() if "_implementation" not in name}
        if stored.get("format_version") in (1, 2):
            stored = FORMER_DEFAULTS | stored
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
