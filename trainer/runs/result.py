"""What a finished run gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...modeling_cyclecot import CycleCoTForCausalLM


@dataclass
class RunResult:
    """What [`train`] returns. `results` is the folder's results.json, and `baseline` that of `score_base`."""

    model: CycleCoTForCausalLM
    output_dir: Path
    training: dict[str, Any]  # as the card shows it
    results: dict[str, Any]
    baseline: dict[str, Any] | None
    controls: dict[str, dict[str, Any]]
    warning: str | None  # if the model ends below its base on the validation rows
    url: str | None = None  # where it was pushed to
