"""From a model and a dataset to predictions, results and comparisons. Reading those needs no torch."""

from pathlib import Path

from ..scoring.scorer import Verdict, score_answer

METRIC_PATH = str(Path(__file__).with_name("answer_accuracy"))  # for `evaluate.load`

__all__ = ["METRIC_PATH", "Verdict", "score_answer"]
