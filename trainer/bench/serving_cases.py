"""Timed serving: many clients ask at once, each for one short answer after another."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from statistics import median
from typing import Any, NamedTuple

import psutil

from ...configuration_cyclecot import CycleCoTConfig
from ...model.errors import CycleCoTError
from ..generation.loading import LoadArguments, Reasoner, load_reasoner
from ..generation.plain_engine import call_generate
from .limit import evaluation_limit
from .setup import Setup, now

TASKS, CLIENTS, ANSWER_TOKENS = 8, 32, 24
NAMES = [f"task{number}" for number in range(TASKS)]
OURS = ["-c", "import sys; from cyclecot.trainer.cli import main; sys.exit(main())", "serve"]
THEIRS = ["-m", "transformers.cli.transformers", "serve", "--trust-remote-code"]


class Timing(NamedTuple):
    seconds: float
    tokens: list[int]  # of each answer
    waits: list[float]  # for its first token


def write_tasks(setup: Setup, reasoner: Reasoner) -> dict[str, Any]:
    """Checkpoints with instructions of their own, and one that answers with the dataset's labels."""
    model = reasoner.model
    for role in ("base", "assistant") if setup.args.shapes else ():
        getattr(model, role).save_pretrained(setup.backbones[f"{role}_model"])
    model.config.update(dict.fromkeys(("answer_kind", "json_schema")))
    for number, name in enumerate(NAMES):
        model.config.base_instruction = f"You work at desk {number}. Explain step by step how to handle this."
        model.config.assistant_instruction = f"Think about what desk {number} should do."
        model.save_pretrained(setup.folder / name)
    model.config.update({"answer_kind": "label", "answer_labels": setup.task.labels, "bare_answers": True})
    model.save_pretrained(setup.folder / "labels")
    return {}


def _resident_gb(process: psutil.Process) -> float:
    """With its children: `transformers serve` keeps the model in one."""
    return sum(one.memory_info().rss for one in (process, *process.children(recursive=True))) / 1e9


class Endpoint:
    def __init__(self, process: subprocess.Popen, port: int, key: str) -> None:
        import openai

        self.process = process
        self.client: Any = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=key, max_retries=0)

    @property
    def gigabytes(self) -> float:
        return _resident_gb(psutil.Process(self.process.pid))

    def ask(
        self, models: Sequence[str], questions: Sequence[str], lengths: Sequence[int] = (), **options: Any
    ) -> Timing:
        def one(number: int) -> tuple[int, float]:
            started, first = time.perf_counter(), None
            for chunk in self.client.chat.completions.create(
                model=models[number % len(models)],
                messages=[{"role": "user", "content": questions[number]}],
                max_tokens=lengths[number] if lengths else ANSWER_TOKENS,
                **{"temperature": 0, "stream": True, "stream_options": {"include_usage": True}, **options},
            ):
                if first is None and not (chunk.choices and chunk.choices[0].delta.role):
                    first = time.perf_counter()
            return chunk.usage.completion_tokens, (first or started) - started

        started = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as clients:
            tokens, waits = map(list, zip(*clients.map(one, range(len(questions))), strict=True))
        return Timing(time.perf_counter() - started, tokens, waits)


