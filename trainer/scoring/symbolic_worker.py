"""The script that `symbolic.py` runs: a prediction, a gold formula and a time limit in, a verdict out, line by line."""

import faulthandler
import json
import sys
from dataclasses import replace
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify
from sympy import Eq, simplify, solve

# Its list of units holds single letters, so with them 2t would equal 2.
_NORMALISING = replace(LatexExtractionConfig().normalization_config, units=False)
_LATEX = [LatexExtractionConfig(boxed_match_priority=0, normalization_config=_NORMALISING)]


def equivalent(prediction: str, gold: str) -> bool:
    ours, theirs = (
        parse(f"\\boxed{{{text}}}", _LATEX, "no_fallback", "first_match", parsing_timeout=None)
        for text in (prediction, gold)
    )
    agrees = verify(theirs, ours, allow_set_relation_comp=True, timeout_seconds=None)
    return agrees and not _far_apart(ours[0], theirs[0]) and not _other_equation(ours[0], theirs[0])


def _far_apart(ours: Any, theirs: Any) -> bool:
    """It rounds to a number of decimal places, which makes all tiny numbers equal."""
    if not all(getattr(value, "is_number", False) and value.is_finite for value in (ours, theirs)):
        return False
    ours, theirs = ours.doit().evalf(30), theirs.doit().evalf(30)
    return bool(0 < abs(theirs) < 1e-3 and abs(ours - theirs) > abs(theirs) * 1e-4)


def _other_equation(ours: Any, theirs: Any) -> bool:
    """It takes 0 for x + y = 0, and any equation without a real solution for any other."""
    if not isinstance(theirs, Eq) or not theirs.lhs.is_Add:
        return False
    if not isinstance(ours, Eq):
        return True
    return not solve(theirs) and not simplify((ours.lhs - ours.rhs) / (theirs.lhs - theirs.rhs)).is_number


if __name__ == "__main__":
    print(equivalent("x+1", "1+x"), flush=True)  # the parser's slow first use counts against no answer
    for line in sys.stdin:
        prediction, gold, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # a watchdog that needs no interpreter lock
        try:
            verdict = equivalent(prediction, gold)
        except Exception:  # sympy raises errors of many classes for what it cannot do
            verdict = False
        faulthandler.cancel_dump_traceback_later()
        print(verdict, flush=True)
