"""The training loss without the work that cannot change it. `model.forward` is the reference."""

from .path import FastPath
from .trial import choose_fast_path, wants_fast_path, wants_prepacking, why_not_fast

__all__ = ["FastPath", "choose_fast_path", "wants_fast_path", "wants_prepacking", "why_not_fast"]
