"""The Hugging Face Trainer with CycleCoT's loss."""

import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from accelerate.data_loader import prepare_data_loader
from accelerate.utils import broadcast
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import EarlyStoppingCallback, EvalPrediction, PreTrainedTokenizerBase, TrainerCallback
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.trainer_utils import EvalLoopOutput, PredictionOutput

from ...model.anchored import AnchoredProjector
from ...model.backbones import ROLES
from ...model.batches import PerRow
from ...model.conversations import Messages
from ...model.errors import CycleCoTError
from ...model.signatures import has_signature
from ...modeling_cyclecot import Counts, CycleCoTForCausalLM
from ..data import Example
from ..evaluation.cautions import hashes_of, remember_training
from ..evaluation.diagnosis import distinct, swap_thoughts
from ..evaluation.metrics import Metric
from ..generation.constraints import are_bare
from ..system.memory import is_out_of_memory
from ..system.private import OwnWrapping
from ..system.sharding import is_sharded, shard_base
from .answers import Answers
from .arguments import CycleCoTTrainingArguments
from .callbacks import StopOnOneSet
from .checkpoints import asks_to_resume, check_same_run, find_checkpoint
from .checks import check_setup, explained_settings
from .classes import categories_of, category_field
from .encoding import (
    Batch,
    Row,
    Rows,
    as_examples,
    collate,
    encode_examples,
    size_of,
    with_or_without_answers,
    with_validation,
)
from .fast_path import FastPath, choose_fast_path
from .fast_path.states import AssistantStates
from .guards import Guarded
from .models import merge_labels, model_from
from .pieces import TOKENS_AT_ONCE_ON_CPU, Pieces, Terms
from .publishing_trainer import PublishingTrainer, validation_figures, validation_sets
from .reliance import read_as_in, shrink_thoughts, with_other_questions
from .teachers import teacher_of

logger = logging.getLogger(__name__)

__all__ = ["CycleCoTTrainer", "CycleCoTTrainingArguments"]

MOST_FITTED = 4096  # questions that the anchored projector takes its statistics from
MOST_AVERAGED = 256  # questions whose mean thoughts the others are shrunk towards
NO_LOSSES = {item.name for item in fields(CausalLMOutputWithPast)}
INTERRUPTED = "Ctrl-C"  # travels with the terms, so that all processes hear of it


def size_of_rows(rows: Rows) -> Counts:
    return Counts(sum(len(row.ids) - row.prompt_length for row in rows), len(rows))


