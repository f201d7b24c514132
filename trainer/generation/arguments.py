"""The settings of decoding during an evaluation."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from ...model.errors import CycleCoTError
from ..system.flags import flag
from .schemas import Schema, read_schema

SAMPLING_TEMPERATURE = 0.7


@dataclass(kw_only=True)
class ConstraintArguments:
    constrain: bool = flag(
        True, "Keep answers to the task's labels, options or schema (default true). false decodes freely."
    )
    json_schema: str | None = flag(
        None, "A file with the JSON schema that answers keep to. A checkpoint keeps its own."
    )

    @cached_property
    def schema(self) -> Schema | None:
        return None if self.json_schema is None else read_schema(self.json_schema)

    @property
    def schema_digest(self) -> str | None:
        return None if self.schema is None else hashlib.sha256(json.dumps(self.schema).encode()).hexdigest()[:16]

    def __post_init__(self) -> None:
        if not isinstance(self.constrain, bool):
            raise CycleCoTError(f"constrain must be True or False, not {self.constrain!r:.60}.")
        _ = self.schema  # a faulty one is refused before any model is loaded


@dataclass
class GenerationArguments(ConstraintArguments):
    max_new_tokens: int = flag(512, "The longest answer, in tokens (default 512).")
    batch_size: int = flag(32, "How many answers are generated at once (default 32). It is halved if memory runs out.")
    temperature: float | None = flag(
        None, "0 is greedy. The default is 0, or 0.7 with --num_samples, --sampling_seeds or --top_p."
    )
    top_p: float = flag(1.0, "Sample among the likeliest tokens that add up to this.")
    num_samples: int = flag(1, "Sample this many completions for each question, and let them vote.")
    sampling_seeds: list[int] | None = flag(
        None, "Answer every question once per seed, and report the mean and standard deviation."
    )
    thought_noise: float = flag(0.0, "Add noise to each sample's thoughts, with this share of their norm.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("max_new_tokens", "batch_size", "num_samples"):
            if getattr(self, name) < 1:
                raise CycleCoTError(f"--{name} must be at least 1, not {getattr(self, name)}.")
        if self.temperature is not None and not 0 <= self.temperature < math.inf:
            raise CycleCoTError(f"--temperature must be 0 or more, not {self.temperature}.")
        if not 0 < self.top_p <= 1:
            raise CycleCoTError(f"--top_p must be above 0 and at most 1, not {self.top_p}.")
        if self.sampling_seeds and len(set(self.sampling_seeds)) < len(self.sampling_seeds):
            raise CycleCoTError("--sampling_seeds names a seed twice. Name each one once.")
        if not 0 <= self.thought_noise < math.inf:
            raise CycleCoTError(f"--thought_noise must be 0 or more, not {self.thought_noise}.")
        if self.temperature == 0 and self._needs_sampling and (self.top_p < 1 or not self.thought_noise):
            raise CycleCoTError(
                "--temperature 0 is greedy, but --num_samples, --sampling_seeds and --top_p need sampling. "
                "Raise it, or leave it out."
            )

    @property
    def _needs_sampling(self) -> bool:
        return self.num_samples > 1 or bool(self.sampling_seeds) or self.top_p < 1

    @property
    def effective_temperature(self) -> float:
        if self.temperature is not None:  # beyond these, float32 logits would overflow, and no choice changes
            return self.temperature and min(max(self.temperature, 1e-20), 1e20)
        return SAMPLING_TEMPERATURE if self._needs_sampling else 0.0

    @property
    def seeds(self) -> list[int | None]:
        """One entry for each pass over the questions. A greedy pass has no seed."""
        return [*sorted(self.sampling_seeds or [0])] if self.effective_temperature or self.thought_noise else [None]

    def describe(self) -> dict[str, Any]:
        """The settings in force, with the defaults filled in. A constraint describes itself."""
        seeds = None if self.seeds == [None] else self.seeds
        settings = asdict(self) | {"temperature": self.effective_temperature, "sampling_seeds": seeds}
        del settings["constrain"], settings["json_schema"]
        return {name: value for name, value in settings.items() if name != "thought_noise" or value}

    def decisive(self) -> dict[str, Any]:
        """Those that decide the answers: the batch size changes only their rounding."""
        return {name: value for name, value in self.describe().items() if name != "batch_size"}
