"""`cyclecot predict` as a function."""

import itertools
import json
import logging
import os
import tempfile
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import pandas

from ...model.errors import CycleCoTError
from ...model.prompts import Prompt
from ..data import BENCHMARKS, DataArguments, Example, word_problems
from ..data.questions import load_questions
from ..data.records import Original
from ..data.tables import unused_name
from ..evaluation.controls import OWN
from ..evaluation.folder import SETTINGS_FILE, claim_folder
from ..evaluation.predictions import PREDICTIONS_FILE, Line, vote
from ..evaluation.runner import Key, answer_all, confidence_in, examples_digest, record_answers, requests_for, written
from ..generation.arguments import GenerationArguments
from ..generation.constraints import Constraint, constraint_of
from ..generation.decoding import Completion, Request
from ..generation.loading import Reasoner, task_settings
from ..generation.probabilities import answer_probabilities
from ..scoring.scorer import WITH_LABELS, read_answer
from ..system.flags import fill
from ..system.storage import check_can_be_folder
from ..system.tables import check_writable, without_formats, write_table
from .answering import GROUPS, flags_and_rows, named, reasoner_of

logger = logging.getLogger(__name__)

NOT_FOR_PREDICTIONS = (
    *("sampling_seeds", "eval_dataset", "answer_column", "rationale_column", "id_column", "decimal_mark"),
    *("test_size", "target_format", "replies"),
)
NOT_FOR_PROBABILITIES = ("temperature", "top_p", "num_samples", "thought_noise", "constrain", "json_schema", "server")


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
        The rows in their order, each with `completion` and `prediction`, with `confidence` where the answers are
        constrained, and with `problem` if any has no answer.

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
    kind = args.answer_kind or _kind_of(trained)
    if generation.schema is not None:
        kind = "json"
    elif (kind, trained.get("target_format")) == ("text", "verbatim"):
        kind = "reply"
    reasoner = reasoner_of(model, flags).asked_for(generation.schema).with_prompt(args)
    with tempfile.TemporaryDirectory() if path is None else nullcontext(_unfinished_folder(path)) as folder:
        prompts = _encode(reasoner, examples, generation, original.problems)
        asked = [replace(examples[place], id=str(number)) for number, place in enumerate(prompts)]  # the file may move
        lines = _answer(reasoner, asked, list(prompts.values()), kind, generation, Path(folder), overwrite)
        answers = dict(zip(prompts, lines, strict=True))
        for place, line in answers.items():
            if "confidence" in line and line["cut_off"] and line["prediction"] is None:
                original.problems[place] = "the answer was cut off. Raise --max_new_tokens."
        table = _with_answers(original, answers)
        if path is not None:
            write_table(path, table, Path(args.dataset).expanduser(), original.top)
            _remove_own_files(Path(folder))
    if cut_off := sum(line["cut_off"] for line in lines):
        logger.warning("%d of the answers were cut off. Raise --max_new_tokens for more.", cut_off)
    if missing := sum(line["prediction"] is None for line in lines):
        logger.warning("%d of the completions give no answer of the kind %s, and have no prediction.", missing, kind)
    return without_formats(table)


def predict_proba(model: Any, dataset: Any, **settings: Any) -> pandas.DataFrame:
    """The probability of each label or option, calibrated as `confidence` is.

    Args:
        model, dataset, **settings: As for [`predict`], but greedy and with no server.

    Returns:
        A row for each question and a column for each label. A row adds up to 1, and holds its prediction's
        `confidence`. One that cannot be answered holds NaN.

    Example:
        >>> rows = [{"question": "Which is a fruit?", "choices": ["pear", "pier"]}]
        >>> chances = predict_proba("cyclecot-model", rows, max_new_tokens=32)["A"]
    """
    flags, rows = flags_and_rows(settings, dataset, GROUPS, (*NOT_FOR_PREDICTIONS, *NOT_FOR_PROBABILITIES))
    generation, args, model = fill(GenerationArguments, flags), fill(DataArguments, flags), named(model)
    trained, original = task_settings(model, settings.get("revision")), Original()
    examples = load_questions(args, trained, rows, original)[1]
    reasoner = reasoner_of(model, flags).with_prompt(args)
    constraint = _constraint(reasoner, examples, args.answer_kind or _kind_of(trained), generation)
    if constraint is None or constraint.grammar():
        raise CycleCoTError("predict_proba is for a task with one label or option for each row. Use predict.")
    requests = {
        place: Request(prompt, 0, constraint=own)
        for place, prompt in _encode(reasoner, examples, generation, original.problems).items()
        if (own := constraint.for_question(examples[place]))
    }
    chances = answer_probabilities(reasoner, list(requests.values()), generation, constraint.temperature)
    table = pandas.DataFrame([dict(enumerate(row)) for row in chances], list(requests)).fillna(0.0)
    table.columns = [*(constraint.answers or ascii_uppercase)][: table.shape[1]]
    return table.reindex(range(len(examples)))


