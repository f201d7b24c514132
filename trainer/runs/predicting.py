"""`cyclecot predict` as a function."""

import itertools
import json
import logging
import os
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ...model.prompts import Prompt
from ..data import BENCHMARKS, DataArguments, Example, word_problems
from ..data.questions import load_questions
from ..data.records import Original
from ..data.tables import unused_name
from ..evaluation.controls import OWN
from ..evaluation.folder import SETTINGS_FILE, claim_folder
from ..evaluation.predictions import PREDICTIONS_FILE, Line, vote
from ..evaluation.runner import answer_all, examples_digest, record_answers
from ..generation.arguments import GenerationArguments
from ..generation.decoding import Completion
from ..generation.loading import Reasoner, task_settings
from ..scoring.scorer import read_answer
from ..system.flags import fill
from ..system.storage import check_can_be_folder
from ..system.tables import check_writable, without_formats, write_table
from .answering import GROUPS, flags_and_rows, named, reasoner_of

logger = logging.getLogger(__name__)

NOT_FOR_PREDICTIONS = (
    *("sampling_seeds", "eval_dataset", "answer_column", "rationale_column", "id_column", "decimal_mark"),
    *("test_size", "target_format"),
)


def predict(
    model: Any, dataset: Any, output: str | os.PathLike | None = None, *, overwrite: bool = False, **settings: Any
) -> list[dict[str, Any]]:
    """Do what `cyclecot predict` does: answer rows that have no gold answer.

    Args:
        model: As for [`evaluate`].
        dataset: The same, or a list of questions.
        output: A .csv, .xlsx, .jsonl or .parquet file to write. With it, the same call resumes after a kill.
        **settings: The command's other flags.

    Returns:
        The rows in their order, each with `completion` and `prediction`, and `problem` if any has no answer.

    Example:
        >>> [row] = predict("cyclecot-model", ["What is 2 + 3?"], max_new_tokens=8)
    """
    flags, rows = flags_and_rows(settings, dataset, GROUPS, NOT_FOR_PREDICTIONS)
    generation, args, model = fill(GenerationArguments, flags), fill(DataArguments, flags), named(model)
    path = None if output is None else _checked_output(Path(output).expanduser(), args.dataset, overwrite)
    trained, original = task_settings(model, settings.get("revision")), Original()
    records, examples = load_questions(args, trained, rows, original)
    original.rows = original.rows or [record.fields for record in records]
    if path is not None:
        check_writable(path, original.rows, original.top)
    kind, labels = args.answer_kind or _kind_of(trained), trained.get("answer_labels")
    if (kind, trained.get("target_format")) == ("text", "verbatim"):
        kind = "reply"
    reasoner = reasoner_of(model, flags).with_prompt(args)
    with tempfile.TemporaryDirectory() if path is None else nullcontext(_unfinished_folder(path)) as folder:
        prompts = _encode(reasoner, examples, generation, original.problems)
        lines = _answer(reasoner, examples, prompts, generation, Path(folder), overwrite)
        answers = {
            place: _vote(line, examples[place], kind, labels) for place, line in zip(prompts, lines, strict=True)
        }
        table = _with_answers(original, answers)
        if path is not None:
            write_table(path, table, Path(args.dataset).expanduser(), original.top)
            _remove_own_files(Path(folder))
    if cut_off := sum(line["cut_off"] for line in lines):
        logger.warning("%d of the answers were cut off. Raise --max_new_tokens for more.", cut_off)
    if missing := sum(prediction is None for _, prediction in answers.values()):
        logger.warning("%d of the completions give no answer of the kind %s, and have no prediction.", missing, kind)
    return without_formats(table)


def _checked_output(path: Path, dataset: str, overwrite: bool) -> Path:
    check_writable(path)
    check_can_be_folder(path.parent)
    if path.resolve() == Path(dataset).expanduser().resolve():
        raise CycleCoTError(f"{path} is the dataset itself. Choose another --output.")
    if path.exists() and not overwrite:
        raise CycleCoTError(f"{path} already exists. Choose another --output, or replace it with --overwrite.")
    return path


def _unfinished_folder(path: Path) -> Path:
    """The first name that is free, or that holds an earlier try's answers. Anything else there is the user's."""
    for number in itertools.count(1):
        folder = Path(f"{path}.unfinished" if number == 1 else f"{path}.unfinished-{number}")
        if not os.path.lexists(folder):
            break
        with suppress(OSError, ValueError, LookupError, TypeError):
            if list(json.loads((folder / SETTINGS_FILE).read_bytes())["data"]) == ["rows"]:  # `eval` stores more
                break
    return folder


