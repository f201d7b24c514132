"""Train a model, score it, write its card, and push it if asked. `python trainer/run.py` is `cyclecot train`."""

import contextlib
import importlib.util
import logging
import sys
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
from . import dry_run, publishing
from .data import Data, Example, load_data
from .evaluation.comparison import compare_controls
from .evaluation.controls import Control
from .evaluation.results import CONTROLS, CONTROLS_FOLDER
from .evaluation.runner import check_evaluation, encode_questions, evaluate_model
from .loading import Reasoner
from .random_weights import WithRandomWeights
from .report import report
from .run_flags import Flags, parse
from .run_folder import BASE_FOLDER, RunFolder, settings_of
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
        results, baseline = _score(model, flags, data, rows, folder.path)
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
            notes=trained["notes"],
        )
        print(report(folder.path, trained["training"], results, baseline, controls, data.task.name), flush=True)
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
    options["initial_gain"] = "one"  # no weights, so no RMS
    return dry_run.describe(new_model(WithRandomWeights, flags, data, options), flags, rows, validation)


def _check_test_prompts(model: Any, flags: Flags, data: Data) -> None:
    reasoner, examples = Reasoner(model), data.split("test", flags.run.max_eval_samples)
    with reasoner.with_instructions(data.task.base_instruction, data.task.assistant_instruction):
        encode_questions(reasoner, examples, flags.generation, "Test question")
    for name in flags.run.controls or ():
        Control(name).check(reasoner, examples)


def _score(
    model: Any, flags: Flags, data: Data, rows: list[Example], folder: Path
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The model's results on the test rows and, if asked, those of its base alone. Controls go to their folders."""
    reasoner, baseline = Reasoner(model), None
    options: dict[str, Any] = {"max_samples": flags.run.max_eval_samples, "overwrite": flags.run.overwrite}
    try:
        with reasoner.with_instructions(data.task.base_instruction, data.task.assistant_instruction):
            results = evaluate_model(reasoner, data, flags.generation, folder, **options)
            if flags.run.score_base:
                logger.info("Scoring the base alone.")
                with reasoner.as_bare_base():
                    baseline = evaluate_model(reasoner, data, flags.generation, folder / BASE_FOLDER, **options)
            for name in flags.run.controls or ():
                logger.info("Scoring with %s.", CONTROLS[name])
                own_folder = folder / CONTROLS_FOLDER / name
                evaluate_model(reasoner, data, flags.generation, own_folder, **options, control=Control(name, rows))
    except KeyboardInterrupt:
        raise KeyboardInterrupt("The model is saved. To finish scoring it, add --resume_from_checkpoint.") from None
    return results, baseline