def _constraint(reasoner: Reasoner, examples: list[Example], kind: str, args: GenerationArguments) -> Constraint | None:
    return constraint_of(reasoner.config, args, "choice" if any(one.choices for one in examples) else kind)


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
    asked: list[Example],
    prompts: list[Prompt],
    kind: str,
    args: GenerationArguments,
    folder: Path,
    overwrite: bool,
) -> list[Line]:
    """One line for each example, whose id is its number. `folder` holds those that are finished."""
    OWN.check(reasoner, asked, args)
    config, keys = reasoner.config, [(example.id, args.seeds[0]) for example in asked]
    constraint = _constraint(reasoner, asked, kind, args)
    labels = config.answer_labels if kind in WITH_LABELS else None
    settings = {
        "data": {"rows": examples_digest([Example(one.prompt, "", id=one.id, history=one.history) for one in asked])},
        "generation": args.decisive(),
        "model": reasoner.describe(),
        "constraint": constraint.describe() if constraint else {},
    }

    def voted(line: Line) -> Line:
        """With the first completion that gives the commonest prediction."""
        choices, texts = asked[int(line["id"])].choices, line.get("samples") or [line["completion"]]
        reading = ("choice", choices) if choices and not args.schema else (kind, labels)
        predictions = [read_answer(text, *reading) for text in texts]
        return line | {"completion": texts[winner := vote(predictions)], "prediction": predictions[winner]}

    def new_line(key: Key, samples: list[Completion]) -> Line:
        line = voted({"id": key[0], "seed": key[1], "answer": "", "kind": "", **written(samples)})
        return line | confidence_in(line, samples)

    with claim_folder(folder, settings, overwrite, "--output") as earlier:
        finished = {(one["id"], args.seeds[0]): voted(one) for one in earlier}
        thoughts = OWN.thoughts(reasoner, asked, always=bool(args.thought_noise))
        requests = requests_for(
            asked, {one.id: ids for one, ids in zip(asked, prompts, strict=True)}, constraint, thoughts
        )
        answers = answer_all(reasoner, requests, keys, finished, args)
        return record_answers(folder, keys, finished, itertools.starmap(new_line, answers))


def _kind_of(trained: dict[str, Any]) -> str:
    """A checkpoint of format 1 or 2 records only its task's name."""
    tasks = {name: benchmark.task for name, benchmark in BENCHMARKS.items()} | {"word_problems": word_problems.TASK}
    task = tasks.get(trained.get("task_name") or "")
    return trained.get("answer_kind") or (task.kind if task else "text")


def _with_answers(original: Original, answers: dict[int, Line]) -> list[dict[str, Any]]:
    added = ["completion", "prediction"]
    if any("confidence" in line for line in answers.values()):
        added.append("confidence")
    if original.problems:
        added.append("problem")
    names = list({name: None for row in original.rows for name in row})
    renamed = {name: unused_name(name, names) for name in added if name in names}
    for name, new in renamed.items():
        logger.warning("Note: The rows' own column %r is kept as %r.", name, new)
        if original.top:
            original.top[-1][names.index(name)] = new
    table = []
    for place, row in enumerate(original.rows):
        cells = answers.get(place, {}) | {"problem": original.problems.get(place)}
        own = {renamed.get(name, name): cell for name, cell in row.items()}
        table.append(own | {name: cells.get(name) for name in added})
    return table
