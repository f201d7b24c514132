"""What `cyclecot train` prints at its end: the scores, one worked answer, and what to type next."""

import json
import textwrap
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..data import Example
from ..data.own_data import BUILT_IN
from ..evaluation.diagnosis import verdict
from ..evaluation.intervals import shown_difference
from ..evaluation.predictions import PREDICTIONS_FILE
from ..evaluation.results import CONTROLS, summary
from ..generation.loading import DEFAULT_PAIR
from ..runs.folder import BASE_FOLDER
from ..runs.result import RunResult
from ..runs.settings import Flags
from ..system.shell import can_be_quoted, command_line


def report(run: RunResult, flags: Flags) -> str:
    folder, training, results, baseline = run.output_dir, run.training, run.results, run.baseline
    lines: list[str] = []
    before, after = training.get("validation_loss_before"), training.get("validation_loss")
    has_terms = "validation_align" in training
    if after is not None:
        start = "" if before is None else f"{before:.3f} before, "
        part = f" On the answers' tokens alone (lm): {training['validation_lm']:.3f}." if has_terms else ""
        lines.append(f"Validation loss: {start}{after:.3f} after.{part}")
    if "reward_at_end" in training:
        what, rewards = training.get("reward"), [training[f"reward_at_{when}"] for when in ("start", "end")]
        start, end = (f"{reward:.4g}" if what else f"{100 * reward:.1f} %" for reward in rewards)
        lines.append(f"{what or 'Right answers'} in reinforcement: {start} in its first quarter, {end} in its last.")
    lines += filter(None, [verdict(training), run.warning])
    if baseline:
        lines.append(f"Before, the base alone: {summary(baseline)}.")
    label = "After, with thoughts:" if results["model"]["num_thoughts"] else "After training:"
    lines.append(f"{label:<24}{summary(results)}." if baseline else f"Test rows: {summary(results)}.")
    if weakest := sorted((row["f1"], label) for label, row in results.get("by_label", {}).items() if row["f1"] < 1)[:3]:
        lines.append(f"The lowest F1: {', '.join(f'{_printable(label)} {100 * f1:.0f} %' for f1, label in weakest)}.")
    for name, control in run.controls.items():
        change = shown_difference(*control["change"])
        lines.append(f"With {CONTROLS[name]}: {100 * control['accuracy']:.1f} %, a change of {change} points.")

    with open(folder / PREDICTIONS_FILE, encoding="utf-8") as file:
        answers = list(map(json.loads, islice(file, 100)))
    first = answers[0]
    lines += ["", f"The first test question, which the model got {'right' if first['correct'] else 'wrong'}:"]
    lines += [_quoted(first["question"]), "Its answer:", _quoted(first["completion"])]

    lines += ["", f"The model and its card are in {folder}. Next:"]
    return "\n".join(lines + [f"  cyclecot {command_line(*command)}" for command in _next_steps(run, flags, answers)])


def _next_steps(run: RunResult, flags: Flags, answers: list[dict[str, Any]]) -> Iterator[list[str]]:
    out, dataset = str(run.output_dir), flags.data.dataset
    openers = [one for one in answers if all(message["role"] == "system" for message in one.get("history", ()))]
    asked = min(openers or answers, key=lambda one: len(one["question"]) + len(str(one.get("history", ""))))
    question = _printable(Example(asked["question"], "", choices=asked.get("choices")).prompt)
    system = next((one["content"] for one in asked.get("history", ()) if one["role"] == "system"), None)
    options = []
    if system and system != run.model.config.system_prompt:
        options.append(f"--system_prompt={_printable(system) if can_be_quoted(system) else 'YOUR PROMPT'}")
    if question.startswith("-"):
        options.append("--")
    yield ["ask", out, *options, question if len(question) < 400 and can_be_quoted(question) else "YOUR QUESTION"]
    if run.baseline:
        yield ["compare", str(run.output_dir / BASE_FOLDER), out]
    if dataset == "word_problems":
        yield ["train", "--dataset", "YOUR-ROWS.csv", "--output_dir", f"{out}-mine"]
    elif dataset not in BUILT_IN:
        yield ["predict", out, "--dataset", "NEW-ROWS.csv", "--output", "answers.csv"]
        given = {**vars(flags.data), **{name: getattr(flags.model, name) for name in DEFAULT_PAIR}}
        given |= {"metric": flags.run.metric, "metric_key": flags.run.metric_key}
        differing = {name: value for name, value in given.items() if value not in (None, DEFAULT_PAIR.get(name))}
        yield ["study", "which-method", *(word for name, x in differing.items() for word in (f"--{name}", str(x)))]
    if not run.model.config.num_thoughts:
        yield ["export", out, f"{out}-merged", "--merge"]
    if not flags.training.push_to_hub:
        yield ["push", out, "--hub_model_id", flags.training.hub_model_id or "YOUR-NAME/cyclecot"]


def _printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text.strip())


def _quoted(text: str) -> str:
    text = _printable(text)
    return textwrap.indent(text if len(text) <= 1000 else f"{text[:1000]} ...", "  ")
