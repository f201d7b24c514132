"""What a checkpoint keeps of its answers: their form, and the temperature that calibrates their confidence."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Example
from ..data.splits import sample
from ..generation.arguments import ConstraintArguments
from ..generation.constraints import Constraint, are_bare, constraint_of
from ..generation.forms import forms_of
from ..generation.guides import Fork, surprise
from ..generation.schemas import Schema, as_schema_writes, kept_schema, key_orders
from .answers import complete, scored
from .arguments import CycleCoTTrainingArguments
from .encoding import encode_examples

logger = logging.getLogger(__name__)

MOST_ROWS, MOST_WITH_RATIONALES = 1000, 200  # to calibrate on
TEMPERATURES = 0.1, 100


def with_schema(examples: list[Example], schema: Schema | None) -> list[Example]:
    """With their answers spelled as the schema's grammar writes them. Else the model would be forced off its habit."""

    def respelled(example: Example) -> Example:
        try:
            answer = as_schema_writes(example.answer, schema or {})
        except (ValueError, RecursionError):
            raise CycleCoTError(
                f"--json_schema is for answers that are JSON, and that of {example.id} is not. Leave it out."
            ) from None
        is_bare = example.reply is not None and not example.rationale
        return replace(example, answer=answer, reply=answer if is_bare else None)

    return examples if schema is None else list(map(respelled, examples))


def keep_form(model: CycleCoTForCausalLM, examples: Sequence[Example], schema: Schema | None) -> None:
    """Before training, note how the model will answer. It must not learn an answer that its schema forbids."""
    config = model.config
    config.bare_answers, config.json_schema, config.calibration = are_bare(examples), schema, None
    config.json_key_orders = None if schema is None else list(key_orders(schema))
    if (schema := kept_schema(vars(config))) is None:
        return
    [form] = forms_of(Constraint.of_schema(schema), model.prompts, ()).bare
    for example in examples:
        tokens = [*model.prompts.tokenize(example.answer), form.end]
        if (taken := form.accepted(tokens)) < len(tokens):  # type: ignore[union-attr]
            place = model.tokenizer.decode(tokens[: taken + 1], skip_special_tokens=True)[-60:]
            raise CycleCoTError(f"The answer of {example.id} leaves the schema at {place!r}. Correct one of the two.")


def calibrate(model: CycleCoTForCausalLM, validation: list[Example], args: CycleCoTTrainingArguments) -> None:
    """Fit the confidence to how often the model is right on validation rows, if its answers are constrained."""
    if not validation or constraint_of(model.config, ConstraintArguments()) is None:
        return
    examples = sample(validation, MOST_WITH_RATIONALES if any(one.rationale for one in validation) else MOST_ROWS)
    logger.info("Calibrating the confidence on %d validation rows.", len(examples))
    try:
        rows = encode_examples(model, examples, args.max_length, "validation")
        completions = complete(model, rows.examples, rows, args.eval_max_new_tokens)
    except CycleCoTError as error:  # the trained model must still be saved
        logger.warning("The confidence is not calibrated. %s", error)
        return
    pairs = zip(completions, scored(model, rows.examples, completions), strict=True)
    if known := [(one.answer.forks, line["correct"]) for one, line in pairs if one.answer and line["prediction"]]:
        model.config.calibration = {"temperature": fit_temperature(known), "num_thoughts": model.config.num_thoughts}


def fit_temperature(answers: Sequence[tuple[Sequence[Fork], bool]]) -> float:
    """The likeliest, given which answers were right. A standard normal prior on its log steadies it on few rows."""
    are_right = np.array([is_right for _, is_right in answers])

    def surprises(temperature: float) -> np.ndarray:
        return np.array([surprise(forks, temperature) for forks, _ in answers]).clip(1e-300)

    def loss(log_temperature: float) -> float:
        each = surprises(math.exp(log_temperature))
        return np.where(are_right, each, -np.log(-np.expm1(-each))).sum() + log_temperature**2 / 2

    temperature = math.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES)).x)
    # Without a confident mistake, the likelihood asks for certainty. By the rule of succession, n rows vouch for less.
    surest = (len(answers) + 1) / (len(answers) + 2)
    while temperature < TEMPERATURES[1] and np.median(np.exp(-surprises(temperature))) > surest:
        temperature *= 1.02
    return round(temperature, 3)
