"""Validation by generated answers: their accuracy, and a user's own metrics."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from transformers import EvalPrediction

from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Example
from ..data.in_memory import task_of
from ..evaluation.metrics import Metric
from ..evaluation.predictions import Line
from ..evaluation.results import tally
from ..evaluation.runner import answer_all, encode_questions, requests_for, scored_line
from ..generation.arguments import GenerationArguments
from ..generation.constraints import constraint_of
from ..generation.decoding import Completion
from ..generation.loading import Reasoner
from ..scoring.scorer import WITH_LABELS
from ..system.sharding import is_sharded
from .arguments import LOSS_TERMS, CycleCoTTrainingArguments
from .encoding import Rows

KINDS_WITH = {"macro_f1": WITH_LABELS, "micro_f1": ("multi_label",), "field_f1": ("json",)}
OF_ANSWERS = ("accuracy", *KINDS_WITH)


def complete(
    model: CycleCoTForCausalLM, examples: Sequence[Example], like: Rows | None, limit: int | None
) -> list[Completion]:
    """Greedy, in all processes together. Without a limit, they may be twice as long as the longest target of `like`."""
    longest = max((len(row.ids) - row.prompt_length for row in like or ()), default=0)
    args = GenerationArguments(limit or 2 * longest or GenerationArguments.max_new_tokens)
    reasoner, state = Reasoner(model), PartialState()
    named = [replace(example, id=str(number)) for number, example in enumerate(examples, 1)]
    requests = requests_for(named, encode_questions(reasoner, named, args), constraint_of(model.config, args), {})
    own = named if is_sharded(model.base) else named[state.process_index :: state.num_processes]
    answers = answer_all(reasoner, requests, [(example.id, None) for example in own], {}, args)
    by_id = dict(gather_object([(key[0], samples[0]) for key, samples in answers]))
    return [by_id[example.id] for example in named]


def scored(model: CycleCoTForCausalLM, examples: Sequence[Example], completions: list[Completion]) -> list[Line]:
    task = task_of(examples, model.config.answer_kind)  # type: ignore[arg-type]
    task = replace(task, labels=sorted({*(task.labels or ()), *(model.config.answer_labels or ())}))
    return [scored_line(one, task, None, [text]) for one, text in zip(examples, completions, strict=True)]


class Answers:
    """Generating is slow, so a validation does it only where `wanted`."""

    def __init__(
        self,
        model: CycleCoTForCausalLM,
        args: CycleCoTTrainingArguments,
        compute_metrics: Callable[[EvalPrediction], dict[str, Any]] | Metric | None = None,
        sets: Sequence[str] = (),
    ) -> None:
        metric = compute_metrics if isinstance(compute_metrics, Metric) else None
        compute_metrics = None if isinstance(compute_metrics, Metric) else compute_metrics
        self.model, self.args, self.compute_metrics, self.metric = model, args, compute_metrics, metric
        best = (args.metric_for_best_model or "loss").removeprefix("eval_")
        named = next((name for name in sorted(sets, key=len, reverse=True) if best.startswith(f"{name}_")), None)
        best = best.removeprefix(f"{named}_")
        known = [*LOSS_TERMS, *OF_ANSWERS] + (["score"] if metric else [])
        if best not in known and not compute_metrics:
            raise CycleCoTError(f"metric_for_best_model must be one of {', '.join(known)} or, with --metric, score.")
        if best in KINDS_WITH and model.config.answer_kind not in (None, *KINDS_WITH[best]):
            raise CycleCoTError(f"{best} is for answers of the kind {KINDS_WITH[best][0]}. Choose by accuracy.")
        if args.metric_for_best_model and sets:
            args.metric_for_best_model = f"{named or sets[0]}_{best}"
        self.best = best
        self.wanted = bool(compute_metrics) or best not in LOSS_TERMS

    def completions(self, examples: Sequence[Example], like: Rows | None) -> list[Completion]:
        return complete(self.model, examples, like, self.args.eval_max_new_tokens)

    def metrics(self, examples: Sequence[Example], completions: list[Completion]) -> dict[str, Any]:
        lines = scored(self.model, examples, completions)
        measured = {name: value for name, value in tally(lines).items() if name in OF_ANSWERS}
        if self.metric:
            measured["score"] = self.metric.apply(lines)["score"]
        if self.compute_metrics:
            parts: Any = ([line[name] for line in lines] for name in ("completion", "answer", "question"))
            measured |= self.compute_metrics(EvalPrediction(*parts))
        return measured

    def validate(self, rows: Rows) -> dict[str, Any]:
        measured = self.metrics(rows.examples, self.completions(rows.examples, rows)) if self.wanted else {}
        if self.best not in (known := [*LOSS_TERMS, *measured]):
            raise CycleCoTError(f"metric_for_best_model must be one of {', '.join(known)}, not {self.best}.")
        return measured
