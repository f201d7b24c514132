"""Many tasks on one base: requests come from any thread, and one thread of its own runs the models."""

import logging
import os
import secrets
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, fields, replace
from typing import Any, Self
from weakref import WeakSet

from ...configuration_cyclecot import check_count
from ...model.backbones import context_length
from ...model.errors import CycleCoTError
from ...model.prompts import Prompt
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data.example import Message
from ..generation.arguments import GenerationArguments
from ..generation.decoding import Request
from ..generation.loading import LoadArguments, Reasoner
from ..generation.probe import UnsupportedModelError
from ..generation.single_answer import constraint_for
from ..generation.thinking import MixedThinker
from ..system.flags import flag, suggestion
from .embeddings_only import WithoutBase
from .jobs import Job, Listener, Reply
from .served import ServerArguments, check_server, last_question, server_for
from .tasks import load_tasks
from .writers import BatchWriter, RemoteWriter, Writer, explained

logger = logging.getLogger(__name__)


class BusyError(CycleCoTError):
    """The queue is full."""


class TooLongError(CycleCoTError):
    """A prompt and its answer would pass `max_length`."""


@dataclass
class EngineArguments:
    batch_size: int = flag(32, "How many requests are answered at once (default 32).")
    max_queue: int = flag(256, "How many more may wait (default 256).")
    max_length: int = flag(2048, "The most tokens of a prompt and its answer together (default 2048).")
    constrain: bool = flag(True, "Keep answers to each task's labels, options or schema (default true).", nargs="?")

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("max_queue", 0), ("max_length", 2)):
            check_count(f"--{name}", getattr(self, name), least)


