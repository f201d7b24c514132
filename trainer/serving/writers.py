"""Who writes a job's tokens: the continuous batch, `generate` for a base that cannot join one, or a vLLM server."""

import logging
import traceback
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import torch
from accelerate.utils.memory import clear_device_cache

from ...model.errors import CycleCoTError
from ..generation.batch import Batch, Question, Sample, probe
from ..generation.cuda_graph import is_on_one_gpu
from ..generation.decoding import Choosing, choose
from ..generation.loading import Reasoner
from ..generation.plain_engine import call_generate
from ..generation.probe import probing
from ..generation.row_model import RowModel
from ..generation.thinking import think
from ..system.memory import is_out_of_memory
from .jobs import Job
from .served import as_embeddings, decoding_of
from .server import Server

logger = logging.getLogger(__name__)

KEPT_POSITIONS = 512  # a cache with longer rows is let go once no request runs


def explained(error: Exception) -> CycleCoTError:
    """What the caller is told. The log gets the place of a fault, and not its message, which may quote a prompt."""
    if isinstance(error, CycleCoTError):
        return CycleCoTError(str(error))  # without the traceback, which holds tensors
    if is_out_of_memory(error):
        return CycleCoTError("Memory ran out for this request alone. Shorten it.")
    logger.error(
        "A request failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    )
    return CycleCoTError(f"This request failed with {type(error).__name__}. See the server's log.")


class Writer:
    """The plain one, which serves every base: one job at a time."""

    @property
    def room(self) -> int:
        """How many jobs it can take now."""
        return 1

    @property
    def is_busy(self) -> bool:
        """Whether it needs a `step`."""
        return False

    def add(self, job: Job) -> None:
        def is_over(ids: Any, scores: Any, **_: Any) -> Any:
            job.write(ids[0, -1:].tolist())
            return torch.tensor([job.future.done()], device=ids.device)

        options: dict[str, Any] = {"logits_processor": [Choosing([job.chooser])], "stopping_criteria": [is_over]}
        options |= {} if job.thoughts is None else {"thoughts": [job.thoughts]}
        try:
            call_generate(job.reasoner, [job.request.prompt], max_new_tokens=job.args.max_new_tokens, **options)
        except Exception as error:
            job.fail(explained(error))

    def step(self) -> None:
        pass

    def close(self) -> None:
        pass


class BatchWriter(Writer):
    def __init__(self, tasks: Collection[Reasoner], size: int, max_length: int) -> None:
        self.size, self.jobs = size, dict[Sample, Job]()
        with probing():
            base = RowModel(next(iter(tasks)).base, max_length, prepack=True)
            prefixes = {task: tuple(task.prompts.shared_prefix()) for task in tasks}
            starts = {ids: base.start(list(ids)) for ids in set(prefixes.values())}
            self.starts = {task: starts[ids] for task, ids in prefixes.items()}
            for task in {task.config.thought_layers: task for task in reversed([*tasks])}.values():
                prompt = task.encode("Why?", 0)
                thoughts = think(task.model, [prompt]) if prompt.slots else []
                probe(base, Question(task, prompt, self.starts[task], partial(thoughts.__getitem__, 0)))
        base.replays = is_on_one_gpu(base.model)
        self.batch = Batch(base, size)

    @property
    def room(self) -> int:
        return 0 if self.batch.waiting else max(self.batch.size - len(self.jobs), 0)

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs)

    def add(self, job: Job) -> None:
        sample = Sample(Question(job.reasoner, job.request.prompt, self.starts[job.reasoner], lambda: job.thoughts))
        self.jobs[sample] = job
        self.batch.waiting.append(sample)

    def step(self) -> None:
        batch, failure = self.batch, None
        try:
            self._write(batch.admit())
        except Exception as error:
            failure = explained(error)
        if failure:  # smaller batches find the request that is at fault, or a size that fits
            if len(running := batch.running) == 1:
                self.jobs[running[0]].fail(failure)
            batch.size = max(len(running) // 2, 1)
            logger.warning("A step of %d requests failed. Continuing with %d at once.", len(running), batch.size)
            batch.empty()
            clear_device_cache(garbage_collection=True)
        for sample in [sample for sample, job in self.jobs.items() if job.future.done()]:
            del self.jobs[sample]
            batch.release(sample)
            batch.size = min(batch.size + 1, self.size)
        if not self.jobs and batch.base.cache.capacity > KEPT_POSITIONS:
            batch.empty()

    def _write(self, samples: list[Sample]) -> None:
        scores, jobs = self.batch.logits(), [self.jobs[sample] for sample in samples]
        if not all(finite := scores.amax(dim=-1).isfinite().tolist()):
            for job in (job for job, is_finite in zip(jobs, finite, strict=True) if not is_finite):
                job.fail(CycleCoTError("The model's scores are not finite. Serve it with --dtype float32."))
            return self.batch.empty()  # such a row would spoil the next sample that takes it
        for sample, job, tokens in zip(samples, jobs, choose(scores, [job.chooser for job in jobs]), strict=True):
            sample.append(tokens)
            job.write(tokens)


class RemoteWriter(Writer):
    def __init__(self, server: Server, size: int) -> None:
        self.server, self.size, self.threads = server, size, ThreadPoolExecutor(size)

    @property
    def room(self) -> int:
        return self.size

    def add(self, job: Job) -> None:
        self.threads.submit(self._forward, job)

    def close(self) -> None:
        self.threads.shutdown()

    def _forward(self, job: Job) -> None:
        if job.future.done():
            return
        request = job.request
        try:
            decoding = decoding_of(job.reasoner, job.args, request.seed, request.constraint, job.chooser.top_logprobs)
            embeddings = as_embeddings(job.reasoner, request.prompt, job.thoughts)
            with closing(self.server.stream(embeddings, decoding)) as chunks:  # vLLM stops when its client has gone
                for chunk in chunks:
                    job.chooser.odds += chunk.odds
                    job.write(chunk.tokens)
                    if job.future.done():
                        return
            job.finish(chunk.is_cut_off)
        except Exception as error:
            job.fail(explained(error))
