"""Text generation: prompts in, finished completions out, by the best engine and batch size that work."""

import dataclasses
import logging
from collections.abc import Collection, Iterator, Sequence

from accelerate.utils.memory import clear_device_cache

from ...model.errors import CycleCoTError
from ..system.memory import is_out_of_memory
from ..system.sharding import is_sharded
from .arguments import GenerationArguments
from .decoding import Completion, Request
from .fast_engine import generate_fast
from .loading import Reasoner
from .plain_engine import generate_plain
from .probe import UnsupportedModelError

logger = logging.getLogger(__name__)


def generate_completions(
    reasoner: Reasoner, requests: Sequence[Request], args: GenerationArguments, done: Collection[int] = ()
) -> Iterator[tuple[int, Completion]]:
    """Yield `(index, completion)` for every request whose index is not in `done`, as they finish.

    Give `done` as a mapping to each finished sample's number of tokens, and the others round as in an unbroken run.
    """
    if reasoner.completions:
        yield from reasoner.completions(requests, args, done)
        return
    engine = generate_plain if is_sharded(reasoner.base) else generate_fast
    given: set[int] = set()
    while True:
        try:
            for index, completion in engine(reasoner, requests, args, done):
                given.add(index)
                yield index, completion
            return
        except UnsupportedModelError as reason:
            logger.warning("The fast engine cannot serve this base: %s. Using the plain engine.", reason)
            engine = generate_plain
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            size = min(args.batch_size, len(requests))
            if is_sharded(reasoner.base):  # the processes would fall out of step
                raise CycleCoTError(f"Memory ran out at a batch size of {size}. Lower --batch_size.") from None
            if size == 1:
                raise CycleCoTError(
                    "Memory ran out even with one answer at a time. Lower --max_new_tokens, or try --dtype bfloat16 "
                    "or --device_map auto."
                ) from None
            logger.warning("Memory ran out at a batch size of %d. Continuing with %d.", size, size // 2)
            args = dataclasses.replace(args, batch_size=size // 2)
        # Only here, past the handlers, has the traceback let go of the failed engine's tensors.
        clear_device_cache(garbage_collection=True)
        if given:
            done = {*done, *given}