class CycleCoTEngine:
    """Loads checkpoints on one base, and answers all their requests in one continuous batch. Threads may share it.

    Args:
        models: Each task's name, and its folder or Hub id. The bare base is added under its own name.
        **settings: The flags of `cyclecot serve`, such as `batch_size`, `dtype` and `server`.

    Example:
        >>> with CycleCoTEngine({"sums": "cyclecot-model"}) as engine:
        ...     reply = engine.submit("sums", "What is 2 + 3?", 8).result()
    """

    def __init__(self, models: Mapping[str, str | os.PathLike], **settings: Any) -> None:
        groups: Any = (EngineArguments, LoadArguments, ServerArguments)
        known = [item.name for group in groups for item in fields(group)]
        if unknown := settings.keys() - set(known):
            raise CycleCoTError(f"There is no setting {min(unknown)}. {suggestion(min(unknown), known)}")
        if not isinstance(models, Mapping) or not models:
            raise CycleCoTError('Give the models by their names, as in {"tickets": "./out"}.')
        self.args, loading, serving = (
            group(**{item.name: settings[item.name] for item in fields(group) if item.name in settings})
            for group in groups
        )
        self.unfinished = 0  # requests that run or wait
        self._waiting: deque[Job] = deque()
        self._jobs: WeakSet[Job] = WeakSet()
        self._changed, self.is_closed = threading.Condition(), False
        # The thread also loads: OpenMP gives each thread that computes a team, and two teams slow each other down.
        loaded: Future[None] = Future()
        sources = {name: os.fspath(model) for name, model in models.items()}
        self._thread = threading.Thread(target=self._run, args=(loaded, sources, loading, serving), daemon=True)
        self._thread.start()
        loaded.result()

    @property
    def models(self) -> list[str]:
        return list(self._tasks)

    def submit(
        self,
        model: str,
        question: str | list[Message],
        max_new_tokens: int | None = None,
        *,
        temperature: float = 0,
        top_p: float = 1,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        top_logprobs: int | None = None,
        json_schema: dict[str, Any] | None = None,
        constrain: bool | None = None,
        on_text: Listener | None = None,
    ) -> Future[Reply]:
        """Start an answer. Cancelling the future frees its row.

        Args:
            model: One of `models`.
            question: Plain text, or a chat's messages.
            max_new_tokens: By default 512, or as many as `max_length` leaves.
            temperature, top_p, seed: For sampling. A temperature of 0 is greedy.
            stop: Texts before which the answer ends.
            top_logprobs: Give each token's log-probability, and that many of the likeliest others.
            json_schema: In place of the task's own labels or schema. `constrain=False` decodes freely.
            on_text: Is called, in the engine's thread, with each new piece and its log-probabilities.
        """
        if model not in self._tasks:
            raise CycleCoTError(f"There is no model {model!r:.100}. Choose from: {', '.join(self._tasks)}.")
        self._count(1)
        try:
            task, (text, history) = self._tasks[model], last_question(question)
            prompt, count = self._encode(task, text, history, max_new_tokens)
            if json_schema == {"type": "object"}:
                json_schema = task.config.json_schema or json_schema
            is_constrained = json_schema is not None or (self.args.constrain if constrain is None else constrain)
            options: dict[str, Any] = {"constrain": is_constrained, "json_schema": json_schema}
            args = GenerationArguments(count, temperature=temperature, top_p=top_p if temperature else 1, **options)
            constraint = constraint_for(task, text, args)
            if constraint and json_schema is not None:
                constraint = replace(constraint, is_bare=True)
            request = Request(prompt, secrets.randbits(63) if seed is None else seed, constraint=constraint)
            job = Job(task, request, args, [stop] if isinstance(stop, str) else stop, top_logprobs, on_text)
        except BaseException:
            self._count(-1)
            raise
        job.future.add_done_callback(lambda _: self._count(-1))
        with self._changed:
            self._jobs.add(job)
            self._waiting.append(job)
            self._changed.notify()
        return job.future

    def close(self) -> None:
        """Finish the requests that were submitted, and take no more."""
        with self._changed:
            self.is_closed = True
            self._changed.notify()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _count(self, change: int) -> None:
        with self._changed:
            if change > 0 and self.is_closed:
                raise CycleCoTError("This engine is closed. Start another.")
            if self.unfinished + change > self.args.batch_size + self.args.max_queue:
                raise BusyError(f"The queue of {self.args.max_queue} requests is full. Try again, or raise max_queue.")
            self.unfinished += change
            self._changed.notify()

    def _encode(self, task: Reasoner, text: str, history: list[Message], wanted: int | None) -> tuple[Prompt, int]:
        def room_after(length: int) -> int:
            if (room := self.max_length - length) < (wanted or 1):
                raise TooLongError(
                    f"The prompt has {length} tokens, and with {wanted or 1} new ones it passes the limit of "
                    f"{self.max_length}. Shorten it, or ask for fewer."
                )
            return room

        room_after(len(task.prompts.encode(text, history)))  # before the slower work of placing the slots
        room = room_after(len(prompt := task.encode(text, 0, history)))
        return prompt, min(room, GenerationArguments.max_new_tokens) if wanted is None else wanted

    # The rest runs in the engine's thread.

    def _run(self, loaded: Future[None], *sources: Any) -> None:
        try:
            writer = self._load(*sources)
        except BaseException as error:
            return loaded.set_exception(error)
        loaded.set_result(None)
        while not (self.is_closed and not self.unfinished):
            try:
                self._step(writer)
            except Exception as error:  # no smaller batch helps, as when the device is lost
                failure, writer = explained(error), Writer()
                with self._changed:
                    self.is_closed = True
                    for job in list(self._jobs):
                        job.fail(failure)
        writer.close()

    def _load(self, models: dict[str, str], loading: LoadArguments, serving: ServerArguments) -> Writer:
        server, size = server_for(loading, serving), self.args.batch_size
        self._tasks = load_tasks(models, loading, WithoutBase if server else CycleCoTForCausalLM)
        tasks = list(self._tasks.values())
        self.max_length = min(self.args.max_length, context_length(tasks[0].base) or self.args.max_length)
        self._thinker = MixedThinker(tasks, self.max_length)
        if server:
            check_server(server, tasks[0], serving.served_model)
            return RemoteWriter(server, size)
        try:
            return BatchWriter(tasks, size, self.max_length)
        except UnsupportedModelError as reason:
            logger.warning("The fast engine cannot serve this base: %s. Requests are answered one at a time.", reason)
            return Writer()

    def _step(self, writer: Writer) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or writer.is_busy or (self.is_closed and not self.unfinished))
            self._waiting = deque(job for job in self._waiting if not job.future.done())
            entering = [self._waiting.popleft() for _ in range(min(writer.room, len(self._waiting)))]
        self._think(entering)
        for job in entering:
            if not job.future.done():
                writer.add(job)
        if writer.is_busy:
            writer.step()

    def _think(self, jobs: list[Job]) -> None:
        jobs = [job for job in jobs if job.request.prompt.slots]
        try:
            all_thoughts = self._thinker([(job.reasoner, job.request.prompt) for job in jobs])
        except Exception as error:
            failure = explained(error)
        else:
            for job, thoughts in zip(jobs, all_thoughts, strict=True):
                job.thoughts = thoughts
            return
        if len(jobs) == 1:
            return jobs[0].fail(failure)
        for job in jobs:
            self._think([job])
