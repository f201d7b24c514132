"""The methods. Each is declared here once, with what it has and does, and no other file tests a method's name."""

from dataclasses import dataclass, field
from typing import Any, Literal

# A setting names the part that it is for. A method without that part ignores it, so one recipe serves all methods.
Part = Literal["thoughts", "slots", "size", "assistant", "projector", "reverse", "adapter", "stages"]
WITHOUT: dict[Part, dict[str, Any]] = {
    "thoughts": {"num_thoughts": 0},
    "slots": {"thought_layers": "input"},
    "assistant": {"assistant_model": None},
    "reverse": {"lambda_align": 0.0, "lambda_cycle": 0.0},
}


@dataclass(frozen=True)
class Method:
    title: str
    summary: str  # opens its card, with {base} and {assistant} filled in
    thoughts: Literal["assistant", "static", "latent"] | None  # what fills its slots
    choices: tuple[Part, ...] = ()  # the further parts that a user may set
    fixed: dict[str, Any] = field(default_factory=dict)  # settings that cannot be otherwise
    defaults: dict[str, Any] = field(default_factory=dict)  # for settings that are left at None
    training: Literal["once", "in_stages", "peft"] = "once"  # see `trainer.training.methods`

    def has(self, part: Part) -> bool:
        implied = {"thoughts": self.thoughts, "assistant": self.thoughts == "assistant", "adapter": True}
        return part in self.choices or bool(implied.get(part)) or (part, self.training) == ("stages", "in_stages")

    @property
    def settings(self) -> dict[str, Any]:
        """`fixed`, and what follows from the parts that it lacks."""
        lacking = (settings for part, settings in WITHOUT.items() if not self.has(part))
        return {name: value for settings in lacking for name, value in settings.items()} | self.fixed


DEFAULT_METHOD = "cyclecot"
METHODS = {
    DEFAULT_METHOD: Method(
        "CycleCoT",
        "An assistant, {assistant}, reads a question and forms soft thoughts. A trained projector turns them into "
        "input embeddings for the base, {base}, which then writes the answer.",
        thoughts="assistant",
        choices=("slots", "size", "projector", "reverse"),
    ),
    "softcot": Method(  # Xu, Guo, Zeng and Miao, ACL 2025
        "SoftCoT",
        "An assistant, {assistant}, reads a question and forms soft thoughts. One trained linear layer turns them "
        "into input embeddings for the base, {base}, which then writes the answer.",
        thoughts="assistant",
        choices=("slots",),
        fixed={"projector": "linear"},
    ),
    "lora": Method(
        "LoRA",
        "The base, {base}, is fine-tuned with low-rank adapters, and writes the answer without any soft thoughts.",
        thoughts=None,
        fixed={"adapters": "base"},
        training="peft",
    ),
    "coconut": Method(  # Hao et al. 2024
        "Coconut",
        "The base, {base}, first takes latent steps, in each of which its own last state is its next input embedding. "
        "It then writes the rest of the answer.",
        thoughts="latent",
        fixed={"adapters": "base", "slot_position": "answer"},
        training="in_stages",
    ),
    "static_prompt": Method(
        "Static prompt",
        "A few trained input embeddings, the same for every question, are added to the prompt of the base, {base}, "
        "which then writes the answer.",
        thoughts="static",
        choices=("slots", "size"),
        defaults={"initial_gain": "hidden"},
    ),
}
