"""Several processes that evaluate together: the first one writes, and the others send it their answers.

Answers travel through the process group's key-value store, so no process waits for another until its own work is done,
and no collective call can time out on a long shard.
"""

import atexit
import functools
import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from torch import distributed

from ...model.errors import CycleCoTError
from .predictions import Line

T = TypeVar("T")

POLL_SECONDS = 0.05
PAUSE_SECONDS = 0.5


@functools.cache
def _pause_at_exit() -> None:
    """Gloo's threads free a collective's tensors after it has returned, and abort the process if Python is closing.

    Neither a barrier nor `destroy_process_group` waits for them: https://github.com/pytorch/pytorch/issues/190489.
    """
    atexit.register(time.sleep, PAUSE_SECONDS)


class Processes:
    """Those of the default process group, or this one alone. All of them must make the same calls, in one order."""

    def __init__(self) -> None:
        grouped = distributed.is_available() and distributed.is_initialized()
        self.index, self.count = (distributed.get_rank(), distributed.get_world_size()) if grouped else (0, 1)

    def on_main(self, action: Callable[[], T]) -> T:
        """Run `action` in the first process. Every process gets its result, or raises."""
        return self._share(action if self.index == 0 else lambda: None)

    def pool(self, lines: Iterable[Line], write: Callable[[Iterable[Line]], T]) -> T:
        """Call `write` in the first process, on the lines of all as they come. Every process gets its result."""
        if self.count == 1:
            return write(lines)
        name = self.on_main(lambda: f"cyclecot/{uuid.uuid4()}")
        store = distributed.PrefixStore(name, distributed.group.WORLD.get_group_store())  # type: ignore[union-attr]

        def receive() -> T:
            try:
                return write(self._with_the_others(lines, store))
            finally:
                store.set("over", "")

        return self._share(receive if self.index == 0 else lambda: self._send(lines, store))

    def _send(self, lines: Iterable[Line], store: Any) -> None:
        sent = 0
        try:
            for line in lines:
                if store.check(["over"]):
                    return
                store.set(f"{self.index}/{sent}", json.dumps(line))
                sent += 1
            store.set(f"{self.index}/{sent}", json.dumps(None))
        except Exception as error:
            store.set(f"{self.index}/{sent}", json.dumps(self._message(error)))
            raise
        while not store.check(["over"]):
            time.sleep(POLL_SECONDS)

    def _with_the_others(self, lines: Iterable[Line], store: Any) -> Iterator[Line]:
        received = dict.fromkeys(range(1, self.count), 0)  # from each process that is still at work

        def arrived() -> Iterator[Line]:
            for index in list(received):
                while index in received and store.check([key := f"{index}/{received[index]}"]):
                    item = json.loads(store.get(key))
                    store.delete_key(key)
                    received[index] += 1
                    if isinstance(item, str):
                        raise CycleCoTError(item)
                    if item is None:
                        del received[index]
                    else:
                        yield item

        for line in lines:
            yield line
            yield from arrived()
        while received:
            time.sleep(POLL_SECONDS)
            yield from arrived()

    def _share(self, action: Callable[[], Any]) -> Any:
        """The first process's result. If any process fails, all raise, so that none is left waiting."""
        if self.count == 1:
            return action()
        _pause_at_exit()
        outcomes: list[Any] = [None] * self.count
        try:
            result = action()
        except Exception as error:
            distributed.all_gather_object(outcomes, (None, self._message(error)))
            raise
        distributed.all_gather_object(outcomes, (result, None))
        for _, message in outcomes:
            if message is not None:
                raise CycleCoTError(message)
        return outcomes[0][0]

    def _message(self, error: Exception) -> str:
        return str(error) if isinstance(error, CycleCoTError) else f"Process {self.index} failed with {error!r:.300}."
