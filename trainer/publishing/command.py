"""The command that trained a model, for its card. Of its texts, only those of the public config are given."""

import json
import shlex

from .allowed import OF_PROMPT, SHIPPED, Fields

# For a user's files and code, which stay behind.
STAND_INS = {
    "dataset": "YOUR-ROWS",
    "eval_dataset": "YOUR-TEST-ROWS",
    "start_from": "CHECKPOINT",
    "json_schema": "SCHEMA.json",
    "metric": "METRIC",
    "model_class": "FILE.py:CLASS",
}


def training_command(config: Fields, flags: Fields, chosen: Fields) -> str:
    """`flags` are all that differ from their defaults, and `chosen` those of them that are numbers or fixed words."""
    words = {name: flags[name] if flags[name] in SHIPPED else word for name, word in STAND_INS.items() if name in flags}
    columns = config.get("task_columns") or {}
    words |= {f"{role}_column": name for role, name in columns.items() if f"{role}_column" in flags}
    words |= {name: config.get(name) for name in ("base_model", "assistant_model") if "start_from" not in flags}
    words |= {name: config.get(name) for name in OF_PROMPT if name in flags} | chosen
    texts = {name: json.dumps(value) if isinstance(value, dict | bool) else value for name, value in words.items()}
    lines = [f"--{name} {shlex.quote(str(text))}" for name, text in texts.items() if text is not None]
    return " \\\n    ".join(["cyclecot train --output_dir out", *lines])
