"""The scorer as an `evaluate` metric: `evaluate.load(cyclecot.trainer.evaluation.METRIC_PATH)`."""

from typing import Any

import datasets
import evaluate

# Absolute, because `evaluate` runs a copy of this file from its own cache.
from cyclecot.model.errors import CycleCoTError
from cyclecot.trainer.evaluation.predictions import score_predictions
from cyclecot.trainer.evaluation.results import tally
from cyclecot.trainer.scoring.scorer import infer_kind

INPUTS = """
Args:
    predictions: the completions, as the model wrote them.
    references: the gold answers, as strings.
    choices: for multiple choice, the list of each question's options. For the kind "label", the labels.
    kind: "number", "choice", "yes_no", "text", "label", "math" or "json". By default it is inferred from each one.

Returns:
    accuracy, n, ci_low, ci_high (a 95 % interval), no_answer (a count), and correct (each completion's verdict).
"""


class AnswerAccuracy(evaluate.Metric):
    """The share of completions whose last stated answer equals the reference."""

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description=INPUTS,
            features=datasets.Features({"predictions": text, "references": text}),
        )

    def _compute(
        self,
        predictions: list[str],
        references: list[str],
        choices: list[list[str]] | None = None,
        kind: str | None = None,
    ) -> dict[str, Any]:
        if choices is not None and len(choices) != len(references):
            raise CycleCoTError(f"There are {len(references)} references and {len(choices)} lists of choices.")
        lines = score_predictions(
            {"completion": text, "answer": answer, "choices": options, "kind": kind or infer_kind(answer, options)}
            for text, answer, options in zip(predictions, references, choices or [[]] * len(references), strict=True)
        )
        figures = tally(lines)
        kept = {name: figures[name] for name in ("accuracy", "n", "ci_low", "ci_high", "no_answer")}
        return kept | {"correct": [line["correct"] for line in lines]}
