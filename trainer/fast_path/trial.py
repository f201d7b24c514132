"""A fast path is taken only where it gives the plain losses on a trial batch."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from ..evaluation.memory import is_out_of_memory

logger = logging.getLogger(__name__)

PROBE = [("What is 12 + 30?", "12 + 30 = 42"), ("Is a whale, which lives in the sea, a fish?", "No.")]


def tolerance(model: Any) -> float:
    """How far a trial's loss may be from the plain one, as a share."""
    return 5e-2 if model.dtype.itemsize < 4 else 1e-4 if model.device.type == "cpu" else 5e-3  # a GPU may use TF32


def why_trial_fails(model: Any, plain: Mapping[str, Tensor], run: Callable[[], Mapping[str, Tensor]]) -> str | None:
    """What keeps `run` from giving the `plain` losses, if anything does."""
    try:
        fast = run()
    except Exception as error:  # an architecture can depart from the usual in any way
        if is_out_of_memory(error):
            raise
        logger.debug("The fast path failed.", exc_info=True)
        return str(error) if isinstance(error, NotImplementedError) else f"it raised {type(error).__name__} there"
    for name, loss in plain.items():
        if not math.isclose(fast[name], loss, rel_tol=tolerance(model)):
            return f"its {name} on a trial batch is {float(fast[name]):.5g} there, and should be {loss:.5g}"
    return None
