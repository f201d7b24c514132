"""What `--method` chooses. A method's model is in `configuration_cyclecot.METHODS`, and its training is here."""

from . import coconut, cyclecot, lora, softcot, static_prompt
from .method import Job, Method

__all__ = ["METHODS", "Job", "Method"]

METHODS = {
    "cyclecot": cyclecot.METHOD,
    "softcot": softcot.METHOD,
    "lora": lora.METHOD,
    "coconut": coconut.METHOD,
    "static_prompt": static_prompt.METHOD,
}
