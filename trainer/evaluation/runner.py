"""Evaluating a model: examples to prompts, prompts to completions, completions to results."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch import Tensor
from tqdm.auto import tqdm

from ... import __version__
from ...model.errors import CycleCoTError
from ...model.prompts import Prompt
from ..data import Data, Example, Task
from ..generation.arguments import GenerationArguments
from ..generation.constraints import Constraint, constraint_on
from ..generation.decoding import Completion, Request
from ..generation.engines import generate_completions
from ..generation.loading import Reasoner
from ..scoring.scorer import SCORER_VERSION, WITH_LABELS, gold_answer
from ..system.sharding import is_sharded
from ..system.storage import check_can_be_folder, write_json, write_text
from ..system.tables import to_json_lines
from .cautions import describe_cut, too_few_rows
from .controls import OWN, Control, noise_like
from .folder import Settings, check_folder, claim_folder
from .metrics import Metric
from .predictions import PREDICTIONS_FILE, Line, score_predictions
from .results import FORMAT_VERSION, RESULTS_FILE, tally
from .shards import Processes

logger = logging.getLogger(__name__)

Key = tuple[str, int | None]  # an answer's question id and seed


def evaluate_model(
    reasoner: Reasoner,
    data: Data,
    args: GenerationArguments,
    output_dir: Path,
    *,
    split: str = "test",
    max_samples: int | None = None,
    overwrite: bool = False,
    control: Control = OWN,
    metric: Metric | None = None,
    left_out: int | None = None,
) -> dict[str, Any]:
    """Answer and score a split under the reasoner's instructions as they are, and return the results.

    `left_out` is the count that `unseen` gave with `data`.
    It writes `EVALUATION_FILES` in `output_dir`, and nothing else. Called again, it resumes where it stopped.
    In a process group, every process must call it: each answers a shard, the first writes, and all get the results.
    """
    processes, examples, output_dir = Processes(), examples_to_score(data, split, max_samples), Path(output_dir)
    keys = [(example.id, seed) for example in examples for seed in args.seeds]

    def write(new_lines: Iterable[Line]) -> dict[str, Any]:
        # Scored afresh and in the dataset's order, so that the files do not show where a run was broken.
        lines = score_predictions(record_answers(output_dir, keys, finished, new_lines))
        lines = [{name: value for name, value in line.items() if name != "score"} for line in lines]
        measured = metric.apply(lines) if metric else {}
        write_text(output_dir / PREDICTIONS_FILE, to_json_lines(lines))
        results = {
            "format_version": FORMAT_VERSION,
            **tally(lines),
            **measured,
            "trained_rows_left_out": left_out,
            "thoughts": control.name,
            "model": settings["model"],
            "data": data.describe()
            | describe_cut(data)
            | settings["data"]
            | {"split": split, "max_samples": max_samples},
            "notes": [*data.notes, *filter(None, [too_few_rows(data, examples, split)])],
            "generation": args.describe(),
            "constraint": settings["constraint"] or None,
            "device": str(reasoner.model.device),
            "versions": {"cyclecot": __version__, "scorer": SCORER_VERSION}
            | {name: version(name) for name in ("transformers", "torch")},
        }
        write_json(output_dir / RESULTS_FILE, results)
        return results

    reasoner = control.applied_to(reasoner)
    with ExitStack() as held:
        control.check(reasoner, examples, args)
        prompts = encode_questions(reasoner, examples, args)
        constraint = constraint_on(data, args, reasoner.config)
        settings = _settings(data, examples, args) | {"model": reasoner.describe() | control.describe()}
        settings["constraint"] = constraint.describe() if constraint else {}
        earlier = processes.on_main(lambda: held.enter_context(claim_folder(output_dir, settings, overwrite)))
        finished = {_key(line): line for line in earlier}
        together = is_sharded(reasoner.base)  # then every process must take part in every answer
        own = examples if together else examples[processes.index :: processes.count]
        shard = {example.id: example for example in own}
        has_work = any(key not in finished for key in keys)
        thoughts = control.thoughts(reasoner, examples, always=bool(args.thought_noise)) if has_work else {}
        requests = requests_for(examples, prompts, constraint, thoughts)
        answers = answer_all(reasoner, requests, [key for key in keys if key[0] in shard], finished, args)
        lines = (scored_line(shard[name], data.task, seed, samples) for (name, seed), samples in answers)
        return processes.pool((line for line in lines if not (together and processes.index)), write)


def check_evaluation(
    data: Data,
    args: GenerationArguments,
    output_dir: Path,
    *,
    split: str = "test",
    max_samples: int | None = None,
    overwrite: bool = False,
    metric: Metric | None = None,
) -> None:
    """Raise what `evaluate_model` would raise, as far as that is known before a model is loaded.

    In a process group, every process must call it, and only the first looks at the folder.
    """
    output_dir, examples = Path(output_dir), examples_to_score(data, split, max_samples)

    def check() -> None:
        check_can_be_folder(output_dir)
        if not overwrite:
            check_folder(output_dir, _settings(data, examples, args))

    Processes().on_main(check)
    if metric:
        metric.try_on(examples[0])
    if caution := too_few_rows(data, examples, split):
        logger.warning("Warning: %s", caution)


def examples_to_score(data: Data, split: str, max_samples: int | None) -> list[Example]:
    if max_samples is not None and max_samples < 1:
        raise CycleCoTError(f"--max_eval_samples must be at least 1, not {max_samples}.")
    examples = data.split(split, max_samples)
    if not examples:
        raise CycleCoTError(f"The {split} split of {data.task.name} is empty. Choose another split or dataset.")
    seen = set()
    for example in examples:
        if example.id in seen:
            raise CycleCoTError(f"Two questions have the id {example.id!r}. Give each its own, or remove the ids.")
        seen.add(example.id)
        try:
            gold_answer(example.answer, example.choices, data.task.kind)
        except CycleCoTError as error:
            raise CycleCoTError(f"Question {example.id}: {error}") from None
    return examples


def encode_questions(
    reasoner: Reasoner, examples: Sequence[Example], args: GenerationArguments, called: str = "Question"
) -> dict[str, Prompt]:
    """Each example's prompt, by its id. One that leaves no room for its answer is refused."""
    prompts = {}
    for example in examples:
        try:
            prompts[example.id] = reasoner.encode(example.prompt, args.max_new_tokens, example.history)
        except CycleCoTError as error:
            raise CycleCoTError(f"{called} {example.id}: {error}") from None
    return prompts


