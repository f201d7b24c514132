"""`cyclecot predict` as a function."""

import logging
import os
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ...model.errors import CycleCoTError
from ..data import BENCHMARKS, DataArguments, Example, Record, word_problems
from ..data.questions import load_questions
from ..data.records import Uncomputed
from ..evaluation.controls import OWN
from ..evaluation.folder import claim_folder
from ..evaluation.predictions import Line, vote
from ..evaluation.runner import (
    answer_all,
    encode_questions,
    examples_digest,
    record_answers,
)
from ..generation.arguments import GenerationArguments
from ..generation.decoding import Completion
from ..generation.loading import Reasoner, task_settings
from ..scoring.scorer import read_answer
from ..system.flags import fill
from ..system.storage import check_can_be_folder
from ..system.tables import check_writable, write_table
from .answering import GROUPS, flags_and_rows, named, reasoner_of

logger = logging.getLogger(__name__)

ADDED = ("completion", "prediction")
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
        output: A .csv, .jsonl or .parquet file to write. With it, the same call resumes after a kill.
        **settings: The command's other flags.

    Returns:
        The rows in their order, each with `completion` and `prediction`.

    Example:
        >>> [row] = predict("cyclecot-model", ["What is 2 + 3?"], max_new_tokens=8)
    """
    flags, rows = flags_and_rows(settings, dataset, GROUPS, NOT_FOR_PREDICTIONS)
    generation, args, model = fill(GenerationArguments, flags), fill(DataArguments, flags), named(model)
    path = None if output is None else _checked_output(Path(output).expanduser(), args.dataset, overwrite)
    trained = task_settings(model, settings.get("revision"))
    records, examples = load_questions(args, trained, rows)
    asked, reasoner = [example for example in examples if example.question], reasoner_of(model, flags)
    with (
        tempfile.TemporaryDirectory() if path is None else nullcontext(f"{path}.unfinished") as folder,
        reasoner.with_prompt(args),
    ):
        lines = _answer(reasoner, asked, generation, Path(folder), overwrite)
        kind, labels = args.answer_kind or _kind_of(trained), trained.get("answer_labels")
        is_free = (kind, trained.get("target_format")) == ("text", "verbatim")
        kind = "reply" if is_free else kind
        answers = {one.id: _vote(line, one, kind, labels) for one, line in zip(asked, lines, strict=True)}
        table = _with_answers(records, [answers.get(example.id, (None, None)) for example in examples])
        if path is not None:
            write_table(path, table, like=Path(args.dataset).expanduser())
            shutil.rmtree(folder)
    if cut_off := sum(line["cut_off"] for line in lines):
        logger.warning("%d of the answers were cut off. Raise --max_new_tokens for more.", cut_off)
    if missing := sum(prediction is None for _, prediction in answers.values()):
        logger.warning("%d of the completions give no answer of the kind %s, and have no prediction.", missing, kind)
    return table


def _checked_output(path: Path, dataset: str, overwrite: bool) -> Path:
    check_writable(path)
    check_can_be_folder(path.parent)
    if path.resolve() == Path(dataset).expanduser().resolve():
        raise CycleCoTError(f"{path} is the dataset itself. Choose another --output.")
    if path.exists() and not overwrite:
        raise CycleCoTError(f"{path} already exists. Choose another --output, or replace it with --overwrite.")
    return path


def _answer(
    reasoner: Reasoner, examples: list[Example], args: GenerationArguments, folder: Path, overwrite: bool
) -> list[Line]:
    """One line for each example. `folder` holds those that are finished."""
    prompts = encode_questions(reasoner, examples, args, "The question in")
    OWN.check(reasoner, examples, args)
    numbered = [Example(one.prompt, "", id=str(number), history=one.history) for number, one in enumerate(examples)]
    prompts = {new.id: prompts[old.id] for new, old in zip(numbered, examples, strict=True)}  # the file may move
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
        answers = answer_all(reasoner, prompts, thoughts, keys, finished, args)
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


def _with_answers(records: list[Record], answers: list[tuple[Any, Any]]) -> list[dict[str, Any]]:
    names, renamed = {name for record in records for name in record.fields}, {}
    for name in names & {*ADDED}:
        renamed[name] = next(new for count in range(1, 99) if (new := "original_" * count + name) not in names)
        logger.warning("Note: The rows' own column %r is kept as %r.", name, renamed[name])
    return [
        {
            renamed.get(name, name): None if isinstance(cell, Uncomputed) else cell
            for name, cell in record.fields.items()
        }
        | dict(zip(ADDED, answer, strict=True))
        for record, answer in zip(records, answers, strict=True)
    ]
