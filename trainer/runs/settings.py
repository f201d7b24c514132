"""The settings of a run, in the groups that its help shows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, make_dataclass
from functools import cached_property
from typing import Any

from ...configuration_cyclecot import CycleCoTConfig, check_count
from ...model.backbones import SPREAD
from ...model.encoders import is_encoder
from ...model.errors import CycleCoTError
from ...model.methods import DEFAULT_METHOD, METHODS, Part
from ...modeling_cyclecot import CycleCoTForCausalLM
from ..data import DataArguments, Example, Task
from ..evaluation.metrics import Metric, MetricArguments
from ..evaluation.results import CONTROLS
from ..generation.arguments import GenerationArguments
from ..generation.loading import DEFAULT_PAIR, BackboneArguments
from ..system.flags import flag
from ..training.arguments import CycleCoTTrainingArguments, StageArguments
from ..training.classes import suits_classifier

Settings = dict[str, Any]

RECIPE_FORMAT = 3
DEFAULT_ENCODER = "sentence-transformers/LaBSE"
CHOSEN = {name: item for name, item in CycleCoTConfig.settings().items() if "help" in item.metadata}
PARTS: dict[str, Part | None] = {name: item.metadata["part"] for name, item in CHOSEN.items()}
PARTS |= {"num_train_thoughts": "slots", "latent_stages": "stages"}


def unused_by(method: str) -> set[str]:
    """The settings of the parts that it lacks."""
    return {name for name, part in PARTS.items() if part and not METHODS[method].has(part)}


def _as_flag(name: str) -> tuple[str, Any, Any]:
    item = CHOSEN[name]
    choices = item.metadata.get("choices", ())
    if name == "adapters":
        choices += ("none",)  # which undoes a recipe's
    options = {"choices": choices} if choices else {}
    return name, item.type, flag(DEFAULT_PAIR.get(name, item.default), item.metadata["help"], **options)


ModelArguments: Any = make_dataclass("ModelArguments", map(_as_flag, CHOSEN), namespace={"__module__": __name__})


@dataclass
class RunArguments(MetricArguments, StageArguments):
    method: str = flag(DEFAULT_METHOD, "What is trained: CycleCoT, or a baseline.", choices=tuple(METHODS))
    model_class: str | None = flag(None, "Train your own subclass of the model: FILE.py:CLASS or MODULE:CLASS.")
    num_train_thoughts: int | None = flag(None, "Train with this many thoughts, and then use --num_thoughts.")
    latent_stages: int = flag(2, "Coconut's stages after the first. Each turns one more written step into latent ones.")
    start_from: str | None = flag(
        None, "Go on training this checkpoint, a folder or a Hub id. With --reinforce_steps, only reinforce it."
    )
    new_task: bool = flag(False, "With --start_from, drop that model's kind of answer, labels and instruction.")
    max_train_samples: int | None = flag(None, "Train on a seeded sample of this many rows.")
    max_eval_samples: int | None = flag(None, "Score a seeded sample of this many test rows.")
    max_validation_samples: int | None = flag(None, "Validate on this many rows. By default, --max_eval_samples.")
    check_rows: int = flag(32, "Compare the model with its base on this many validation rows. 0 never does.")
    score_base: bool = flag(False, "Also score the base alone, on the same rows, into the subfolder base.")
    controls: list[str] | None = flag(
        None, "Also score with these in the slots, into the subfolder controls.", choices=tuple(CONTROLS)[1:]
    )
    dry_run: bool = flag(
        False, "Show a prompt, the lengths, the optimizer steps and the expected memory. Loads no weights."
    )
    overwrite: bool = flag(False, "Replace an earlier run in --output_dir, and a model in the Hub repository.")
    format_version: int = flag(
        RECIPE_FORMAT,
        "Keep an earlier release's defaults. 2: no classifier, shrinking or retraining. 1: also projector residual.",
        choices=(1, 2, RECIPE_FORMAT),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("latent_stages", self.latent_stages, 1)
        check_count("check_rows", self.check_rows)
        if self.new_task and not self.start_from:
            raise CycleCoTError("--new_task is for --start_from. Add that, or leave it out.")
        if self.num_train_thoughts is not None:
            check_count("num_train_thoughts", self.num_train_thoughts, 1)

    @property
    def only_reinforces(self) -> bool:
        return bool(self.start_from and self.reinforce_steps)


GROUPS = {
    "the run": RunArguments,
    "the model": ModelArguments,
    "the data": DataArguments,
    "scoring the test rows": GenerationArguments,
    "loading the frozen models": BackboneArguments,
    "training": CycleCoTTrainingArguments,
}


@dataclass(frozen=True)
class Flags:
    run: RunArguments
    model: Any  # ModelArguments
    data: DataArguments
    generation: GenerationArguments
    backbones: BackboneArguments
    training: CycleCoTTrainingArguments
    model_class: type[CycleCoTForCausalLM] = CycleCoTForCausalLM
    custom: dict[str, Any] = field(default_factory=dict)  # the settings that its config adds
    left_open: frozenset[str] = frozenset()  # of the model's settings, those that the task may choose

    def __post_init__(self) -> None:
        """Refuse settings that do not go together."""
        run, training, config = self.run, self.training, self.config()
        method, device, wanted = config.traits, training.device, self.backbones.device_map
        if method.training == "peft" and (training.shard_base or config.lm_reduction != "mean"):
            raise CycleCoTError(
                f"The method {run.method} takes neither --shard_base nor --lm_reduction sum. Leave it out."
            )
        if config.lora_alpha == 0:
            raise CycleCoTError("With --lora_alpha 0 an adapter can change nothing. Raise it.")
        if method.has("stages") and config.num_thoughts % run.latent_stages:
            raise CycleCoTError(
                f"{method.title} adds equally many thoughts in each stage. Make --latent_stages divide --num_thoughts."
            )
        if config.assistant_kind.has_fixed_count and run.num_train_thoughts not in (None, config.num_thoughts):
            raise CycleCoTError("This kind of assistant fixes the number of thoughts. Leave --num_train_thoughts out.")
        if run.reinforce_steps and config.adapts("base"):
            raise CycleCoTError("Reinforcement leaves the base untouched, and this model adapts it. Leave one out.")
        if run.reinforce_steps and training.world_size > 1:
            raise CycleCoTError("Reinforcement runs in one process. Train first, and then use --start_from.")
        if wanted in SPREAD and training.world_size > 1:
            raise CycleCoTError("--device_map spreads the models of one process. With several, use --shard_base.")
        if wanted not in (None, device.type, str(device), *SPREAD):
            raise CycleCoTError(
                f"Training runs on {device}, not on {wanted}. Choose with --use_cpu or CUDA_VISIBLE_DEVICES, "
                "or spread the frozen models with --device_map auto."
            )

    @cached_property
    def metric(self) -> Metric | None:
        return self.run.load_metric(self.backbones.trust_remote_code)

    def model_settings(self) -> dict[str, Any]:
        """The settings of the config that the method uses."""
        unused = unused_by(self.run.method)
        used = {name: value for name, value in asdict(self.model).items() if name not in unused and value is not None}
        return used | self.custom | {"method": self.run.method}

    def cue_for(self, task: Task) -> str | None:
        """The task's own cue is for a new anchored projector that was given none."""
        takes_it = self.model.assistant_cue is None and self.run.start_from is None and self.config().is_anchored
        if not (takes_it and task.assistant_cue):
            return self.model.assistant_cue
        return None if is_encoder(self.model.assistant_model, self.model.assistant_revision, {}) else task.assistant_cue

    def fit_to(self, task: Task, rows: Sequence[Example]) -> None:
        """Labels and categories get a classifier on an encoder, unless the user or a subclass chose otherwise."""
        is_ours = self.model_class is CycleCoTForCausalLM and self.config().is_anchored
        if is_ours and "projector" in self.left_open and suits_classifier(task, rows):
            self.model.projector = "classifier"
            if self.left_open >= {"assistant_model", "assistant_revision", "assistant_cue"}:
                self.model.assistant_model = DEFAULT_ENCODER

    def config(self) -> CycleCoTConfig:
        """The model's, before its backbones complete it."""
        return self.model_class.config_class(**METHODS[self.run.method].settings | self.model_settings())