def examples_digest(examples: Sequence[Example]) -> str:
    return _digest([[one.id, one.prompt, *one.answers, *(one.history or ())] for one in examples]).hex()


def _settings(data: Data, examples: Sequence[Example], args: GenerationArguments) -> Settings:
    """What must stay the same for a run to resume. The batch size may change, and the data's file may move."""
    return {
        "data": {"kind": data.task.kind, "rows": len(examples), "examples_sha256": examples_digest(examples)},
        "generation": args.decisive(),
    }


def record_answers(folder: Path, keys: list[Key], earlier: dict[Key, Line], new_lines: Iterable[Line]) -> list[Line]:
    """Append each new line to the predictions as it comes, and give the lines of all `keys`."""
    finished = dict(earlier)
    if finished:
        logger.info("%s already holds %d of the %d answers.", folder, len(finished), len(keys))
    with (
        open(folder / PREDICTIONS_FILE, "a", encoding="utf-8") as file,
        tqdm(desc="Answering", unit="answer", total=len(keys), initial=len(finished)) as progress,
    ):
        try:
            for line in new_lines:
                finished[_key(line)] = line
                file.write(to_json_lines([line]))
                file.flush()
                progress.update()
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"{len(finished)} of {len(keys)} answers are in {folder}. Run the same command to resume."
            ) from None
    return [finished[key] for key in keys]


def requests_for(
    examples: Sequence[Example], prompts: dict[str, Prompt], constraint: Constraint | None, thoughts: dict[str, Tensor]
) -> dict[str, Request]:
    """By their ids. `answer_all` gives each sample its seed."""
    return {
        one.id: Request(prompts[one.id], 0, thoughts.get(one.id), constraint and constraint.for_question(one))
        for one in examples
    }


def answer_all(
    reasoner: Reasoner, asked: dict[str, Request], keys: list[Key], finished: dict[Key, Line], args: GenerationArguments
) -> Iterator[tuple[Key, list[Completion]]]:
    """Yield each unfinished answer's samples as soon as all of them are there."""
    places = [(key, sample) for key in keys for sample in range(args.num_samples)]
    requests, done = [], {}
    for index, (key, sample) in enumerate(places):
        seed, given = int.from_bytes(_digest([*key, sample])[:7]), asked[key[0]].thoughts
        if given is not None and args.thought_noise:
            given = given + args.thought_noise * noise_like(given, str(seed))
        forced: list[int] = []
        if key in finished:
            done[index], forced = _passes(finished[key], sample)
        requests.append(replace(asked[key[0]], seed=seed, thoughts=given, forced=forced))
    waiting: dict[Key, dict[int, Completion]] = defaultdict(dict)
    for index, completion in generate_completions(reasoner, requests, args, done):
        key, sample = places[index]
        waiting[key][sample] = completion
        if len(waiting[key]) == args.num_samples:
            yield key, [one for _, one in sorted(waiting.pop(key).items())]


def written(samples: list[Completion]) -> Line:
    """What a line of predictions holds of one answer's samples."""
    line: Line = {"completion": samples[0].text}
    if len(samples) > 1:
        line |= {"samples": [one.text for one in samples], "sample_tokens": [one.tokens for one in samples]}
    if any(one.forced for one in samples):
        line["forced"] = [list(one.forced) for one in samples]
    return line | {
        "cut_off": any(one.cut_off for one in samples),
        "tokens": sum(one.tokens for one in samples),
        "seconds": round(sum(one.seconds for one in samples), 6),
    }


def confidence_in(line: Line, samples: list[Completion]) -> Line:
    """That of the sample which won the line's vote, if it has one. It is 0 where no answer could be read."""
    confidence = next(one.confidence for one in samples if one.text == line["completion"])
    return {} if confidence is None else {"confidence": 0.0 if line["prediction"] is None else round(confidence, 6)}


def scored_line(example: Example, task: Task, seed: int | None, samples: list[Completion]) -> Line:
    line = {"id": example.id, **example.to_dict(), "kind": "json" if example.tool_calls else task.kind}
    if task.kind in WITH_LABELS:
        line["labels"] = task.labels
    if seed is not None:
        line["seed"] = seed
    [line] = score_predictions([line | written(samples)])
    return line | confidence_in(line, samples)


def _key(line: Line) -> Key:
    return line["id"], line.get("seed")


def _passes(line: Line, sample: int) -> tuple[int, list[int]]:
    """The number of a finished sample's tokens, or 0 where the line does not say, and the places of the forced ones."""
    try:
        length = line["sample_tokens"][sample] if "samples" in line else line["tokens"]
        return int(length), list(line["forced"][sample]) if "forced" in line else []
    except (LookupError, TypeError, ValueError):
        return 0, []


def _digest(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).digest()
