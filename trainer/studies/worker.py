"""Doing one task: training its run, scoring it, and recording each result as it comes."""

import logging
import shutil
import time
from dataclasses import asdict
from typing import Any

from ...model.checkpoint import WEIGHTS
from ..data import BENCHMARKS, Data, Example
from ..data.splits import question_key
from ..evaluation.controls import Control
from ..evaluation.folder import finished_lines
from ..evaluation.metrics import Metric
from ..evaluation.predictions import PREDICTIONS_FILE, read_predictions
from ..evaluation.results import SHARES
from ..evaluation.runner import encode_questions, evaluate_model, examples_to_score
from ..generation.loading import LoadArguments, Reasoner, load_reasoner
from ..runs.folder import RunFolder, settings_of
from ..runs.stages import data_of_run, load_model, train_model, training_rows
from ..system.hardware import hardware_name
from ..system.storage import lock_folder
from ..training.checkpoints import checkpoints
from .alignment import measure_alignment
from .folders import complete_folder
from .records import Records
from .runs import Scoring, Task
from .staleness import local_backbones, resolved

logger = logging.getLogger(__name__)

FEWEST_FAMILIES = 20
FIGURES = ("accuracy", "n", "ci_low", "ci_high", "answers", "no_answer", "cut_off", "tokens_per_answer")
OF_MEASURES = (*SHARES, "field_precision", "field_recall", "mean_confidence", "metric", "score", "score_is_corpus")
KEPT = (*FIGURES, *OF_MEASURES, "seconds_per_answer", "thoughts", "generation", "constraint", "model", "versions")


def work(task: Task, records: Records) -> None:
    run, workplace = task.run, records.workplace(task.run)
    with lock_folder(workplace, "run"):
        flags, scorings = run.flags(workplace), task.missing(records.read(run))
        tests = {one.id: data_of_run(flags, one.data_arguments(run, flags), quiet=True) for one in task.scorings}
        rows: list[Example] = []
        validation: list[Example] = []
        records.update(run, local_backbones=local_backbones(run, flags) or None)
        if run.is_trained:
            data = data_of_run(flags, quiet=True)
            rows, validation = training_rows(flags, data)
            folder = RunFolder(flags, settings_of(flags, data.train_task, [rows, validation]))
            reasoner = Reasoner(load_model(flags, data, folder))
            folder.hold_to(reasoner.describe())
            for one in scorings:
                _check(reasoner, task, one, tests[one.id])
            if not folder.finished:  # also where only the record has come from another machine
                started, was_resumed, scorings = time.perf_counter(), folder.goes_on, list(task.scorings)
                trained = train_model(reasoner.model, flags, data, rows, validation, folder)
                seconds = None if was_resumed else round(time.perf_counter() - started)
                records.update(run, checkpoint_bytes=(workplace / WEIGHTS).stat().st_size)
                records.update(run, training_seconds=seconds, hardware=hardware_name(reasoner.model.device))
            outcome = folder.finished or trained
            outdated = _of_another_model(records.read(run), outcome)
            records.update(run, resolved=resolved(folder.settings, flags), **outcome, **outdated)
            scorings = list(task.scorings) if outdated else scorings
            for path in [*checkpoints(workplace), *folder.stages()]:
                shutil.rmtree(path)
        else:
            loading = LoadArguments(**asdict(flags.backbones), revision=flags.model.base_revision)
            reasoner = load_reasoner(flags.model.base_model, loading)
        for one in scorings:
            seen = [*rows, *validation] if one.split == "test" else rows
            _score(
                reasoner, task, one, tests[one.id], Control(one.thoughts, rows), one.load_metric(flags), seen, records
            )
        own = task.scorings[0].id if task.scorings else None
        complete_folder(workplace, own, tests[own].task if own else None, records.read(run), flags)
        records.update(run, error=None)


def _of_another_model(record: dict[str, Any], outcome: dict[str, Any]) -> dict[str, None]:
    """The parts to remove where a run was trained again and came out otherwise, as it may on other hardware."""
    before, now = (one.get("training", {}).get("validation_loss") for one in (record, outcome))
    if before == now or not record.get("scores"):
        return {}
    logger.warning("Training it again gave another model (loss %s, then %s), so its old scores go.", before, now)
    return {"scores": None, "alignment": None}


def _check(reasoner: Reasoner, task: Task, scoring: Scoring, data: Data) -> None:
    examples = examples_to_score(scoring.unseen_rows(data)[0], scoring.split, scoring.max_samples)
    Control(scoring.thoughts).check(reasoner, examples, scoring.generation_arguments(task.run))
    encode_questions(reasoner.with_task(data), examples, scoring.generation_arguments(task.run))


def _families(data: Data, split: str, examples: list[Example]) -> dict[str, str]:
    """A number for each question's story. Resampling only a few stories would give too narrow an interval."""
    benchmark = BENCHMARKS.get(data.task.card)
    if not (benchmark and benchmark.families):
        return {}
    family = benchmark.families(data.split(split))
    numbers: dict[str, int] = {}
    listed = [numbers.setdefault(family[example.id], len(numbers)) for example in examples]
    return {"families": " ".join(map(str, listed))} if len(numbers) >= FEWEST_FAMILIES else {}


def _score(
    reasoner: Reasoner,
    task: Task,
    scoring: Scoring,
    data: Data,
    control: Control,
    metric: Metric | None,
    seen: list[Example],
    records: Records,
) -> None:
    run, folder = task.run, records.workplace(task.run) / "scores" / scoring.id
    data, left_out = scoring.unseen_rows(data)
    examples, digest = examples_to_score(data, scoring.split, scoring.max_samples), scoring.metric_digest
    reasoner = reasoner.with_task(data)
    options: dict[str, Any] = {"split": scoring.split, "max_samples": scoring.max_samples, "metric": metric}
    options["left_out"], args = left_out, scoring.generation_arguments(run)
    results = evaluate_model(reasoner, data, args, folder, **options, control=control)
    trained_on = set(map(question_key, seen))
    score = {name: results[name] for name in KEPT if name in results} | {
        "correct": "".join(str(int(line["correct"])) for line in read_predictions(folder)),
        "examples_sha256": results["data"]["examples_sha256"],
        "also_in_training": sum(question_key(example) in trained_on for example in examples),
        "hardware": hardware_name(reasoner.model.device),
    }
    if args.schema_digest:
        score["json_schema"] = args.schema_digest
    if scoring.metric:
        score["metric_sha256"] = digest
    if metric and not metric.is_corpus:
        score["scores"] = " ".join(f"{line['score']:.6g}" for line in finished_lines(folder / PREDICTIONS_FILE))
    score |= _families(data, scoring.split, examples)
    records.add(run, "scores", scoring.id, score)
    if task.aligns(scoring):
        records.add(run, "alignment", scoring.id, measure_alignment(reasoner, examples))
