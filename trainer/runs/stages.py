"""The steps of `cyclecot train` that end in a saved model. A study takes the same ones."""

import contextlib
import functools
import logging
import sys
from typing import Any

from accelerate import PartialState
from transformers import set_seed

from ...configuration_cyclecot import CycleCoTConfig
from ...model.backbones import LoadOptions
from ...model.checkpoint import stored_config
from ...model.errors import CycleCoTError
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import Data, DataArguments, Example, load_data
from ..data.arguments import template_options
from ..data.labels import label_list
from ..data.task import MOST_NAMED, labels_of
from ..evaluation.cautions import record_training
from ..generation.loading import task_settings
from ..generation.schemas import kept_schema
from ..scoring.labels import label_key
from ..system.sharding import shard_base
from ..training.calibration import calibrate, keep_form, with_schema
from ..training.callbacks import AtStart
from ..training.methods import TRAININGS, Job
from ..training.methods.job import Trained
from ..training.methods.rationales import self_written
from ..training.models import settings_for, with_thinking_of
from ..training.publishing_trainer import validation_figures
from ..training.trainer import CycleCoTTrainer
from .folder import RunFolder
from .resolving import BACKBONES
from .settings import Flags

logger = logging.getLogger(__name__)

TO_RESUME = "To resume, add --resume_from_checkpoint to the command."


def data_of_run(flags: Flags, args: DataArguments | None = None, quiet: bool = False) -> Data:
    """Its own data, or what `args` names. A model forgets each label that it is not shown, so its own must have all."""
    start, args = flags.run.start_from, args or flags.data
    goes_on = start and not flags.run.new_task and args.dataset == flags.data.dataset
    trained = task_settings(start) if goes_on else {}
    data = load_data(args, trained=trained, quiet=quiet)
    if known := trained.get("answer_labels"):
        answers = {one.answer for one in data.examples} - {*known}
        if data.train_task.kind == "label" and any(label_list(answer) is not None for answer in answers):
            raise CycleCoTError(
                "The model gives one label, and these rows list several. Add --answer_kind multi_label."
            )
        given = {label_key(label) for rows in data.training.splits.values() for label in labels_of(rows)}
        if lacking := [label for label in known if label_key(label) not in given]:
            more = f" and {len(lacking) - MOST_NAMED} more" if len(lacking) > MOST_NAMED else ""
            raise CycleCoTError(
                f"The model would forget the labels that these rows lack: {', '.join(lacking[:MOST_NAMED])}{more}. "
                "Add rows of each, or pass --new_task if they no longer count."
            )
    return data