@contextmanager
def _served(setup: Setup, program: list[str], names: list[str]) -> Iterator[Endpoint]:
    """A server in a process of its own, once it has answered."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, key = free.getsockname()[1], secrets.token_hex()
    device = "--device_map" if program is OURS else "--device", setup.args.loading_options()["device_map"]
    flags = ["--host", "127.0.0.1", "--port", str(port), "--dtype", setup.args.dtype, *device]
    command = [sys.executable, *program, *(f"./{name}" for name in names), *flags]
    options: dict[str, Any] = {"cwd": setup.folder, "env": os.environ | {"CYCLECOT_API_KEY": key}}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            else:
                raise CycleCoTError("A server of the benchmark did not start. Its message is above.")
            endpoint = Endpoint(process, port, key)
            endpoint.ask(names[:1] if program is OURS else [f"./{names[0]}"], ["Why?"], [2])
            yield endpoint
        finally:
            process.terminate()


def _figures(gigabytes: float, *timings: Timing) -> dict[str, Any]:
    return {
        "seconds": sum(timing.seconds for timing in timings),
        "answers": sum(len(timing.tokens) for timing in timings),
        "tokens": sum(sum(timing.tokens) for timing in timings),
        "first_token": median(wait for timing in timings for wait in timing.waits),
        "resident_gb": gigabytes,
    }


def _questions(setup: Setup, part: int = 1) -> list[str]:
    """The slower sides get a part of them, which still keeps all clients busy."""
    return [example.prompt for example in setup.test[: max(CLIENTS, len(setup.test) // part)]]


def mixed(setup: Setup) -> dict[str, Any]:
    """A server of all tasks and a server of one take turns, so that a drift of the machine meets both."""
    questions = _questions(setup)
    first, second = questions[::2], questions[1::2] or questions
    with _served(setup, OURS, NAMES[:1]) as one, _served(setup, OURS, NAMES) as all_tasks:
        further = (all_tasks.gigabytes - one.gigabytes) / (TASKS - 1)
        together = all_tasks.ask(NAMES, first)
        alone = [one.ask(NAMES[:1], half) for half in (first, second)]
        later = all_tasks.ask(NAMES, second)
        size = sum(path.stat().st_size for path in (setup.folder / NAMES[0]).iterdir()) / 1e9
        sides = {"mixed": _figures(all_tasks.gigabytes, together, later), "one": _figures(one.gigabytes, *alone)}
    ours = sides["mixed"]
    limit = evaluation_limit(setup.load(), setup.test, ours["tokens"])
    return {"sides": sides, "further_gb": further, "checkpoint_gb": size, "seconds": ours["seconds"], "limit": limit}


def labels(setup: Setup) -> dict[str, Any]:
    """Free decoding writes as many tokens as each label had, as a trained model would."""
    with _served(setup, OURS, ["labels"]) as server:
        kept = server.ask(["labels"], _questions(setup), [4 * ANSWER_TOKENS] * len(setup.test))
        free = server.ask(["labels"], _questions(setup), kept.tokens, extra_body={"constrain": False})
        sides = {"constrained": _figures(server.gigabytes, kept), "free": _figures(server.gigabytes, free)}
        return {"sides": sides, "labels": len(setup.task.labels or ())}


def transformers_serve(setup: Setup) -> dict[str, Any]:
    with _served(setup, THEIRS, NAMES[:1]) as server:
        timing = server.ask([f"./{NAMES[0]}"], _questions(setup, 4))
        return {"sides": {"transformers": _figures(server.gigabytes, timing)}}


def lora(setup: Setup) -> dict[str, Any]:
    """Adapters like those of the method lora, in full batches of the same prompts without slots, and with no HTTP."""
    from peft import LoraConfig, get_peft_model

    config = CycleCoTConfig.from_pretrained(setup.folder / NAMES[0])
    loading = LoadArguments(setup.args.dtype, setup.args.device_map, revision=config.base_revision)
    reasoner = load_reasoner(str(config.base_model), loading).with_settings(base_instruction=config.base_instruction)
    prompts = [reasoner.encode(question, ANSWER_TOKENS) for question in _questions(setup, 2)]
    adapter = LoraConfig(task_type="CAUSAL_LM", r=config.lora_rank, target_modules="all-linear")
    reasoner.model = get_peft_model(reasoner.model, adapter, NAMES[0], autocast_adapter_dtype=False)
    for name in NAMES[1:]:
        reasoner.model.add_adapter(name, adapter, autocast_adapter_dtype=False)
    reasoner.model.eval()

    def batch(start: int, size: int, length: int) -> Timing:
        rows, marks = prompts[start : start + size], [now()]
        options: dict[str, Any] = {"max_new_tokens": length, "min_new_tokens": length, "min_length": None}

        def mark(ids: Any, scores: Any) -> Any:
            marks.append(now())
            return scores

        options["logits_processor"] = [mark]
        call_generate(reasoner, rows, adapter_names=(NAMES * size)[: len(rows)], **options)
        return Timing(now() - marks[0], [length] * len(rows), [marks[1] - marks[0]] * len(rows))

    batch(0, 1, 2)
    timings = [batch(start, CLIENTS, ANSWER_TOKENS) for start in range(0, len(prompts), CLIENTS)]
    return {"sides": {"lora": _figures(_resident_gb(psutil.Process()), *timings)}}
