"""Train a model, score it, write its card, and push it if asked. `python trainer/run.py` is `cyclecot train`."""

import contextlib
import importlib.util
import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

if __name__ == "__main__":  # as a script: import this checkout as the package, and come back through its command
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]  # our modules would hide others
    spec = importlib.util.spec_from_file_location("cyclecot", here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["cyclecot"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["cyclecot"])
    sys.exit(importlib.import_module("cyclecot.trainer.cli").main(["train", *sys.argv[1:]]))

from ..backbones_cyclecot import LoadOptions
from ..errors_cyclecot import CycleCoTError
from . import dry_run, publishing
from .data import Data, Example, load_data
from .evaluation.arguments import GenerationArguments
from .evaluation.comparison import compare_controls, compare_predictions
from .evaluation.controls import Control
from .evaluation.intervals import shown_difference
from .evaluation.predictions import read_predictions
from .evaluation.results import CONTROLS, CONTROLS_FOLDER
from .evaluation.runner import check_evaluation, encode_questions, evaluate_model, examples_to_score
from .loading import Reasoner
from .random_weights import WithRandomWeights
from .report import report
from .run_flags import Flags, parse
from .run_folder import BASE_FOLDER, CHECK_FOLDER, RunFolder, settings_of
from .run_model import load_model, new_model, train_model, training_rows
from .storage import lock_folder

logger = logging.getLogger(__name__)


def main(argv: list[str]) -> None:
    flags = parse(argv)
    run, training = flags.run, flags.training
    leads = training.process_index == 0
    if not leads:
        logging.getLogger("cyclecot").setLevel(logging.ERROR)

    # All that can be refused is refused before the first update.
    data = load_data(flags.data)
    rows, validation = training_rows(flags, data)
    if run.dry_run:
        print(_describe_run(flags, data, rows, validation))
        return
    folder = RunFolder(flags, settings_of(flags, data.train_task, [rows, validation]))
    fresh = run.overwrite or not folder.finished
    check_evaluation(data, flags.generation, folder.path, max_samples=run.max_eval_samples, overwrite=fresh)

    with lock_folder(folder.path, "run") if leads else contextlib.nullcontext():
        if training.push_to_hub and leads:
            training.hub_model_id = _check_repository(flags, folder)
        model = load_model(flags, data, folder)
        if leads:
            folder.hold_to(Reasoner(model).describe())
        _check_test_prompts(model, flags, data)
        trained = folder.finished or train_model(model, flags, data, rows, validation, folder)
        try:
            warning = _check_against_base(model, flags, data, validation, folder.path / CHECK_FOLDER)
            results, baseline = _score(model, flags, data, rows, folder.path)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("The model is saved. To finish scoring it, add --resume_from_checkpoint.") from None
        if not leads:
            return
        controls = compare_controls(folder.path)
        publishing.write_card(
            folder.path,
            task=data.task,
            repo_id=training.hub_model_id,
            training=trained["training"],
            results=results,
            baseline=baseline,
            controls=controls,
            notes=[*filter(None, [warning]), *trained["notes"]],
        )
        print(
            report(folder.path, trained["training"], results, baseline, controls, data.task.name, warning), flush=True
        )
        if training.push_to_hub:
            print(f"Pushed to {publishing.upload(folder.path, str(training.hub_model_id), **_hub_options(flags))}")


def _hub_options(flags: Flags) -> dict[str, Any]:
    training = flags.training
    return {"token": training.hub_token, "private": training.hub_private_repo, "revision": training.hub_revision}


def _check_repository(flags: Flags, folder: RunFolder) -> str:
    name = flags.training.hub_model_id or folder.path.resolve().name
    return publishing.check_repository(name, overwrite=flags.run.overwrite, **_hub_options(flags))


def _describe_run(flags: Flags, data: Data, rows: list[Example], validation: list[Example]) -> str:
    options = flags.backbones.loading_options(flags.training.device)
    options |= {"dtype": LoadOptions.parse(options).chosen_dtype(), "device_map": "meta"}
    options |= {"initial_gain": "one", "thought_size": None}  # no weights, so no RMS
    return dry_run.describe(new_model(WithRandomWeights, flags, data, options), flags, rows, validation)


def _check_test_prompts(model: Any, flags: Flags, data: Data) -> None:
    reasoner, examples = Reasoner(model), data.split("test", flags.run.max_eval_samples)
    with reasoner.with_instructions(*reasoner.instructions_of(data)):
        encode_questions(reasoner, examples, flags.generation, "Test question")
    for name in ("own", *(flags.run.controls or ())):
        Control(name).check(reasoner, examples, flags.generation)


def _for_base(flags: Flags) -> GenerationArguments:
    """The base alone has no thoughts to vary, so its chains differ by sampling."""
    args = flags.generation
    return replace(args, thought_noise=0.0, temperature=args.temperature or None) if args.thought_noise else args


def _check_against_base(model: Any, flags: Flags, data: Data, validation: list[Example], folder: Path) -> str | None:
    """A warning, if the model answers fewer of some validation rows than its base alone."""
    reasoner, data = Reasoner(model), replace(data, task=data.train_task)
    count = min(flags.run.check_rows, len(validation))
    if not count:
        return None
    try:
        encode_questions(reasoner, examples_to_score(data, "validation", count), flags.generation)
    except CycleCoTError as error:
        logger.warning("The model is not compared with its base on the validation rows. %s", error)
        return None
    logger.info("Scoring the model and its base alone on %d validation rows.", count)
    options: dict[str, Any] = {"split": "validation", "max_samples": count, "overwrite": flags.run.overwrite}
    own = evaluate_model(reasoner, data, flags.generation, folder, **options)
    with reasoner.as_bare_base():
        base = evaluate_model(reasoner, data, _for_base(flags), folder / BASE_FOLDER, **options)
    if own["accuracy"] >= base["accuracy"] or flags.training.process_index:
        return None
    change = compare_predictions(read_predictions(folder / BASE_FOLDER), read_predictions(folder))
    warning = (
        f"This model ends below its base alone on {count} validation rows: {100 * own['accuracy']:.1f} % against "
        f"{100 * base['accuracy']:.1f} %, a change of "
        f"{shown_difference(change['difference'], change['ci_low'], change['ci_high'])} points."
    )
    logger.warning(warning)
    return warning


def _score(
    model: Any, flags: Flags, data: Data, rows: list[Example], folder: Path
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The model's results on the test rows and, if asked, those of its base alone. Controls go to their folders."""
    reasoner, baseline = Reasoner(model), None
    options: dict[str, Any] = {"max_samples": flags.run.max_eval_samples, "overwrite": flags.run.overwrite}
    with reasoner.with_instructions(*reasoner.instructions_of(data)):
        results = evaluate_model(reasoner, data, flags.generation, folder, **options)
        if flags.run.score_base:
            logger.info("Scoring the base alone.")
            with reasoner.as_bare_base():
                baseline = evaluate_model(reasoner, data, _for_base(flags), folder / BASE_FOLDER, **options)
        for name in flags.run.controls or ():
            logger.info("Scoring with %s.", CONTROLS[name])
            own_folder = folder / CONTROLS_FOLDER / name
            evaluate_model(reasoner, data, flags.generation, own_folder, **options, control=Control(name, rows))
    return results, baseline