class CycleCoTTrainer(Guarded, OwnWrapping, PublishingTrainer):
    """Trains the projectors and any adapters of a `CycleCoTForCausalLM`.

    Args:
        model: A [`CycleCoTForCausalLM`], or the Hub id or folder of a checkpoint or of a base.
        args: A [`CycleCoTTrainingArguments`].
        train_dataset: A `datasets.Dataset` or a list. Its rows have `question`, `answer` and optionally `rationale` and
            `choices`, or are in one of TRL's formats.
        eval_dataset: The same, or a dict of them, whose first chooses the best model. By default it is cut
            from the training rows.
        processing_class: Not needed: the model has its own tokenizer.
        callbacks, optimizers: As for `transformers.Trainer`.
        compute_metrics: Gets an `EvalPrediction` of texts: the generated `predictions`, the gold answers as
            `label_ids`, and the questions as `inputs`. It returns a dict of numbers.
        model_init_kwargs: For a model that is given by its name: settings, loading options and `assistant_model`.

    Example:
        >>> rows = [{"question": f"What is {n} + 7?", "answer": str(n + 7)} for n in range(20)]
        >>> trainer = CycleCoTTrainer(model, CycleCoTTrainingArguments("sums", max_steps=2), rows)
        >>> output = trainer.train()
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: CycleCoTForCausalLM | str | os.PathLike,
        args: CycleCoTTrainingArguments | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        callbacks: list[TrainerCallback] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        compute_metrics: Callable[[EvalPrediction], dict[str, Any]] | Metric | None = None,
        model_init_kwargs: dict[str, Any] | None = None,
        **others: Any,
    ) -> None:
        args = args or CycleCoTTrainingArguments()
        examples = None if train_dataset is None else as_examples(getattr(train_dataset, "examples", train_dataset))
        model = model_from(model, examples or (), model_init_kwargs or {})
        check_setup(model, args, processing_class, others)
        self.model, self.args, self._teacher = model, args, teacher_of(model, args)
        if args.shard_base and not is_sharded(model.base):
            shard_base(model, args.device)
        training, validation = self._rows(examples, eval_dataset)
        sets = list(validation) if isinstance(validation, dict) else []
        self._answers = Answers(model, args, compute_metrics, sets)
        callbacks = self.with_guards(callbacks or [], args, StopOnOneSet if sets else EarlyStoppingCallback)
        with explained_settings():
            super().__init__(model, args, collate, training, validation, callbacks=callbacks, optimizers=optimizers)
            if self.optimizer is None:  # a trial: the parent builds them only after the caches are filled
                self.create_scheduler(1000, self.create_optimizer())
                self.optimizer, self.lr_scheduler = optimizers
        self.callback_handler.processing_class = model.tokenizer  # given to the parent, it would rewrite the stops
        del model.config.use_cache  # the parent's own note, which is no setting of ours
        self._trained = [weight for weight in model.parameters() if weight.requires_grad]
        self._pieces = Pieces(self.accelerator, in_step=args.shard_base)
        self._terms: Terms = {}  # of the last call of `compute_loss`
        self._unlogged: list[Terms] = []  # of each optimizer step since the last log
        self._fast_path: FastPath | None = None
        self._path_chosen = False
        self._shown: list[Row] | None = None  # the training rows, where the base reads others than those given
        self._shrunk: dict[str, Any] = {}  # what shrinking changed of the summary

    # The loss.

    def compute_loss(
        self, model: torch.nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The batch's share of the loss of `num_items_in_batch`: the counts of a whole optimizer step."""
        counts = num_items_in_batch or size_of([inputs])
        with self.accelerator.autocast():
            states, taught = self._teacher.teach(inputs)
        losses = self._losses(inputs if states is None else inputs | {"states": states}, counts)
        for name, nll in taught.items():
            losses[name] = self.model.named_losses(nll.to(losses["loss"]), {}, counts)["lm_loss"]
            losses["loss"] = losses["loss"] + losses[name]
        self._terms = {name.removesuffix("_loss"): value.detach() for name, value in losses.items()}
        return (losses["loss"], losses) if return_outputs else losses["loss"]

    def _losses(self, inputs: Batch, counts: Counts) -> dict[str, Tensor]:
        with self.accelerator.autocast():
            if self._fast_path is not None:
                return self.model.named_losses(*self._fast_path(**inputs), counts)
            output = self.model(**inputs, counts=counts)
        return {name: value for name, value in output.items() if name == "loss" or name not in NO_LOSSES}

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: Any) -> tuple[list, Any]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._step_terms: list[Terms] = []
        return batches, size_of(batches)

    def training_step(self, model: torch.nn.Module, inputs: Batch, num_items_in_batch: Any = None) -> Tensor:
        """Add the batch's gradients. An optimizer step's last batch returns the whole loss, and the others zero."""
        step = super().training_step

        def work(piece: Batch) -> Terms:
            step(model, piece, num_items_in_batch)
            return self._terms

        self._step_terms += self._pieces.run(inputs, work, self._trained)
        if not self.accelerator.sync_gradients:
            return torch.zeros((), device=self.args.device)
        asked = {INTERRUPTED: torch.tensor(float(self._interrupt.asked))}
        terms = self._pieces.add_up([*self._step_terms, asked], self._trained)
        self.check_step(terms["loss"], terms.pop(INTERRUPTED))
        self._unlogged.append(terms)
        return terms["loss"]

    @torch.no_grad()
    def evaluation_loop(  # type: ignore[override]
        self, dataloader: Any, description: str, metric_key_prefix: str = "eval", **_: Any
    ) -> EvalLoopOutput:
        """The loss of the whole set as one batch, so that it depends on no batch size."""
        rows = dataloader.dataset
        counts = size_of_rows(rows)
        self._choose_path()
        self.model.eval()
        self.callback_handler.eval_dataloader = dataloader

        def work(piece: Batch) -> Terms:
            self.compute_loss(self.model, piece, num_items_in_batch=counts)
            return self._terms

        pieces = []
        for batch in dataloader:
            pieces += self._pieces.run(batch, work)
            self.control = self.callback_handler.on_prediction_step(self.args, self.state, self.control)
        total = self._pieces.add_up(pieces)
        self.check_finite(total["loss"], "validation loss")
        measured = {name: float(value) for name, value in total.items()}
        measured |= self._diagnose(dataloader, measured["lm"])
        measured |= self._answers.validate(rows)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in measured.items()}
        return EvalLoopOutput(None, None, metrics, len(rows))  # type: ignore[arg-type]

    def _diagnose(self, dataloader: Any, lm: float) -> dict[str, float]:
        """How much the thoughts depend on the question, where an assistant reads it."""
        if self.model.assistant is None or not self.model.config.num_thoughts:
            return {}
        conversations = [row.messages for row in dataloader.dataset]
        if len(distinct(conversations)) < 2:
            return {}
        with self.accelerator.autocast():
            others, shares = swap_thoughts(self.model, conversations, self._states)
        return {"swap_gap": self._lm(dataloader, others) - lm, **shares}

    @torch.no_grad()
    def _lm(self, dataloader: Any, thoughts: PerRow | None = None) -> float:
        """Of a whole set, with each row's own thoughts or with the given ones."""
        pieces, counts, given = [], size_of_rows(dataloader.dataset), iter(() if thoughts is None else thoughts)
        for batch in dataloader:
            batch |= {} if thoughts is None else {"thoughts": list(itertools.islice(given, len(batch["labels"])))}
            pieces += self._pieces.run(batch, lambda piece: self._losses(piece, counts))
        return float(self._pieces.add_up(pieces)["lm_loss"])

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs and (steps := self._unlogged):
            logs = {name: fmean(float(terms.get(name, 0)) for terms in steps) for name in steps[-1]} | logs
            steps.clear()
        super().log(logs, start_time)

    # The rows.

    def _rows(self, examples: list[Example] | None, eval_dataset: Any) -> tuple[Rows | None, Any]:
        """To train on and to validate on. They settle what the arguments and the model left open."""
        args, config = self.args, self.model.config
        self._format = config.target_format  # of every other set's targets
        if examples is None:
            return None, self._encode_sets(eval_dataset)
        examples = merge_labels(config, examples)
        self._format = "verbatim" if any(example.reply is not None for example in examples) else "answer"
        config.bare_answers = are_bare(examples)
        read_as_in(examples, config)
        if config.projector == "classifier" and config.answer_kind != "label" and not config.num_classes:
            config.category_field = category_field(examples)
        if eval_dataset is None and args.eval_strategy != "no":
            examples, eval_dataset = with_validation(examples)
        training, validation = self._encode(examples, "training"), self._encode_sets(eval_dataset)
        args.fit_to(config, training.examples)
        if not args.updates_per_epoch(len(training)):
            raise CycleCoTError("dataloader_drop_last leaves no batch. Leave it out, or lower the batch size.")
        self._teacher.check(training)
        self._teacher.prepare(training)  # before the fast path's trial, which thoughts near zero would fail
        return training, validation

    def _encode(self, dataset: Any, split: str) -> Any:
        if dataset is None or isinstance(dataset, Rows):
            return dataset
        return encode_examples(self.model, as_examples(dataset, self._format), self.args.max_length, split)

    def _encode_sets(self, sets: Any) -> Any:
        if (
            isinstance(sets, Mapping)
            and sets
            and not any(isinstance(one, str) or isinstance(next(iter(one), None), str) for one in sets.values())
        ):
            return {str(name): self._encode(one, f"{name} validation") for name, one in sets.items()}
        return self._encode(sets, "validation")

    def _states(self, conversations: Sequence[Messages]) -> PerRow:
        """The assistant's states, without a gradient."""
        assert self.model.assistant_module is not None
        kept = self._fast_path and self._fast_path.states
        return (kept or AssistantStates(self.model.assistant_module))(conversations)

    def _loader(self, rows: list[Row], batch_size: int, **options: Any) -> Any:
        """Every process gets the same batches, each with the rows of all processes."""
        options["num_workers"] = self.args.dataloader_num_workers
        loader = DataLoader(rows, batch_size * self.args.world_size, collate_fn=collate, **options)  # type: ignore[arg-type,var-annotated]
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return prepare_data_loader(loader, num_processes=1, process_index=0, use_seedable_sampler=True, data_seed=seed)

    def get_train_dataloader(self) -> Any:
        shuffle, drop_last = self.args.train_sampling_strategy == "random", self.args.dataloader_drop_last
        rows = self._shown or self.train_dataset
        return self._loader(rows, self.args.train_batch_size, shuffle=shuffle, drop_last=drop_last)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if isinstance(eval_dataset, str) and isinstance(self.eval_dataset, dict):
            eval_dataset = self.eval_dataset[eval_dataset]
        rows = self.eval_dataset if eval_dataset is None else self._encode(eval_dataset, "validation")
        if rows is None:
            raise CycleCoTError("There are no rows to validate on. Pass eval_dataset.")
        return self._loader(rows, self.args.eval_batch_size)

    def predict(self, test_dataset: Any, ignore_keys: Any = None, metric_key_prefix: str = "test") -> PredictionOutput:
        """The generated texts as `predictions`. Rows with gold answers also give `label_ids` and `metrics`."""
        trained = self.model.config.to_dict() | {"target_format": self._format}
        examples, is_answered = with_or_without_answers(test_dataset, trained)
        like = self.train_dataset or (self._encode(examples, "test") if is_answered else None)
        completions = self._answers.completions(examples, like)
        measured = self._answers.metrics(examples, completions) if is_answered else {}
        texts: Any = [completion.text for completion in completions]
        answers: Any = [example.answer for example in examples] if is_answered else None
        return PredictionOutput(texts, answers, {f"{metric_key_prefix}_{name}": x for name, x in measured.items()})

    # The run.

    def wrap_model(self) -> torch.nn.Module:
        """A wrapper of our own keeps DistributedDataParallel away, which would copy and watch the frozen weights."""
        for weight in self._trained:
            broadcast(weight.data)
        return torch.nn.Sequential(self.model)

    def _choose_path(self) -> None:
        if not self._path_chosen:
            self._fast_path = choose_fast_path(self.model, self.args, self.args.max_length)
            if self._fast_path is not None and self.args.device.type == "cpu":
                self._pieces.most_tokens = TOKENS_AT_ONCE_ON_CPU
            if self._fast_path is not None:
                self._teacher.take_fast_path(self.args.max_length)
        self._path_chosen = True

    def _fill_caches(self) -> None:
        args, rows = self.args, self.train_dataset
        self._choose_path()
        if self._fast_path is not None:
            show = not args.disable_tqdm and self.is_local_process_zero()
            for validation in validation_sets(self).values() if args.eval_strategy != "no" else ():
                self._fast_path.prepare(validation, True, show)
            self._fast_path.prepare(rows, args.meets_rows_again(len(rows)), show)
        if self.model.needs_fitting:
            conversations = distinct([row.messages for row in rows], "fit")[:MOST_FITTED]
            self.model.fit_projector(self._states(conversations))
        if self.model.config.projector == "classifier" and self.model.assistant is not None:
            self._fit_classifier(rows)

    def _fit_classifier(self, rows: Rows) -> None:
        config, labels = self.model.config, [example.answer for example in rows.examples]
        if (field := config.category_field) is not None:
            labels = categories_of(rows.examples, field)
            logger.info("The classifier learns the %d values of the field %r.", len(set(labels)), field)
            if len(set(labels)) < (config.num_classes or 0):
                logger.warning("The model knew %d, and will forget the others. Add rows of each.", config.num_classes)
        elif config.answer_kind != "label" and len(set(labels)) > max(2, len(labels) / 2):
            raise CycleCoTError("The projector classifier needs labels that recur. Use --projector anchored.")
        sure = self.model.fit_classifier(self._states([row.messages for row in rows]), labels).tolist()
        # An object's other fields need the row's own question. An earlier format's assistant would read the other too.
        if field is None and config.assistant_reads != "question":
            self._shown = with_other_questions(rows, sure, self.args.seed)

    def _shrink(self) -> None:
        projector, (prefix, rows) = self.model.forward_projector, next(iter(validation_sets(self).items()))
        if type(projector) is not AnchoredProjector or projector.classifier is not None or not rows:
            return
        self.model.eval()
        states = self._states(distinct([row.messages for row in self.train_dataset], "fit")[:MOST_AVERAGED])
        if isinstance(states, Tensor) and states.shape[1] == len(projector.anchors.weight):
            loader = self.get_eval_dataloader(rows)
            share = shrink_thoughts(projector, states, lambda: self._lm(loader))
            self._shrunk = {"thought_share": share}
            if share < 1:
                logger.info("The thoughts keep %g %% of what sets questions apart: that validates best.", 100 * share)
                measured = self.evaluation_loop(loader, "", prefix.removesuffix("_")).metrics
                self._shrunk |= validation_figures(self, measured or {})

    def summary(self) -> dict[str, Any]:
        return super().summary() | self._shrunk

    def train(self, resume_from_checkpoint: Any = None) -> Any:  # type: ignore[override]
        """Train, from a checkpoint's folder or, with True, from the newest whole one in `output_dir`."""
        args = self.args
        if self.train_dataset is None:
            raise CycleCoTError("There are no rows to train on. Pass train_dataset.")
        self.model.config.calibration = None  # it holds for the weights as they are now
        resume = args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        checkpoint = self._checkpoint_to_resume(resume) if asks_to_resume(resume) else None
        try:
            self._fill_caches()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise CycleCoTError(
                "Memory ran out before training. Lower --prefix_cache_gb, or quantise the base."
            ) from None
        remember_training(self.model, hashes_of(self.train_dataset.examples))
        output = super().train(checkpoint)
        if args.shrink_thoughts and args.eval_strategy != "no":
            self._shrink()
        return output

    def _checkpoint_to_resume(self, resume: Any) -> Path:
        if (checkpoint := find_checkpoint(resume, Path(self.args.output_dir))) is None:
            raise CycleCoTError(f"{self.args.output_dir} holds no whole checkpoint to resume from.")
        config = self.model.config
        stored = type(config).from_dict(json.loads((checkpoint / "config.json").read_bytes()))
        config.assistant_reads = stored.assistant_reads  # it goes on as it began
        of_copies = (
            "num_classes",
            "bare_answers",
            "_model",
            "_revision",
            "_license",
            "_config",
            "_version",
            "_signature",
        )  # another copy will do
        names = [name for name in config.settings() if not name.endswith(of_copies)]
        for role in ROLES:
            if (signed := getattr(stored, f"{role}_signature")) and not has_signature(
                getattr(self.model, role), signed
            ):
                raise CycleCoTError(f"The run to be resumed had a {role} with other weights. Give it that one again.")
        check_same_run(*({name: getattr(one, name) for name in names} for one in (stored, config)))
        return checkpoint
