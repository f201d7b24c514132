"""A user's own measure: a function of theirs, or a metric of `evaluate`."""

import inspect
import math
import pkgutil
import re
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any

from ...model.errors import CycleCoTError
from ..system.flags import flag
from ..system.names import short_name
from .intervals import mean_interval
from .predictions import Line, right_answers
from .results import by_question, by_seed

FIELDS = ("question", "prediction", "reply", "choices", "other_answers", "history", "id")  # given to those that ask


@dataclass(kw_only=True)
class MetricArguments:
    metric: str | None = flag(
        None,
        "A measure beside the accuracy: FILE.py:FUNCTION or MODULE:FUNCTION, which maps a completion and an answer to "
        "a number, or the name or folder of a metric of `evaluate`. It is also the reward in reinforcement.",
    )
    metric_key: str | None = flag(None, "Which of an `evaluate` metric's results to take. By default, the first.")

    def load_metric(self, trust_remote_code: bool = False) -> "Metric | None":
        if self.metric is None and self.metric_key is not None:
            raise CycleCoTError("--metric_key needs --metric. Add it, or leave both out.")
        return None if self.metric is None else Metric(self.metric, self.metric_key, trust_remote_code)


class Metric:
    """Higher is better. A function measures one completion. A metric of `evaluate` measures a corpus, as BLEU must."""

    def __init__(self, metric: Any, key: str | None = None, trust_remote_code: bool = False) -> None:
        self.measure = measure = _load(metric, trust_remote_code) if isinstance(metric, str) else metric
        name = short_name(metric) if isinstance(metric, str) else getattr(measure, "name", None)
        self.key, self.name = key, (name or getattr(measure, "__name__", "metric")) + (f" ({key})" if key else "")
        self.is_corpus = hasattr(measure, "compute")
        if not (callable(measure) or self.is_corpus):
            raise CycleCoTError(f"The metric {self.name} is no function. Give one of a completion and an answer.")
        wanted = [] if self.is_corpus else list(inspect.signature(measure).parameters.values())[2:]
        takes_all = any(one.kind is one.VAR_KEYWORD for one in wanted)
        self.fields = [name for name in FIELDS if takes_all or name in (one.name for one in wanted)]

    def __call__(self, line: Line) -> float:
        """For one line of predictions. With several right answers, the best counts."""
        return max(self._one(line, answer) for answer in right_answers(line))

    def apply(self, lines: Sequence[Line]) -> dict[str, Any]:
        """The figures for results.json. A function also gives each line its `score`, and their mean an interval."""
        if self.is_corpus:
            figures = fmean(map(self._corpus, by_seed(lines).values())), math.nan, math.nan
        else:
            for line in lines:
                line["score"] = self(line)
            figures = mean_interval([fmean(line["score"] for line in group) for group in by_question(lines)])
        score, low, high = (number if math.isfinite(number) else None for number in figures)
        named = {"metric": self.name, "score_is_corpus": self.is_corpus}
        return named | {"score": score, "score_ci_low": low, "score_ci_high": high}

    def try_on(self, example: Any) -> None:
        """So that a metric which cannot work is refused before any long work."""
        self(example.to_dict() | {"completion": example.target, "prediction": example.answer})

    def _corpus(self, lines: Sequence[Line]) -> float:
        answers = list(map(right_answers, lines))
        most, forms = max(map(len, answers)), getattr(self.measure, "features", None) or []
        forms = forms if isinstance(forms, list) else [forms]
        if most > 1 and any(hasattr(form["references"], "feature") for form in forms):  # it takes lists of them
            references: list = [(some * most)[:most] for some in answers]  # sacrebleu wants equally many for each
        else:
            references = [
                max(some, key=partial(self._one, line)) if len(some) > 1 else some[0]
                for line, some in zip(lines, answers, strict=True)
            ]
        return self._number(
            self.measure.compute, predictions=[one["completion"] for one in lines], references=references
        )

    def _one(self, line: Line, answer: str) -> float:
        if self.is_corpus:
            return self._number(self.measure.compute, predictions=[line["completion"]], references=[answer])
        return self._number(self.measure, line["completion"], answer, **{name: line.get(name) for name in self.fields})

    def _number(self, measure: Callable, *texts: str, **others: Any) -> float:
        try:
            value = measure(*texts, **others)
        except Exception as error:  # the user's code may raise anything
            raise CycleCoTError(
                f"The metric {self.name} failed on {texts or others['predictions']!r:.80} with {error!r:.200}. "
                "It must take a completion and an answer, both texts. Finished answers are kept."
            ) from error
        if isinstance(value, dict):
            numbers = {name: one for name, one in value.items() if isinstance(one, Real)}
            if (self.key or next(iter(numbers), None)) not in numbers:
                raise CycleCoTError(
                    f"The metric {self.name} gives {', '.join(numbers) or 'no number'}. See --metric_key."
                )
            value = numbers[self.key or next(iter(numbers))]
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        if not isinstance(value, Real) or not math.isfinite(value):
            raise CycleCoTError(f"The metric {self.name} gave {value!r:.60}. It must give a finite number.")
        return float(value)


def _load(name: str, trust_remote_code: bool) -> Any:
    source, _, function = name.rpartition(":")
    path = Path(name).expanduser()
    script = path if path.suffix == ".py" else path / f"{path.name}.py"
    is_function = source.endswith(".py") or (source and function.isidentifier())
    # `evaluate` looks a bare name up only in its own makers' Spaces. Any other Space is a stranger's code.
    if not (is_function or script.is_file() or re.fullmatch(r"[\w-]+", name) or trust_remote_code):
        raise CycleCoTError(
            f"There is no file {script}, and a metric from the Hub runs code of its own. "
            f"If {name} is a Space that you trust, pass --trust_remote_code."
        )
    try:
        if source.endswith(".py"):
            return runpy.run_path(str(Path(source).expanduser()))[function]
        if is_function:
            return pkgutil.resolve_name(name)
        import evaluate

        return evaluate.load(str(script) if script.is_file() else name)
    except Exception as error:  # the user's code may raise anything
        cause = f"it has no function {function}" if error.args == (function,) else " ".join(str(error).split())[:200]
        raise CycleCoTError(
            f"Cannot load the metric {name}: {cause.rstrip('.')}. Give FILE.py:FUNCTION, or a metric of `evaluate`."
        ) from None
