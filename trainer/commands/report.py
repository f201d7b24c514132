"""What `cyclecot train` prints at its end: the scores, one worked answer, and what to type next."""

import json
import shlex
import textwrap

from ..evaluation.diagnosis import verdict
from ..evaluation.intervals import shown_difference
from ..evaluation.predictions import PREDICTIONS_FILE
from ..evaluation.results import CONTROLS, summary
from ..runs.folder import BASE_FOLDER
from ..runs.run import RunResult


def report(run: RunResult) -> str:
    folder, training, results, baseline = run.output_dir, run.training, run.results, run.baseline
    lines: list[str] = []
    before, after = training.get("validation_loss_before"), training.get("validation_loss")
    if after is not None:
        lines.append("Validation loss: " + ("" if before is None else f"{before:.3f} before, ") + f"{after:.3f} after.")
    if "reward_at_end" in training:
        start, end = (100 * training[f"reward_at_{when}"] for when in ("start", "end"))
        lines.append(f"Right answers in reinforcement: {start:.1f} % in its first quarter, {end:.1f} % in its last.")
    lines += filter(None, [verdict(training), run.warning])
    if baseline:
        lines.append(f"Before, the base alone: {summary(baseline)}.")
    label = "After, with thoughts:" if results["model"]["num_thoughts"] else "After training:"
    lines.append(f"{label:<24}{summary(results)}." if baseline else f"Test rows: {summary(results)}.")
    for name, control in run.controls.items():
        change = shown_difference(*control["change"])
        lines.append(f"With {CONTROLS[name]}: {100 * control['accuracy']:.1f} %, a change of {change} points.")

    with open(folder / PREDICTIONS_FILE, encoding="utf-8") as file:
        first = json.loads(file.readline())
    lines += ["", f"The first test question, which the model got {'right' if first['correct'] else 'wrong'}:"]
    lines += [_quoted(first["question"]), "Its answer:", _quoted(first["completion"])]

    out = str(folder)
    commands = [["ask", out, "Mia has 14 pens and gives 5 away. How many are left?"]]
    if baseline:
        commands.append(["compare", str(folder / BASE_FOLDER), out])
    if results["data"]["task"] == "word_problems":
        commands.append(["train", "--dataset", "gsm8k", "--max_train_samples", "256", "--output_dir", f"{out}-gsm8k"])
    commands.append(["push", out, "--hub_model_id", "YOUR-NAME/cyclecot"])
    lines += ["", f"The model and its card are in {folder}. Next:"]
    return "\n".join(lines + [f"  cyclecot {shlex.join(command)}" for command in commands])


def _quoted(text: str) -> str:
    """Indented, and without the control characters that a terminal would obey."""
    text = "".join(char if char.isprintable() or char == "\n" else " " for char in text.strip())
    return textwrap.indent(text if len(text) <= 1000 else f"{text[:1000]} ...", "  ")
