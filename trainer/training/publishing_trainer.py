"""How the trainer saves and publishes. The parent class would write a pickle, and replace our card with its own."""

from pathlib import Path
from statistics import fmean
from typing import Any

from transformers import PreTrainedModel, Trainer

from ...modeling_cyclecot import CycleCoTForCausalLM
from ..evaluation.cautions import record_training
from ..generation.loading import quantization_of
from ..publishing.card import card_for, write_card
from ..publishing.hub import Repository
from .arguments import CycleCoTTrainingArguments


class PublishingTrainer(Trainer):
    args: CycleCoTTrainingArguments
    model: CycleCoTForCausalLM
    train_dataset: Any
    eval_dataset: Any
    hub_model_id: Any

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        self.model.save_pretrained(output_dir or self.args.output_dir, is_main_process=self.args.should_save)
        if self.args.should_save and self.train_dataset and not _internal_call:
            folder = Path(output_dir or self.args.output_dir)
            record_training(folder, self.train_dataset.examples, self.model.config.name_or_path)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub()

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """The rows that a program hands over count as its user's own. `cyclecot train` knows, and checks by itself."""
        if self.is_world_process_zero() and not getattr(self.args, "is_pushed_by_run", False):
            card = card_for(self.model.config.to_dict())
            self.hub_model_id = repository_of(self.args, token, private).check(overwrite=True, card=card)

    def create_model_card(self) -> None:  # type: ignore[override]
        if self.is_world_process_zero():
            folder = Path(self.args.output_dir)
            self.model.save_pretrained(folder)
            repo_id = self.hub_model_id or self.args.hub_model_id
            write_card(
                folder, config_class=type(self.model.config), repo_id=repo_id, training=self.summary(), notes=self.notes
            )

    def push_to_hub(  # type: ignore[override]
        self, commit_message: str | None = None, *, token: str | None = None, revision: str | None = None
    ) -> str | None:
        """Save the model and its card in `output_dir`, upload them, and return the repository's address."""
        if not self.is_world_process_zero():
            return None
        self.init_hf_repo(token)
        self.create_model_card()
        return repository_of(self.args, token, revision=revision).upload(Path(self.args.output_dir), commit_message)

    @property
    def notes(self) -> list[str]:
        """Which examples were left out as too long."""
        return [
            rows.note
            for rows in (self.train_dataset, *validation_sets(self).values())
            if rows is not None and rows.note
        ]

    def summary(self) -> dict[str, Any]:
        return summarise(self, self.args, self.model.base)


def repository_of(
    args: CycleCoTTrainingArguments, token: str | None = None, private: bool | None = None, revision: str | None = None
) -> Repository:
    name = args.hub_model_id or Path(args.output_dir).resolve().name
    private = args.hub_private_repo if private is None else private
    return Repository(name, token or args.hub_token, private, revision or args.hub_revision)


def validation_sets(trainer: Any) -> dict[str, Any]:
    """By what their metrics' names start with. The card shows the first."""
    sets = trainer.eval_dataset
    return {f"eval_{name}_": rows for name, rows in sets.items()} if isinstance(sets, dict) else {"eval_": sets}


def summarise(trainer: Any, args: CycleCoTTrainingArguments, base: PreTrainedModel) -> dict[str, Any]:
    """How the model was trained, as its card shows it."""
    state = trainer.state
    # What was evaluated after the end of training may have been other rows.
    end = max((index for index, entry in enumerate(state.log_history) if "train_loss" in entry), default=0)
    prefix, validation = next(iter(validation_sets(trainer).items()))
    validations = {entry["step"]: entry for entry in state.log_history[:end] if f"{prefix}loss" in entry}
    kept = state.best_global_step if args.load_best_model_at_end and state.best_model_checkpoint else None
    before, after = (validations.get(step, {}) for step in (0, kept or state.global_step))
    return {
        "training_rows": len(trainer.train_dataset or ()),
        "validation_rows": len(validation or ()),
        "learning_rate": args.learning_rate,
        "rows_per_update": args.rows_per_update,
        "epochs": state.epoch,
        "updates": kept or state.global_step,
        "seed": args.seed,
        "base_quantization": quantization_of(base),
        "validation_loss_before": before.get(f"{prefix}loss"),
        **validation_figures(trainer, after),
    }


def validation_figures(trainer: Any, metrics: dict[str, float]) -> dict[str, float | None]:
    """`lm` and its gap are for one token here, whatever `lm_reduction` is, so that runs can be compared."""
    prefix, validation = next(iter(validation_sets(trainer).items()))
    figures = {name.removeprefix(prefix): value for name, value in metrics.items() if name.startswith(prefix)}
    absent = [name for name in ("align", "cycle") if not figures.get(name)]  # there is no reverse projector
    figures = {name: value for name, value in figures.items() if not name.endswith((*absent, "time", "_per_second"))}
    if figures and getattr(trainer.model.config, "lm_reduction", "mean") == "sum":
        tokens = fmean(len(row.ids) - row.prompt_length for row in validation)
        figures |= {name: figures[name] / tokens for name in ("lm", "swap_gap") if name in figures}
    return {"validation_loss": None} | {f"validation_{name}": value for name, value in figures.items()}