def _remove_own_files(folder: Path) -> None:
    for name in (PREDICTIONS_FILE, SETTINGS_FILE):
        (folder / name).unlink()
    with suppress(OSError):  # the user has put something there
        folder.rmdir()


def _encode(
    reasoner: Reasoner, examples: list[Example], args: GenerationArguments, problems: dict[int, str]
) -> dict[int, Prompt]:
    """The prompts of the rows that can be answered, by their places. The others' causes are added to `problems`."""
    prompts = {}
    for place, example in enumerate(examples):
        if not example.question:
            problems.setdefault(place, "the question is empty.")
        if place not in problems:
            try:
                prompts[place] = reasoner.encode(example.prompt, args.max_new_tokens, example.history)
            except CycleCoTError as error:
                problems[place] = str(error)
    if problems:
        first = f"{examples[min(problems)].id}: {problems[min(problems)]}"
        if not prompts:
            raise CycleCoTError(f"No row can be answered. {first}")
        logger.warning("%d of the rows get no answer, and the column problem says why. %s", len(problems), first)
    return prompts


def _answer(
    reasoner: Reasoner,
    examples: list[Example],
    prompts: dict[int, Prompt],
    args: GenerationArguments,
    folder: Path,
    overwrite: bool,
) -> list[Line]:
    """One line for each prompt. `folder` holds those that are finished."""
    asked = [examples[place] for place in prompts]
    OWN.check(reasoner, asked, args)
    numbered = [Example(one.prompt, "", id=str(number), history=one.history) for number, one in enumerate(asked)]
    by_id = {str(number): ids for number, ids in enumerate(prompts.values())}  # numbers, since the file may move
    keys = [(example.id, args.seeds[0]) for example in numbered]
    settings = {
        "data": {"rows": examples_digest(numbered)},
        "generation": args.decisive(),
        "model": reasoner.describe(),
    }

    def line(name: str, samples: list[Completion]) -> Line:
        texts, tokens = [one.text for one in samples], [one.tokens for one in samples]
        own = {"samples": texts, "sample_tokens": tokens, "cut_off": any(one.cut_off for one in samples)}
        return {"id": name, "answer": "", "kind": "", "completion": texts[0], **own}

    with claim_folder(folder, settings, overwrite, "--output") as earlier:
        finished = {(one["id"], args.seeds[0]): one for one in earlier}
        thoughts = OWN.thoughts(reasoner, numbered, always=bool(args.thought_noise))
        answers = answer_all(reasoner, by_id, thoughts, keys, finished, args)
        new = (line(name, samples) | {"seed": seed} for (name, seed), samples in answers)
        return record_answers(folder, keys, finished, new)


def _kind_of(trained: dict[str, Any]) -> str:
    """A checkpoint of format 1 or 2 records only its task's name."""
    tasks = {name: benchmark.task for name, benchmark in BENCHMARKS.items()} | {"word_problems": word_problems.TASK}
    task = tasks.get(trained.get("task_name") or "")
    return trained.get("answer_kind") or (task.kind if task else "text")


def _vote(line: Line, example: Example, kind: str, labels: list[str] | None) -> tuple[str, str | None]:
    """The first completion that gives the commonest prediction, and that."""
    kind, choices = ("choice", example.choices) if example.choices else (kind, labels if kind == "label" else None)
    predictions = [read_answer(text, kind, choices) for text in line["samples"]]
    winner = vote(predictions)
    return line["samples"][winner], predictions[winner]


def _with_answers(original: Original, answers: dict[int, tuple[str, str | None]]) -> list[dict[str, Any]]:
    added = ["completion", "prediction", "problem"] if original.problems else ["completion", "prediction"]
    names = list({name: None for row in original.rows for name in row})
    renamed = {name: unused_name(name, names) for name in added if name in names}
    for name, new in renamed.items():
        logger.warning("Note: The rows' own column %r is kept as %r.", name, new)
        if original.top:
            original.top[-1][names.index(name)] = new
    table = []
    for place, row in enumerate(original.rows):
        cells = *answers.get(place, (None, None)), original.problems.get(place)
        own = {renamed.get(name, name): cell for name, cell in row.items()}
        table.append(own | dict(zip(added, cells, strict=False)))
    return table