def training_rows(flags: Flags, data: Data) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and those to validate on. They settle the defaults that follow from the data."""
    run = flags.run
    schema = _schema(flags)
    rows = with_schema(data.split("train", run.max_train_samples), schema)
    flags.fit_to(data.train_task, rows)
    (config := flags.config()).answer_kind = data.train_task.kind
    flags.training.fit_to(config, rows)
    flags.training.num_train_epochs = float(flags.training.num_train_epochs)
    if flags.training.eval_strategy == "no":
        return rows, []
    limit = run.max_validation_samples
    return rows, with_schema(data.split("validation", run.max_eval_samples if limit is None else limit), schema)


def _schema(flags: Flags) -> dict[str, Any] | None:
    if flags.generation.schema is None and flags.run.start_from and not flags.run.new_task:
        return kept_schema(task_settings(flags.run.start_from))
    return flags.generation.schema


def _of_task(data: Data) -> dict[str, Any]:
    return settings_for(data.train_task) | {"chat_template_kwargs": template_options(data.args.chat_template_kwargs)}


def new_model(
    kind: type[CycleCoTForCausalLM], flags: Flags, data: Data, options: dict[str, Any]
) -> CycleCoTForCausalLM:
    settings = {name: value for name, value in flags.model_settings().items() if name != "base_model"}
    if flags.config().traits.thoughts == "static":
        settings["num_static_thoughts"] = max(flags.model.num_thoughts, flags.run.num_train_thoughts or 0)
    if flags.config().is_anchored:
        settings["num_static_thoughts"] = flags.run.num_train_thoughts or flags.model.num_thoughts
        settings["assistant_cue"] = flags.cue_for(data.train_task)
    assistant = settings.pop("assistant_model", None)
    model = kind.from_backbones(flags.model.base_model, assistant, **settings | _of_task(data) | options)
    return with_thinking_of(data.examples, model)


def load_model(flags: Flags, data: Data, folder: RunFolder) -> CycleCoTForCausalLM:
    training = flags.training
    options = flags.backbones.loading_options(training.device)
    if training.shard_base:  # it waits on the CPU, in the device's precision
        options |= {"dtype": LoadOptions.parse(options).chosen_dtype(), "device_map": "cpu"}
    set_seed(training.seed)
    if folder.previous_model:
        thoughts = flags.model_settings().get("num_thoughts")  # a checkpoint has those of training
        model = flags.model_class.from_pretrained(folder.previous_model, num_thoughts=thoughts, **options)
    elif flags.run.start_from:
        options |= {name: value for name, value in flags.model_settings().items() if name in BACKBONES}
        model = flags.model_class.from_pretrained(flags.run.start_from, **_of_task(data), **options)
        model.config.update(settings_for(data.train_task))  # also those that are None
        if flags.run.new_task or data.train_task.kind != "json":
            model.config.category_field = None
        has_labels = data.train_task.kind == "label" or model.config.category_field is not None
        if model.config.projector == "classifier" and not has_labels:
            model.config.update({"projector": "anchored", "num_classes": None})  # its layers now read the states
            model.forward_projector.classifier = None
    else:
        model = new_model(flags.model_class, flags, data, options)
    if training.shard_base:
        shard_base(model, training.device)
    return model


def train_model(
    model: CycleCoTForCausalLM,
    flags: Flags,
    data: Data,
    rows: list[Example],
    validation: list[Example],
    folder: RunFolder,
) -> Trained:
    """Train and save. Returns what the card says about that."""
    run, training = flags.run, flags.training
    callbacks: list[Any] = [AtStart(folder.begin_training)]
    job = Job(training, rows, validation, callbacks, folder.checkpoint, folder.goes_on, run.latent_stages)
    job.metric, job.is_trained = flags.metric, bool(run.start_from)
    if run.reinforce_steps:
        from ..training.methods.reinforcement import Reinforcement  # TRL's trainer is slow to import

        second_stage = Reinforcement(model, run, job, flags.generation.batch_size, data.train_task)
    if run.rationales == "self":
        write = functools.partial(self_written, model, run, training, flags.generation.batch_size, data)
        job.rows, note = write("train", rows)
        job.validation = validation and write("validation", validation)[0]
    keep_form(model, job.rows, _schema(flags))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # the Trainer prints its logs, which are progress
            trained = _taken_over(job) if run.only_reinforces else _first_stage(model, flags, job)
            trained["notes"] += [_on_start(run.start_from)] if run.start_from else []
            trained["notes"][:0] = [note] if run.rationales == "self" else []
            if run.reinforce_steps:
                trained["training"] |= second_stage.train(job) | _validate(model, job)
        calibrate(model, job.validation, training)
    except KeyboardInterrupt as interrupt:
        advice = TO_RESUME if folder.can_be_resumed else ""
        raise KeyboardInterrupt(f"{interrupt} {advice}".strip()) from None
    if training.should_save:
        model.save_pretrained(folder.path)
        record_training(folder.path, rows, run.start_from)
        folder.record(trained)
    PartialState().wait_for_everyone()
    return trained


def _first_stage(model: CycleCoTForCausalLM, flags: Flags, job: Job) -> Trained:
    config, method = model.config, model.config.traits
    what = f"{len(job.rows):,} rows of {config.task_name}, {job.args.rows_per_update} per optimizer step"
    logger.info("Training %s on %s, on %s in %s.", method.title, what, model.device, model.dtype)
    in_the_end = config.num_thoughts
    config.num_thoughts = in_training = flags.run.num_train_thoughts or in_the_end
    trained = TRAININGS[method.training](model, job)
    config.num_thoughts = in_the_end
    if in_training != in_the_end:
        trained["training"] |= {"num_train_thoughts": in_training} | _validate(model, job)
    return trained


def _taken_over(job: Job) -> Trained:
    training = {"training_rows": len(job.rows), "validation_rows": len(job.validation), "seed": job.args.seed}
    return {"training": training, "notes": []}


def _on_start(checkpoint: str) -> str:
    task = stored_config(CycleCoTConfig, checkpoint).task_name or "other data"
    return f"It started from a checkpoint that was trained on {task}. That data's credit and terms apply too."


def _validate(model: CycleCoTForCausalLM, job: Job) -> dict[str, float | None]:
    """The model as it is kept, which the first stage has not validated."""
    if not job.validation:
        return {}
    trainer = CycleCoTTrainer(model, job.args, eval_dataset=job.validation, compute_metrics=job.metric)
    return {"validation_loss_before": None} | validation_figures(trainer, trainer.evaluate())
